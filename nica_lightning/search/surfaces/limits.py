"""Whether the sources have limits, so that a chart should take the place of a VAE's latents.

Likelihood cannot tell: it hardly changes when latents are turned, and can even favour a fold. A
chart of peaked sources is turned by 45°, so it is taken only on one of these signs. Their levels
lie between those of the rigs in docs/benchmarks.md and of generated Laplace and gamma mixtures.
"""

from torch import Tensor

from nica_lightning._support.randomness import generator
from nica_lightning.search.charts import box
from nica_lightning.search.charts.choice import Chart
from nica_lightning.search.linear import whitened
from nica_lightning.search.surfaces import variational
from nica_lightning.search.surfaces.trials import ChartTrials, SurfaceFit, restored

_ABRUPT, _LONG_TAILED = 1.4, 2.8
"""Of `stretch`. Saturated Laplace sources give 1.8 and more, and a magnet near its sensors 2.6."""
_LIGHT_TAILS = 0.9
"""Most rigs have up to 0.85, and most Laplace mixtures 1 and more."""
_FOLDED = 0.15
"""The share of a chart's axis that polynomials of the latents leave. Without a fold, under 0.07."""
_DEPENDENT = 0.08
"""A VAE leaves Laplace sources up to 0.05, and gamma sources up to 0.07."""


def are_shown(trials: ChartTrials, chart: Chart, vae: SurfaceFit, ordered: bool) -> bool:
    """Whether the `vae` has failed or, unless the rows are `ordered`, the surface looks like a box.

    Sensors that saturate make a box of Gaussian sources too. Time order tells those apart, and a
    rig's settings as well, on any surface that is not folded.
    """
    if chart["stretch"] > _LONG_TAILED:
        return False
    x = trials.sample
    sources = variational.unmixed(restored(vae, trials.channels).encode(x).detach(), generator())
    unexplained = box.unexplained(chart["u"], sources) / chart["u"].var(0)
    if unexplained.max() > _FOLDED or box.dependence(sources) > _DEPENDENT:
        return True
    rough = variational.rough_coordinates(x, sources.shape[1], trials.components)
    return not ordered and (chart["stretch"] < _ABRUPT or _tails(rough) < _LIGHT_TAILS)


def _tails(z: Tensor) -> float:
    """Mardia's kurtosis, over a Gaussian's."""
    k = z.shape[1]
    return float(whitened(z)[0].square().sum(1).square().mean()) / (k * (k + 2))
