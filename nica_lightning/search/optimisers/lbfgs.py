"""Limited-memory BFGS that starts each step from a given curvature."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from nica_lightning.search import settings
from nica_lightning.search.ranks import Ranks

Objective = Callable[[Tensor], tuple[Tensor, Tensor]]
"""Flat parameters to the loss and its gradient, both already summed over ranks."""

Preconditioner = Callable[[Tensor], Tensor]
"""Multiplies a vector by an approximate inverse Hessian."""


def minimise(
    objective: Objective,
    theta: Tensor,
    ranks: Ranks,
    steps: int,
    tolerance: float,
    curvature: Callable[[Tensor], Preconditioner] | None = None,
    move: Callable[[Tensor, Tensor], Tensor] = torch.add,
) -> tuple[Tensor, bool]:
    """The best parameters found from `theta`, and whether the loss settled within `steps`.

    `curvature` is called every few steps, and `move(theta, step)` takes a step. Steps are
    shortened until they meet Armijo's condition, so none leads to a loss that is not finite.
    """
    value, gradient = objective(theta)
    moves = changes = theta.new_zeros(0, len(theta))
    losses = [float(value)]
    precondition = Tensor.clone
    for count in range(steps if math.isfinite(losses[0]) else 0):
        if curvature is not None and count % settings.REFRESH == 0:
            precondition = curvature(theta)  # type: ignore[assignment]
        step = ranks.follow(-_inverse_hessian_times(gradient, moves, changes, precondition))
        if not (len(moves) or curvature):
            step /= step.norm().clamp_min(1)
        step /= (step.abs().max() / settings.LONGEST_STEP).clamp_min(1)
        for _ in range(settings.SHORTENINGS):
            value, new_gradient = objective(trial := move(theta, step))
            change = new_gradient - gradient
            # All that the host needs, in one transfer.
            loss, slope, curved = torch.stack([value, step @ gradient, step @ change]).tolist()
            if loss < losses[-1] + 1e-4 * min(slope, 0) and math.isfinite(curved):
                break
            step = step * settings.SHORTENING
        else:
            if not len(moves):
                return theta, True
            moves = changes = moves[:0]
            continue
        if curved > 1e-12:  # Otherwise the update would not be positive definite.
            moves = torch.cat([moves[1 - settings.MEMORY :], step[None]])
            changes = torch.cat([changes[1 - settings.MEMORY :], change[None]])
        theta = trial
        gradient = new_gradient
        losses.append(loss)
        if len(losses) > settings.PATIENCE and losses[-1 - settings.PATIENCE] - loss < tolerance:
            return theta, True
        if -slope < tolerance * settings.NEGLIGIBLE_STEP:
            return theta, True
    return theta, not math.isfinite(losses[0])


def _inverse_hessian_times(g: Tensor, s: Tensor, y: Tensor, h: Preconditioner) -> Tensor:
    """The two-loop recursion in matrix form (Byrd, Nocedal and Schnabel, 1994).

    The rows of `s` and `y`, `(memory, p)`, are the last steps and the gradient's changes. With `R`
    the upper triangle of `s yᵀ`, `D` its diagonal, and `γ = sᵀy / yᵀHy` for the last pair:

        α = R⁻¹ s g,    r = γ H (g − yᵀα),    result = r + sᵀ R⁻ᵀ (D α − y r)
    """
    if not len(s):
        return h(g)
    products = s @ y.T
    alpha = torch.linalg.solve_triangular(products, (s @ g)[:, None], upper=True)[:, 0]
    r = h(g - alpha @ y) * (products[-1, -1] / (y[-1] @ h(y[-1])))
    rest = products.diagonal() * alpha - y @ r
    return r + torch.linalg.solve_triangular(products.T, rest[:, None], upper=False)[:, 0] @ s
