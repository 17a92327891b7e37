"""Dense invertible layers, alone or alternating with an activation."""

from typing import Any

import torch
from torch import Tensor, nn

from nica_lightning import registry
from nica_lightning.activations import Activation
from nica_lightning.activations.learned import LearnedMap
from nica_lightning.errors import require
from nica_lightning.networks.base import FlowNetwork
from nica_lightning.priors import Prior
from nica_lightning.priors.smooth import Gaussian
from nica_lightning.registry import Spec
from nica_lightning.theory import Theory


class Dense(nn.Module):
    """`W x + b`. `weight` is `[W | b]`, `(channels, channels + 1)`, and starts as the identity."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.eye(channels, channels + 1))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The outputs `(n, channels)` and the log-determinant, a scalar."""
        matrix, bias = self.weight[:, :-1], self.weight[:, -1]
        return nn.functional.linear(x, matrix, bias), torch.linalg.slogdet(matrix).logabsdet

    def inverse(self, y: Tensor) -> Tensor:
        return (y - self.weight[:, -1]) @ self.weight[:, :-1].inverse().T


def flow_activation(spec: Spec, channels: int) -> Activation:
    """A new activation for `channels` channels; one that is not invertible is refused."""
    activation: Activation = registry.build("activations", spec)
    require(
        activation.invertible,
        f"A flow needs an invertible activation, and {type(activation).__name__} is not. "
        "Choose another, such as learned, leaky_tanh or tanh.",
    )
    activation.resize(channels)
    return activation


class DenseNetwork(FlowNetwork):
    """`depth + 1` dense layers with an activation between each two."""

    default_depth = 5
    dense: Any  # Both are ModuleLists, whose items have no type.
    maps: Any

    def __init__(self, channels: int, depth: int, activation: Spec) -> None:
        super().__init__(channels, depth, activation)
        self.dense = nn.ModuleList(Dense(channels) for _ in range(depth + 1))
        self.maps = nn.ModuleList(flow_activation(activation, channels) for _ in range(depth))
        self.analytic = all(layer.analytic for layer in self.maps)
        self.onto = all(layer.onto for layer in self.maps)
        for layer in self.dense:
            self._randomise(layer.get_parameter("weight").data)

    def _randomise(self, weight: Tensor) -> None:
        if all(isinstance(layer, LearnedMap) for layer in self.maps):
            weight[:, :-1] = nn.init.orthogonal_(torch.empty_like(weight[:, :-1]))
        else:  # As `nn.Linear` starts.
            weight.uniform_(-(self.channels**-0.5), self.channels**-0.5)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        x, logdet = self.dense[0](x)
        logdet = logdet.expand(len(x))
        for activation, dense in zip(self.maps, self.dense[1:], strict=True):
            x, log_slope = activation.with_log_slope(x)
            x, more = dense(x)
            logdet = logdet + log_slope.sum(-1) + more
        return x, logdet

    def inverse(self, u: Tensor) -> Tensor:
        for activation, dense in zip(self.maps[::-1], self.dense[:0:-1], strict=True):
            u = activation.inverse(dense.inverse(u))
        return self.dense[0].inverse(u)

    def theory(self, prior: Prior) -> Theory:
        if self.depth:
            return super().theory(prior)
        if isinstance(prior, Gaussian):
            return Theory("not identifiable", "any rotation of Gaussian sources fits equally well")
        return Theory("identifiable", "a linear model, if at most one source is Gaussian")


class LinearNetwork(DenseNetwork):
    """One dense layer: linear ICA."""

    default_depth = 0

    def __init__(self, channels: int, depth: int, activation: Spec) -> None:
        super().__init__(channels, 0, activation)
