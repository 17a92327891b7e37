"""Spearman MCC of `images.yaml` on generated images with known factors, on the test images.

Run `python benchmarks/blobs.py [TASK ...] [--seeds N ...] [--epochs N] [--config NAME]`.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from cost import timed

from nica_lightning.data.blobs import Blobs, draw_blob
from nica_lightning.data.images import Images
from nica_lightning.experiments.recipes import Recipe
from nica_lightning.metrics.mcc import mcc
from nica_lightning.training.fit import fit
from nica_lightning.training.image_scores import OWN

# name: (factors, side, images, distribution)
TASKS = {
    "two": (2, 16, 4000, "laplace"),
    "three": (3, 64, 3000, "laplace"),
    "uniform": (3, 32, 4000, "uniform"),
}


def generated(task, seed, folder):
    """`blobs` itself, or a file of spots in which only the first few factors vary."""
    if task == "blobs":
        return Blobs(seed=seed)
    k, side, n, distribution = TASKS[task]
    rng = np.random.default_rng(seed)
    factors = rng.laplace(size=(n, k)) if distribution == "laplace" else rng.uniform(-2, 2, (n, k))
    images = [draw_blob(row, side) for row in np.pad(factors, ((0, 0), (0, 5 - k)))]
    np.savez(folder / "spots.npz", images=images, factors=factors)
    return Images(str(folder / "spots.npz"))


def score(config, task, seed, epochs, folder):
    recipe, data = Recipe(config), generated(task, seed, folder)
    model, options = recipe.model(), recipe.trainer | ({"max_epochs": epochs} if epochs else {})
    run = folder / f"{task}-{seed}"
    seconds, result = timed(fit, model, data, run_dir=run, seed=seed, **options)
    test, summary = data.rows["test"], result.summary
    latents = model.in_chunks(model.latents, data.observations.values, test)
    return {
        "task": task,
        "seed": seed,
        "sources": summary["scores"][OWN]["mcc_spearman"],
        "latents": mcc(latents, data.observations.sources[test], "spearman"),
        "PCA + FastICA": summary["scores"]["PCA + FastICA"]["mcc_spearman"],
        **{name: summary.get(name) for name in ("dci", "mig", "active_latents", "theory")},
        "seconds": seconds,
    }


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("tasks", nargs="*", default=["blobs"], help=f"blobs, {', '.join(TASKS)}")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1003, 1004, 1005])
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--config", default="images.yaml")
    parser.add_argument("--keep", type=Path, help="A folder in which to leave the runs.")
    asked, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        folder = asked.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for task in asked.tasks:
            for seed in asked.seeds:
                rows.append(score(asked.config, task, seed, asked.epochs, folder))
                print(rows[-1], flush=True)
    print(pd.DataFrame(rows).round(3).to_string(index=False))


if __name__ == "__main__":
    main()
