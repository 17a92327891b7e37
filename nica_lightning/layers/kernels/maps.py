"""A learned map's passes. Arrays are `(channels, n)`, and `weight` is as in `LearnedMap`.

With `uⱼ = bⱼ(x − cⱼ)`, `tⱼ = tanh uⱼ` and `qⱼ = 1 − tⱼ²`:

    y  = a₀x + Σⱼ aⱼ tⱼ + d
    y′ = a₀  + Σⱼ aⱼ bⱼ qⱼ
"""

import numpy as np

from nica_lightning.layers.kernels.base import ONE, TWO, ZERO, inlined, kernel, log, tanh


@kernel
def forward(weight: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, ...]:
    """`y`, `y′`, and `log y′` summed over the channels."""
    (channels, n) = x.shape
    terms = weight.shape[1] // 3
    y = np.empty_like(x)
    slope = np.empty_like(x)
    logdet = np.zeros(n, np.float32)
    for i in range(channels):
        w = weight[i]
        xi = x[i]
        yi = y[i]
        si = slope[i]
        a0 = np.exp(w[0])
        d = w[-1]
        for r in range(n):
            yi[r] = a0 * xi[r] + d
            si[r] = a0
        for j in range(1, terms + 1):
            a = np.exp(w[j])
            b = np.exp(w[j + terms])
            c = w[j + 2 * terms]
            for r in range(n):
                t = tanh(b * (xi[r] - c))
                yi[r] += a * t
                si[r] += a * b * (ONE - t * t)
        for r in range(n):
            logdet[r] += log(si[r])
    return y, slope, logdet


@inlined
def _term(x: np.float32, g: np.float32, h: np.float32, b: np.float32, c: np.float32) -> tuple:
    """One row's derivatives by `log aⱼ`, `log bⱼ` and `−cⱼ`, each divided by `aⱼ`."""
    u = b * (x - c)
    t = tanh(u)
    q = ONE - t * t
    by_u = q * (g - TWO * b * h * t)
    by_slope = b * h * q
    return g * t + by_slope, by_u * u + by_slope, b * by_u


@kernel
def backward(
    weight: np.ndarray, x: np.ndarray, slope: np.ndarray, g: np.ndarray, scores: bool
) -> tuple[np.ndarray, ...]:
    """The gradients of `L = g y − log y′` by `x` and by the weight, `(channels, p, n or 1)`.

    With `h = −1 / y′`, and since `dq/du = −2tq`:

        ∂L/∂uⱼ     = aⱼ qⱼ (g − 2 bⱼ h tⱼ)
        ∂L/∂log a₀ = a₀ (g x + h)              ∂L/∂d  = g
        ∂L/∂log aⱼ = aⱼ (g tⱼ + bⱼ h qⱼ)       ∂L/∂cⱼ = −bⱼ ∂L/∂uⱼ
        ∂L/∂log bⱼ = uⱼ ∂L/∂uⱼ + aⱼ bⱼ h qⱼ    ∂L/∂x  = a₀ g − Σⱼ ∂L/∂cⱼ
    """
    (channels, n) = x.shape
    terms = weight.shape[1] // 3
    by_x = np.empty_like(x)
    h = np.empty(n, np.float32)
    by_weight = np.empty((channels, weight.shape[1], n if scores else 1), np.float32)
    for i in range(channels):
        w = weight[i]
        xi = x[i]
        gi = g[i]
        si = slope[i]
        out = by_weight[i]
        back = by_x[i]
        a0 = np.exp(w[0])
        by_a0 = ZERO
        by_d = ZERO
        for r in range(n):
            h[r] = -ONE / si[r]
            back[r] = a0 * gi[r]
            by_a0 += gi[r] * xi[r] + h[r]
            by_d += gi[r]
        out[0, 0] = a0 * by_a0
        out[-1, 0] = by_d
        for r in range(n if scores else 0):
            out[0, r] = a0 * (gi[r] * xi[r] + h[r])
            out[-1, r] = gi[r]
        for j in range(1, terms + 1):
            a = np.exp(w[j])
            b = np.exp(w[j + terms])
            c = w[j + 2 * terms]
            out_a = out[j]
            out_b = out[j + terms]
            out_c = out[j + 2 * terms]
            if scores:
                for r in range(n):
                    da, db, dc = _term(xi[r], gi[r], h[r], b, c)
                    out_a[r] = a * da
                    out_b[r] = a * db
                    out_c[r] = -a * dc
                for r in range(n):
                    back[r] -= out_c[r]
                continue
            by_a = ZERO
            by_b = ZERO
            by_c = ZERO
            for r in range(n):
                da, db, dc = _term(xi[r], gi[r], h[r], b, c)
                by_a = by_a + da
                by_b = by_b + db
                by_c = by_c + dc
                back[r] += a * dc
            out_a[0] = a * by_a
            out_b[0] = a * by_b
            out_c[0] = -a * by_c
    return by_x, by_weight
