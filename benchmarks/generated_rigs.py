"""Generated rigs: two or three settings between limits, read by curved and noisy sensors."""

import numpy as np
from sklearn.preprocessing import scale


def settings(rng, k, on_grid):
    rows = int(rng.integers(700, 2500))
    if not on_grid:
        return rng.uniform(-1, 1, (rows, k))
    axes = [np.linspace(-1, 1, round(rows ** (1 / k) * f)) for f in rng.uniform(0.75, 1.3, k)]
    return rng.permutation(np.stack(np.meshgrid(*axes), -1).reshape(-1, k))


def arm(s, rng):
    """The ends of a planar arm's links, and its tip's distance from two posts."""
    k = s.shape[1]
    angles = np.cumsum(s * rng.uniform(0.8, 2.2, k) + rng.uniform(-0.5, 0.5, k), axis=1)
    ends = np.cumsum(rng.uniform(0.6, 1.2, k) * np.exp(1j * angles), axis=1)
    posts = 2 * (rng.normal(size=2) + 1j * rng.normal(size=2))
    return np.c_[ends.real, ends.imag, np.abs(ends[:, -1:] - posts)]


def beacons(s, rng):
    """The strength of each of 6 to 13 beacons, in logarithmic units."""
    k = s.shape[1]
    places = rng.uniform(-1.5, 1.5, (rng.integers(6, 14), k))
    return -np.log(np.square((s * rng.uniform(0.6, 1.4, k))[:, None] - places).sum(2) + 0.1)


def dipole(s, rng):
    """The field of a magnet above a board of twelve three-axis sensors."""
    k = s.shape[1]
    magnet = np.tile([0.0, 0.0, 1.0], (len(s), 1))
    magnet[:, :k] += s * rng.uniform(0.6, 1.2, k) * [1, 1, 0.4][:k]
    r = np.c_[rng.uniform(-1.3, 1.3, (12, 2)), np.zeros(12)] - magnet[:, None]
    distance = np.linalg.norm(r, axis=2, keepdims=True)
    moment = rng.normal(size=3)
    field = (3 * r * (r @ moment)[..., None] / distance**2 - moment) / distance**3
    return field.reshape(len(s), -1)


def rig(sensors, k, on_grid, seed):
    """The readings and the settings. Noise is 0.5% to 6% of a channel, and correlated."""
    rng = np.random.default_rng([seed, k, on_grid])
    s = settings(rng, k, on_grid)
    x = scale(sensors(s, rng))
    m = x.shape[1]
    noise = rng.normal(size=x.shape) @ (np.eye(m) + rng.normal(size=(m, m)) / np.sqrt(m))
    return x + 10 ** rng.uniform(-2.3, -1.2) * noise, s
