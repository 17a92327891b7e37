"""The high-pass filter under `--data.highpass`."""

from itertools import pairwise

import numpy as np
from scipy.signal import butter, sosfiltfilt

from nica_lightning.data.glitches import FAR as WILD
from nica_lightning.errors import require

_ORDER = 4
_PADDED_CYCLES = 3
"""The filter's response has died away after so many periods of its cut-off."""


def highpassed(
    values: np.ndarray, rate: float, cutoff: float, bad: np.ndarray | None
) -> np.ndarray:
    """`(n, m)` values less their drift below `cutoff` Hz, by a Butterworth filter run both ways.

    A filter would smear a spike over its neighbours. So the drift is bridged across gaps and wild
    values, and each stretch of `bad` or of good rows is filtered on its own.
    """
    require(
        cutoff < rate / 2, f"--data.highpass {cutoff:g} must be below half the rate of {rate:g} Hz."
    )
    sections = butter(_ORDER, cutoff, "lowpass", fs=rate, output="sos")
    edges = [] if bad is None else (np.flatnonzero(np.diff(bad)) + 1).tolist()
    result = np.array(values, dtype=np.float64)
    for start, end in pairwise([0, *edges, len(values)]):
        padding = min(round(_PADDED_CYCLES * rate / cutoff), end - start - 1)
        for column in result[start:end].T:
            known = np.flatnonzero(np.isfinite(column))
            if len(known):
                column -= np.median(column[known])  # A constant gives zeros, not rounding error.
                sizes = np.abs(column[known])
                known = known[sizes <= WILD * np.quantile(sizes, 0.99, method="lower")]
                bridged = np.interp(np.arange(len(column)), known, column[known])
                column -= sosfiltfilt(sections, bridged, padtype="even", padlen=padding)
    return result
