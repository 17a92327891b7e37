"""The figures of docs/examples.md, with default settings.

python benchmarks/real_data.py ecg foetal_ecg.dat [--picture ecg.png]
python benchmarks/real_data.py eeg eeg_eye_state.csv
python benchmarks/real_data.py stocks adj_close.csv
"""

import argparse
import itertools
import warnings

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from recordings import EYE_STATE_SPIKES, heartbeat
from scipy.signal import find_peaks

from nica_lightning import NonlinearICA
from nica_lightning.analysis.baselines import fastica
from nica_lightning.data.files import log_returns, read_prices, read_table
from nica_lightning.metrics.mcc import correlations, mcc

ABDOMINAL, THORACIC = slice(0, 5), slice(5, 8)
MATERNAL_BEAT, MATERNAL = np.arange(-60, 100), 1 / 3  # A dozen beats explain 1/12 by chance.


def maternal_share(sources, chest):
    """The share of each source's variance that its mean over the mother's beats explains."""
    power = ((chest - chest.mean(0)) ** 2).sum(1)
    beats = find_peaks(power, height=power.max() / 3, distance=MATERNAL_BEAT[-1])[0]
    rows = beats[:, None] + MATERNAL_BEAT
    around = sources[rows[(rows[:, 0] >= 0) & (rows[:, -1] < len(sources))]]
    return around.mean(0).var(0) / around.var((0, 1))


def ecg(args):
    x = read_table(args.path, exclude="x1").values
    print(f"FastICA's best source: {heartbeat(fastica(x)).max():.3f}")
    fits = [NonlinearICA(random_state=seed).fit(x) for seed in range(5)]
    best = [heartbeat(ica.transform(x)).max() for ica in fits]
    print("The best source, seeds 0 to 4:", np.round(best, 3))
    ica = fits[0]
    sources = ica.transform(x)
    print("Each source, seed 0:", heartbeat(sources).round(2))
    maternal = maternal_share(sources, x[:, THORACIC]) > MATERNAL
    print("Maternal:", *ica.get_feature_names_out()[maternal])
    cleaned = ica.inverse_transform(np.where(maternal, np.median(sources, axis=0), sources))
    print("Abdominal channels as recorded:", heartbeat(x[:, ABDOMINAL]).round(2))
    print("Without the maternal sources:  ", heartbeat(cleaned[:, ABDOMINAL]).round(2))
    describe(ica, x)
    if args.picture:
        figure = Figure(figsize=(9, 3.6), layout="constrained")
        panels = figure.subplots(3, 2, sharex=True)
        for j, pair in enumerate(panels):
            for axes, values in zip(pair, (x, cleaned), strict=True):
                axes.plot(values[:1000, j], linewidth=0.7)
            pair[0].set_ylabel(f"x{j + 2}")
        for side, title in enumerate(("As recorded", "Without the maternal sources")):
            panels[0, side].set_title(title)
            panels[-1, side].set_xlabel("row")
        figure.savefig(args.picture)


def eeg(args):
    x = read_table(args.path, exclude="eyeDetection").values
    clean = np.delete(x, EYE_STATE_SPIKES, axis=0)
    spiked = NonlinearICA(random_state=0).fit(x)
    for seed in (0, 1):
        without = NonlinearICA(random_state=seed).fit_transform(clean)
        agreement = mcc(spiked.transform(clean), without)
        print(f"With spikes (seed 0) against without (seed {seed}): {agreement:.3f}")
    print(f"FastICA: {mcc(np.delete(fastica(x), EYE_STATE_SPIKES, axis=0), fastica(clean)):.3f}")
    describe(spiked, x)


def stocks(args):
    returns = log_returns(read_prices(args.path))
    x = pd.DataFrame(returns.values, columns=returns.columns)
    fits = [NonlinearICA(random_state=seed).fit(x) for seed in range(10)]
    pairs = [mcc(*two) for two in itertools.combinations([f.transform(x) for f in fits], 2)]
    print(f"Ten seeds agree at {np.mean(pairs):.3f}, at worst {min(pairs):.3f}")
    describe(fits[0], x)


def describe(ica, x):
    keys = ("depth", "prior", "dynamics", "depth_refused", "test_log_likelihood")
    print({key: ica.summary_.get(key) for key in keys})
    trust = ica.stability(x).attrs
    table = pd.DataFrame(trust["sources"]).drop(columns="reason")
    nearest = np.abs(correlations(ica.transform(x), x)).argmax(0)
    table["nearest_column"] = pd.DataFrame(x).columns[nearest]
    print(table.round(3).to_string(index=False), trust["dependence"], sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("example", choices=["ecg", "eeg", "stocks"])
    parser.add_argument("path")
    parser.add_argument("--picture", help="for ecg, where to draw the cleaned channels")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    {"ecg": ecg, "eeg": eeg, "stocks": stocks}[args.example](args)
