"""The passes of `Prediction` and `Variance`, whose docstrings define them.

Arrays are `(sources, n)`. Gradients are of `L = g y − log y′`, and those by the weight are
`(sources, p, n or 1)`: each row's score, or their sum.
"""

import numpy as np

from nica_lightning.layers.kernels.base import HALF, ONE, TWO, ZERO, inlined, kernel, log


@inlined
def _product(out: np.ndarray, first: int, a: np.ndarray, b: np.ndarray, scores: bool) -> None:
    """`a b` for each row from `first` on, or its sum."""
    if scores:
        rest = out[first:]
        for r in range(len(a)):
            rest[r] = a[r] * b[r]
    else:
        total = ZERO
        for r in range(len(a)):
            total += a[r] * b[r]
        out[0] = total


@kernel
def predict(weight: np.ndarray, s: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, ...]:
    """The scaled prediction errors. `known`, `(n,)`, is 1 where a row has all its lags, else 0."""
    lags = weight.shape[1] - 3
    n = s.shape[1]
    y = s.copy()
    for i in range(len(s)):
        si = s[i]
        yi = y[i]
        for j in range(1, min(lags + 1, n)):
            phi = weight[i, j - 1]
            later = yi[j:]
            for r in range(n - j):
                later[r] -= phi * si[r]
        c = weight[i, -3]
        rate = np.exp(-weight[i, -2])
        first_rate = np.exp(-weight[i, -1])
        for r in range(n):
            yi[r] = (yi[r] - c) * rate * known[r] + si[r] * first_rate * (ONE - known[r])
    return (y,)


@kernel
def predict_backward(
    weight: np.ndarray, s: np.ndarray, known: np.ndarray, y: np.ndarray, g: np.ndarray, scores: bool
) -> tuple[np.ndarray, ...]:
    """With `hₜ = −gₜ / σ` where row `t` is predicted, and 0 elsewhere:

    ∂L/∂φⱼ = hₜ sₜ₋ⱼ      ∂L/∂c = hₜ      ∂L/∂log σ = 1 − gₜ yₜ      ∂L/∂sₜ = gₜ / σ + Σⱼ φⱼ hₜ₊ⱼ
    """
    lags = weight.shape[1] - 3
    n = s.shape[1]
    by_s = np.empty_like(s)
    unknown = np.empty(n, np.float32)
    by_weight = np.zeros((len(s), lags + 3, n if scores else 1), np.float32)
    h = np.empty(n, np.float32)
    by_scale = np.empty(n, np.float32)
    for i in range(len(s)):
        gi = g[i]
        yi = y[i]
        back = by_s[i]
        out = by_weight[i]
        rate = np.exp(-weight[i, -2])
        first_rate = np.exp(-weight[i, -1])
        for r in range(n):
            unknown[r] = ONE - known[r]
            by_scale[r] = ONE - gi[r] * yi[r]
        for r in range(n):
            h[r] = -gi[r] * rate * known[r]
            back[r] = gi[r] * first_rate * unknown[r] - h[r]
        for j in range(1, min(lags + 1, n)):
            phi = weight[i, j - 1]
            later = h[j:]
            for r in range(n - j):
                back[r] += phi * later[r]
            _product(out[j - 1], j, later, s[i], scores)
        _product(out[-3], 0, h, known, scores)
        _product(out[-2], 0, by_scale, known, scores)
        _product(out[-1], 0, by_scale, unknown, scores)
    return by_s, by_weight


@kernel
def rescale(weight: np.ndarray, e: np.ndarray, rates: np.ndarray) -> tuple[np.ndarray, ...]:
    """`y`, `log y′` summed over the sources, `y′`, and the running means `(sources, memories, n)`.

    `rates`, `(memories, n)`, holds each mean's `β`, which is 1 at the start of a segment.
    """
    (k, n) = e.shape
    memories = len(rates)
    y = np.empty_like(e)
    slope = np.empty_like(e)
    logdet = np.zeros(n, np.float32)
    means = np.ones((k, memories, n), np.float32)
    for i in range(k):
        ei = e[i]
        mean = means[i]
        v = slope[i]
        yi = y[i]
        for r in range(1, n):
            square = ONE if rates[0, r] == ONE else ei[r - 1] * ei[r - 1]
            for m in range(memories):
                mean[m, r] = (ONE - rates[m, r]) * mean[m, r - 1] + rates[m, r] * square
        v[:] = np.exp(weight[i, 0])
        for m in range(memories):
            share = np.exp(weight[i, m + 1])
            for r in range(n):
                v[r] += share * mean[m, r]
        for r in range(n):
            logdet[r] -= HALF * log(v[r])
            v[r] = ONE / np.sqrt(v[r])
        for r in range(n):
            yi[r] = ei[r] * v[r]
    return y, logdet, slope, means


@kernel
def rescale_backward(
    weight: np.ndarray,
    e: np.ndarray,
    rates: np.ndarray,
    slope: np.ndarray,
    means: np.ndarray,
    g: np.ndarray,
    scores: bool,
) -> tuple[np.ndarray, ...]:
    """With `hₜ = ∂L/∂vₜ = (1 − gₜ yₜ) / 2vₜ`, and `Hₜ = hₜ + (1 − βₜ₊₁) Hₜ₊₁` for each memory:

    ∂L/∂log w₀ = w₀ hₜ      ∂L/∂log wₘ = wₘ hₜ Mₘₜ      ∂L/∂eₜ = gₜ / √vₜ + 2eₜ Σₘ wₘ βₜ₊₁ Hₜ₊₁
    """
    (k, n) = e.shape
    memories = len(rates)
    by_e = np.empty_like(e)
    ones = np.ones(n, np.float32)
    by_weight = np.empty((k, memories + 1, n if scores else 1), np.float32)
    h = np.empty(n, np.float32)
    later = np.empty(memories, np.float32)
    for i in range(k):
        ei = e[i]
        gi = g[i]
        si = slope[i]
        back = by_e[i]
        out = by_weight[i]
        for r in range(n):
            back[r] = gi[r] * si[r]
            h[r] = HALF * (ONE - gi[r] * ei[r] * si[r]) * si[r] * si[r]
        for m in range(memories + 1):
            _product(out[m], 0, h, means[i, m - 1] if m else ones, scores)
            share = np.exp(weight[i, m])
            for r in range(out.shape[1]):
                out[m, r] *= share
        for m in range(memories):
            later[m] = ZERO
        shares = np.exp(weight[i, 1:])
        for r in range(n - 1, 0, -1):
            total = ZERO
            for m in range(memories):
                gathered = later[m] + h[r]
                total += shares[m] * rates[m, r] * gathered
                later[m] = (ONE - rates[m, r]) * gathered
            if rates[0, r] != ONE:
                back[r - 1] += TWO * ei[r - 1] * total
    return by_e, by_weight
