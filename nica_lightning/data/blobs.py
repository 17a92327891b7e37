"""Generated images with known Laplace sources."""

from collections.abc import Iterator, Sequence

import numpy as np

from nica_lightning._support.errors import require
from nica_lightning.data.images import ImageData
from nica_lightning.io.images.cache import cached_images
from nica_lightning.io.images.decoding import Framing
from nica_lightning.observations import Observations

_MOST_BYTES = 20_000_000_000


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


class Blobs(ImageData):
    """Images of one spot, whose position, size and colour are five Laplace sources.

    Args:
        n_samples: The number of images.
        image_size: Their side in pixels.
        seed: Chooses the data set.
        batch_size: Images per optimiser step over all devices together; by default 64 for each.
        holdout: Keep 15% of the images for validation and 10% for testing.
    """

    def __init__(
        self,
        n_samples: int = 10_000,
        image_size: int = 32,
        seed: int = 0,
        batch_size: int | None = None,
        holdout: bool = True,
    ) -> None:
        super().__init__(batch_size, holdout)
        self.n_samples = n_samples
        self.framing = Framing(image_size, 3)
        self.seed = seed
        require(n_samples > 1 and seed >= 0, "n_samples must be 2 or more, and seed 0 or more.")
        require(
            3 * n_samples * image_size**2 <= _MOST_BYTES,
            f"The limit is {_MOST_BYTES // 10**9} GB of images. Ask for fewer or smaller ones.",
        )

    def prepare_data(self) -> None:
        self.read()

    def read(self) -> Observations:
        sources = np.random.default_rng(self.seed).laplace(size=(self.n_samples, 5))
        size = self.framing.size

        def produce(positions: Sequence[int]) -> Iterator[np.ndarray]:
            return (draw_blob(sources[i], size) for i in positions)

        shape = (self.n_samples, 3, size, size)
        values, _ = cached_images(["blobs", self.seed, self.n_samples], shape, produce)
        return Observations(values, sources=sources)
