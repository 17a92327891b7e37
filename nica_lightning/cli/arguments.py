"""Rewrites a command line from short names and packaged configs into what LightningCLI reads."""

import copy
import json
import re
from typing import Any

import yaml
from jsonargparse import get_loader

from nica_lightning import registry
from nica_lightning._support.errors import NicaError, require
from nica_lightning._support.packaged import find_config
from nica_lightning.cli.options import Option
from nica_lightning.fitted import folder, migrations

_SECTIONS = {"model": "models", "data": "datamodules"}
_PART = re.compile(
    r"--(model|data)\.(?:init_args\.)?(prior|activation|layer|dynamics)(?:\.(?:init_args\.)?(\w+))?"
)
_PARTS = ("prior", "activation", "layer", "dynamics")
PART_KEYS = [f"{section}.init_args.{part}" for section in _SECTIONS for part in _PARTS]
_FLOW = ("flow", "nica_lightning.models.flow.Flow")


def read_config(name: str) -> dict[str, Any]:
    """A local or packaged config."""
    path = find_config(name)
    try:
        config = get_loader("yaml")(path.read_text(encoding="utf-8-sig"))
    except (yaml.YAMLError, UnicodeDecodeError) as error:
        raise NicaError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    require(isinstance(config, dict), f"{path} is not a config: it should set `model` and `data`.")
    of_a_run = path.name == folder.CONFIG and (path.parent / folder.BEST).exists()
    return migrations.config(config) if of_a_run else config


def rewritten(configs: list[dict[str, Any]], options: list[Option]) -> list[str]:
    """The arguments for LightningCLI: configs, then classes, then the flags that override them."""
    args = []
    parts = {}
    model = None
    for config in configs:
        config = dict(config)
        for section in _SECTIONS.keys() & config.keys():
            config[section] = given = _with_class_path(section, config[section])
            settings = given.get("init_args") or given
            for key in (key for key in _PARTS if key in settings):
                parts[section, key] = settings[key] = _folded(settings[key])
        args.append(f"--config={json.dumps(config)}")
        model = config.get("model", {}).get("class_path", model)
    if "--model.oct_weight" in dict(options) and dict(options).get("--model", model) in _FLOW:
        options = [*options, ("--model", "oct_flow")]  # The flow plus that penalty.
    for flag, value in sorted(options, key=lambda option: option[0][2:] not in _SECTIONS):
        section = flag[2:].removesuffix(".help").removesuffix(".class_path")
        if value is not None and section in _SECTIONS:
            given = _with_class_path(section, _value(value))
            value = json.dumps(given) if flag[2:] in _SECTIONS else given["class_path"]
        elif value is not None and (found := _PART.fullmatch(flag)):
            section, key, argument = found.groups()
            parts[section, key] = _updated(parts.get((section, key)), flag, argument, _value(value))
            flag = f"--{section}.{key}"
            value = parts[section, key]
            value = value if isinstance(value, str) else json.dumps(value)
        args.append(flag if value is None else f"{flag}={value}")
    return args


def _value(text: str) -> Any:
    try:
        return get_loader("yaml")(text)
    except yaml.YAMLError as error:
        raise NicaError(f"'{text}' is not a valid value. Check its quotes and brackets.") from error


def _with_class_path(section: str, given: Any) -> dict[str, Any]:
    """A model's or datamodule's settings, with an import path for its short name."""
    settings = copy.deepcopy(given) if isinstance(given, dict) else {"class_path": given}
    if "class_path" in settings and "." not in str(settings["class_path"]):
        cls = registry.resolve(_SECTIONS[section], str(settings["class_path"]))
        settings["class_path"] = f"{cls.__module__}.{cls.__qualname__}"
    return settings


def _updated(spec: Any, flag: str, argument: str | None, value: Any) -> Any:
    """A prior or activation after a flag has named it or set one of its arguments."""
    if argument in (None, "class_path"):
        return _folded(value)
    require(
        spec not in (None, "auto"),
        f"{flag} needs a name before it: add {flag.partition('.' + str(argument))[0]} NAME.",
    )
    name, arguments = registry.split(unfolded(spec))
    return {name: arguments | {argument: value}}


def _folded(spec: Any) -> Any:
    """A spec as `{name: arguments}`: the parser would try to import a `class_path` in it."""
    return dict([registry.split(spec)]) if isinstance(spec, dict) and "class_path" in spec else spec


def unfolded(spec: Any) -> Any:
    """The inverse of `_folded`."""
    if isinstance(spec, dict) and len(spec) == 1:
        ((name, arguments),) = spec.items()
        return {"class_path": name, "init_args": arguments}
    return spec
