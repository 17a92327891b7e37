"""Scoring a checkpoint through Lightning's own loops."""

from typing import Any

from nica_lightning.data.base import DataModule
from nica_lightning.errors import require
from nica_lightning.runs import checkpoint
from nica_lightning.training.trainer import hushed, make_trainer


def evaluate(
    stage: str, contents: dict[str, Any], data: DataModule, **options: Any
) -> dict[str, float]:
    """Run `validate`, `test` or `predict`, and return the figures on the first rank."""
    model = checkpoint.load_model(contents)
    data.fitted_columns = contents["nica"]["columns"]
    with hushed():
        trainer = make_trainer([], **options | {"enable_checkpointing": False})
        if stage == "predict":
            batches = trainer.predict(model, datamodule=data, return_predictions=True) or []
            figures = {"rows": sum(map(len, batches)), "sources": len(batches[0][0])}
        else:
            found = getattr(trainer, stage)(model, datamodule=data, verbose=False)
            require(
                bool(found and found[0]),
                f"This data has no rows to {stage} on. Set --data.holdout true, or give more rows.",
            )
            figures = found[0]
    return dict(figures) if trainer.is_global_zero else {}
