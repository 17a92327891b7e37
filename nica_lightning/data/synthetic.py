"""Generated mixtures with known sources."""

from typing import Literal

import numpy as np

from nica_lightning import registry
from nica_lightning._support.errors import require
from nica_lightning._support.randomness import drawing, seeded
from nica_lightning.data.analytic import ANALYTIC
from nica_lightning.data.base import DataModule
from nica_lightning.data.mixings import check_layers, mix
from nica_lightning.data.processes import PROCESSES, segment_of_each_row
from nica_lightning.observations import Observations
from nica_lightning.registry import Spec

_MOST_VALUES = 500_000_000


class Synthetic(DataModule):
    """Independent sources, mixed by layers of a random matrix and a per-channel distortion.

    Args:
        mixing: One letter a layer, first layer first: `A` and `B` are the paper's mixtures, `C`
            is cubic, `E` exponential, `S` an inverse hyperbolic sine, `R` a leaky ReLU, and
            `L` linear. Or a mixing of another form, by its name: `coupling`, `coupling_twice`,
            `ode`, `ode_twice`, `products`, `swirl`, `swirl_2` or `arm`.
        n_sources: The number of sources.
        n_samples: The number of rows.
        prior: The sources' distribution or, with `dynamics`, that of their innovations.
        n_channels: The number of columns, if there are more than sources.
        noise: Gaussian noise, as a share of each column's deviation.
        seed: Chooses the data set.
        batch_size: Rows per optimiser step over all devices together.
        holdout: Keep 15% of the rows for validation and 10% for testing.
        dynamics: How a source's rows depend on each other: `oscillators` have distinct spectra,
            `autoregressive` sources share one, and `segments` change their variance 20 times.
        shuffle: Put the rows in random order.
        labelled: With `segments`, give the model each row's segment as its label.
    """

    def __init__(
        self,
        mixing: str = "A",
        n_sources: int = 5,
        n_samples: int = 10_000,
        prior: Spec = "laplace",
        n_channels: int | None = None,
        noise: float = 0.0,
        seed: int = 0,
        batch_size: int = 256,
        holdout: bool = True,
        dynamics: Literal["none", "oscillators", "autoregressive", "segments"] = "none",
        shuffle: bool = False,
        labelled: bool = False,
    ) -> None:
        super().__init__(batch_size, holdout)
        is_named = mixing.lower() in ANALYTIC
        self.mixing = mixing.lower() if is_named else check_layers(mixing)
        self.prior = prior
        self.noise = noise
        self.seed = seed
        self.shape = (n_samples, n_sources)
        self.n_channels = n_channels or n_sources
        self.dynamics = dynamics
        self.shuffle = shuffle
        self.labelled = labelled
        kinds = ["none", *PROCESSES]
        require(
            dynamics in kinds, f"Unknown dynamics '{dynamics}'. Choose from: {', '.join(kinds)}."
        )
        require(dynamics == "segments" or not labelled, "Labels need --data.dynamics segments.")
        require(n_sources > 0 and n_samples > 1, "Ask for at least one source and two samples.")
        require(self.n_channels >= n_sources, "n_channels must be at least n_sources.")
        require(
            not is_named or (n_channels is None and n_sources > 1),
            f"The mixing {mixing} needs two sources or more, and sets n_channels itself.",
        )
        require(noise >= 0 and seed >= 0, "noise and seed must be 0 or more.")
        require(
            max(n_samples, self.n_channels) * self.n_channels <= _MOST_VALUES,
            f"The limit is {_MOST_VALUES:,} values. Ask for fewer samples or channels.",
        )

    def read(self) -> Observations:
        with seeded(self.seed), drawing():
            sources = registry.build("priors", self.prior).sample(self.shape).double().numpy()
        rng = np.random.default_rng(self.seed)
        if self.dynamics in PROCESSES:
            sources = PROCESSES[self.dynamics](sources, rng)
        if self.mixing in ANALYTIC:
            x = ANALYTIC[self.mixing]((sources - sources.mean(0)) / sources.std(0), rng)
        else:
            x = mix(sources, self.mixing, rng, self.n_channels)
        if self.noise:
            x = x + self.noise * x.std(0) * rng.standard_normal(x.shape)
        order = rng.permutation(len(x)) if self.shuffle else slice(None)
        condition = segment_of_each_row(len(x))[order] if self.labelled else None
        return Observations(x[order], sources=sources[order], condition=condition)
