"""The base class of invertible networks."""

from torch import Tensor

from nica_lightning.flow.theory import Theory, kink_theory
from nica_lightning.layers.rows import Rows
from nica_lightning.layers.step import Step
from nica_lightning.priors import Prior
from nica_lightning.registry import Spec


class FlowNetwork(Step):
    """An invertible map of `(n, m)` rows, in the unmixing direction.

    A network ignores the constructor's arguments that do not apply to it.

    Attributes:
        default_depth: The depth if the user gives none.
        analytic: The map is real analytic.
        onto: Every point has a preimage, so the flow's density is normalised.
        keeps_geometry: The data must reach it with all columns scaled alike.
        starts: What `start_at` can set it to: a Möbius map, a matrix alone, or neither.
    """

    default_depth = 1
    analytic = True
    onto = True
    keeps_geometry = False
    starts: tuple[str, ...] = ("matrix",)

    def __init__(self, channels: int, depth: int, activation: Spec) -> None:
        super().__init__()
        self.channels = channels
        self.depth = depth

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The outputs `(n, m)` and the log of the Jacobian's absolute determinant `(n,)`."""
        raise NotImplementedError

    def inverse(self, u: Tensor) -> Tensor:
        """The inputs `(n, m)`, with NaN in rows that have no preimage."""
        raise NotImplementedError

    def unmix(self, x: Tensor, rows: Rows | None = None) -> tuple[Tensor, Tensor]:
        return self(x)

    def as_layers(self) -> list[Step]:
        """Its steps in turn, as far as a solver can tell them apart."""
        return [self]

    def randomise(self) -> None:
        """Draw a start for Adam, where the constructor has not."""

    def start_at(self, bend: Tensor, matrix: Tensor, bias: Tensor) -> None:
        """Make a new network `matrix · moebius(x, bend) + bias`, or nearly."""
        raise NotImplementedError

    def theory(self, prior: Prior) -> Theory:
        """What is known about this function class with this prior."""
        return kink_theory(prior.kinks, prior.bounded, self.analytic)
