"""The base class of invertible networks."""

from torch import Tensor, nn

from nica_lightning.priors import Prior
from nica_lightning.registry import Spec
from nica_lightning.theory import Theory, kink_theory


class FlowNetwork(nn.Module):
    """An invertible map of `(n, m)` rows, in the unmixing direction.

    A network ignores the constructor's arguments that do not apply to it.

    Attributes:
        default_depth: The depth if the user gives none.
        analytic: The map is real analytic.
        onto: Every point has a preimage, so the flow's density is normalised.
        keeps_geometry: The data must reach it with all columns scaled alike.
    """

    default_depth = 1
    analytic = True
    onto = True
    keeps_geometry = False

    def __init__(self, channels: int, depth: int, activation: Spec) -> None:
        super().__init__()
        self.channels, self.depth = channels, depth

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The outputs `(n, m)` and the log of the Jacobian's absolute determinant `(n,)`."""
        raise NotImplementedError

    def inverse(self, u: Tensor) -> Tensor:
        """The inputs `(n, m)`, with NaN in rows that have no preimage."""
        raise NotImplementedError

    def theory(self, prior: Prior) -> Theory:
        """What is known about this function class with this prior."""
        return kink_theory(prior.kinks, prior.bounded, self.analytic)
