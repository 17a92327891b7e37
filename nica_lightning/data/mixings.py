"""The random mixings of Manring and Huang, section 5.1, stacked to any depth."""

from collections.abc import Callable

import numpy as np

from nica_lightning._support.errors import require
from nica_lightning.data.analytic import ANALYTIC

# Each takes `(n, m)` values and one uniform number for each channel.
DISTORTIONS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "A": lambda y, w: np.sin(y + 2 * np.pi * w) / 4 + y / 3,
    "B": lambda y, w: w * y + (1 - w) * np.tanh(y),
    "C": lambda y, w: y + w * y**3 / 2,
    "E": lambda y, w: np.exp((0.2 + w / 2) * y),
    "L": lambda y, w: y,
    "R": lambda y, w: np.maximum(y, 0.2 * y),
    "S": lambda y, w: np.arcsinh((1 + 2 * w) * (y - w)),
}


def check_layers(layers: str) -> str:
    """`layers` in capitals, if it names a mixing."""
    require(
        bool(layers) and set(layers.upper()) <= set(DISTORTIONS),
        f"Unknown mixing '{layers}'. Give one letter for each layer, such as A or BB, "
        f"from: {', '.join(DISTORTIONS)}. Or give a name: {', '.join(ANALYTIC)}.",
    )
    return layers.upper()


def mixing_matrix(channels: int, sources: int, rng: np.random.Generator) -> np.ndarray:
    """Standard normal over `√sources`; if square, with singular values to the power 0.7."""
    matrix = rng.standard_normal((channels, sources))
    if channels == sources:
        left, singular, right = np.linalg.svd(matrix)
        matrix = left * singular**0.7 @ right
    return matrix / np.sqrt(sources)


def mix(
    sources: np.ndarray, layers: str, rng: np.random.Generator, channels: int | None = None
) -> np.ndarray:
    """`(n, k)` sources through a matrix and a distortion for each letter of `layers`."""
    x = sources
    for depth, letter in enumerate(check_layers(layers)):
        if depth:
            x = (x - x.mean(0)) / x.std(0) * np.sqrt(2)
        width = channels if channels and depth == len(layers) - 1 else x.shape[1]
        matrix = mixing_matrix(width, x.shape[1], rng)
        x = DISTORTIONS[letter](x @ matrix.T, rng.uniform(size=width))
    return x
