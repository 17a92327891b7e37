"""From a path, DataFrame or array to a sheet of typed columns."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nica_lightning._support.errors import NicaError, require
from nica_lightning.io.tables.archives import unpacked
from nica_lightning.io.tables.excel import read_excel
from nica_lightning.io.tables.limits import FORMATS, check_size
from nica_lightning.io.tables.sheet import Grid, Options, Sheet, split_cells, to_sheet
from nica_lightning.io.tables.text import read_text

UNREAD = (".xls", ".xlsb", ".ods", ".json", ".npz", ".mat", ".pkl", ".tar", ".7z", ".zst")
_HEADERS = {
    ".hea": "WFDB",
    ".hdr": "ENVI or Analyze",
    ".lay": "Persyst",
    ".meta": "SpikeGLX",
    ".mhd": "MetaImage",
    ".nhdr": "NRRD",
    ".oebin": "Open Ephys",
}
"""Text that describes a binary file beside it. Its own numbers could pass for a table."""


def read_sheet(source: Any, options: Options) -> Sheet:
    """Read a file by its suffix (text, if it is unknown), or take a DataFrame or an array."""
    if isinstance(source, pd.DataFrame | pd.Series):
        return to_sheet(_from_frame(pd.DataFrame(source), "The table"), "The table", options)
    if not isinstance(source, str | os.PathLike):
        return to_sheet(_from_array(source, "The array"), "The array", options)
    path = Path(source).expanduser()
    suffix = unpacked(path).suffix.lower()
    try:
        require(path.exists(), f"There is no file {path}. Check the path.")
        require(not path.is_dir(), f"{path} is a folder. Give the path of one table in it.")
        if suffix in _HEADERS:
            what = f"the header of {_HEADERS[suffix]} data"
            raise NicaError(f"{path.name} is {what}, a binary format that is not read. {FORMATS}")
        require(suffix not in UNREAD, f"{path.name}: {suffix} files are not read. {FORMATS}")
        read = READERS.get(suffix, read_text)
        require(read is read_text or path == unpacked(path), f"Unpack {path.name}: it is not text.")
        return to_sheet(read(path, options), path.name, options)
    except OSError as error:
        raise NicaError(f"Cannot read {path}: {error.strerror or error}.") from None


def _read_npy(path: Path, options: Options) -> Grid:
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError):
        remedy = "(pickled objects are never loaded). Save a float array with numpy.save."
        raise NicaError(f"{path.name} is not a whole .npy file of numbers {remedy}") from None
    return _from_array(np.atleast_1d(array)[options.skip_rows :][: options.max_rows], path.name)


def _read_parquet(path: Path, options: Options) -> Grid:
    import pyarrow as pa
    import pyarrow.parquet as pq

    exact = bool(options.verbatim)  # or integers with a gap would become floats
    try:
        with pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20) as file:
            rows = range(file.metadata.num_rows)[options.skip_rows :][: options.max_rows]
            check_size(path.name, len(rows), file.metadata.num_columns - 1)
            batches = file.iter_batches(max(rows.stop, 1), use_threads=False)
            table = next(batches) if options.max_rows and rows else file.read(use_threads=False)
        frame = table.slice(rows.start).to_pandas(use_threads=False, integer_object_nulls=exact)
    except pa.ArrowException:
        raise NicaError(f"{path.name} is not a readable Parquet file. Export it again.") from None
    del table
    pa.default_memory_pool().release_unused()
    return _from_frame(frame, path.name)


def _from_frame(frame: pd.DataFrame, name: str) -> Grid:
    """An index that says more than a row's position becomes the first column."""
    check_size(name, len(frame), frame.shape[1] - 1)
    names = [" ".join(map(str, c)).strip() if isinstance(c, tuple) else str(c) for c in frame]
    levels = [frame.index.get_level_values(i) for i in range(frame.index.nlevels)]
    levels = [i for i in levels if i.name is not None or not pd.api.types.is_integer_dtype(i)]
    levels = [level for level in levels if level.name not in names]
    if list(frame.columns) == list(range(frame.shape[1])):
        if not levels:
            return Grid(*split_cells(frame), None, original=frame)
        names = [f"x{j + 1}" for j in range(len(names))]
    if levels:
        labels = [pd.DataFrame({0: level}, frame.index) for level in levels]
        frame = pd.concat([*labels, frame], axis=1, ignore_index=True)
    titles = ["" if level.name is None else str(level.name) for level in levels]
    return Grid(*split_cells(frame), titles + names, labelled=bool(levels), original=frame)


def _from_array(source: Any, name: str) -> Grid:
    try:
        array = np.asanyarray(source)  # pandas makes a gap of whatever is masked
    except ValueError:
        raise NicaError(f"{name} has rows of different lengths.") from None
    remedy = "Reshape it to two dimensions: one row per observation and one column per signal."
    dimensions = 1 if array.dtype.names else 2
    require(array.ndim == dimensions, f"{name} has shape {array.shape}. {remedy}")
    return _from_frame(pd.DataFrame(array, copy=False), name)


READERS = {
    **dict.fromkeys((".csv", ".tsv", ".txt", ".dat"), read_text),
    **dict.fromkeys((".xlsx", ".xlsm"), read_excel),
    **dict.fromkeys((".parquet", ".pq"), _read_parquet),
    ".npy": _read_npy,
}
