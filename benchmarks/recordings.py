"""Real recordings and tables, each with a score of its own. docs/benchmarks.md defines them."""

from functools import partial

import mne
import numpy as np
import pandas as pd
from cost import timed
from methods import METHODS, compare
from part import SHARED, Part, Task, means, span
from scipy import signal, stats

from nica_lightning.experiments.runner import markdown
from nica_lightning.io.prices.reading import log_returns, read_prices
from nica_lightning.metrics.mcc import mcc

FOETAL_RATE, FOETAL_ROWS, BEAT_ROWS = 250, 20_000, 8
FOETAL_LAGS = range(100, 126)
"""The foetal period in DaISy's recording."""
EYE_STATE_SPIKES = [898, 10386, 11509, 13179]
TIMED = "CPU seconds, all of `eeglab_sample`"


def highpassed(x, cutoff, rate):
    return signal.sosfiltfilt(signal.butter(4, cutoff, "high", fs=rate, output="sos"), x, axis=0)


def foetal(name):
    """Four abdominal leads, and the rows at which the scalp electrode saw a beat."""
    raw = mne.io.read_raw_edf(SHARED / "foetal_scalp" / f"{name}.edf", verbose="error")
    x = raw.get_data([lead for lead in raw.ch_names if lead.startswith("Abdomen")]).T
    x = signal.resample_poly(x, FOETAL_RATE, round(raw.info["sfreq"]))
    seconds = pd.read_csv(SHARED / "foetal_scalp" / f"{name}_beats.csv")["seconds"].to_numpy()
    beats = (seconds * FOETAL_RATE).round().astype(int)
    inside = (beats >= BEAT_ROWS) & (beats < FOETAL_ROWS - BEAT_ROWS)
    return highpassed(x, 3, FOETAL_RATE)[:FOETAL_ROWS], beats[inside]


def eeglab():
    raw = mne.io.read_raw_eeglab(SHARED / "eeglab_sample" / "eeglab_data.set", verbose="error")
    x = raw.get_data().T
    return highpassed(np.delete(x, [1, 5], axis=1), 1, 128)  # Those are EOG1 and EOG2.


def eye_state():
    table = pd.read_csv(SHARED / "eeg_eye_state" / "eeg_eye_state.csv")
    return highpassed(table.drop(index=EYE_STATE_SPIKES, columns="eyeDetection"), 1, 128)


def stocks():
    x = log_returns(read_prices(SHARED / "stocks15" / "adj_close.csv")).values
    return x[np.isfinite(x).all(1)]


def beat_share(signals, beats, reach):
    """The greatest share of a signal's variance that its mean around the `beats` explains."""
    average = stats.zscore(signals)[beats[:, None] + np.arange(-reach, reach + 1)].mean(0)
    return (average**2).sum(0).max() * len(beats) / len(signals)


def heartbeat(signals):
    """The peak autocorrelation of each centred signal's square, over the foetal lags."""
    power = (signals - signals.mean(0)) ** 2
    power -= power.mean(0)
    products = [(power[lag:] * power[:-lag]).sum(0) for lag in FOETAL_LAGS]
    return np.max(products, axis=0) / (power**2).sum(0)


def foetal_share(name, learn):
    x, beats = foetal(name)
    return beat_share(learn(x).transform(x), beats, BEAT_ROWS)


def foetal_period(learn):
    x = np.loadtxt(SHARED / "foetal_ecg" / "foetal_ecg.dat")[:, 1:]  # The first column is time.
    return heartbeat(learn(x).transform(x)).max()


def halves(read, learn):
    x = read()
    return mcc(*(learn(half).transform(x) for half in np.array_split(x, 2)))


def light_tunnel(labelled, settings, learn):
    table = pd.read_csv(SHARED / "light_tunnel" / "sensors.csv")
    regime, x = table.pop("regime"), table.to_numpy(float)
    sources = learn(x, labels=regime if labelled else None).transform(x)
    truth = pd.read_csv(SHARED / "light_tunnel" / "truth.csv", usecols=settings)
    return mcc(sources, truth.to_numpy(), "spearman")


def hydraulic(learn):
    x = pd.read_parquet(SHARED / "hydraulic" / "cycles.parquet").to_numpy(float)
    truth = pd.read_csv(SHARED / "hydraulic" / "truth.csv").to_numpy(float)
    return mcc(learn(x, 8).transform(x), truth, "spearman")


def variance_explained(learn):
    x = stocks()
    model = learn(x, 5)
    return 1 - np.square(x - model.inverse_transform(model.transform(x))).mean() / x.var(0).mean()


def eeg_seconds(learn):
    return timed(learn, eeglab())[0]


def table(results):
    table = means(results, digits=3, lowest_wins=[TIMED])
    own = results[results["method"] == "Default"].groupby("task")
    table["Depth"] = own["depth"].agg(span)
    return markdown(table.reset_index(names="Score"))


def task(folder, score, *arguments, sets=3):
    return Task(
        partial(compare, partial(score, *arguments), methods=METHODS), sets, SHARED / folder
    )


TASKS = {
    **{f"Foetal share, {r}": task("foetal_scalp", foetal_share, r) for r in ("r01", "r04", "r08")},
    "Foetal period, `foetal_ecg`": task("foetal_ecg", foetal_period),
    "Halves, `eeglab_sample`": task("eeglab_sample", halves, eeglab),
    "Halves, `eeg_eye_state`": task("eeg_eye_state", halves, eye_state),
    "Halves, `stocks15`": task("stocks15", halves, stocks),
    **{
        f"`light_tunnel`, {name}{', with regimes' * labelled}": task(
            "light_tunnel", light_tunnel, labelled, settings
        )
        for name, settings in (("colours", ["red", "green", "blue"]), ("all five", None))
        for labelled in (False, True)
    },
    "`hydraulic`, eight sources": task("hydraulic", hydraulic, sets=5),
    "Variance in five factors, `stocks15`": task("stocks15", variance_explained, sets=5),
    TIMED: task("eeglab_sample", eeg_seconds),
}
RECORDINGS = Part(TASKS, table)
