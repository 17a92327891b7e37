"""The one training path, which the command line, the estimator and the experiments all take."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from lightning import Callback

from nica_lightning import registry
from nica_lightning._support.errors import require, warn
from nica_lightning._support.randomness import drawing, seeded
from nica_lightning._support.team import Team
from nica_lightning.data.base import DataModule
from nica_lightning.data.ranks import team_of
from nica_lightning.fitted import checkpoint, folder
from nica_lightning.models.base import Model
from nica_lightning.training.baselines import baseline_scores
from nica_lightning.training.devices import describe_devices
from nica_lightning.training.images import ImageFigures
from nica_lightning.training.notices import quiet_lightning
from nica_lightning.training.outputs import summarise, write_outputs
from nica_lightning.training.phases import Phases
from nica_lightning.training.position import Position
from nica_lightning.training.preparation import Preparation
from nica_lightning.training.processes import process_group
from nica_lightning.training.progress import ProgressBar
from nica_lightning.training.recorder import Recorder
from nica_lightning.training.signals import Signals
from nica_lightning.training.trainer import has_own_bar, make_trainer


@dataclass
class Result:
    """What a fit leaves beside its model. On other ranks than the first, it is empty."""

    summary: dict[str, Any]
    history: list[dict[str, float]]
    folder: Path | None


@quiet_lightning()
@torch.inference_mode(False)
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
    wandb_project: str | None = None,
    wandb_checkpoint: bool = False,
    progress: bool = False,
    announce: bool = False,
    more_to_come: bool = False,
    **options: Any,
) -> Result:
    """Train `model` on `data`, in place.

    Args:
        run_dir: The run folder to write; by default nothing is written.
        numbered: Write a new folder inside `run_dir` instead.
        config: What to record in `config.yaml` beside the model and the data.
        seed: Seeds this fit alone. By default it draws on torch's global generator.
        init_from: A fitted model, or its run, to start from. Sources keep their order and sign.
        ckpt_path: A checkpoint to resume, in its own run folder; or that folder.
        wandb_project: Log the run folder's contents to this Weights & Biases project.
        wandb_checkpoint: Upload the finished model there too.
        progress: Show the device and a progress bar.
        announce: Print the device and the number of processes, even without a bar.
        more_to_come: The ranks stay connected for another fit, and all get the finished model.
        options: Arguments for Lightning's `Trainer`.
    """
    saved = None
    earlier = None
    owned = False
    if ckpt_path is not None:
        ckpt_path = checkpoint.locate(ckpt_path, folder.LAST).absolute()
        saved = _resume(model, data, ckpt_path)
        run_dir = folder.folder_of(ckpt_path)
        numbered = False
        owned = run_dir != ckpt_path.parent
    if saved is not None and isinstance(init_from, str | Path) and not Path(init_from).exists():
        warn(f"{init_from} is gone, so the sources keep its order without being matched to it.")
    elif init_from is not None:
        earlier = _start_from(model, data, init_from, resumed=saved is not None)
    data.reduced = model.reduces
    if run_dir is not None:
        parts = {"model": registry.spec_of(model), "data": checkpoint.data_spec(data)}
        config = parts | (config or {})
        if not (numbered or owned):
            folder.require_free(run_dir, config)
    if all(options.get(name) in (None, -1) for name in ("max_epochs", "max_steps", "max_time")):
        options["max_epochs"] = model.epochs
    elif options.get("max_epochs") is None:
        options["max_epochs"] = -1

    recorder = Recorder(run_dir, None if owned else config, numbered)
    phases = Phases(recorder)
    tracker = None
    signals = Signals(recorder)
    callbacks: list[Callback] = [recorder]
    if run_dir is not None:
        # The last three, and the tracker, are `Checkpoint`s, which Lightning calls in this order
        # and only after the model has logged its epoch.
        callbacks = [ImageFigures(recorder), Position(), recorder, signals]
    callbacks += [Preparation(), phases]
    if progress and not has_own_bar(options):
        callbacks.append(ProgressBar())
    with signals.handled(), seeded(seed), ExitStack() as closing:
        closing.callback(recorder.release)
        if wandb_project:
            from nica_lightning.training.tracking import Tracker

            require(run_dir is not None, "Logging to W&B needs a run folder.")
            tracker = Tracker(recorder, wandb_project, config or {}, wandb_checkpoint)
            callbacks.append(closing.enter_context(tracker))
        trainer = make_trainer(callbacks, data, **options | {"enable_checkpointing": True})
        if (announce or progress) and trainer.is_global_zero:
            print(describe_devices(trainer), flush=True)
        if data.batch_per_device:
            # A resumed run keeps its batch on any number of devices, or its schedule would shift.
            data.batch_scale = saved.get("batch_scale", 1) if saved else trainer.world_size
        with process_group(trainer, recorder.advice, keep=more_to_come):
            trainer.fit(model, datamodule=data, ckpt_path=ckpt_path, weights_only=True)
            if saved is not None and not recorder.saves:
                checkpoint.restore(model, saved)  # Setting up to train has cleared its findings.
            if recorder.best is not None:
                with drawing():
                    model.restore(recorder.best["structure"], recorder.best["weights"])
            phases.begin("encoding")
            model.to(trainer.strategy.root_device).encode_all(data, team_of(trainer))
        if more_to_come:  # The others wait for the first rank, and must not outlive its failure.
            closing.enter_context(process_group(trainer, keep=True))
        result = Result({}, [], None)
        if trainer.is_global_zero:
            result = _conclude(recorder, phases, model, data, earlier)
            if tracker is not None:
                tracker.conclude(model, data, result.summary)
        model.release()
        # A model that held on to its Trainer would keep the data alive, and could not be pickled.
        model.cpu().trainer = None
        if more_to_come:
            _hand_out(model, team_of(trainer))
        return result


def _conclude(
    recorder: Recorder, phases: Phases, model: Model, data: DataModule, earlier: Model | None
) -> Result:
    """On the first rank: take the second step, arrange the sources, and write the results."""
    phases.begin("second_step")
    model.eval().second_step(data, earlier)
    phases.begin("scoring")
    model.arrange(data, earlier)
    if not data.observations.are_images:
        model.release()  # A solver's copy of the rows would add to the peak of the memory.
    if recorder.folder is not None:
        ImageFigures(recorder).write(model, data, final=True)
    summary = summarise(model, data, phases.figures())
    if data.observations.are_images and recorder.history:
        seen = recorder.history[-1]["step"] * len(data.rows["train"]) / len(data.train_dataloader())
        summary["images_per_second"] = seen / max(summary["phase_seconds"]["training"], 0.001)
    if recorder.folder is not None:
        summary |= baseline_scores(data.filled, summary["n_sources"])
        phases.begin("writing")
        write_outputs(recorder.folder, model, data, summary)
        folder.write_summary(recorder.folder, summary := summary | phases.figures())
    return Result(summary, recorder.history, recorder.folder)


def _hand_out(model: Model, team: Team) -> None:
    """Give the other ranks the first one's model."""
    finished = team.gather(None if team.rank else (model.structure(), model.state_dict()))[0]
    if team.rank:
        with seeded(0), drawing():
            model.restore(*finished)


def _resume(model: Model, data: DataModule, path: Path) -> dict[str, Any]:
    contents = checkpoint.read(path)
    require(
        {"optimizer_states", "lr_schedulers", "loops", "callbacks"} <= contents.keys(),
        f"{path} holds a model without the state of its training. "
        "Resume from last.ckpt, or start a new run from it with --init_from.",
    )
    registry.resolve("models", contents["nica"]["model"]["class_path"])
    # The optimiser's saved state would silently overrule a new learning rate, for one.
    then = _flags(contents["nica"]["model"])
    now = _flags(registry.spec_of(model))
    for flag in (flag for flag in now if flag in then):
        require(
            then[flag] == now[flag],
            f"The run was started with {flag} {then[flag]}, not {now[flag]}. Resume with "
            "its config.yaml, or start a new run from it with --init_from.",
        )
    if notice := contents.get("notice"):
        warn(notice)
    checkpoint.restore(model, contents)
    data.fitted_columns = contents["nica"]["columns"]
    data.settled = True
    return contents


def _flags(spec: dict[str, Any]) -> dict[str, Any]:
    arguments = {f"--model.{name}": value for name, value in spec["init_args"].items()}
    if spec["class_path"] == "vae" and arguments.get("--model.prior") == "auto":
        arguments["--model.prior"] = "laplace"  # The two train alike.
    return {"--model": spec["class_path"], **arguments}


def _start_from(model: Model, data: DataModule, source: Model | str | Path, resumed: bool) -> Model:
    """The earlier model, whose weights `model` gets unless it has already moved on from them."""
    if isinstance(source, Model):
        earlier = source
        if not resumed:
            with seeded(0), drawing():  # Building draws weights that are then replaced.
                model.restore(source.structure(), source.state_dict())
    else:
        contents = checkpoint.read(source)
        earlier = checkpoint.load_model(contents)
        if not resumed:
            checkpoint.restore(model, contents)
            data.fitted_columns = contents["nica"]["columns"]
    model.continued = True
    if not resumed:
        _warn_of_unused_settings(model, earlier)
    return earlier


def _warn_of_unused_settings(model: Model, earlier: Model) -> None:
    """A continued model keeps its structure, even where its arguments ask for another."""
    if any(isinstance(value, registry.Part) for value in model.arguments.values()):
        return  # An instance need not have a name. Only a warm start has one, and has checked it.
    asked = registry.plain(model.arguments)
    kept = registry.plain(model.structure())
    for name, key in (("prior", "prior"), ("depth", "depth"), ("n_components", "sources")):
        if (
            key in kept
            and not isinstance(asked.get(name), float)
            and asked.get(name) not in (None, "auto", kept[key])
        ):
            warn(f"A continued model keeps its {name}, {kept[key]}, so {asked[name]} is not used.")
    for name in ("layer", "dynamics"):
        if asked.get(name) not in (None, "auto", "none", earlier.arguments.get(name)):
            warn(f"A continued model keeps its form, so the {name} {asked[name]} is not used.")
    depth = model.summary().get("depth", 0)
    most = asked.get("max_depth")
    if most is not None and depth > most:
        warn(f"A continued model keeps its depth, {depth}, whatever max_depth is.")
