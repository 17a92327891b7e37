"""The kinds of surface, and building one from the plain values in a checkpoint."""

from typing import Any

from nica_lightning._support.randomness import drawing, seeded
from nica_lightning.flow.surfaces.base import Surface
from nica_lightning.flow.surfaces.curved import Curved
from nica_lightning.flow.surfaces.plane import Plane

CLOSED_FORM: dict[str, type[Surface]] = {Plane.name: Plane}
"""Surfaces that `fitted` and `moved_to` give at once. All compete where the rows bend."""


def build_surface(channels: int, name: str, sources: int, depth: int, **curved: Any) -> Surface:
    """One with this `layout`, for weights to be copied into."""
    with seeded(0), drawing():  # The fit's own generator must not move.
        if name in CLOSED_FORM:
            return CLOSED_FORM[name](channels, sources)
        return Curved(channels, sources, depth, **curved)
