"""`nica fit`, `validate`, `test` and `predict`: LightningCLI over the package's own fit."""

from pathlib import Path
from typing import Any

from lightning.pytorch.utilities.exceptions import MisconfigurationException

from nica_lightning import registry
from nica_lightning._support.errors import NicaError, require, warn
from nica_lightning.cli.arguments import read_config, rewritten
from nica_lightning.cli.options import Option, options_in
from nica_lightning.cli.overwriting import require_safe
from nica_lightning.cli.parser import CLI, parse
from nica_lightning.cli.results import print_figures, print_result
from nica_lightning.cli.use import write_sources
from nica_lightning.data.base import DataModule
from nica_lightning.fitted import checkpoint, folder
from nica_lightning.fitted.flow import ignored_by_search
from nica_lightning.io.signals import Channels
from nica_lightning.models.base import Model
from nica_lightning.report.gathering import read_summary
from nica_lightning.training.cluster import require_whole_job
from nica_lightning.training.evaluate import evaluate, predict
from nica_lightning.training.fit import fit
from nica_lightning.training.optimizers import use_optimizers
from nica_lightning.training.trainer import has_own_environment, is_alone

_OF_ADAM = {"--model.lr", "--model.plateau", "--data.batch_size"}
_REPLACED = {
    "optimizer": {"--model.lr", "--model.weight_decay"},
    "lr_scheduler": {"--model.plateau", "--model.lr_decay"},
}


def run(command: str, args: list[str]) -> None:
    options = options_in(args)
    given = dict(options)
    names = [str(value) for flag, value in options if flag == "--config"]
    configs = [read_config(name) for name in names]
    flags = [(flag, value) for flag, value in options if flag != "--config"]
    asks_help = any(flag.endswith(("help", "-h")) for flag in given)

    path = given.get("--ckpt_path")
    contents = None
    stored = None
    if command != "fit" and not asks_help:
        for config in configs:
            path = given.get("--ckpt_path") or config.get("ckpt_path") or path
        if path is None and names and (Path(names[-1]).expanduser().parent / folder.BEST).exists():
            path = str(Path(names[-1]).parent)
        if path is None:
            raise NicaError(f"`nica {command}` needs a fitted model. Add --ckpt_path RUN.")
        contents = checkpoint.read(path)
        require(
            not any(flag.startswith("--model") for flag in given),
            f"`nica {command}` takes its model from the checkpoint. Leave out the --model options.",
        )
        # The parser imports what its input names, so it never sees a checkpoint's arguments.
        stored = None if configs or "--data" in given else contents["nica"]["data"]
        changes = any(flag.startswith("--data.") for flag in given)
        default = {"model": "flow", "data": stored["class_path"] if stored and changes else "table"}
        configs = configs or [default]
    require(
        bool(configs) or "--model" in given or asks_help,
        "Add --config NAME.yaml: synthetic.yaml to try it out, table.yaml for your own table, or "
        "a run's config.yaml to repeat or resume it. `nica list` shows the others.",
    )
    cli = parse(command, rewritten(configs, flags))
    try:
        if is_alone(cli.trainer_options()) and not has_own_environment(cli.trainer_options()):
            require_whole_job(1, 1)  # In Python, each of a job's processes may fit its own model.
        if contents is None:
            _fit(cli, set(given))
            return
        data = cli.datamodule if stored is None else _stored_data(stored, cli, flags)
        if command == "predict":
            _predict(cli, str(path), contents, data)
        else:
            figures = evaluate(command, contents, data, **cli.trainer_options())
            if "test_loss" in figures:
                figures |= _held_out(str(path), contents, data)
            print_figures(figures)
    except MisconfigurationException as error:
        raise NicaError(f"{error} Check the --trainer options.") from error


def _stored_data(spec: dict[str, Any], cli: CLI, flags: list[Option]) -> DataModule:
    """A checkpoint's datamodule, with the arguments that flags have set."""
    named = {flag.rpartition(".")[2].rstrip("+") for flag, _ in flags if flag.startswith("--data.")}
    changed = {key: value for key, value in cli.datamodule.arguments.items() if key in named}
    return registry.build("datamodules", spec | {"init_args": spec["init_args"] | changed})


def _held_out(run: str, contents: dict[str, Any], data: DataModule) -> dict[str, float]:
    """The loss of a run's own test rows from before its model was finished on them."""
    found = contents["nica"]["structure"].get("findings", {}).get("test_log_likelihood")
    then = read_summary(folder.folder_of(checkpoint.locate(run))).get("data_fingerprint")
    if found is None or then is None or data.difference(then):
        return {}
    return {"test_loss": -found}


def _predict(cli: CLI, run: str, contents: dict[str, Any], data: DataModule) -> None:
    output = cli.config["output"]
    if output is not None:
        require_safe(output, run, checkpoint.data_spec(data))
    sources = predict(contents, data, **cli.trainer_options())
    if sources is None:
        return
    if output is None:
        print(sources.to_string(max_rows=10, max_cols=8, float_format="{:.4f}".format))
        print(f"{len(sources):,} rows. Add --output FILE to write them all.")
    else:
        rate = getattr(data.observations, "rate", None)
        write_sources(Channels("The sources", sources, rate), output)


def _refuse_ignored(model: Model, flags: set[str], recorded: dict[str, Any]) -> None:
    """A config may serve several solvers, but a flag is meant for this fit."""
    flags = {flag.replace(".init_args", "") for flag in flags}
    if getattr(model, "searches", False):
        for flag in sorted(flags & _OF_ADAM):
            raise NicaError(ignored_by_search(flag))
    for key, replaced in _REPLACED.items():
        for flag in sorted(flags & replaced) if recorded.get(key) else []:
            raise NicaError(f"--{key} takes the place of {flag}. Leave one of them out.")


def _fit(cli: CLI, flags: set[str]) -> None:
    config = cli.config
    options = cli.trainer_options()
    recorded = cli.recorded()
    _refuse_ignored(cli.model, flags, recorded)
    use_optimizers(cli.model, recorded)
    if config["ckpt_path"] and config["run_dir"]:
        own = folder.folder_of(checkpoint.locate(config["ckpt_path"]))
        if own.resolve() != Path(config["run_dir"]).expanduser().resolve():
            warn(f"A run resumes in its own folder, {own}, so --run_dir is not used.")
    result = fit(
        cli.model,
        cli.datamodule,
        run_dir=Path(config["run_dir"] or "runs").expanduser(),
        numbered=config["run_dir"] is None,
        config=recorded,
        init_from=config["init_from"],
        ckpt_path=config["ckpt_path"],
        wandb_project=config["wandb_project"],
        wandb_checkpoint=config["wandb_checkpoint"],
        progress=options["enable_progress_bar"] is not False,
        announce=True,
        **options,
    )
    if result.folder is not None:
        print_result(result, cli.datamodule.observations)
