"""CelebA's lists: each image's attributes, and its partition."""

from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd

from nica_lightning._support.errors import NicaError, require, warn
from nica_lightning.data.celeba.layout import children
from nica_lightning.observations import Observations

_PARTS = ("train", "val", "test")


def annotate(found: Observations, folder: Path) -> np.ndarray:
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
    places = [p for up in above for p in (up, *children(up, "anno"), *children(up, "eval"))]
    files = (
        file
        for place in [*places, images]
        for suffix in (".txt", ".csv")
        for file in children(place, name + suffix)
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


def official_split(partition: np.ndarray) -> dict[str, np.ndarray]:
    """The official partitions, with the end of the training images standing in for empty ones."""
    split = {part: np.flatnonzero(partition == i) for i, part in enumerate(_PARTS)}
    if not len(split["train"]):
        return official_split(np.zeros_like(partition))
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
