"""The base class of priors."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nica_lightning._support.errors import NicaError
from nica_lightning._support.randomness import LEAST_UNIFORM
from nica_lightning.activations.fixed import Sigmoid, Softplus
from nica_lightning.layers.step import Step
from nica_lightning.registry import Part

_SIGMOID, _SOFTPLUS = Sigmoid(), Softplus()


class Prior(Part, nn.Module):
    """The distribution of each source. Only `log_prob` is needed to train a flow.

    >>> class Sharp(Prior):
    ...     kinks = (0.0,)
    ...     def log_prob(self, s):
    ...         return -2 * s.abs()
    >>> Sharp()(torch.tensor([[1.0, -0.5]])).tolist()
    [[-2.0, -1.0]]

    Attributes:
        support: The interval outside which the density is zero.
        kinks: Points inside the support where the log-density's slope jumps; `()` for a smooth
            density, `None` if unknown.
    """

    support: tuple[float, float] = (-math.inf, math.inf)
    kinks: tuple[float, ...] | None = None

    def log_prob(self, s: Tensor) -> Tensor:
        """The log-density of each element of `s`, `(..., k)`."""
        raise self._missing("log_prob(self, s)", "Training")

    def sample(self, shape: Sequence[int]) -> Tensor:
        """Independent draws from torch's global generator."""
        raise self._missing("sample(self, shape)", "Sampling")

    def rounded_log_prob(self, s: Tensor, width: float) -> Tensor:
        """`log_prob` with each kink rounded over `width`, which helps the solver early on."""
        return self.log_prob(s)

    def resize(self, sources: int) -> None:
        """Create per-source parameters, if there are any."""

    def forward(self, s: Tensor) -> Tensor:
        return self.log_prob(s)

    def as_layers(self) -> tuple[list[Step], "Prior"]:
        """This source model as further layers of a flow, and the density of their output."""
        return [], self

    @property
    def bounded(self) -> bool:
        return all(map(math.isfinite, self.support))

    @property
    def has_limits(self) -> bool:
        """Whether it suits sources that were set between two limits."""
        return self.bounded

    @property
    def unrestricted(self) -> bool:
        return not any(map(math.isfinite, self.support))

    def to_support(self, u: Tensor) -> tuple[Tensor, Tensor]:
        """A flow's last map, from the real line onto the support, and its log-slope.

        It is a scaled tanh for an interval and a softplus for a half-line.
        """
        low, high = self.support
        if self.unrestricted:
            return u, torch.zeros_like(u)
        if self.bounded:
            # Rounding must not put a source on the edge, where the density may be zero.
            margin = 4 * torch.finfo(u.dtype).eps
            share = (2 * u).sigmoid().clamp(margin, 1 - margin)
            log_slope = _SIGMOID.log_slope(2 * u) + math.log(2 * (high - low))
            return low + (high - low) * share, log_slope
        edge, side = (low, 1) if math.isfinite(low) else (high, -1)
        distance = F.softplus(side * u).clamp_min(torch.finfo(u.dtype).tiny ** 0.5)
        return edge + side * distance, _SOFTPLUS.log_slope(side * u)

    def from_support(self, s: Tensor) -> Tensor:
        """The inverse of `to_support`."""
        low, high = self.support
        if self.unrestricted:
            return s
        if self.bounded:
            return ((s - low) / (high - low)).logit() / 2
        edge, side = (low, 1) if math.isfinite(low) else (high, -1)
        return side * _SOFTPLUS.inverse(side * (s - edge))

    def _missing(self, method: str, feature: str) -> NicaError:
        return NicaError(f"{feature} needs the prior {type(self).__name__} to define {method}.")


def rounded_abs(s: Tensor, width: float) -> Tensor:
    """`√(s² + width²)`, which is `|s|` at zero width."""
    return (s * s + width**2).sqrt() if width else s.abs()


def require_positive(**values: float) -> None:
    for name, value in values.items():
        if not 0 < value < math.inf:
            raise NicaError(f"The prior's {name} must be positive, not {value}.")


def open_uniform(shape: Sequence[int]) -> Tensor:
    """Uniform draws that are never exactly 0 or 1."""
    return torch.rand(tuple(shape)).clamp_min(LEAST_UNIFORM)
