"""Which surface the rows lie near, and of how many dimensions.

Like the flow's search, this is a generator. It yields each piece of work that it wants and is sent
the result, so sending it the saved results again brings it back to where it was.
"""

from collections.abc import Callable, Generator
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple, TypedDict

import numpy as np
import torch
from torch import Tensor

from nica_lightning._support.randomness import drawing, generator
from nica_lightning.flow.surfaces.base import KINDS, Surface
from nica_lightning.flow.surfaces.curved import Curved
from nica_lightning.flow.surfaces.kinds import build_surface
from nica_lightning.flow.surfaces.plane import Plane
from nica_lightning.search import settings
from nica_lightning.search.stretches import by_stretch, clear_gain, mean_gain
from nica_lightning.search.surfaces import evidence, variational
from nica_lightning.search.surfaces.factors import is_testable


class SurfaceFit(TypedDict):
    """A surface, and the mean log-likelihood in each of a few runs of validation and test rows."""

    layout: dict[str, Any]
    weights: dict[str, Tensor]
    val: list[float]
    test: list[float]


class Job(NamedTuple):
    activity: str
    run: Callable[[], Any]


Plan = Generator[Job, Any, SurfaceFit]


class SurfaceSearch:
    """Keeps a plane unless held-out rows clearly prefer a curved surface.

    Args:
        x: The `train`, `val` and `test` rows, on the CPU.
        max_depth: The most that a surface may count for.
        components: The channels are principal components, and not the table's columns.
        laplace: The user has said that the sources are Laplace.

    Attributes:
        findings: Plain values for the run's summary.
        counts: The evidence for each number of latents that was tried.
    """

    def __init__(
        self, x: dict[str, Tensor], max_depth: int, components: bool, laplace: bool = False
    ) -> None:
        self.x = x
        self.components = components
        self.laplace = laplace
        self.channels = x["train"].shape[1]
        rows = len(x["train"])
        self.max_depth = min(max_depth, len(KINDS) - 1)
        self.most = min(self.channels - 1, settings.MOST_LATENTS, rows // settings.ROWS_PER_SOURCE)
        if not self.max_depth or rows < settings.FEWEST_SURFACE_ROWS:
            self.most = 0
        self.findings: dict[str, Any] = {}
        self.counts: list[dict[str, Any]] = []

    def fresh(self, k: int, counting: bool) -> Plan:
        """For `k` sources. If `counting`, that many suit a plane, and a curve may need fewer."""
        flat = self.plane(k)
        guesses = [k]
        if counting:  # Kaiser's rule: the components with more than the mean variance.
            variances = torch.linalg.eigvalsh(
                self._standard(self.x["train"]).T.cov().view(self.channels, -1)
            )
            guesses = sorted({k, min(k, int((variances > variances.mean()).sum()), self.most)})
        for guess in guesses:
            if not 0 < guess <= self.most:
                continue
            bent = yield Job("looking for curvature", partial(self._curvature, guess))
            if _beats(bent, [0.0] * len(bent), settings.LEAST_BENDING):
                curved = yield from self._curved(guess, k if counting else None)
                return curved or flat
        return flat

    def continued(self, earlier: SurfaceFit) -> Plan:
        """Move a surface to new rows."""
        x = torch.cat([self.x["train"], self.x["val"]])
        return (yield Job("following the data", partial(followed, earlier, x)))

    def plane(self, k: int) -> SurfaceFit:
        return described(Plane.fitted(torch.cat([self.x["train"], self.x["val"]]), k))

    def _curved(self, k: int, limit: int | None) -> Generator[Job, Any, SurfaceFit | None]:
        """The best curved surface, if it beats a plane. With a `limit`, choose `k` up to that."""
        probe = yield self._probe(k, self.max_depth)
        if limit is not None:
            probe = yield from self._count(probe, min(limit, self.most))
            if not is_testable(self.channels, k := probe["layout"]["sources"]):
                return None  # Any rows lie near a surface with so little room around it.
        probe = yield from self._swap(probe)
        # The rivals have correlated noise, and heavy tails in each channel on its own.
        planes = [(yield Job("linear model", partial(self._flat, k))), (yield self._probe(k, 0))]
        linear = max(planes, key=lambda each: fmean(each["val"]))
        if self.max_depth > 1 and not self.components and _beats(probe["val"], linear["val"]):
            simpler = yield self._probe(k, 1)
            least = settings.PROBE_SHARE * mean_gain(simpler["val"], linear["val"])[0]
            if not _beats(probe["val"], simpler["val"], max(least, settings.SURFACE_GAIN)):
                probe = simpler
        if not _beats(probe["val"], linear["val"]):
            return None
        depth = probe["layout"]["depth"]
        probe = yield from self._restart(probe)
        if limit is None and k > 1:
            fewer = yield self._probe(k - 1, depth)
            if fmean(fewer["val"]) > fmean(probe["val"]):
                self.findings["spare_sources"] = True
        job = partial(self._train, k, depth, settings.SURFACE_STEPS, probe)
        final = yield Job(f"fitting the surface ({KINDS[depth]})", job)
        final = max(final, probe, key=lambda each: fmean(each["val"]))  # It may have memorised.
        if len(final["test"]) > 1:
            curved = final["val"] + final["test"]
            gains = clear_gain(np.subtract(curved, linear["val"] + linear["test"]))
            if not gains["nonlinearity_helped"]:
                self.findings = {"depth_refused": "test_rows"}
                return None
            self.findings |= gains
        surface = restored(final, self.channels)
        assert isinstance(surface, Curved)
        surface.fit_tails(torch.cat([self.x["train"], self.x["val"]]))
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
        top = max(fmean(each["val"]) for each in tried.values())
        self.counts = [
            {
                "model": KINDS[self.max_depth],
                "n_components": k,
                "log_likelihood": fmean(each["val"]) - top,
            }
            for k, each in sorted(tried.items())
        ]
        return best

    def _probe(
        self, k: int, depth: int, guide: SurfaceFit | None = None, swapped: bool = False
    ) -> Job:
        job = partial(self._train, k, depth, settings.SURFACE_PROBE_STEPS, guide, swapped)
        return Job(f"trying {k} sources ({KINDS[depth]})", job)

    # The work

    def _standard(self, x: Tensor) -> Tensor:
        return x / self._unit(x)

    def _unit(self, x: Tensor) -> Tensor:
        """Components keep their sizes, so that the many small ones do not drown the sources."""
        return x.std(0).max().repeat(self.channels) / 2 if self.components else x.std(0)

    def _curvature(self, k: int) -> list[float]:
        return by_stretch(evidence.curvature(self.x["train"], self.x["val"], k))

    def _flat(self, k: int) -> SurfaceFit:
        return self._scored(Plane.fitted(self.x["train"], k))

    def _train(
        self, k: int, depth: int, steps: int, guide: SurfaceFit | None, swapped: bool = False
    ) -> SurfaceFit:
        """From linear ICA of the rows or, better, of the coordinates that a `guide` gives them."""
        x = self.x["train"]
        if guide is None:
            z = variational.rough_coordinates(x, k, self.components, swapped)
        else:
            z = restored(guide, self.channels).encode(x).detach()
        sources = variational.unmixed(z, generator())
        prior = "laplace" if self.laplace or variational.suits_laplace(sources) else "learned"
        with drawing():
            surface = Curved(self.channels, k, depth, prior)
        surface.start_at(x, sources, self._unit(x))
        steps = min(steps, settings.SURFACE_EPOCHS * len(x) // settings.SURFACE_BATCH)
        variational.train(surface, x, steps, settings.SURFACE_RATE, generator())
        return self._scored(surface)

    def _scored(self, surface: Surface) -> SurfaceFit:
        val, test = (
            self.x[part][:: len(self.x[part]) // settings.SCORED_ROWS + 1]
            for part in ("val", "test")
        )
        scores = evidence.log_likelihoods(surface, self.x["train"], torch.cat([val, test]))
        found = described(surface)
        found["val"], found["test"] = map(by_stretch, scores.split([len(val), len(test)]))
        return found


def followed(earlier: SurfaceFit, x: Tensor) -> SurfaceFit:
    """The surface moved to the rows `x`, to which it gives nearly the coordinates that it did."""
    surface = restored(earlier, x.shape[1])
    if isinstance(surface, Plane):
        return described(surface.moved_to(x))
    assert isinstance(surface, Curved)
    steps = settings.SURFACE_PROBE_STEPS
    variational.train(surface, x, steps, settings.FOLLOWING_RATE, generator())
    surface.fit_tails(x)
    return described(surface)


def described(surface: Surface) -> SurfaceFit:
    weights = {name: value.cpu().clone() for name, value in surface.state_dict().items()}
    return SurfaceFit(layout=surface.layout, weights=weights, val=[], test=[])


def restored(found: SurfaceFit, channels: int) -> Surface:
    surface = build_surface(channels, **found["layout"])
    surface.load_state_dict(found["weights"])
    return surface


def _beats(new: list[float], old: list[float], least: float = settings.SURFACE_GAIN) -> bool:
    """Whether `new` gains `least`, and two standard errors."""
    mean, error = mean_gain(new, old)
    return mean > max(least, 2 * error)
