"""A flow's density: what a solver fits."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from nica_lightning import registry
from nica_lightning.activations.learned import LearnedMap
from nica_lightning.networks import flow_network
from nica_lightning.networks.dense import Dense, DenseNetwork, flow_activation
from nica_lightning.priors import Prior
from nica_lightning.priors.quadrature import log_normaliser
from nica_lightning.priors.smooth import Gaussian
from nica_lightning.registry import Spec
from nica_lightning.theory import Theory, kink_theory


class Reduction(Dense):
    """Splits channels into a principal subspace (the first `kept` outputs) and white noise."""

    def __init__(self, channels: int, kept: int) -> None:
        super().__init__(channels)
        self.kept = kept
        self.weight.requires_grad_(False)

    @torch.no_grad()
    def fit(self, x: Tensor) -> None:
        """Principal components of `x`. The kept ones are scaled alike, to keep their geometry."""
        variances, axes = torch.linalg.eigh(x.double().T.cov(correction=0))
        variances, axes = variances.flip(0).clamp_min(1e-10), axes.flip(1)
        variances[: self.kept] = variances[: self.kept].mean()
        matrix = axes.T / variances.sqrt()[:, None]
        self.weight.copy_(torch.cat([matrix, -matrix @ x.double().mean(0)[:, None]], dim=1))


class Density(nn.Module):
    """Scaled rows to sources, through these steps in turn:

    1. `front`, a learned map of each channel (optional);
    2. `reduction`, if there are fewer sources than channels: the rest is Gaussian noise;
    3. `network`;
    4. `back`, a learned map of each source (optional);
    5. the map onto the prior's support.
    """

    def __init__(
        self, channels: int, sources: int, network: str, activation: Spec, **layout: Any
    ) -> None:
        super().__init__()
        self.channels, self.sources = channels, sources
        self.network_name, self.activation = network, activation
        self.rebuild(**layout)

    def rebuild(self, prior: Spec, depth: int, front: bool = False, back: bool = False) -> None:
        """Replace every part by a new one; a solver does this as it searches."""
        channels, sources = self.channels, self.sources
        self.layout: dict[str, Any] = {"prior": prior, "depth": depth, "front": front, "back": back}
        self.front = flow_activation(self.activation, channels) if front else None
        self.reduction = Reduction(channels, sources) if sources < channels else None
        self.network = flow_network(self.network_name)(sources, depth, self.activation)
        self.back = flow_activation(self.activation, sources) if back else None
        self.use_prior(prior)

    def use_prior(self, spec: Spec) -> None:
        """Replace the prior by a new one."""
        prior: Prior = registry.build("priors", spec)
        prior.resize(self.sources)
        self.log_normaliser = log_normaliser(prior, self.sources)
        self.prior, self.layout["prior"] = prior, spec

    @property
    def depth(self) -> int:
        """The number of nonlinear blocks."""
        return self.network.depth + (self.front is not None)

    @property
    def dense_network(self) -> DenseNetwork:
        """The network, for code that works on dense layers."""
        assert isinstance(self.network, DenseNetwork)
        return self.network

    @property
    def dtype(self) -> torch.dtype:
        return next(self.parameters()).dtype

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The sources `(n, k)`, and all of the log-density `(n,)` but their prior's part."""
        rest: Tensor | float = -self.log_normaliser
        if self.front is not None:
            x, log_slope = self.front.with_log_slope(x)
            rest = rest + log_slope.sum(-1)
        if self.reduction is not None:
            y, logdet = self.reduction(x)
            x, noise = y[:, : self.sources], y[:, self.sources :]
            rest = rest + logdet - (noise.square() + math.log(2 * math.pi)).sum(-1) / 2
        u, logdet = self.network(x)
        if self.back is not None:
            u, log_slope = self.back.with_log_slope(u)
            logdet = logdet + log_slope.sum(-1)
        if not self.prior.unrestricted:
            u, log_slope = self.prior.to_support(u)
            logdet = logdet + log_slope.sum(-1)
        return u, rest + logdet

    def log_prob(self, x: Tensor) -> Tensor:
        """The log-density `(n,)` of scaled rows."""
        s, rest = self(x)
        return self.prior.log_prob(s).sum(-1) + rest

    def inverse(self, s: Tensor, noisy: bool = False) -> Tensor:
        """Sources to scaled rows, with fresh noise or without any."""
        u = self.prior.from_support(s)
        x = self.network.inverse(u if self.back is None else self.back.inverse(u))
        if self.reduction is not None:
            noise = x.new_zeros(len(x), self.channels - self.sources)
            x = self.reduction.inverse(torch.cat([x, noise.normal_() if noisy else noise], dim=1))
        return x if self.front is None else self.front.inverse(x)

    def theory(self) -> Theory:
        """What theory promises for this network and prior."""
        prior = self.prior
        learned = self.front is not None or any(
            isinstance(layer, LearnedMap) for layer in getattr(self.network, "maps", [])
        )
        if self.network_name != "dense" or not learned:
            return self.network.theory(prior)
        if prior.kinks != () or isinstance(prior, Gaussian):
            return kink_theory(prior.kinks, prior.bounded, analytic=True)
        blocks = f"{self.depth} nonlinear blocks" if self.depth > 1 else "one nonlinear block"
        return Theory(
            "no guarantee", f"the prior has no kink, so only the small class, {blocks}, limits it"
        )
