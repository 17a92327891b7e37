"""How well single sources of finished CelebA runs predict attributes, beside PCA and FastICA.

Run `python benchmarks/faces.py CELEBA_FOLDER [RUN ...]`.
"""

import sys

import pandas as pd

from nica_lightning import load
from nica_lightning.data.celeba import CelebA
from nica_lightning.experiments.celeba import score_linear, score_vae
from nica_lightning.experiments.recipes import Recipe
from nica_lightning.experiments.runner import markdown
from nica_lightning.objectives.pyramid import centre_weights


def main(root, *runs):
    faces = CelebA(root, download=False)
    faces.setup()
    focus = centre_weights(64, 64, Recipe("celeba.yaml").model().focus).numpy()
    rows = [
        {"run": f"{components} components{name}", **row}
        for name, weights in (("", 1.0), (", with the focus", focus))
        for components in (32, 64, 128)
        for row in score_linear(faces, components, weights)
    ]
    rows += [{"run": run, **row} for run in runs for row in score_vae(load(run).model, faces)]
    print(markdown(pd.DataFrame(rows).round(4)))


if __name__ == "__main__":
    main(*sys.argv[1:])
