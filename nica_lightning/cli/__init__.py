"""The `nica` command. Nothing heavy is imported until a subcommand needs it."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module, metadata
from typing import Any, NoReturn

from nica_lightning._support.errors import NicaError, NicaWarning

# LightningCLI parses the arguments of these.
_LIGHTNING = {
    "fit": "fit a model and write a run folder",
    "validate": "score a checkpoint on the validation rows",
    "test": "score a checkpoint on the test rows",
    "predict": "compute the sources of a run's own data",
}


def boolean(text: str) -> bool:
    return bool(["false", "true"].index(text.lower()))


_READING = {
    "decimal": (str, "MARK"),
    "dayfirst": (boolean, "true|false"),
    "header": (boolean, "true|false"),
    "sheet": (str, "NAME"),
    "na_values": (str, "VALUES"),
    "encoding": (str, "NAME"),
    "skip_rows": (int, "N"),
    "max_rows": (int, "N"),
    "rate": (float, "HZ"),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise NicaError(f"{message}. See `{self.prog} --help`.")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="nica",
        description="Identifiable nonlinear independent component analysis.",
        epilog="Start with: nica fit --config synthetic.yaml",
    )
    version = metadata.version("nica-lightning")
    parser.add_argument("--version", action="version", version=f"nica-lightning {version}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, purpose in _LIGHTNING.items():
        commands.add_parser(name, help=purpose)

    def command(name: str, purpose: str, handler: str, on_run: bool = True) -> Any:
        """`handler` is `module.function` in this package, and gets the arguments by name."""
        added = commands.add_parser(name, help=purpose, description=purpose)
        added.set_defaults(handler=handler)
        if on_run:
            added.add_argument("run", metavar="RUN", help="a run folder or a checkpoint")
        return added

    transform = command("transform", "turn data into sources", "use.transform")
    reconstruct = command("reconstruct", "rebuild data without some sources", "use.reconstruct")
    clean = command("clean", "subtract some sources, and keep all the rest", "use.clean")
    score = command("score", "give each row a p-value, and say what is to blame", "use.score")
    several: dict[str, Any] = {"nargs": "+", "default": [], "action": "extend"}
    for added in (reconstruct, clean):
        added.add_argument("--drop", metavar="SOURCE", help="as s2 s5, or a group as g1", **several)
    purpose = "drop the sources that follow these channels, as EOG1"
    clean.add_argument("--drop_like", metavar="CHANNEL", help=purpose, **several)
    sample = command("sample", "draw new data from the model", "use.sample")
    sample.add_argument("--n", type=int, default=1000, help="how many rows (default 1000)")
    sample.add_argument("--seed", type=int, default=0, help="chooses the draw (default 0)")
    sample.add_argument("--output", required=True, metavar="FILE", help="where to write")
    for added in (transform, reconstruct, clean, score):
        purpose = "what the run's datamodule reads; or several files, or a pattern"
        added.add_argument("sources", nargs="+", metavar="INPUT", help=purpose)
        purpose = "where to write; for several inputs a folder, or a name with * for each one's"
        added.add_argument("--output", required=True, metavar="FILE", help=purpose)
        group = added.add_argument_group("to read INPUT otherwise than the run's data, as in fit")
        for name, (kind, shown) in _READING.items():
            group.add_argument(f"--data.{name}", dest=name, type=kind, metavar=shown)
    stability = command("stability", "judge which sources can be trusted", "trust.stability")
    stability.add_argument("--refits", type=int, default=1, metavar="N", help="rounds (default 1)")
    purpose = "for each refit (default: as many as the run had, if they are here)"
    stability.add_argument("--devices", type=int, metavar="N", help=purpose)
    sweep = command("sweep", "run the grid of a W&B sweep file here", "studies.sweep", False)
    sweep.add_argument("file", metavar="FILE", help="such as the packaged sweep.yml")
    sweep.add_argument("--run_dir", required=True, metavar="DIR", help="gets a folder for each run")
    compare = command("compare", "put runs side by side", "studies.compare", False)
    compare.add_argument("runs", nargs="+", metavar="RUN", help="a run folder, or a folder of runs")
    compare.add_argument("--output", metavar="FILE", help="a table, or a .html page with plots")
    command("report", "write RUN/report.html", "trust.report")
    reproduce = command("reproduce", "run the papers' experiments", "reproduce.run", False)
    reproduce.add_argument("name", nargs="?", metavar="NAME", help="leave out to list them")
    reproduce.add_argument("--quick", action="store_true", help="a tiny form, to try it out")
    reproduce.add_argument("--data", metavar="PATH", help="prices for table3, faces for celeba")
    reproduce.add_argument("--output", metavar="DIR", help="where to write (default results/NAME)")
    dashboard = command("dashboard", "create the W&B workspace", "dashboard.create", False)
    dashboard.add_argument("--project", required=True, help="the Weights & Biases project")
    dashboard.add_argument("--entity", help="its user or team (default: your own)")
    command("list", "list every registered name and packaged config", "listing.show", False)
    return parser


def main(args: Sequence[str] | None = None) -> None:
    """Run one command. A user's mistake ends in a short message and status 1."""
    args = list(sys.argv[1:] if args is None else args)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Help texts and column names have symbols that a console such as Windows' cp1252 lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            _run(args)
        except NicaError as error:
            _fail(str(error))
        except OSError as error:
            _fail(f"{error.strerror}: {error.filename}." if error.filename else f"{error}.")
        except KeyboardInterrupt:
            sys.exit(130)


def _run(args: list[str]) -> None:
    if args and args[0] in _LIGHTNING:
        import_module(f"{__name__}.paths").check_options(args[1:])
        import_module(f"{__name__}.lightning").run(args[0], args[1:])
        return
    parser = _parser()
    given = vars(parser.parse_args(args or ["--help"]))
    module, _, function = given.pop("handler").partition(".")
    if "run" in given:
        import_module(f"{__name__}.paths").check_run(given["run"], given.get("sources", ()))
    getattr(import_module(f"{__name__}.{module}"), function)(**given)


def _fail(message: str) -> NoReturn:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(1)


def _show_warning(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
    if os.environ.get("LOCAL_RANK", os.environ.get("SLURM_LOCALID", "0")) == "0":
        kind = "warning" if issubclass(category, NicaWarning) else category.__name__
        print(f"{kind}: {message}", file=sys.stderr)
