"""Which source model the settings allow and the data calls for."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from nica_lightning.flow.sources.layers import MEMORIES, Labels, Prediction
from nica_lightning.layers.rows import Rows
from nica_lightning.registry import Spec
from nica_lightning.search import settings
from nica_lightning.search.linear import whitened

LAGS = 8
"""The order of each source's autoregression: room for a few peaks in its spectrum."""
_PREDICTED_SHARE = 0.5
"""Where gaps are many, the order is lowered until this share of the rows has all its lags."""
_LEAST_GAIN = 0.02
"""Nats a row that a part must promise to be worth its time."""
_DEVIATIONS = 6
"""How far above chance its evidence must be. Skewed statistics need more than the usual three."""
_CLIP = 4.0
"""In deviations. Beyond it a value counts no more, so that a few spikes are no evidence."""


@dataclass(frozen=True)
class Choices:
    """What the user left to the search.

    Attributes:
        prior: A registered prior, or `auto`.
        time: The order of the rows may be used.
        labels: The number of labels, or 0.
        dynamics: A plug-in's dynamics, which take the place of a spectrum and a variance.
        layer: A plug-in's layer, to be tried as a block.
        blurred: The rows are a VAE's latents, so their shapes are not quite the sources' own.
        plain: The search has ruled out a learned prior.
        eventful: Some source is at rest between rare, large events.
        roomy: The wider search is allowed, and the rows and the depth suffice for it.
    """

    prior: Spec
    time: bool
    labels: int
    dynamics: Spec | None = None
    layer: Spec | None = None
    blurred: bool = False
    plain: bool = False
    eventful: bool = False
    roomy: bool = True

    @property
    def free(self) -> bool:
        """Whether a learned prior may be tried."""
        return self.prior == "auto" and not self.plain

    def prior_for(self, dynamics: dict[str, Any] | None) -> Spec:
        """The prior to start with. Innovations may be Gaussian, which Student's t includes.

        It suits events too. Under Laplace they cost so much that blocks gain by squashing them.
        """
        student = {"class_path": "student_t", "init_args": {"df": None}}
        plain = student if dynamics or self.eventful else "laplace"
        return plain if self.prior == "auto" else self.prior

    def shown(self, s: Tensor, rows: Rows) -> dict[str, Any]:
        """Arguments for `SourceModel`: the parts that sources `s`, `(n, k)`, show."""
        parts: dict[str, Any] = {"labels": self.labels} if self.labels else {}
        if self.dynamics is not None:
            return parts | {"plugged": self.dynamics}
        lags = min(LAGS, int(rows.age.float().quantile(1 - _PREDICTED_SHARE)))
        if not (self.time and lags):
            return parts
        if self.labels:
            s = Labels(s.shape[1], self.labels).to(s).start(s, rows)
        if _autocorrelated(s, rows, lags):
            parts["lags"] = lags
            s = Prediction(s.shape[1], lags).to(s).start(s, rows)
        return parts | ({"variance": True} if _size_persists(s, rows) else {})

    def dynamics_for(self, s: Tensor, rows: Rows) -> dict[str, Any] | None:
        """As `shown`, for rough sources. Unmixing by spectra may yet reveal a changing variance."""
        parts = self.shown(s, rows)
        return parts | {"variance": True} if "lags" in parts else parts or None

    def continued(self, earlier: dict[str, Any]) -> dict[str, Any] | None:
        """The dynamics with which an `earlier` model goes on: its own, with today's labels."""
        timed = self.time or "plugged" in earlier
        parts = {name: value for name, value in earlier.items() if name != "labels" and timed}
        return parts | {"labels": self.labels} if self.labels else parts or None


def shows_order(rows: Rows) -> bool:
    """Whether any direction among the channels is autocorrelated, or its size persists."""
    some = rows.thinned(settings.START_ROWS, settings.WINDOW).cpu()
    return bool(Choices("auto", time=True, labels=0).shown(whitened(some.x)[0], some))


def is_sorted(x: Tensor) -> bool:
    """Whether a column of `x` never falls or never rises. That order is a sort's, not time's."""
    steps = x.diff(dim=0)
    return bool(((steps >= 0).all(0) | (steps <= 0).all(0)).any())


def _autocorrelated(s: Tensor, rows: Rows, lags: int) -> bool:
    """The portmanteau test on uncorrelated sources, whose statistic no rotation changes."""
    z = _standard(_standard(s).clamp(-_CLIP, _CLIP))
    pairs = [(rows.age[lag:] >= lag).to(z)[:, None] for lag in range(1, lags + 1)]
    sums = [(z[-len(m) :] * m).T @ z[: len(m)] / m.sum().sqrt() for m in pairs]
    own = torch.stack([matrix.diagonal() for matrix in sums])
    # One slow source among many is lost in the k² terms, but stands out on the diagonal.
    return _beyond_chance(torch.stack(sums), len(z)) or _beyond_chance(own, len(z))


def _size_persists(e: Tensor, rows: Rows) -> bool:
    """Whether each source's size is correlated with its mean size just before."""
    size = _standard(_standard(e).abs().clamp_max(_CLIP))
    span = MEMORIES[0]
    totals = size.double().cumsum(0) - size
    count = torch.arange(len(e))
    before = (totals - totals[count - rows.age.clamp_max(span)]).to(e)
    return _beyond_chance((size * _standard(before)).sum(0) / math.sqrt(len(e)), len(e))


def _beyond_chance(statistics: Tensor, n: int) -> bool:
    """For correlations times `√n`, which are standard normal by chance. Each gains `r² / 2`."""
    terms = statistics.numel()
    excess = float(statistics.square().sum()) - terms
    return excess > max(_DEVIATIONS * math.sqrt(2 * terms), 2 * n * _LEAST_GAIN)


def _standard(x: Tensor) -> Tensor:
    x = x - x.mean(0)
    return x / x.square().mean(0).sqrt().clamp_min(1e-12)
