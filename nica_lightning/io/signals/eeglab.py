"""EEGLAB: a MATLAB file with the samples in it, or beside it in a bare `.fdt` array."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from nica_lightning.io.signals.channels import extra
from nica_lightning.io.signals.epochs import from_epochs
from nica_lightning.io.signals.events import events_of, events_to_write
from nica_lightning.io.signals.marks import has_own_info
from nica_lightning.io.signals.matfile import Changes, copy_with, variables_of
from nica_lightning.io.signals.raw import from_raw
from nica_lightning.io.signals.stream import Stream, check_length
from nica_lightning.io.tables.sheet import listed

_MICROVOLT = 1e-6
"""MNE takes every channel to be in this unit."""
_MOST_IN_ONE_FILE = 25_000_000
"""Values. One file is written from several copies in memory, so more go in pieces to an `.fdt`."""
_USUAL_FIELDS = ("type", "latency", "duration")


class _Layout(NamedTuple):
    """`prefix` is `EEG.` if the dataset is one struct. The fields `naming` name an .fdt."""

    prefix: str
    naming: list[str]


def read_eeglab(path: Path) -> Stream:
    layout, fields, trials = _survey(path)
    if trials > 1:
        return _read_epochs(path, layout)
    raw = extra("mne").io.read_raw_eeglab(path, verbose="warning")
    found = from_raw(raw, path.name)
    samples = Path(raw.filenames[0])
    if samples.suffix != ".fdt":
        check_length(path.name, found.length, len(found.names))
        layout = layout._replace(naming=[])
    elif samples.stat().st_size < found.length * len(found.names) * np.float32().itemsize:
        raise EOFError(f"{samples.name} has fewer samples than it promises")
    found.layout = layout
    found.particulars = [f"the events' field(s) {listed(fields)}"] if fields else []
    if any(event.is_join and event.length for event in events_of(raw)):
        found.particulars.append("the lengths of what was cut out at its boundaries")
    found.particulars.append("the dataset's history, comments and other fields")
    return found


def _read_epochs(path: Path, layout: _Layout) -> Stream:
    found = from_epochs(extra("mne").read_epochs_eeglab(path, verbose="warning"), path.name)
    samples = variables_of(path, ["EEG", "data"])[f"{layout.prefix}data"]
    if isinstance(samples, str):
        found.parts = [path.with_name(Path(samples).name), path.with_suffix(".fdt")]
    found.layout = layout if isinstance(samples, str) else layout._replace(naming=[])
    found.particulars = ["the dataset's further events, history, comments and other fields"]
    return found


def rewrite_eeglab(stream: Stream, path: Path) -> None:
    """The input's dataset, with its samples in the same kind of place."""
    assert stream.path is not None
    prefix, naming = stream.layout

    def with_new_samples(old: np.ndarray) -> np.ndarray:
        samples = old if old.dtype.kind == "f" else old.astype(float)
        samples = samples.reshape(len(old), -1, order="F")  # Epochs are its third axis.
        for span in stream.pieces():
            new = stream.read(span).T
            differs = new != (stream.original or stream).read(span).T  # MNE may have rounded.
            samples[:, span][differs] = new[differs] / _MICROVOLT
        return samples.reshape(old.shape, order="F")

    changes: Changes = {f"{prefix}data": with_new_samples}
    if naming:
        name = _write_samples(stream, path)
        changes = dict.fromkeys(naming, lambda _: name)
    copy_with(stream.path, path, changes)


def write_eeglab(stream: Stream, path: Path) -> None:
    extra("eeglabio")
    rate = stream.rate or 1
    events = events_to_write(stream, "boundary")
    # A boundary lies halfway between two samples, and lasts as long as what is missing there.
    onsets = np.array([event.row - 0.5 * event.is_join for event in events]) / rate
    durations = [
        stream.pauses.get(event.row, 0) if event.is_join else event.length / rate
        for event in events
    ]
    annotations = [[event.text for event in events], onsets, np.array(durations)]
    in_one_file = stream.length * len(stream.names) <= _MOST_IN_ONE_FILE
    draft = path if in_one_file else path.with_suffix(".draft")
    extra("eeglabio.raw").export_set(
        str(draft),
        stream.read(slice(0, stream.length if in_one_file else 1)).T.copy(),
        rate,
        stream.names,
        ch_locs=_places(stream),
        annotations=annotations if events else None,
    )
    if not in_one_file:
        name = _write_samples(stream, path)
        changes: Changes = {
            "data": lambda _: name,
            "pnts": lambda _: float(stream.length),
            "xmax": lambda _: (stream.length - 1) / rate,
        }
        copy_with(draft, path, changes)
        draft.unlink()


def _survey(path: Path) -> tuple[_Layout, list[str], int]:
    """The layout, the events' fields that MNE does not read, and the number of epochs."""
    found = variables_of(path, ["EEG", "event", "datfile", "trials"])
    prefix = "EEG." if "EEG.data" in found else ""
    naming = [f"{prefix}data", *([f"{prefix}datfile"] if f"{prefix}datfile" in found else [])]
    event = f"{prefix}event."
    fields = [name.removeprefix(event) for name in found if name.startswith(event)]
    fields = [name for name in fields if name not in _USUAL_FIELDS]
    return _Layout(prefix, naming), fields, int(found.get(f"{prefix}trials", 1))


def _write_samples(stream: Stream, path: Path) -> str:
    """Write the .fdt file for the dataset `path`, and give its name."""
    samples = path.with_suffix(".fdt")
    with samples.open("wb") as file:
        for span in stream.pieces():
            file.write((stream.read(span) / _MICROVOLT).astype("<f4").tobytes())
    return samples.name


def _places(stream: Stream) -> np.ndarray | None:
    """In EEGLAB's axes: towards the nose, the left ear and the top."""
    if not has_own_info(stream):
        return None
    right, front, top = np.array([channel["loc"][:3] for channel in stream.raw.info["chs"]]).T
    places = np.column_stack([front, -right, top])
    return places if np.nan_to_num(places).any() else None
