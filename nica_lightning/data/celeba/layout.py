"""Finding CelebA's images, shards or archive under a user's folder."""

from pathlib import Path

from nica_lightning.data.celeba.archive import ARCHIVE
from nica_lightning.data.celeba.shards import find_shards

IMAGES = "img_align_celeba"
# Any of these may lie between the root and the images, or the shards, in this order.
_TO_IMAGES = ("celeba", "img", IMAGES, IMAGES)
_TO_SHARDS = ("celeba", "data", "img_align+identity+attr")


def children(folder: Path, name: str) -> list[Path]:
    """The entries of `folder` with this name, in any letter case."""
    return sorted(folder.glob("".join(f"[{c.lower()}{c.upper()}]" for c in name)))


def _places(folder: Path, steps: tuple[str, ...]) -> list[Path]:
    """The folders that some of `steps` lead to, each before those above it."""
    if not steps:
        return [folder]
    starts = [*filter(Path.is_dir, children(folder, steps[0])), folder]
    return [place for start in starts for place in _places(start, steps[1:])]


def image_folder(root: Path) -> Path | None:
    def has_numbered_images(folder: Path) -> bool:
        numbered = (path for path in folder.glob("[0-9]*.*") if path.stem.isdigit())
        return any(path.suffix.lower() in (".jpg", ".jpeg", ".png") for path in numbered)

    return next(filter(has_numbered_images, _places(root, _TO_IMAGES)), None)


def shard_folder(root: Path) -> Path | None:
    return next(filter(find_shards, _places(root, _TO_SHARDS)), None)


def find_archive(root: Path) -> Path | None:
    return next(
        filter(Path.is_file, (place / ARCHIVE for place in _places(root, _TO_IMAGES))), None
    )
