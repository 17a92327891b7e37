"""The one training path, which the command line, the estimator and the experiments all take."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer
from torch import distributed as dist

from nica_lightning import registry
from nica_lightning.data.base import DataModule
from nica_lightning.errors import require
from nica_lightning.models.base import Model
from nica_lightning.runs import checkpoint, folder
from nica_lightning.training.outputs import summarise, write_outputs
from nica_lightning.training.progress import ProgressBar
from nica_lightning.training.recorder import Recorder
from nica_lightning.training.trainer import hushed, make_trainer


@dataclass
class Result:
    """What a fit leaves beside its model. On other ranks than the first, it is empty."""

    summary: dict[str, Any]
    history: list[dict[str, float]]
    folder: Path | None


def fit(
    model: Model,
    data: DataModule,
    *,
    run_dir: Path | None = None,
    numbered: bool = False,
    config: dict[str, Any] | None = None,
    seed: int | None = None,
    init_from: Model | str | Path | None = None,
    ckpt_path: str | Path | None = None,
    progress: bool = False,
    **options: Any,
) -> Result:
    """Train `model` on `data`, in place.

    Args:
        run_dir: The run folder to write; by default nothing is written.
        numbered: Write a new folder inside `run_dir` instead.
        config: What to record in `config.yaml` beside the model and the data.
        seed: Seeds this fit alone. By default it draws on torch's global generator.
        init_from: A fitted model, or its run, to start from. Sources keep their order and sign.
        ckpt_path: A checkpoint to resume, in its own run folder.
        progress: Show a progress bar.
        options: Arguments for Lightning's `Trainer`.
    """
    earlier, claim = None, None
    if ckpt_path is not None:
        run_dir = _resume(model, data, Path(ckpt_path))
    elif run_dir is not None:
        claim = {"model": registry.spec_of(model), "data": checkpoint.data_spec(data)}
        claim |= config or {}
        if not numbered:
            folder.require_free(run_dir)
    if init_from is not None and ckpt_path is None:
        earlier = _start_from(model, data, init_from)
    if all(options.get(name) in (None, -1) for name in ("max_epochs", "max_steps", "max_time")):
        options["max_epochs"] = model.epochs
    elif options.get("max_epochs") is None:
        options["max_epochs"] = -1

    recorder = Recorder(run_dir, claim, numbered)
    callbacks: list[Callback] = [recorder, _ForImages(recorder), *[ProgressBar()][:progress]]
    with hushed(), _seeded(seed):
        trainer = make_trainer(callbacks, **options | {"enable_checkpointing": True})
        trainer.fit(model, datamodule=data, ckpt_path=ckpt_path)
        if trainer.world_size > 1:
            trainer.strategy.barrier()
            dist.destroy_process_group()
        if not trainer.is_global_zero:
            return Result({}, [], None)
        return _conclude(trainer, recorder, model, data, earlier)


def _conclude(
    trainer: Trainer, recorder: Recorder, model: Model, data: DataModule, earlier: Model | None
) -> Result:
    """Keep the best weights, fix the sources' order and sign, and write the results."""
    if recorder.best is not None:
        model.restore(recorder.best["structure"], recorder.best["weights"])
    model.to(trainer.strategy.root_device).eval()
    _call(trainer, "before_finish", model, data)
    if earlier is not None:
        model.align(data, earlier.in_chunks(earlier.to_sources, model.probe_rows(data)))
    model.finish(data)
    _call(trainer, "on_finish", model, data)
    summary = summarise(model, data, recorder.seconds)
    if recorder.folder is not None:
        write_outputs(recorder.folder, model, data, summary)
    # A model that held on to its Trainer would keep the data alive, and could not be pickled.
    model.cpu().trainer = None  # type: ignore[assignment]
    return Result(summary, recorder.history, recorder.folder)


def _call(trainer: Trainer, hook: str, model: Model, data: DataModule) -> None:
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        if hasattr(callback, hook):
            getattr(callback, hook)(model, data)


def _resume(model: Model, data: DataModule, path: Path) -> Path:
    contents = checkpoint.read(path)
    require(
        "optimizer_states" in contents,
        f"{path} holds a finished model. Resume from last.ckpt, or start from it with --init_from.",
    )
    checkpoint.restore(model, contents)
    data.fitted_columns = contents["nica"]["columns"]
    return folder.folder_of(checkpoint.locate(path))


def _start_from(model: Model, data: DataModule, source: Model | str | Path) -> Model:
    if isinstance(source, Model):
        earlier = source
        model.restore(source.structure(), source.state_dict())
    else:
        contents = checkpoint.read(source)
        earlier = checkpoint.load_model(contents)
        checkpoint.restore(model, contents)
        data.fitted_columns = contents["nica"]["columns"]
    model.continued = True
    return earlier


@contextmanager
def _seeded(seed: int | None) -> Iterator[None]:
    with torch.random.fork_rng(devices=[], enabled=seed is not None):
        if seed is not None:
            torch.default_generator.manual_seed(seed)
        yield


class _ForImages(Callback):
    """Adds the image callbacks, once the data has been read and the run folder is known."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.datamodule.observations.are_images:  # type: ignore[attr-defined]
            # Imported here because their second step calls `fit`.
            from nica_lightning.training.images import image_callbacks

            trainer.callbacks = trainer.callbacks + image_callbacks(self.recorder.folder)  # type: ignore[attr-defined]
