"""Generated mixtures whose mixing is an orthogonal coordinate transform."""

import math
from typing import Literal, get_args

import numpy as np
import torch
from torch import Tensor

from nica_lightning._support.errors import require
from nica_lightning.data import geometric_mixings as mixings
from nica_lightning.data.base import DataModule
from nica_lightning.flow.contrast import jacobian
from nica_lightning.observations import Observations

Name = Literal["moebius", "polar", "conformal_pairs", "drift_polar", "drift_rotation"]
_MOST_SOURCES, _MOST_VALUES = 200, 100_000_000


class Geometric(DataModule):
    """Independent sources, mixed by a map whose Jacobian has orthogonal columns.

    Args:
        mixing: `moebius`, `polar` and `conformal_pairs` mix sources that are uniform on
            [-0.5, 0.5]. `drift_polar` and `drift_rotation` mix two standard normal sources.
        n_sources: The number of sources. The default is 5, or 2 for a drifting mixing.
        n_samples: The number of rows.
        time: How far a drifting mixing has moved, from 0 to 1.
        stretch: The scale of the first source in `drift_rotation`.
        seed: Chooses the data set.
        batch_size: Rows per optimiser step over all devices together.
        holdout: Keep 15% of the rows for validation and 10% for testing.
    """

    lends_test_rows = False
    """The paper's figures are of rows that no flow has been fitted to."""

    def __init__(
        self,
        mixing: Name = "moebius",
        n_sources: int | None = None,
        n_samples: int = 10_000,
        time: float = 0.0,
        stretch: float = 2.0,
        seed: int = 0,
        batch_size: int = 256,
        holdout: bool = True,
    ) -> None:
        super().__init__(batch_size, holdout)
        names = get_args(Name)
        require(mixing in names, f"Unknown mixing '{mixing}'. Choose from: {', '.join(names)}.")
        self.drifts = mixing.startswith("drift")
        d = (2 if self.drifts else 5) if n_sources is None else n_sources
        require(d == 2 or not self.drifts, f"{mixing} has 2 sources. Leave n_sources out.")
        require(2 <= d <= _MOST_SOURCES, f"n_sources must be from 2 to {_MOST_SOURCES}, not {d}.")
        most = _MOST_VALUES // d
        require(2 <= n_samples <= most, f"n_samples must be from 2 to {most:,}, not {n_samples}.")
        require(0 <= time <= 1, f"time must be from 0 to 1, not {time}.")
        require(self.drifts or not time, "time only moves drift_polar and drift_rotation.")
        require(0 < stretch < math.inf, f"stretch must be positive, not {stretch}.")
        require(seed >= 0, f"seed must be 0 or more, not {seed}.")
        self.shape = (n_samples, d)
        self.seed = seed
        if mixing == "drift_polar":
            self.mix = mixings.drift_polar(time)
        elif mixing == "drift_rotation":
            self.mix = mixings.drift_rotation(time, stretch)
        else:
            self.mix = getattr(mixings, mixing)(d, np.random.default_rng([seed, 0]))

    def read(self) -> Observations:
        rng = np.random.default_rng([self.seed, 1])
        s = rng.standard_normal(self.shape) if self.drifts else rng.uniform(-0.5, 0.5, self.shape)
        return Observations(self.mix(torch.from_numpy(s)).numpy(), sources=s)

    def truth(self, s: Tensor) -> tuple[Tensor, Tensor]:
        """The mixing's Jacobian `(n, d, d)` at sources `s`, and the data's log-density `(n,)`.

        Models use it for scores only.
        """
        mixing_jacobian = jacobian(self.mix, s.cpu().double()).to(s.device)
        log_prior = -(s.square() + math.log(2 * math.pi)).sum(1) / 2 if self.drifts else 0.0
        return mixing_jacobian, log_prior - torch.linalg.slogdet(mixing_jacobian).logabsdet
