"""The README's picture of a probe: `python examples/probe_without_labels.py DATA.npz probe.png`.

The file has the pressures `x`, and the pitch and yaw in `truth`. No method sees those.
"""

import sys

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import rankdata
from sklearn.decomposition import FastICA
from sklearn.preprocessing import scale

from nica_lightning import NonlinearICA
from nica_lightning.metrics.mcc import match


def main(data, picture):
    saved = np.load(data)
    x = saved["x"].astype(float)
    truth = saved["truth"]
    panels = {"Pitch and yaw, as they were set": truth}
    for name, found in {
        "FastICA": FastICA(2, random_state=0).fit_transform(scale(x)),
        "nica-lightning": NonlinearICA(2, random_state=0).fit_transform(x),
    }.items():
        _, columns, correlation = match(rankdata(found, axis=0), rankdata(truth, axis=0))
        title = f"{name}: rank correlation {np.abs(correlation).mean():.3f}"
        panels[title] = found[:, columns] * np.sign(correlation)
    pitch, yaw = (rankdata(truth, axis=0) / len(truth)).T
    colours = np.column_stack([pitch, 0.25 + 0.6 * yaw, 1 - pitch * yaw]) * 0.9
    figure = Figure(figsize=(9.6, 3.3), layout="constrained")
    for axes, (title, points) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        axes.scatter(*points.T, c=colours, s=11, linewidths=0)
        axes.set(title=title, xticks=[], yticks=[])
    figure.savefig(picture, dpi=90)


if __name__ == "__main__":
    main(*sys.argv[1:])
