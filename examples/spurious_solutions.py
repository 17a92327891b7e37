"""Five ways to change the sources without changing the data's distribution.

If `x = f(s)` and a map `m` keeps the distribution of `s`, then `f ∘ m⁻¹` explains the data as well
as `f` does, with the sources `m(s)`. No amount of data tells the two apart; only a limit on the
function class can. The constructions follow Buchholz, Besserve and Schölkopf (2022).

Each function takes `(n, 2)` true sources and returns spurious ones. Run
`python examples/spurious_solutions.py [FIGURE.png]` to score and draw them.
"""

import sys

import numpy as np
import torch
import zuko
from matplotlib.figure import Figure
from scipy import stats
from scipy.integrate import solve_ivp

from nica_lightning.metrics.mcc import mcc


def rotate(points, angle):
    """Turn each row about the origin, by one angle or by its own."""
    z = (points[:, 0] + 1j * points[:, 1]) * np.exp(1j * angle)
    return np.column_stack([z.real, z.imag])


def rotated_gaussian(s, angle=np.pi / 4):
    """Make uniform sources Gaussian, rotate them, and make them uniform again (Fact 1)."""
    return stats.norm.cdf(rotate(stats.norm.ppf(s), angle))


def radius_dependent_rotation(s, turn=2 * np.pi):
    """Turn each circle inside the unit square by its own angle (Lemma 1).

    Circles map to themselves, so areas are kept. The angle fades to zero before the boundary:
    even knowing the mixing there would not identify it.
    """
    radius = np.linalg.norm(s - 0.5, axis=1)
    return rotate(s - 0.5, turn * np.clip(1 - (2 * radius) ** 2, 0, None) ** 2) + 0.5


def divergence_free_flow(s, time=120.0):
    """Move logistic sources along the field `(∂₂p, -∂₁p)` of their density `p` (Theorem 6).

    The field has no divergence and follows the level sets of `p`. Its flow keeps both volumes
    and `p`, so volume-preserving maps are not identifiable.
    """

    def field(_, flat):
        points = flat.reshape(-1, 2)
        gradient = -np.tanh(points / 2) * stats.logistic.pdf(points).prod(1, keepdims=True)
        return (gradient[:, ::-1] * [1, -1]).ravel()

    return solve_ivp(field, (0, time), s.ravel(), rtol=1e-8, atol=1e-8).y[:, -1].reshape(-1, 2)


def polar_mixing(s):
    """An OCT from the unit square to a standard normal: polar coordinates, rescaled."""
    radius = stats.rayleigh.ppf(s[:, 0])
    return rotate(np.column_stack([radius, 0 * radius]), 2 * np.pi * s[:, 1])


def polar_rotation(s, angle=2.0):
    """Mix by `polar_mixing`, and unmix by the inverse of a rotated copy of it (Proposition 1).

    Both are OCTs and both give the same data, because it is rotation invariant. In two
    dimensions the angular source is cut at another place; in more, the angles are also mixed.
    """
    x = rotate(polar_mixing(s), -angle)
    turns = np.arctan2(x[:, 1], x[:, 0]) / (2 * np.pi) % 1
    return np.column_stack([stats.rayleigh.cdf(np.linalg.norm(x, axis=1)), turns])


def darmois(s, steps=200):
    """Mix logistic sources by a shear, and unmix them by a fitted triangular flow.

    The flow learns `F(x₁)` and `F(x₂ | x₁)`, which are independent for any data. The
    first is a function of the mixture `x₁` alone, so it cannot be a source.
    """
    x = torch.tensor(s @ [[1, 0], [1, 1]] / 3, dtype=torch.float32)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        flow = zuko.flows.NSF(2, transforms=1, hidden_features=(32, 32))
        adam = torch.optim.Adam(flow.parameters(), lr=0.02)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(adam, steps)
        for _ in range(steps):
            adam.zero_grad()
            (-flow().log_prob(x[torch.randint(len(x), (512,))]).mean()).backward()
            adam.step()
            schedule.step()
    return stats.logistic.ppf(stats.norm.cdf(flow().transform(x).detach().double()))


# Each construction, with the distribution of the sources that it keeps.
CONSTRUCTIONS = {
    "Rotated Gaussian": (rotated_gaussian, stats.uniform),
    "Radius-dependent rotation": (radius_dependent_rotation, stats.uniform),
    "Divergence-free flow": (divergence_free_flow, stats.logistic),
    "Polar coordinates": (polar_rotation, stats.uniform),
    "Darmois": (darmois, stats.logistic),
}


def fit_to_distribution(s, distribution, bins=6):
    """The p-value of a χ² test that the columns are independent draws from `distribution`."""
    counts = np.histogram2d(*distribution.cdf(s).T, bins=bins, range=[(0, 1), (0, 1)])[0]
    return stats.chisquare(counts.ravel()).pvalue


def main(path="spurious_solutions.png"):
    figure = Figure(figsize=(12, 5), layout="constrained")
    columns = figure.subplots(2, len(CONSTRUCTIONS)).T
    for (name, (construct, distribution)), axes in zip(CONSTRUCTIONS.items(), columns, strict=True):
        s = distribution.rvs(size=(4000, 2), random_state=0)
        spurious = construct(s)
        print(
            f"{name:26} same distribution: p = {fit_to_distribution(spurious, distribution):.2f}"
            f"   MCC with the true sources: {mcc(spurious, s, 'spearman'):.2f}"
        )
        hue = np.arctan2(*(s - distribution.median()).T)
        for axis, points in zip(axes, (s, spurious), strict=True):
            axis.scatter(*points.T, c=hue, cmap="hsv", s=3, linewidths=0)
            axis.set(xticks=[], yticks=[], box_aspect=1)
        axes[0].set_title(name)
    columns[0, 0].set_ylabel("true sources")
    columns[0, 1].set_ylabel("spurious sources")
    figure.savefig(path, dpi=80)
    print(f"Wrote {path}")


if __name__ == "__main__":
    main(*sys.argv[1:2])
