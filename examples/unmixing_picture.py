"""The README's picture: `python examples/unmixing_picture.py docs/img/unmixed.png`."""

import sys

import numpy as np
from matplotlib.figure import Figure
from sklearn.decomposition import FastICA

from nica_lightning import NonlinearICA
from nica_lightning.data.synthetic import Synthetic
from nica_lightning.metrics.mcc import match


def aligned(found, true):
    """In the true sources' order and sign, with the score."""
    _, columns, correlation = match(found, true)
    return found[:, columns] * np.sign(correlation), np.abs(correlation).mean()


def main(path):
    data = Synthetic("AA", n_sources=5).read()
    x, s = data.values, data.sources
    panels = {"Two of five sources": s, "Two of five mixed channels": x}
    methods = {"FastICA": FastICA(random_state=0), "nica-lightning": NonlinearICA(random_state=0)}
    for name, method in methods.items():
        found, score = aligned(method.fit_transform(x), s)
        panels[f"{name}: MCC {score:.3f}"] = found
    figure = Figure(figsize=(10, 2.7), layout="constrained")
    colours = np.arctan2(s[:4000, 0], s[:4000, 1])
    for axes, (title, points) in zip(figure.subplots(1, 4), panels.items(), strict=True):
        axes.scatter(*points[:4000, :2].T, c=colours, cmap="hsv", s=4, linewidths=0)
        axes.set(title=title, xticks=[], yticks=[])
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    main(sys.argv[1])
