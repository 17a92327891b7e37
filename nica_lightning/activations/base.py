"""The base class of activations."""

import torch
from torch import Tensor, nn

from nica_lightning.registry import Part


class Activation(Part, nn.Module):
    """An element-wise map. A subclass defines `forward` and sets the flags that hold for it.

    The log-slope and the inverse then follow numerically; override them with closed forms.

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

    def inverse(self, y: Tensor) -> Tensor:
        """The `x` with `f(x) = y`, or NaN where there is none."""
        with torch.no_grad():
            # Bisection on asinh(x) reaches any magnitude at the same relative precision.
            low, high = torch.full_like(y, -64.0), torch.full_like(y, 64.0)
            reached = (self(low.sinh()) < y) & (y < self(high.sinh()))
            for _ in range(58 if y.dtype == torch.float64 else 30):
                middle = (low + high) / 2
                below = self(middle.sinh()) < y
                low, high = torch.where(below, middle, low), torch.where(below, high, middle)
            x = torch.where(reached, low.sinh(), torch.nan)
        # A Newton step polishes the root and carries the inverse's exact gradient.
        value, log_slope = self.with_log_slope(x)
        return x - (value - y) * (-log_slope.detach()).exp()
