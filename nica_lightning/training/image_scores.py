"""A fit to images, scored on held-out ones beside PCA and FastICA."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from sklearn.decomposition import PCA, FastICA
from sklearn.exceptions import ConvergenceWarning
from torch.nn import functional as F

from nica_lightning._support.errors import muted
from nica_lightning.fitted.vae.pyramid import centre_weights
from nica_lightning.metrics.attributes import best_sources, tad
from nica_lightning.metrics.disentanglement import dci, mig
from nica_lightning.metrics.mcc import mcc
from nica_lightning.models.base import Model
from nica_lightning.observations import Observations, thinned
from nica_lightning.training.notices import quiet_lightning

OWN = "This model"
_LINEAR_SIDE, _LINEAR_IMAGES = 32, 8000
"""PCA sees at most so many images, averaged down to this side: 100 MB, and a few seconds."""
_LINEAR_COMPONENTS = 128
_MSE_VALUES, _CHUNK_VALUES = 25_000_000, 2_000_000
"""The pixel values on which an MSE is measured, and those that are handled at once."""


@dataclass
class Scorer:
    """Scores sources against what is known of `observations`.

    Attributes:
        train: The rows on which methods are fitted, and each attribute's source is chosen.
        held_out: The rows that are scored.
    """

    observations: Observations
    train: np.ndarray
    held_out: np.ndarray

    def sources(self, train: np.ndarray, held_out: np.ndarray) -> dict[str, float]:
        """The scores of a method that gives these sources on the two sets of rows."""
        factors = self.observations.sources
        attributes = self.observations.attributes
        scores = {}
        held_out = np.nan_to_num(held_out)
        if factors is not None:
            true = factors[self.held_out]
            parts = dci(held_out, true)
            scores["mcc_spearman"] = mcc(held_out, true, "spearman")
            scores["mig"] = mig(held_out, true)
            scores["dci"], scores["dci_completeness"], scores["dci_informativeness"] = parts
        if attributes is not None:
            truth = attributes.iloc[self.held_out]
            table = best_sources(train, attributes.iloc[self.train], held_out, truth)
            scores |= {"attribute_auc": table["auc"].mean(), "tad": tad(held_out, truth)}
        return {name: float(score) for name, score in scores.items() if np.isfinite(score)}

    def mse(self, rebuild: Callable[[np.ndarray], np.ndarray]) -> float:
        """For pixels in [0, 1], given the images that a method makes of positions in `held_out`."""
        values = self.observations.values
        positions = thinned(np.arange(len(self.held_out)), _MSE_VALUES // values[0].size + 1)
        errors = (rebuild(p) - values[self.held_out[p]] for p in self._chunks(positions))
        total = sum(float(np.square(error).sum()) for error in errors)
        return total / (len(positions) * values[0].size * 255**2)

    def linear(self, components: int, unmixed: int, focus: float | None = None) -> dict[str, float]:
        """The scores of so many principal `components`, of which FastICA turns the first `unmixed`.

        With a `focus`, the pixels are first weighted as a VAE's errors are.
        """
        values = self.observations.values
        train = self._small(self.train, focus)
        found = independent_components(
            train, self._small(self.held_out, focus), components, unmixed
        )
        if found is None:
            return {}
        # Images are rebuilt at full size, by least squares on the components.
        design, scored = (np.c_[s, np.ones(len(s))].astype(np.float32) for s in found)
        scores = self.sources(*found)
        if design.shape[1] * values[0].size <= _MSE_VALUES:
            weights = np.zeros((design.shape[1], values[0].size), np.float32)
            inverse = np.linalg.pinv(design)
            for p in self._chunks(np.arange(len(design))):
                weights += inverse[:, p] @ values[self.train[p]].reshape(len(p), -1)
            shape = (-1, *values.shape[1:])
            scores["mse"] = self.mse(lambda p: (scored[p] @ weights).clip(0, 255).reshape(shape))
        return scores

    def _small(self, rows: np.ndarray, focus: float | None) -> np.ndarray:
        values = self.observations.values
        height, width = (min(side, _LINEAR_SIDE) for side in values.shape[2:])
        weights = centre_weights(height, width, focus) if focus else 1.0
        small = np.empty((len(rows), values.shape[1] * height * width), np.float32)
        for p in self._chunks(np.arange(len(rows))):
            images = torch.from_numpy(np.array(values[rows[p]], np.float32))
            small[p] = (F.interpolate(images, (height, width), mode="area") * weights).flatten(1)
        return small

    def _chunks(self, positions: np.ndarray) -> list[np.ndarray]:
        step = _CHUNK_VALUES // self.observations.values[0].size + 1
        return [positions[start : start + step] for start in range(0, len(positions), step)]


def independent_components(
    train: np.ndarray, held_out: np.ndarray, components: int, unmixed: int
) -> tuple[np.ndarray, np.ndarray] | None:
    """PCA, then FastICA on the first `unmixed` components; `None` if the rows hardly vary."""
    components = min(components, len(train) - 1, train.shape[1])
    if components < 1 or (train == train[0]).all():
        return None
    pca = PCA(components, svd_solver="randomized", random_state=0).fit(train)
    # Whitening would blow up components that hold only rounding.
    rank = int((pca.explained_variance_ratio_ > 1e-8).sum())
    first, second = (pca.transform(x)[:, :rank].astype(float) for x in (train, held_out))
    with quiet_lightning():  # Unlike `catch_warnings`, it restores the filters among threads too.
        warnings.filterwarnings("ignore", "FastICA did not converge", ConvergenceWarning)
        ica = FastICA(max_iter=500, random_state=0).fit(first[:, :unmixed])
    for u in (first, second):
        u[:, :unmixed] = ica.transform(u[:, :unmixed])
    return first, second


def compare(
    model: Model, scorer: Scorer, train: np.ndarray, held_out: np.ndarray
) -> dict[str, dict[str, float]]:
    """Each method's scores, beginning with those of `model`, which gave these sources.

    The linear methods get as many components as the model uses, and unmix as many.
    """
    found = model.summary()
    values = scorer.observations.values
    used = int(train.shape[1])
    if "collapsed" not in found:
        used = found.get("active_latents", used)
    unmixed: int = found.get("refined_sources", used)
    backbone = getattr(model, "pretrained", None)
    components = min(train.shape[1] if backbone else used, _LINEAR_COMPONENTS)
    own = scorer.sources(train, held_out)
    mse = scorer.mse(lambda p: model.in_chunks(model.to_data, held_out[p]))
    scores = {OWN: own | ({"mse": mse} if np.isfinite(mse) else {})}
    step = -(-len(train) // _LINEAR_IMAGES)
    scorer = Scorer(scorer.observations, scorer.train[::step], scorer.held_out)
    with muted():  # The model's own scores have named any constant factor.
        if backbone:
            scores["Its sources from the backbone alone"] = scorer.sources(
                train[::step, :used], held_out[:, :used]
            )
            features = backbone.features(values, model.device)
            raw = features.of(scorer.train), features.of(scorer.held_out)
            if scorer.observations.sources is None:  # DCI's forests are slow on hundreds.
                scores["The backbone's features"] = scorer.sources(*raw)
            if linear := independent_components(*raw, used, used):
                scores["The features, PCA + FastICA"] = scorer.sources(*linear)
        scores["PCA + FastICA"] = scorer.linear(components, unmixed)
        if focus := getattr(model, "focus", None):
            scores["PCA + FastICA, same focus"] = scorer.linear(components, unmixed, focus)
    return {method: row for method, row in scores.items() if row}
