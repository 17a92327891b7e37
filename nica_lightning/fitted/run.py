"""A fitted model, together with the way its data is read."""

from collections.abc import Callable
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from nica_lightning import registry
from nica_lightning._support.errors import NicaError, require, warn
from nica_lightning._support.randomness import drawing, seeded
from nica_lightning.fitted import checkpoint, folder
from nica_lightning.fitted.anomalies import scored
from nica_lightning.fitted.following import Names, likenesses
from nica_lightning.fitted.gaps import filled
from nica_lightning.fitted.loadings import loadings_of
from nica_lightning.fitted.mne_ica import as_mne
from nica_lightning.fitted.model import WHITE, FittedModel
from nica_lightning.fitted.profile import Profile, drawn_rows
from nica_lightning.fitted.reading import Reader, Whole, is_list, with_index
from nica_lightning.fitted.references import Likeness
from nica_lightning.fitted.sources import (
    Drop,
    indices,
    is_linear,
    mixed,
    resting_level,
    source_names,
    unmixed,
    without,
)
from nica_lightning.io.signals import Channels, Stream, is_raw
from nica_lightning.io.signals.epochs import is_epoch_array
from nica_lightning.io.signals.raw import to_raw
from nica_lightning.io.tables import read_matching
from nica_lightning.io.tables.sheet import listed
from nica_lightning.observations import Observations

_MOST_SAMPLED_VALUES = 500_000_000
_PROFILE = "fitted_to"
_OfRows = Callable[[Observations], np.ndarray]


def load(run: str | Path) -> "Fitted":
    """Open a run folder (its `best.ckpt`) or a checkpoint. No code in it is run."""
    fitted = from_checkpoint(checkpoint.read(run))
    if not len(fitted.core.order):
        warn(f"{run} was saved during training, so its sources are in no particular order.")
    else:
        fitted.groups = folder.read_groups(folder.folder_of(checkpoint.locate(run)))
    return fitted


def from_checkpoint(contents: dict[str, Any]) -> "Fitted":
    header = contents["nica"]
    stored = header.get(_PROFILE)
    profile = Profile.from_plain(stored, len(header["columns"])) if stored else None
    fitted = Fitted(checkpoint.load_plain(contents), header["data"], header["columns"], profile)
    fitted.as_saved = {"nica": header, "state_dict": fitted.core.state_dict()}
    return fitted


class Fitted:
    """What `load` returns.

    Data goes in as a path, a DataFrame, an array, or MNE's `Raw` or `Epochs`, of whatever the run's
    datamodule reads: prices for a stocks run. A list is several recordings.
    Tables come out as DataFrames, and images as arrays
    `(n, C, H, W)` with values from 0 to 255. A row with gaps gets sources from its other cells.

    >>> from tempfile import TemporaryDirectory
    >>> from nica_lightning import NonlinearICA
    >>> X = np.random.default_rng(0).laplace(size=(300, 2)) @ [[2, 1], [-1, 2]]
    >>> with TemporaryDirectory() as run:
    ...     NonlinearICA(max_depth=0, random_state=0).fit(X).save(run)
    ...     list(load(run).transform(X))
    ['s1', 's2']

    Attributes:
        core: The model that computes, which may be plain torch.
        columns: The names of the columns that it was fitted to.
        data: The registry name and arguments of its datamodule, if it has a name.
        groups: The sources of each group that `nica stability` found, which `drop` takes by name.
    """

    def __init__(
        self,
        model: FittedModel,
        data: dict[str, Any] | None,
        columns: list[str],
        profile: Profile | None = None,
    ) -> None:
        self.core = model
        self.columns = columns
        self.data = data
        self._stored_profile = profile
        self.groups: dict[str, list[str]] = {}
        self.as_saved: dict[str, Any] | None = None

    @property
    def model(self) -> Any:
        """The LightningModule, which does the computing from then on."""
        if self.as_saved is not None:
            self.core = checkpoint.load_model(self.as_saved)
            self.as_saved = None
        return self.core

    def transform(self, data: Any) -> pd.DataFrame:
        """The sources `s1` … `sk` of each row."""
        rows = filled(self.core, self.read(data))
        sources = unmixed(self.core, rows.values, rows.columns)
        return pd.DataFrame(sources, rows.labels, source_names(sources.shape[1]), copy=False)

    def inverse_transform(self, sources: Any) -> pd.DataFrame | np.ndarray:
        """The rows, in the data's own columns and units, that have these sources."""
        if not isinstance(sources, Observations):
            sources = with_index(read_matching(sources, self._names()), sources)
        return self._framed(mixed(self.core, sources.values), sources.labels)

    def reconstruct(self, data: Any, drop: Drop = ()) -> pd.DataFrame | np.ndarray:
        """The data rebuilt from its sources, with those in `drop` held at their training median.

        A gap gets the value that is expected there, with what the row shows of its noise.
        """
        rows = self.read(data)
        return self._framed(self._rebuilding(rows, drop)(rows), rows.labels)

    def clean(self, data: Any, drop: Drop = (), drop_like: Names = ()) -> Any:
        """The data less what the sources in `drop` add to it. Everything else is kept.

        That includes what the model takes for noise, and columns that it was not fitted to. A
        `Raw`, epochs or a list give a new one. Sources that follow a channel in `drop_like`, such
        as an EOG lead, are dropped too.
        """
        if self.columns and is_list(data):
            return [self.clean(each, drop, drop_like) for each in data]
        whole = self.read_whole(data)
        cleaned = self.clean_whole(whole, drop, self.likenesses(whole, drop_like))
        if isinstance(cleaned, Stream):
            return to_raw(cleaned) if is_raw(data) or is_epoch_array(data) else cleaned.table
        return cleaned.as_given() if isinstance(cleaned, Channels) else cleaned

    def score_rows(self, data: Any) -> pd.DataFrame:
        """Each row's `log_likelihood`, its calibrated `p_value`, and what to `blame`.

        Where the model has dynamics, a row is judged by the rows before it.
        """
        rows = data if isinstance(data, Observations) else self.reader.rows(data)
        try:
            self.checked(rows)
        except NicaError as unlike:  # A failed sensor looks so too, and is what is sought.
            warn(f"{unlike} They are scored as they are.")
        return scored(self.core, rows)

    def to_mne(self, info: Any) -> Any:
        """A linear fit as an `mne.preprocessing.ICA` for the recording that has this `info`."""
        rows = drawn_rows(self.core) if is_linear(self.core) and len(self.core.order) else None
        if rows is None or not (loadings := loadings_of(self.core, rows)).exact:
            raise NicaError(
                "MNE's ICA is linear, and this is no finished linear fit. Fit with max_depth=0 and "
                "a prior on the whole line, or use `clean`, which takes a Raw."
            )
        centre = loadings.mean + loadings.mixing @ self.core.median.cpu().numpy()
        return as_mne(loadings, centre, rows, self.columns, info)

    def sample(self, n: int, seed: int | None = None) -> pd.DataFrame | np.ndarray:
        """`n` new rows. The same `seed` gives the same rows."""
        most = _MOST_SAMPLED_VALUES // int(np.prod(self.core.structure()["shape"]))
        require(0 < n <= most, f"The number of samples must be 1 to {most:,}, not {n:,}.")
        require(seed is None or 0 <= seed < 2**63, "The seed must be 0 or more, and below 2⁶³.")
        step = self.core.chunk_rows * 8
        with seeded(torch.Generator().seed() if seed is None else seed), drawing(), torch.no_grad():
            parts = [self.core.sample(min(step, n - done)) for done in range(0, n, step)]
        return self._framed(torch.cat(parts).cpu().numpy(), None)

    def read(self, data: Any) -> Observations:
        """`data` as the model takes it: the fitted columns, in their order."""
        if isinstance(data, Observations):
            return data
        return self.checked(self.reader.rows(data))

    # For the command line and the estimator

    @cached_property
    def reader(self) -> Reader:
        shape = self.core.structure()["shape"]
        return Reader(self.data, self.columns, shape, self._stored_profile)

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
        if self._stored_profile or not self.columns or not len(self.core.order):
            return self._stored_profile
        rows = drawn_rows(self.core)
        return None if rows is None else Profile.of(rows)

    def checked(self, rows: Observations) -> Observations:
        """`rows`, after a warning of any that lie far outside the fitted ones."""
        if not rows.are_images and self.profile and not np.isinf(rows.values).any():
            self.profile.check(rows.values, self.columns, is_linear(self.core))
        return rows

    def read_whole(self, data: Any) -> Whole:
        """All that `data` holds, and the part of it that the model takes."""
        whole = self.reader.whole(data)
        if not isinstance(data, Observations):
            self.checked(whole.rows)
        return whole

    def likenesses(self, whole: Whole, drop_like: Names) -> list[Likeness]:
        if not len(drop_like):
            return []
        return likenesses(self.reader, whole, self.transform(whole.rows).to_numpy(), drop_like)

    def cleaned(self, rows: Observations, drop: Drop) -> np.ndarray:
        """`clean` for the fitted columns alone."""
        return self._cleaning(rows, indices(self.core, drop, self.groups))(rows)

    def clean_whole(
        self, whole: Whole, drop: Drop, like: list[Likeness]
    ) -> Channels | Stream | np.ndarray:
        """`clean`. A recording's values are computed as they are read."""
        followers = {j for each in like for j in each.followers}
        dropped = sorted({*indices(self.core, drop, self.groups), *followers})
        channels = whole.channels
        clean = self._cleaning(whole.rows, dropped)
        if isinstance(channels, Stream):
            filtered = bool(dropped) and not is_linear(self.core)
            read = self.reader.in_pieces(whole, clean, filtered)
            return channels.with_computed(self.columns, read, keep_codes=True)
        values = clean(whole.rows)
        return values if channels is None else channels.cleaned(self.columns, values)

    def transform_recording(self, data: Any) -> Stream:
        """`transform`, with the recording's clock and events, and computed as it is read."""
        whole = self.read_whole(data)
        assert isinstance(whole.channels, Stream)
        read = self.reader.in_pieces(whole, lambda rows: self.transform(rows).to_numpy())
        return whole.channels.with_channels(self._names(), read)

    def reconstruct_recording(self, data: Any, drop: Drop) -> Stream:
        """`reconstruct`, beside the recording's other channels, and computed as it is read."""
        whole = self.read_whole(data)
        assert isinstance(whole.channels, Stream)
        read = self.reader.in_pieces(whole, self._rebuilding(whole.rows, drop))
        return whole.channels.with_computed(self.columns, read)

    def _cleaning(self, sample: Observations, dropped: list[int]) -> _OfRows:
        """What cleans any piece of the input that `sample` is from."""
        level = resting_level(self.core, filled(self.core, sample), dropped)
        kept = self._passed_through()

        def clean(rows: Observations) -> np.ndarray:
            values = without(self.core, filled(self.core, rows, sample), dropped, level)
            values[np.isnan(rows.recorded)] = np.nan
            if kept.any():
                values[:, kept] = rows.recorded[:, kept]
            return values.clip(0, WHITE) if rows.are_images else values

        return clean

    def _rebuilding(self, sample: Observations, drop: Drop) -> _OfRows:
        """What reconstructs any piece of the input that `sample` is from."""
        dropped = indices(self.core, drop, self.groups)
        if sample.recorded is not sample.values:
            warn("This rebuilds the high-passed copy, without the drift. `clean` keeps the drift.")
        kept = self._passed_through()

        def rebuild(rows: Observations) -> np.ndarray:
            gaps = np.isnan(rows.values)
            rows = filled(self.core, rows)
            sources = unmixed(self.core, rows.values, rows.columns)
            known = ~np.isnan(sources).any(1)
            held = sources.copy()
            held[np.ix_(known, dropped)] = self.core.median.cpu().numpy()[dropped]
            values = mixed(self.core, held)
            if gaps.any():
                whole = mixed(self.core, sources) if dropped else values
                values[gaps] += (rows.values - whole)[gaps]
            if kept.any():
                values[np.ix_(known, kept)] = rows.recorded[np.ix_(known, kept)]
            return values

        return rebuild

    def _passed_through(self) -> np.ndarray:
        """Which columns are no signals, being constant or flags. They are named."""
        if self.profile is None:
            return np.zeros(0, dtype=bool)
        flags = np.isin(np.arange(len(self.columns)), self.profile.flags)
        for mask, were in ((self.profile.constant, "constant"), (flags, "a few whole numbers")):
            if mask.any():
                warn(
                    f"Column(s) {listed(list(compress(self.columns, mask)))} were {were} in the "
                    "rows that were fitted, and are passed through as they are."
                )
        return self.profile.constant | flags

    def _names(self) -> list[str]:
        with seeded(0), drawing():
            return source_names(len(self.core.order) or self.core.sample_latents(1).shape[1])

    def _framed(self, values: np.ndarray, labels: pd.Index | None) -> pd.DataFrame | np.ndarray:
        return values if values.ndim > 2 else pd.DataFrame(values, labels, self.columns, copy=False)
