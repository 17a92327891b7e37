"""The figures and the attribute table of a fit to images."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer

from nica_lightning._support.errors import NicaError
from nica_lightning._support.randomness import drawing, seeded
from nica_lightning.io.tables import write_table
from nica_lightning.metrics.attributes import best_sources
from nica_lightning.models.base import Model
from nica_lightning.observations import Data, Observations, thinned
from nica_lightning.report.images import grid, labelled_rows, write_picture
from nica_lightning.training.image_scores import OWN, Scorer, compare
from nica_lightning.training.recorder import Recorder

_UPDATES = 5
_EXAMPLES, _STEPS, _MOST_ROWS = 3, 7, 32
_EXTREMES, _MOST_UNMIXED_ROWS = 10, 64
# How many images of each part are encoded for the figures, during training and after it.
_INTERIM_IMAGES, _FINAL_IMAGES = 1024, 20_000


class ImageFigures(Callback):
    """Writes `figures/*.png` and `attributes.csv` a few times during training, and at its end."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder

    @property
    def folder(self) -> Path:
        """The run folder, which is known only once the fit has started."""
        assert self.recorder.folder is not None
        return self.recorder.folder

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        epochs = trainer.max_epochs or -1
        done = trainer.current_epoch + 1
        every = -(-epochs // _UPDATES) if epochs > 0 else 10
        if trainer.is_global_zero and done % every == 0 and done != epochs:
            assert isinstance(pl_module, Model)
            self.write(pl_module, trainer.datamodule, final=False)  # type: ignore[attr-defined]

    def write(self, model: Model, data: Data, final: bool) -> None:
        """Write everything, leaving the model and the random generators as they were."""
        if not data.observations.are_images:
            return
        training = model.training
        model.eval()
        with seeded(0), drawing(), torch.no_grad():
            self._write(model, data, final)
        model.train(training)

    def _write(self, model: Model, data: Data, final: bool) -> None:
        observations = data.observations
        values = observations.values
        attributes = observations.attributes
        # The test images stay unseen until the model is final.
        parts = [data.rows[part] for part in (("test", "val") if final else ("val",))]
        most = _FINAL_IMAGES if final else _INTERIM_IMAGES
        train = thinned(data.rows["train"], most)
        held_out = thinned(next((rows for rows in parts if len(rows)), train), most)
        sources = model.sources_of(values, train)

        shown = np.asarray(values[held_out[:24]])
        codes = model.sources_of(shown)
        pairs = np.stack([shown, model.in_chunks(model.to_data, codes)], axis=1)
        self._picture("reconstructions", grid(pairs.reshape(-1, *shown.shape[1:]), 12))
        with suppress(NicaError):  # A plug-in prior need not define `sample`.
            self._picture("samples", grid(model.sample(48).cpu().numpy(), 12))

        # Until `finish` has ordered them, the sources that are used are those that vary.
        ranked = np.arange(sources.shape[1]) if final else np.argsort(-sources.std(0))
        found = model.summary() if final else {}
        most = min(max(found.get("refined_sources", 0), _MOST_ROWS), _MOST_UNMIXED_ROWS)
        ranked = ranked[: min(most, found.get("active_latents") or most)]
        rows = [(f"s{i + 1}", int(i), 1) for i in ranked]
        self._picture("extremes", extremes(values, train, sources, ranked))
        self._picture("traversals", traversals(model, codes[:_EXAMPLES], sources, rows))

        if not (final or attributes is not None):
            return
        scored = model.sources_of(values, held_out)
        if not any(map(len, parts)):  # Then scores of known properties would flatter every method.
            observations = Observations(values)
            attributes = None
        if final:
            scores = compare(model, Scorer(observations, train, held_out), sources, scored)
            own = {name: x for name, x in scores.get(OWN, {}).items() if name != "mcc_spearman"}
            model.findings |= own | {"scores": scores}
        if attributes is None:
            return
        table = best_sources(sources, attributes.iloc[train], scored, attributes.iloc[held_out])
        write_table(table.round(4), self.folder / "attributes.csv")
        best = table.drop_duplicates("source").head(_MOST_ROWS // 2).to_dict("records")
        label = "{attribute}\n{source}, AUC {auc:.2f}"
        rows = [(label.format_map(r), int(r["source"][1:]) - 1, r["sign"]) for r in best]
        if rows:
            self._picture("attributes", traversals(model, codes[:_EXAMPLES], sources, rows))

    def _picture(self, name: str, picture: np.ndarray) -> None:
        write_picture(picture, self.folder / "figures" / f"{name}.png")


def extremes(
    images: np.ndarray, rows: np.ndarray, sources: np.ndarray, shown: np.ndarray
) -> np.ndarray:
    """A picture of the `images[rows]` with the lowest and the highest values of each source."""
    ranked = rows[sources[:, shown].argsort(0)].T
    count = min(_EXTREMES, -(-len(rows) // 2))
    ends = np.stack([ranked[:, :count], ranked[:, -count:]], axis=1)
    return labelled_rows(np.asarray(images[ends]), [f"s{i + 1}" for i in shown])


def traversals(
    model: Model, codes: np.ndarray, sources: np.ndarray, rows: list[tuple[str, int, int]]
) -> np.ndarray:
    """A picture in which each row sweeps one source of the images whose sources are `codes`.

    A row is a label, a source and a direction. It spans the central 99% of `sources`.
    """
    low, high = np.quantile(sources, [0.005, 0.995], axis=0)
    sweeps = np.linspace(low, high, _STEPS)
    images = []
    for _, i, direction in rows:
        moved = np.repeat(codes[:, None], _STEPS, axis=1)
        moved[:, :, i] = sweeps[::direction, i]
        decoded = model.in_chunks(model.to_data, moved.reshape(-1, codes.shape[1]))
        images.append(decoded.reshape(len(codes), _STEPS, *decoded.shape[1:]))
    return labelled_rows(np.stack(images), [label for label, _, _ in rows])
