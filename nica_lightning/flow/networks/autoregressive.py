"""Triangular layers from zuko: the masked autoregressive flow, and additive coupling."""

import torch
from torch import Tensor, nn
from zuko.flows import MAF, NICE
from zuko.lazy import LazyComposedTransform
from zuko.transforms import AdditiveTransform

from nica_lightning._support.errors import require
from nica_lightning.flow.networks.base import FlowNetwork
from nica_lightning.flow.networks.dense import Dense
from nica_lightning.flow.networks.residual import general_theory
from nica_lightning.flow.theory import Theory
from nica_lightning.priors import Prior
from nica_lightning.registry import Spec


class ZukoNetwork(FlowNetwork):
    """zuko's layers, which start as the identity, then a scale and a shift for each source.

    Triangular layers are slow to learn a rotation, so a fixed affine map, `start`, comes first.
    It is the identity unless a solver sets it.
    """

    def __init__(self, channels: int, depth: int, activation: Spec) -> None:
        super().__init__(channels, depth, activation)
        require(
            channels > 1 and depth > 0,
            "This network needs at least two sources and one layer. Use --model.network linear.",
        )
        self.start = Dense(channels).requires_grad_(False)
        self.layers = self._layers()
        for layer in self.layers.transforms:
            for parameter in layer.hyper[-1].parameters():
                nn.init.zeros_(parameter)
        self.log_scale = nn.Parameter(torch.zeros(channels))
        self.shift = nn.Parameter(torch.zeros(channels))

    def _layers(self) -> LazyComposedTransform:
        raise NotImplementedError

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        x, constant = self.start(x)
        u, logdet = self.layers().call_and_ladj(x)
        return u * self.log_scale.exp() + self.shift, logdet + (constant + self.log_scale.sum())

    def inverse(self, u: Tensor) -> Tensor:
        return self.start.inverse(self.layers().inv((u - self.shift) / self.log_scale.exp()))

    def start_at(self, bend: Tensor, matrix: Tensor, bias: Tensor) -> None:
        self.start.weight.copy_(torch.column_stack([matrix, bias]))


class AutoregressiveNetwork(ZukoNetwork):
    """Masked affine autoregressive layers with 15 hidden features, as in Buchholz et al. (2022).

    The order of the channels is reversed between layers: a random order may repeat in few
    dimensions. The hidden units are smooth, so that the Jacobian is.
    """

    default_depth = 5
    analytic = False  # zuko bounds the log-scales with an absolute value.

    def _layers(self) -> LazyComposedTransform:
        hidden = [max(15, 2 * self.channels)] * 2
        return MAF(
            self.channels, 0, self.depth, hidden_features=hidden, activation=nn.SiLU
        ).transform

    def theory(self, prior: Prior) -> Theory:
        return general_theory(prior)


class VolumePreservingNetwork(ZukoNetwork):
    """NICE (Dinh et al., 2014): additive coupling layers, so the determinant is constant."""

    default_depth = 4

    def _layers(self) -> LazyComposedTransform:
        return NICE(
            self.channels,
            transforms=self.depth,
            univariate=AdditiveTransform,  # zuko's default is affine, which changes volumes.
            shapes=[()],
            hidden_features=[max(32, 2 * self.channels)] * 2,
            activation=nn.SiLU,
        ).transform

    def theory(self, prior: Prior) -> Theory:
        return Theory(
            "not identifiable",
            "a flow along the density's level sets keeps volumes and mixes the sources",
        )
