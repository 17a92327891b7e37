"""The worked examples of docs/recordings.md, through the command line, and MNE on the first.

`python benchmarks/cleaning.py PICTURE` draws that page's picture of the foetal beat.
"""

import contextlib
import io
import shlex
import sys
import tempfile
from functools import partial
from pathlib import Path

import mne
import numpy as np
import pandas as pd
import soundfile
from cost import timed
from matplotlib.figure import Figure
from methods import PEERS, compare
from mixtures import SPEECH
from part import FIRST_SEED, SHARED, Part, Task
from recordings import beat_share, highpassed
from scipy import signal

from nica_lightning.cli import main as command_line
from nica_lightning.experiments.runner import markdown
from nica_lightning.metrics.mcc import mcc

EEG, EYES = SHARED / "eeglab_sample" / "eeglab_data.set", ["EOG1", "EOG2"]
FOETAL = SHARED / "foetal_scalp" / "r01.edf"
REMOVED = 50
"""A tool that leaves more than this percentage of the blinks does not compete for bold figures."""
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


def find_blinks(raw):
    return mne.preprocessing.find_eog_events(raw, ch_name="EOG1", verbose=False)[:, 0]


def around(blinks, values):
    """The mean of `values` over a quarter of a second on each side of the `blinks`."""
    return values[blinks[:, None] + np.arange(-32, 33)].mean(0)


def blink_scores(before, after):
    blinks = find_blinks(before)
    x, y = (raw.get_data("eeg").T for raw in (before, after))
    fast_x, fast_y = (highpassed(values, 1, 128) for values in (x, y))
    was, left = around(blinks, fast_x), around(blinks, fast_y)
    rest = np.abs(np.arange(len(x))[:, None] - blinks).min(1) > 64

    def percent(part, whole):
        return 100 * np.linalg.norm(part) / np.linalg.norm(whole)

    return {
        "FPz, µV": 1e6 * np.ptp(left[:, 0]),
        "Blinks left, %": percent(left, was),
        "Rest changed, %": percent((y - x)[rest], x[rest]),
        "The same above 1 Hz, %": percent((fast_y - fast_x)[rest], fast_x[rest]),
    }


def eeg(seed):
    before, clean = read_eeg(EEG), "clean --drop_like EOG1 --output clean.fif"
    yield {"sources": 0, "method": "As recorded", **blink_scores(before, before), "seconds": 0}
    for k in (None, 15):
        count = f"--model.n_components {k}" if k else ""
        methods = {
            "`table.yaml`": (nica, EEG, f"--config table.yaml {count}", clean),
            "`eeg.yaml`": (nica, EEG, f"--config eeg.yaml {count}", clean),
            "MNE": (picard, k, False),
            **({"MNE, its best match dropped": (picard, k, True)} if k else {}),
        }
        for name, (method, *arguments) in methods.items():
            seconds, _ = timed(method, seed, *arguments)
            after = read_eeg("clean.fif")
            assert list(after.annotations.description) == list(before.annotations.description)
            scores = blink_scores(before, after)
            yield {"sources": k or 30, "method": name, **scores, "seconds": seconds}


def foetal_leads(seed):
    """The fit's seconds, the rows of the foetal beats, and the `(n, 4)` leads at each stage."""
    fit = "--config table.yaml --data.exclude Direct_1 --data.highpass 20"
    fit += " --model.max_depth 0 --model.dynamics none"
    seconds, _ = timed(nica, seed, FOETAL, fit, "reconstruct --drop s2 s3 s4 --output foetus.edf")
    before, after = (mne.io.read_raw(path).get_data()[1:].T for path in (FOETAL, "foetus.edf"))
    beats = pd.read_csv(FOETAL.with_name("r01_beats.csv"))["seconds"].to_numpy()
    beats = (1000 * beats[(beats > 0.04) & (beats < 299.96)]).round().astype(int)
    leads = {"As recorded": before, "High-passed": highpassed(before, 20, 1000), "nica": after}
    return seconds, beats, leads


def peak_hits(lead, beats):
    """The share of a lead's tallest peaks, as many as there are beats, that lie near one."""
    sizes = np.abs(lead - np.median(lead))
    peaks = signal.find_peaks(sizes, distance=100)[0]
    tallest = peaks[np.argsort(-sizes[peaks])[: len(beats)]]
    return (np.abs(tallest[:, None] - beats).min(1) <= 50).mean()


def foetal(seed):
    seconds, beats, stages = foetal_leads(seed)
    for name, leads in stages.items():
        hits = max(peak_hits(lead, beats) for lead in leads.T)
        share = beat_share(leads, beats, 32)
        yield {"method": name, "score": share, "hits": hits, "seconds": seconds}


def speech(seed):
    true, rate = soundfile.read(SPEECH)
    mixed = true / true.std(0) @ ROOM.T
    soundfile.write("mixed.wav", 0.9 * mixed / np.abs(mixed).max(), rate)
    mixed, separate = soundfile.read("mixed.wav")[0], "transform --output sources.wav"
    seconds, _ = timed(nica, seed, "mixed.wav", "--config table.yaml", separate)
    found = soundfile.read("sources.wav")[0]
    yield {"method": "Mixed", "score": mcc(mixed, true)}
    yield {"method": "nica", "score": mcc(found, true), "seconds": seconds}
    yield from compare(lambda learn: mcc(learn(mixed).transform(mixed), true), seed, PEERS)


@contextlib.contextmanager
def scratch_folder():
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        mne.use_log_level("error"),
    ):
        yield


def measure(example, seed):
    with scratch_folder():
        return list(example(seed))


def blink_table(results):
    groups = results.rename(columns={"seconds": "CPU seconds"}).groupby(
        ["sources", "method"], sort=False
    )
    scores = groups[["FPz, µV", "Blinks left, %", "Rest changed, %"]].mean()
    scores["In the worst seed, %"] = groups["Rest changed, %"].max()
    scores = scores.join(groups[["The same above 1 Hz, %", "CPU seconds"]].mean()).round(2)
    rivals = scores.where(scores["Blinks left, %"] < REMOVED, axis=0)
    cells = scores.map("{:.2f}".format)
    cells = cells.mask(rivals == rivals.groupby("sources").transform("min"), "**" + cells + "**")
    table = cells.reset_index(names=["Sources", "Tool"])
    table["Sources"] = [int(sources) or "" for sources in table["Sources"]]
    return markdown(table)


def table(results):
    examples = dict(list(results.groupby("task")))
    beat, sound = (
        examples[name].groupby("method", sort=False).mean(numeric_only=True)
        for name in ("foetal", "speech")
    )
    shares, hits = (
        " → ".join(beat[column].map(form.format))
        for column, form in (("score", "{:.2f}"), ("hits", "{:.1%}"))
    )
    peers = ", ".join(f"{name} {sound.score[name]:.4f}" for name in PEERS)
    return (
        f"{blink_table(examples['eeg'])}\n"
        f"- Foetal beat, as recorded → high-passed alone → cleaned: share {shares}; "
        f"peaks {hits}. It takes {beat.seconds['nica']:.1f} s.\n"
        f"- Speech: MCC {sound.score['Mixed']:.2f} → {sound.score['nica']:.4f} in "
        f"{sound.seconds['nica']:.1f} s. Without files, in {sound.seconds[list(PEERS)].max():.2f} s"
        f" at most: {peers}."
    )


def foetal_picture():
    with scratch_folder():
        _, beats, stages = foetal_leads(FIRST_SEED)
    figure, shown = Figure(figsize=(8, 4), layout="constrained"), np.arange(60_000, 65_000)
    for axes, (name, leads) in zip(figure.subplots(3, sharex=True), stages.items(), strict=True):
        axes.plot(shown / 1000, 1e6 * leads[shown, 3], linewidth=0.8)
        for beat in beats[np.isin(beats, shown)]:
            axes.axvline(beat / 1000, color="C1", alpha=0.3, linewidth=3, zorder=0)
        axes.set_ylabel(f"{name}\nµV")
    axes.set_xlabel("Seconds of Abdomen_4. The bands are the scalp electrode's foetal beats.")
    return figure


EXAMPLES = {eeg: EEG, foetal: FOETAL, speech: SPEECH}
CLEANING = Part(
    {run.__name__: Task(partial(measure, run), needs=path) for run, path in EXAMPLES.items()}, table
)

if __name__ == "__main__":
    [picture] = sys.argv[1:]
    foetal_picture().savefig(Path(picture))
