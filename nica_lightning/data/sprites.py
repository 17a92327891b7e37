"""Generated shapes with hard edges and uniform factors, after dSprites (Matthey et al., 2017)."""

import numpy as np

from nica_lightning.data.drawn import Drawn

_SIDES = (0.2, 0.4)
"""The square's least and greatest side, as shares of the image's."""
_TRAVEL = 0.42
"""The share of the image that its centre crosses. It then never touches the frame."""
_TURN = np.radians(75)
"""A square repeats itself after 90°, and a source on a circle would have no order."""


def draw_sprite(factors: np.ndarray, size: int) -> np.ndarray:
    """A square on black, uint8 `(3, size, size)`, from five factors between 0 and 1.

    They set its horizontal and vertical position, its side, its colour from blue to red, and its
    turn. A pixel on its edge is lit by about the share that the square covers.
    """
    x, y, side, colour, turn = factors
    axis = (np.arange(size) + 0.5) / size - 0.5
    offset = axis - _TRAVEL * (x - 0.5) + 1j * (axis[:, None] - _TRAVEL * (y - 0.5))
    upright = offset * np.exp(-1j * _TURN * turn)
    half_side = np.interp(side, (0, 1), _SIDES) / 2
    across, along = (
        (0.5 + size * (half_side - np.abs(part))).clip(0, 1)
        for part in (upright.real, upright.imag)
    )
    paint = np.array([colour, 0.6, 1 - colour])
    return (255 * paint[:, None, None] * across * along).round().astype(np.uint8)


class Sprites(Drawn):
    """Images of one square, whose position, size, colour and turn are five uniform sources."""

    def sources(self, rng: np.random.Generator) -> np.ndarray:
        return rng.uniform(size=(self.n_samples, 5))

    def draw(self, sources: np.ndarray) -> np.ndarray:
        return draw_sprite(sources, self.framing.size)
