"""Which surface the rows lie near, and of how many dimensions.

Like the flow's search, this is a generator. It yields each piece of work that it wants and is sent
the result, so sending it the saved results again brings it back to where it was.
"""

from collections.abc import Callable, Generator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from nica_lightning import registry
from nica_lightning.flow.surfaces.base import KINDS
from nica_lightning.flow.surfaces.curved import Curved
from nica_lightning.flow.surfaces.kinds import CLOSED_FORM
from nica_lightning.flow.surfaces.plane import Plane
from nica_lightning.registry import Spec
from nica_lightning.search import settings
from nica_lightning.search.charts import choice
from nica_lightning.search.restarts import restarted
from nica_lightning.search.stretches import clear_gain, mean_gain
from nica_lightning.search.surfaces import limits
from nica_lightning.search.surfaces.factors import is_testable
from nica_lightning.search.surfaces.score import held_out, score
from nica_lightning.search.surfaces.trials import (
    ChartTrials,
    SurfaceFit,
    Trials,
    described,
    followed,
    restored,
)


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
        is_ordered: Tells whether the flow will have an order of the rows to go by.

    Attributes:
        bent: The plane was kept, although the rows bend away from it.
        on_whole_chart: If a chart was chosen, this teaches its surface the held-out rows too.
        findings: Plain values for the run's summary.
        counts: The evidence for each number of latents that was tried.
    """

    def __init__(
        self,
        x: dict[str, Tensor],
        max_depth: int,
        components: bool,
        prior: Spec = "auto",
        is_ordered: Callable[[], bool] = lambda: False,
    ) -> None:
        self.trials = Trials(x, components, prior == "laplace")
        self.components = components
        self.channels = x["train"].shape[1]
        rows = len(x["train"])
        self.max_depth = min(max_depth, len(KINDS) - 1)
        self.most = min(self.channels - 1, settings.MOST_LATENTS, rows // settings.ROWS_PER_LATENT)
        if not self.max_depth or rows < settings.FEWEST_SURFACE_ROWS:
            self.most = 0
        self.may_have_limits = prior == "auto" or registry.build("priors", prior).has_limits
        self.bent = False
        self.on_whole_chart: Callable[[SurfaceFit], SurfaceFit] | None = None
        self.is_ordered = is_ordered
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
            gain, error = mean_gain(bent, [0.0] * len(bent))
            if gain > max(settings.LEAST_BENDING, 2 * error):
                curved = yield from self._curved(guess, k if counting else None)
                self.bent = curved is None and guess == k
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
        counted = limit is not None
        if limit is not None:
            probe = yield self._probe(k, self.max_depth)
            probe = yield from self._count(probe, min(limit, self.most))
            if not is_testable(self.channels, k := probe["layout"]["sources"]):
                return None  # Any rows lie near a surface with so little room around it.
        simple, linear = yield from self._rivals(self.trials, k)
        probe = yield from self._best_kind(probe or (yield self._probe(k, self.max_depth)), linear)
        if charted := (yield from self._charted(probe)):
            yield from self._check_spare(probe, counted)
            return charted
        probe = yield from self._restart(probe)
        if score((yield _noise(self.trials, probe))) <= score(linear):
            return simple if simple["layout"]["depth"] else None
        yield from self._check_spare(probe, counted)
        final = yield from self._to_the_end(probe)
        return self._confirmed((yield _noise(self.trials, final)), linear)

    def _rivals(self, trials: Trials, k: int) -> Generator[Job, Any, tuple[SurfaceFit, SurfaceFit]]:
        """The best surface of closed form; and the better of that and a linear VAE.

        A plane's noise is correlated, and that VAE's has heavy tails in each channel on its own.
        """
        simple = []
        for name in CLOSED_FORM:
            simple.append((yield Job(f"{name} model", partial(trials.closed_form, name, k))))
        best = max(simple, key=score)
        job = partial(trials.curved, k, 0, settings.SURFACE_PROBE_STEPS, None)
        return best, max(best, (yield Job("linear model", job)), key=score)

    def _best_kind(self, probe: SurfaceFit, linear: SurfaceFit) -> Plan:
        """`probe`, or one from another start, or a post-nonlinear one."""
        probe = yield from self._swap(probe)
        if self.max_depth > 1 and not self.components and score(probe) > score(linear):
            simpler = yield self._probe(probe["layout"]["sources"], 1)
            probe = max(simpler, probe, key=partial(score, plane=linear))
        return probe

    def _charted(self, probe: SurfaceFit) -> Attempt:
        """The surface on the best chart, if the sources have limits and it beats a plane."""
        k = probe["layout"]["sources"]
        # A post-nonlinear surface cannot fold, and its own form fixes its sources.
        if k > choice.MOST_SOURCES or not self.may_have_limits or probe["layout"]["depth"] < 2:
            return None
        trials = ChartTrials(self.trials, k)
        chart = yield Job("unfolding the surface", partial(trials.chart, k))
        look = partial(limits.are_shown, trials, chart, probe, self.is_ordered())
        if not (yield Job("looking for limits", look)):
            return None
        _, linear = yield from self._rivals(trials, k)
        fit = yield Job("fitting the surface (chart)", partial(trials.charted, chart))
        if final := self._confirmed((yield _noise(trials, fit)), linear):
            self.on_whole_chart = partial(trials.on_whole_chart, chart=chart)
        else:
            self.findings = {}
        return final

    def _check_spare(self, probe: SurfaceFit, counted: bool) -> Generator[Job, Any, None]:
        """Note if a number of sources that the user gave is too high."""
        k = probe["layout"]["sources"]
        if not counted and k > 1:
            fewer = yield self._probe(k - 1, probe["layout"]["depth"])
            if held_out(fewer) > held_out(probe):
                self.findings["spare_sources"] = True

    def _to_the_end(self, probe: SurfaceFit) -> Plan:
        """`probe`, trained for longer."""
        k = probe["layout"]["sources"]
        depth = probe["layout"]["depth"]
        job = partial(self.trials.curved, k, depth, settings.SURFACE_STEPS, probe)
        final = yield Job(f"fitting the surface ({KINDS[depth]})", job)
        return max(final, probe, key=held_out)  # It may have memorised.

    def _confirmed(self, final: SurfaceFit, linear: SurfaceFit) -> SurfaceFit | None:
        """`final` with its tails, if its gain over a plane is clear with the test rows too."""
        curved = final["val"] + final["test"]
        gains = clear_gain(np.subtract(curved, linear["val"] + linear["test"]))
        if not gains["nonlinearity_helped"] or gains["gain_over_linear"] < settings.SURFACE_GAIN:
            self.findings = {"depth_refused": "test_rows"}
            return None
        self.findings |= gains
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
        return other if score(other) > score(probe) + settings.RESTART_GAIN else probe

    def _restart(self, best: SurfaceFit) -> Plan:
        """Start again from the sources found, while that gains. It flattens out a poor start."""

        def attempt(guide: SurfaceFit) -> Plan:
            return (yield self._probe(guide["layout"]["sources"], guide["layout"]["depth"], guide))

        return (yield from restarted(best, attempt, score, settings.RESTART_GAIN))

    def _count(self, best: SurfaceFit, limit: int) -> Plan:
        """Add latents while each gains clearly, and then drop those that only mend a poor start."""
        tried = {best["layout"]["sources"]: best}
        for step in (1, -1):
            while 0 < (k := best["layout"]["sources"] + step) <= limit:
                if k not in tried:
                    tried[k] = yield self._probe(k, self.max_depth)
                if step < 0:  # With too few latents to spare, a poor start costs the most.
                    tried[k] = yield from self._restart((yield from self._swap(tried[k])))
                if score(tried[k]) <= score(best):
                    break
                best = tried[k]
        top = max(map(held_out, tried.values()))
        self.counts = [
            {
                "model": KINDS[self.max_depth],
                "n_components": k,
                "log_likelihood": held_out(each) - top,
            }
            for k, each in sorted(tried.items())
        ]
        return best

    def _probe(
        self, k: int, depth: int, guide: SurfaceFit | None = None, swapped: bool = False
    ) -> Job:
        job = partial(self.trials.curved, k, depth, settings.SURFACE_PROBE_STEPS, guide, swapped)
        return Job(f"trying {k} sources ({KINDS[depth]})", job)


def _noise(trials: Trials, fit: SurfaceFit) -> Job:
    return Job("trying correlated noise", partial(trials.with_best_noise, fit))
