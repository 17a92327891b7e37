"""A linear fit as an `mne.preprocessing.ICA`."""

from typing import Any

import numpy as np

from nica_lightning._support.errors import NicaError, require
from nica_lightning.fitted.loadings import Loadings
from nica_lightning.io.signals.channels import extra
from nica_lightning.io.tables.sheet import listed
from nica_lightning.observations import unnamed_columns


def as_mne(
    loadings: Loadings, centre: np.ndarray, rows: np.ndarray, columns: list[str], info: Any
) -> Any:
    """MNE's sources are zero at the row `centre`. `rows` are typical ones, `(n, m)`.

    MNE holds `s = U Pₖ (Z x − mean)` with orthonormal rows in `P`, so with fewer sources than
    channels it projects orthogonally, and our projection `A W` is oblique. The pre-whitener
    `Z = A W + I − A A⁺` mends that: it keeps the loadings `A`, and so the scalp maps, and turns all
    that `W` ignores at right angles to them. Channels are first scaled by kind, as MNE does.
    """
    mne = extra("mne")
    require(isinstance(info, mne.Info), "to_mne needs the recording's Info, such as raw.info.")
    picks = _picks(mne, info, columns)
    order = np.argsort(picks)  # MNE takes a recording's channels in the recording's order.
    info = mne.pick_info(info, picks[order])
    info["bads"] = []
    kinds = np.array(info.get_channel_types())
    centred = (rows - centre)[:, order]
    deviation = centred.std(0)
    scale = np.array([deviation[kinds == kind].mean() or 1.0 for kind in kinds])
    mixing = loadings.mixing[order] / scale[:, None]
    unmixing = loadings.unmixing[:, order] * scale
    m, k = mixing.shape
    axes, sizes, turn = np.linalg.svd(mixing)
    whitener = (mixing @ unmixing + axes[:, k:] @ axes[:, k:].T) / scale

    ica = mne.preprocessing.ICA(k if k > 1 else None, method="infomax")  # It refuses to fit one.
    ica.method = "nica-lightning"
    ica.current_fit = "raw"
    ica.fit_params = {}
    ica.info = info
    ica.ch_names = list(info.ch_names)
    ica.n_components_ = k
    ica.reject_ = None
    ica.pre_whitener_ = scale[:, None]
    ica.pca_mean_ = whitener @ centre[order]
    if k < m:  # MNE takes a whole matrix for a pre-whitener only if it has that of a covariance.
        colouring = np.linalg.inv(whitener)
        ica.noise_cov = mne.Covariance(colouring @ colouring.T, ica.ch_names, [], [], len(rows))
        ica.pre_whitener_ = whitener
    ica.pca_components_ = axes.T
    ica.pca_explained_variance_ = (centred @ whitener.T @ axes).var(0)
    ica.mixing_matrix_ = sizes[:, None] * turn
    ica.unmixing_matrix_ = turn.T / sizes
    ica._update_ica_names()  # MNE has no public way to build an ICA from matrices.
    return ica


def _picks(mne: Any, info: Any, columns: list[str]) -> np.ndarray:
    """Each column's place in `info`: by name, or in order if the fit had no names."""
    missing = [name for name in columns if name not in info.ch_names]
    if not missing:
        return np.array([info.ch_names.index(name) for name in columns])
    if columns == unnamed_columns(len(columns)):
        brain = mne.pick_types(info, meg=True, eeg=True, seeg=True, ecog=True, ref_meg=False)
        for picks in (np.arange(len(info.ch_names)), brain):
            if len(picks) == len(columns):
                return picks
    raise NicaError(
        f"The info lacks the fitted column(s) {listed(missing)}. Give that of the recording that "
        f"was fitted, with just its {len(columns)} channels if the fit had no names."
    )
