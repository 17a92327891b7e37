"""The scikit-learn face of the flows."""

import copy
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral, Real
from pathlib import Path
from types import MappingProxyType
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from nica_lightning import registry
from nica_lightning.analysis.stability import assess
from nica_lightning.data.arrays import InMemory
from nica_lightning.data.codes import as_gaps, turns_search_off
from nica_lightning.data.conditions import as_labels, named_labels
from nica_lightning.data.files import write_table
from nica_lightning.data.files.clocks import counters, no_signals, timing
from nica_lightning.data.signals import is_raw, read_channels
from nica_lightning.data.signals.raw import to_raw
from nica_lightning.data.signals.selection import rows_to_apply, rows_to_fit
from nica_lightning.data.table import Table
from nica_lightning.errors import require, warn
from nica_lightning.models.flow import Flow
from nica_lightning.models.oct import OCTFlow
from nica_lightning.observations import Observations, unnamed_columns
from nica_lightning.randomness import drawing, seeded
from nica_lightning.registry import Spec
from nica_lightning.runs import checkpoint, folder
from nica_lightning.runs.fitted import Fitted
from nica_lightning.runs.loadings import Loadings, loadings_of
from nica_lightning.runs.profile import Profile, drawn_rows
from nica_lightning.runs.reading import unmasked
from nica_lightning.runs.sources import Drop, is_linear, source_names
from nica_lightning.training.fit import fit
from nica_lightning.training.notices import quiet_lightning
from nica_lightning.training.outputs import write_loadings
from nica_lightning.training.report import write_report

Seed = int | np.random.RandomState | None
Dynamics = Literal["auto", "none"] | None


def _within(value: Any, kind: type, least: float, limit: float = math.inf) -> bool:
    return isinstance(value, kind) and least <= value < limit  # type: ignore[operator]


def _are_codes(value: Any) -> bool:
    listed = isinstance(value, list | tuple | np.ndarray)
    return value is None or all(isinstance(code, Real) for code in (value if listed else [value]))


_PART = (lambda x: isinstance(x, str | dict | registry.Part), "a registered name or an instance")
# name: (whether a value is accepted, what is)
_SETTINGS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "n_components": (
        lambda x: x is None or str(x) == "auto" or _within(x, Integral, 1),
        "None, 'auto' or an integer from 1",
    ),
    "prior": _PART,
    "activation": _PART,
    "max_depth": (lambda x: _within(x, Integral, 0), "an integer from 0"),
    "oct_weight": (lambda x: x is None or _within(x, Real, 0), "None or a number from 0"),
    "warm_start": (lambda x: isinstance(x, bool | np.bool_), "True or False"),
    "random_state": (
        lambda x: isinstance(x, np.random.RandomState | None) or _within(x, Integral, 0, 2**32),
        "None, a RandomState or an integer from 0 to 2**32 - 1",
    ),
    "dynamics": (lambda x: x is None or str(x) in ("auto", "none"), "'auto', 'none' or None"),
    "na_values": (_are_codes, "None, a number or a list of numbers"),
    "verbose": (lambda x: isinstance(x, np.bool_) or _within(x, Integral, 0), "True or False"),
}


class NonlinearICA(TransformerMixin, BaseEstimator):
    """Nonlinear independent component analysis, by a flow that chooses its own depth and prior.

    Rows are taken to be in time order: the fit uses that order if it helps, and holds rows out in
    long blocks. A row with a NaN or a masked value is left out of the fit, and gives a row of NaN
    everywhere else. A column that is a clock or a counter is no signal, and is passed through.
    `X` may also be an MNE `Raw`.

    >>> sources = NonlinearICA(random_state=0).fit_transform(X)

    Args:
        n_components: The number of sources, or `auto` to choose it. The default is one for each
            column; with fewer, the rows are taken as noise around a plane or a curved surface.
        prior: A registered prior, or `auto` to choose one by held-out likelihood.
        activation: A registered invertible activation.
        max_depth: The most nonlinear blocks that a fit may use; 0 gives linear ICA.
        oct_weight: If positive, fit an OCT flow with this weight on its contrast; 10 is usual.
            The columns should then share a unit.
        warm_start: Let `fit` continue from the last fit, and keep its sources' order and sign.
        random_state: Chooses the start. By default each fit has a new one.
        verbose: Show the device and progress bars.
        device: Where to fit: `cpu`, `cuda`, one GPU such as `cuda:1`, or `auto`, which takes a GPU
            if there is one and the table is large. The fitted model is kept on the CPU.
        dynamics: `auto` uses each source's spectrum and changing variance if they help, and `none`
            treats the rows as independent. The default is `auto`, unless a prior is named or
            `oct_weight` is positive: an OCT flow has no dynamics.
        na_values: Numbers that stand for a gap, such as -9999. The fit also finds such codes by
            itself, unless this is the empty list.

    Attributes:
        model_: The fitted LightningModule.
        summary_: What the fit chose and found, as in a run's `summary.json`.
        history_: The training history, as in a run's `metrics.csv`.
        n_components_: The number of sources.
        mixing_: `(m, k)`, with `X ≈ S @ mixing_.T + mean_`. These three are exact for a linear fit,
            and else its best linear approximation, which `summary_["loadings_r2"]` judges.
        components_: `(k, m)`, with `S ≈ (X - mean_) @ components_.T`.
        mean_: `(m,)`: the row whose sources are all zero, which is near the mean of `X`.
        explained_variance_ratio_: `(k,)`: each source's share of the columns' summed variance.
        n_iter_: The number of the solver's rounds, or of epochs.
    """

    # For an estimator that was pickled without them.
    device = "auto"
    dynamics: Dynamics = None
    _profile: Profile | None = None
    _groups: dict[str, list[str]] | None = None
    na_values: float | Sequence[float] | None = None
    _clocks: Mapping[int, float] = MappingProxyType({})
    """The place of each column that is no signal, and its median."""

    def __init__(
        self,
        n_components: int | Literal["auto"] | None = None,
        *,
        prior: Spec = "auto",
        activation: Spec = "learned",
        max_depth: int = 8,
        oct_weight: float | None = 0.0,
        warm_start: bool = False,
        random_state: Seed = None,
        verbose: bool = False,
        device: str = "auto",
        dynamics: Dynamics = None,
        na_values: float | Sequence[float] | None = None,
    ) -> None:
        self.n_components = n_components
        self.prior = prior
        self.activation = activation
        self.max_depth = max_depth
        self.oct_weight = oct_weight
        self.warm_start = warm_start
        self.random_state = random_state
        self.verbose = verbose
        self.device = device
        self.dynamics = dynamics
        self.na_values = na_values

    @quiet_lightning()  # Around the checks of X too, which swap the warning filters.
    @torch.inference_mode(False)  # A model that is built in that mode cannot be trained.
    def fit(self, X: ArrayLike, y: Any = None, condition: ArrayLike | None = None) -> Self:
        """Fit to the `(n, m)` rows of `X`. `y` is ignored.

        `condition` gives each row a label, such as a site or a regime, and each source a location
        and a scale for each label. A row whose label is NaN or None is left out of the fit.
        """
        self._check_settings()
        earlier = getattr(self, "model_", None) if self.warm_start else None
        seed = _seed(self.random_state)
        model = self._new_model(seed)
        if earlier is not None:
            require(
                type(model) is type(earlier) and _kept(earlier).items() <= _kept(model).items(),
                "warm_start continues the fitted model, so only the size of oct_weight may change. "
                "Set warm_start=False to fit another.",
            )
        # A fit that fails must not leave an earlier model under the new columns' names.
        draft = copy.copy(self)
        data = draft._data(X, condition, reset=earlier is None)
        options = _device_options(self.device)
        result = fit(
            model, data, seed=seed, init_from=earlier, progress=bool(self.verbose), **options
        )
        self.__dict__ = draft.__dict__
        self.model_, self.summary_ = model, result.summary
        self.history_, self.n_components_ = pd.DataFrame(result.history), len(model.order)
        self._profile, self._groups = Profile.of_training(data), None
        self._keep(loadings_of(model, model.probe_rows(data)))
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """The sources `(n, k)`, starting with the one that moves the data most."""
        return self._fitted().transform(self._new_rows(X)).to_numpy(copy=True)

    def inverse_transform(self, X: ArrayLike) -> np.ndarray:
        """The rows `(n, m)` that have the sources `X`, `(n, k)`."""
        fitted = self._fitted()
        sources = check_array(unmasked(X), dtype=np.float64, ensure_all_finite="allow-nan")
        names, k = source_names(self.n_components_), self.n_components_
        require(sources.shape[1] == k, f"X has {sources.shape[1]} sources, but the model has {k}.")
        if isinstance(X, pd.DataFrame) and set(X.columns) == set(names):
            sources = sources[:, X.columns.get_indexer(pd.Index(names))]
        return self._with_clocks(np.array(fitted.inverse_transform(Observations(sources))))

    def clean(self, X: ArrayLike, drop: Drop = ()) -> Any:
        """`X` less what the sources in `drop` add to it, as the kind of object that it was.

        Sources go by name, as `s1`, by their column in what `transform` gives, from 0, or by a
        group of the last `stability`, as `g1`. What the model takes for noise is kept, and so is a
        row with a gap.
        """
        fitted, given = self._fitted(), self._observations(X)
        values = fitted.cleaned(fitted.checked(self._without_codes(given)), drop)
        return self._like(X, np.where(np.isnan(values), given.values, values))

    def reconstruct(self, X: ArrayLike, drop: Drop = ()) -> Any:
        """`X` rebuilt from its sources alone, with those in `drop` held at their median."""
        return self._like(X, np.array(self._fitted().reconstruct(self._new_rows(X), drop)))

    def to_mne(self, info: Any) -> Any:
        """A linear fit as an `mne.preprocessing.ICA` for the recording that has this `info`."""
        ica = self._fitted().to_mne(info)
        ica.n_iter_, ica.n_samples_ = self.n_iter_, self.summary_["n_rows"]
        return ica

    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """The log-density `(n,)` of each row, in the data's own units.

        It is a lower bound where `summary_["score_is_bound"]` says so.
        """
        fitted, values = self._fitted(), self._without_codes(self._observations(X)).values
        if fitted.profile:  # Rows of another kind are not refused, since their score tells.
            fitted.profile.warn_if_far(values, fitted.columns, is_linear(fitted.model))
        if not self.summary_["normalised"]:
            warn("This activation is not onto, so do not compare its score with another model's.")
        scores = self.model_.in_chunks(self.model_.log_prob, np.nan_to_num(values))
        return np.where(np.isnan(values).any(1), np.nan, scores)

    def score(self, X: ArrayLike, y: Any = None) -> float:
        """The mean log-density of the rows that have no gap, or a lower bound on it."""
        return float(np.nanmean(self.score_samples(X)))

    def sample(self, n_samples: int = 1, random_state: Seed = None) -> np.ndarray:
        """`(n_samples, m)` new rows. `random_state` defaults to the estimator's."""
        seed = _seed(self.random_state if random_state is None else random_state)
        return self._with_clocks(np.array(self._fitted().sample(n_samples, seed)))

    @quiet_lightning()
    @torch.inference_mode(False)
    def stability(
        self, X: ArrayLike, refits: int = 1, condition: ArrayLike | None = None
    ) -> pd.DataFrame:
        """Which sources can be trusted: the columns `source`, `stability` and `reliable`.

        `X` and `condition` are the data that was fitted. Each of `refits` rounds fits both of its
        halves and all of it again. The result's `attrs` hold the rest of what `nica stability`
        finds, such as the `groups` of sources that belong together.
        """
        model, data = self._fitted().model, self._data(X, condition)
        data.settled = True
        seed, options = _seed(self.random_state), _device_options(self.device)
        trust = assess(model, data, refits, seed, bool(self.verbose), **options)
        self._groups = {group["name"]: group["sources"] for group in trust["groups"]}
        table = pd.DataFrame(trust["sources"])[["source", "stability", "reliable"]]
        table.attrs.update(trust)
        return table

    def save(
        self, path: str | Path, X: ArrayLike | None = None, condition: ArrayLike | None = None
    ) -> None:
        """Write a run folder for `load` and the command line. Another run is never overwritten.

        Given the data that was fitted, with its `condition` if it had one, the folder also keeps a
        copy of it, which `nica stability` needs, and `sources.csv`.
        """
        columns, path, sources = self._fitted().columns, Path(path).expanduser(), None
        require(
            X is not None or condition is None, "A condition is saved with its rows. Give X too."
        )
        codes = None if self.na_values is None else np.ravel(self.na_values).astype(float).tolist()
        table = Table(na_values=codes)
        if X is not None:
            found = self._observations(X, condition)
            if isinstance(X, pd.DataFrame) and X.index.nlevels == 1:
                found.labels = X.index
            sources = self._fitted().transform(self._without_codes(found))
            rows, name = _as_frame(found)
            table = Table(
                str(path.absolute() / folder.ROWS),
                columns,
                condition=name,
                na_values=codes,
                rate=self._fitted().rate,
            )
            if name is None and "labels" in self.summary_.get("dynamics", []):
                warn(
                    "Without the condition that was fitted, `nica stability` cannot judge this run."
                )
            require(
                not (path / folder.ROWS).exists(),
                f"{path / folder.ROWS} exists. Choose another folder.",
            )
        data = registry.spec_of(table)
        config: dict[str, Any] = {"model": registry.spec_of(self.model_), "data": data}
        if isinstance(self.random_state, Integral):
            config["seed_everything"] = int(self.random_state)
        folder.claim(path, config)
        fitted = Fitted(self.model_, data, columns, self._profile)
        checkpoint.write(fitted.as_checkpoint(), path / folder.BEST)
        signals = self._signals()
        write_loadings(path, self.mixing_[signals], self.components_[:, signals], columns)
        folder.write_summary(path, self.summary_ | ({"rate": fitted.rate} if fitted.rate else {}))
        write_table(self.history_, path / folder.METRICS)
        if sources is not None:
            write_table(rows, path / folder.ROWS)
            write_table(sources, path / folder.SOURCES)
        write_report(path, fitted, sources)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """`s1` … `sk`."""
        check_is_fitted(self)
        OneToOneFeatureMixin.get_feature_names_out(self, input_features)  # Checks them.
        return np.array(source_names(self.n_components_), dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        old = "model_" in state and "mixing_" not in state
        if old and (rows := drawn_rows(self.model_)) is not None:
            with torch.inference_mode(False):
                self._keep(loadings_of(self.model_, rows))

    def _keep(self, loadings: Loadings) -> None:
        self.mixing_ = self._with_clocks(loadings.mixing.T, 0.0).T
        self.components_ = self._with_clocks(loadings.unmixing, 0.0)
        self.mean_ = self._with_clocks(loadings.mean[None])[0]
        self.explained_variance_ratio_, self.n_iter_ = loadings.shares, len(self.history_)
        self.summary_ = self.summary_ | loadings.figures()

    def _check_settings(self) -> None:
        for name, (accepts, wanted) in _SETTINGS.items():
            value = getattr(self, name)
            require(accepts(value), f"{name} must be {wanted}, not {value!r}.")
        require(
            not (self.oct_weight and self.dynamics == "auto"),
            "An OCT flow treats the rows as independent. Set oct_weight=0, or leave dynamics out.",
        )

    def _new_model(self, seed: int) -> Flow:
        k = self.n_components
        settings: dict[str, Any] = {
            "prior": self.prior,
            "activation": self.activation,
            "n_components": int(k) if isinstance(k, Integral) else k,
            "max_depth": int(self.max_depth),
        }
        with seeded(seed), drawing():  # A plug-in may draw as it is built.
            if self.oct_weight:
                return OCTFlow(float(self.oct_weight), **settings)
            return Flow(**settings, dynamics=self.dynamics)

    def _signals(self) -> np.ndarray:
        """The places of the columns that the model takes."""
        return np.delete(np.arange(self.n_features_in_), list(self._clocks))

    def _names(self) -> list[str]:
        unnamed = unnamed_columns(self.n_features_in_)
        return [str(name) for name in getattr(self, "feature_names_in_", unnamed)]

    def _columns(self) -> list[str]:
        return [name for j, name in enumerate(self._names()) if j not in self._clocks]

    def _with_clocks(self, values: np.ndarray, fill: ArrayLike | None = None) -> np.ndarray:
        """The signals' `values` among all columns. Clocks get `fill`, or else their median."""
        if not self._clocks:
            return values
        whole = np.empty((len(values), self.n_features_in_))
        whole[:, self._signals()] = values
        whole[:, list(self._clocks)] = list(self._clocks.values()) if fill is None else fill
        return whole

    def _data(self, X: ArrayLike, condition: ArrayLike | None, reset: bool = False) -> InMemory:
        return InMemory(self._observations(X, condition, reset), na_values=self.na_values)

    def _observations(
        self, X: ArrayLike, condition: ArrayLike | None = None, reset: bool = False
    ) -> Observations:
        # Infinite values pass when fitting, because the checks there name their column.
        finite = False if reset else "allow-nan"
        if is_raw(X):
            channels = read_channels(X)
            rows: Observations = (
                rows_to_fit(channels) if reset else rows_to_apply(channels, self._columns())
            )
            if reset:
                self.n_features_in_, self._clocks = len(rows.columns), {}
                self.feature_names_in_ = np.array(rows.columns, dtype=object)
        else:
            options = {"dtype": np.float64, "ensure_all_finite": finite}
            rows = self._table(validate_data(self, unmasked(X), reset=reset, **options), reset)
        if self.na_values is not None:
            given = np.ravel(self.na_values).tolist()
            rows.values = as_gaps(rows.values, dict.fromkeys(range(len(rows.columns)), given))
        rows.condition = None if condition is None else as_labels(condition, len(rows.values))
        return rows

    def _table(self, values: np.ndarray, reset: bool) -> Observations:
        """The signals among all the columns, which a new fit tells from the clocks."""
        names = self._names()
        if reset:
            self._clocks = {j: float(np.nanmedian(values[:, j])) for j in counters(values, names)}
            if self._clocks:
                warn(no_signals([names[j] for j in self._clocks]))
        if not self._clocks:
            return Observations(values, names)
        rate, breaks = timing({names[j]: values[:, j] for j in self._clocks})
        return Observations(values[:, self._signals()], self._columns(), rate=rate, breaks=breaks)

    def _new_rows(self, X: ArrayLike) -> Observations:
        return self._fitted().checked(self._without_codes(self._observations(X)))

    def _without_codes(self, rows: Observations) -> Observations:
        if not self._profile or not self._profile.codes or turns_search_off(self.na_values):
            return rows
        return replace(rows, values=as_gaps(rows.values, dict(self._profile.codes)))

    def _like(self, X: Any, values: np.ndarray) -> Any:
        if is_raw(X):
            return to_raw(read_channels(X).with_values(self._columns(), values))
        clocks = list(self._clocks)
        if not isinstance(X, pd.DataFrame):
            return self._with_clocks(values, np.asarray(X)[:, clocks])
        frame = pd.DataFrame(self._with_clocks(values), X.index, X.columns)
        for j in clocks:  # In its own type, since float64 would round a time in nanoseconds.
            frame.isetitem(j, X.iloc[:, j].array)
        return frame

    def _fitted(self) -> Fitted:
        check_is_fitted(self)
        fitted = Fitted(self.model_, None, self._columns(), self._profile)
        fitted.groups = self._groups or {}
        return fitted


def _as_frame(found: Observations) -> tuple[pd.DataFrame, str | None]:
    """The rows to save, and the name of their column of labels if they have a condition."""
    rows, name = pd.DataFrame(found.values, found.labels, found.columns), "condition"
    if found.marked_bad is not None:  # A table has no marks, and leaves out gaps instead.
        rows = rows.where(np.broadcast_to(~found.marked_bad[:, None], rows.shape))
    if found.condition is None:
        return rows, None
    while name in (*rows.columns, rows.index.name):
        name += "_"
    return rows.assign(**{name: named_labels(found.condition).astype(object)}), name


def _device_options(device: str) -> dict[str, Any]:
    """The Trainer's options for `device`."""
    require(
        re.fullmatch(r"auto|cpu|gpu|cuda(:\d+)?", str(device)) is not None,
        f"device must be 'auto', 'cpu', 'cuda' or such as 'cuda:1', not {device!r}. "
        "A fit needs float64, which rules out Apple's GPUs.",
    )
    accelerator, _, index = str(device).partition(":")
    return {"accelerator": accelerator, "devices": [int(index)] if index else 1}


def _kept(model: Flow) -> dict[str, str]:
    """The settings that a warm start cannot change. One that an old pickle lacks may be any."""
    return {name: repr(value) for name, value in model.arguments.items() if name != "oct_weight"}


def _seed(random_state: Seed) -> int:
    """Unlike scikit-learn's own rule, `None` does not draw on NumPy's global generator."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    return int(np.random.default_rng().integers(2**31) if random_state is None else random_state)
