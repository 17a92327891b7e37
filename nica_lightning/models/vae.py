"""The variational autoencoder."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nica_lightning import registry
from nica_lightning.errors import require
from nica_lightning.models.base import Model, Stage
from nica_lightning.models.refinement import Refinement, unmixing_stage
from nica_lightning.networks.autoencoder import Autoencoder
from nica_lightning.objectives.pixels import Pixels
from nica_lightning.objectives.posterior import Posterior
from nica_lightning.observations import Data, thinned
from nica_lightning.randomness import generator
from nica_lightning.registry import Spec
from nica_lightning.theory import Theory, kink_theory

_ACTIVE_NATS = 0.1
_WARM_UP_STEPS, _KL_WARM_UP_STEPS = 100, 300
_MEAN_IMAGE_ROWS = 512
_MOST_LATENTS = 4096
_MOST_REFINED_IMAGES = 20_000


class VAE(Model):
    """A convolutional VAE, whose loss for one image with pixels in [-1, 1] is

    `mse_weight · MSE + pyramid_weight · pyramid loss + kl_weight · KL`.

    Args:
        prior: A registered prior. The posterior is Laplace, or Gaussian under `gaussian`.
        activation: A registered activation, for the hidden layers.
        network: A registered encoder and decoder. `patch` is small and quick; `paper` is the one
            of Manring and Huang.
        n_components: The number of latents.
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
        max_depth: The most nonlinear blocks in that flow; 0 makes it linear ICA.
        lr: AdamW's peak learning rate. Where n devices each take a default batch, it is
            multiplied by √n.
        lr_decay: Multiply the rate by this after each epoch. By default the rate and the KL term
            warm up, and the rate falls to zero over the second half of training.
        weight_decay: AdamW's weight decay.
        channels_last: Keep activations in the memory order that convolutions prefer.
        compile: Train through `torch.compile`.
    """

    epochs = 100
    chunk_rows = 128

    net: Autoencoder
    _nats: Tensor
    _scored: int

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
        max_depth: int = 0,
        lr: float = 3e-3,
        lr_decay: float | None = None,
        weight_decay: float = 0.05,
        channels_last: bool = True,
        compile: bool = False,
    ) -> None:
        super().__init__()
        kind = registry.resolve("networks", network)
        self.widths = list(kind.default_widths if widths is None else widths)
        require(min(self.widths, default=0) > 0, "widths must list positive numbers of filters.")
        self.dense = list(dense or [])
        require(min(self.dense, default=1) > 0, "dense must list positive numbers of units.")
        require(0 < n_components <= _MOST_LATENTS, f"n_components must be 1 to {_MOST_LATENTS}.")
        require(
            min(kl_weight, mse_weight, pyramid_weight, weight_decay, max_depth) >= 0,
            "kl_weight, mse_weight, pyramid_weight, weight_decay and max_depth must be 0 or more.",
        )
        require(mse_weight + pyramid_weight > 0, "Make mse_weight or pyramid_weight positive.")
        require(lr > 0 and pyramid_ratio > 0, "lr and pyramid_ratio must be positive.")
        require(lr_decay is None or 0 < lr_decay <= 1, "lr_decay must be above 0 and at most 1.")
        require(focus is None or focus > 0, f"focus must be positive or null, not {focus}.")
        require(max_refined > 1, "max_refined must be 2 or more. Or set --model.refine false.")
        self.prior = registry.build("priors", prior)
        self.prior.resize(n_components)
        self.analytic = kind.analytic and registry.build("activations", activation).analytic
        self.activation, self.network, self.n_components = activation, network, n_components
        self.kl_weight, self.mse_weight, self.pyramid_weight = kl_weight, mse_weight, pyramid_weight
        self.pyramid_ratio, self.focus, self.flip = pyramid_ratio, focus, flip
        self.refine, self.max_refined, self.max_depth = refine, max_refined, max_depth
        self.lr, self.lr_decay, self.weight_decay = lr, lr_decay, weight_decay
        self.layout = torch.channels_last if channels_last else torch.contiguous_format
        self.compiles = compile
        self.refinement: Refinement | None = None
        self._compiled: Callable[[Tensor, Tensor], dict[str, Tensor]] | None = None

    # Building

    def prepare(self, data: Data) -> None:
        require(data.observations.are_images, "A VAE needs images. For a table use table.yaml.")
        super().prepare(data)
        some = data.observations.values[thinned(data.rows["train"], _MEAN_IMAGE_ROWS)]
        self.net.adapt(self.observed.scaled(torch.from_numpy(np.array(some))))

    def build(self, structure: dict[str, Any]) -> None:
        shape, k = structure["shape"], self.n_components
        kind = registry.resolve("networks", self.network)
        self.net = kind(shape, k, self.widths, self.activation, self.dense)
        self.net.to(memory_format=self.layout)
        self.observed = Pixels(
            shape,
            mse_weight=self.mse_weight,
            pyramid_weight=self.pyramid_weight,
            pyramid_ratio=self.pyramid_ratio,
            focus=self.focus,
            flip=self.flip,
            layout=self.layout,
        )
        flow = structure.get("refinement")
        self.refinement = Refinement.empty(k, flow) if flow else None
        self.findings = dict(structure.get("findings", {}))

    def structure(self) -> dict[str, Any]:
        flow = self.refinement.flow.structure() if self.refinement else None
        return {"shape": list(self.net.shape), "refinement": flow, "findings": self.findings}

    def second_step(self, data: Data, earlier: Model | None = None) -> Stage | None:
        def moments(x: Tensor) -> Tensor:
            views = [self.posterior(view) for view in self.observed.views(x)]
            return torch.stack([torch.stack([q.median, q.variance], dim=1) for q in views], dim=1)

        if not self.refine:
            return None
        rows = thinned(data.rows["train"], _MOST_REFINED_IMAGES)
        posteriors = self.in_chunks(moments, data.observations.values, rows).astype(np.float64)
        attach, before = partial(setattr, self, "refinement"), getattr(earlier, "refinement", None)
        return unmixing_stage(posteriors, self.max_refined, self.max_depth, attach, before)

    # Using

    def posterior(self, x: Tensor) -> Posterior:
        """The posterior of images `(b, C, H, W)` with values from 0 to 255."""
        require(
            x.shape[1:] == self.net.shape,
            f"The model takes images of (channels, height, width) {self.net.shape}, not "
            f"{tuple(x.shape[1:])}. Set --data.image_size and --data.channels as in its run.",
        )
        return Posterior(self.prior, *self.net.encode(self.observed.scaled(x)))

    def encode(self, x: Tensor) -> Tensor:
        z = self.posterior(x).median
        return self.refinement(z).float() if self.refinement else z

    def decode(self, z: Tensor) -> Tensor:
        z = self.refinement.inverse(z) if self.refinement else z
        return self.observed.unscaled(self.net.decode(z.float()))

    def sample_latents(self, n: int) -> Tensor:
        if self.refinement:
            return self.refinement.sample(n).float()
        return self.prior.sample((n, self.n_components)).to(self.device, torch.float32)

    def theory(self) -> Theory:
        prior = self.refinement.flow.density.prior if self.refinement else self.prior
        if self.prior.kinks and prior.kinks == ():
            reason = "the VAE's prior has a kink, but its second step chose a smooth one"
            return Theory("no guarantee", reason)
        kinked = kink_theory(prior.kinks, prior.bounded, self.analytic)
        caveat = ", if the decoder is injective and noise-free" * (kinked.promise == "identifiable")
        return Theory(kinked.promise, kinked.reason + caveat)

    def summary(self) -> dict[str, Any]:
        if not self.refinement:
            return super().summary()
        flow = self.refinement.flow.summary()
        chosen = {f"refinement_{name}": flow[name] for name in ("depth", "prior")}
        return {**self.findings, "refined_sources": self.refinement.active, **chosen}

    # Training

    def losses(self, x: Tensor, uniform: Tensor) -> dict[str, Tensor]:
        """Each image's `loss`, `reconstruction` and `mse`, `(b,)`; `kl` and `latents`, `(b, k)`.

        `uniform`, `(b, k)`, drives the posterior's draw. `mse` is for pixels in [0, 1].
        """
        target = self.observed.scaled(x)
        encoded = self.net.encode(target)
        with torch.autocast(x.device.type, enabled=False):
            posterior = Posterior(self.prior, *(part.float() for part in encoded))
            z, kl = posterior.draw(uniform)
        decoded = self.net.decode(z)
        with torch.autocast(x.device.type, enabled=False):
            reconstruction, mse = self.observed.errors(decoded, target)
        return {
            "loss": reconstruction + self.kl_weight * kl.sum(1),
            "reconstruction": reconstruction,
            "mse": mse,
            "kl": kl,
            "latents": posterior.median,
        }

    def _uniform(self, key: list[int], rows: int, rank: int = 0, ranks: int = 1) -> Tensor:
        """This rank's `(rows, k + 1)` share of noise that depends on `key` alone."""
        whole = np.random.default_rng(key).random((rows * ranks, self.n_components + 1), np.float32)
        share = torch.from_numpy(whole[rank::ranks].clip(2.0**-25))
        return share.to(self.device, non_blocking=True)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        require(
            self.trainer.precision in ("32-true", "bf16-mixed", "16-mixed"),
            f"A VAE cannot use --trainer.precision {self.trainer.precision}. "
            "Choose 32-true, bf16-mixed or 16-mixed.",
        )

    def configure_optimizers(self) -> Any:
        learned = [p for p in self.parameters() if p.requires_grad]
        # Lightning cannot clip the gradients of a fused optimiser under mixed precision.
        fused = not self.trainer.gradient_clip_val
        # A batch n times as large has 1/√n of the gradient noise, so Adam may step √n times as
        # far. The rate climbs no faster for that, so its warm-up takes √n times as many steps.
        n = self.trainer.datamodule.batch_scale  # type: ignore[attr-defined]
        lr = self.lr * n**0.5
        adam = torch.optim.AdamW(learned, lr, weight_decay=self.weight_decay, fused=fused)
        self._kl_warm_up = 1.0
        if self.lr_decay is not None:
            return [adam], [torch.optim.lr_scheduler.ExponentialLR(adam, self.lr_decay)]
        total = self.trainer.estimated_stepping_batches
        total = total if total > 0 else float("inf")
        # A short run warms up over a quarter of the steps that one device would take. Fewer would
        # leave a large batch with every latent muted.
        quarter = n * total / 4
        warm_up = min(_WARM_UP_STEPS, quarter) * n**0.5
        self._kl_warm_up = min(_KL_WARM_UP_STEPS, quarter, total / 2)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            adam, lambda step: max(0.0, min((step + 1) / warm_up, 1.0, 2 - 2 * step / total))
        )
        return [adam], [{"scheduler": schedule, "interval": "step"}]

    def on_train_start(self) -> None:
        # Both describe weights that are about to change.
        self.refinement, self.findings = None, {}
        self._compiled = torch.compile(self.losses) if self.compiles else None

    def on_train_end(self) -> None:
        self._compiled = None

    def on_train_epoch_start(self) -> None:
        self._sums, self._rows = torch.zeros(3, device=self.device), 0

    def training_step(self, batch: dict[str, Tensor], batch_idx: int) -> Tensor:
        x, key = batch["x"], [generator().initial_seed(), self.current_epoch, batch_idx]
        uniform = self._uniform(key, len(x), self.global_rank, self.trainer.world_size)
        x = self.observed.random_view(x, uniform[:, -1])
        terms = (self._compiled or self.losses)(x, uniform[:, :-1])
        sums = [terms[name].detach().sum() for name in ("loss", "reconstruction", "kl")]
        self._sums, self._rows = self._sums + torch.stack(sums), self._rows + len(x)
        # At full weight from the start, the KL term mutes latents before the decoder can use them.
        share = min(1.0, (self.global_step + 1) / self._kl_warm_up) ** 2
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
        terms = self.losses(x, self._uniform([int(batch["index"][0])], len(x))[:, :-1])
        self._nats, self._scored = self._nats + terms["kl"].sum(0), self._scored + len(x)
        terms["kl"] = terms["kl"].sum(1)
        for name in ("loss", "reconstruction", "mse", "kl"):
            self.log(f"{stage}_{name}", terms[name].mean(), batch_size=len(x))
        if "s" in batch:
            z = terms["latents"]
            self.log_mcc(stage, self.refinement(z) if self.refinement else z, batch)

    def on_validation_epoch_start(self) -> None:
        self._nats, self._scored = torch.zeros(self.n_components, device=self.device), 0

    def on_validation_epoch_end(self) -> None:
        active = (self._nats > _ACTIVE_NATS * self._scored).sum().float()
        self.log(f"{self._split}_active_latents", active)

    on_test_epoch_start, test_step = on_validation_epoch_start, validation_step
    on_test_epoch_end = on_validation_epoch_end
