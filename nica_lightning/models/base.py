"""The base class of models."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning import LightningModule
from torch import Tensor

from nica_lightning._support.errors import NicaError
from nica_lightning.flow.theory import Theory
from nica_lightning.metrics.mcc import MCC, match
from nica_lightning.observations import Data, thinned, usable
from nica_lightning.registry import Part


class Stage(NamedTuple):
    """A further `model` to fit to the table `rows`, and the call that then takes it into use.

    That call may return another stage.
    """

    model: "Model"
    rows: np.ndarray
    attach: Callable[[], "Stage | None"]
    init_from: "Model | None" = None


_DECODED_VALUES = 30_000
"""Latent values in one decoding while sources are ordered. More would only cost memory."""


class Model(Part, LightningModule):
    """A generative model with independent sources.

    Its life: `__init__` stores plain arguments; `prepare` sees the data and calls `build`;
    Lightning trains it; `finish` fixes the order and sign of its sources. To load a checkpoint,
    `build` is given what `structure` returned, and the weights are then copied in.

    A subclass works in its own *latents* (`encode`, `decode`, `sample_latents`). Everyone else
    uses `to_sources`, `to_data` and `sample`, in which sources are ordered and signed.

    Attributes:
        continued: Its weights came from an earlier fit, whose order and sign it keeps.
        findings: Plain values that the fit found, for `summary`.
        monitor: A logged validation loss; the weights at its lowest are the ones that are kept.
            `None` keeps the last.
        epochs: How long to train if the Trainer does not say; -1 if the model stops by itself.
        reduces: It has been asked for fewer sources than columns, so the table may be wide.
        chunk_rows: How many rows go through the model at once outside training.
    """

    monitor: str | None = "val_loss"
    epochs: int = 100
    chunk_rows: int = 16384

    order: Tensor
    sign: Tensor
    median: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.built = False
        self.continued = False
        self.findings: dict[str, Any] = {}
        # Every rank validates on every row, so there is nothing to gather.
        self.pearson = MCC("pearson", sync_on_compute=False)
        self.spearman = MCC("spearman", sync_on_compute=False)
        for name in ("order", "sign", "median"):
            self.register_buffer(name, torch.empty(0))

    @property
    def reduces(self) -> bool:
        return False

    # What a subclass defines

    def prepare(self, data: Data) -> None:
        """Create the networks and the preprocessing for this data. Runs on every rank."""
        self.build({"shape": list(data.observations.values.shape[1:])})

    def build(self, structure: dict[str, Any]) -> None:
        """Create the networks from plain values. `shape` is the shape of one row."""
        raise NotImplementedError

    def structure(self) -> dict[str, Any]:
        """The plain values from which `build` makes networks that fit the current weights."""
        raise NotImplementedError

    def encode(self, x: Tensor) -> Tensor:
        """Rows as the datamodule gives them to latents `(n, k)`."""
        raise NotImplementedError

    def decode(self, z: Tensor) -> Tensor:
        """Latents to rows in the data's units (0 to 255 for images); NaN if there is none."""
        raise NotImplementedError

    def sample_latents(self, n: int) -> Tensor:
        """`(n, k)` draws from the prior."""
        raise NicaError(f"Sampling needs {type(self).__name__} to define sample_latents(self, n).")

    def theory(self) -> Theory:
        """What theory promises for the model as it now is."""
        return Theory("no guarantee", "the model does not state one")

    def summary(self) -> dict[str, Any]:
        """Plain values for `summary.json`: what the fit chose and found."""
        return dict(self.findings)

    def second_step(self, data: Data, earlier: "Model | None" = None) -> Stage | None:
        """What to fit after training, before the sources are ordered. It continues `earlier`."""
        return None

    @property
    def activity(self) -> str | None:
        """A few words for the progress bar, from a model that does not count in epochs."""
        return None

    # What everyone else uses

    def to_sources(self, x: Tensor) -> Tensor:
        """Rows to ordered and signed sources `(n, k)`."""
        z = self.encode(x)
        return z[:, self.order] * self.sign if len(self.order) else z

    def to_data(self, s: Tensor) -> Tensor:
        """The inverse of `to_sources`."""
        return self.decode((s * self.sign)[:, self.order.argsort()] if len(self.order) else s)

    def sample(self, n: int) -> Tensor:
        """`n` new rows."""
        return self.decode(self.sample_latents(n))

    @torch.no_grad()
    def in_chunks(
        self,
        function: Callable[[Tensor], Tensor],
        values: np.ndarray,
        rows: np.ndarray | None = None,
    ) -> np.ndarray:
        """`function` of `values`, or of `values[rows]`, without holding them in memory together."""
        rows, parts = np.arange(len(values)) if rows is None else rows, []
        for start in range(0, max(len(rows), 1), self.chunk_rows):
            chunk = torch.from_numpy(np.array(values[rows[start : start + self.chunk_rows]]))
            parts.append(function(chunk.to(self.device)).cpu().numpy())
        return np.concatenate(parts)

    def restore(self, structure: dict[str, Any], weights: dict[str, Tensor]) -> None:
        """Become the model that gave this `structure()` and `state_dict()`."""
        device = self.device
        self.build(structure)
        self.built = True
        for name in ("order", "sign", "median"):
            setattr(self, name, weights[name].clone())
        self.load_state_dict(weights)
        self.to(device)

    @torch.no_grad()
    def finish(self, data: Data) -> None:
        """Order the sources by how much the data changes without each, and sign them."""
        z = self._latents(data)
        median = z.cpu().median(0).values.to(z)  # CUDA's has no deterministic form.
        if not (self.continued and len(self.order) == z.shape[1]):
            self.order, self.sign = self._arrangement(data, z, median)
        self.median = median[self.order] * self.sign

    def align(self, data: Data, reference: np.ndarray) -> None:
        """Reorder and flip the sources to match `reference`, their values on `probe_rows`."""
        z = self._latents(data)
        if z.shape[1] == reference.shape[1]:
            _, columns, correlation = match(z.cpu(), reference, "spearman")
            self.order = torch.as_tensor(columns, device=self.device)
            self.sign = torch.as_tensor(np.where(correlation < 0, -1.0, 1.0)).to(z)

    @staticmethod
    def probe_rows(data: Data) -> np.ndarray:
        """A table's usable rows or the training images; an even share, where they are many."""
        if data.observations.are_images:
            return data.observations.values[thinned(data.rows["train"], 4096)]
        return data.observations.values[thinned(usable(data), 100_000)]

    def _latents(self, data: Data) -> Tensor:
        return torch.from_numpy(self.in_chunks(self.encode, self.probe_rows(data))).to(self.device)

    def _arrangement(self, data: Data, z: Tensor, median: Tensor) -> tuple[Tensor, Tensor]:
        images = data.observations.are_images
        # Each source costs a decoding of these rows, so wide tables and images get fewer.
        most = 32 if images else 512 if z.shape[1] <= 50 else 128
        z = thinned(z, most)
        whole = self.decode(z).flatten(1)
        # Columns may differ in unit, pixels do not.
        size = whole.nan_to_num().abs().amax(0).clamp_min(1e-300)  # Squares of 1e160 overflow.
        unit = 1.0 if images else ((whole / size).std(0) * size).nan_to_num().clamp_min(1e-300)
        effects, signs, k = [], [], z.shape[1]
        together = max(min(self.chunk_rows // len(z), _DECODED_VALUES // z.numel()), 1)
        for some in torch.arange(k, device=z.device).split(together):
            dropped = some[:, None, None] == torch.arange(k, device=z.device)
            without = self.decode(torch.where(dropped, median, z).flatten(0, 1))
            changes = ((whole - without.reshape(len(some), *whole.shape)) / unit).nan_to_num()
            for change, source in zip(changes, (z - median).T[some], strict=True):
                by_column = change.square().mean(0)
                effects.append(by_column.sum())
                signs.append((change[:, by_column.argmax()] * source).sum() < 0)
        order = torch.stack(effects).argsort(descending=True, stable=True)
        return order, (1 - 2 * torch.stack(signs).to(z))[order]

    # Lightning's hooks

    def prepare_data(self) -> None:
        """Runs once a node, after the first node's data is ready: a shared disk is filled once."""
        if self.trainer.node_rank > 0:
            self.trainer.datamodule.prepare_data()  # type: ignore[attr-defined]

    def setup(self, stage: str) -> None:
        if not self.built:
            self.prepare(self.trainer.datamodule)  # type: ignore[attr-defined]
            self.built = True

    def log_mcc(self, stage: str, latents: Tensor, batch: dict[str, Tensor]) -> None:
        """Log `{stage}_mcc` and `{stage}_mcc_spearman`, if the batch has the true sources."""
        if "s" in batch:
            for name, metric in (("mcc", self.pearson), ("mcc_spearman", self.spearman)):
                metric.update(latents, batch["s"])
                self.log(f"{stage}_{name}", metric, batch_size=len(latents))

    def predict_step(self, batch: dict[str, Tensor], batch_idx: int = 0) -> Tensor:
        return self.to_sources(batch["x"])
