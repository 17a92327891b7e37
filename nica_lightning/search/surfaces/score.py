"""The score of a surface: as for a flow, held-out log-likelihood less a price for each freedom."""

from scipy.stats import trim_mean

from nica_lightning.search.settings import LATENT_GAIN, PROBE_SHARE, SURFACE_GAIN
from nica_lightning.search.surfaces.trials import SurfaceFit

_TRIMMED = 0.1
"""Of the stretches at each end. On one far row, any surface can lose without bound."""


def held_out(fit: SurfaceFit) -> float:
    """The log-likelihood of a validation row."""
    return float(trim_mean(fit["val"], _TRIMMED))


def score(fit: SurfaceFit, plane: SurfaceFit | None = None) -> float:
    """The highest wins. Among kinds of surface, give the `plane` that they all improve on."""
    layout = fit["layout"]
    price = LATENT_GAIN * layout["sources"] + SURFACE_GAIN * layout["depth"]
    if plane is not None and layout["depth"] > 1:
        price += PROBE_SHARE * max(held_out(fit) - held_out(plane), 0)
    return held_out(fit) - price
