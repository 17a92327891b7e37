"""The VAE as plain torch."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from nica_lightning import registry
from nica_lightning._support.errors import require
from nica_lightning.fitted.model import FittedModel
from nica_lightning.fitted.vae.pixels import Pixels
from nica_lightning.fitted.vae.pretrained import Pretrained
from nica_lightning.fitted.vae.refinement import Refinement
from nica_lightning.fitted.vae.theory import features_theory, latents_theory
from nica_lightning.flow.autoencoder import Autoencoder
from nica_lightning.flow.posterior import Posterior
from nica_lightning.flow.theory import BOX_CORNERS, Theory
from nica_lightning.registry import Spec

_MOST_LATENTS = 4096
"""The second step decomposes their covariance, at the cube of their number."""
_CHUNK = 8192
"""Latents are small, and go through the second step so many at once."""


class Encoded(NamedTuple):
    """What the trained encoder makes of a data set, for all that follows training.

    Attributes:
        latents: Those of all `images`, `(n, k)`.
        views: Those of some training images, in each form that training showed: `(·, views, k)`.
        noise: Each latent's mean posterior variance among those.
    """

    images: np.ndarray
    latents: np.ndarray
    views: np.ndarray
    noise: np.ndarray


class FittedVAE(FittedModel):
    """`VAE`, which describes the arguments, without its training."""

    chunk_rows = 128

    net: Autoencoder

    def __init__(
        self,
        prior: Spec = "auto",
        activation: Spec = "swish",
        network: str = "patch",
        n_components: int = 64,
        widths: list[int] | None = None,
        dense: list[int] | None = None,
        kl_weight: float = 1e-4,
        mse_weight: float = 0.3,
        pyramid_weight: float = 1.0,
        pyramid_ratio: float = 0.5,
        focus: float | None = None,
        flip: bool = False,
        refine: bool = True,
        max_refined: int = 32,
        max_depth: int | None = None,
        lr: float = 3e-3,
        lr_decay: float | None = None,
        weight_decay: float = 0.05,
        channels_last: bool = True,
        compile: bool = False,
        colour_weight: float = 0.0,
        kl_surge: float = 1.0,
        backbone: str | None = None,
        backbone_size: int | None = None,
        free_latents: int = 64,
    ) -> None:
        super().__init__()
        kind = registry.resolve("networks", network)
        self.widths = list(kind.default_widths if widths is None else widths)
        require(min(self.widths, default=0) > 0, "widths must list positive numbers of filters.")
        self.dense = list(dense or [])
        require(min(self.dense, default=1) > 0, "dense must list positive numbers of units.")
        require(0 < n_components <= _MOST_LATENTS, f"n_components must be 1 to {_MOST_LATENTS}.")
        require(0 < free_latents <= _MOST_LATENTS, f"free_latents must be 1 to {_MOST_LATENTS}.")
        require(
            min(kl_weight, mse_weight, pyramid_weight, colour_weight, weight_decay) >= 0,
            "kl_weight, mse_weight, pyramid_weight, colour_weight and weight_decay must be 0 or "
            "more.",
        )
        require(kl_surge >= 1, f"kl_surge must be 1 or more, not {kl_surge}.")
        require((max_depth or 0) >= 0, "max_depth must be 0 or more.")
        require(
            backbone_size is None or 8 <= backbone_size <= 1024, "backbone_size must be 8 to 1024."
        )
        require(backbone is None or n_components > 1, "A backbone needs n_components of 2 or more.")
        require(mse_weight + pyramid_weight > 0, "Make mse_weight or pyramid_weight positive.")
        require(lr > 0 and pyramid_ratio > 0, "lr and pyramid_ratio must be positive.")
        require(lr_decay is None or 0 < lr_decay <= 1, "lr_decay must be above 0 and at most 1.")
        require(focus is None or focus > 0, f"focus must be positive or null, not {focus}.")
        require(max_refined > 1, "max_refined must be 2 or more. Or set --model.refine false.")
        self.prior = registry.build("priors", "laplace" if prior == "auto" else prior)
        # The encoder infers these. A backbone's latents are given, and come before them.
        self.inferred = n_components if backbone is None else free_latents
        self.prior.resize(self.inferred)
        self.analytic = kind.analytic and registry.build("activations", activation).analytic
        self.activation = activation
        self.network = network
        self.n_components = n_components
        self.kl_weight = kl_weight
        self.mse_weight = mse_weight
        self.pyramid_weight = pyramid_weight
        self.pyramid_ratio = pyramid_ratio
        self.focus = focus
        self.flip = flip
        self.colour_weight = colour_weight
        self.kl_surge = kl_surge
        self.backbone = backbone
        self.backbone_size = backbone_size
        self.refine = refine
        self.max_refined = max_refined
        self.max_depth = max_depth
        self.lr = lr
        self.lr_decay = lr_decay
        self.weight_decay = weight_decay
        self.layout = torch.channels_last if channels_last else torch.contiguous_format
        self.compiles = compile
        self.refinement: Refinement | None = None
        self.pretrained: Pretrained | None = None
        self.encoded: Encoded | None = None

    # Building

    def build(self, structure: dict[str, Any]) -> None:
        pretrained = structure.get("pretrained")
        require(
            (pretrained is None) == (self.backbone is None),
            "A run with a backbone and one without cannot continue each other.",
        )
        # One that is kept still knows the data's features when the best weights are restored.
        if pretrained and not (self.pretrained and self.pretrained.structure() == pretrained):
            self.pretrained = Pretrained(**pretrained)
        shape = structure["shape"]
        k = self.given + self.inferred
        kind = registry.resolve("networks", self.network)
        self.net = kind(shape, k, self.widths, self.activation, self.dense)
        self.net.to(memory_format=self.layout)
        self.observed = Pixels(
            shape,
            mse_weight=self.mse_weight,
            pyramid_weight=self.pyramid_weight,
            pyramid_ratio=self.pyramid_ratio,
            focus=self.focus,
            colour_weight=self.colour_weight,
            flip=self.flip and not pretrained,  # A mirror image has other features.
            layout=self.layout,
        )
        flow = structure.get("refinement")
        self.refinement = Refinement.empty(k, flow, structure.get("unfolded")) if flow else None
        self.findings = dict(structure.get("findings", {}))

    def structure(self) -> dict[str, Any]:
        flow = self.refinement.flow.structure() if self.refinement else None
        structure: dict[str, Any] = {"shape": list(self.net.shape), "refinement": flow}
        structure["findings"] = self.findings
        if self.refinement and self.refinement.unfolding:
            structure["unfolded"] = self.refinement.unfolding.width
        return structure | ({"pretrained": self.pretrained.structure()} if self.pretrained else {})

    @property
    def given(self) -> int:
        """How many of the first latents come from a backbone."""
        return self.pretrained.components if self.pretrained else 0

    # Using

    def posterior(self, x: Tensor) -> Posterior:
        """The posterior of images `(b, C, H, W)` with values from 0 to 255."""
        require(
            x.shape[1:] == self.net.shape,
            f"The model takes images of (channels, height, width) {self.net.shape}, not "
            f"{tuple(x.shape[1:])}. Set --data.image_size and --data.channels as in its run.",
        )
        return self._posterior(self.net.encode(self.observed.scaled(x)))

    def _posterior(self, encoded: tuple[Tensor, Tensor]) -> Posterior:
        return Posterior(self.prior, *(part[:, self.given :].float() for part in encoded))

    def latents(self, x: Tensor) -> Tensor:
        """What the decoder takes, `(b, k)`: the latents before the second step."""
        z = self.posterior(x).median
        return torch.cat([self.pretrained(x), z], dim=1) if self.pretrained else z

    def encode(self, x: Tensor) -> Tensor:
        return self._refined(self.latents(x))

    def latents_of(self, values: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        if self.encoded is None or self.encoded.images is not values:
            return super().latents_of(values, rows)
        return self.in_chunks(self._refined, self.encoded.latents, rows, _CHUNK)

    def _refined(self, z: Tensor) -> Tensor:
        return self.refinement(z).float() if self.refinement else z

    def decode(self, z: Tensor) -> Tensor:
        z = self.refinement.inverse(z) if self.refinement else z
        return self.observed.unscaled(self.net.decode(z.float()))

    def sample_latents(self, n: int) -> Tensor:
        if self.refinement:
            return self.refinement.sample(n).float()
        z = self.prior.sample((n, self.inferred)).to(self.device, torch.float32)
        return torch.cat([torch.randn(n, self.given).to(z), z], dim=1) if self.given else z

    def theory(self) -> Theory:
        if "collapsed" in self.findings:
            return Theory("no guarantee", "its latents have collapsed")
        if self.refinement and self.refinement.unfolding:
            return BOX_CORNERS
        flow = self.refinement.flow if self.refinement else None
        if self.pretrained:
            theory = features_theory(flow)
        else:
            theory = latents_theory(self.prior, self.analytic, flow)
        used = self.findings.get("active_latents", 0)
        if theory.promise == "identifiable" and self.refinement and self.refinement.active < used:
            reason = (
                f"it needs all {used} latents in use unmixed, and {self.refinement.active} were"
            )
            return Theory("no guarantee", reason)
        return theory.checked(self.findings)

    def summary(self) -> dict[str, Any]:
        if not self.refinement:
            return super().summary()
        flow = self.refinement.flow.summary()
        chosen = {f"refinement_{name}": flow[name] for name in ("depth", "prior")}
        if self.refinement.unfolding:
            chosen["unfolded_latents"] = self.refinement.unfolding.width
        return {**self.findings, "refined_sources": self.refinement.active, **chosen}
