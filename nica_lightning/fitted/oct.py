"""The OCT flow as plain torch."""

import math
from typing import Any

from nica_lightning._support.errors import require
from nica_lightning.fitted.flow import FittedFlow
from nica_lightning.flow.theory import Theory
from nica_lightning.registry import Spec

_DEFAULT_WEIGHT = 10.0
# These networks are function classes of their own, and need no penalty to be one.
_OWN_CLASSES = ("linear", "conformal", "volume_preserving")


class FittedOCTFlow(FittedFlow):
    """`OCTFlow`, which describes the arguments, without its training."""

    def __init__(
        self,
        oct_weight: float | None = None,
        prior: Spec = "learned",
        activation: Spec = "learned",
        network: str = "residual",
        n_components: int | float | None = None,
        max_depth: int = 8,
        depth: int | None = None,
        ramp: float = 0.7,
        steps: int = 1000,
        lr: float = 0.02,
        standardize: bool = True,
    ) -> None:
        super().__init__(
            prior="learned" if prior == "auto" else prior,
            activation=activation,
            network=network if max_depth else "linear",
            n_components=n_components,
            max_depth=max_depth,
            depth=depth,
            lr=lr,
            standardize=standardize,
        )
        if oct_weight is None:
            oct_weight = 0.0 if self.network in _OWN_CLASSES else _DEFAULT_WEIGHT
        require(0 <= oct_weight < math.inf, f"oct_weight must be 0 or more, not {oct_weight}.")
        require(0 <= ramp <= 1, f"ramp is a share of the steps, from 0 to 1, not {ramp}.")
        require(steps > 0, f"steps must be 1 or more, not {steps}.")
        self.oct_weight = float(oct_weight)
        self.ramp = ramp
        self.steps = steps
        self.by_solver = True

    @property
    def searches(self) -> bool:
        return False

    @property
    def keeps_geometry(self) -> bool:
        return True

    def build(self, structure: dict[str, Any]) -> None:
        require(
            not (structure.get("front") or structure.get("back") or structure.get("dynamics")),
            "An OCT flow cannot continue a flow that distorts each column or has dynamics. "
            "Start from an OCT flow's run, or leave --init_from out.",
        )
        super().build(structure)

    def theory(self) -> Theory:
        theory = super().theory()
        linear = self.network in ("linear", "dense") and not self.density.depth
        if linear or self.network == "conformal" or not self.oct_weight:
            return theory
        return Theory(
            "locally only",
            "an orthogonal coordinate transform has no smooth deformation that keeps the data's "
            "distribution and its own boundary, but distant solutions may exist",
        )
