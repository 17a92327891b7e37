"""MATLAB's .mat files: read by pymatreader, which knows version 7.3 too, and written by SciPy."""

from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.io import savemat
from scipy.sparse import issparse

from nica_lightning._support.errors import require, warn
from nica_lightning.io.signals.matfile import copy_with, variables_of
from nica_lightning.io.signals.stream import Epoching, Stream, check_length
from nica_lightning.io.tables.sheet import listed
from nica_lightning.observations import unnamed_columns

_RATES = ("fs", "srate", "sfreq", "fsample", "rate", "sampling_rate", "samplerate")
_NAMES = ("channels", "labels", "label", "ch_names")


class _Layout(NamedTuple):
    """The signals are one array, or several vectors, of the `variables`.

    `axes` are the array's in the order (samples, channels) or (trials, samples, channels).
    """

    variables: list[str]
    axes: tuple[int, ...] = ()


def read_matlab(path: Path, variable: str | None = None) -> Stream:
    """The array `variable`, or vectors that it lists, or else the file's only candidate."""
    found = variables_of(path)
    chosen = _chosen(found, variable, path.name)
    array = found[chosen[0]]
    if array.ndim == 1:
        values = np.column_stack([found[name] for name in chosen])
        layout = _Layout(chosen)
        names = chosen
    else:
        axes, names = _axes(array, _called(found, _NAMES, chosen[0]), f"{path.name}: {chosen[0]!r}")
        layout = _Layout(chosen, axes)
        ordered = array.transpose(axes)
        values = ordered.reshape(-1, len(names))
    check_length(path.name, *values.shape)
    rates = _called(found, _RATES, chosen[0])
    rates = [x for x in rates if isinstance(x, int | float) and 0 < x < np.inf]
    stream = Stream.of(path.name, names, values, float(rates[0]) if rates else None)
    if array.ndim == 3:
        stream = stream.in_epochs(Epoching(np.arange(len(ordered)), ordered.shape[1]))
    stream.layout = layout
    if others := [n for n in found if n not in chosen and _bare(n) not in (*_RATES, *_NAMES)]:
        stream.particulars = [f"the variable(s) {listed(others)}"]
    return stream


def rewrite_matlab(stream: Stream, path: Path) -> None:
    """The input with new values in the signals' own variables, in their shape and class."""
    assert stream.path is not None
    (variables, axes) = stream.layout
    values = stream.table.to_numpy()
    if axes:
        changes = {variables[0]: partial(_in_place_of, values=values, axes=axes)}
    else:
        changes = {
            variables[j]: partial(_in_place_of, values=values[:, j], axes=(0,))
            for j in stream.changed
        }
    copy_with(stream.path, path, dict(changes))


def write_matlab(stream: Stream, path: Path) -> None:
    """The variables `data` (samples by channels), `channels` and, if it is known, `fs`."""
    names = np.array(stream.names, dtype=object)
    rate = {"fs": stream.rate} if stream.rate else {}
    savemat(path, {"data": stream.table.to_numpy(), "channels": names, **rate})


def _in_place_of(old: np.ndarray, values: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    shape = old.squeeze().transpose(axes).shape
    new = values.reshape(shape).transpose(np.argsort(axes)).reshape(old.shape)
    if old.dtype.kind == "f":
        return new.astype(old.dtype)
    integers = np.iinfo(old.dtype)
    rounded = np.rint(new)
    if integers.min <= rounded.min() and rounded.max() <= integers.max:
        return np.where(new == old, old, rounded.astype(old.dtype))
    warn(f"The new values do not fit the input's {old.dtype}, and are written as doubles.")
    return new


def _chosen(found: dict[str, Any], variable: str | None, file: str) -> list[str]:
    """The names of one array, or of vectors of one length. Among several, the user must choose."""
    arrays = [name for name, value in found.items() if _holds_matrix(value)]
    lengths = {name: len(x) for name, x in found.items() if _is_real(x) and x.ndim == 1}
    longest = max(lengths.values(), default=0)
    vectors = [name for name, length in lengths.items() if length == longest]
    asked = [name.strip() for name in (variable or "").split(",")]
    if all(name in lengths for name in asked) and len({lengths[name] for name in asked}) == 1:
        return asked
    if arrays == ["data"] and variable not in found:  # A run's choice, and a file that it wrote.
        variable = None
    # Vectors that hold less than a matrix are more likely its clock, labels or events.
    sizes = [found[name].size if _is_real(found[name]) else np.inf for name in arrays]
    rival = len(vectors) * longest >= max(sizes, default=1)
    candidates = [*arrays, *([",".join(vectors)] if rival else [])]
    require(
        bool(candidates),
        f"The MATLAB file {file} has no matrix or vector of real numbers. Its variables are "
        f"{listed(list(found))}. Save the signals as one matrix of samples by channels.",
    )
    require(
        variable in arrays or (variable is None and len(candidates) == 1),
        f"The MATLAB file {file} may have its signals in: {listed(candidates)}. "
        "Choose with --data.sheet NAME.",
    )
    if not arrays:
        if shorter := [name for name in lengths if name not in vectors]:
            warn(
                f"{file}: took the longest vectors, {listed(vectors)}, and not {listed(shorter)}. "
                "--data.sheet A,B chooses others."
            )
        return vectors
    name = variable or arrays[0]
    if variable is None and len(vectors) > 1:
        warn(f"{file}: took {name!r}, and not {listed(vectors)}. --data.sheet A,B chooses those.")
    require(
        _is_real(found[name]) and found[name].ndim <= 3,
        f"{file}: {name!r} is a cell array, sparse or complex, or has over three dimensions. "
        "Save the signals as one real matrix, or as an array of channels by samples by trials.",
    )
    return [name]


def _axes(array: np.ndarray, lists: list[Any], subject: str) -> tuple[tuple[int, ...], list[str]]:
    """`_Layout.axes` and the channels' names. They lie along the side that a list of names fits."""
    lists = [x for x in lists if isinstance(x, list) or np.ndim(x) == 1]
    # The rows of a matrix of characters are padded.
    texts = [[text.rstrip() for text in x] for x in lists if all(isinstance(t, str) for t in x)]
    names = next((x for x in texts if len(x) == len(set(x)) and len(x) in array.shape), [])
    if array.ndim == 3:
        axes = _axes_of_trials(array.shape, len(names), subject)
    elif names:
        axes = (0, 1) if len(names) == array.shape[1] else (1, 0)
    elif len(array) >= array.shape[1]:
        axes = (0, 1)
    else:
        axes = (1, 0)
        warn(
            f"{subject} is wider than long, so its {len(array)} rows are taken as channels. If "
            f"they are observations, add a cell array `channels` with the {array.shape[1]:,} "
            "columns' names, or save the matrix as .csv or .npy."
        )
    return axes, names or unnamed_columns(array.shape[axes[-1]])


def _axes_of_trials(shape: tuple[int, ...], named: int, subject: str) -> tuple[int, ...]:
    require(
        bool(named) or shape[0] == min(shape),
        f"{subject} has the shape {shape}, in which the channels could be any side. Add a cell "
        "array `channels` with their names.",
    )
    channels = shape.index(named) if named else 0
    samples, trials = (axis for axis in range(3) if axis != channels)
    if (
        channels and shape[trials] > shape[samples]
    ):  # With the channels first, EEGLAB's order holds.
        samples, trials = trials, samples
    warn(
        f"{subject} is taken as {shape[trials]:,} trials of {shape[samples]:,} samples in "
        f"{shape[channels]:,} channels. If not, save it as channels by samples by trials."
    )
    return trials, samples, channels


def _is_real(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "iuf" and value.size > 1


def _holds_matrix(value: Any) -> bool:
    """Whether `value` has several dimensions of numbers, in an array or in cells."""
    if isinstance(value, list | dict):
        cells = value.values() if isinstance(value, dict) else value
        return any(map(_holds_matrix, cells)) or sum(map(_is_real, cells)) > 1
    is_numbers = isinstance(value, np.ndarray) and value.dtype.kind in "iufc"
    return issparse(value) or (is_numbers and value.ndim > 1 and value.size > 1)


def _bare(name: str) -> str:
    return name.rpartition(".")[2].lower()


def _called(variables: dict[str, Any], names: tuple[str, ...], near: str) -> list[Any]:
    """First those that share the most structs with the variable `near`, then the outermost."""

    def distance(name: str) -> tuple[int, ...]:
        shared = sum(near.startswith(name[: i + 1]) for i, c in enumerate(name) if c == ".")
        return -shared, name.count("."), names.index(_bare(name))

    found = [name for name in variables if _bare(name) in names]
    return [variables[name] for name in sorted(found, key=distance)]
