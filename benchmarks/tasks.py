"""The mixtures on which the default flow is measured."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from scipy import signal
from scipy.io import wavfile

from nica_lightning.data.arrays import InMemory
from nica_lightning.data.mixings import mix
from nica_lightning.data.synthetic import Synthetic
from nica_lightning.observations import Observations

SOUNDS = Path(__file__).resolve().parents[2] / "shared" / "data" / "cocktail_sounds"


@dataclass
class Task:
    """`data(seed=...)` makes one data set. `n_components` is all that a method is told."""

    data: object
    sets: int = 5
    n_components: int | None = None


def layers(mixing, k, prior="laplace"):
    """One layer has the paper's sizes; deep mixtures have 10,000 rows."""
    rows = 5_000 if k > 10 else 10_000
    return Task(partial(Synthetic, mixing, k, rows, prior))


def waves(seed):
    """scikit-learn's example of blind source separation, with a random matrix."""
    rng, t = np.random.default_rng(seed), np.linspace(0, 8, 2000)
    s = np.c_[np.sin(2 * t), np.sign(np.sin(3 * t)), signal.sawtooth(2 * np.pi * t)]
    s += 0.2 * rng.standard_normal(s.shape)
    s /= s.std(0)
    return InMemory(Observations(mix(s, "L", rng), sources=s))


def sounds(seed):
    """Three recordings, given a Laplace source's variance, through Mixture A."""
    s = np.stack([wavfile.read(path)[1] for path in sorted(SOUNDS.glob("*.wav"))], 1).astype(float)
    s = (s - s.mean(0)) / s.std(0) * np.sqrt(2)
    return InMemory(Observations(mix(s, "A", np.random.default_rng(seed)), sources=s))


TASKS = {
    **{f"{mixing}, k = {k}": layers(mixing, k) for mixing in "AB" for k in (5, 10, 15, 25)},
    **{f"{mixing}, k = {k}": layers(mixing, k) for mixing in ("AA", "BB") for k in (5, 10)},
    **{f"{mixing}, k = 5": layers(mixing, 5) for mixing in ("AAA", "BBB")},
    **{
        f"A, k = 15, {prior}": layers("A", 15, prior)
        for prior in ("laplace_mixture", "gamma", "triangular")
    },
    **{f"{mixing}, k = 5": layers(mixing, 5) for mixing in ("C", "E", "S", "SC")},
    "waves, linear": Task(waves),
    "5 sources in 20 noisy channels": Task(
        partial(Synthetic, "A", 5, n_channels=20, noise=0.02), n_components=5
    ),
    "A, k = 100": Task(partial(Synthetic, "A", 100, 20_000), sets=1),
}
if SOUNDS.is_dir():
    TASKS["three recordings, A"] = Task(sounds)
