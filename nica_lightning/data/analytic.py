"""Real-analytic mixings that are not made of matrices and maps of each channel.

Each takes `(n, k)` sources of unit variance. docs/benchmarks.md has the formulas.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.random import Generator
from scipy.stats import ortho_group

Mixing = Callable[[np.ndarray, Generator], np.ndarray]

_FIELD_UNITS, _COUPLINGS, _EULER_STEPS = 16, 3, 40


def _rotated(x: np.ndarray, rng: Generator) -> np.ndarray:
    return x @ ortho_group.rvs(x.shape[1], random_state=rng)


def _field(inputs: int, outputs: int, rng: Generator) -> Callable[[np.ndarray], np.ndarray]:
    """A random `tanh(xA + b) C`."""
    a = rng.standard_normal((inputs, _FIELD_UNITS)) / np.sqrt(inputs)
    b = rng.standard_normal(_FIELD_UNITS)
    c = rng.standard_normal((_FIELD_UNITS, outputs)) / np.sqrt(_FIELD_UNITS)
    return lambda x: np.tanh(x @ a + b) @ c


def _coupling(x: np.ndarray, rng: Generator) -> np.ndarray:
    for _ in range(_COUPLINGS):
        first, second = np.split(_rotated(x, rng), [x.shape[1] // 2], axis=1)
        log_scale = _field(first.shape[1], second.shape[1], rng)(first) / 2
        shift = 1.5 * _field(first.shape[1], second.shape[1], rng)(first)
        x = np.hstack([first, second * np.exp(log_scale) + shift])
    return _rotated(x, rng)


def _ode(x: np.ndarray, rng: Generator) -> np.ndarray:
    field = _field(x.shape[1], x.shape[1], rng)
    for _ in range(_EULER_STEPS):
        x = x + 3 * field(x) / _EULER_STEPS
    return _rotated(x, rng)


def _twice(mixing: Mixing, x: np.ndarray, rng: Generator) -> np.ndarray:
    x = mixing(x, rng)
    x = x - x.mean(0)
    return mixing(x / x.std(), rng)


def _products(x: np.ndarray, rng: Generator) -> np.ndarray:
    x = _rotated(x, rng)
    y = x.copy()
    y[:, 1] += x[:, 0] ** 2 / 2
    y[:, 2:] += x[:, 1:-1] * x[:, :-2] / 2
    return _rotated(y, rng)


def _swirl(radians: float, x: np.ndarray, rng: Generator) -> np.ndarray:
    """An odd column at the end has no partner, and is not turned."""
    x = _rotated(x, rng)
    for i in range(0, x.shape[1] - 1, 2):
        pair = x[:, i] + 1j * x[:, i + 1]
        pair *= np.exp(1j * radians * np.tanh(np.abs(pair) ** 2 / 6))
        x[:, i] = pair.real
        x[:, i + 1] = pair.imag
    return _rotated(x, rng)


def _arm(x: np.ndarray, rng: Generator) -> np.ndarray:
    """Two channels for each source: the ends of a planar arm's unit links."""
    ends = np.exp(0.4j * x.cumsum(1)).cumsum(1)
    y = np.hstack([ends.real, ends.imag])
    return _rotated(y + 0.01 * rng.standard_normal(y.shape), rng)


ANALYTIC: dict[str, Mixing] = {
    "coupling": _coupling,
    "coupling_twice": partial(_twice, _coupling),
    "ode": _ode,
    "ode_twice": partial(_twice, _ode),
    "products": _products,
    "swirl": partial(_swirl, 1.0),
    "swirl_2": partial(_swirl, 2.0),
    "arm": _arm,
}
