"""Building a surface from the plain values in a checkpoint."""

from typing import Any

from nica_lightning._support.randomness import drawing, seeded
from nica_lightning.flow.surfaces.base import Surface
from nica_lightning.flow.surfaces.curved import Curved
from nica_lightning.flow.surfaces.plane import Plane


def build_surface(channels: int, sources: int, depth: int, exact: bool, **curved: Any) -> Surface:
    """One with this `layout`, for weights to be copied into."""
    with seeded(0), drawing():  # The fit's own generator must not move.
        return Plane(channels, sources) if exact else Curved(channels, sources, depth, **curved)
