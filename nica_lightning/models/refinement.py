"""A VAE's second step: a flow on the directions of its latent space that carry information."""

from collections.abc import Callable
from copy import deepcopy
from typing import NamedTuple

import numpy as np
import torch
from scipy.linalg import eigh
from scipy.stats import ortho_group

from nica_lightning._support.errors import warn
from nica_lightning._support.randomness import drawing
from nica_lightning.data.arrays import InMemory
from nica_lightning.fitted.flow import FittedFlow
from nica_lightning.fitted.vae.refinement import Refinement
from nica_lightning.fitted.vae.unfolding import Unfolding
from nica_lightning.models.flow import Flow
from nica_lightning.observations import Observations, thinned
from nica_lightning.registry import Spec
from nica_lightning.search.linear import whitened
from nica_lightning.search.surfaces.preparation import ROWS_PER_SOURCE

_MOST_NONLINEAR, _NONLINEAR_DEPTH = 10, 4
"""By default the flow may be this deep for at most so many directions. A few latents are factors
that the encoder has bent; dozens describe dependent parts, which a deep flow would only blur."""
_STARTS = 8
"""For a deep flow on so few directions. About half of its fits end with two sources still mixed,
at a slightly lower likelihood."""
_MOST_NONLINEAR_ROWS = 10_000
"""A bound on the time of those starts."""
_FAINT = 10
"""A direction whose ratio of signal to noise is below this, and this many times below the one
before, mostly corrects the others. It is nearly a function of them, which misleads a flow."""
_KINK_PRICE = 0.01
"""Nats for each source by which a kinked prior may fit worse than a smooth one. Imitating a smooth
density costs it about a third of that."""


class Subspace(NamedTuple):
    """Latents `z` become `(z − centre) @ axes`. The first `unmixed` columns go to the flow."""

    centre: np.ndarray
    axes: np.ndarray
    unmixed: int


def informative_subspace(
    latents: np.ndarray,
    noise: np.ndarray,
    most: int,
    effects: Callable[[], np.ndarray] | None = None,
) -> Subspace:
    """At `most` so many of the `informative_axes`, down to the first that is faint.

    Where there are more, `effects` chooses among them. It gives the `(k, features)` covariances of
    the latents with what matters, and the directions that explain most of that come first.
    """
    centre = latents.mean(0)
    (axes, active) = informative_axes(latents, noise)
    ratios = ((latents @ axes).var(0) / (noise @ axes**2))[:active]
    faint = np.flatnonzero(ratios[2:] < np.minimum(ratios[1:-1] / _FAINT, _FAINT))
    active = 2 + int(faint[0]) if len(faint) else active
    if effects is not None and active > most:
        changes = axes[:, :active].T @ effects()
        axes[:, :active] = axes[:, :active] @ eigh(changes @ changes.T)[1][:, ::-1]
    return Subspace(centre, axes, min(active, most))


def given_subspace(latents: np.ndarray, noise: np.ndarray, given: int) -> Subspace:
    """The first `given` latents as they are, and what they leave unexplained of the others.

    The others are `z = A s + r` by least squares, and `r` is kept. So a change in a source `s`
    carries along whatever the free latents had duplicated of it.
    """
    centre = latents.mean(0)
    s, z = np.hsplit(latents - centre, [given])
    slopes = np.linalg.lstsq(s, z, rcond=None)[0]
    turn = informative_axes(z - s @ slopes, noise[given:])[0]
    axes = np.block([[np.eye(given), -slopes @ turn], [np.zeros_like(slopes.T), turn]])
    return Subspace(centre, axes, given)


def unmixed(
    views: np.ndarray,
    subspace: Subspace,
    *,
    prior: Spec = "auto",
    max_depth: int | None = None,
    unfolding: Unfolding | None = None,
    flaw: Callable[[Refinement], float] | None = None,
) -> Refinement | None:
    """Unmix the `subspace` of latents `(images, views, k)`, or its `unfolding`.

    Of several starts, the one with the least `flaw` is kept, or else the most likely. If `auto`
    chooses a smooth prior, a kinked one is fitted too, and kept unless it is clearly worse.
    """
    centre, axes, active = subspace
    if active < 2:
        warn("Fewer than two latents are in use. Train for longer, or lower --model.kl_weight.")
        return None
    if active > most_sources(images := len(views)):
        warn(f"{images} images are too few to unmix {active} latents, so they stay as trained.")
        return None
    if max_depth is None:
        max_depth = _NONLINEAR_DEPTH if active <= _MOST_NONLINEAR else 0
    if max_depth:
        views = thinned(views, _MOST_NONLINEAR_ROWS // views.shape[1])
    # An image stays next to its mirror image, so that the flow holds out both or neither.
    latents = torch.tensor(views.reshape(-1, views.shape[-1]))

    def trial(axes: np.ndarray, prior: Spec, max_depth: int) -> _Trial:
        u = (latents - torch.tensor(centre)) @ torch.tensor(axes)
        u = unfolding(u) if unfolding else u
        rows = u[:, :active].numpy()
        flow = _solved(rows, prior, max_depth)
        with drawing():
            found = Refinement(torch.tensor(centre), torch.tensor(axes), u.std(0), flow, unfolding)
        loss = flaw(found) if flaw else -float(flow.in_chunks(flow.log_prob, rows).mean())
        return _Trial(loss - _KINK_PRICE * active * bool(flow.density.prior.kinks), found)

    if not unfolding:
        axes = axes.copy()
        to_white = whitened(latents @ torch.tensor(axes[:, :active]))[1][:, :-1]
        axes[:, :active] = axes[:, :active] @ to_white.numpy()
    trials = [trial(axes, prior, max_depth)]
    if max_depth and active <= _MOST_NONLINEAR and (flaw or trials[0].found.flow.density.depth):
        for seed in range(1, _STARTS):
            turned = axes.copy()
            turned[:, :active] = axes[:, :active] @ ortho_group.rvs(active, random_state=seed)
            trials.append(trial(turned, prior, max_depth))
    best = min(trials, key=lambda each: each.loss).found
    if prior == "auto" and not (unfolding or best.flow.density.prior.kinks):
        trials.append(trial(best.axes.numpy(), "learned_kinked", best.flow.density.depth))
    return min(trials, key=lambda each: each.loss).found


def continued(latents: np.ndarray, earlier: Refinement, max_depth: int | None) -> Refinement:
    """`earlier`, with its flow moved to these `(n, k)` latents."""
    u = earlier.inputs(torch.tensor(latents.copy()))
    most = _NONLINEAR_DEPTH if max_depth is None else max_depth
    flow = _solved(u[:, : earlier.active].numpy(), "auto", most, earlier.flow)
    with drawing():
        return Refinement(earlier.centre, earlier.axes, u.std(0), flow, deepcopy(earlier.unfolding))


class _Trial(NamedTuple):
    """Rotations of the rows have determinant ±1, so the likelihoods of their flows compare."""

    loss: float
    found: Refinement


def _solved(rows: np.ndarray, prior: Spec, depth: int, start: FittedFlow | None = None) -> Flow:
    # The order of images means nothing, so no row is another's neighbour.
    table = InMemory(Observations(rows, breaks=np.arange(1, len(rows))), na_values=[])
    table.setup()
    flow = Flow(prior, max_depth=depth, dynamics="none")
    flow.widens = False  # A planar block takes twenty times as long, and ends in spurious sources.
    flow.solve(table, start)
    return flow


def most_sources(images: int) -> int:
    """How many sources so many images can tell apart."""
    return images // ROWS_PER_SOURCE


def informative_axes(latents: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, int]:
    """Uncorrelated directions `(k, k)`, by falling ratio of signal to noise, and how many exceed 1.

    The signal is the covariance of `latents`, `(n, k)`; the noise is the posterior's mean
    variance, `(k,)`. Counting directions instead of latents discounts latents that repeat others,
    whose differences whitening would blow up.
    """
    ratios, axes = eigh(np.atleast_2d(np.cov(latents.T)), np.diag(noise))
    ratios = ratios[::-1]
    axes = axes[:, ::-1]
    return axes / np.sqrt(1 + ratios.clip(0)), int((ratios > 1).sum())
