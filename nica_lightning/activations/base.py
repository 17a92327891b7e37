"""The base class of activations."""

import torch
from torch import Tensor

from nica_lightning.layers.rows import Rows
from nica_lightning.layers.step import Step
from nica_lightning.registry import Part


class Activation(Part, Step):
    """An element-wise map. A subclass defines `forward` and sets the flags that hold for it.

    The log-slope and the inverse then follow numerically; override them with closed forms.

    >>> class Sinh(Activation):
    ...     analytic = invertible = onto = True
    ...     def forward(self, x):
    ...         return x.sinh()
    >>> y = torch.tensor([0.5, 2.0])
    >>> torch.allclose(Sinh().inverse(y), y.asinh())
    True

    Attributes:
        analytic: It is real analytic, as the identifiability theorem requires.
        invertible: It is strictly increasing, as a flow requires.
        onto: Its image is the whole real line, so that a flow's density is normalised.
    """

    analytic = False
    invertible = False
    onto = False

    def resize(self, channels: int) -> None:
        """Create per-channel parameters, if there are any. Channels are the last axis."""

    def forward(self, x: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define forward(self, x).")

    def log_slope(self, x: Tensor) -> Tensor:
        """`log f'(x)`, element-wise."""
        return torch.func.grad(lambda x: self(x).sum())(x).log()

    def with_log_slope(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """`f(x)` and `log f'(x)`, for maps that share work between the two."""
        return self(x), self.log_slope(x)

    def unmix(self, x: Tensor, rows: Rows | None = None) -> tuple[Tensor, Tensor]:
        y, log_slope = self.with_log_slope(x)
        return y, log_slope.sum(-1)

    def inverse(self, y: Tensor) -> Tensor:
        """The `x` with `f(x) = y`, or NaN where there is none."""
        with torch.no_grad():
            # Bisection on asinh(x) reaches any magnitude at the same relative precision.
            t = torch.zeros_like(y)
            far = torch.full_like(y, 64.0).sinh()
            for halving in range(23):
                t += (y - self(t.sinh())).sign() * 2.0 ** (5 - halving)
            x = torch.where((self(-far) < y) & (y < self(far)), t.sinh(), torch.nan)
        # Newton's steps polish the root, and the last carries the inverse's exact gradient.
        for _ in range(2):
            x = x.detach()
            value, log_slope = self.with_log_slope(x)
            x = x - (value - y) * (-log_slope.detach()).exp()
        return x
