"""`nica list`."""

import inspect

from nica_lightning import registry
from nica_lightning._support.packaged import config_names
from nica_lightning.flow.networks import FLOW_NETWORKS


def show() -> None:
    for kind in registry.KINDS:
        print(f"{kind}:")
        for name, cls in registry.load_all(kind).items():
            print(f"  {name:20}{inspect.cleandoc(cls.__doc__ or '').partition(chr(10))[0]}")
    for kind, names in (("flow networks", FLOW_NETWORKS), ("configs", config_names())):
        print(f"{kind}:", *names, sep="\n  ")
