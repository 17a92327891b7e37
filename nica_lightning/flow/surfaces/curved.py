"""The curved surface: the Laplace VAE of Manring and Huang, on rows."""

import math
from typing import Any

import torch
from torch import Generator, Tensor

from nica_lightning import registry
from nica_lightning._support.randomness import LEAST_UNIFORM
from nica_lightning.flow.posterior import Posterior
from nica_lightning.flow.sources.start import reshape
from nica_lightning.flow.surfaces.base import KINDS, LogDensity, Surface
from nica_lightning.flow.surfaces.network import RowAutoencoder
from nica_lightning.flow.surfaces.noise import ChannelNoise
from nica_lightning.flow.surfaces.plane import Plane

LATENT_DEVIATION = math.sqrt(2)
"""Of the latents at the start: that of a standard Laplace source."""
_DRAWS, _QUICK_DRAWS = 32, 2
"""For each row's bound. Doubling the first gains under a tenth of a nat on the wide benchmarks."""
_DECODED_ROWS = 8192
"""At once, to stay in the cache."""


class Curved(Surface):
    """`x = unit · (decode(z) + noise) + mean`. A row's coordinates are its posterior's median.

    Attributes:
        noise: Each channel's own, under which the surface is trained.
        correlated: A plane's kind of noise, which takes its place afterwards; or `None`.
    """

    name = "curved"
    exact = False

    mean: Tensor
    unit: Tensor

    def __init__(
        self,
        channels: int,
        sources: int,
        depth: int,
        prior: str = "laplace",
        correlated: bool = False,
        charted: bool = False,
    ) -> None:
        super().__init__(channels, sources)
        self.charted = charted
        self.correlated = Plane(channels, 0) if correlated else None
        self.net = RowAutoencoder([channels], sources, RowAutoencoder.default_widths, "swish")
        self.depth = self.net.depth = depth
        self.noise = ChannelNoise(channels)
        self.prior = registry.build("priors", prior)
        self.prior.resize(sources)
        self.prior_name = prior
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("unit", torch.ones(channels))

    @torch.no_grad()
    def start_at(self, x: Tensor, sources: Tensor, unit: Tensor) -> None:
        """Become the linear model of rows `x` with these white `sources`."""
        self.mean = x.mean(0)
        self.unit = unit
        noise = self.net.start_at(self._scaled(x), LATENT_DEVIATION * sources)
        self.noise.log_scale.copy_(noise.log())
        maps, base = self.prior.as_layers()
        for layer in maps:
            reshape(layer, base, self.encode(x))

    def fit_tails(self, x: Tensor) -> None:
        self.net.fit_tails(self._scaled(x))

    @torch.no_grad()
    def correlate_noise(self, x: Tensor, random: Generator) -> None:
        """Fit `correlated` to what a draw from each row's posterior leaves: one step of EM."""
        x = self._scaled(x)
        uniform = torch.rand(len(x), self.sources, generator=random).clamp_min(LEAST_UNIFORM)
        z = Posterior(self.prior, *self.net.encode(x)).draw(uniform)[0]
        self.correlated = Plane.fitted(x - self.net.decode(z), 0)

    @property
    def layout(self) -> dict[str, Any]:
        correlated = self.correlated is not None
        own = {"prior": self.prior_name, "correlated": correlated, "charted": self.charted}
        return super().layout | own

    @property
    def kind(self) -> str:
        return "chart" if self.charted else KINDS[self.depth]

    @property
    def blur(self) -> Tensor:
        return 2 * (2 * self.net.log_scale).exp()

    def _scaled(self, x: Tensor) -> Tensor:
        return (x.to(self.mean) - self.mean) / self.unit

    def encode(self, x: Tensor) -> Tensor:
        return self.net.encode(self._scaled(x))[0]

    def decode(self, z: Tensor, noisy: bool = False) -> Tensor:
        x = self.net.decode(z.to(self.mean))
        return (x + self._sample_noise(x) if noisy else x) * self.unit + self.mean

    def _sample_noise(self, like: Tensor) -> Tensor:
        if self.correlated is None:
            return self.noise.sample(len(like))
        return self.correlated.decode(like[:, :0], noisy=True).to(like)

    def _log_noise(self, residual: Tensor) -> Tensor:
        if self.correlated is None:
            return self.noise.log_prob(residual)
        return self.correlated.log_prob(residual, lambda z: z.sum(1))

    def loss(
        self, x: Tensor, uniform: Tensor, flow: LogDensity | None = None
    ) -> tuple[Tensor, Tensor]:
        """The negative ELBO `(n,)`, and the coordinates. `uniform`, `(n, k)`, drives the draw.

        A `flow` on the coordinates takes the place of the surface's own prior.
        """
        x = self._scaled(x)
        posterior = Posterior(self.prior, *self.net.encode(x))
        z, kl = posterior.draw(uniform)
        loss = kl.sum(1) - self.noise.log_prob(x - self.net.decode(z))
        if flow is not None:
            loss = loss + self.prior.log_prob(z).sum(1) - flow(z)
        return loss, posterior.loc

    def log_prob(self, x: Tensor, prior: LogDensity, quick: bool = False) -> Tensor:
        """The importance-weighted bound (Burda et al., 2016), with draws `zⱼ` from the posterior:

            log p(x) ≳ log meanⱼ p(x | zⱼ) prior(zⱼ) / q(zⱼ | x)

        Every row gets the same evenly spread draws, so that its score depends on it alone.
        """
        draws = _QUICK_DRAWS if quick else _DRAWS
        bounds = []
        sobol = torch.quasirandom.SobolEngine(self.sources, scramble=True, seed=0)
        uniform = sobol.draw(draws).clamp(1e-6, 1 - 1e-6).to(self.mean)
        offsets = torch.distributions.Laplace(0.0, 1.0, False).icdf(uniform)
        for rows in self._scaled(x).split(_DECODED_ROWS // draws):
            loc, log_scale = (part[:, None] for part in self.net.encode(rows))
            z = (loc + log_scale.exp() * offsets).flatten(0, 1)
            residual = rows.repeat_interleave(draws, 0) - self.net.decode(z)
            joint = (self._log_noise(residual) + prior(z)).view(len(rows), draws)
            posterior = -(offsets.abs() + log_scale + math.log(2)).sum(-1)
            bounds.append((joint - posterior).logsumexp(1))
        return torch.cat(bounds) - math.log(draws) - self.unit.log().sum()
