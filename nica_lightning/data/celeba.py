"""CelebA (Liu, Luo, Wang and Tang, 2015), in the layouts in which people have it."""

import zipfile
from contextlib import suppress
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd

from nica_lightning.data import celeba_download
from nica_lightning.data.celeba_download import ARCHIVE, HOME, left_to_unpack, reason, unpack
from nica_lightning.data.celeba_parquet import find_shards, read_shards
from nica_lightning.data.image_decoding import Framing
from nica_lightning.data.image_files import read_images
from nica_lightning.data.images import ImageData
from nica_lightning.errors import NicaError, require, warn
from nica_lightning.observations import Observations

_WIDTH, _HEIGHT = 178, 218
_IMAGES = "img_align_celeba"
# Any of these may lie between the root and the images, or the shards, in this order.
_TO_IMAGES = ("celeba", "img", _IMAGES, _IMAGES)
_TO_SHARDS = ("celeba", "data", "img_align+identity+attr")
_PARTS = ("train", "val", "test")


class CelebA(ImageData):
    """The aligned faces, or any subset or rescaled copy of them.

    Args:
        root: The folder that holds `img_align_celeba/` or `celeba/`, or the images themselves, or
            Hugging Face's parquet files.
        image_size: The side, in pixels, to which the crop is resized.
        channels: 3 for colour, 1 for grey.
        crop: The side of the central square that is kept, in pixels of the 178×218 original.
        download: If there are no images, fetch them from Google Drive (1.4 GB). Also unpack
            `img_align_celeba.zip`, or the rest of it.
        batch_size: Images per optimiser step over all devices together; by default 64 for each.
    """

    def __init__(
        self,
        root: str = "data",
        image_size: int = 64,
        channels: int = 3,
        crop: int = 148,
        download: bool = True,
        batch_size: int | None = None,
    ) -> None:
        super().__init__(batch_size)
        require(0 < crop <= _WIDTH, f"crop must be 1 to {_WIDTH} pixels, not {crop}.")
        x, y = crop / _WIDTH / 2, crop / _HEIGHT / 2
        self.framing = Framing(image_size, channels, (0.5 - x, 0.5 - y, 0.5 + x, 0.5 + y))
        self.root, self.download = Path(root).expanduser(), download

    def prepare_data(self) -> None:
        if images := _image_folder(self.root):
            self._complete(images)
        elif shards := _shard_folder(self.root):
            read_shards(shards, self.framing, notify=False)
            return
        elif self.download:
            self._obtain()
        read_images(self._folder(), self.framing, notify=False)

    def read(self) -> Observations:
        if not _image_folder(self.root) and (shards := _shard_folder(self.root)):
            found, partition = read_shards(shards, self.framing, notify=True)
        else:
            folder = self._folder()
            found = read_images(folder, self.framing)
            partition = _annotate(found, folder)
        found.split = _split(partition)
        return found

    def _folder(self) -> Path:
        folder = _image_folder(self.root)
        if folder is None:
            raise self._absent("")
        return folder

    def _obtain(self) -> None:
        """Unpack the user's archive, or else a downloaded one."""
        archive = _archive(self.root)
        if archive in (None, self.root / "celeba" / ARCHIVE):
            try:
                _download(self.root)
            except Exception as error:  # Drive, gdown and torchvision each have their own kinds.
                raise self._absent(f", and downloading it failed ({reason(error)})") from error
        if archive := _archive(self.root):
            unpack(archive, archive.parent / _IMAGES)

    def _complete(self, images: Path) -> None:
        """Finish an unzip that was interrupted, whether it was this program's or the user's."""
        archive = _archive(self.root)
        if archive is None or not images.is_relative_to(archive.parent / _IMAGES):
            return
        left = []
        with suppress(zipfile.BadZipFile):  # Then the images did not come from it.
            left = left_to_unpack(archive, images)
        if not left:
            return
        lack = f"{images} lacks {len(left):,} of the images in {archive}"
        if self.download:
            warn(f"{lack}, so they are unpacked. To keep a subset, set --data.download false.")
            unpack(archive, images)
        else:
            warn(f"{lack}. Unless you want a subset, unpack it again.")

    def _absent(self, detail: str) -> NicaError:
        return NicaError(
            f"CelebA is not in {self.root}{detail}.\nGet {ARCHIVE} and the lists from {HOME} or "
            "Kaggle, or the parquet files of flwrlabs/celeba from Hugging Face. "
            f"Unpack or put them into {self.root / 'celeba'}, or set --data.root."
        )


def _download(root: Path) -> None:
    celeba_download.download(root / "celeba")


def _children(folder: Path, name: str) -> list[Path]:
    """The entries of `folder` with this name, in any letter case."""
    return sorted(folder.glob("".join(f"[{c.lower()}{c.upper()}]" for c in name)))


def _places(folder: Path, steps: tuple[str, ...]) -> list[Path]:
    """The folders that some of `steps` lead to, each before those above it."""
    if not steps:
        return [folder]
    starts = [*filter(Path.is_dir, _children(folder, steps[0])), folder]
    return [place for start in starts for place in _places(start, steps[1:])]


def _image_folder(root: Path) -> Path | None:
    def has_numbered_images(folder: Path) -> bool:
        numbered = (path for path in folder.glob("[0-9]*.*") if path.stem.isdigit())
        return any(path.suffix.lower() in (".jpg", ".jpeg", ".png") for path in numbered)

    return next(filter(has_numbered_images, _places(root, _TO_IMAGES)), None)


def _shard_folder(root: Path) -> Path | None:
    return next(filter(find_shards, _places(root, _TO_SHARDS)), None)


def _archive(root: Path) -> Path | None:
    return next(
        filter(Path.is_file, (place / ARCHIVE for place in _places(root, _TO_IMAGES))), None
    )


def _annotate(found: Observations, folder: Path) -> np.ndarray:
    """Give the images in `folder` their attributes, and return their partitions."""
    assert found.labels is not None
    names = _stems(found.labels)
    attributes = _read_list(folder, "list_attr_celeba", names, (-1, 0, 1))
    partition = _read_list(folder, "list_eval_partition", names, (0, 1, 2))
    listed = max((len(table) for table in (attributes, partition) if table is not None), default=0)
    if listed > len(names):
        warn(
            f"{folder} has {len(names):,} of the {listed:,} listed images. "
            "Unless you want a subset, unpack them again."
        )
    if attributes is not None:
        found.attributes = attributes.loc[names].reset_index(drop=True) > 0
    return np.zeros(len(names)) if partition is None else partition.loc[names].to_numpy()[:, 0]


def _stems(names: pd.Index) -> pd.Index:
    """The lists say .jpg even of copies in another format."""
    return pd.Index([PurePosixPath(str(name)).stem.lstrip("0") for name in names])


def _read_list(
    images: Path, name: str, wanted: pd.Index, allowed: tuple[int, ...]
) -> pd.DataFrame | None:
    """One of CelebA's lists, from the nearest folder above the images, if it has all `wanted`."""
    above = images.absolute().parents[:3]
    places = [p for up in above for p in (up, *_children(up, "anno"), *_children(up, "eval"))]
    files = (
        file
        for place in [*places, images]
        for suffix in (".txt", ".csv")
        for file in _children(place, name + suffix)
    )
    path = next(files, None)
    if path is None:
        return None
    try:
        with path.open(encoding="utf-8-sig") as file:
            first = file.readline().strip()
        # The official attribute list opens with a count; the official partition list has no header.
        table = pd.read_csv(
            path,
            sep=next((mark for mark in ",;" if mark in first), r"\s+"),
            skiprows=int(first.isdigit()),
            header=None if ".jpg" in first.lower() else 0,
            index_col=0,
        ).dropna(how="all")
    except (OSError, ValueError) as error:
        raise NicaError(f"Cannot read {path} ({error}). Replace it or remove it.") from error
    table.index = _stems(table.index)
    require(
        table.size > 0 and table.index.is_unique and bool(table.isin(allowed).all(axis=None)),
        f"{path} must list each image once, with values among {allowed}. Replace it or remove it.",
    )
    missing = ~wanted.isin(table.index)
    if missing.any():
        warn(f"{path} is not used, because it lacks {missing.sum()} of the {len(wanted)} images.")
        return None
    return table


def _split(partition: np.ndarray) -> dict[str, np.ndarray]:
    """The official partitions, with the end of the training images standing in for empty ones."""
    split = {part: np.flatnonzero(partition == i) for i, part in enumerate(_PARTS)}
    if not len(split["train"]):
        return _split(np.zeros_like(partition))
    if not len(split["val"]):
        for part, share in (("test", 5), ("val", 16)):
            if not len(split[part]):
                train = split["train"]
                split["train"], split[part] = np.split(train, [len(train) - len(train) // share])
        sizes = [len(split[part]) for part in _PARTS]
        warn(
            "No images are listed for validation, so the last training images are held out: "
            "{:,} train, {:,} validate and {:,} test.".format(*sizes)
        )
    return split
