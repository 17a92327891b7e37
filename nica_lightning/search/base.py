"""The base class of solvers that work on all rows at once."""

from typing import Any

from nica_lightning.flow.density import Density
from nica_lightning.layers.rows import Rows
from nica_lightning.search.ranks import Ranks


class Solver:
    """Fits a density in rounds, after each of which it holds the best fit so far on every rank.

    Args:
        density: What to fit. The solver may rebuild its parts.
        rows: All scaled `train`, `val` and `test` rows, on the density's device. The last two
            may be empty.
        ranks: The processes that share the work.

    Attributes:
        progress: Tensors and plain values from which the next round follows.
    """

    progress: dict[str, Any]

    def __init__(self, density: Density, rows: dict[str, Rows], ranks: Ranks) -> None:
        self.density = density
        self.rows = rows
        self.ranks = ranks

    def resume(self, progress: dict[str, Any]) -> None:
        """Go on from a `progress` that was saved."""
        self.progress = progress

    def advance(self) -> None:
        """Do one round."""
        raise NotImplementedError

    def use_rows(self, rows: dict[str, Rows]) -> None:
        """Take other rows, or other values of them, for `finish`."""
        self.rows = rows

    def finish(self) -> None:
        """After the last round, and once the model has been scored, fit it to all the rows."""
        raise NotImplementedError

    @property
    def finished(self) -> bool:
        """There is no round left to do."""
        raise NotImplementedError

    @property
    def activity(self) -> str:
        """A few words on the next round, for the progress bar."""
        raise NotImplementedError

    def findings(self) -> dict[str, Any]:
        """Plain values for the run's summary."""
        raise NotImplementedError
