"""Which surface the rows lie near, and of how many dimensions.

Like the flow's search, this is a generator. It yields each piece of work that it wants and is sent
the result, so sending it the saved results again brings it back to where it was.
"""

from collections.abc import Callable, Generator
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from nica_lightning import registry
from nica_lightning.flow.surfaces.base import KINDS
from nica_lightning.flow.surfaces.curved import Curved
from nica_lightning.flow.surfaces.plane import Plane
from nica_lightning.registry import Spec
from nica_lightning.search import settings
from nica_lightning.search.charts import choice
from nica_lightning.search.stretches import clear_gain, mean_gain
from nica_lightning.search.surfaces.factors import is_testable
from nica_lightning.search.surfaces.trials import (
    SurfaceFit,
    Trials,
    described,
    followed,
    restored,
)

_LIGHT_TAILS, _DEPENDENT, _MOST_STRETCH = 0.9, 0.06, 3.0
"""Two signs of sources with limits. Rough coordinates have lighter `tails` than a Gaussian's: up to
0.85 on most rigs, and from 1 under Laplace. Or else a VAE leaves its sources dependent, as it does
not those of a Laplace mixture (up to 0.05), and a chart's `stretch` shows no long tails."""


class Job(NamedTuple):
    activity: str
    run: Callable[[], Any]


Plan = Generator[Job, Any, SurfaceFit]
Attempt = Generator[Job, Any, SurfaceFit | None]


class SurfaceSearch:
    """Keeps a plane unless held-out rows clearly prefer a curved surface.

    Args:
        x: The `train`, `val` and `test` rows, on the CPU.
        max_depth: The most that a surface may count for.
        components: The channels are principal components, and not the table's columns.
        prior: The prior that the user named, or `auto`.

    Attributes:
        bent: The plane was kept, although the rows bend away from it.
        findings: Plain values for the run's summary.
        counts: The evidence for each number of latents that was tried.
    """

    def __init__(
        self, x: dict[str, Tensor], max_depth: int, components: bool, prior: Spec = "auto"
    ) -> None:
        self.trials = Trials(x, components, prior == "laplace")
        self.components = components
        self.channels = x["train"].shape[1]
        rows = len(x["train"])
        self.max_depth = min(max_depth, len(KINDS) - 1)
        self.most = min(self.channels - 1, settings.MOST_LATENTS, rows // settings.ROWS_PER_LATENT)
        if not self.max_depth or rows < settings.FEWEST_SURFACE_ROWS:
            self.most = 0
        limited = prior == "auto" or registry.build("priors", prior).has_limits
        self.may_have_limits = limited and self.max_depth > 1
        self.bent = False
        self.findings: dict[str, Any] = {}
        self.counts: list[dict[str, Any]] = []

    def fresh(self, k: int, counting: bool) -> Plan:
        """For `k` sources. If `counting`, that many suit a plane, and a curve may need fewer."""
        flat = self.plane(k)
        guesses = [k]
        if counting:  # Kaiser's rule: the components with more than the mean variance.
            standard = self.trials.x["train"] / self.trials.unit
            variances = torch.linalg.eigvalsh(standard.T.cov().view(self.channels, -1))
            guesses = sorted({k, min(k, int((variances > variances.mean()).sum()), self.most)})
        for guess in guesses:
            if not 0 < guess <= self.most:
                continue
            bent = yield Job("looking for curvature", partial(self.trials.curvature, guess))
            if _beats(bent, [0.0] * len(bent), settings.LEAST_BENDING):
                curved = yield from self._curved(guess, k if counting else None)
                self.bent = curved is None
                return curved or flat
        return flat

    def continued(self, earlier: SurfaceFit) -> Plan:
        """Move a surface to new rows."""
        return (yield Job("following the data", partial(followed, earlier, self.trials.known)))

    def plane(self, k: int) -> SurfaceFit:
        return described(Plane.fitted(self.trials.known, k))

    def _curved(self, k: int, limit: int | None) -> Attempt:
        """The best curved surface, if it beats a plane. With a `limit`, choose `k` up to that."""
        probe = None
        if limit is not None:
            probe = yield self._probe(k, self.max_depth)
            probe = yield from self._count(probe, min(limit, self.most))
            if not is_testable(self.channels, k := probe["layout"]["sources"]):
                return None  # Any rows lie near a surface with so little room around it.
        # The rivals have correlated noise, and heavy tails in each channel on its own.
        flat = yield Job("linear model", partial(self.trials.flat, k))
        linear = max(flat, (yield self._probe(k, 0)), key=_held_out)
        chartable = k <= choice.MOST_SOURCES and self.may_have_limits
        if chartable and (yield self._look(self.trials.tails, k)) < _LIGHT_TAILS:
            return (yield from self._charted((yield self._chart(k)), linear))
        probe = yield from self._best_probe(probe or (yield self._probe(k, self.max_depth)), linear)
        if chartable and (yield self._look(self.trials.dependence, probe)) > _DEPENDENT:
            chart = yield self._chart(k)
            if chart["stretch"] < _MOST_STRETCH:
                return (yield from self._charted(chart, linear))
        if not _beats((yield self._noise(probe))["val"], linear["val"]):
            return None
        final = yield from self._trained(probe, counted=limit is not None)
        return self._confirmed((yield self._noise(final)), linear)

    def _best_probe(self, probe: SurfaceFit, linear: SurfaceFit) -> Plan:
        """Of the kinds and the starts that come from linear ICA."""
        probe = yield from self._swap(probe)
        if self.max_depth > 1 and not self.components and _beats(probe["val"], linear["val"]):
            simpler = yield self._probe(probe["layout"]["sources"], 1)
            least = settings.PROBE_SHARE * mean_gain(simpler["val"], linear["val"])[0]
            if not _beats(probe["val"], simpler["val"], max(least, settings.SURFACE_GAIN)):
                probe = simpler
        return (yield from self._restart(probe))

    def _charted(self, chart: choice.Chart, linear: SurfaceFit) -> Attempt:
        """The surface on `chart`, if it beats a plane."""
        activity = "fitting the surface (chart)"
        fit = yield Job(activity, partial(self.trials.charted, chart))
        if (final := self._confirmed((yield self._noise(fit)), linear)) is None:
            return None
        return (yield Job(activity, partial(self.trials.on_whole_chart, final, chart)))

    def _trained(self, probe: SurfaceFit, counted: bool) -> Plan:
        """`probe`, trained to the end."""
        k = probe["layout"]["sources"]
        depth = probe["layout"]["depth"]
        if not counted and k > 1:
            fewer = yield self._probe(k - 1, depth)
            if _held_out(fewer) > _held_out(probe):
                self.findings["spare_sources"] = True
        job = partial(self.trials.curved, k, depth, settings.SURFACE_STEPS, probe)
        final = yield Job(f"fitting the surface ({KINDS[depth]})", job)
        return max(final, probe, key=_held_out)  # It may have memorised.

    def _confirmed(self, final: SurfaceFit, linear: SurfaceFit) -> SurfaceFit | None:
        """`final` with its tails, if its gain over a plane is clear with the test rows too."""
        if len(final["test"]) > 1:
            curved = final["val"] + final["test"]
            gains = clear_gain(np.subtract(curved, linear["val"] + linear["test"]))
            if (
                not gains["nonlinearity_helped"]
                or gains["gain_over_linear"] < settings.SURFACE_GAIN
            ):
                self.findings = {"depth_refused": "test_rows"}
                return None
            self.findings |= gains
        elif not _beats(final["val"], linear["val"]):
            return None
        surface = restored(final, self.channels)
        assert isinstance(surface, Curved)
        surface.fit_tails(self.trials.known)
        return described(surface)

    def _swap(self, probe: SurfaceFit) -> Plan:
        """Try the next principal component in place of the last.

        A strong bend can have more variance than a weak source, and take its place at the start.
        No training unfolds that surface.
        """
        other = yield self._probe(probe["layout"]["sources"], self.max_depth, swapped=True)
        return other if _beats(other["val"], probe["val"], settings.RESTART_GAIN) else probe

    def _restart(self, best: SurfaceFit) -> Plan:
        """Start again from the sources found, while that gains. It flattens out a poor start."""
        k = best["layout"]["sources"]
        depth = best["layout"]["depth"]
        for _ in range(settings.MOST_RESTARTS):
            again = yield self._probe(k, depth, best)
            gained = _beats(again["val"], best["val"], settings.RESTART_GAIN)
            best = again
            if not gained:
                break
        return best

    def _count(self, best: SurfaceFit, limit: int) -> Plan:
        """Add latents while each gains clearly, and then drop those that only mend a poor start."""
        tried = {best["layout"]["sources"]: best}
        for step in (1, -1):
            while 0 < (k := best["layout"]["sources"] + step) <= limit:
                if k not in tried:
                    tried[k] = yield self._probe(k, self.max_depth)
                if step < 0:  # With too few latents to spare, a poor start costs the most.
                    tried[k] = yield from self._restart((yield from self._swap(tried[k])))
                fewer, more = (best, tried[k])[::step]
                if _beats(more["val"], fewer["val"], settings.LATENT_GAIN) != (step > 0):
                    break
                best = tried[k]
        top = max(map(_held_out, tried.values()))
        self.counts = [
            {
                "model": KINDS[self.max_depth],
                "n_components": k,
                "log_likelihood": _held_out(each) - top,
            }
            for k, each in sorted(tried.items())
        ]
        return best

    def _probe(
        self, k: int, depth: int, guide: SurfaceFit | None = None, swapped: bool = False
    ) -> Job:
        job = partial(self.trials.curved, k, depth, settings.SURFACE_PROBE_STEPS, guide, swapped)
        return Job(f"trying {k} sources ({KINDS[depth]})", job)

    def _look(self, measure: Callable[[Any], float], what: Any) -> Job:
        return Job("looking for limits", partial(measure, what))

    def _chart(self, k: int) -> Job:
        return Job("unfolding the surface", partial(self.trials.chart, k))

    def _noise(self, fit: SurfaceFit) -> Job:
        return Job("trying correlated noise", partial(self.trials.with_best_noise, fit))


def _held_out(fit: SurfaceFit) -> float:
    return fmean(fit["val"])


def _beats(new: list[float], old: list[float], least: float = settings.SURFACE_GAIN) -> bool:
    """Whether `new` gains `least`, and two standard errors."""
    mean, error = mean_gain(new, old)
    return mean > max(least, 2 * error)
