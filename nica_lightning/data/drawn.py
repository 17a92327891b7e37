"""The base class of images that are drawn from known sources."""

from collections.abc import Iterator, Sequence

import numpy as np

from nica_lightning._support.errors import require
from nica_lightning.data.images import ImageData
from nica_lightning.io.images.cache import cached_images
from nica_lightning.io.images.decoding import Framing
from nica_lightning.observations import Observations

_MOST_BYTES = 20_000_000_000


class Drawn(ImageData):
    """Generated colour images. A subclass defines `sources` and `draw`.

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

    def sources(self, rng: np.random.Generator) -> np.ndarray:
        """Every image's sources, `(n_samples, k)`."""
        raise NotImplementedError

    def draw(self, sources: np.ndarray) -> np.ndarray:
        """The image of `(k,)` sources, uint8 `(3, side, side)`."""
        raise NotImplementedError

    def read(self) -> Observations:
        sources = self.sources(np.random.default_rng(self.seed))
        size = self.framing.size

        def produce(positions: Sequence[int]) -> Iterator[np.ndarray]:
            return (self.draw(sources[i]) for i in positions)

        identity = [type(self).__name__.lower(), self.seed, self.n_samples]
        values, _ = cached_images(identity, (self.n_samples, 3, size, size), produce)
        return Observations(values, sources=sources)
