"""The VAE as a LightningModule."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.lr_scheduler import ExponentialLR, LambdaLR

from nica_lightning._support.errors import require, warn
from nica_lightning._support.randomness import LEAST_UNIFORM, generator
from nica_lightning._support.team import Team
from nica_lightning.data.ranks import team_of
from nica_lightning.fitted.model import FittedModel
from nica_lightning.fitted.vae.backbone import Backbone
from nica_lightning.fitted.vae.model import Encoded, FittedVAE
from nica_lightning.fitted.vae.pretrained import Features, Pretrained
from nica_lightning.models.base import Model
from nica_lightning.models.refinement import most_sources
from nica_lightning.models.vae.known_scores import KnownScores
from nica_lightning.models.vae.latents import MOST_REFINED_IMAGES, effects, encoded, is_sound, usage
from nica_lightning.models.vae.schedule import Schedule, kl_share
from nica_lightning.models.vae.second_step import second_step
from nica_lightning.observations import Data, thinned

_SECOND_STEP_SETTINGS = ("prior", "max_refined")
_ACTIVE_NATS = 0.1
"""For the logged count: a latent whose mean KL is below this tells next to nothing of an image."""
_MEAN_IMAGE_ROWS = 512
"""Their mean is within a twentieth of a deviation of that of all images."""


class VAE(FittedVAE, Model):
    """A convolutional VAE, whose loss for one image with pixels in [-1, 1] is

    `mse_weight · MSE + pyramid_weight · pyramid loss + kl_weight · KL`.

    >>> VAE(n_components=8, widths=[16, 32]).hparams["widths"]
    [16, 32]

    Args:
        prior: A registered prior, for training and for the second step. `auto` trains under
            `laplace`, and lets the second step choose. The posterior is Laplace, or Gaussian under
            `gaussian`.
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
        refine: After training, unmix the informative latents, unless that makes them worse.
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
    takes_optimizer = True

    _nats: Tensor
    _scored: int
    _known: Tensor | None = None
    _compiled: Callable[..., dict[str, Tensor]] | None = None

    def prepare(self, data: Data) -> None:
        require(
            data.observations.are_images,
            "This VAE needs images. For a table use table.yaml with --model.n_components, which "
            "fits a VAE to its rows where that helps.",
        )
        values = data.observations.values
        rows = data.rows["train"]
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
        features.share_out(team_of(self.trainer))
        backbone.release()
        return features

    def encode_all(self, data: Data, team: Team) -> None:
        self.encoded = encoded(self.eval(), data, team)

    def _encoded(self, data: Data) -> Encoded:
        if self.encoded is None or self.encoded.images is not data.observations.values:
            self.encoded = encoded(self, data, Team())
        return self.encoded

    def second_step(self, data: Data, earlier: FittedModel | None = None) -> None:
        if before := getattr(earlier, "pretrained", None):  # The sources will be matched to its.
            before.remember(before.features(data.observations.values, self.device))
        if self.refine and is_sound(found := self._encoded(data)):
            then = {} if earlier is None else earlier.arguments
            alike = all(then.get(name) == self.arguments[name] for name in _SECOND_STEP_SETTINGS)
            start = getattr(earlier, "refinement", None) if alike else None
            chooser = partial(effects, self, data, found) if self.focus else None
            self.refinement = second_step(self, found.views, found.noise, start, chooser)
            self.to(self.device)

    def release(self) -> None:
        super().release()
        self.encoded = None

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
            self.findings |= usage(self, data, self._encoded(data))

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
        self.known_scores = KnownScores()
        if self._has_datamodule:
            self.training_data.chunked = True
        if self.pretrained and (stage == "fit" or self._has_datamodule):
            images = self.training_data.observations.values
            self.pretrained.remember(self._features(self.pretrained.backbone, images))

    def configure_optimizers(self) -> Any:
        learned = [p for p in self.parameters() if p.requires_grad]
        # Lightning cannot clip the gradients of a fused optimiser under mixed precision.
        fused = not self.trainer.gradient_clip_val
        # A batch n times as large has 1/√n of the gradient noise, so Adam may step √n as far.
        n = self.training_data.batch_scale
        lr = self.lr * n**0.5
        adamw = partial(torch.optim.AdamW, lr=lr, weight_decay=self.weight_decay, fused=fused)
        optimizer = (self.make_optimizer or adamw)(learned)
        total = self.trainer.estimated_stepping_batches if self.lr_decay is None else 0
        schedule = Schedule(total if total > 0 else float("inf"), n)
        self._kl_warm_up = schedule.kl_warm_up if self.lr_decay is None else 1.0
        if self.make_scheduler is not None:
            return self.scheduled(optimizer)
        if self.lr_decay is not None:
            return [optimizer], [ExponentialLR(optimizer, self.lr_decay)]
        scheduler = LambdaLR(optimizer, lambda step: schedule.rate_share(step))
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]

    def on_train_start(self) -> None:
        # These describe weights that are about to change.
        self.encoded = None
        self.refinement = None
        self.findings = {}
        if self.pretrained:
            self._known = torch.from_numpy(self.pretrained.known).to(self.device)
        self._compiled = torch.compile(self.losses) if self.compiles else None

    def on_train_end(self) -> None:
        super().on_train_end()
        self._compiled = None
        self._known = None

    def on_train_epoch_start(self) -> None:
        self._sums = torch.zeros(3, device=self.device)
        self._rows = 0

    def training_step(self, batch: dict[str, Tensor], batch_idx: int) -> Tensor:
        x = batch["x"]
        key = [generator().initial_seed(), self.current_epoch, batch_idx]
        uniform = self._uniform(key, len(x), self.global_rank, self.trainer.world_size)
        x = self.observed.random_view(x, uniform[:, -1])
        given = None
        if self.pretrained and self._known is not None:
            given = self._known[batch["index"]] if self._has_datamodule else self.pretrained(x)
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

    def _scored_losses(self, x: Tensor, uniform: Tensor) -> dict[str, Tensor]:
        return self.losses(x, uniform, self.pretrained(x) if self.pretrained else None)

    def validation_step(self, batch: dict[str, Tensor], batch_idx: int) -> None:
        """Log the loss and its terms. An image's noise is the same at every evaluation."""
        x = batch["x"]
        stage = self._split
        if "common" in batch:
            uniform = self._noise[self._scored :][: len(x), :-1]
        else:
            uniform = self._uniform([batch_idx], len(x))[:, :-1]
        terms = self.shared(self._scored_losses, batch, x, uniform)
        self._nats, self._scored = self._nats + terms["kl"].sum(0), self._scored + len(x)
        terms["kl"] = terms["kl"].sum(1)
        for name in ("loss", "reconstruction", "mse", "kl"):
            self.log(f"{stage}_{name}", terms[name].mean(), batch_size=len(x))
        z = self.refinement(terms["latents"]) if self.refinement else terms["latents"]
        self.log_mcc(stage, z, batch)
        attributes = self.training_data.observations.attributes if self._has_datamodule else None
        self.known_scores.update(z, batch, attributes, quick=self.trainer.state.fn == "fit")

    def on_validation_epoch_start(self) -> None:
        self._nats = torch.zeros(self.inferred, device=self.device)
        self._scored = 0
        if self._has_datamodule and len(rows := self.training_data.rows[self._split]):
            runs = np.array_split(rows, -(-len(rows) // self.training_data.batch_size))
            self._noise = torch.cat([self._uniform([int(run[0])], len(run)) for run in runs])

    def on_validation_epoch_end(self) -> None:
        active = (self._nats > _ACTIVE_NATS * self._scored).sum().float()
        self.log(f"{self._split}_active_latents", active)
        for name, score in self.known_scores.pop().items():
            self.log(f"{self._split}_{name}", score)

    on_test_epoch_start, test_step = on_validation_epoch_start, validation_step
    on_test_epoch_end = on_validation_epoch_end
