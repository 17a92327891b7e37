"""Whether epochs of a real EEG give the sources that the continuous recording does."""

import warnings

import mne
from part import FIRST_SEED, SHARED

from nica_lightning import NonlinearICA
from nica_lightning.metrics.mcc import mcc

MODELS = {"default": {}, "eeg.yaml": {"max_depth": 0, "dynamics": "none"}}
SECONDS = (1, 3)


def main():
    raw = mne.io.read_raw_eeglab(SHARED / "eeglab_sample" / "eeglab_data.set", preload=True)
    raw.filter(1, None)

    def sources(fitted, seed, settings):
        return NonlinearICA(random_state=seed, **settings).fit(fitted).transform(raw)

    for name, settings in MODELS.items():
        whole = sources(raw, FIRST_SEED, settings)
        print(f"{name}, another seed: {mcc(sources(raw, FIRST_SEED + 1, settings), whole):.3f}")
        for seconds in SECONDS:
            epochs = mne.make_fixed_length_epochs(raw, seconds, preload=True)
            print(f"{name}, {seconds} s: {mcc(sources(epochs, FIRST_SEED, settings), whole):.3f}")


if __name__ == "__main__":
    with mne.use_log_level("error"), warnings.catch_warnings(action="ignore"):
        main()
