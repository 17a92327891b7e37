"""A datamodule over rows that are already in memory."""

from typing import Any

from nica_lightning.data.base import DataModule
from nica_lightning.observations import Observations


class InMemory(DataModule):
    """Serves `observations`. A model saved from it reads new rows as `table` does.

    `na_values` are gaps in them already, and only bear on the search for other codes.
    """

    def __init__(
        self,
        observations: Observations,
        batch_size: int = 256,
        holdout: bool = True,
        na_values: Any = None,
    ) -> None:
        super().__init__(batch_size, holdout)
        self.observations = observations
        self.na_values = na_values

    def read(self) -> Observations:
        return self.observations
