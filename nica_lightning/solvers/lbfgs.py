"""Limited-memory BFGS that can start each step from a given curvature."""

import math
from collections import deque
from collections.abc import Callable

from torch import Tensor

from nica_lightning.solvers.ranks import Ranks

Objective = Callable[[Tensor], tuple[float, Tensor]]
"""Flat parameters to the loss and its gradient, both already summed over ranks."""

Preconditioner = Callable[[Tensor], Tensor]
"""Multiplies a vector by an approximate inverse Hessian."""

_MEMORY, _WINDOW, _HALVINGS = 15, 5, 12


def minimise(
    objective: Objective,
    theta: Tensor,
    ranks: Ranks,
    steps: int,
    tolerance: float,
    curvature: Callable[[Tensor], Preconditioner] | None = None,
    refresh: int = 10,
) -> tuple[Tensor, bool]:
    """The best parameters found from `theta`, and whether the loss settled within `steps`.

    It has settled once five steps together gain less than `tolerance`. `curvature` is called
    every `refresh` steps. A step to a non-finite loss is shortened, never taken.
    """
    loss, gradient = objective(theta)
    pairs: deque[tuple[Tensor, Tensor, float]] = deque(maxlen=_MEMORY)
    losses, precondition = [loss], Tensor.clone
    for step in range(steps if math.isfinite(loss) else 0):
        if curvature is not None and step % refresh == 0:
            precondition = curvature(theta)  # type: ignore[assignment]
        direction = ranks.follow(-_inverse_hessian_times(gradient, pairs, precondition))
        slope = float(direction @ gradient)
        length = 1.0 if pairs or curvature else min(1.0, 1 / (float(gradient.norm()) + 1e-12))
        for _ in range(_HALVINGS):
            trial = theta + length * direction
            new_loss, new_gradient = objective(trial)
            if new_loss < loss + 1e-4 * length * min(slope, 0) and new_gradient.isfinite().all():
                break
            length *= 0.35
        else:
            if not pairs:
                return theta, True
            pairs.clear()
            continue
        moved, change = trial - theta, new_gradient - gradient
        if (product := float(moved @ change)) > 1e-12:
            pairs.append((moved, change, 1 / product))
        theta, loss, gradient = trial, new_loss, new_gradient
        losses.append(loss)
        if len(losses) > _WINDOW and losses[-1 - _WINDOW] - loss < tolerance:
            return theta, True
    return theta, not math.isfinite(loss)


def _inverse_hessian_times(
    vector: Tensor, pairs: deque[tuple[Tensor, Tensor, float]], precondition: Preconditioner
) -> Tensor:
    """The two-loop recursion."""
    weights = []
    for moved, change, rho in reversed(pairs):
        weights.append(rho * float(moved @ vector))
        vector = vector.add(change, alpha=-weights[-1])
    vector = precondition(vector)
    if pairs:
        _, change, rho = pairs[-1]
        vector /= rho * (change @ precondition(change))
    for (moved, change, rho), weight in zip(pairs, reversed(weights), strict=True):
        vector = vector.add(moved, alpha=weight - rho * float(change @ vector))
    return vector
