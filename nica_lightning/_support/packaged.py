"""The configs that ship with the package."""

from pathlib import Path

from nica_lightning._support.errors import require

_HERE = Path(__file__).parents[1]
# A wheel holds them inside the package; a checkout holds them beside it.
FOLDER = _HERE / "configs" if (_HERE / "configs").is_dir() else _HERE.parent / "configs"


def config_names() -> list[str]:
    return sorted(path.relative_to(FOLDER).as_posix() for path in FOLDER.rglob("*.yaml"))


def find_config(name: str) -> Path:
    """The local file `name` if there is one, or else the packaged config of that name."""
    if (path := Path(name).expanduser()).is_file():
        return path
    short = name.removeprefix("configs/").removesuffix(".yaml") + ".yaml"
    require(
        short in config_names(),
        f"There is no config '{name}'. Give a file, or one of: {', '.join(config_names())}.",
    )
    return FOLDER / short
