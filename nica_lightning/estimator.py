"""The scikit-learn face of the flows."""

import copy
from collections.abc import Sequence
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted

from nica_lightning._support.errors import require, warn
from nica_lightning.estimation.inputs import InputMixin
from nica_lightning.estimation.saving import GivenRows, packed, write_run
from nica_lightning.estimation.settings import (
    Seed,
    check_settings,
    device_options,
    new_model,
    seed_of,
)
from nica_lightning.fitted import checkpoint, migrations
from nica_lightning.fitted.following import Names
from nica_lightning.fitted.gaps import log_densities
from nica_lightning.fitted.loadings import Loadings, loadings_of
from nica_lightning.fitted.profile import Profile, drawn_rows
from nica_lightning.fitted.reading import Whole, is_list, unmasked, with_index
from nica_lightning.fitted.run import Fitted
from nica_lightning.fitted.sources import Drop, indices, is_linear, source_names
from nica_lightning.observations import Observations, probe_rows
from nica_lightning.registry import Spec
from nica_lightning.training.fit import fit
from nica_lightning.training.notices import quiet_lightning
from nica_lightning.trust.stability import assess

migrations.admit_pickled_classes()


class NonlinearICA(InputMixin, TransformerMixin, BaseEstimator):
    """Nonlinear independent component analysis, by a flow that chooses its own depth and prior.

    Rows are taken to be in time order: the fit uses that order if it helps, and holds rows out in
    long blocks. A NaN or a masked value is a gap, and its row is used through the other cells. A
    column that is a clock or a counter is no signal, and is passed through. `X` may also be an MNE
    `Raw` or `Epochs`, an array `(epochs, channels, times)`, or a list of recordings.

    >>> S = np.random.default_rng(0).laplace(size=(2000, 2))
    >>> X = np.arcsinh(S @ [[2, 1], [-1, 2]])
    >>> found = NonlinearICA(random_state=0).fit_transform(X)
    >>> np.abs(np.corrcoef(found.T, S.T)[:2, 2:]).max(axis=1).round(2)
    array([1., 1.])

    Args:
        n_components: The number of sources; `auto` to choose it; or a share of the variance to
            keep, such as 0.99. The default is one for each column; with fewer, the rows are taken
            as noise around a plane or a curved surface.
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
            `oct_weight` is positive: an OCT flow has no dynamics. It may also be a plug-in's.
        na_values: Numbers that stand for a gap, such as -9999. The fit also finds such codes by
            itself, unless this is the empty list.
        layer: A plug-in's layer, which the fit tries as a block beside its own.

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

    _groups: dict[str, list[str]] | None = None

    def __init__(
        self,
        n_components: float | Literal["auto"] | None = None,
        *,
        prior: Spec = "auto",
        activation: Spec = "learned",
        max_depth: int = 8,
        oct_weight: float | None = 0.0,
        warm_start: bool = False,
        random_state: Seed = None,
        verbose: bool = False,
        device: str = "auto",
        dynamics: Spec | None = None,
        na_values: float | Sequence[float] | None = None,
        layer: Spec | None = None,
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
        self.layer = layer

    @quiet_lightning()  # Around the checks of X too, which swap the warning filters.
    @torch.inference_mode(False)  # A model that is built in that mode cannot be trained.
    def fit(self, X: ArrayLike, y: Any = None, condition: ArrayLike | None = None) -> Self:
        """Fit to the `(n, m)` rows of `X`. `y` is ignored.

        `condition` gives each row a label, such as a site or a regime, and each source a location
        and a scale for each label. A row whose label is NaN or None is left out of the fit. Epochs
        or a list of recordings may have one label each.
        """
        check_settings(self.get_params(deep=False))
        earlier = getattr(self, "model_", None) if self.warm_start else None
        seed = seed_of(self.random_state)
        model = new_model(self.get_params(deep=False), seed, earlier)
        # A fit that fails must not leave an earlier model under the new columns' names.
        draft = copy.copy(self)
        data = draft._data(X, condition, reset=earlier is None)
        options = device_options(self.device)
        result = fit(
            model, data, seed=seed, init_from=earlier, progress=bool(self.verbose), **options
        )
        self.__dict__ = draft.__dict__
        self.model_ = model
        self.summary_ = result.summary
        self.history_ = pd.DataFrame(result.history)
        self.n_components_ = len(model.order)
        self._profile = Profile.of_training(data)
        self._groups = None
        self._keep(loadings_of(model, probe_rows(data), data.observations.one_unit))
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """The sources `(n, k)`, starting with the one that moves the data most.

        The rows of epochs, or of several recordings, follow each other.
        """
        return self._fitted().transform(self._new_rows(X)).to_numpy(copy=True)

    def inverse_transform(self, X: ArrayLike) -> np.ndarray:
        """The rows `(n, m)` that have the sources `X`, `(n, k)`."""
        fitted = self._fitted()
        sources = check_array(unmasked(X), dtype=np.float64, ensure_all_finite="allow-nan")
        names = source_names(self.n_components_)
        k = self.n_components_
        require(sources.shape[1] == k, f"X has {sources.shape[1]} sources, but the model has {k}.")
        if isinstance(X, pd.DataFrame) and set(X.columns) == set(names):
            sources = sources[:, X.columns.get_indexer(pd.Index(names))]
        return self._with_clocks(np.array(fitted.inverse_transform(Observations(sources))))

    def clean(self, X: Any, drop: Drop = (), drop_like: Names = ()) -> Any:
        """`X` less what the sources in `drop` add to it, as the kind of object that it was.

        Sources go by name, as `s1`, by their column in what `transform` gives, from 0, or by a
        group of the last `stability`, as `g1`. What the model takes for noise is kept, and so is a
        gap, and a column or channel that was not fitted.

        `drop_like` names columns or channels of `X` that record an artefact, such as an EOG lead.
        The sources that hold it are dropped too.
        """
        if is_list(X):
            return [self.clean(each, drop, drop_like) for each in X]
        fitted = self._fitted()
        part = self._fitted_part(X)
        given = self._observations(part)
        rows = fitted.checked(self._without_codes(given))
        dropped = indices(self.model_, drop, fitted.groups)
        if len(drop_like):
            whole = Whole(self._channels(X, rows), rows, [slice(0, len(rows.values))])
            dropped += [j for each in fitted.likenesses(whole, drop_like) for j in each.followers]
        values = fitted.cleaned(rows, dropped)
        cleaned = self._like(part, np.where(np.isnan(values), given.values, values))
        if part is X:
            return cleaned
        others = X.drop(columns=part.columns)
        return pd.concat([cleaned, others], axis=1)[X.columns]

    def reconstruct(self, X: Any, drop: Drop = ()) -> Any:
        """`X` rebuilt from its sources, with those in `drop` at their median. Gaps are filled."""
        if is_list(X):
            return [self.reconstruct(each, drop) for each in X]
        return self._like(X, np.array(self._fitted().reconstruct(self._new_rows(X), drop)))

    def to_mne(self, info: Any) -> Any:
        """A linear fit as an `mne.preprocessing.ICA` for the recording that has this `info`."""
        ica = self._fitted().to_mne(info)
        ica.n_iter_ = self.n_iter_
        ica.n_samples_ = self.summary_["n_rows"]
        return ica

    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """The log-density `(n,)` of each row, in the data's own units.

        It is a lower bound where `summary_["score_is_bound"]` says so. For a row with gaps it is
        an estimate, for the other cells.
        """
        fitted = self._fitted()
        rows = self._without_codes(self._observations(X))
        if fitted.profile:  # Rows of another kind are not refused, since their score tells.
            fitted.profile.warn_if_far(rows.values, fitted.columns, is_linear(fitted.model))
        if not self.summary_["normalised"]:
            warn("This activation is not onto, so do not compare its score with another model's.")
        return log_densities(self.model_, rows)

    def score(self, X: ArrayLike, y: Any = None) -> float:
        """The mean of `score_samples` over the rows that are not empty."""
        return float(np.nanmean(self.score_samples(X)))

    def score_rows(self, X: ArrayLike) -> pd.DataFrame:
        """Each row's `log_likelihood`, calibrated `p_value` and `blame`, as by `nica score`."""
        rows = with_index(self._without_codes(self._observations(X)), X)
        return self._fitted().score_rows(rows)

    def sample(self, n_samples: int = 1, random_state: Seed = None) -> np.ndarray:
        """`(n_samples, m)` new rows. `random_state` defaults to the estimator's."""
        seed = seed_of(self.random_state if random_state is None else random_state)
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
        model = self._fitted().model
        data = self._data(X, condition)
        data.settled = True
        seed = seed_of(self.random_state)
        options = device_options(self.device)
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
        fitted = self._fitted()
        signals = self._signals()
        given = None
        require(
            X is not None or condition is None, "A condition is saved with its rows. Give X too."
        )
        if X is not None:
            rows = self._observations(X, condition)
            if isinstance(X, pd.DataFrame) and X.index.nlevels == 1:
                rows.labels = X.index
            given = GivenRows(rows, fitted.transform(self._without_codes(rows)))
        write_run(
            Path(path).expanduser(),
            Fitted(self.model_, None, fitted.columns, self._profile),
            self.summary_,
            self.history_,
            mixing=self.mixing_[signals],
            unmixing=self.components_[:, signals],
            given=given,
            na_values=self.na_values,
            seed=int(self.random_state) if isinstance(self.random_state, Integral) else None,
        )

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """`s1` … `sk`."""
        check_is_fitted(self)
        OneToOneFeatureMixin.get_feature_names_out(self, input_features)  # Checks them.
        return np.array(source_names(self.n_components_), dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """With a checkpoint's dictionary for the model, so that a pickle names no inner class."""
        state = dict(super().__getstate__())
        if "model_" in state:
            state["checkpoint"] = packed(state.pop("model_"))
        if self._profile is not None:
            state["_profile"] = vars(self._profile)
        return state

    @torch.inference_mode(False)
    def __setstate__(self, state: dict[str, Any]) -> None:
        state = migrations.estimator(state)
        if "checkpoint" in state:
            state["model_"] = checkpoint.load_model(state.pop("checkpoint"))
        super().__setstate__(state)
        if (stored := state.get("_profile")) is not None:
            self._profile = Profile.from_plain(stored, len(self._columns()))
        without_loadings = "model_" in state and "mixing_" not in state
        if without_loadings and (rows := drawn_rows(self.model_)) is not None:
            self._keep(loadings_of(self.model_, rows))

    def _keep(self, loadings: Loadings) -> None:
        self.mixing_ = self._with_clocks(loadings.mixing.T, 0.0).T
        self.components_ = self._with_clocks(loadings.unmixing, 0.0)
        self.mean_ = self._with_clocks(loadings.mean[None])[0]
        self.explained_variance_ratio_, self.n_iter_ = loadings.shares, len(self.history_)
        self.summary_ = self.summary_ | loadings.figures()

    def _new_rows(self, X: ArrayLike) -> Observations:
        return self._fitted().checked(self._without_codes(self._observations(X)))

    def _fitted(self) -> Fitted:
        check_is_fitted(self)
        fitted = Fitted(self.model_, None, self._columns(), self._profile)
        fitted.groups = self._groups or {}
        return fitted
