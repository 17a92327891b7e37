"""`nica fit`, `validate`, `test` and `predict`: LightningCLI over the package's own fit."""

from pathlib import Path
from typing import Any, NoReturn

import yaml
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from nica_lightning.cli.arguments import options_in, read_config, rewritten
from nica_lightning.cli.results import print_figures, print_result
from nica_lightning.data.base import DataModule
from nica_lightning.errors import NicaError, require
from nica_lightning.models.base import Model
from nica_lightning.runs import checkpoint, folder
from nica_lightning.training.evaluate import evaluate
from nica_lightning.training.fit import fit
from nica_lightning.training.trainer import DEFAULTS, hushed


class _Parser(LightningArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        lines = [line.strip(" -") for line in message.splitlines() if line.strip()]
        cause = " ".join(dict.fromkeys(lines[:4])).rstrip(".")
        raise NicaError(
            f"{cause}.\nSee `{self.prog} --help`, `--model.help NAME` or `--data.help NAME`."
        )


class _CLI(LightningCLI):
    """Parses and instantiates, but leaves making the Trainer to `training`."""

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        for name, purpose in {
            "run_dir": "The run folder; by default a new one under runs/.",
            "init_from": "A run to start from. Its sources keep their order and sign.",
            "ckpt_path": "The checkpoint to resume or to score.",
            "wandb_project": "Log to this Weights & Biases project.",
        }.items():
            parser.add_argument(f"--{name}", type=str | None, default=None, help=purpose)

    def before_instantiate_classes(self) -> None:
        # So that the run finds its data from any working directory.
        for key in ("data.init_args.path", "data.init_args.root"):
            if isinstance(self.config.get(key), str):
                self.config[key] = str(Path(self.config[key]).expanduser().absolute())

    def instantiate_trainer(self, **kwargs: Any) -> Any:
        return None

    def trainer_options(self) -> dict[str, Any]:
        return dict(vars(self.config_init["trainer"]))

    def recorded(self) -> dict[str, Any]:
        """The settings for `config.yaml`, other than the model's and the data's."""
        changed = yaml.safe_load(self.parser.dump(self.config, skip_default=True, skip_none=False))
        for key in ("model", "data", "run_dir", "ckpt_path"):
            changed.pop(key, None)
        return {"seed_everything": self.config["seed_everything"], **changed}


def run(command: str, args: list[str]) -> None:
    options = options_in(args)
    given = dict(options)
    names = [str(value) for flag, value in options if flag == "--config"]
    configs = [read_config(name) for name in names]
    flags = [(flag, value) for flag, value in options if flag != "--config"]
    asks_help = any(flag.endswith(("help", "-h")) for flag in given)

    path, contents = given.get("--ckpt_path"), None
    if command != "fit" and not asks_help:
        if path is None and names and (Path(names[-1]).parent / folder.BEST).exists():
            path = str(Path(names[-1]).parent)
        if path is None:
            raise NicaError(f"`nica {command}` needs a fitted model. Add --ckpt_path RUN.")
        contents = checkpoint.read(path)
        found = contents["nica"]
        configs = configs or [
            {"model": found["model"]["class_path"], "data": found["data"] or "table"}
        ]
    require(
        bool(configs) or "--model" in given or asks_help,
        "Add --config NAME.yaml: synthetic.yaml to try it out, table.yaml for your own table, or "
        "a run's config.yaml to repeat or resume it. `nica list` shows the others.",
    )
    with hushed():
        cli = _CLI(
            Model,
            DataModule,
            subclass_mode_model=True,
            subclass_mode_data=True,
            save_config_callback=None,
            trainer_defaults=DEFAULTS,
            seed_everything_default=0,
            parser_class=_Parser,
            parser_kwargs={"prog": f"nica {command}"},
            args=rewritten(configs, flags),
            run=False,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )
    try:
        if contents is None:
            _fit(cli)
        else:
            print_figures(evaluate(command, contents, cli.datamodule, **cli.trainer_options()))
    except MisconfigurationException as error:
        raise NicaError(f"{error} Check the --trainer options.") from error


def _fit(cli: _CLI) -> None:
    config, options = cli.config, cli.trainer_options()
    result = fit(
        cli.model,
        cli.datamodule,
        run_dir=Path(config["run_dir"] or "runs").expanduser(),
        numbered=config["run_dir"] is None,
        config=cli.recorded(),
        init_from=config["init_from"],
        ckpt_path=config["ckpt_path"],
        progress=options["enable_progress_bar"] is not False,
        **options,
    )
    if result.folder is not None:
        print_result(result, cli.datamodule.observations)
