"""The base class of the LightningModules that train a model."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from lightning import LightningModule
from lightning_utilities import apply_to_collection
from torch import Tensor
from torch.optim import Optimizer

from nica_lightning._support.errors import require
from nica_lightning._support.randomness import seeded
from nica_lightning._support.team import Team
from nica_lightning.data.base import DataModule
from nica_lightning.data.loaders import as_batch, gathered
from nica_lightning.data.ranks import team_of
from nica_lightning.fitted import checkpoint, migrations
from nica_lightning.fitted.model import FittedModel
from nica_lightning.metrics.mcc import MCC, match
from nica_lightning.models import examination
from nica_lightning.models.arrangement import arrangement
from nica_lightning.observations import Data, probe_index, probe_rows, thinned, unnamed_columns
from nica_lightning.registry import storable


class Model(FittedModel, LightningModule):
    """A generative model with independent sources, and its training.

    Its life: `__init__` stores plain arguments; `prepare` sees the data and calls `build`;
    Lightning trains it; `conclude` fixes the order and sign of its sources. A subclass defines
    `build`, `structure`, `encode`, `decode` and Lightning's steps.

    >>> class Scale(Model):
    ...     def build(self, structure):
    ...         self.size = torch.nn.Parameter(torch.full(structure["shape"], 2.0))
    ...     def structure(self):
    ...         return {"shape": [len(self.size)]}
    ...     def encode(self, x):
    ...         return x / self.size
    ...     def decode(self, z):
    ...         return z * self.size
    >>> model = Scale()
    >>> model.build({"shape": [2]})
    >>> model.encode(torch.ones(1, 2)).tolist()
    [[0.5, 0.5]]

    Attributes:
        monitor: A logged validation loss; `nica fit` keeps the weights at its lowest. `None` keeps
            the last.
        epochs: How long `nica fit` trains if it is not told; -1 if the model stops by itself.
        takes_optimizer: Its `configure_optimizers` heeds the next two.
        make_optimizer: Gives an optimiser for some parameters, in the place of the model's own.
        make_scheduler: Gives a scheduler for an optimiser, likewise.
    """

    monitor: str | None = "val_loss"
    epochs: int = 100
    takes_optimizer = False
    make_optimizer: Callable[[Iterable[Tensor]], Optimizer] | None = None
    make_scheduler: Callable[[Optimizer], Any] | None = None

    device = LightningModule.device
    _gathered: DataModule | None = None
    _concluded = False

    def __init__(self) -> None:
        super().__init__()
        self.save_hyperparameters(storable(self.arguments))
        # Every rank gets the figures of every row, so there is nothing to gather.
        self.pearson = MCC("pearson", sync_on_compute=False)
        self.spearman = MCC("spearman", sync_on_compute=False)

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | Path,
        map_location: torch.device | str | None = None,
        strict: bool | None = None,
        weights_only: bool | None = None,
        **arguments: Any,
    ) -> Self:
        """The model in a checkpoint or a run folder, with `arguments` in the place of its own.

        Lightning's own method imports any class that a checkpoint names. This one reads weights
        and plain values only, and needs all of them, whatever `strict` and `weights_only` say.
        """
        contents = checkpoint.read(checkpoint_path)
        with seeded(0):
            model = cls(**checkpoint.arguments_in(contents, arguments))
        return checkpoint.restore(model, contents).to(map_location or "cpu")

    # What a subclass may define

    def prepare(self, data: Data) -> None:
        """Create the networks and the preprocessing for this data. Runs on every rank."""
        self.build({"shape": list(data.filled.values.shape[1:])})

    def encode_all(self, data: Data, team: Team) -> None:
        """Use all ranks once more after training, for what the first would then do alone."""

    def second_step(self, data: Data, earlier: FittedModel | None = None) -> None:
        """Fit whatever follows training, before the sources are ordered. It continues `earlier`."""

    @property
    def activity(self) -> str | None:
        """A few words for the progress bar, from a model that does not count in epochs."""
        return None

    def solver_name(self) -> str:
        """For the summary, while it has a Trainer: by default its optimiser's, in small letters."""
        return "+".join(type(optimizer).__name__.lower() for optimizer in self.trainer.optimizers)

    # The end of a fit

    def conclude(self, data: Data, earlier: FittedModel | None = None) -> None:
        """Take the second step, and arrange the sources: as those of `earlier`, if it is given."""
        self.eval().second_step(data, earlier)
        self.arrange(data, earlier)

    def arrange(self, data: Data, earlier: FittedModel | None) -> None:
        """What follows the second step."""
        if earlier is not None:
            self.align(data, earlier.in_chunks(earlier.to_sources, probe_rows(data)))
        self.finish(data)
        self.examine(data)

    @torch.no_grad()
    def finish(self, data: Data) -> None:
        """Order the sources by how much the data changes without each, and sign them."""
        z = self._latents(data)
        median = z.cpu().median(0).values.to(z)  # CUDA's has no deterministic form.
        if not (self.continued and len(self.order) == z.shape[1]):
            self.order, self.sign = arrangement(self, z, median, data.observations.are_images)
        self.median = median[self.order] * self.sign

    @property
    def sources_in_use(self) -> int:
        """How many of the first sources it claims to be independent. A VAE's others are spare."""
        summary = self.summary()
        return summary.get("refined_sources") or summary.get("active_latents") or len(self.order)

    @torch.no_grad()
    def examine(self, data: Data) -> None:
        """Record whether the sources are independent, as the model claims."""
        values = data.filled.values
        used = self.sources_in_use

        def sources(rows: np.ndarray) -> np.ndarray:
            return np.nan_to_num(self.sources_of(values, rows)[:, :used])

        parts = (data.rows["test"], data.rows["train"])
        if data.observations.are_images:
            some = [thinned(rows, examination.MOST_IMAGES) for rows in parts]
        else:
            some = [examination.in_runs(rows, values.shape[1]) for rows in parts]
        self.findings.pop("misfit", None)
        found = [sources(rows) for rows in examination.testable(some)]
        self.findings |= examination.misfit(found, blurred=len(self.order) < values[0].size)

    def align(self, data: Data, reference: np.ndarray) -> None:
        """Reorder and flip the sources to match `reference`, their values on `probe_rows`."""
        z = self._latents(data)
        if z.shape[1] == reference.shape[1]:
            _, columns, correlation = match(z.cpu(), reference, "spearman")
            self.order = torch.as_tensor(columns, device=self.device)
            self.sign = torch.as_tensor(np.where(correlation < 0, -1.0, 1.0)).to(z)

    def release(self) -> None:
        """Let go of the rows, and of all else that only training needs."""
        self._gathered = None

    def _latents(self, data: Data) -> Tensor:
        latents = self.latents_of(data.filled.values, probe_index(data))
        return torch.from_numpy(latents).to(self.device)

    # For a subclass's hooks

    @property
    def training_data(self) -> DataModule:
        """The Trainer's datamodule, or one with the rows of its plain loaders."""
        return self._gathered or self.trainer.datamodule  # type: ignore[attr-defined]

    def scheduled(self, optimizer: Optimizer) -> dict[str, Any]:
        """What `configure_optimizers` returns where there is a `make_scheduler`."""
        assert self.make_scheduler is not None
        scheduler = self.make_scheduler(optimizer)
        config = {"scheduler": scheduler, "monitor": getattr(scheduler, "monitor", "train_loss")}
        return {"optimizer": optimizer, "lr_scheduler": config}

    def shared(
        self, function: Callable[..., dict[str, Tensor]], batch: dict[str, Tensor], *rows: Tensor
    ) -> dict[str, Tensor]:
        """`function` of a scored `batch`'s `rows`, of which each rank computes a share, in chunks.

        A plain loader's batches differ between ranks, so each then computes all of its own.
        """
        team = team_of(self.trainer if "common" in batch else None)
        own = [each.tensor_split(team.size)[team.rank] for each in rows]
        chunks = zip(*(each.split(self.chunk_rows) for each in own), strict=True)
        parts = [function(*chunk) for chunk in chunks if len(chunk[0])]
        if team.size > 1:
            shares = team.gather(apply_to_collection(parts, Tensor, Tensor.cpu))
            parts = [part for share in shares for part in share]
        return {
            name: torch.cat([part[name] for part in parts]).to(self.device) for name in parts[0]
        }

    def log_mcc(self, stage: str, latents: Tensor, batch: dict[str, Tensor]) -> None:
        """Log `{stage}_mcc` and `{stage}_mcc_spearman`, if the batch has the true sources."""
        if "s" in batch:
            for name, metric in (("mcc", self.pearson), ("mcc_spearman", self.spearman)):
                metric.update(latents, batch["s"])
                self.log(f"{stage}_{name}", metric, batch_size=len(latents))

    # Lightning's hooks

    @property
    def _on_its_own(self) -> bool:
        """Under a stock Trainer. This package's own loads and concludes a model from outside."""
        return not getattr(self.trainer, "concludes_models", False)

    @property
    def _has_datamodule(self) -> bool:
        return isinstance(self.trainer.datamodule, DataModule)  # type: ignore[attr-defined]

    def prepare_data(self) -> None:
        """Runs once a node, after the first node's data is ready: a shared disk is filled once."""
        if self.trainer.node_rank > 0 and self._has_datamodule:
            self.training_data.prepare_data()

    def setup(self, stage: str) -> None:
        if stage == "fit":
            if self._concluded:  # That left it ready for use.
                self.train()
            self._concluded = False
            if not self._has_datamodule:
                self._gathered = gathered(self.trainer, holdout=not self.automatic_optimization)
        if not self.built and (stage == "fit" or self._has_datamodule):
            self.prepare(self.training_data)
            self.built = True

    def on_before_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        require(self.built, f"This {type(self).__name__} has not been fitted yet.")
        return batch if self._has_datamodule else as_batch(batch)

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        """Conclude right after the last step, so that the last checkpoint holds the result."""
        trainer = self.trainer
        last_epoch = trainer.current_epoch + 1 == trainer.max_epochs
        out_of_steps = 0 < trainer.max_steps <= trainer.global_step
        if (last_epoch and trainer.is_last_batch) or out_of_steps:
            self._conclude_once()

    def on_train_end(self) -> None:
        self._conclude_once()

    def _conclude_once(self) -> None:
        if self._on_its_own and not self._concluded:
            self._concluded = True
            self.conclude(self.training_data)

    def teardown(self, stage: str) -> None:
        if self._on_its_own:
            self.release()

    def on_save_checkpoint(self, contents: dict[str, Any]) -> None:
        if "nica" not in contents:
            contents["nica"] = checkpoint.header(self, None, self._columns())

    def _columns(self) -> list[str]:
        shape = self.structure()["shape"]
        if self._has_datamodule:
            return self.training_data.observations.columns
        return unnamed_columns(shape[0]) if len(shape) == 1 else []

    def on_load_checkpoint(self, contents: dict[str, Any]) -> None:
        if self._on_its_own:
            checkpoint.restore(self, migrations.checkpoint(contents))

    def predict_step(self, batch: dict[str, Tensor], batch_idx: int = 0) -> Tensor:
        return self.shared(lambda x: {"s": self.to_sources(x)}, batch, batch["x"])["s"]
