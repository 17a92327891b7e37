"""The worked examples of docs/recordings.md, through the command line, and MNE on the first.

    python benchmarks/cleaning.py {eeg,foetal,speech} [--seeds 5] [--first 1000]

It reads ../shared/data. The page defines the scores.
"""

import argparse
import contextlib
import io
import shlex
import tempfile
import warnings
from pathlib import Path

import mne
import numpy as np
import pandas as pd
import soundfile
import torch
from cost import timed
from matplotlib.figure import Figure
from recordings import highpassed
from scipy import signal, stats
from sklearn.decomposition import FastICA
from tasks import FIRST_SEED, SHARED
from threadpoolctl import threadpool_limits

from nica_lightning.cli import main as command_line
from nica_lightning.experiments.runner import markdown
from nica_lightning.metrics.mcc import mcc

EEG, EYES = SHARED / "eeglab_sample" / "eeglab_data.set", ["EOG1", "EOG2"]
FOETAL = SHARED / "foetal_scalp" / "r01.edf"
ROOM = np.array([[1, 0.6, 0.5], [0.7, 1, 0.4], [0.5, 0.8, 1]])


def nica(seed, data, options, command):
    """Fit `data`, and run `command` on it with the fit."""
    with tempfile.TemporaryDirectory() as run, contextlib.redirect_stdout(io.StringIO()):
        fit = ["fit", "--data.path", str(data), "--run_dir", run]
        quiet = ["--trainer.enable_progress_bar", "false", "--trainer.accelerator", "cpu"]
        command_line([*fit, *quiet, "--seed_everything", str(seed), *shlex.split(options)])
        name, *rest = shlex.split(command)
        command_line([name, run, str(data), *rest])


def read_eeg(path):
    raw = mne.io.read_raw(path, preload=True)
    return raw.set_channel_types(dict.fromkeys(EYES, "eog"))


def picard(seed, k, forced):
    """MNE's own recipe. If `forced` and it finds no blinks, its best match is dropped."""
    raw = read_eeg(EEG)
    ica = mne.preprocessing.ICA(k, method="picard", random_state=seed)
    found, scores = ica.fit(raw.copy().filter(1, None)).find_bads_eog(raw)
    if forced and not found:
        found = [np.abs(scores[0]).argmax()]
    ica.apply(raw, exclude=found).save("clean.fif", overwrite=True)


def blink_scores(before, after):
    blinks = mne.preprocessing.find_eog_events(before, ch_name="EOG1")[:, 0]
    x, y = (raw.get_data("eeg").T for raw in (before, after))
    fast_x, fast_y = (highpassed(values, 1, 128) for values in (x, y))
    was, left = (fast[blinks[:, None] + np.arange(-32, 33)].mean(0) for fast in (fast_x, fast_y))
    rest = np.abs(np.arange(len(x))[:, None] - blinks).min(1) > 64
    return {
        "FPz, µV": 1e6 * np.ptp(left[:, 0]),
        "Blinks left, %": 100 * np.linalg.norm(left) / np.linalg.norm(was),
        "Rest changed, %": 100 * np.linalg.norm((y - x)[rest]) / np.linalg.norm(x[rest]),
        "Above 1 Hz, %": 100
        * np.linalg.norm((fast_y - fast_x)[rest])
        / np.linalg.norm(fast_x[rest]),
    }


def eeg(seed):
    before, clean = read_eeg(EEG), "clean --drop_like EOG1 --output clean.fif"
    yield {"": "As recorded", **blink_scores(before, before), "CPU s": 0}
    for k in (None, 15):
        fit = "--config eeg.yaml" + f" --model.n_components {k}" * bool(k)
        methods = {
            "nica": (nica, EEG, fit, clean),
            "MNE": (picard, k, False),
            **({"MNE, best match dropped": (picard, k, True)} if k else {}),
            "nica with dynamics": (nica, EEG, f"{fit} --model.dynamics auto", clean),
        }
        for name, (method, *arguments) in methods.items():
            seconds, _ = timed(method, seed, *arguments)
            after = read_eeg("clean.fif")
            assert list(after.annotations.description) == list(before.annotations.description)
            yield {"": f"{k or 'All'}: {name}", **blink_scores(before, after), "CPU s": seconds}


def beat_scores(leads, beats):
    """Of the best of the `(n, 4)` leads."""
    average = stats.zscore(leads)[beats[:, None] + np.arange(-32, 33)].mean(0)
    hits = []
    for sizes in np.abs(leads - np.median(leads, axis=0)).T:
        peaks = signal.find_peaks(sizes, distance=100)[0]
        tallest = peaks[np.argsort(-sizes[peaks])[: len(beats)]]
        hits.append((np.abs(tallest[:, None] - beats).min(1) <= 50).mean())
    share = (average**2).sum(0).max() * len(beats) / len(leads)
    return {"Foetal share": share, "Peaks that are foetal, %": 100 * max(hits)}


def foetal(seed):
    fit = "--config table.yaml --data.exclude Direct_1 --data.highpass 20"
    fit += " --model.max_depth 0 --model.dynamics none"
    seconds, _ = timed(nica, seed, FOETAL, fit, "reconstruct --drop s2 s3 s4 --output foetus.edf")
    before, after = (mne.io.read_raw(path).get_data()[1:].T for path in (FOETAL, "foetus.edf"))
    beats = pd.read_csv(FOETAL.with_name("r01_beats.csv"))["seconds"].to_numpy()
    beats = (1000 * beats[(beats > 0.04) & (beats < 299.96)]).round().astype(int)
    leads = {"As recorded": before, "High-passed": highpassed(before, 20, 1000), "nica": after}
    figure, shown = Figure(figsize=(8, 4), layout="constrained"), np.arange(60_000, 65_000)
    for axes, (name, values) in zip(figure.subplots(3, sharex=True), leads.items(), strict=True):
        axes.plot(shown / 1000, 1e6 * values[shown, 3], linewidth=0.8)
        for beat in beats[np.isin(beats, shown)]:
            axes.axvline(beat / 1000, color="C1", alpha=0.3, linewidth=3, zorder=0)
        axes.set_ylabel(f"{name}\nµV")
        yield {"": name, **beat_scores(values, beats), "CPU s": seconds * (name == "nica")}
    axes.set_xlabel("Seconds of Abdomen_4. The bands are the scalp electrode's foetal beats.")
    figure.savefig("foetal.png")


def speech(seed):
    true, rate = soundfile.read(SHARED / "speech" / "sources.wav")
    mixed = true / true.std(0) @ ROOM.T
    soundfile.write("mixed.wav", 0.9 * mixed / np.abs(mixed).max(), rate)
    mixed = soundfile.read("mixed.wav")[0]
    ours, _ = timed(
        nica, seed, "mixed.wav", "--config table.yaml", "transform --output sources.wav"
    )
    theirs, found = timed(FastICA(random_state=seed).fit_transform, mixed)
    yield {"": "Mixed", "MCC": mcc(mixed, true), "CPU s": 0}
    yield {"": "nica", "MCC": mcc(soundfile.read("sources.wav")[0], true), "CPU s": ours}
    yield {"": "FastICA", "MCC": mcc(found, true), "CPU s": theirs}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("example", choices=["eeg", "foetal", "speech"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first", type=int, default=FIRST_SEED)
    parser.add_argument("--output", type=Path, default=Path("results/cleaning"))
    args = parser.parse_args()
    torch.set_num_threads(1)
    threadpool_limits(1)
    warnings.simplefilter("ignore")
    mne.set_log_level("error")
    args.output.mkdir(parents=True, exist_ok=True)
    example = {"eeg": eeg, "foetal": foetal, "speech": speech}[args.example]
    with contextlib.chdir(args.output):
        seeds = range(args.first, args.first + args.seeds)
        results = pd.DataFrame([row for seed in seeds for row in example(seed)])
    results.to_csv(args.output / f"{args.example}.csv", index=False)
    print(markdown(results.groupby("", sort=False).mean().map("{:.3f}".format).reset_index()))


if __name__ == "__main__":
    main()
