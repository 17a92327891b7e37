"""Activations without parameters to learn."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from nica_lightning.activations.base import Activation
from nica_lightning.errors import require


class Tanh(Activation):
    """`tanh(x)`, onto (-1, 1)."""

    analytic = invertible = True

    def forward(self, x: Tensor) -> Tensor:
        return x.tanh()

    def log_slope(self, x: Tensor) -> Tensor:
        return 2 * (math.log(2) - x - F.softplus(-2 * x))

    def inverse(self, y: Tensor) -> Tensor:
        return y.atanh()


class Sigmoid(Activation):
    """`1 / (1 + exp(-x))`, onto (0, 1)."""

    analytic = invertible = True

    def forward(self, x: Tensor) -> Tensor:
        return x.sigmoid()

    def log_slope(self, x: Tensor) -> Tensor:
        return -x - 2 * F.softplus(-x)

    def inverse(self, y: Tensor) -> Tensor:
        return y.logit()


class Softplus(Activation):
    """`log(1 + exp(x))`, onto (0, ∞)."""

    analytic = invertible = True

    def forward(self, x: Tensor) -> Tensor:
        return F.softplus(x)

    def log_slope(self, x: Tensor) -> Tensor:
        return -F.softplus(-x)

    def inverse(self, y: Tensor) -> Tensor:
        return y + (-(-y).expm1()).log()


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
