"""Activations without parameters to learn."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from nica_lightning._support.errors import require
from nica_lightning.activations.base import Activation


class _TanhWithLogSlope(torch.autograd.Function):
    """The paper's recipe spends most of its time here; by hand a step takes half as long."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor) -> tuple[Tensor, Tensor]:
        size = x.abs().mul_(2)
        upper = size.sigmoid()
        log_slope = upper.log().mul_(2).sub_(size).add_(math.log(4))
        return upper.mul_(2).sub_(1).mul_(x.sign()), log_slope

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor], output: tuple[Tensor, Tensor]) -> None:
        ctx.save_for_backward(output[0])
        ctx.save_for_forward(output[0])

    @staticmethod
    def backward(ctx: Any, by_value: Tensor, by_log_slope: Tensor) -> Tensor:
        (t,) = ctx.saved_tensors
        return torch.addcmul(by_value, t, (t * by_value).add(by_log_slope, alpha=2), value=-1)

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor) -> tuple[Tensor, Tensor]:
        (t,) = ctx.saved_tensors
        return (1 - t * t) * tangent, -2 * t * tangent


class Tanh(Activation):
    """`tanh(x)`, onto (-1, 1)."""

    analytic = invertible = True

    def forward(self, x: Tensor) -> Tensor:
        return x.tanh()

    def log_slope(self, x: Tensor) -> Tensor:
        return 2 * (math.log(2) - x - F.softplus(-2 * x))

    def inverse(self, y: Tensor) -> Tensor:
        return y.atanh()

    def with_log_slope(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return _TanhWithLogSlope.apply(x)


class Sigmoid(Activation):
    """`1 / (1 + exp(-x))`, onto (0, 1)."""

    analytic = invertible = True

    def forward(self, x: Tensor) -> Tensor:
        return x.sigmoid()

    def log_slope(self, x: Tensor) -> Tensor:
        return -x - 2 * F.softplus(-x)

    def inverse(self, y: Tensor) -> Tensor:
        return y.logit()

    def with_log_slope(self, x: Tensor) -> tuple[Tensor, Tensor]:
        t, log_slope = _TanhWithLogSlope.apply(x / 2)
        return (t + 1) / 2, log_slope - math.log(4)


class Softplus(Activation):
    """`log(1 + exp(x))`, onto (0, ∞)."""

    analytic = invertible = True

    def forward(self, x: Tensor) -> Tensor:
        return F.softplus(x)

    def log_slope(self, x: Tensor) -> Tensor:
        return -F.softplus(-x)

    def inverse(self, y: Tensor) -> Tensor:
        return y + (-(-y).expm1()).log()

    def with_log_slope(self, x: Tensor) -> tuple[Tensor, Tensor]:
        log_slope = F.logsigmoid(x)
        return x - log_slope, log_slope


class GELU(Activation):
    """`x Φ(x)`; not monotone, so for the VAE only."""

    analytic = True

    def forward(self, x: Tensor) -> Tensor:
        return F.gelu(x)


class Swish(Activation):
    """`x sigmoid(x)`; not monotone, so for the VAE only."""

    analytic = True

    def forward(self, x: Tensor) -> Tensor:
        return F.silu(x)


class _Leaky(Activation):
    """A saturating map that keeps a least slope, and so is onto."""

    invertible = onto = True

    def __init__(self, leak: float = 0.2) -> None:
        super().__init__()
        require(0 < leak < 1, f"leak must lie between 0 and 1, not {leak}.")
        self.leak = leak


class LeakyReLU(_Leaky):
    """`x` above zero, `leak x` below."""

    def forward(self, x: Tensor) -> Tensor:
        return F.leaky_relu(x, self.leak)

    def log_slope(self, x: Tensor) -> Tensor:
        return (x <= 0).to(x.dtype) * math.log(self.leak)

    def inverse(self, y: Tensor) -> Tensor:
        return F.leaky_relu(y, 1 / self.leak)


class LeakyHardTanh(_Leaky):
    """`x` on [-1, 1], continued with slope `leak`."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.lerp(F.hardtanh(x), x, self.leak)

    def log_slope(self, x: Tensor) -> Tensor:
        return (x.abs() >= 1).to(x.dtype) * math.log(self.leak)

    def inverse(self, y: Tensor) -> Tensor:
        return torch.lerp(F.hardtanh(y), y, 1 / self.leak)


class LeakyTanh(_Leaky):
    """`leak x + (1 - leak) tanh(x)`."""

    analytic = True

    def forward(self, x: Tensor) -> Tensor:
        return torch.lerp(x.tanh(), x, self.leak)

    def log_slope(self, x: Tensor) -> Tensor:
        return (-(1 - self.leak) * x.tanh().square()).log1p()


class LeakySoftplus(_Leaky):
    """`leak x + (1 - leak) softplus(x)`."""

    analytic = True

    def forward(self, x: Tensor) -> Tensor:
        return torch.lerp(F.softplus(x), x, self.leak)

    def log_slope(self, x: Tensor) -> Tensor:
        return (self.leak + (1 - self.leak) * x.sigmoid()).log()
