"""Which sources depend on others, and which of those belong together."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.ndimage import uniform_filter1d

from nica_lightning.metrics.adequacy import DEVIATIONS, MOST_SOURCES
from nica_lightning.metrics.evidence import autoregression, joined
from nica_lightning.metrics.independence import (
    negentropy,
    normal_scores,
    pair_correlations,
    predictability,
    rank_polynomials,
    rolled,
    standardised,
)
from nica_lightning.metrics.mcc import correlations
from nica_lightning.search.dependence import residual_dependence
from nica_lightning.training.baselines import gaussianised_fastica
from nica_lightning.trust.sample import Sample, given_labels

VALUE_LIMIT = 0.1
"""The most that other sources may predict of one's value, as a correlation."""
SIZE_LIMIT = 0.3
"""The same for its size. That is more, since real sources are often calm or agitated together."""
WIDEST_VALUE_LIMIT = 0.25
"""The most that `VALUE_LIMIT` grows to, for two reasons.

Between its bursts a sparse time series is almost silent, so a leak too small to matter sets its
ranks. And the channels' noise moves several sources at once, which ties even right ones.
"""
JOINT_LIMIT = 0.005
"""In nats a row, the most that a source may share with any one or two others: what a correlation
of `VALUE_LIMIT` costs. It counts only for rows without an order, whose chance level is known."""
CHART_LIMIT = 0.3
"""The `VALUE_LIMIT` of a chart. It is a coarse map, and one that is right at 0.98 leaves about
this. A wrong one is forced to fill its box too, and shows in the halves instead."""
_MARGIN = 2.0
"""Standard errors by which a source must stay under `JOINT_LIMIT`, in a flow that has failed."""
_LAPLACE_NEGENTROPY, _LASTING = 0.08, 0.5
"""A source comes in bursts if it is sparser than a Laplace one, and has this autocorrelation."""
SLOW_LIMIT = 0.43
"""Slow sources correlate by chance. Past √(1 − 0.9²), less than 0.9 of one is its own."""
ORTHOGONAL_LIMIT = 0.05
"""The `VALUE_LIMIT` of an OCT flow, which can bend a wrong answer into near independence."""
LINK = 0.2
"""The nonlinear correlation from which two sources that fail alone are tried as a group."""
CONFIRMED = 0.96
"""The correlation from which a second method confirms a source. That one errs too."""
SHARED_SIZE = 0.1
"""From this correlation of their sizes, two sources may be Gaussians with one random scale."""
_LOCAL_ROWS = 101
"""The rows over which a source's changing scale is averaged: enough to know it to 10%."""


@dataclass
class Ties:
    """For each source, how well others predict its value and its size, and whether that is much."""

    value: np.ndarray
    value_limit: np.ndarray
    size: np.ndarray
    joint: np.ndarray
    tied: np.ndarray

    def figure(self, i: int) -> str:
        """What ties source `i`, beside the limit that it passes."""
        if self.value[i] > self.value_limit[i]:
            return f"which predict its value at {self.value[i]:.2f}, over {self.value_limit[i]:.2f}"
        if self.size[i] > SIZE_LIMIT:
            return f"which predict its size at {self.size[i]:.2f}, over {SIZE_LIMIT:.2f}"
        if self.joint[i]:
            return f"with pairs of which it may share {self.joint[i]:.3f} nats a row"
        return f"which predict its slow course at over {SLOW_LIMIT}"


Mixing = Literal["linear", "orthogonal", "chart", "failed", "other"]
"""What a model takes the mixing for: `orthogonal` is an OCT, and a `chart` has limits.

`failed` is a nonlinear flow without noise, whose own check has found its sources dependent.
"""


class Independence:
    """Measures the independence that a model with these `dynamics` claims for its `sources`.

    A model with spectra claims it for their prediction errors. Its sources may be slow, and then
    correlate by chance, so their linear ties count only past `SLOW_LIMIT`. Changing variances
    coincide by chance too, so sizes are then taken relative to each source's local scale.
    """

    def __init__(
        self,
        sources: np.ndarray,
        sample: Sample,
        dynamics: Collection[str],
        clarity: np.ndarray,
        mixing: Mixing = "linear",
    ) -> None:
        self.failed = mixing == "failed"
        self.values = given_labels(joined(sample.compared(sources)), sample.labels)
        self.errors = self.steadied = None
        self.unordered = not dynamics and sample.columns is not None
        limit = np.full(sources.shape[1], VALUE_LIMIT)
        if sample.histories.shape[-1] > 1:
            now, before = (sources[joined(sample.histories)[:, lag]] for lag in (0, 1))
            lasting = (standardised(now) * standardised(before)).mean(0) > _LASTING
            self.unordered &= not lasting.any()
            sparseness = np.sqrt(negentropy(self.values) / _LAPLACE_NEGENTROPY)
            limit[lasting] *= sparseness.clip(1)[lasting]
        if "spectrum" in dynamics:
            errors = autoregression(sources, joined(sample.histories))[2]
            self.errors = given_labels(errors, sample.labels)
        self.limit = np.sqrt(limit**2 + 1 - clarity**2).clip(max=WIDEST_VALUE_LIMIT)
        if mixing == "chart":
            self.limit[:] = CHART_LIMIT
        if "variance" in dynamics:
            scale = uniform_filter1d(np.abs(self.values), _LOCAL_ROWS, axis=0)
            self.steadied = self.values / np.maximum(scale, np.finfo(float).eps)

    def ties(self, allowed: np.ndarray | None = None, slack: float = 0.0) -> Ties:
        """Each source's ties to those that its row of `allowed` names, or else to all others."""
        raw, nonlinear, size = predictability(self.values, allowed)
        value = raw
        if self.errors is not None:
            value = np.maximum(nonlinear, predictability(self.errors, allowed)[0])
        if self.steadied is not None and size.max() > SIZE_LIMIT:
            size = np.minimum(size, predictability(self.steadied, allowed)[2])
        limit = self.limit + slack
        joint = self._joint() if self.unordered and allowed is None else np.zeros(len(value))
        tied = (value > limit) | (size > SIZE_LIMIT) | (raw > SLOW_LIMIT) | (joint > 0)
        return Ties(value, limit, size, joint, tied)

    def _joint(self) -> np.ndarray:
        """The nats that each source shares with the others, where that is too much; else 0.

        A twist of the sources leaves each one's mean and size nearly unpredictable, but shows here.
        A nonlinear flow can hide most of a twist. So once its sources are known to be dependent,
        the burden of proof turns, and each must be shown to share little.
        """
        values = torch.from_numpy(self.values)
        k = values.shape[1]
        found = np.zeros(k)
        for i in range(k if 1 < k <= MOST_SOURCES else 0):
            nats, deviations = residual_dependence(values[:, np.arange(k) != i], values[:, [i]])
            limit = JOINT_LIMIT * (self.limit[i] / VALUE_LIMIT) ** 2
            if self.failed:
                nats += _MARGIN * nats / deviations
            if nats > limit and (self.failed or deviations > DEVIATIONS):
                found[i] = nats
        return found

    def across(self, inside: np.ndarray) -> str | None:
        """What ties the group `inside` to the rest, in either direction; None if nothing does."""
        # Every member is tested, so each is allowed two standard errors.
        ties = self.ties(inside != inside[:, None], _by_chance(self.values) / 2)
        if (inward := ties.tied & inside).any():
            return ties.figure(int(inward.argmax()))
        if (outward := ties.value[~inside].max()) > LINK:
            return f"one of which it predicts at {outward:.2f}, over {LINK:.2f}"
        return None

    def contradicts_orthogonality(self, ties: Ties) -> bool:
        """Whether any source is tied. An OCT is identified as a whole, or not at all."""
        return bool(ties.value.max() > max(ORTHOGONAL_LIMIT, _by_chance(self.values)))

    def shared_sizes(self) -> np.ndarray:
        """`(k, k)`: the pairs whose sizes rise and fall together, each once."""
        sizes = standardised(np.abs(normal_scores(self.values)))
        return np.triu(sizes.T @ sizes / len(sizes) > max(SHARED_SIZE, _by_chance(sizes)), 1)

    def groups(self, failing: np.ndarray, inseparable: np.ndarray) -> list[np.ndarray]:
        """Clusters of the `failing` sources as `(k,)` masks, but for one that holds all sources.

        Two clusters join while their members' mean link is over its limit. One link would be too
        little: it would chain a foetus's heart to the mother's. The `(k, k)` `inseparable` pairs
        count as twice that limit.
        """
        among = np.flatnonzero(failing)
        if len(among) < 2:
            return []
        links = _links(self.values[:, among], LINK if self.errors is None else SLOW_LIMIT)
        if self.errors is not None:
            links = np.maximum(links, _links(self.errors[:, among], LINK))
        links = np.maximum(links, 2.0 * inseparable[np.ix_(among, among)])
        top = links.max() + 1
        tree = linkage(top - links[np.triu_indices(len(among), 1)], "average")
        numbers = np.zeros(len(failing), dtype=int)
        numbers[among] = fcluster(tree, top - 1, "distance")
        masks = [numbers == number for number in dict.fromkeys(numbers[among])]
        return [mask for mask in masks if 1 < mask.sum() < len(mask)]


def explained_by_distortion(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """`(k,)`: which of a linear model's `(n, k)` sources are right although they are tied.

    Mildly distorted channels tie even a linear model's good sources. Gaussianise + FastICA undoes
    such distortions, so it confirms a source if it finds the same one with only weak ties.
    """
    other = gaussianised_fastica(columns)
    value, _, size = predictability(other)
    weak = (value < LINK) & (size < SIZE_LIMIT)
    return (np.abs(correlations(values, other))[weak] > CONFIRMED).any(0)


def _links(values: np.ndarray, least: float) -> np.ndarray:
    """`(k, k)` nonlinear correlations, over the larger of `least` and what chance gives.

    Rolling the sources apart in time shows what autocorrelation alone gives.
    """
    features = rank_polynomials(values)
    shifts = np.arange(len(features)) * len(values) // len(features)
    apart = rolled(features, shifts)
    found, chance = (
        np.linalg.norm(pair_correlations(each), 2, axis=(2, 3)) for each in (features, apart)
    )
    return found / max(least, _by_chance(values), np.triu(chance, 1).max())


def _by_chance(values: np.ndarray) -> float:
    """Four standard errors of a correlation over these rows."""
    return 4 / np.sqrt(len(values))
