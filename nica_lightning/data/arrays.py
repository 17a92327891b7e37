"""A datamodule over rows that are already in memory."""

from nica_lightning.data.base import DataModule
from nica_lightning.observations import Observations


class InMemory(DataModule):
    """Serves `observations`. A model saved from it reads new rows as `table` does."""

    def __init__(
        self, observations: Observations, batch_size: int = 256, holdout: bool = True
    ) -> None:
        super().__init__(batch_size, holdout)
        self.observations = observations

    def read(self) -> Observations:
        return self.observations
