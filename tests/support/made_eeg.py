"""A generated EEG with blinks, and all that a real recording carries beside its channels."""

from datetime import UTC, datetime

import mne
import numpy as np

RATE, SAMPLES = 100.0, 3000
SCALP = ["Fp1", "Fp2", "F3", "F4", "C3", "C4", "P3", "P4", "Oz"]
EVENTS = {307: 5, 1129: 3, 2001: 200}
"""The trigger's code at some samples."""
BAD = slice(1500, 1700)

_rng = np.random.default_rng(0)
BLINKS = np.zeros(SAMPLES)
for _at in range(90, SAMPLES, 170):
    BLINKS += 12 * np.exp(-(((np.arange(SAMPLES) - _at) / 6) ** 2))
BRAIN = 5e-6 * _rng.laplace(size=(SAMPLES, 8)) @ _rng.normal(size=(8, 9))
BLINK_LOADINGS = 1e-5 * np.array([3, 3, 1.5, 1.5, 0.6, 0.6, 0.2, 0.2, 0.1])
BLINKS += 0.1 * _rng.normal(size=SAMPLES)


def made_eeg():
    """Nine good channels, then the bad `T7`, the eye lead `VEOG` and the trigger `Status`."""
    rng, trigger = np.random.default_rng(1), np.zeros(SAMPLES)
    for at, code in EVENTS.items():
        trigger[at : at + 3] = code
    scalp = BRAIN + np.outer(BLINKS, BLINK_LOADINGS)
    scalp[BAD] += 3e-4 * rng.normal(size=(200, 9))
    eye = -2e-5 * BLINKS + 1e-5 * rng.normal(size=SAMPLES)
    values = np.column_stack([scalp, 1e-4 * rng.normal(size=SAMPLES), eye, trigger])
    info = mne.create_info([*SCALP, "T7", "VEOG", "Status"], RATE, [*["eeg"] * 10, "eog", "stim"])
    raw = mne.io.RawArray(values.T, info, first_samp=250, verbose="error")
    raw.set_montage("biosemi64").set_meas_date(datetime(2024, 5, 6, 7, 8, 9, tzinfo=UTC))
    raw.info["bads"] = ["T7"]
    onsets = np.array([*EVENTS, BAD.start]) / RATE
    names = ["left", "right", "left", "BAD_move"]
    return raw.set_annotations(mne.Annotations(onsets, [0, 0, 0, 2], names))
