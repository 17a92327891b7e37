"""Scalp maps, drawn by MNE."""

import io

import numpy as np
from matplotlib.figure import Figure
from scipy.spatial.distance import pdist

from nica_lightning.io.signals.channels import extra

_FEWEST_PLACES = 8
"""Between fewer sensors a map is mostly guessed, and bars say more."""
_SAME_PLACE = 1e-4  # In metres.


def scalp_maps(loadings: np.ndarray, places: np.ndarray) -> list[bytes]:
    """A PNG for each column of `(m, k)` loadings, or none if the `(m, 3)` places make no map."""
    if len(places) < _FEWEST_PLACES or pdist(places).min() < _SAME_PLACE:
        return []
    mne = extra("mne")
    pictures = []
    info = mne.create_info(len(places), 1.0, "eeg")
    named = dict(zip(info.ch_names, places, strict=True))
    info.set_montage(mne.channels.make_dig_montage(named, coord_frame="head"), verbose="error")
    for column in loadings.T:
        figure = Figure(figsize=(1.6, 1.6))
        file = io.BytesIO()
        top = np.abs(column).max()
        axes = figure.add_axes((0.02, 0.02, 0.96, 0.96))
        with mne.use_log_level("error"):
            mne.viz.plot_topomap(
                column / (top or 1), info, axes=axes, cmap="RdBu_r", vlim=(-1, 1), show=False
            )
        figure.savefig(file, format="png", dpi=120)
        pictures.append(file.getvalue())
    return pictures
