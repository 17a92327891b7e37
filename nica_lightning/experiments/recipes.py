"""Models and data as the packaged configs describe them, with some settings changed."""

from typing import Any

import numpy as np
import yaml

from nica_lightning import registry
from nica_lightning._support.packaged import FOLDER
from nica_lightning.data.base import DataModule
from nica_lightning.models.base import Model
from nica_lightning.training.fit import fit


class Recipe:
    """A packaged config."""

    def __init__(self, name: str) -> None:
        self.config = yaml.safe_load((FOLDER / name).read_text(encoding="utf-8"))
        self.trainer: dict[str, Any] = self.config.get("trainer", {})

    def model(self, **changes: Any) -> Any:
        return self._build("models", self.config["model"], changes)

    def data(self, **changes: Any) -> Any:
        return self._build("datamodules", self.config["data"], changes)

    @staticmethod
    def _build(kind: str, spec: registry.Spec, changes: dict[str, Any]) -> Any:
        name, arguments = registry.split(spec)
        return registry.build(kind, {"class_path": name, "init_args": arguments | changes})


def sources_of(model: Model, data: DataModule) -> np.ndarray:
    return model.sources_of(data.observations.values)


def default_sources(data: DataModule, seed: int, **changes: Any) -> np.ndarray:
    """The sources that `table.yaml`'s model finds."""
    model = Recipe("table.yaml").model(**changes)
    fit(model, data, seed=seed)
    return sources_of(model, data)
