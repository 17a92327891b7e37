"""Generated images with known Laplace sources."""

import numpy as np

from nica_lightning.data.drawn import Drawn


def draw_blob(sources: np.ndarray, size: int) -> np.ndarray:
    """A Gaussian spot on black, uint8 `(3, size, size)`, analytic in its five sources.

    They set its horizontal and vertical position, its radius, and its red and blue. Green is
    fixed, which keeps brightness apart from radius.
    """
    x, y, radius, red, blue = np.tanh(sources / 4)
    axis = (2 * np.arange(size) + 1) / size - 1
    distance = (axis - 0.7 * x) ** 2 + (axis[:, None] - 0.7 * y) ** 2
    spot = np.exp(-distance / (2 * (0.25 * np.exp(0.7 * radius)) ** 2))
    colour = np.array([0.5 + 0.5 * red, 0.8, 0.5 + 0.5 * blue])
    return (255 * colour[:, None, None] * spot).round().astype(np.uint8)


class Blobs(Drawn):
    """Images of one spot, whose position, size and colour are five Laplace sources."""

    def sources(self, rng: np.random.Generator) -> np.ndarray:
        return rng.laplace(size=(self.n_samples, 5))

    def draw(self, sources: np.ndarray) -> np.ndarray:
        return draw_blob(sources, self.framing.size)
