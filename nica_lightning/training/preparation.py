"""The step between reading the data and training on it."""

from lightning import Callback, LightningModule, Trainer

from nica_lightning._support.errors import require
from nica_lightning._support.randomness import drawing, is_seeded
from nica_lightning.models.base import Model


class Preparation(Callback):
    """Refuses labels that the model would ignore, and builds it from the fit's own seed."""

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        assert isinstance(pl_module, Model)
        labels = trainer.datamodule.observations.condition  # type: ignore[attr-defined]
        require(
            labels is None or getattr(pl_module, "takes_labels", False),
            "This model cannot use labels. Leave out the condition, or fit the default flow: the "
            "learned activation and the fisher solver, with no fixed depth and no oct_weight.",
        )
        if is_seeded():  # Or else its own hook, which comes next, builds it from torch's seed.
            with drawing():
                Model.setup(pl_module, stage)
