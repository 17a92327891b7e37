"""A dense flow's loss, gradient and curvature as functions of one flat parameter vector."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from nica_lightning.activations.learned import LearnedMap
from nica_lightning.networks.density import Density, Reduction
from nica_lightning.priors.learned import Learned
from nica_lightning.solvers.layers import DensePass, MapPass
from nica_lightning.solvers.lbfgs import Preconditioner
from nica_lightning.solvers.ranks import Ranks

_CHUNK_VALUES = {"cpu": 130_000, "cuda": 4_000_000}
_FULL_CURVATURE = 2500
"""Up to this many parameters the Fisher matrix is whole; beyond, one block for each channel."""

_WIDEST = 64
"""A block with more parameters keeps its diagonal alone, so that cost stays quadratic in width."""

_STRIP, _DAMPING = 256, 1e-2
_RIDGE = 0.3
"""The precision of the Gaussian prior that holds each map's parameters near their start."""


class Likelihood:
    """The mean negative log-likelihood of `rows`, `(n, channels)`, shared among `ranks`.

    The prior's kinks are rounded over `width`. A weak Gaussian prior on the maps' parameters,
    worth less than one row, keeps unused terms from drifting to infinity.
    """

    def __init__(self, density: Density, rows: Tensor, ranks: Ranks, width: float = 0.0) -> None:
        self.rows, self.ranks, self.width, self.sources = rows, ranks, width, density.sources
        self.mine = ranks.share(rows).T.contiguous()
        network, prior = density.dense_network, density.prior
        layers = [density.front, density.reduction, network.dense[0]]
        for pair in zip(network.maps, network.dense[1:], strict=True):
            layers += pair
        layers.append(density.back)
        if isinstance(prior, Learned):
            layers.append(prior.map)
            prior = prior.base
        self.layers: list[Any] = [layer for layer in layers if layer is not None]
        self.prior = prior
        self.extra = {name: p for name, p in prior.named_parameters() if p.requires_grad}
        self.weights = [layer.weight for layer in self.layers] + list(self.extra.values())
        self.sizes = [weight.numel() for weight in self.weights]
        self.anchor = self.theta()
        self.ridge = torch.zeros_like(self.anchor)
        for layer, ridge in zip(self.layers, self.ridge.split(self.sizes), strict=False):
            if isinstance(layer, LearnedMap):
                ridge.fill_(_RIDGE / len(rows))
        self.scratch = [rows.new_empty(0) for _ in self.layers]

    @property
    def refresh(self) -> int:
        """The steps between two curvatures at which both take about the same time."""
        size = len(self.anchor)
        return max(13, size // 50) if size <= _FULL_CURVATURE else 20

    def theta(self) -> Tensor:
        """The density's present parameters."""
        return torch.cat([weight.detach().flatten() for weight in self.weights])

    def assign(self, theta: Tensor) -> None:
        """Write `theta` into the density."""
        for weight, part in zip(self.weights, self._split(theta), strict=True):
            weight.data.copy_(part)

    def __call__(self, theta: Tensor) -> tuple[float, Tensor]:
        total = torch.zeros(len(theta) + 1, dtype=torch.float64, device=theta.device)
        for x in self._chunks(self.mine):
            loss, gradients = self._pass(theta, x, each_row=False)
            total += torch.cat([loss[None], *(gradient.flatten() for gradient in gradients)])
        total = self.ranks.sum(total) / len(self.rows)
        pull = self.ridge * (theta - self.anchor)
        return float(total[0] + pull @ (theta - self.anchor) / 2), total[1:].to(theta) + pull

    def curvature(self, theta: Tensor) -> Preconditioner:
        """The inverse of the damped Fisher matrix: the mean outer product of rows' gradients."""
        whole = len(theta) <= _FULL_CURVATURE
        wanted = max(1500, 2 * len(theta)) if whole else 4000
        rows = self.rows[:: max(1, round(len(self.rows) / wanted))]
        blocks: list[Tensor] = []
        for x in self._chunks(self.ranks.share(rows).T.contiguous(), 2 if whole else 4):
            scores = self._pass(theta, x, each_row=True)[1]
            if whole:
                scores = [torch.cat([score.flatten(0, 1) for score in scores])[None]]
            else:
                scores = [s.flatten(0, 1)[:, None] if s.shape[1] > _WIDEST else s for s in scores]
            blocks = blocks or [s.new_zeros(*s.shape[:2], s.shape[1]) for s in scores]
            for block, score in zip(blocks, scores, strict=True):
                _add_lower_products(block, score)
        factors = [_damped_factor(self.ranks.sum(block) / len(rows)) for block in blocks]
        sizes = [len(theta)] if whole else self.sizes
        # A relative step E changes [W | b] by E @ frame.
        frames = {
            i: torch.cat([weight, torch.eye(len(weight) + 1).to(weight)[-1:]])
            for i, (layer, weight) in enumerate(zip(self.layers, self._split(theta), strict=False))
            if not isinstance(layer, LearnedMap)
        }

        def reframed(vector: Tensor, transposed: bool) -> Tensor:
            parts = self._split(vector)
            for i, frame in frames.items():
                parts[i] = parts[i] @ (frame.T if transposed else frame)
            return torch.cat([part.flatten() for part in parts])

        def precondition(vector: Tensor) -> Tensor:
            solved = []
            for part, factor in zip(reframed(vector, True).split(sizes), factors, strict=True):
                half = torch.linalg.solve_triangular(
                    factor, part.view(len(factor), -1, 1), upper=False
                )
                solved.append(torch.linalg.solve_triangular(factor.mT, half, upper=True).flatten())
            return reframed(torch.cat(solved), False)

        return precondition

    def _split(self, theta: Tensor) -> list[Tensor]:
        parts = theta.split(self.sizes)
        return [part.view_as(weight) for part, weight in zip(parts, self.weights, strict=True)]

    def _chunks(self, x: Tensor, finer: int = 1) -> Iterator[Tensor]:
        pieces = finer * x.numel() // _CHUNK_VALUES.get(x.device.type, 1_000_000) + 1
        return iter(x.tensor_split(pieces, dim=1))

    def _pass(self, theta: Tensor, x: Tensor, each_row: bool) -> tuple[Tensor, list[Tensor]]:
        """The summed loss of `x`, `(channels, n)`, and the gradient of each weight."""
        weights, passes, k = self._split(theta), [], self.sources
        loss = x.new_zeros(x.shape[1])
        for layer, weight, scratch in zip(self.layers, weights, self.scratch, strict=False):
            is_map = isinstance(layer, LearnedMap)
            step = MapPass(weight, x, scratch) if is_map else DensePass(weight, x)
            passes.append(step)
            x = step.y
            loss -= step.logdet
            if isinstance(layer, Reduction):
                loss += (x[k:].square() + math.log(2 * math.pi)).sum(0) / 2
                x = x[:k]
        prior_loss, g, gradients = self._prior(weights[len(passes) :], x, each_row)
        for layer, step in zip(self.layers[::-1], passes[::-1], strict=True):
            if isinstance(layer, Reduction):
                g = torch.cat([g, step.y[k:]])
            g, gradient = step.backward(g, each_row, to_input=step is not passes[0])
            if isinstance(layer, Reduction):
                gradient[:k] = 0  # The sources stay in the principal subspace.
            gradients.insert(0, gradient)
        return loss.sum(dtype=torch.float64) + prior_loss, gradients

    def _prior(
        self, values: list[Tensor], u: Tensor, each_row: bool
    ) -> tuple[Tensor, Tensor, list[Tensor]]:
        """The prior's part of the loss and its gradients. Any prior will do, so by autograd."""
        extra = list(self.extra.values())
        for parameter, value in zip(extra, values, strict=True):
            parameter.data.copy_(value)
        with torch.enable_grad():
            s = u = u.detach().requires_grad_()
            log_prob: Tensor | float = 0.0
            if not self.prior.unrestricted:
                s, log_prob = self.prior.to_support(u)
            log_prob = self.prior.rounded_log_prob(s.T, self.width).T + log_prob
            loss = -log_prob.sum(0).sum(dtype=torch.float64)
            g, *gradients = torch.autograd.grad(loss, [u, *extra], materialize_grads=True)
        if each_row and extra:

            def row_loss(parameters: dict[str, Tensor], row: Tensor) -> Tensor:
                return -torch.func.functional_call(self.prior, parameters, row[None]).sum()

            given = dict(zip(self.extra, values, strict=True))
            scores = torch.func.vmap(torch.func.grad(row_loss), (None, 1))(given, s.detach())
            gradients = [score.reshape(u.shape[1], -1).T[None] for score in scores.values()]
        return loss.detach(), g, gradients


def _add_lower_products(blocks: Tensor, scores: Tensor) -> None:
    """Add `scores @ scores.mT`, skipping most of the upper triangle, which Cholesky never reads."""
    for start in range(0, scores.shape[1], _STRIP):
        end = start + _STRIP
        blocks[:, start:end, :end] += scores[:, start:end] @ scores[:, :end].mT


def _damped_factor(blocks: Tensor) -> Tensor:
    """Cholesky factors of `(b, p, p)` blocks, damped more until float32 can factor them."""
    blocks = blocks.nan_to_num(0.0, 0.0, 0.0)
    diagonal = blocks.diagonal(dim1=1, dim2=2)
    damping = _DAMPING * (1 + 0.01 * diagonal)
    while True:
        diagonal += damping
        factor, failed = torch.linalg.cholesky_ex(blocks)
        if not failed.any():
            return factor
        damping = damping * 10
