"""MATLAB's .mat files: read by pymatreader, which knows version 7.3 too, and written by SciPy."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.io import savemat

from nica_lightning.data.files.sheet import listed
from nica_lightning.data.signals.channels import Channels, check_length, extra, unnamed
from nica_lightning.errors import require, warn

_RATES = ("fs", "srate", "sfreq", "fsample", "rate", "sampling_rate", "samplerate")
_NAMES = ("channels", "labels", "label", "ch_names")


def read_matlab(path: Path, variable: str | None = None) -> Channels:
    """The matrix `variable`, or else the file's only matrix, or else its longest vectors."""
    found = dict(_flattened(extra("pymatreader").read_mat(path)))
    arrays = {n: x for n, x in found.items() if isinstance(x, np.ndarray) and x.dtype.kind in "iuf"}
    matrices = [name for name, array in arrays.items() if array.ndim == 2]
    vectors = {name: array for name, array in arrays.items() if array.ndim == 1}
    if matrices == ["data"] and variable not in found:  # A run's choice, and a file that it wrote.
        variable = None
    require(
        variable in matrices or (variable is None and len(matrices) < 2),
        f"The MATLAB file {path.name} has the matrices: {listed(matrices) or 'none'}. "
        "Choose one with --data.sheet NAME.",
    )
    require(
        bool(matrices or vectors),
        f"The MATLAB file {path.name} has no matrix or vector of real numbers. Its variables are "
        f"{listed(list(found))}. Save the signals as one matrix of samples by channels.",
    )
    if matrices:
        table = _from_matrix(arrays[variable or matrices[0]], found, path.name)
    else:
        longest = max(map(len, vectors.values()))
        table = pd.DataFrame({name: x for name, x in vectors.items() if len(x) == longest})
    check_length(path.name, *table.shape)
    rates = [x for x in _called(found, _RATES) if isinstance(x, int | float) and 0 < x < np.inf]
    return Channels(path.name, table.astype(float), float(rates[0]) if rates else None)


def write_matlab(channels: Channels, path: Path) -> None:
    """The variables `data` (samples by channels), `channels` and, if it is known, `fs`."""
    names = np.array([str(name) for name in channels.table], dtype=object)
    rate = {"fs": channels.rate} if channels.rate else {}
    savemat(path, {"data": channels.table.to_numpy(float), "channels": names, **rate})


def _from_matrix(matrix: np.ndarray, variables: dict[str, Any], name: str) -> pd.DataFrame:
    """Channels lie along the side that has their names, or else along the shorter one."""
    lists = [x for x in _called(variables, _NAMES) if isinstance(x, list)]
    for names in (x for x in lists if all(isinstance(text, str) for text in x)):
        if len(names) == len(set(names)) and len(names) in matrix.shape:
            return pd.DataFrame(matrix if len(names) == matrix.shape[1] else matrix.T, None, names)
    if len(matrix) < matrix.shape[1]:
        warn(
            f"{name}: took the matrix's {len(matrix)} rows as channels, since it is wider. If they "
            f"are observations, add a cell array `channels` with the {matrix.shape[1]:,} columns' "
            "names, or save the matrix as .csv or .npy."
        )
        matrix = matrix.T
    return unnamed(matrix)


def _flattened(struct: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each variable, and each field of a struct under a name such as `EEG.data`."""
    for name, value in struct.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        elif not name.startswith("__"):
            yield prefix + name, value


def _called(variables: dict[str, Any], names: tuple[str, ...]) -> list[Any]:
    return [x for name, x in variables.items() if name.rpartition(".")[2].lower() in names]
