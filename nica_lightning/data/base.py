"""The base class of datamodules."""

from dataclasses import replace

import numpy as np
from lightning import LightningDataModule

from nica_lightning._support.errors import require
from nica_lightning._support.randomness import generator
from nica_lightning._support.team import working_as
from nica_lightning.data.batches import Batches
from nica_lightning.data.checks import Checks, require_few_columns
from nica_lightning.data.conditions import coded
from nica_lightning.data.gaps import Gaps
from nica_lightning.data.ranks import team_of
from nica_lightning.data.splits import contiguous_split
from nica_lightning.fitted import migrations
from nica_lightning.flow.gaps.gaussian import RowGaussian
from nica_lightning.io.inputs import Input
from nica_lightning.io.tables import match_columns
from nica_lightning.observations import Fingerprint, Observations
from nica_lightning.registry import Part

_SCORED_ROWS, _SCORED_PIXELS = 8192, 2**25
"""In one batch of a table, and of images: 2,730 of 64 × 64, enough for many devices."""


class DataModule(Input, Part, LightningDataModule):
    """A data set. A subclass stores its arguments in `__init__` and defines `read`.

    >>> class Noise(DataModule):
    ...     def read(self):
    ...         return np.random.default_rng(0).laplace(size=(100, 2))
    >>> data = Noise()
    >>> data.setup()
    >>> {part: len(rows) for part, rows in data.rows.items()}
    {'train': 75, 'val': 15, 'test': 10}

    Args:
        batch_size: Rows per optimiser step over all devices together.
        holdout: Keep 15% of the rows for validation and 10% for testing, until the last round.
    """

    observations: Observations
    filled: Observations
    rows: dict[str, np.ndarray]
    late_rows: np.ndarray
    gaussian: RowGaussian | None
    unmended: Observations | None = None
    """What format 1 fingerprinted, if not `observations`: the rows with their codes, say."""
    fitted_columns: list[str] | None = None
    """Set before `setup` when a fitted model is to read this data, whose columns must match."""
    settled = False
    """Whether a run was fitted to this data already, which is then not refused as ambiguous."""
    purpose = "fit"
    """Or `validate`, `test` or `predict`, which need no labels. Set before `setup`."""
    reduced = False
    """Whether the model has `n_components`, and so takes a wide table. Set before `setup`."""
    batch_per_device = False
    """Whether a fit gives `batch_size` rows to each device, instead of sharing them out."""
    chunked = False
    """Whether the model scores images in chunks of its own, and so can take large batches."""
    batch_scale = 1
    """How many times `batch_size` rows make one training step. A model scales its rate by it."""

    def __init__(self, batch_size: int = 256, holdout: bool = True) -> None:
        super().__init__()
        require(batch_size > 0, f"batch_size must be 1 or more, not {batch_size}.")
        self.batch_size = batch_size
        self.holdout = holdout
        self.prepare_data_per_node = False  # The other nodes follow, in `Model.prepare_data`.

    def read(self) -> Observations | np.ndarray:
        """Every row. Runs on each rank, after one rank has run `prepare_data`."""
        raise NotImplementedError(f"{type(self).__name__} must define read(self).")

    def setup(self, stage: str = "fit") -> None:
        if hasattr(self, "rows"):
            return
        with working_as(team_of(self.trainer)):
            data = self.read()
        if not isinstance(data, Observations):
            data = Observations(np.asarray(data, dtype=np.float64))
        if self.fitted_columns and not data.are_images:
            data = match_columns(data, self.fitted_columns)
        if data.are_images:
            sound = np.arange(len(data.values))
        else:
            if self.purpose == "fit" and not self.reduced:
                require_few_columns(data.values.shape[1])
            exclude, na_values = (getattr(self, name, None) for name in ("exclude", "na_values"))
            checks = Checks(data.columns, self.reduced, exclude, na_values, self.settled)
            sound, self.codes = checks.run(data.values, data.marked_bad)
        condition = None
        if data.condition is not None and self.purpose != "predict":
            condition, sound = coded(data.condition, sound, len(data.values))
        self.observations = data if data.condition is None else replace(data, condition=condition)
        if self.codes:
            self.unmended = self.unmended or self.observations
            self.observations = self.without_codes(self.observations)
        self.observations = self.as_fitted(self.observations)
        if data.split is not None:
            sound = np.intersect1d(sound, np.concatenate(list(data.split.values())))
        gaps = Gaps.of(self.observations, sound)
        self.filled = replace(self.observations, values=gaps.values)
        self.gaussian = gaps.gaussian
        self.late_rows = gaps.late
        if data.split is None:
            values = data.values if gaps.gaussian is None else gaps.values
            self.rows = contiguous_split(gaps.searched, self.holdout, condition, values)
        else:
            parts = {"val": sound[:0], "test": sound[:0], **data.split}
            self.rows = {part: rows[np.isin(rows, gaps.searched)] for part, rows in parts.items()}
            self.late_rows = np.intersect1d(gaps.late, parts["train"])

    def as_fitted(self, rows: Observations) -> Observations:
        """The copy of the rows that a model sees, once they have been checked as recorded."""
        return rows

    @property
    def lends_test_rows(self) -> bool:
        """Whether a scored model may be finished on all rows. A data set's own split is kept."""
        return self.observations.split is None

    def difference(self, then: Fingerprint) -> str | None:
        """How the data differs from that with the fingerprint `then`; None if it does not."""
        if isinstance(then, list):
            return migrations.difference(self.unmended or self.observations, then)
        return self.observations.difference(then)

    def train_dataloader(self) -> Batches:
        trainer = self.trainer
        rank, world_size = (trainer.global_rank, trainer.world_size) if trainer else (0, 1)
        rows = self.rows["train"]
        size = self.batch_size * self.batch_scale
        pinned = trainer is not None and trainer.strategy.root_device.type == "cuda"
        seed = generator().initial_seed()  # The run's, which every rank shares.
        batches = Batches(self.filled, rows, size, seed, rank, world_size, pinned)
        require(
            len(rows) // len(batches) >= world_size,
            f"A batch has fewer rows than the {world_size} devices that share it. "
            "Raise --data.batch_size or use fewer devices.",
        )
        return batches

    def val_dataloader(self) -> Batches:
        return self._whole(self.rows["val"])

    def test_dataloader(self) -> Batches:
        return self._whole(self.rows["test"])

    def predict_dataloader(self) -> Batches:
        return self._whole(np.arange(len(self.observations.values)))

    def _whole(self, rows: np.ndarray) -> Batches:
        """Every rank gets every row, so no figure depends on the number of devices."""
        size = _SCORED_ROWS
        if self.observations.are_images:
            large = max(_SCORED_PIXELS // self.observations.values[0].size, 1)
            size = large if self.chunked else self.batch_size
        return Batches(self.filled, rows, size)
