"""A VAE's second step: a flow on the directions of its latent space that carry information."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.linalg import eigh
from scipy.stats import ortho_group
from torch import Tensor, nn

from nica_lightning._support.errors import warn
from nica_lightning.models.base import Stage
from nica_lightning.models.flow import Flow
from nica_lightning.search.surfaces.preparation import ROWS_PER_SOURCE

_MOST_DRIFT = 0.2
"""In any second moment of latents that were white. With more, they are unmixed from the start."""
_MOST_NONLINEAR, _NONLINEAR_DEPTH = 10, 4
"""By default the flow may be this deep for at most so many directions. A few latents are factors
that the encoder has bent; dozens describe dependent parts, which a deep flow would only blur."""
_STARTS = 8
"""For a deep flow on so few directions. About half of its fits end with two sources still mixed,
at a slightly lower likelihood."""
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
    effect: Callable[[np.ndarray], np.ndarray] | None = None,
) -> Subspace:
    """At `most` so many of the `informative_axes`, down to the first that is faint.

    Where there are more, an `effect` of `(n, k)` latents chooses among them: they are turned to
    the principal axes of the change in it between one deviation below the centre and one above.
    """
    centre, (axes, active) = latents.mean(0), informative_axes(latents, noise)
    ratios = ((latents @ axes).var(0) / (noise @ axes**2))[:active]
    faint = np.flatnonzero(ratios[2:] < np.minimum(ratios[1:-1] / _FAINT, _FAINT))
    active = 2 + int(faint[0]) if len(faint) else active
    if effect is not None and active > most:
        steps = np.linalg.inv(axes)[:active]
        changes = (effect(centre + steps) - effect(centre - steps)).astype(np.float64)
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


def unmixing_stage(
    latents: np.ndarray,
    subspace: Subspace,
    attach: Callable[["Refinement"], None],
    *,
    max_depth: int | None = None,
    kinked: bool = False,
    earlier: "Refinement | None" = None,
) -> Stage | None:
    """Unmix the `subspace` of latents `(images, views, k)`.

    If the flow chooses a smooth prior, a `kinked` one is fitted too, and kept unless it is clearly
    worse. An `earlier` refinement goes on while it suits, since a new one may find other sources.
    """
    # An image stays next to its mirror image, so that the flow holds out both or neither.
    images, latents = len(latents), latents.reshape(-1, latents.shape[-1])
    centre, axes, active = subspace
    if active < 2:
        warn("Fewer than two latents are in use. Train for longer, or lower --model.kl_weight.")
        return None
    if active > most_sources(images):
        warn(f"{images} images are too few to unmix {active} latents, so they stay as trained.")
        return None
    start = None
    if earlier is not None and earlier.active == active and earlier.suits(latents):
        centre, axes, start = earlier.centre.numpy(), earlier.axes.numpy(), earlier.flow
    if max_depth is None:
        max_depth = _NONLINEAR_DEPTH if active <= _MOST_NONLINEAR else 0
    chosen = Subspace(centre, axes, active)
    return _chained(_stages(latents, chosen, attach, max_depth, kinked, start))


def _stages(
    latents: np.ndarray,
    subspace: Subspace,
    attach: Callable[["Refinement"], None],
    max_depth: int,
    kinked: bool,
    start: Flow | None,
) -> Iterator[Stage]:
    """The fits in turn. Each has been fitted when the next is asked for, and the best is in use."""
    centre, first_axes, active = subspace
    fits: list[tuple[float, Flow, np.ndarray]] = []

    def best() -> tuple[Flow, np.ndarray]:
        return max(fits, key=lambda fit: fit[0])[1:]

    def trial(axes: np.ndarray, prior: str, depth: int) -> Iterator[Stage]:
        rows = (latents - centre) @ axes[:, :active]
        flow = Flow(prior, max_depth=depth, dynamics="none")  # The order of images means nothing.
        yield Stage(flow, rows, lambda: None, start)
        # Rotations of the rows have determinant ±1, so their likelihoods compare.
        likelihood = flow.in_chunks(flow.log_prob, rows).mean() / active
        fits.append(
            (likelihood + _KINK_PRICE * (kinked and bool(flow.density.prior.kinks)), flow, axes)
        )
        flow, axes = best()
        shift, turn, spread = map(torch.tensor, (centre, axes, (latents @ axes).std(0)))
        attach(Refinement(shift, turn, spread, flow))

    yield from trial(first_axes, "auto", max_depth)
    if start is not None:
        return
    if best()[0].density.depth and active <= _MOST_NONLINEAR:
        for seed in range(1, _STARTS):
            axes = first_axes.copy()
            axes[:, :active] = axes[:, :active] @ ortho_group.rvs(active, random_state=seed)
            yield from trial(axes, "auto", max_depth)
    flow, axes = best()
    if kinked and not flow.density.prior.kinks:
        yield from trial(axes, "learned_kinked", flow.density.depth)


def _chained(stages: Iterator[Stage]) -> Stage | None:
    """The next stage, whose `attach` gives the one after."""
    stage = next(stages, None)
    return stage and stage._replace(attach=lambda: _chained(stages))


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
    ratios, axes = ratios[::-1], axes[:, ::-1]
    return axes / np.sqrt(1 + ratios.clip(0)), int((ratios > 1).sum())


class Refinement(nn.Module):
    """An invertible map of `(n, k)` latents: to `axes`, then through a flow on the first few."""

    centre: Tensor
    axes: Tensor
    spread: Tensor

    def __init__(self, centre: Tensor, axes: Tensor, spread: Tensor, flow: Flow) -> None:
        super().__init__()
        self.register_buffer("centre", centre.double())
        self.register_buffer("axes", axes.double())
        self.register_buffer("spread", spread.double())
        self.flow, self.active = Flow(), flow.density.channels
        # The VAE orders the sources, so the flow's own order is left behind.
        self.flow.build(flow.structure())
        self.flow.scaling, self.flow.density = flow.scaling, flow.density
        self.requires_grad_(False)

    @classmethod
    def empty(cls, latents: int, structure: dict[str, Any]) -> "Refinement":
        """One whose flow has this structure, for weights to be copied into."""
        flow = Flow()
        flow.build(structure)
        return cls(torch.zeros(latents), torch.eye(latents), torch.ones(latents), flow)

    def suits(self, latents: np.ndarray) -> bool:
        """Whether `latents`, `(n, k)`, are still nearly white along the axes of the flow."""
        white = ((torch.tensor(latents.copy()) - self.centre) @ self.axes / self.spread)[
            :, : self.active
        ]
        drift = white.T @ white / len(white) - torch.eye(self.active)
        return bool(drift.abs().max() < _MOST_DRIFT)

    def forward(self, z: Tensor) -> Tensor:
        u = (z.double() - self.centre) @ self.axes
        return torch.cat([self.flow.encode(u[:, : self.active]), u[:, self.active :]], dim=1)

    def inverse(self, s: Tensor) -> Tensor:
        u = torch.cat([self.flow.decode(s[:, : self.active]), s[:, self.active :].double()], dim=1)
        return torch.linalg.solve(self.axes, u, left=False) + self.centre

    def sample(self, n: int) -> Tensor:
        """Refined latents from the flow's prior. The rest are normal, of deviation `spread`."""
        first, spread = self.flow.sample_latents(n), self.spread[self.active :]
        return torch.cat([first, spread * torch.randn(n, len(spread)).to(spread)], dim=1)
