"""A copy of a MATLAB file in which some arrays have changed, and nothing else has."""

import io
import shutil
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import loadmat, savemat
from scipy.io.matlab import MatlabFunction, MatlabOpaque, matfile_version, varmats_from_mat

from nica_lightning.io.signals.channels import extra

Changes = dict[str, Callable[[np.ndarray], Any]]
"""For a variable, or a struct's field such as `EEG.data`: from its array to a new one, or text."""

_HEADER = 128
_OBJECTS_AT = slice(116, 124)
"""In the header: the place of a nameless variable that holds the contents of all objects."""
_COMPRESSED = 15
"""The type that the first byte of a compressed variable gives."""


def variables_of(path: Path, names: list[str] | None = None) -> dict[str, Any]:
    """Each variable, and each field of a struct under a name such as `EEG.data`."""
    return dict(_flattened(extra("pymatreader").read_mat(path, names)))


def copy_with(source: Path, target: Path, changes: Changes) -> None:
    with source.open("rb") as file:
        major, _ = matfile_version(file)
    (_copy_version_4, _copy_version_5, _copy_version_7_3)[major](source, target, changes)


def _flattened(struct: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in struct.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        elif not name.startswith("__"):
            yield prefix + name, value


def _copy_version_4(source: Path, target: Path, changes: Changes) -> None:
    variables = loadmat(source)
    variables |= {name: change(variables[name]) for name, change in changes.items()}
    savemat(target, variables, format="4")


def _copy_version_5(source: Path, target: Path, changes: Changes) -> None:
    """A variable that does not change keeps its bytes, since SciPy cannot write every class."""
    with source.open("rb") as file:
        header = bytearray(file.read(_HEADER))
        variables = varmats_from_mat(file)
    if header.endswith(b"MI"):
        raise ValueError("the input is big-endian. Save it again in MATLAB")
    with target.open("wb") as file:
        file.write(header)
        for name, alone in variables:
            if own := {key: new for key, new in changes.items() if key.split(".")[0] == name}:
                alone = _changed(name, alone, own)
            elif name in ("", "__function_workspace__"):
                header[_OBJECTS_AT] = file.tell().to_bytes(8, "little")
            file.write(alone.getbuffer()[_HEADER:])
        file.seek(0)
        file.write(header)


def _changed(name: str, alone: io.BytesIO, changes: Changes) -> io.BytesIO:
    """`alone` is a file with only the variable `name`."""
    compressed = alone.getbuffer()[_HEADER] == _COMPRESSED
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", np.exceptions.ComplexWarning)
        variables = {name: loadmat(alone, mat_dtype=True)[name]}
    _make_writable(variables[name], loadmat(alone)[name] if caught else variables[name], name)
    for key, change in changes.items():
        holder: Any = variables
        *structs, last = key.split(".")
        for struct in structs:
            holder = holder[struct][0, 0]
        holder[last] = change(holder[last])
    result = io.BytesIO()
    savemat(result, variables, long_field_names=True, do_compression=compressed)
    return result


def _make_writable(value: Any, stored: Any, name: str) -> None:
    """Mend what SciPy loses as it reads `value` in MATLAB's classes.

    A struct without fields becomes None, and complex numbers real. `stored` still has those.
    """
    if isinstance(value, MatlabFunction | MatlabOpaque):
        raise ValueError(f"{name!r} also holds an object or a function, which only MATLAB writes")
    if not isinstance(value, np.ndarray) or not value.dtype.hasobject:
        return
    for field in value.dtype.names or [...]:
        cells = value[field]
        others = stored[field]
        for at, cell in np.ndenumerate(cells):
            if isinstance(cell, np.ndarray) and cell.size == 1 and cell.item() is None:
                cells[at] = {}
            elif np.iscomplexobj(others[at]):
                cells[at] = others[at]
            else:
                _make_writable(cell, others[at], name)


def _copy_version_7_3(source: Path, target: Path, changes: Changes) -> None:
    """It is HDF5, in which every array is transposed, and text is in 16-bit codes."""
    # HDF5 may crash on a full disk, so it works in memory, and Python writes the result.
    contents = io.BytesIO(source.read_bytes())
    with extra("h5py").File(contents, "r+") as file:
        for key, change in changes.items():
            old = file[place := key.replace(".", "/")]
            new = change(old[()].T)
            attributes = dict(old.attrs)
            if isinstance(new, str):
                new = np.frombuffer(new.encode("utf-16-le"), "<u2")[None]
                attributes = {"MATLAB_class": np.bytes_("char"), "MATLAB_int_decode": np.int32(2)}
            elif new.dtype != old.dtype:
                attributes["MATLAB_class"] = np.bytes_("double")
            if (new.T.shape, new.dtype) == (old.shape, old.dtype):
                old[...] = new.T
            else:
                del file[place]
                file.create_dataset(place, data=new.T).attrs.update(attributes)
    contents.seek(0)
    with target.open("wb") as copy:
        shutil.copyfileobj(contents, copy)
