"""The image configs, on generated images with known factors and on CelebA, beside FastICA."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from cost import timed
from part import FIRST_SEED, Part, Task, means

from nica_lightning.data.blobs import Blobs, draw_blob
from nica_lightning.data.images import Images
from nica_lightning.data.sprites import Sprites
from nica_lightning.experiments.celeba import score_linear
from nica_lightning.experiments.recipes import Recipe
from nica_lightning.experiments.runner import markdown
from nica_lightning.fitted.vae.pyramid import centre_weights
from nica_lightning.metrics.mcc import mcc
from nica_lightning.training.fit import fit
from nica_lightning.training.image_scores import OWN

FIRST_SPOTS = FIRST_SEED + 3


def blobs(seed, folder):
    return Blobs(seed=seed)


def sprites(seed, folder):
    return Sprites(seed=seed)


def spots(k, side, n, distribution, seed, folder):
    """A file of `n` of the spots of `blobs`, in which only the first `k` factors vary."""
    rng = np.random.default_rng(seed)
    factors = rng.laplace(size=(n, k)) if distribution == "laplace" else rng.uniform(-2, 2, (n, k))
    images = [draw_blob(row, side) for row in np.pad(factors, ((0, 0), (0, 5 - k)))]
    np.savez(folder / "spots.npz", images=images, factors=factors)
    return Images(str(folder / "spots.npz"))


def train(config, data, seed, folder, **trainer):
    """The model, the CPU seconds of its run, and the run's scores by method."""
    recipe = Recipe(config)
    model, options = recipe.model(), recipe.trainer | trainer | {"accelerator": "cpu"}
    seconds, result = timed(fit, model, data, run_dir=folder / "run", seed=seed, **options)
    return model, seconds, result.summary["scores"]


def factors(make, epochs, seed):
    """Spearman's MCC with the true factors, on the test images."""
    with tempfile.TemporaryDirectory() as folder:
        data = make(seed, Path(folder))
        model, seconds, scores = train("images.yaml", data, seed, Path(folder), max_epochs=epochs)
        test = data.rows["test"]
        latents = model.in_chunks(model.latents, data.observations.values, test)
        as_trained = mcc(latents, data.observations.sources[test], "spearman")
    own = {"score": scores[OWN]["mcc_spearman"], "seconds": seconds}
    return [
        {"method": "`images.yaml`", **own, "dci": scores[OWN]["dci"], "mig": scores[OWN]["mig"]},
        {"method": "Its latents as trained", "score": as_trained},
        {"method": "PCA + FastICA", "score": scores["PCA + FastICA"]["mcc_spearman"]},
    ]


def factor_table(results):
    table, own = means(results, digits=3), results.dropna(subset="seconds").groupby("task")
    table.insert(1, "Its lowest", own["score"].min().map("{:.3f}".format))
    for name in ("dci", "mig"):
        table[f"Its {name.upper()}"] = own[name].mean().map("{:.2f}".format)
    table["CPU seconds"] = own["seconds"].mean().map("{:.0f}".format)
    return markdown(table.reset_index(names="Factors, side, images, epochs"))


def attributes(config, root, seed):
    faces = Recipe(config).data(root=str(root), download=False)
    with tempfile.TemporaryDirectory() as folder:
        _, seconds, scores = train(config, faces, seed, Path(folder))
    return [
        {"method": name, **row, "seconds": seconds if name == OWN else None}
        for name, row in scores.items()
    ]


def full_resolution(root, seed):
    """A run's own PCA + FastICA sees smaller images, and only one number of components."""
    recipe = Recipe("celeba.yaml")
    faces = recipe.data(root=str(root), download=False)
    faces.setup()
    focus = centre_weights(*faces.observations.values.shape[2:], recipe.model().focus).numpy()
    return [
        {"method": f"{k} components{name}", "attribute_auc": row["auc"], "mse": row["mse"]}
        for name, weights in (("", 1.0), (", with the focus", focus))
        for k in (32, 64, 128)
        for row in score_linear(faces, k, weights)
        if row["sources"] == "PCA + FastICA"
    ]


def face_table(results):
    groups = results.groupby(["task", "method"], sort=False)
    auc = groups["attribute_auc"]
    lowest = auc.min().map("{:.3f}".format).where(auc.count() > 1, "").to_numpy()
    results = groups.mean(numeric_only=True).reset_index()
    table = pd.DataFrame({"Run": results["task"], "Sources": results["method"]})
    shown = {"mse": ("MSE", 4), "attribute_auc": ("Mean AUC", 3), "tad": ("TAD", 2)}
    for column, (name, digits) in (shown | {"seconds": ("CPU seconds", 0)}).items():
        table[name] = results[column].map(f"{{:.{digits}f}}".format, na_action="ignore").fillna("")
    table.insert(4, "Its lowest", lowest)
    return markdown(table)


def faces(root):
    """The part for CelebA in the folder `root`."""
    measures = {f"`{c}`": partial(attributes, c) for c in ("celeba.yaml", "celeba_pretrained.yaml")}
    measures["PCA + FastICA at full resolution"] = full_resolution
    tasks = {name: Task(partial(f, root), sets=1, needs=root) for name, f in measures.items()}
    tasks["`celeba.yaml`"].sets = 3
    return Part(tasks, face_table, page="images.md")


def task(make, epochs, sets=1):
    return Task(partial(factors, make, epochs), sets, first_seed=FIRST_SPOTS)


BLOBS = Part(
    {
        "5 uniform, 32, 10,000, 60 (`sprites`)": task(sprites, 60, sets=3),
        "5 uniform, 32, 10,000, 100 (`sprites`)": task(sprites, 100, sets=3),
        "5, 32, 10,000, 20 (`blobs`)": task(blobs, 20, sets=3),
        "5, 32, 10,000, 100 (`blobs`)": task(blobs, 100),
        "3, 64, 3,000, 30": task(partial(spots, 3, 64, 3000, "laplace"), 30),
        "2, 16, 4,000, 30": task(partial(spots, 2, 16, 4000, "laplace"), 30),
        "3 uniform, 32, 4,000, 30": task(partial(spots, 3, 32, 4000, "uniform"), 30),
    },
    factor_table,
    page="images.md",
)
