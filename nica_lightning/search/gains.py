"""Whether a nonlinear model clearly beats the linear one."""

from statistics import fmean
from typing import Any

import numpy as np

from nica_lightning.search.candidates import Fit
from nica_lightning.search.stretches import clear_gain

_VALIDATION_STRETCHES, _TEST_STRETCHES = 6, 4
"""Each then has about as many rows as one of the 30 stretches of training rows."""


def over_linear(deep: tuple[Fit, Fit], flat: tuple[Fit, Fit]) -> dict[str, Any]:
    """What a model gains over a linear one. Each is given as searched, and after its final fit.

    The held-out rows alone are too few to show a mild curve in a small table. So the training rows
    count too, less Akaike's correction for further parameters, and the others must agree in sign.
    """
    optimism = max(deep[0]["parameters_per_row"] - flat[0]["parameters_per_row"], 0)
    trained = np.subtract(deep[0]["fitted"], flat[0]["fitted"]) - optimism
    held_out: list[float] = []
    for new, old, count in zip(deep, flat, (_VALIDATION_STRETCHES, _TEST_STRETCHES), strict=True):
        differences = np.subtract(new["held_out"], old["held_out"])
        held_out += map(fmean, np.array_split(differences, min(count, len(differences))))
    gains = clear_gain([*trained, *held_out])
    return gains | {"nonlinearity_helped": gains["nonlinearity_helped"] and fmean(held_out) > 0}
