"""Section 5.3 of Manring and Huang: VAEs on faces, scored by attributes beside linear methods."""

import shutil
import warnings
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.decomposition import PCA, FastICA
from sklearn.exceptions import ConvergenceWarning

from nica_lightning._support.errors import require
from nica_lightning.data.base import DataModule
from nica_lightning.experiments.recipes import Recipe
from nica_lightning.experiments.runner import Row, markdown, run_units
from nica_lightning.fitted import folder
from nica_lightning.metrics.attributes import best_sources
from nica_lightning.models.vae import VAE
from nica_lightning.observations import thinned
from nica_lightning.training.fit import fit

CONFIGS = {"paper": "paper/celeba.yaml", "default": "celeba.yaml"}
_MOST_IMAGES, _QUICK_IMAGES = 10_000, 32

Map = Callable[[np.ndarray], np.ndarray]


def run(output: Path, quick: bool = False, data: str | None = None) -> None:
    """Write `results.csv`, `table.md`, and a run folder with figures for each of four VAEs.

    `data` is CelebA's folder. `quick` trains tiny networks for an epoch on a few small images.
    """
    changes = ({"root": data} if data else {}) | ({"image_size": 16} if quick else {})
    faces = Recipe(CONFIGS["paper"]).data(**changes)
    faces.prepare_data()
    faces.setup()
    require(
        faces.observations.attributes is not None and len(faces.rows["test"]) > 0,
        f"The experiment needs test images and list_attr_celeba.txt. Add them to {faces.root}.",
    )
    if quick:
        faces.rows = {part: rows[:_QUICK_IMAGES] for part, rows in faces.rows.items()}
    # This tells a run on other images from one that is being resumed.
    values = faces.observations.values
    mark = f"{len(values)}-{zlib.crc32(values[thinned(faces.rows['train'], 100)]):08x}"
    units: list[Row] = [{"model": "linear"}]
    units += [
        {"model": name, "prior": prior, "epochs": 1 if quick else Recipe(c).trainer["max_epochs"]}
        for name, c in CONFIGS.items()
        for prior in ("laplace", "gaussian")
    ]
    units = [unit | {"data": mark} for unit in units]
    results = run_units(output, "celeba", units, partial(_work, faces, output, quick))
    table = results[["model", "prior", "sources"]].fillna("")
    table["mean AUC"] = results["auc"].map("{:.3f}".format)
    table["MSE"] = results["mse"].map("{:.4f}".format)
    (output / "table.md").write_text(markdown(table), encoding="utf-8")


def _work(
    faces: DataModule,
    output: Path,
    quick: bool,
    model: str,
    data: str,
    prior: str = "",
    epochs: int = 0,
) -> list[Row]:
    if model == "linear":
        return score_linear(faces)
    tiny = {"widths": [8], "n_components": 4} if quick else {}
    vae = Recipe(CONFIGS[model]).model(prior=prior, **tiny)
    path = output / f"{model}-{prior}-{epochs}-{data}"
    last = path / folder.LAST if (path / folder.LAST).exists() else None
    if last is None:
        shutil.rmtree(path, ignore_errors=True)  # It was stopped within its first epoch.
    settings = {"seed_everything": 0, "trainer": {"max_epochs": epochs}}
    fit(vae, faces, run_dir=path, config=settings, ckpt_path=last, seed=0, max_epochs=epochs)
    return score_vae(vae, faces)


def score_vae(model: VAE, faces: DataModule) -> list[Row]:
    """A row for the latents as they were trained, and one for the refined sources, if any."""
    maps: dict[str, Callable] = {"latents": model.latents}
    if model.refinement:
        maps["refined"] = model.encode
    rebuild = partial(model.in_chunks, lambda x: model.decode(model.encode(x)))
    return _score(faces, {name: partial(model.in_chunks, f) for name, f in maps.items()}, rebuild)


def score_linear(
    faces: DataModule, components: int = 128, weights: np.ndarray | float = 1.0
) -> list[Row]:
    """Rows for the pixels' principal components, and for FastICA's rotation of them.

    `weights`, `(H, W)`, scales the pixels first, as the VAE's `focus` scales its errors.
    """

    def flat(images: np.ndarray) -> np.ndarray:
        return (np.asarray(images, np.float32) * weights).reshape(len(images), -1)

    def rebuild(images: np.ndarray) -> np.ndarray:
        return pca.inverse_transform(pca.transform(flat(images))).reshape(images.shape) / weights

    train = flat(faces.observations.values[thinned(faces.rows["train"], _MOST_IMAGES)])
    pca = PCA(min(components, len(train) // 2, train.shape[1]), random_state=0).fit(train)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        ica = FastICA(max_iter=500, random_state=0).fit(pca.transform(train).astype(float))
    maps: dict[str, Map] = {
        "PCA": lambda x: pca.transform(flat(x)),
        "PCA + FastICA": lambda x: ica.transform(pca.transform(flat(x))),
    }
    return _score(faces, maps, rebuild)


def _score(faces: DataModule, maps: dict[str, Map], rebuild: Map) -> list[Row]:
    """Each map's mean best-source AUC, and the error of `rebuild` for pixels in [0, 1]."""
    values = faces.observations.values
    attributes = faces.observations.attributes
    assert attributes is not None
    train, test = (thinned(faces.rows[part], _MOST_IMAGES) for part in ("train", "test"))
    mse = float(np.square(rebuild(values[test]) - values[test]).mean()) / 255**2
    rows = []
    for name, encode in maps.items():
        table = best_sources(
            encode(values[train]),
            attributes.iloc[train],
            encode(values[test]),
            attributes.iloc[test],
        )
        rows.append({"sources": name, "auc": table["auc"].mean(), "mse": mse})
    return rows
