"""Grids of images, from plain arrays `(..., C, H, W)` with values from 0 to 255."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageFont

from nica_lightning._support.atomic import replacing
from nica_lightning._support.errors import require

_GAP, _GROUP_GAP, _WHITE = 1, 8, 255
_MOST_GRID_PIXELS = 100_000_000
_HEADINGS = {
    "mse": "MSE",
    "mcc_spearman": "Spearman MCC",
    "dci": "DCI",
    "mig": "MIG",
    "attribute_auc": "Mean AUC",
    "tad": "TAD",
}


def score_table(scores: dict[str, dict[str, float]]) -> pd.DataFrame:
    """A summary's `scores` as text: a row for each method, and a column for each score."""
    columns = {
        heading: [
            f"{row[name]:.{5 if name == 'mse' else 3}f}" if name in row else ""
            for row in scores.values()
        ]
        for name, heading in _HEADINGS.items()
        if any(name in row for row in scores.values())
    }
    return pd.DataFrame(columns, index=list(scores))


def _pixels(images: np.ndarray) -> np.ndarray:
    """`(..., C, H, W)` numbers to `(..., H, W, C)` bytes."""
    return np.moveaxis(np.nan_to_num(images).clip(0, 255).round().astype(np.uint8), -3, -1)


def grid(images: np.ndarray, columns: int | None = None) -> np.ndarray:
    """`(n, C, H, W)` as one RGB picture `(height, width, 3)`; nearly square by default."""
    n, _, height, width = images.shape
    columns = columns or int(np.ceil(np.sqrt(n)))
    rows = -(-n // columns)
    cells = np.full((rows * columns, height + _GAP, width + _GAP, 3), _WHITE, np.uint8)
    cells[:n, :height, :width] = _pixels(images)
    joined = cells.reshape(rows, columns, *cells.shape[1:]).swapaxes(1, 2)
    return joined.reshape(rows * (height + _GAP), -1, 3)[:-_GAP, :-_GAP]


def labelled_rows(images: np.ndarray, labels: Sequence[str]) -> np.ndarray:
    """`(rows, groups, steps, C, H, W)` as an RGB picture, with a label to the left of each row."""
    _, _, steps, *shape = images.shape
    groups = [grid(group.reshape(-1, *shape), steps) for group in images.swapaxes(0, 1)]
    body = np.hstack(
        [np.pad(g, ((0, 0), (_GROUP_GAP, 0), (0, 0)), constant_values=_WHITE) for g in groups]
    )
    font = ImageFont.load_default(min(13, shape[1]))
    width = int(max(font.getlength(line) for label in labels for line in label.split("\n"))) + 6
    margin = Image.new("RGB", (width, len(body)), "white")
    for row, label in enumerate(labels):
        middle = row * (shape[1] + _GAP) + shape[1] / 2
        ImageDraw.Draw(margin).text((width, middle), label, "black", font, "rm", align="right")
    return np.hstack([np.asarray(margin), body])


def write_picture(picture: np.ndarray, path: Path) -> None:
    """Write `(height, width, 1 or 3)` bytes in the format that the suffix names."""
    with replacing(path) as partial:
        Image.fromarray(picture[..., 0] if picture.shape[2] == 1 else picture).save(partial)


def write_images(images: np.ndarray, path: str | Path, names: Sequence[str] | None = None) -> None:
    """Write `(n, C, H, W)` as one grid (.png, .jpg), as an array (.npy), or into a new folder.

    In a folder, each image is a PNG that is named after its entry in `names`, or numbered.
    """
    path = Path(path).expanduser()
    suffix = "" if path.is_dir() else path.suffix.lower()
    if suffix == ".npy":
        with replacing(path) as partial, partial.open("wb") as file:
            np.save(file, np.moveaxis(_pixels(images), -1, -3))
    elif suffix in (".png", ".jpg", ".jpeg"):
        require(
            images[:, 0].size <= _MOST_GRID_PIXELS,
            f"{len(images):,} images are too many for one picture. Give a folder as --output.",
        )
        write_picture(grid(images), path)
    else:
        require(not suffix, f"Images cannot go in {path}. Give a .png, .jpg, .npy or a folder.")
        require(
            not path.exists() or (path.is_dir() and not any(path.iterdir())),
            f"{path} is not an empty folder, and nothing is overwritten. Give a new --output.",
        )
        if names is None:
            names = [f"{i + 1:0{len(str(len(images)))}d}" for i in range(len(images))]
        files = [Path(name).with_suffix(".png") for name in names]
        if len(set(files)) < len(files):  # Such as a.jpg beside a.png.
            files = [Path(f"{name}.png") for name in names]
        for image, name in zip(images, files, strict=True):
            write_picture(_pixels(image), path / name)
