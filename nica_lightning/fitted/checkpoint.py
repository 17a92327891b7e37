"""The checkpoint format: tensors, registry names and plain arguments, and nothing that runs."""

import io
import json
import os
import zipfile
from importlib import import_module
from importlib.metadata import version
from pathlib import Path, PurePath
from typing import Any, BinaryIO, TypeVar

import numpy as np
import torch
from lightning_utilities.core.apply_func import apply_to_collection

from nica_lightning import registry
from nica_lightning._support.atomic import replacing
from nica_lightning._support.errors import NicaError, require
from nica_lightning._support.randomness import drawing, seeded
from nica_lightning.fitted import migrations
from nica_lightning.fitted.folder import BEST, LAST
from nica_lightning.fitted.model import FittedModel

FORMAT_VERSION = 4
"""`migrations` brings the earlier ones to it."""
_PLAIN = {
    "flow": "flow:FittedFlow",
    "oct_flow": "oct:FittedOCTFlow",
    "vae": "vae.model:FittedVAE",
}
"""The models that can be used without Lightning, by their place in this part of the package."""
AnyModel = TypeVar("AnyModel", bound=FittedModel)
_FOLDER_ATTRIBUTE = 0x10
_HEADER: dict[str, Any] = {
    "model": dict,
    "structure": dict,
    "continued": bool,
    "data": dict | None,
    "columns": list,
}


def data_spec(data: registry.Part) -> dict[str, Any] | None:
    """How to build `data` again, or `None` if it has no registered name."""
    return registry.spec_of(data) if registry.name_of("datamodules", type(data)) else None


def header(model: FittedModel, data: dict[str, Any] | None, columns: list[str]) -> dict[str, Any]:
    """What a checkpoint holds under `nica`, beside Lightning's own entries."""
    name = registry.name_of("models", type(model)) or type(model).__name__
    arguments = registry.storable(model.arguments)
    return {
        "format": FORMAT_VERSION,
        "model": {"class_path": name, "init_args": arguments},
        "unsaved": sorted(model.arguments.keys() - arguments.keys()),
        "structure": registry.plain(apply_to_collection(model.structure(), registry.Part, _named)),
        "continued": model.continued,
        "data": data,
        "columns": registry.plain(columns),
    }


def _named(part: registry.Part) -> Any:
    return registry.storable({"part": part}).get("part", registry.UNNAMED)


def finished(model: FittedModel, data: dict[str, Any] | None, columns: list[str]) -> dict[str, Any]:
    """A checkpoint of the model alone, without the state of its training."""
    return {
        "nica": header(model, data, columns),
        "state_dict": {name: value.cpu() for name, value in model.state_dict().items()},
        "pytorch-lightning_version": version("lightning"),
    }


def locate(run: str | Path, preferred: str = BEST) -> Path:
    """The checkpoint that `run` stands for: itself, or one in a run folder."""
    path = Path(run).expanduser()
    require(path.exists(), f"There is no run folder or checkpoint at {path}.")
    if not path.is_dir():
        return path
    for name in (preferred, BEST, LAST):
        if (path / name).is_file():
            return path / name
    raise NicaError(f"{path} has no {preferred}. Give a folder that `nica fit` wrote.")


def read(run: str | Path) -> dict[str, Any]:
    """The contents of a checkpoint, on the CPU."""
    path = locate(run)
    with path.open("rb") as file:
        try:
            _verify(file)
            checkpoint = torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:
            raise NicaError(
                f"{path} is truncated or damaged, or holds more than weights and plain values. "
                "Use another checkpoint of the run, or fit again."
            ) from error
    entry = checkpoint.get("nica") if isinstance(checkpoint, dict) else None
    if not isinstance(entry, dict) or not isinstance(entry.get("format"), int):
        raise NicaError(f"{path} is not a nica-lightning checkpoint.")
    require(
        entry["format"] <= FORMAT_VERSION,
        f"{path} has format {entry['format']}, newer than the {FORMAT_VERSION} that this version "
        "reads. Upgrade nica-lightning.",
    )
    require(
        _is_whole(checkpoint),
        f"{path} is damaged: it does not describe its model. Use another checkpoint, or fit again.",
    )
    _refuse_import_paths(entry, path)
    data = entry["data"]
    if data and (data["class_path"] == "celeba" or "download" in data["init_args"]):
        # Or a stranger's checkpoint could have gigabytes written to a folder of its choice.
        data["init_args"]["download"] = False
    return migrations.checkpoint(checkpoint)


def write(checkpoint: dict[str, Any], path: Path) -> None:
    """Write beside `path` and rename."""
    # Arguments given in Python reach optimisers and solvers too, and `read` would refuse these.
    kinds = (np.generic, PurePath, registry.Part)
    checkpoint = apply_to_collection(checkpoint, kinds, registry.plain)
    # Through a buffer, a full disk is an OSError; torch's own writer obscures it.
    buffer = io.BytesIO()
    torch.save(checkpoint, buffer)
    with replacing(path) as partial, partial.open("wb") as file:
        file.write(buffer.getbuffer())
        file.flush()
        os.fsync(file.fileno())  # Or a power cut could keep the rename and lose the contents.


def restore(model: AnyModel, checkpoint: dict[str, Any]) -> AnyModel:
    """Give `model` the checkpoint's structure and weights."""
    entry = checkpoint["nica"]
    try:
        with seeded(0), drawing():  # Building draws weights that are then replaced.
            model.restore(entry["structure"], checkpoint["state_dict"])
    except NicaError:
        raise
    except (LookupError, RuntimeError, TypeError, ValueError) as error:
        raise NicaError(
            f"The checkpoint's {entry['model']['class_path']} does not fit the model that is "
            "configured. Use the model settings in its run's config.yaml."
        ) from error
    model.continued = entry["continued"]
    return model


def arguments_in(checkpoint: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """The arguments of the checkpoint's model, with the `given` ones in the place of its own."""
    missing = [name for name in checkpoint["nica"].get("unsaved", []) if name not in given]
    require(
        not missing,
        f"The checkpoint could not hold its model's {' and '.join(missing)}, which has no "
        "registered name. Give it to load_from_checkpoint again.",
    )
    return checkpoint["nica"]["model"]["init_args"] | given


def load_model(checkpoint: dict[str, Any]) -> Any:
    """The checkpoint's model as a LightningModule, ready to use."""
    spec = checkpoint["nica"]["model"] | {"init_args": arguments_in(checkpoint, {})}
    with seeded(0):
        model = registry.build("models", spec)
    return restore(model, checkpoint).eval()


def load_plain(checkpoint: dict[str, Any]) -> FittedModel:
    """The same as plain torch, which spares the import of Lightning. A plug-in's model needs it."""
    name = checkpoint["nica"]["model"]["class_path"]
    if name not in _PLAIN:
        return load_model(checkpoint)
    module, _, cls = _PLAIN[name].partition(":")
    kind = getattr(import_module(f"{__package__}.{module}"), cls)
    with seeded(0):
        model = registry.construct("models", name, kind, arguments_in(checkpoint, {}))
    return restore(model, checkpoint).eval()


def _verify(file: BinaryIO) -> None:
    """A checkpoint is a ZIP file, with a CRC for each record that torch writes but never checks."""
    with zipfile.ZipFile(file) as archive:
        # For a record that is marked as a folder, torch gives uninitialised memory.
        folders = any(record.external_attr & _FOLDER_ATTRIBUTE for record in archive.infolist())
        if folders or archive.testzip() is not None:
            raise zipfile.BadZipFile
    file.seek(0)


def _is_whole(checkpoint: dict[str, Any]) -> bool:
    entry = checkpoint["nica"]
    try:
        json.dumps(entry)  # Only plain values, and none that contains itself.
    except (TypeError, ValueError, RecursionError):
        return False
    return (
        isinstance(checkpoint.get("state_dict"), dict)
        and all(key in entry and isinstance(entry[key], kind) for key, kind in _HEADER.items())
        and all(
            isinstance(spec.get("class_path"), str) and isinstance(spec.get("init_args"), dict)
            for spec in (entry["model"], entry["data"])
            if spec is not None
        )
    )


def _refuse_import_paths(value: Any, path: Path) -> None:
    if isinstance(value, dict):
        name = value.get("class_path", "")
        require(
            isinstance(name, str) and "." not in name,
            f"{path} names the class {name!r}. A checkpoint may name only registered parts.",
        )
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            _refuse_import_paths(item, path)
