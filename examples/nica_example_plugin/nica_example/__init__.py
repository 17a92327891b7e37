"""One plug-in of each kind. `pyproject.toml` gives them their short names."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from nica_lightning import Activation, Autoencoder, DataModule, Dynamics, Layer, Prior, Rows


class Lomax(Prior):
    """A kink at zero, and tails that fall as `|s|` to the power `-(1 + tail)`."""

    kinks = (0.0,)

    def __init__(self, tail: float = 5.0) -> None:
        super().__init__()
        self.tail = tail

    def log_prob(self, s: Tensor) -> Tensor:
        return -(1 + self.tail) * (s.abs() / self.tail).log1p() - math.log(2)

    def sample(self, shape: Sequence[int]) -> Tensor:
        size = self.tail * ((1 - torch.rand(shape)) ** (-1 / self.tail) - 1)
        return size * torch.randn(shape).sign()


class Asinh(Activation):
    """The inverse hyperbolic sine."""

    analytic = invertible = onto = True

    def forward(self, x: Tensor) -> Tensor:
        return x.asinh()


class Products(Layer):
    """A coupling layer: the later half of the channels gain products of the earlier ones."""

    analytic = True

    def build(self, channels: int) -> None:
        self.split = (channels + 1) // 2
        self.weight = nn.Parameter(torch.zeros(self.split**2, channels - self.split))

    def shift(self, x: Tensor) -> Tensor:
        earlier = x[:, : self.split]
        products = (earlier[:, :, None] * earlier[:, None]).flatten(1)
        return nn.functional.pad(products @ self.weight, (self.split, 0))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return x + self.shift(x), x.new_zeros(x.shape[0])

    def inverse(self, y: Tensor) -> Tensor:
        return y - self.shift(y)


class Echo(Dynamics):
    """Each source repeats a share of what it was `lag` rows before."""

    def __init__(self, lag: int = 50) -> None:
        super().__init__()
        self.lag = lag

    def build(self, sources: int) -> None:
        self.share = nn.Parameter(torch.zeros(sources))

    def forward(self, s: Tensor, rows: Rows) -> tuple[Tensor, Tensor]:
        return s - self.share * rows.earlier(s, self.lag), s.new_zeros(s.shape[0])


class Perceptron(Autoencoder):
    """An encoder and a decoder of one hidden layer each, for small images."""

    default_widths = (128,)
    analytic = True

    def build(self) -> None:
        pixels, hidden, k = math.prod(self.shape), self.widths[0], self.latents
        self.encoder = nn.Sequential(nn.Linear(pixels, hidden), nn.SiLU(), nn.Linear(hidden, 2 * k))
        self.decoder = nn.Sequential(nn.Linear(k, hidden), nn.SiLU(), nn.Linear(hidden, pixels))

    def encode(self, x: Tensor) -> tuple[Tensor, Tensor]:
        loc, log_scale = self.encoder(x.flatten(1)).chunk(2, dim=1)
        return loc, log_scale - 2  # A narrow posterior at the start lets the decoder use it.

    def decode(self, z: Tensor) -> Tensor:
        return self.decoder(z).unflatten(1, self.shape)


class Microphones(DataModule):
    """Three voices, as three microphones that saturate hear them."""

    def __init__(self, n_samples: int = 3000) -> None:
        super().__init__()
        self.n_samples = n_samples

    def read(self) -> np.ndarray:
        voices = np.random.default_rng(0).laplace(size=(self.n_samples, 3))
        room = np.array([[1.0, 0.6, 0.3], [0.5, 1.0, 0.4], [0.2, 0.7, 1.0]])
        return np.arcsinh(voices @ room.T)
