"""The VAE as a LightningModule."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nica_lightning import registry
from nica_lightning._support.errors import require, warn
from nica_lightning._support.randomness import LEAST_UNIFORM, generator
from nica_lightning.fitted.vae.backbone import Backbone
from nica_lightning.fitted.vae.pixels import Pixels
from nica_lightning.fitted.vae.pretrained import Features, Pretrained
from nica_lightning.fitted.vae.theory import features_theory, latents_theory
from nica_lightning.flow.autoencoder import Autoencoder
from nica_lightning.flow.posterior import Posterior
from nica_lightning.flow.theory import Theory
from nica_lightning.models.base import Model, Stage
from nica_lightning.models.refinement import Refinement, most_sources, unmixing_stage
from nica_lightning.models.vae.known_scores import KnownScores
from nica_lightning.models.vae.latents import MOST_REFINED_IMAGES, to_unmix, usage
from nica_lightning.models.vae.schedule import Schedule, kl_share
from nica_lightning.observations import Data, thinned
from nica_lightning.registry import Spec

_ACTIVE_NATS = 0.1
"""For the logged count: a latent whose mean KL is below this tells next to nothing of an image."""
_MOST_LATENTS = 4096
"""The second step decomposes their covariance, at the cube of their number."""
_MEAN_IMAGE_ROWS = 512
"""Their mean is within a twentieth of a deviation of that of all images."""


class VAE(Model):
    """A convolutional VAE, whose loss for one image with pixels in [-1, 1] is

    `mse_weight · MSE + pyramid_weight · pyramid loss + kl_weight · KL`.

    Args:
        prior: A registered prior. The posterior is Laplace, or Gaussian under `gaussian`.
        activation: A registered activation, for the hidden layers.
        network: A registered encoder and decoder. `patch` is small and quick; `paper` is the one
            of Manring and Huang.
        n_components: The number of latents; with a backbone, the number of sources from it.
        widths: The number of filters at each resolution, finest first.
        dense: The widths of dense layers on each side of the latents. They help where a few
            factors act very nonlinearly, as position does.
        kl_weight: The price of one nat per image, in mean error per pixel. Lower it to use more
            latents.
        mse_weight: The weight of the mean squared error.
        pyramid_weight: The weight of the Laplacian-pyramid loss.
        pyramid_ratio: The weight of each pyramid level over that of the next finer one.
        focus: Weight errors by a central Gaussian whose deviation is this share of half the
            image's side. It suits aligned subjects. By default all pixels count alike.
        flip: Mirror half of the training images, left to right.
        refine: After training, unmix the informative latents with a flow.
        max_refined: The most directions that it unmixes.
        max_depth: The most nonlinear blocks in that flow; 0 makes it linear ICA. By default 4 for
            up to ten directions, and else 0.
        lr: AdamW's peak learning rate. Where n devices each take a default batch, it is
            multiplied by √n.
        lr_decay: Multiply the rate by this after each epoch. By default the rate and the KL term
            warm up, and the rate falls to zero over the second half of training.
        weight_decay: AdamW's weight decay.
        channels_last: Keep activations in the memory order that convolutions prefer.
        compile: Train through `torch.compile`.
        colour_weight: The weight of a mean squared error that ignores `focus`. It keeps the
            colours right, and the edges of the frame.
        kl_surge: Early in training the KL term's weight is multiplied by a factor that falls from
            this to 1. Latents are then taken up one by one, and none repeats the others.
        backbone: The Hugging Face name, or the folder, of a pretrained image model. The sources are
            then unmixed from its features, and the networks only learn to draw them.
        backbone_size: The side at which it sees the images. By default 1.5 times theirs.
        free_latents: With a backbone, the further latents for what its sources leave out.
    """

    epochs = 100
    chunk_rows = 128

    net: Autoencoder
    _nats: Tensor
    _scored: int
    _known: Tensor | None = None

    def __init__(
        self,
        prior: Spec = "laplace",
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
        self.prior = registry.build("priors", prior)
        # The encoder infers these. A backbone's latents are given, and come before them.
        self.inferred = n_components if backbone is None else free_latents
        self.prior.resize(self.inferred)
        self.analytic = kind.analytic and registry.build("activations", activation).analytic
        self.activation, self.network, self.n_components = activation, network, n_components
        self.kl_weight, self.mse_weight, self.pyramid_weight = kl_weight, mse_weight, pyramid_weight
        self.pyramid_ratio, self.focus, self.flip = pyramid_ratio, focus, flip
        self.colour_weight, self.kl_surge = colour_weight, kl_surge
        self.backbone, self.backbone_size = backbone, backbone_size
        self.refine, self.max_refined, self.max_depth = refine, max_refined, max_depth
        self.lr, self.lr_decay, self.weight_decay = lr, lr_decay, weight_decay
        self.layout = torch.channels_last if channels_last else torch.contiguous_format
        self.compiles = compile
        self.refinement: Refinement | None = None
        self.pretrained: Pretrained | None = None
        self._compiled: Callable[..., dict[str, Tensor]] | None = None
        self.known_scores = KnownScores()

    # Building

    def prepare(self, data: Data) -> None:
        require(
            data.observations.are_images,
            "This VAE needs images. For a table use table.yaml with --model.n_components, which "
            "fits a VAE to its rows where that helps.",
        )
        values, rows = data.observations.values, data.rows["train"]
        structure: dict[str, Any] = {"shape": list(values.shape[1:])}
        if self.backbone is not None:
            backbone = Backbone(str(self.backbone), size=self.backbone_size)
            most = min(self.n_components, max(most_sources(len(rows)), 2))
            if most < self.n_components:
                warn(
                    f"{len(rows):,} training images allow {most} sources, not {self.n_components}."
                )
            features = self._features(backbone, values).of(thinned(rows, MOST_REFINED_IMAGES))
            self.pretrained = Pretrained.fitted(backbone, features, most)
            structure["pretrained"] = self.pretrained.structure()
        self.build(structure)
        some = values[thinned(rows, _MEAN_IMAGE_ROWS)]
        self.net.adapt(self.observed.scaled(torch.from_numpy(np.array(some))))

    def _features(self, backbone: Backbone, images: np.ndarray) -> Features:
        features = Features(backbone, images, self.trainer.strategy.root_device)
        features.share_out(self.trainer)
        backbone.release()
        return features

    def build(self, structure: dict[str, Any]) -> None:
        pretrained = structure.get("pretrained")
        require(
            (pretrained is None) == (self.backbone is None),
            "A run with a backbone and one without cannot continue each other.",
        )
        # One that is kept still knows the data's features when the best weights are restored.
        if pretrained and not (self.pretrained and self.pretrained.structure() == pretrained):
            self.pretrained = Pretrained(**pretrained)
        shape, k = structure["shape"], self.given + self.inferred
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
        self.refinement = Refinement.empty(k, flow) if flow else None
        self.findings = dict(structure.get("findings", {}))

    def structure(self) -> dict[str, Any]:
        flow = self.refinement.flow.structure() if self.refinement else None
        structure = {"shape": list(self.net.shape), "refinement": flow, "findings": self.findings}
        return structure | ({"pretrained": self.pretrained.structure()} if self.pretrained else {})

    @property
    def given(self) -> int:
        """How many of the first latents come from a backbone."""
        return self.pretrained.components if self.pretrained else 0

    def second_step(self, data: Data, earlier: Model | None = None) -> Stage | None:
        if before := getattr(earlier, "pretrained", None):  # The sources will be matched to its.
            before.remember(before.features(data.observations.values, self.device))
        chosen = to_unmix(self, data) if self.refine else None
        if chosen is None:
            return None
        return unmixing_stage(
            *chosen,
            partial(setattr, self, "refinement"),
            max_depth=self.max_depth,
            kinked=bool(self.prior.kinks),
            earlier=getattr(earlier, "refinement", None),
        )

    @torch.no_grad()
    def finish(self, data: Data) -> None:
        super().finish(data)
        if not self.continued:  # The sources proper come before the latents that were not unmixed.
            proper = self.refinement.active if self.refinement else self.given
            first = (self.order >= proper).int().argsort(stable=True)
            for name in ("order", "sign", "median"):
                setattr(self, name, getattr(self, name)[first])
        if self.pretrained:
            self.findings |= {
                "backbone": self.pretrained.backbone.name,
                "active_latents": self.given,
            }
        elif len(data.rows["train"]) > 1:
            self.findings |= usage(self, data)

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
        z = self.latents(x)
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
        flow = self.refinement.flow if self.refinement else None
        if self.pretrained:
            return features_theory(flow)
        return latents_theory(self.prior, self.analytic, flow)

    def summary(self) -> dict[str, Any]:
        if not self.refinement:
            return super().summary()
        flow = self.refinement.flow.summary()
        chosen = {f"refinement_{name}": flow[name] for name in ("depth", "prior")}
        return {**self.findings, "refined_sources": self.refinement.active, **chosen}

    # Training

    def losses(self, x: Tensor, uniform: Tensor, given: Tensor | None = None) -> dict[str, Tensor]:
        """Each image's `loss`, `reconstruction` and `mse`, `(b,)`; `kl` and `latents`, `(b, k)`.

        `uniform`, `(b, k)`, drives the posterior's draw. `mse` is for pixels in [0, 1].
        A backbone's latents must be `given`.
        """
        target = self.observed.scaled(x)
        encoded = self.net.encode(target)
        with torch.autocast(x.device.type, enabled=False):
            posterior = self._posterior(encoded)
            z, kl = posterior.draw(uniform)
        z, latents = (
            u if given is None else torch.cat([given, u], 1) for u in (z, posterior.median)
        )
        decoded = self.net.decode(z)
        with torch.autocast(x.device.type, enabled=False):
            reconstruction, mse = self.observed.errors(decoded, target)
        return {
            "loss": reconstruction + self.kl_weight * kl.sum(1),
            "reconstruction": reconstruction,
            "mse": mse,
            "kl": kl,
            "latents": latents,
        }

    def _uniform(self, key: list[int], rows: int, rank: int = 0, ranks: int = 1) -> Tensor:
        """This rank's `(rows, k + 1)` share of noise that depends on `key` alone."""
        whole = np.random.default_rng(key).random((rows * ranks, self.inferred + 1), np.float32)
        share = torch.from_numpy(whole[rank::ranks].clip(LEAST_UNIFORM))
        return share.to(self.device, non_blocking=True)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        require(
            self.trainer.precision in ("32-true", "bf16-mixed", "16-mixed"),
            f"A VAE cannot use --trainer.precision {self.trainer.precision}. "
            "Choose 32-true, bf16-mixed or 16-mixed.",
        )
        if self.pretrained:
            images = self.trainer.datamodule.observations.values  # type: ignore[attr-defined]
            self.pretrained.remember(self._features(self.pretrained.backbone, images))

    def configure_optimizers(self) -> Any:
        learned = [p for p in self.parameters() if p.requires_grad]
        # Lightning cannot clip the gradients of a fused optimiser under mixed precision.
        fused = not self.trainer.gradient_clip_val
        # A batch n times as large has 1/√n of the gradient noise, so Adam may step √n as far.
        n = self.trainer.datamodule.batch_scale  # type: ignore[attr-defined]
        lr = self.lr * n**0.5
        adam = torch.optim.AdamW(learned, lr, weight_decay=self.weight_decay, fused=fused)
        self._kl_warm_up = 1.0
        if self.lr_decay is not None:
            return [adam], [torch.optim.lr_scheduler.ExponentialLR(adam, self.lr_decay)]
        total = self.trainer.estimated_stepping_batches
        schedule = Schedule(total if total > 0 else float("inf"), n)
        self._kl_warm_up = schedule.kl_warm_up
        scheduler = torch.optim.lr_scheduler.LambdaLR(adam, lambda step: schedule.rate_share(step))
        return [adam], [{"scheduler": scheduler, "interval": "step"}]

    def on_train_start(self) -> None:
        # Both describe weights that are about to change.
        self.refinement, self.findings = None, {}
        if self.pretrained:
            self._known = torch.from_numpy(self.pretrained.known).to(self.device)
        self._compiled = torch.compile(self.losses) if self.compiles else None

    def on_train_end(self) -> None:
        self._compiled, self._known = None, None

    def on_train_epoch_start(self) -> None:
        self._sums, self._rows = torch.zeros(3, device=self.device), 0

    def training_step(self, batch: dict[str, Tensor], batch_idx: int) -> Tensor:
        x, key = batch["x"], [generator().initial_seed(), self.current_epoch, batch_idx]
        uniform = self._uniform(key, len(x), self.global_rank, self.trainer.world_size)
        x = self.observed.random_view(x, uniform[:, -1])
        given = None if self._known is None else self._known[batch["index"]]
        terms = (self._compiled or self.losses)(x, uniform[:, :-1], given)
        sums = [terms[name].detach().sum() for name in ("loss", "reconstruction", "kl")]
        self._sums, self._rows = self._sums + torch.stack(sums), self._rows + len(x)
        share = kl_share(self.global_step, self._kl_warm_up, self.kl_surge)
        return terms["reconstruction"].lerp(terms["loss"], share).mean() * batch["weight"]

    def on_train_epoch_end(self) -> None:
        means = self._sums / max(self._rows, 1)
        for name, mean in zip(("loss", "reconstruction", "kl"), means, strict=True):
            self.log(f"train_{name}", mean, sync_dist=True)

    @property
    def _split(self) -> str:
        return "test" if self.trainer.testing else "val"

    def validation_step(self, batch: dict[str, Tensor], batch_idx: int) -> None:
        """Log the loss and its terms. An image's noise is the same at every evaluation."""
        x, stage = batch["x"], self._split
        uniform = self._uniform([int(batch["index"][0])], len(x))[:, :-1]
        terms = self.losses(x, uniform, self.pretrained(x) if self.pretrained else None)
        self._nats, self._scored = self._nats + terms["kl"].sum(0), self._scored + len(x)
        terms["kl"] = terms["kl"].sum(1)
        for name in ("loss", "reconstruction", "mse", "kl"):
            self.log(f"{stage}_{name}", terms[name].mean(), batch_size=len(x))
        z = self.refinement(terms["latents"]) if self.refinement else terms["latents"]
        self.log_mcc(stage, z, batch)
        attributes = self.trainer.datamodule.observations.attributes  # type: ignore[attr-defined]
        self.known_scores.update(z, batch, attributes, quick=self.trainer.state.fn == "fit")

    def on_validation_epoch_start(self) -> None:
        self._nats, self._scored = torch.zeros(self.inferred, device=self.device), 0

    def on_validation_epoch_end(self) -> None:
        active = (self._nats > _ACTIVE_NATS * self._scored).sum().float()
        self.log(f"{self._split}_active_latents", active)
        for name, score in self.known_scores.pop().items():
            self.log(f"{self._split}_{name}", score)

    on_test_epoch_start, test_step = on_validation_epoch_start, validation_step
    on_test_epoch_end = on_validation_epoch_end
