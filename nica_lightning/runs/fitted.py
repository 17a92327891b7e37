"""A fitted model, together with the way its data is read."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import compress
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from nica_lightning import registry
from nica_lightning.data.base import DataModule
from nica_lightning.data.files import read_matching
from nica_lightning.data.files.sheet import listed
from nica_lightning.data.images import read_for_model
from nica_lightning.data.signals import Channels, holds_signals, is_raw
from nica_lightning.data.signals.raw import to_raw
from nica_lightning.data.table import Table
from nica_lightning.errors import NicaError, require, warn
from nica_lightning.models.base import Model
from nica_lightning.observations import Observations
from nica_lightning.randomness import drawing, seeded
from nica_lightning.runs import checkpoint
from nica_lightning.runs.loadings import loadings_of
from nica_lightning.runs.mne_ica import as_mne
from nica_lightning.runs.profile import Profile, drawn_rows

_MOST_SAMPLED_VALUES = 500_000_000
_PROFILE = "fitted_to"

Drop = Sequence[str | int] | str | int
"""Sources by name, as `s1`, or by their column in what `transform` gives, from 0."""


def load(run: str | Path) -> "Fitted":
    """Open a run folder (its `best.ckpt`) or a checkpoint. No code in it is run."""
    fitted = from_checkpoint(checkpoint.read(run))
    if not len(fitted.model.order):
        warn(f"{run} was saved during training, so its sources are in no particular order.")
    return fitted


def from_checkpoint(contents: dict[str, Any]) -> "Fitted":
    model, header = checkpoint.load_model(contents), contents["nica"]
    stored = header.get(_PROFILE)
    profile = Profile.from_plain(stored, len(header["columns"])) if stored else None
    return Fitted(model, header["data"], header["columns"], profile)


class Fitted:
    """What `load` returns.

    Data goes in as a path, a DataFrame, an array or an MNE `Raw` of whatever the run's datamodule
    reads: prices for a stocks run. Tables come out as DataFrames, and images as arrays
    `(n, C, H, W)` with values from 0 to 255. A row with a gap gives a row of NaN.

    Attributes:
        model: The LightningModule.
        columns: The names of the columns that it was fitted to.
        data: The registry name and arguments of its datamodule, if it has a name.
    """

    def __init__(
        self,
        model: Model,
        data: dict[str, Any] | None,
        columns: list[str],
        profile: Profile | None = None,
    ) -> None:
        self.model, self.columns, self.data, self._stored_profile = model, columns, data, profile

    def transform(self, data: Any) -> pd.DataFrame:
        """The sources `s1` … `sk` of each row."""
        rows = self.read(data)
        sources = self._apply(self.model.to_sources, rows.values, rows.columns)
        return pd.DataFrame(sources, rows.labels, source_names(sources.shape[1]), copy=False)

    def inverse_transform(self, sources: Any) -> pd.DataFrame | np.ndarray:
        """The rows, in the data's own columns and units, that have these sources."""
        if not isinstance(sources, Observations):
            sources = _with_index(read_matching(sources, self._names()), sources)
        return self._framed(self._data_from(sources.values), sources.labels)

    def reconstruct(self, data: Any, drop: Drop = ()) -> pd.DataFrame | np.ndarray:
        """The data rebuilt from its sources, with those in `drop` held at their training median."""
        rows, dropped = self.read(data), self._indices(drop)
        sources = self.transform(rows).to_numpy(copy=True)
        whole = ~np.isnan(sources).any(1)
        sources[np.ix_(whole, dropped)] = self.model.median.cpu().numpy()[dropped]
        values = self._data_from(sources)
        if _recorded(rows) is not rows.values:
            warn("This rebuilds the high-passed copy, without the drift. `clean` keeps the drift.")
        if (constant := self._constant()).any():
            values[np.ix_(whole, constant)] = _recorded(rows)[np.ix_(whole, constant)]
        return self._framed(values, rows.labels)

    def clean(self, data: Any, drop: Drop = ()) -> Any:
        """The data less what the sources in `drop` add to it. Everything else is kept.

        That includes what the model takes for noise, and columns that it was not fitted to. A `Raw`
        gives a new `Raw`.
        """
        channels, rows = self.read_whole(data)
        values = self.cleaned(rows, drop)
        if channels is None:
            return values
        channels = channels.with_values(self.columns, values)
        return to_raw(channels) if is_raw(data) else channels.table

    def to_mne(self, info: Any) -> Any:
        """A linear fit as an `mne.preprocessing.ICA` for the recording that has this `info`."""
        rows = drawn_rows(self.model) if self.linear and len(self.model.order) else None
        if rows is None or not (loadings := loadings_of(self.model, rows)).exact:
            raise NicaError(
                "MNE's ICA is linear, and this is no finished linear fit. Fit with max_depth=0 and "
                "a prior on the whole line, or use `clean`, which takes a Raw."
            )
        centre = loadings.mean + loadings.mixing @ self.model.median.cpu().numpy()
        return as_mne(loadings, centre, rows, self.columns, info)

    def sample(self, n: int, seed: int | None = None) -> pd.DataFrame | np.ndarray:
        """`n` new rows. The same `seed` gives the same rows."""
        most = _MOST_SAMPLED_VALUES // int(np.prod(self.model.structure()["shape"]))
        require(0 < n <= most, f"The number of samples must be 1 to {most:,}, not {n:,}.")
        require(seed is None or 0 <= seed < 2**63, "The seed must be 0 or more, and below 2⁶³.")
        step = self.model.chunk_rows * 8
        with seeded(torch.Generator().seed() if seed is None else seed), drawing(), torch.no_grad():
            parts = [self.model.sample(min(step, n - done)) for done in range(0, n, step)]
        return self._framed(torch.cat(parts).cpu().numpy(), None)

    def read(self, data: Any) -> Observations:
        """`data` as the model takes it: the fitted columns, in their order."""
        if isinstance(data, Observations):
            return data
        shape, given = self.model.structure()["shape"], unmasked(data)
        if len(shape) == 3 and type(self._reader).read_input in (
            DataModule.read_input,
            Table.read_input,
        ):
            return read_for_model(data, shape)
        return self.checked(_with_index(self._reader.read_input(given, self.columns), data))

    # For the command line and the estimator

    @property
    def linear(self) -> bool:
        return self.model.summary().get("depth") == 0

    @property
    def rate(self) -> float | None:
        """Samples a second in the fitted rows, if that is known."""
        return self._stored_profile.rate if self._stored_profile else None

    def as_checkpoint(self) -> dict[str, Any]:
        """What `load` reads."""
        contents = checkpoint.finished(self.model, self.data, self.columns)
        if self._stored_profile is not None:
            contents["nica"][_PROFILE] = registry.plain(vars(self._stored_profile))
        return contents

    @cached_property
    def profile(self) -> Profile | None:
        """Of the fitted rows. A run that was saved without one gets that of the model's samples."""
        if self._stored_profile or not self.columns or not len(self.model.order):
            return self._stored_profile
        rows = drawn_rows(self.model)
        return None if rows is None else Profile.of(rows)

    def checked(self, rows: Observations) -> Observations:
        """`rows`, after a warning of any that lie far outside the fitted ones."""
        if not rows.are_images and self.profile and not np.isinf(rows.values).any():
            self.profile.warn_if_far(rows.values, self.columns, self.linear)
        return rows

    def read_signals(self, data: Any) -> Channels | None:
        """Every channel of `data`, if it is a recording for a run on tables."""
        reader = self._reader if self.columns else None
        return (
            reader.read_signals(data) if isinstance(reader, Table) and holds_signals(data) else None
        )

    def read_whole(self, data: Any) -> tuple[Channels | None, Observations]:
        """All that `data` holds, unless it is images, and the part of it that the model takes."""
        if (channels := self.read_signals(data)) is not None:
            return channels, self.read(channels)
        rows = self.read(data)
        if rows.are_images:
            return None, rows
        if isinstance(self._reader, Table) and not isinstance(data, Observations):
            table = self._reader.read_whole(unmasked(data), rows)
        else:
            table = pd.DataFrame(rows.values, rows.labels, self.columns)
        return Channels("The table", table, getattr(rows, "rate", None)), rows

    def like_fitted(self, channel: np.ndarray, rows: Observations) -> np.ndarray:
        """One more `(n,)` channel of `rows`, filtered as they were."""
        if not isinstance(self._reader, Table):
            return channel
        return self._reader.filtered(replace(rows, values=channel[:, None])).values[:, 0]

    def cleaned(self, rows: Observations, drop: Drop) -> np.ndarray:
        """`clean` for the fitted columns alone."""
        values = self._without(rows, self._indices(drop))
        if (constant := self._constant()).any():
            values[:, constant] = _recorded(rows)[:, constant]
        return values.clip(0, 255) if rows.are_images else values

    def _without(self, rows: Observations, dropped: list[int]) -> np.ndarray:
        """`x − (g(s) − g(s with the dropped sources at their median))`, where `g` is `to_data`.

        After a high-pass, a linear model unmixes the original, so that a source's slow part goes
        too; the median is then this recording's own, so that no offset changes the result. A
        nonlinear model holds only for the filtered copy, and what it finds there is subtracted.
        """
        recorded = _recorded(rows)
        if not dropped:
            return recorded.astype(np.float64)
        seen = recorded if self.linear else rows.values
        sources = self._apply(self.model.to_sources, seen, rows.columns)
        level = self.model.median[dropped]
        if seen is not rows.values:
            level = torch.tensor(np.nanmedian(sources[:, dropped], axis=0)).to(level)

        def contribution(s: Tensor) -> Tensor:
            held = s.clone()
            held[:, dropped] = level.to(s)
            return self.model.to_data(s) - self.model.to_data(held)

        change = self._apply(contribution, sources, source_names(sources.shape[1]))
        lost = ~np.isfinite(change.reshape(len(change), -1)).all(1)
        if lost.any():
            warn(f"{lost.sum():,} rows have a gap or no preimage, and are left as they were.")
            change[lost] = 0
        return np.subtract(recorded, change, out=change)

    @cached_property
    def _reader(self) -> DataModule:
        reader: DataModule = registry.build("datamodules", self.data) if self.data else Table()
        if isinstance(reader, Table):
            reader.rate = reader.rate or self.rate  # For new rows that do not give theirs.
        return reader

    def _constant(self) -> np.ndarray:
        """Which columns the model knows nothing of. They are named."""
        constant = self.profile.constant if self.profile else np.zeros(0, dtype=bool)
        if constant.any():
            warn(
                f"Column(s) {listed(list(compress(self.columns, constant)))} were constant in the "
                "rows that were fitted, and are passed through as they are."
            )
        return constant

    def _indices(self, drop: Drop) -> list[int]:
        given: list[Any] = [drop] if isinstance(drop, str | int | np.integer) else list(drop)
        require(not given or len(self.model.median) > 0, "Dropping a source needs a finished run.")
        k = len(self.model.median)
        known: dict[Any, int] = {
            key: j for j, name in enumerate(source_names(k)) for key in (name, j)
        }
        for name in given:
            numbered = isinstance(name, Integral) and not isinstance(name, bool)
            choice = f"Numbers run from 0 to {k - 1}" if numbered else f"Choose from s1 to s{k}"
            valid = (numbered or isinstance(name, str)) and name in known
            require(valid, f"There is no source '{name}'. {choice}.")
        return sorted({known[name] for name in given})

    def _names(self) -> list[str]:
        with seeded(0), drawing():
            return source_names(len(self.model.order) or self.model.sample_latents(1).shape[1])

    def _data_from(self, sources: np.ndarray) -> np.ndarray:
        values = self._apply(self.model.to_data, sources, source_names(sources.shape[1]))
        lost = np.isnan(values.reshape(len(values), -1)).any(1) & ~np.isnan(sources).any(1)
        if lost.any():
            warn(f"{lost.sum():,} rows have no preimage under this model, and are left empty.")
        return values

    def _apply(
        self, function: Callable[[Tensor], Tensor], values: np.ndarray, names: list[str]
    ) -> np.ndarray:
        if values.ndim > 2:
            return self.model.in_chunks(function, values)
        for name in np.array(names)[np.isinf(values).any(0)]:
            raise NicaError(f"Column '{name}' has an infinite value. Mend it or leave it empty.")

        def on_whole_rows(rows: Tensor) -> Tensor:
            result = function(rows.nan_to_num())
            result[rows.isnan().any(1)] = torch.nan
            return result

        return self.model.in_chunks(on_whole_rows, values)

    def _framed(self, values: np.ndarray, labels: pd.Index | None) -> pd.DataFrame | np.ndarray:
        return values if values.ndim > 2 else pd.DataFrame(values, labels, self.columns, copy=False)


def unmasked(data: Any) -> Any:
    """A masked array with gaps in the place of its masked values; anything else as it is."""
    masked = isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data) and data.ndim == 2
    return data.astype(np.float64).filled(np.nan) if masked else data


def _recorded(rows: Observations) -> np.ndarray:
    unfiltered = getattr(rows, "unfiltered", None)
    return rows.values if unfiltered is None else unfiltered


def _with_index(rows: Observations, given: Any) -> Observations:
    """Results line up with a caller's DataFrame, unless one of its columns labels the rows."""
    same_rows = isinstance(given, pd.DataFrame) and len(given) == len(rows.values)
    if same_rows and (rows.labels is None or given.index.nlevels > 1):
        rows.labels = given.index
    return rows


def source_names(k: int) -> list[str]:
    return [f"s{i + 1}" for i in range(k)]
