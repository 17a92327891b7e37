"""The checkpoint format: tensors, registry names and plain arguments, and nothing that runs."""

import io
import json
import os
import zipfile
from pathlib import Path, PurePath
from typing import Any, BinaryIO

import lightning
import numpy as np
import torch
from lightning.fabric.utilities.apply_func import apply_to_collection

from nica_lightning import registry
from nica_lightning._support.atomic import replacing
from nica_lightning._support.errors import NicaError, require
from nica_lightning._support.randomness import drawing, seeded
from nica_lightning.data.base import DataModule
from nica_lightning.fitted.folder import BEST, LAST
from nica_lightning.models.base import Model

FORMAT_VERSION = 4
"""Each format only adds entries with defaults, or new forms of one, so all are read unchanged."""
_FOLDER_ATTRIBUTE = 0x10
_HEADER: dict[str, Any] = {
    "model": dict,
    "structure": dict,
    "continued": bool,
    "data": dict | None,
    "columns": list,
}


def data_spec(data: DataModule) -> dict[str, Any] | None:
    """How to build `data` again, or `None` if it has no registered name."""
    return registry.spec_of(data) if registry.name_of("datamodules", type(data)) else None


def header(model: Model, data: dict[str, Any] | None, columns: list[str]) -> dict[str, Any]:
    """What a checkpoint holds under `nica`, beside Lightning's own entries."""
    return {
        "format": FORMAT_VERSION,
        "model": registry.spec_of(model),
        "structure": registry.plain(model.structure()),
        "continued": model.continued,
        "data": data,
        "columns": registry.plain(columns),
    }


def finished(model: Model, data: dict[str, Any] | None, columns: list[str]) -> dict[str, Any]:
    """A checkpoint of the model alone, without the state of its training."""
    return {
        "nica": header(model, data, columns),
        "state_dict": {name: value.cpu() for name, value in model.state_dict().items()},
        "pytorch-lightning_version": lightning.__version__,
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
    return checkpoint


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


def restore(model: Model, checkpoint: dict[str, Any]) -> Model:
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


def load_model(checkpoint: dict[str, Any]) -> Model:
    """The checkpoint's model, ready to use."""
    with seeded(0):
        model = registry.build("models", checkpoint["nica"]["model"])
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
