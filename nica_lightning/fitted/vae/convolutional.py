"""Convolutional encoders and decoders for images of any size, with pixels in [-1, 1]."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nica_lightning import registry
from nica_lightning.flow.autoencoder import Autoencoder
from nica_lightning.registry import Spec

_PATCH = 4
# A little beyond the pixels' range, so that black and white need no infinite input to tanh.
_REACH = 1.05
_UNIT_SPEED = 10.0


class _Nonlinearity(nn.Module):
    """A registered activation, which expects its channels last, on `(b, C, ...)`."""

    def __init__(self, activation: Spec, channels: int) -> None:
        super().__init__()
        self.activation = registry.build("activations", activation)
        self.activation.resize(channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(x.movedim(1, -1)).movedim(-1, 1)


class Convolutional(Autoencoder):
    """Convolutions with `widths` filters, finest first, then `dense` layers to the latents."""

    analytic = True

    encoder: nn.Sequential
    decoder: nn.Sequential

    def build(self) -> None:
        self.stride = self.layers(self.latents, self.widths, self.activation)

    def layers(self, latents: int, widths: Sequence[int], activation: Spec) -> int:
        """Create `encoder` and `decoder`. Returns the encoder's total stride."""
        raise NotImplementedError

    def neck(self, inputs: int, outputs: int, activation: Spec, inward: bool) -> list[nn.Module]:
        """The dense layers that lead to the latents, or away from them."""
        sizes = [inputs, *(self.dense if inward else reversed(self.dense))]
        layers: list[nn.Module] = []
        for before, after in pairwise(sizes):
            layers += [nn.Linear(before, after), _Nonlinearity(activation, after)]
        return [*layers, nn.Linear(sizes[-1], outputs)]

    def grid(self, stride: int) -> tuple[int, int]:
        return math.ceil(self.shape[1] / stride), math.ceil(self.shape[2] / stride)

    def encode(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """`(b, C, H, W)` to locations and log-scales, each `(b, k)` in float32."""
        below, right = (-side % self.stride for side in self.shape[1:])
        padded = F.pad(x, (0, right, 0, below)) if below + right else x
        loc, raw = self.encoder(padded).float().chunk(2, dim=1)
        # A clamp would stick at its bound, and no bound at all can overflow.
        return loc, 4 * (raw / 4 + 0.25).tanh() - 3

    def decode(self, z: Tensor) -> Tensor:
        """`(b, k)` to `(b, C, H, W)`."""
        return self.decoder(z)[:, :, : self.shape[1], : self.shape[2]]


class PatchAutoencoder(Convolutional):
    """A small and quick network on 4×4 patches, so that no layer runs at full resolution.

    It models departures from the mean image. Each latent has a learned origin and unit, which the
    encoder applies and the decoder undoes. Only the KL term moves them, so they match the latents
    to the prior at once; through the weights, that weak gradient drowns in the image's.
    """

    default_widths = (32, 64, 128)

    mean: Tensor
    spread: Tensor

    def adapt(self, x: Tensor) -> None:
        self.mean.copy_(x.mean(0))
        self.spread.copy_((x - self.mean).square().mean().sqrt().clamp_min(0.01))

    def encode(self, x: Tensor) -> tuple[Tensor, Tensor]:
        loc, log_scale = super().encode((x - self.mean).div_(self.spread))
        origin, log_unit = _UNIT_SPEED * self.units
        return (loc - origin) * log_unit.exp(), log_scale + log_unit

    def decode(self, z: Tensor) -> Tensor:
        origin, log_unit = _UNIT_SPEED * self.units
        change = super().decode(z / log_unit.exp() + origin)
        return _REACH * (change + (self.mean / _REACH).atanh()).tanh_()

    def layers(self, latents: int, widths: Sequence[int], activation: Spec) -> int:
        self.register_buffer("mean", torch.zeros(1, *self.shape))
        self.register_buffer("spread", torch.ones(()))
        self.units = nn.Parameter(torch.zeros(2, latents))
        stride = _PATCH * 2 ** (len(widths) - 1)
        patch = self.shape[0] * _PATCH**2
        bottom = (widths[-1], *self.grid(stride))
        encoder = [
            nn.PixelUnshuffle(_PATCH),
            nn.Conv2d(patch, widths[0], 3, padding=1),
            _Nonlinearity(activation, widths[0]),
        ]
        for fine, coarse in pairwise(widths):
            encoder += [nn.Conv2d(fine, coarse, 3, 2, 1), _Nonlinearity(activation, coarse)]
        encoder += [nn.Flatten(), *self.neck(math.prod(bottom), 2 * latents, activation, True)]
        decoder = [
            *self.neck(latents, math.prod(bottom), activation, False),
            nn.Unflatten(1, bottom),
            _Nonlinearity(activation, widths[-1]),
        ]
        for coarse, fine in pairwise(reversed(widths)):
            decoder += [nn.ConvTranspose2d(coarse, fine, 4, 2, 1), _Nonlinearity(activation, fine)]
        self.encoder = nn.Sequential(*encoder)
        last = nn.Conv2d(widths[0], patch, 3, padding=1)
        self.decoder = nn.Sequential(*decoder, last, nn.PixelShuffle(_PATCH))
        # Without normalisation, torch's default weights would shrink the signal at every layer.
        # The last starts near zero: the quickest way to be rid of its noise is to mute the latents.
        for layer in self.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d | nn.ConvTranspose2d):
                transposed = isinstance(layer, nn.ConvTranspose2d)
                inputs = 4 * len(layer.weight) if transposed else layer.weight[0].numel()
                nn.init.normal_(
                    layer.weight, std=math.sqrt((0.01 if layer is last else 1.5) / inputs)
                )
                nn.init.zeros_(layer.get_parameter("bias"))
        return stride


class _Bypassed(nn.Module):
    """Dense `layers` beside a linear map."""

    def __init__(self, layers: list[nn.Module], inputs: int, outputs: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)
        self.linear = nn.Linear(inputs, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return (self.layers(x) + self.linear(x)) * math.sqrt(0.5)


class BypassAutoencoder(PatchAutoencoder):
    """`patch`, with a linear map beside its dense layers: for few factors or for many.

    Through dense layers, one latent can do what would take several, such as moving an object.
    Alone they leave many latents unused on photographs, which the linear map prevents.
    """

    def neck(self, inputs: int, outputs: int, activation: Spec, inward: bool) -> list[nn.Module]:
        layers = super().neck(inputs, outputs, activation, inward)
        return [_Bypassed(layers, inputs, outputs)] if self.dense else layers


class PaperAutoencoder(Convolutional):
    """Appendix C of Manring and Huang: 3×3 kernels of stride 2, batch normalisation, final tanh."""

    default_widths = (32, 64, 128, 256, 512)

    def layers(self, latents: int, widths: Sequence[int], activation: Spec) -> int:
        stride = 2 ** len(widths)
        bottom = (widths[-1], *self.grid(stride))
        encoder: list[nn.Module] = []
        for fine, coarse in pairwise([self.shape[0], *widths]):
            encoder += [
                nn.Conv2d(fine, coarse, 3, 2, 1),
                nn.BatchNorm2d(coarse),
                _Nonlinearity(activation, coarse),
            ]
        encoder += [nn.Flatten(), *self.neck(math.prod(bottom), 2 * latents, activation, True)]
        decoder = [
            *self.neck(latents, math.prod(bottom), activation, False),
            nn.Unflatten(1, bottom),
        ]
        for coarse, fine in pairwise([*reversed(widths), widths[0]]):
            decoder += [
                nn.ConvTranspose2d(coarse, fine, 3, 2, 1, output_padding=1),
                nn.BatchNorm2d(fine),
                _Nonlinearity(activation, fine),
            ]
        self.encoder = nn.Sequential(*encoder)
        last = nn.Conv2d(widths[0], self.shape[0], 3, padding=1)
        self.decoder = nn.Sequential(*decoder, last, nn.Tanh())
        return stride
