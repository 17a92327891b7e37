"""LightningCLI as the parser of `nica fit`, `validate`, `test` and `predict`."""

import re
import warnings
from pathlib import Path
from typing import Any, NoReturn

import yaml
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI, LRSchedulerTypeTuple
from torch.optim import Optimizer

from nica_lightning._support.errors import NicaError, require
from nica_lightning._support.paths import expanded, is_several
from nica_lightning.cli.arguments import PART_KEYS, unfolded
from nica_lightning.data.base import DataModule
from nica_lightning.models.base import Model
from nica_lightning.training.notices import quiet_lightning
from nica_lightning.training.trainer import DEFAULTS

_OPTIONS = {
    "run_dir": "The run folder; by default a new one under runs/.",
    "init_from": "A run to start from. Its sources keep their order and sign.",
    "ckpt_path": "The checkpoint, or run folder, to resume or to score.",
    "wandb_project": "Log to this Weights & Biases project; null switches it off.",
}
_TABLE = "nica_lightning.data.table.Table"
_WRAPPING = re.compile(
    r"Does not validate|Subtypes:|Errors:|Expected a <class 'NoneType'>|Problem with given class"
    r'|Parser key "(model|data)"'
)


class _Parser(LightningArgumentParser):
    def parse_args(self, *args: Any, **kwargs: Any) -> Any:
        config = super().parse_args(*args, **kwargs)
        seed = config.get("seed_everything", 0)  # LightningCLI seeds before it calls any hook.
        require(0 <= seed < 2**32, f"--seed_everything must be 0 to {2**32 - 1}, not {seed}.")
        return config

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        # An unset model is allowed to be None, so the cause comes wrapped in a union's complaints.
        lines = (line.strip(" -") for line in message.splitlines())
        cause = " ".join(dict.fromkeys(line for line in lines if not _WRAPPING.match(line)))
        cause = cause.partition(" Given value")[0].partition(" See `")[0].strip().rstrip(".")
        cause = re.sub(r'Parser key "(.*?)"', r"Option '\1'", cause)
        cause = re.sub(r"<class '(\w+)'>", r"\1", cause).replace("a typing.Literal", "one of ")
        raise NicaError(
            f"{cause}.\nSee `{self.prog} --help`, `--model.help NAME` or `--data.help NAME`."
        )


class CLI(LightningCLI):
    """Parses and instantiates, but leaves making the Trainer to `training`."""

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        for name, purpose in _OPTIONS.items():
            parser.add_argument(f"--{name}", type=str | None, default=None, help=purpose)
        purpose = "Upload the finished model to Weights & Biases as an artifact."
        parser.add_argument("--wandb_checkpoint", type=bool, default=False, help=purpose)
        parser.add_optimizer_args((Optimizer,))
        parser.add_lr_scheduler_args(LRSchedulerTypeTuple)
        if parser.prog.endswith("predict"):
            parser.add_argument("--output", type=str | None, help="The table of sources to write.")

    def before_instantiate_classes(self) -> None:
        # So that the run finds its data from any working directory, and no file that comes later.
        path = self.config.get("data.init_args.path")
        if path is not None and self.config.get("data.class_path") == _TABLE and is_several(path):
            files = (Path(each).expanduser().absolute() for each in expanded(path))
            self.config["data.init_args.path"] = list(map(str, files))
        for key in ("data.init_args.path", "data.init_args.root", "init_from"):
            if isinstance(self.config.get(key), str):
                self.config[key] = str(Path(self.config[key]).expanduser().absolute())

    def instantiate_classes(self) -> None:
        folded = self.config
        self.config = self.config.clone()
        for key in PART_KEYS:
            if isinstance(self.config.get(key), dict):
                self.config[key] = unfolded(self.config[key])
        try:
            super().instantiate_classes()
        except ValueError as error:
            raise (error.__cause__ or error) from None  # The constructor's own message.
        self.config = folded

    def instantiate_trainer(self, **kwargs: Any) -> Any:
        return None

    def trainer_options(self) -> dict[str, Any]:
        return dict(vars(self.config_init["trainer"]))

    def recorded(self) -> dict[str, Any]:
        """The settings for `config.yaml`, other than the model's and the data's."""
        changed = yaml.safe_load(self.parser.dump(self.config, skip_default=True, skip_unset=False))
        for key in ("model", "data", "run_dir", "ckpt_path"):
            changed.pop(key, None)
        return {"seed_everything": self.config["seed_everything"], **changed}


def parse(command: str, args: list[str]) -> CLI:
    """The settings, model and datamodule that `args`, from `rewritten`, ask for."""
    # LightningCLI itself calls what jsonargparse has deprecated.
    with quiet_lightning(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=DeprecationWarning, module="lightning|jsonarg")
        return CLI(
            Model,
            DataModule,
            subclass_mode_model=True,
            subclass_mode_data=True,
            save_config_callback=None,
            trainer_defaults=DEFAULTS,
            seed_everything_default=0,
            parser_class=_Parser,
            parser_kwargs={"prog": f"nica {command}"},
            args=args,
            run=False,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )
