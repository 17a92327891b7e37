"""A linear fit as an `mne.preprocessing.ICA`."""

from typing import Any

import numpy as np

from nica_lightning.data.files.sheet import listed
from nica_lightning.data.signals.channels import extra
from nica_lightning.errors import NicaError, require, warn
from nica_lightning.runs.loadings import Loadings

_MOST_MISMATCH = 1e-6
"""Between MNE's sources and ours, as a share of their size. More than rounding is reported."""


def as_mne(
    loadings: Loadings, centre: np.ndarray, rows: np.ndarray, columns: list[str], info: Any
) -> Any:
    """MNE's sources are zero at the row `centre`. `rows` are typical ones, `(n, m)`.

    MNE holds `s = U Pₖ (x / d − mean)` with orthonormal rows in `P`, so with fewer sources than
    channels it can only project orthogonally, after dividing each channel by `d`. One `d` for each
    kind of channel keeps scalp maps in the data's units, and is taken if it gives our sources.
    """
    mne = extra("mne")
    require(isinstance(info, mne.Info), "to_mne needs the recording's Info, such as raw.info.")
    picks = _picks(mne, info, columns)
    order = np.argsort(picks)  # MNE takes a recording's channels in the recording's order.
    info = mne.pick_info(info, picks[order])
    info["bads"] = []
    mixing, centred = loadings.mixing[order], (rows - centre)[:, order]
    sources = centred @ loadings.unmixing[:, order].T

    def mismatch(scale: np.ndarray) -> float:
        theirs = centred / scale @ np.linalg.pinv(mixing / scale[:, None]).T
        return float(np.linalg.norm(theirs - sources) / np.linalg.norm(sources))

    kinds, deviation = np.array(info.get_channel_types()), centred.std(0)
    scale = np.array([deviation[kinds == kind].mean() or 1.0 for kind in kinds])
    if mismatch(scale) > _MOST_MISMATCH:
        scale = _orthogonal_scale(mixing, loadings.unmixing[:, order], scale)
    if (left := mismatch(scale)) > _MOST_MISMATCH:
        warn(f"MNE cannot hold this fit exactly: its sources differ from ours by {left:.1%}.")

    k = mixing.shape[1]
    axes, sizes, turn = np.linalg.svd(mixing / scale[:, None])
    ica = mne.preprocessing.ICA(k, method="infomax")
    ica.method, ica.current_fit, ica.fit_params = "nica-lightning", "raw", {}
    ica.info, ica.ch_names, ica.n_components_, ica.reject_ = info, list(info.ch_names), k, None
    ica.pre_whitener_, ica.pca_mean_ = scale[:, None], centre[order] / scale
    ica.pca_components_, ica.pca_explained_variance_ = axes.T, (centred / scale @ axes).var(0)
    ica.mixing_matrix_, ica.unmixing_matrix_ = sizes[:, None] * turn, turn.T / sizes
    ica._update_ica_names()  # MNE has no public way to build an ICA from matrices.
    return ica


def _orthogonal_scale(mixing: np.ndarray, unmixing: np.ndarray, start: np.ndarray) -> np.ndarray:
    """The `d` under which `Q = A W` is an orthogonal projection, if there is one.

    Then `Qᵢⱼ / dᵢ² = Qⱼᵢ / dⱼ²`, so `Σⱼ Qⱼᵢ² vⱼ = Qᵢᵢ vᵢ` for `v = 1 / d²`: a null vector. A
    channel that the sources do not read, as it repeats others, gets next to no weight.
    """
    q = (mixing / start[:, None]) @ (unmixing * start)
    weights = np.abs(np.linalg.svd(q.T**2 - np.diag(q.diagonal()))[2][-1])
    return start / np.sqrt((weights / weights.max()).clip(1e-14))


def _picks(mne: Any, info: Any, columns: list[str]) -> np.ndarray:
    """Each column's place in `info`: by name, or in order if the fit had no names."""
    missing = [name for name in columns if name not in info.ch_names]
    if not missing:
        return np.array([info.ch_names.index(name) for name in columns])
    if columns == [f"x{j + 1}" for j in range(len(columns))]:
        brain = mne.pick_types(info, meg=True, eeg=True, seeg=True, ecog=True, ref_meg=False)
        for picks in (np.arange(len(info.ch_names)), brain):
            if len(picks) == len(columns):
                return picks
    raise NicaError(
        f"The info lacks the fitted column(s) {listed(missing)}. Give that of the recording that "
        f"was fitted, with just its {len(columns)} channels if the fit had no names."
    )
