"""Short names to classes, loaded lazily from entry points."""

import copy
import inspect
import json
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from pathlib import PurePath
from typing import Any, Self

from nica_lightning._support.errors import NicaError, require, warn
from nica_lightning._support.randomness import drawing

Spec = str | dict[str, Any]
"""A short name, or `{"class_path": name, "init_args": {...}}`."""
UNNAMED = "<unnamed>"
"""Stands in a checkpoint for an instance without a name, which the model is given again."""

# kind: (one of them, its public base class)
KINDS = {
    "priors": ("prior", "Prior"),
    "activations": ("activation", "Activation"),
    "layers": ("layer", "Layer"),
    "dynamics": ("dynamics", "Dynamics"),
    "networks": ("network", "Autoencoder"),
    "datamodules": ("datamodule", "DataModule"),
    "models": ("model", "Model"),
}
_SETTINGS = {"dynamics": ["auto", "none"]}
"""Words that may stand in the place of a part's name."""


class Part:
    """Remembers its constructor's arguments, so that it can be stored as a name and plain data."""

    _given: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        part = super().__new__(cls)
        part.__dict__["_given"] = (args, kwargs)
        return part

    @property
    def arguments(self) -> dict[str, Any]:
        """The arguments, defaults included, with which an equal part can be constructed."""
        args, kwargs = self._given
        signature = inspect.signature(type(self).__init__)
        bound = signature.bind(self, *args, **kwargs)
        bound.apply_defaults()
        named: dict[str, Any] = {}
        for name, value in list(bound.arguments.items())[1:]:
            kind = signature.parameters[name].kind
            if kind is inspect.Parameter.VAR_KEYWORD:
                named.update(value)
            elif kind is not inspect.Parameter.VAR_POSITIONAL:
                named[name] = value
        return named


@cache
def _points(kind: str) -> dict[str, list[EntryPoint]]:
    found: dict[str, list[EntryPoint]] = {}
    for point in entry_points(group=f"nica.{kind}"):
        found.setdefault(point.name, []).append(point)
    return dict(sorted(found.items()))


def _package(point: EntryPoint) -> str:
    return point.dist.name if point.dist else point.value


def _base(kind: str) -> type:
    return getattr(import_module("nica_lightning"), KINDS[kind][1])


def names(kind: str) -> list[str]:
    """Every registered name of one kind. Imports nothing."""
    return list(_points(kind))


def resolve(kind: str, name: str) -> Any:
    """The class registered as `name`."""
    noun, base = KINDS[kind]
    points = _points(kind).get(name)
    if not points:
        known = ", ".join([*_SETTINGS.get(kind, []), *names(kind)])
        choice = f", or choose from: {known}" if known else ""
        raise NicaError(f"Unknown {noun} '{name}'. Install the plug-in that provides it{choice}.")
    if len({point.value for point in points}) > 1:
        owners = " and ".join(sorted(map(_package, points)))
        raise NicaError(f"The {noun} name '{name}' is claimed by {owners}. Uninstall one of them.")
    plug_in = f"The {noun} '{name}' from {_package(points[0])}"
    try:
        found = points[0].load()
    except Exception as error:
        raise NicaError(
            f"{plug_in} failed to load ({type(error).__name__}: {error}). Mend or uninstall it."
        ) from error
    if not (isinstance(found, type) and issubclass(found, _base(kind))):
        raise NicaError(f"{plug_in} must be a subclass of nica_lightning.{base}.")
    return found


def load_all(kind: str) -> dict[str, type]:
    """Every class of one kind that loads, with a warning for each that does not."""
    loaded = {}
    for name in names(kind):
        try:
            loaded[name] = resolve(kind, name)
        except NicaError as error:
            warn(str(error))
    return loaded


def name_of(kind: str, cls: type) -> str | None:
    """The name under which `cls` is registered, if it is."""
    for name, (point, *_) in _points(kind).items():
        same_package = point.module.partition(".")[0] == cls.__module__.partition(".")[0]
        if same_package and point.attr == cls.__name__ and resolve(kind, name) is cls:
            return name
    return None


def split(spec: Spec) -> tuple[str, dict[str, Any]]:
    """The name and the arguments in a spec."""
    if isinstance(spec, str):
        return spec, {}
    if isinstance(spec, dict) and not set(spec) - {"class_path", "init_args"}:
        name = spec.get("class_path")
        arguments = spec.get("init_args") or {}
        if isinstance(name, str) and isinstance(arguments, dict):
            return name, dict(arguments)
    raise NicaError(f"Expected a name or {{class_path: NAME, init_args: {{...}}}}, not {spec!r}.")


def build(kind: str, spec: Spec | Part) -> Any:
    """A new part from a spec. An instance is copied, so that training leaves it unchanged."""
    if isinstance(spec, Part):
        noun, base = KINDS[kind]
        require(
            isinstance(spec, _base(kind)),
            f"The {noun} must be a nica_lightning.{base}, and {type(spec).__name__} is not.",
        )
        return copy.deepcopy(_initialised(spec))
    name, arguments = split(spec)
    return construct(kind, name, resolve(kind, name), arguments)


def construct(kind: str, name: str, cls: Any, arguments: dict[str, Any]) -> Any:
    """`cls(**arguments)`, with a message for the user if it does not take them."""
    try:
        with drawing():  # A plug-in may draw as it is built.
            return _initialised(cls(**arguments))
    except TypeError as error:
        parameters = inspect.signature(cls.__init__).parameters
        accepted = [p for p in parameters if p not in ("self", "args", "kwargs")]
        raise NicaError(
            f"The {KINDS[kind][0]} '{name}' cannot be built from {arguments}: {error}. "
            f"Its arguments are: {', '.join(accepted) or 'none'}."
        ) from error


def _initialised(part: Any) -> Any:
    # torch's and Lightning's constructors both leave private attributes.
    require(
        not isinstance(part, Part)
        or any(name.startswith("_") for name in vars(part).keys() - {"_given"}),
        f"{type(part).__name__}.__init__ must call super().__init__() first.",
    )
    return part


def spec_of(part: Part) -> dict[str, Any]:
    """The plain spec from which `build` makes an equal part."""
    kind = next(kind for kind in KINDS if isinstance(part, _base(kind)))
    name = name_of(kind, type(part))
    if name is None:
        raise NicaError(
            f"{type(part).__name__} cannot be saved because it is not registered. "
            f"Give it an entry point in the group 'nica.{kind}'."
        )
    return {"class_path": name, "init_args": plain(part.arguments)}


def storable(values: dict[str, Any]) -> dict[str, Any]:
    """Those of `values` that have a plain form, in that form. An unregistered part has none."""
    kept = {}
    for name, value in values.items():
        with suppress(NicaError, TypeError):
            json.dumps(stored := plain(value))
            kept[name] = stored
    return kept


def plain(value: Any) -> Any:
    """`value` in the types that YAML and a weights-only checkpoint can hold."""
    if isinstance(value, Part):
        return spec_of(value)
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, PurePath) or hasattr(value, "isoformat"):
        return str(value)
    return value
