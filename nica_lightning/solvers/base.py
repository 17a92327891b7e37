"""The base class of solvers that work on all rows at once."""

from typing import Any

import torch
from torch import Tensor

from nica_lightning.networks.density import Density
from nica_lightning.solvers.ranks import Ranks


class Solver(torch.optim.Optimizer):
    """Fits a density in rounds, one per epoch, and says when it has finished.

    It is an `Optimizer` so that Lightning counts its rounds and checkpoints its `progress`. It
    sums over ranks by itself and never calls `backward` through DDP. After each round the density
    holds the best fit so far, the same on every rank.

    Args:
        density: What to fit. The solver may rebuild its parts.
        rows: All scaled `train`, `val` and `test` rows, on the density's device. The last two
            may be empty. `test` rows are for reporting only.
        ranks: The processes that share the work.
        continued: The density comes from an earlier fit, and should be moved, not restarted.

    Attributes:
        progress: Tensors and plain values from which the next round follows.
    """

    def __init__(
        self, density: Density, rows: dict[str, Tensor], ranks: Ranks, continued: bool = False
    ) -> None:
        super().__init__([torch.zeros(1)], {})
        self.density, self.rows, self.ranks, self.continued = density, rows, ranks, continued
        self.progress: dict[str, Any] = {}

    def advance(self) -> None:
        """Do one round."""
        raise NotImplementedError

    @property
    def finished(self) -> bool:
        """There is no round left to do."""
        raise NotImplementedError

    @property
    def activity(self) -> str:
        """A few words on the next round, for the progress bar."""
        return "fitting"

    def findings(self) -> dict[str, Any]:
        """Plain values for the run's summary."""
        return {}

    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        if not self.finished:
            self.advance()

    def state_dict(self) -> dict[str, Any]:
        return self.progress

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.progress = state_dict
