"""The high-pass filter under `--data.highpass`."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np
import scipy  # Its `signal` takes a second to load, and does so on first use.

from nica_lightning._support.errors import require

_ORDER, _BLOCK_VALUES = 4, 1_000_000
_PADDED_CYCLES = 3
"""The filter's response has died away after so many periods of its cut-off."""
_EXACT_CYCLES = 10
"""After so many, it is under a billionth: finer than the steps of any recorder."""
_SPIKE = 10.0
"""A spike is this many times as far from its column's median as 99% of the values. Smaller ones
spread too little to matter."""
_MOST_SPIKES = 0.1
"""If a greater share of the rows have a spike, too few others remain to show the drift."""


def reach(rate: float, cutoff: float) -> int:
    """How many rows on either side the filter needs, to give a piece as it would in the whole."""
    return round(_EXACT_CYCLES * rate / cutoff)


def highpassed(
    values: np.ndarray,
    rate: float,
    cutoff: float,
    bad: np.ndarray | None,
    breaks: Iterable[int] = (),
) -> np.ndarray:
    """`(n, m)` values less their drift below `cutoff` Hz, by a Butterworth filter run both ways.

    The filter starts anew at each of the `breaks`, and where `bad` rows begin or end. It would
    smear a spike over its neighbours, so the drift is bridged across the rows that have one. Those
    are the same rows in every column, or the result would be no mixture of the same sources.
    """
    require(
        cutoff < rate / 2, f"--data.highpass {cutoff:g} must be below half the rate of {rate:g} Hz."
    )
    sections = scipy.signal.butter(_ORDER, cutoff, "lowpass", fs=rate, output="sos")
    edges = [] if bad is None else (np.flatnonzero(np.diff(bad)) + 1).tolist()
    result = np.array(values, dtype=np.float64)
    for start, end in pairwise(sorted({0, *edges, *breaks, len(values)})):
        padding = min(round(_PADDED_CYCLES * rate / cutoff), end - start - 1)
        stretch = result[start:end]
        calm = ~_spikes(stretch)
        # Many short epochs are quick only if their columns are filtered together.
        for block in np.array_split(
            stretch.T, min(stretch.size // _BLOCK_VALUES + 1, len(stretch.T))
        ):
            bridged = np.zeros_like(block)
            for column, line in zip(block, bridged, strict=True):
                known = np.flatnonzero(calm & np.isfinite(column))
                if len(known):
                    column -= column[known[0]]  # A constant gives zeros, not rounding error.
                    line[:] = np.interp(np.arange(len(column)), known, column[known])
            block -= scipy.signal.sosfiltfilt(sections, bridged, padtype="even", padlen=padding)
    return result


def _spikes(values: np.ndarray) -> np.ndarray:
    """Which rows have a spike in any column."""
    found = np.zeros(len(values), dtype=bool)
    for column in values.T:
        known = np.flatnonzero(np.isfinite(column))
        if len(known):
            sizes = np.abs(column[known] - np.median(column[known]))
            rank = int(0.99 * (len(sizes) - 1))
            found[known] |= sizes > _SPIKE * np.partition(sizes, rank)[rank]
    return found if found.mean() <= _MOST_SPIKES else np.zeros_like(found)
