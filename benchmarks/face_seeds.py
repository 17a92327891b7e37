"""Whether the Laplace prior's kink makes three seeds of `celeba.yaml` agree on their sources.

Run `python benchmarks/face_seeds.py CELEBA_FOLDER [IMAGE_SIZE] [EPOCHS]`.
"""

import itertools
import sys

import numpy as np
from scipy.stats import ortho_group

from nica_lightning.experiments.recipes import Recipe
from nica_lightning.metrics.mcc import mcc
from nica_lightning.training.fit import fit

SEEDS = (1000, 1001, 1002)


def stages(prior, seed, faces, epochs):
    """The test images' codes at each stage of one fit."""
    model = Recipe("celeba.yaml").model(prior=prior)
    fit(model, faces, seed=seed, max_epochs=epochs)
    latents, sources = (
        model.in_chunks(encode, faces.observations.values, faces.rows["test"])
        for encode in (model.latents, model.encode)
    )
    sources = sources[:, : model.sources_in_use]  # Under a Gaussian prior, they stay as trained.

    def turned(codes):
        """What a method would score that found the same space, and no axes in it."""
        return codes / codes.std(0) @ ortho_group.rvs(codes.shape[1], random_state=seed)

    return {
        "latents": latents,
        "latents, turned at random": turned(latents),
        "after the second step": sources,
        "after it, turned at random": turned(sources),
    }


def main(root, image_size=32, epochs=8):
    faces = Recipe("celeba.yaml").data(root=root, image_size=int(image_size), download=False)
    for prior in ("laplace", "gaussian"):
        fits = [stages(prior, seed, faces, int(epochs)) for seed in SEEDS]
        for stage in fits[0]:
            pairs = [
                mcc(a[stage], b[stage], "spearman") for a, b in itertools.combinations(fits, 2)
            ]
            print(f"{prior:10}{stage:28}{np.mean(pairs):.3f}", np.round(pairs, 3), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
