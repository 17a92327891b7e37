"""From a path, DataFrame or array to a sheet of typed columns."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nica_lightning.data.files.excel import read_excel
from nica_lightning.data.files.limits import check_size
from nica_lightning.data.files.sheet import Grid, Options, Sheet, to_sheet, trim
from nica_lightning.data.files.text import read_text
from nica_lightning.errors import NicaError

EXCEL = (".xlsx", ".xlsm")
PARQUET = (".parquet", ".pq")
TEXT = (".csv", ".tsv", ".txt", ".dat")
_UNREAD = (".xls", ".xlsb", ".ods", ".json", ".npz", ".mat", ".pkl", ".zip", ".gz")


def read_sheet(source: Any, options: Options) -> Sheet:
    """Read a file by its suffix (text, if it is unknown), or take a DataFrame or an array."""
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        name = path.name
        try:
            grid = _read_file(path, options)
        except OSError as error:
            raise NicaError(f"Cannot read {path}: {error.strerror or error}.") from None
    elif isinstance(source, pd.DataFrame | pd.Series):
        name = "The table"
        grid = _from_frame(pd.DataFrame(source), name, options)
    else:
        name = "The array"
        grid = _from_array(source, name, options)
    return to_sheet(grid, name, options.decimal)


def _read_file(path: Path, options: Options) -> Grid:
    suffix = path.suffix.lower()
    if not path.exists():
        raise NicaError(f"There is no file {path}. Check the path.")
    if path.is_dir():
        raise NicaError(f"{path} is a folder. Give the path of one table in it.")
    if suffix in _UNREAD:
        raise NicaError(
            f"{path.name}: {suffix} files are not read. Save it as .csv, .xlsx, .parquet or .npy."
        )
    if suffix in PARQUET:
        return _read_parquet(path, options)
    if suffix == ".npy":
        try:
            array = np.load(path, mmap_mode="r", allow_pickle=False)
        except (ValueError, EOFError):
            raise NicaError(
                f"{path.name} is not a whole .npy file of numbers (pickled objects are never "
                "loaded). Save a float array with numpy.save."
            ) from None
        return _from_array(array, path.name, options)
    return trim((read_excel if suffix in EXCEL else read_text)(path, options), path.name)


def _read_parquet(path: Path, options: Options) -> Grid:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20) as file:
            size = file.metadata
            check_size(path.name, size.num_rows, size.num_columns - 1, options.max_fields)
            frame = file.read(use_threads=False).to_pandas(split_blocks=True, self_destruct=True)
        pa.default_memory_pool().release_unused()
    except pa.ArrowException:
        raise NicaError(f"{path.name} is not a readable Parquet file. Export it again.") from None
    return _from_frame(frame, path.name, options)


def _from_frame(frame: pd.DataFrame, name: str, options: Options) -> Grid:
    """An index that says more than a row's position becomes the first column."""
    check_size(name, len(frame), frame.shape[1] - 1, options.max_fields)
    names = [
        " ".join(map(str, column)).strip() if isinstance(column, tuple) else str(column)
        for column in frame.columns
    ]
    headerless = list(frame.columns) == list(range(frame.shape[1]))
    levels = [frame.index.get_level_values(i) for i in range(frame.index.nlevels)]
    levels = [i for i in levels if i.name is not None or not pd.api.types.is_integer_dtype(i)]
    levels = [level for level in levels if level.name not in names]
    cells = frame.reset_index(drop=True).set_axis(
        range(len(levels), len(levels) + len(names)), axis=1
    )
    for j, level in enumerate(levels):
        cells.insert(j, j, level)
    titles = ["" if level.name is None else str(level.name) for level in levels]
    if headerless:
        names = [f"x{j + 1}" for j in range(len(names))]
    return Grid(cells, titles + names if levels or not headerless else None, labelled=bool(levels))


def _from_array(source: Any, name: str, options: Options) -> Grid:
    try:
        array = np.asarray(source)
    except ValueError:
        raise NicaError(f"{name} has rows of different lengths.") from None
    if array.dtype.names and array.ndim == 1:
        check_size(name, len(array), len(array.dtype.names), options.max_fields)
        return _from_frame(pd.DataFrame(array), name, options)
    if array.ndim != 2:
        raise NicaError(
            f"{name} has shape {array.shape}. Reshape it to two dimensions: one row per "
            "observation and one column per signal."
        )
    check_size(name, array.shape[0], array.shape[1], options.max_fields)
    return Grid(pd.DataFrame(array, copy=False), None)
