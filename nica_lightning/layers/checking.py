"""Holding a plug-in's layer or dynamics against autograd, before a fit relies on it.

A wrong log-determinant would give a fit free likelihood, and so win the search with wrong sources.
"""

import torch
from torch import Tensor

from nica_lightning._support.errors import NicaError, require
from nica_lightning._support.randomness import drawing, seeded
from nica_lightning.layers.plugins import Dynamics, Layer, Plugged
from nica_lightning.layers.rows import Rows

_ROWS, _MOST_CHANNELS = 12, 8
"""The Jacobian over all rows has the square of their product as its size."""
_SHAKE = 0.1
"""Added to the parameters, since at its start a layer is the identity, and hides its faults."""
_TOLERANCE = 1e-3


def check(part: Layer | Dynamics, channels: int) -> None:
    """Raise `NicaError` if `part` is not what its base class asks for. It is built in place."""
    name = type(part).__name__
    with seeded(0), drawing():
        step = Plugged(part, min(channels, _MOST_CHANNELS)).double()
        step.weight.data += _SHAKE * torch.randn_like(step.weight)
        x = torch.randn(_ROWS, min(channels, _MOST_CHANNELS), dtype=torch.float64)
    try:
        step.trace(step.weight, x.T, Rows.in_order(x), scores=True).backward(x.T)
        _check_jacobian(step, x, name)
        if isinstance(part, Layer):
            back = step.mix(step.unmix(x)[0])
            require(_close(back, x), f"{name}.inverse does not undo {name}.forward.")
    except RuntimeError as error:
        raise NicaError(
            f"{name} cannot be differentiated or inverted as the solver needs. It must change no "
            f"tensor in place, and use neither dropout nor batch statistics. The error was: {error}"
        ) from error


def _check_jacobian(step: Plugged, x: Tensor, name: str) -> None:
    rows = Rows.in_order(x)
    # [t, u] is the (k, k) derivative of row t's output by row u's input.
    jacobian = torch.func.jacrev(lambda x: step.unmix(x, rows)[0])(x).transpose(1, 2)
    reach = jacobian.abs().sum((2, 3))
    forbidden = reach.triu(1) if step.looks_back else reach - reach.diag().diag()
    which = "later" if step.looks_back else "other"
    require(not forbidden.any(), f"{name}.forward lets a row depend on {which} rows.")
    expected = jacobian.diagonal().movedim(-1, 0).slogdet().logabsdet
    require(
        _close(step.unmix(x, rows)[1], expected),
        f"The log-determinant that {name}.forward returns is not that of its output's derivative "
        "by its input, as autograd has it. Check its sign, and that it sums over the channels.",
    )


def _close(found: Tensor, expected: Tensor) -> bool:
    return torch.allclose(found, expected, rtol=_TOLERANCE, atol=_TOLERANCE)
