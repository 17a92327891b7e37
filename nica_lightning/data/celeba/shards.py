"""CelebA as Hugging Face keeps it: parquet shards such as `train-00000-of-00019.parquet`.

A row holds an `image`, which is a file's `bytes` and `path`, and a column for each attribute.
"""

import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from nica_lightning._support.errors import NicaError, require, warn
from nica_lightning.io.images.cache import checksums
from nica_lightning.io.images.decoding import Framing
from nica_lightning.io.images.files import decode_images
from nica_lightning.io.images.threads import in_threads
from nica_lightning.observations import Observations

_NAME = re.compile(r"(train|val|test)(?:id|idation)?-\d+-of-(\d+)(?:-\w+)?\.parquet")
_PARTITIONS = {"train": 0, "val": 1, "test": 2}
_IDENTITY = "celeb_id"
_ROWS_AT_ONCE = 256
"""About 15 MB of PNG files, where a whole shard has 500."""


class Shard(NamedTuple):
    """One file, with the number of its partition and how many shards that has in all."""

    partition: int
    path: Path
    total: int


def find_shards(folder: Path) -> list[Shard]:
    """The shards in `folder`: training first, then validation, then test."""
    named = ((path, _NAME.fullmatch(path.name)) for path in folder.glob("*.parquet"))
    return sorted(Shard(_PARTITIONS[name[1]], path, int(name[2])) for path, name in named if name)


def read_shards(folder: Path, framing: Framing) -> tuple[Observations, np.ndarray]:
    """The images with their names and attributes, and the partition of each."""
    shards = find_shards(folder)
    _check_counts(shards)
    tables = [_annotations(shard.path) for shard in shards]
    sizes = [len(table) for table in tables]
    require(sum(sizes) > 0, f"The parquet files in {folder} have no rows. Download them again.")
    starts = np.cumsum([0, *sizes])

    def files(positions: Sequence[int]) -> Iterator[io.BytesIO]:
        for shard, start, size in zip(shards, starts, sizes, strict=False):
            wanted = np.isin(start + np.arange(size), positions)
            if wanted.any():
                images = zip(_images(shard.path), wanted, strict=True)
                yield from (io.BytesIO(image or b"") for image, is_wanted in images if is_wanted)

    def produce(positions: Sequence[int]) -> Iterator[np.ndarray | str]:
        return in_threads(framing.decode, files(positions))

    table = pd.concat(tables, join="inner")
    contents = checksums(folder, [shard.path.name for shard in shards])
    found, kept = decode_images(folder, list(table.index), contents, produce, framing)
    # The attributes are the yes-or-no columns. Copies write them as booleans or as -1 and 1.
    attributes = table.loc[:, table.isin([-1, 0, 1]).all()]
    if len(attributes.columns):
        found.attributes = attributes.iloc[kept].reset_index(drop=True) > 0
    return found, np.repeat([shard.partition for shard in shards], sizes)[kept]


def _check_counts(shards: list[Shard]) -> None:
    folder = shards[0].path.parent
    counts = Counter((shard.partition, shard.total) for shard in shards)
    require(
        len(counts) == len({shard.partition for shard in shards})
        and all(count <= total for (_, total), count in counts.items()),
        f"{folder} holds the shards of more than one copy. Give each copy a folder of its own.",
    )
    total = sum(total for _, total in counts)
    if len(shards) < total:
        warn(
            f"{folder} has only {len(shards)} of {total} parquet shards. "
            "Unless you want a subset, finish the download."
        )


@contextmanager
def _opened(path: Path) -> Iterator[parquet.ParquetFile]:
    try:
        with parquet.ParquetFile(path) as file:
            yield file
    except (OSError, pa.ArrowException) as error:
        raise NicaError(
            f"Cannot read {path} ({str(error).splitlines()[0][:100]}). Download it again; after a "
            "git clone, run `git lfs pull`."
        ) from error


def _annotations(path: Path) -> pd.DataFrame:
    """A shard's boolean and integer columns, indexed by the images' names."""
    with _opened(path) as file:
        require(
            {"image.bytes", "image.path"} <= {column.path for column in file.schema},
            f"{path} has no column `image` of embedded files, so it is not a copy of CelebA. "
            "Set --data.root to a folder that has one.",
        )
        numbers = [
            field.name
            for field in file.schema_arrow
            if field.name != _IDENTITY
            and (pa.types.is_boolean(field.type) or pa.types.is_integer(field.type))
        ]
        table = file.read(["image.path", *numbers]).flatten().to_pandas(ignore_metadata=True)
    names = [
        Path(name).name if isinstance(name, str) else f"{path.stem}-{row}"
        for row, name in enumerate(table.pop("image.path"))
    ]
    return table.set_axis(names).astype(float)


def _images(path: Path) -> Iterator[bytes | None]:
    with _opened(path) as file:
        for batch in file.iter_batches(_ROWS_AT_ONCE, columns=["image.bytes"]):
            yield from batch.column(0).flatten()[0].to_pylist()
