"""From the names in `drop_like` to the channels that they mean, each compared with the sources."""

from collections.abc import Sequence

import numpy as np

from nica_lightning._support.errors import NicaError, require, warn
from nica_lightning.fitted.reading import Reader, Whole
from nica_lightning.fitted.references import Likeness, likeness
from nica_lightning.io.signals import Stream
from nica_lightning.io.tables.sheet import listed
from nica_lightning.observations import Observations

Names = Sequence[str] | str
"""One or more channels. Each item may also be several with commas between."""

_SEAM_ROWS = 5
"""So many on each side of a break are not compared, since every channel jumps there at once."""
_MOST_LISTED = 40
"""Enough to show all channels of a usual EEG."""


def likenesses(reader: Reader, whole: Whole, sources: np.ndarray, wanted: Names) -> list[Likeness]:
    """How the `sources` of `whole.rows` follow each channel. One that none follows is warned of."""
    channels = whole.channels
    rows = whole.rows
    if channels is None:
        raise NicaError("--drop_like needs a channel, and images have none. Use --drop.")
    if isinstance(channels, Stream):
        places = [(name, channels.names.index(name)) for name in _matched(wanted, channels.names)]
        references = {
            name: np.concatenate([channels.read(span)[:, j].copy() for span in whole.spans])
            for name, j in places
        }
    else:
        numbers = channels.table.select_dtypes("number").rename(columns=str)
        references = {
            name: numbers[name].to_numpy(float) for name in _matched(wanted, list(numbers))
        }
    found = [
        likeness(sources, reader.filtered(values, rows), name, channels.rate, _usable(rows))
        for name, values in references.items()
    ]
    for each in found:
        if not each.followers:
            warn(str(each))
    return found


def _matched(wanted: Names, names: list) -> list[str]:
    """The input's own spelling of each channel that is `wanted`."""
    folded = {name.casefold(): name for name in names}
    found = []
    for item in [wanted] if isinstance(wanted, str) else map(str, wanted):
        for given in [item] if item in names else filter(None, map(str.strip, item.split(","))):
            require(
                given.casefold() in folded,
                f"The input has no channel {given!r}. It has {listed(names, _MOST_LISTED)}.",
            )
            found.append(given if given in names else folded[given.casefold()])
    return found


def _usable(rows: Observations) -> np.ndarray:
    usable = np.ones(len(rows.values), dtype=bool) if rows.marked_bad is None else ~rows.marked_bad
    for row in rows.breaks:
        usable[max(row - _SEAM_ROWS, 0) : row + _SEAM_ROWS] = False
    return usable
