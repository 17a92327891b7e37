"""The priors that a default fit uses. Each takes sources `s`, `(k, n)`.

Each returns `−log ρ` summed over the sources, `(n,)`, without its constant, and its derivative.
"""

import numpy as np

from nica_lightning.layers.kernels.base import HALF, ONE, TWO, ZERO, kernel, log, tanh

_SMALLEST = np.float32(1e-30)
"""Keeps 0 / 0 out of the derivative at an exact kink."""


@kernel
def laplace(s: np.ndarray, loc: float, scale: float, width: float) -> tuple[np.ndarray, ...]:
    """`√(z² + width²)` with `z = (s − loc) / scale`; the derivative is `z / (scale √…)`."""
    loss = np.zeros(s.shape[1], np.float32)
    g = np.empty_like(s)
    centre = np.float32(loc)
    rate = np.float32(1 / scale)
    rounding = np.float32(width * width)
    for i in range(len(s)):
        for r in range(s.shape[1]):
            z = (s[i, r] - centre) * rate
            size = np.sqrt(z * z + rounding + _SMALLEST)
            loss[r] += size
            g[i, r] = rate * z / size
    return loss, g


@kernel
def logistic(s: np.ndarray, loc: float, scale: float) -> tuple[np.ndarray, ...]:
    """`|z| − 2 log(1 + |t|)` with `t = tanh(z / 2)`; the derivative is `t / scale`."""
    loss = np.zeros(s.shape[1], np.float32)
    g = np.empty_like(s)
    centre = np.float32(loc)
    rate = np.float32(1 / scale)
    for i in range(len(s)):
        for r in range(s.shape[1]):
            z = (s[i, r] - centre) * rate
            t = tanh(HALF * z)
            loss[r] += abs(z) - TWO * log(ONE + abs(t))
            g[i, r] = rate * t
    return loss, g


@kernel
def student(s: np.ndarray, df: np.ndarray, scores: bool) -> tuple[np.ndarray, ...]:
    """`(ν + 1) / 2 · log B` with `B = 1 + s² / ν`, and a `ν` for each source.

    Its derivative by `s` is `g = (ν + 1) s / νB`. The third result, `(k, n or 1)`, is that by
    `log ν`: `(ν log B − g s) / 2`.
    """
    (k, n) = s.shape
    g = np.empty_like(s)
    loss = np.zeros(n, np.float32)
    by_row = np.empty(n, np.float32)
    by_df = np.empty((k, n if scores else 1), np.float32)
    for i in range(k):
        nu = df[i]
        si = s[i]
        gi = g[i]
        for r in range(n):
            base = ONE + si[r] * si[r] / nu
            logarithm = log(base)
            slope = (nu + ONE) * si[r] / (nu * base)
            loss[r] += HALF * (nu + ONE) * logarithm
            gi[r] = slope
            by_row[r] = HALF * (nu * logarithm - slope * si[r])
        total = ZERO
        for r in range(n):
            total += by_row[r]
        for r in range(by_df.shape[1]):
            by_df[i, r] = by_row[r] if scores else total
    return loss, g, by_df
