"""A VAE's encoder and decoder for the rows of a table."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from nica_lightning import registry
from nica_lightning.flow.autoencoder import Autoencoder

_CENTRES = torch.linspace(-4, 4, 9)
"""Of a channel's sigmoids, in deviations: one to a deviation, as far out as rows are common."""
_STEEPNESS = 1.7
"""Neighbouring sigmoids then overlap enough to add up to a smooth curve."""
_TAIL, _TAIL_SHARPNESS = 3.7, 4.0
"""Where the last sigmoid starts to flatten, and a bend that is over within a deviation."""
_TAIL_RIDGE = 0.5
"""Keeps a tail that holds no rows at its slope."""
_FAINT = 0.01
"""A network's last layer starts this much smaller than usual, so that the linear map leads."""


class ChannelMaps(nn.Module):
    """`x + Σⱼ aⱼ (sigmoid(b (x − cⱼ)) − ½)` on each channel, at first the identity.

    Only `a` is learned. Unlike a flow's maps these need no inverse, so a channel may saturate.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.heights = nn.Parameter(torch.zeros(len(_CENTRES), channels))

    def forward(self, x: Tensor) -> Tensor:
        steps = (_STEEPNESS * x - _STEEPNESS * _CENTRES.to(x)[:, None, None]).sigmoid_()
        return x + (steps * self.heights[:, None]).sum(0) - self.heights.sum(0) / 2


class RowAutoencoder(Autoencoder):
    """Linear ICA with room to curve. With `g` and `h` maps of each channel:

        encode(x) = W h(x) + E(h(x))        decode(z) = g(A z + D(z))

    `E` and `D` are dense networks that start near zero. Without `D` the model is post-nonlinear,
    and without `g` too it is factor analysis. The encoder keeps its freedom even then, since the
    best estimate of a source from noisy channels is not linear.

    All rows share the posterior's scales. That favours latents in which the surface is evenly
    stretched, and so stay near the sources. Scales that follow the row let them wander.
    """

    analytic = True
    tail_slopes: Tensor

    def build(self) -> None:
        (channels,) = self.shape
        k = self.latents
        self.maps_in = ChannelMaps(channels)
        self.maps_out = ChannelMaps(channels)
        self.unmixing = nn.Linear(channels, k)
        self.mixing = nn.Linear(k, channels)
        self.encoder, self.decoder = self._network(channels, k), self._network(k, channels)
        self.log_scale = nn.Parameter(torch.zeros(k))
        self.register_buffer("tail_slopes", torch.zeros(2, channels))
        self.depth = 2
        """The decoder's parts in use: 0 for `A` alone, 1 with `g`, 2 with `D` too."""

    def _network(self, inputs: int, outputs: int) -> nn.Sequential:
        layers: list[nn.Module] = []
        for before, after in pairwise([inputs, *self.widths]):
            activation = registry.build("activations", self.activation)
            activation.resize(after)
            layers += [nn.Linear(before, after), activation]
        last = nn.Linear(self.widths[-1], outputs, bias=False)
        last.weight.data *= _FAINT
        return nn.Sequential(*layers, last)

    @torch.no_grad()
    def start_at(self, x: Tensor, sources: Tensor) -> Tensor:
        """Make the linear maps the regressions between centred rows and rough `sources` of them.

        Returns the deviation of each channel's residual, `(channels,)`.
        """
        unmixing = torch.linalg.pinv(x.double(), rtol=1e-3).to(x) @ sources
        z = x @ unmixing
        mixing = torch.linalg.pinv(z) @ x
        for layer, weight in ((self.unmixing, unmixing), (self.mixing, mixing)):
            layer.weight.copy_(weight.T)
            layer.bias.zero_()
        noise = (x - z @ mixing).std(0).maximum(1e-2 * x.std(0))
        # A Laplace posterior of scale b has the variance 2b², and the Gaussian one 1 / precision.
        self.log_scale.copy_(-(2 * (mixing / noise).square().sum(1) + 1).log() / 2)
        return noise

    def encode(self, x: Tensor) -> tuple[Tensor, Tensor]:
        mapped = self.maps_in(x)
        loc = self.unmixing(mapped) + self.encoder(mapped)
        return loc, self.log_scale.expand_as(loc)

    def decode(self, z: Tensor) -> Tensor:
        u = self._mixed(z)
        if not self.depth:
            return u
        if self.tail_slopes.any():
            return self.maps_out(u) + (_tails(u) * self.tail_slopes[:, None]).sum(0)
        return self.maps_out(u)

    @torch.no_grad()
    def fit_tails(self, x: Tensor) -> None:
        """Give `g` a slope of its own in each tail, by least squares on the rows `x`.

        Training leaves the slope at 1 there, and takes the few rows so far out for heavy-tailed
        noise. They would then be rebuilt several deviations off. The latents do not change.
        """
        u = self._mixed(self.encode(x)[0])
        tails = _tails(u)
        residual = x - self.maps_out(u)
        self.tail_slopes = (tails * residual).sum(1) / (tails.square().sum(1) + _TAIL_RIDGE)

    def _mixed(self, z: Tensor) -> Tensor:
        return self.mixing(z) + self.decoder(z) if self.depth > 1 else self.mixing(z)


def _tails(u: Tensor) -> Tensor:
    """`(2, n, channels)`: smooth ramps that start at ±`_TAIL`."""
    return nn.functional.softplus(torch.stack([u, -u]) - _TAIL, beta=_TAIL_SHARPNESS)
