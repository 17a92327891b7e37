"""What the estimator's parameters may be, and what they mean to a fit."""

import math
import re
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from nica_lightning import registry
from nica_lightning._support.errors import require
from nica_lightning._support.randomness import drawing, seeded
from nica_lightning.models.flow import Flow
from nica_lightning.models.oct import OCTFlow

Seed = int | np.random.RandomState | None


def _within(value: Any, kind: type, least: float, limit: float = math.inf) -> bool:
    return isinstance(value, kind) and least <= value < limit  # type: ignore[operator]


def _is_share(value: Any) -> bool:
    return _within(value, Real, 0, 1) and value > 0


def _are_codes(value: Any) -> bool:
    listed = isinstance(value, list | tuple | np.ndarray)
    return value is None or all(isinstance(code, Real) for code in (value if listed else [value]))


_PART = (lambda x: isinstance(x, str | dict | registry.Part), "a registered name or an instance")
# name: (whether a value is accepted, what is)
_SETTINGS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "n_components": (
        lambda x: x is None or str(x) == "auto" or _within(x, Integral, 1) or _is_share(x),
        "None, 'auto', an integer from 1 or a share between 0 and 1",
    ),
    "prior": _PART,
    "activation": _PART,
    "max_depth": (lambda x: _within(x, Integral, 0), "an integer from 0"),
    "oct_weight": (lambda x: x is None or _within(x, Real, 0), "None or a number from 0"),
    "warm_start": (lambda x: isinstance(x, bool | np.bool_), "True or False"),
    "random_state": (
        lambda x: isinstance(x, np.random.RandomState | None) or _within(x, Integral, 0, 2**32),
        "None, a RandomState or an integer from 0 to 2**32 - 1",
    ),
    "dynamics": (
        lambda x: x is None or _PART[0](x),
        "'auto', 'none', None, a registered name or an instance",
    ),
    "layer": (lambda x: x is None or _PART[0](x), f"None, {_PART[1]}"),
    "na_values": (_are_codes, "None, a number or a list of numbers"),
    "verbose": (lambda x: isinstance(x, np.bool_) or _within(x, Integral, 0), "True or False"),
}


def check_settings(settings: Mapping[str, Any]) -> None:
    for name, (accepts, wanted) in _SETTINGS.items():
        require(accepts(settings[name]), f"{name} must be {wanted}, not {settings[name]!r}.")
    require(
        not (settings["oct_weight"] and settings["dynamics"] not in (None, "none")),
        "An OCT flow treats the rows as independent. Set oct_weight=0, or leave dynamics out.",
    )
    require(
        not (settings["oct_weight"] and settings["layer"] is not None),
        "An OCT flow takes no further layer. Set oct_weight=0, or leave layer out.",
    )


def new_model(settings: Mapping[str, Any], seed: int, earlier: Flow | None) -> Flow:
    """The model that `settings` ask for, which must be able to continue `earlier`."""
    k = settings["n_components"]
    if isinstance(k, Real):
        k = int(k) if isinstance(k, Integral) else float(k)
    common = {name: settings[name] for name in ("prior", "activation")}
    common |= {"n_components": k, "max_depth": int(settings["max_depth"])}
    with seeded(seed), drawing():  # A plug-in may draw as it is built.
        if settings["oct_weight"]:
            model: Flow = OCTFlow(float(settings["oct_weight"]), **common)
        else:
            model = Flow(**common, dynamics=settings["dynamics"], layer=settings["layer"])
    if earlier is not None:
        require(
            type(model) is type(earlier) and _kept(earlier).items() <= _kept(model).items(),
            "warm_start continues the fitted model, so only the size of oct_weight may change. "
            "Set warm_start=False to fit another.",
        )
    return model


def _kept(model: Flow) -> dict[str, str]:
    """The settings that a warm start cannot change."""
    return {name: repr(value) for name, value in model.arguments.items() if name != "oct_weight"}


def device_options(device: str) -> dict[str, Any]:
    """The Trainer's options for `device`."""
    require(
        re.fullmatch(r"auto|cpu|gpu|cuda(:\d+)?", str(device)) is not None,
        f"device must be 'auto', 'cpu', 'cuda' or such as 'cuda:1', not {device!r}. "
        "A fit needs float64, which rules out Apple's GPUs.",
    )
    accelerator, _, index = str(device).partition(":")
    return {"accelerator": accelerator, "devices": [int(index)] if index else 1}


def seed_of(random_state: Seed) -> int:
    """Unlike scikit-learn's own rule, `None` does not draw on NumPy's global generator."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    return int(np.random.default_rng().integers(2**31) if random_state is None else random_state)
