"""Opens all that releases have stored: format 1 (commit a7be884) and format 3 (6c09732).

The rest of the package knows the present format alone.
"""

import sys
import zlib
from types import ModuleType
from typing import Any

import numpy as np
from torch import nn

from nica_lightning.fitted.flow import ADAM_RATE
from nica_lightning.observations import Observations, thinned
from nica_lightning.search.candidates import unscored

_LAST_RELEASED = 3
_LAYOUT = ("prior", "depth", "front", "back", "dynamics", "tails")

# Checkpoints


def checkpoint(contents: dict[str, Any]) -> dict[str, Any]:
    """A checkpoint's `contents`, changed in place to the present format."""
    header = contents["nica"]
    if header["format"] > _LAST_RELEASED:
        return contents
    if header["model"]["class_path"] == "flow":
        _drop_ignored_settings(header["model"]["init_args"])
    if header["model"]["class_path"] == "vae":
        _free_second_step(header["model"]["init_args"])
    _give_plain_tails(contents["state_dict"])
    _name_surfaces(contents)
    _keep_backbones_pixels(contents)
    for state in contents.get("callbacks", {}).values():
        if "owed" in state:
            state["metrics"] = state.pop("owed")
    optimizers = contents.get("optimizer_states") or [{}]
    if "seed" in optimizers[0]:  # Format 1 kept a solver's progress as an optimiser's state.
        contents["solver"] = optimizers[0]
    solver = contents.get("solver", {})
    if len(solver.get("done", [])) > 1:
        _restart_surfaces(solver, contents)
    if "fits" in (search := solver.get("flow", solver)):
        _restart(search, contents)
    return contents


def config(settings: dict[str, Any]) -> dict[str, Any]:
    """A run's `config.yaml`, changed in place likewise. A release's has no `layer`."""
    model = settings.get("model")
    if isinstance(model, dict) and model.get("class_path") == "flow":
        arguments = model.get("init_args") or {}
        if "layer" not in arguments:
            _drop_ignored_settings(arguments)
    return settings


def _free_second_step(arguments: dict[str, Any]) -> None:
    """Under `laplace`, a VAE's second step chose its own prior. That is now called `auto`."""
    if arguments.get("prior") == "laplace":
        arguments["prior"] = "auto"


def _drop_ignored_settings(arguments: dict[str, Any]) -> None:
    """The default solver took Adam's settings in silence, and now refuses them."""
    activation = arguments.get("activation", "learned")
    name = activation.get("class_path") if isinstance(activation, dict) else activation
    searched = (
        name == "learned"
        and arguments.get("network", "dense") in ("dense", "linear")
        and arguments.get("depth") is None
        and arguments.get("solver") != "adam"
    )
    if searched:
        arguments |= {"lr": ADAM_RATE, "plateau": False}


def _name_surfaces(part: Any) -> None:
    """Wherever a surface's layout lies, it said only whether its density is exact."""
    if isinstance(part, dict) and "exact" in part:
        part["name"] = "linear" if part.pop("exact") else "curved"
    elif isinstance(part, dict | list):
        for each in part.values() if isinstance(part, dict) else part:
            _name_surfaces(each)


def _keep_backbones_pixels(part: Any) -> None:
    """Whatever a backbone's processor does, the weights were fitted to standardised pixels."""
    if isinstance(part, dict):
        if part.keys() == {"name", "revision", "size"}:
            part["by_processor"] = False
        for each in part.values():
            _keep_backbones_pixels(each)


def _give_plain_tails(weights: dict[str, Any]) -> None:
    if (noise := weights.get("surface.noise.log_scale")) is not None:
        weights.setdefault("surface.net.tail_slopes", noise.new_zeros(2, len(noise)))


def _restart(search: dict[str, Any], contents: dict[str, Any]) -> None:
    """Today's search takes another order, so it cannot replay the saved trials."""
    structure = contents["nica"]["structure"]
    layout = {"dynamics": None} | {key: structure[key] for key in _LAYOUT if key in structure}
    weights = {
        name.removeprefix("density."): value
        for name, value in contents["state_dict"].items()
        if name.startswith("density.")
    }
    best = unscored(layout, weights, structure["sources"])
    search |= {"earlier": best if search["earlier"] else None, "best": best, "fits": []}
    _tell(contents, "It goes on from its best fit.")


def _restart_surfaces(solver: dict[str, Any], contents: dict[str, Any]) -> None:
    """Nor can the search among curved surfaces, whose fits also lack today's rivals."""
    solver["done"] = []
    solver.pop("flow", None)
    _tell(contents, "It chooses its surface again.")


def _tell(contents: dict[str, Any], what: str) -> None:
    findings = contents["nica"]["structure"].get("findings", {})
    if not len(contents["state_dict"]["order"]) or "cut_short" in findings:
        contents["notice"] = f"An earlier version saved this search. {what}"


def difference(data: Observations, then: list[float]) -> str | None:
    """As `Observations.difference`, for a fingerprint of format 1.

    That is the number of rows, their mean size in four stretches, and the labels' CRC.
    """
    some = thinned(data.values, 256 if data.are_images else 65_536)
    sizes = np.abs(np.nan_to_num(some, posinf=0, neginf=0))
    now = [stretch.mean() for stretch in np.array_split(sizes, min(len(sizes), 4))]
    if data.condition is not None:
        now.append(zlib.crc32(data.condition.astype("<i4").data))
    tolerance = 1e-2 if data.are_images else 1e-6
    alike = len(data.values) == then[0] and len(now) == len(then) - 1
    if alike and np.allclose(now, then[1:], rtol=tolerance, atol=0):
        return None
    return "its values or its labels differ"


# Pickled estimators, which held the model's own objects

_PICKLED_CLASSES = {
    "networks.conformal": "MoebiusHead",
    "networks.dense": "Dense DenseNetwork LinearNetwork",
    "networks.density": "Density Reduction",
    "networks.noise": "Reduction",
    "networks.residual": "ResidualNetwork",
    "networks.rows": "ChannelMaps RowAutoencoder",
    "networks.scaling": "Scaling",
    "objectives.channels": "ChannelNoise",
    "runs.profile": "Profile",
    "sources.dynamics": "Dynamics",
    "sources.layers": "Labels Prediction Variance",
    "surfaces.curved": "Curved",
    "surfaces.plane": "Plane",
    "surfaces.projection": "Projection",
}


def admit_pickled_classes() -> None:
    """Let `pickle` find the classes that have moved, as bare holders of their attributes."""
    for path, names in _PICKLED_CLASSES.items():
        module = ModuleType(f"nica_lightning.{path}")
        vars(module).update({name: type(name, (nn.Module,), {}) for name in names.split()})
        sys.modules.setdefault(module.__name__, module)


def estimator(state: dict[str, Any]) -> dict[str, Any]:
    """An estimator's pickled `state` in the present form, which holds a checkpoint."""
    state = {"device": "auto", "dynamics": None, "na_values": None, "layer": None} | state
    if not isinstance(state.get("model_"), nn.Module):
        return state
    model = state.pop("model_")
    weights = model.state_dict()
    _give_plain_tails(weights)
    name = "oct_flow" if type(model).__name__ == "OCTFlow" else "flow"
    header = {
        "model": {"class_path": name, "init_args": model.arguments},
        "structure": _structure(model),
        "continued": model.continued,
    }
    state["checkpoint"] = {"nica": header, "state_dict": weights}
    if state.get("_profile") is not None:
        state["_profile"] = vars(state["_profile"])
    return state


def _structure(flow: Any) -> dict[str, Any]:
    surface = getattr(flow, "surface", None)
    if surface is not None:
        layout = {"name": "linear", "sources": surface.sources, "depth": 0}
        if type(surface).__name__ == "Curved":
            layout |= {"name": "curved", "depth": surface.depth, "prior": surface.prior_name}
        surface = layout
    return {
        "shape": [len(flow.scaling.shift)],
        "kept": len(flow.scaling.scale),
        "projected": type(flow.scaling).__name__ == "Projection",
        "surface": surface,
        "sources": flow.density.sources,
        "findings": flow.findings,
        "evidence": getattr(flow, "evidence", []),
        **flow.density.layout,
    }
