"""The notice of what a recording loses when it is written in another format."""

from collections.abc import Collection

import numpy as np

from nica_lightning._support.errors import warn
from nica_lightning.io.signals.marks import has_own_info
from nica_lightning.io.signals.stream import Stream
from nica_lightning.io.tables.sheet import listed


def warn_of_losses(stream: Stream, kind: str, holds: Collection[str]) -> None:
    """`holds` are the keys of `_facts` that a file of the format `kind` is given."""
    if lost := [words for key, words in _facts(stream).items() if words and key not in holds]:
        remedy = "Its own format keeps all of it." if stream.path else ""
        warn(f"As {kind}, {stream.name} loses {'; '.join(lost)}. {remedy}".rstrip())


def _facts(stream: Stream) -> dict[str, str]:
    """In words, each thing that the recording has beside its samples. Empty if it has none."""
    facts = {"particulars": "; ".join(stream.particulars)}
    if stream.pauses:
        facts["breaks"] = f"the marks of its {len(stream.pauses):,} break(s)"
    if seconds := sum(stream.pauses.values()):
        facts["pauses"] = f"its pauses ({seconds:g} s in all), so later samples and events move up"
    if units := [f"{name} ({unit})" for name, unit in stream.units.items() if unit]:
        facts["units"] = f"the units of {listed(units)}, whose numbers stay"
    for key, side in (("slower", -1), ("faster", 1)):
        if names := [n for n, own in stream.rates.items() if side * (own - (stream.rate or 0)) > 0]:
            facts[key] = f"the own rate of {listed(names)}, resampled to {stream.rate:g} Hz"
    if not has_own_info(stream):
        return facts
    info = stream.raw.info
    facts["names"] = "the channels' names"
    if stream.epoching is not None:
        facts["epochs"] = "its division into epochs, which are laid end to end"
    if len(stream.raw.annotations):
        facts["events"] = f"its {len(stream.raw.annotations):,} event(s)"
    if info["meas_date"]:
        facts["start"] = "the date and time of its start"
    if np.nan_to_num([channel["loc"][:3] for channel in info["chs"]]).any():
        facts["places"] = "the sensors' places"
    if any(value not in ("X", "", 0) for value in (info["subject_info"] or {}).values()):
        facts["patient"] = "the patient's fields"
    if fields := sorted({name for more in stream.raw.annotations.extras for name in more}):
        facts["fields"] = f"the events' field(s) {listed(fields)}"
    if info["bads"]:
        facts["bads"] = f"the marks on the bad channel(s) {listed(info['bads'])}"
    if info["projs"]:
        facts["projectors"] = "its projectors"
    if set(stream.raw.get_channel_types()) - {"eeg", "misc", "stim"}:
        facts["kinds"] = "the channels' kinds"
    return facts
