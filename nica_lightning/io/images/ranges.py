"""Which stored values mean black and white, in images that are not plain bytes."""

import numpy as np

from nica_lightning._support.errors import require

Range = tuple[float, float]

BYTES: Range = (0, 255)
_USUAL: tuple[Range, ...] = ((0, 1), (-1, 1), *((0, 2**bits - 1) for bits in (8, 10, 12, 14, 16)))
_LEAST_FILLED = 1 / 8
"""Pixels that span less of a usual range than this would be nearly black in it."""


def pixel_range(low: float, high: float) -> Range:
    """Black and white for a data set with these extremes.

    It is the narrowest usual range that holds them, so that other images from the same camera
    agree. Failing that, it is their own, as for pixels that were standardised.
    """
    require(bool(np.isfinite([low, high]).all()), "Some pixels are NaN or infinite. Mend them.")
    for black, white in _USUAL:
        fits = black <= low and high <= white
        if fits and (high == low == 0 or high - black >= _LEAST_FILLED * (white - black)):
            return black, white
    return float(min(low, 0)), float(max(high, 0))


def eight_bits(values: np.ndarray, span: Range) -> np.ndarray:
    """`values` as bytes, clipped to `span`."""
    if values.dtype == np.uint8 and span == BYTES:
        return values
    black, white = span
    scaled = (values.astype(np.float32) - black) * (255 / (white - black))
    return scaled.clip(0, 255).round().astype(np.uint8)
