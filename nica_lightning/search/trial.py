"""One piece of work that the search asks of its solver."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Literal

from nica_lightning.search import moves
from nica_lightning.search.candidates import Fit


@dataclass
class Trial:
    """Take `origin`, apply `move`, and optimise for at most `steps`.

    A `probe` fits a few of the rows, and `sources` only the last layer and the source model. A
    `final` trial fits the validation rows too, with sharper kinks, and is scored on test rows.
    `groups` fits the rival in which the sources share their size.
    """

    activity: str
    origin: Fit | None
    move: moves.Move | None
    steps: int
    scope: Literal["search", "probe", "sources", "groups", "final"] = "search"


Plan = Generator[Trial, Fit, Fit]
