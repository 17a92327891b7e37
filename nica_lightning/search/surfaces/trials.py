"""Fitting and scoring one surface. Each method of `Trials` is one job of the search."""

from statistics import fmean
from typing import Any, TypedDict

import torch
from torch import Tensor

from nica_lightning._support.randomness import drawing, generator
from nica_lightning.flow.surfaces.base import LogDensity, Surface
from nica_lightning.flow.surfaces.curved import LATENT_DEVIATION, Curved
from nica_lightning.flow.surfaces.kinds import CLOSED_FORM, build_surface
from nica_lightning.observations import validation_start
from nica_lightning.search import settings
from nica_lightning.search.charts import choice, graph
from nica_lightning.search.stretches import by_stretch
from nica_lightning.search.surfaces import evidence, variational


class SurfaceFit(TypedDict):
    """A surface, and the mean log-likelihood in each of a few runs of validation and test rows."""

    layout: dict[str, Any]
    weights: dict[str, Tensor]
    val: list[float]
    test: list[float]


class Trials:
    """The work on the `train`, `val` and `test` rows `x`, which are on the CPU.

    Args:
        components: The channels are principal components, and not the table's columns.
        laplace: The user has said that the sources are Laplace.
    """

    def __init__(self, x: dict[str, Tensor], components: bool, laplace: bool) -> None:
        self.x = x
        self.components = components
        self.laplace = laplace
        self.channels = x["train"].shape[1]
        self.known = torch.cat([x["train"], x["val"]])

    @property
    def unit(self) -> Tensor:
        """Components keep their sizes, so that the many small ones do not drown the sources."""
        deviations = self.x["train"].std(0)
        return deviations.max().repeat(self.channels) / 2 if self.components else deviations

    def curvature(self, k: int) -> list[float]:
        return by_stretch(evidence.curvature(self.x["train"], self.x["val"], k))

    def closed_form(self, name: str, k: int) -> SurfaceFit:
        return self._scored(CLOSED_FORM[name].fitted(self.x["train"], k))

    def curved(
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
        surface.start_at(x, sources, self.unit)
        steps = min(steps, settings.SURFACE_EPOCHS * len(x) // settings.SURFACE_BATCH)
        variational.train(surface, x, steps, settings.SURFACE_RATE, generator())
        return self._scored(surface)

    def with_best_noise(self, fit: SurfaceFit) -> SurfaceFit:
        """`fit`, or the same surface with a plane's correlated noise if that is clearly better."""
        surface = restored(fit, self.channels)
        assert isinstance(surface, Curved)
        surface.correlate_noise(self.x["train"], generator())
        other = self._scored(surface)
        return other if fmean(other["val"]) > fmean(fit["val"]) + settings.SURFACE_GAIN else fit

    def _scored(self, surface: Surface) -> SurfaceFit:
        val, test = (
            self.x[part][:: len(self.x[part]) // settings.SCORED_ROWS + 1]
            for part in ("val", "test")
        )
        scores = evidence.log_likelihoods(surface, self.x["train"], torch.cat([val, test]))
        found = described(surface)
        found["val"], found["test"] = map(by_stretch, scores.split([len(val), len(test)]))
        return found


class ChartTrials(Trials):
    """The same on a sample of the rows, which a chart is made for.

    A rig is scanned in order, so a held-out stretch is a part of its box that nothing else shows.
    The chart's graph therefore has all rows, and validation rows are scattered among the training
    rows. Test rows train no network until the fit is finished.
    """

    def __init__(self, whole: Trials, k: int) -> None:
        rows = torch.cat([whole.known, whole.x["test"]])
        order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))
        order = order[: choice.MOST_ROWS]
        order = order[~graph.at_rest((rows[order] / whole.unit).double().numpy(), k)]
        self.sample = rows[order]
        known = (order < len(whole.known)).nonzero()[:, 0]
        self.training, validating = known.tensor_split([validation_start(len(known))])
        x = {"train": self.sample[self.training], "val": self.sample[validating], "test": rows[:0]}
        super().__init__(x, whole.components, laplace=False)

    def chart(self, k: int) -> choice.Chart:
        return choice.best_chart(self.sample, k, self.components)

    def charted(self, chart: choice.Chart) -> SurfaceFit:
        """The surface whose coordinates are those of `chart`."""
        x = self.x["train"]
        anchors = _latents(chart)[self.training]
        with drawing():
            surface = Curved(self.channels, anchors.shape[1], 2, "learned", charted=True)
        surface.start_at(x, anchors / LATENT_DEVIATION, self.unit)
        steps = min(settings.CHARTED_STEPS, len(x))  # With more, it would memorise the rows.
        variational.train(surface, x, steps, settings.SURFACE_RATE, generator(), anchors)
        return self._scored(surface)

    def on_whole_chart(self, fit: SurfaceFit, chart: choice.Chart) -> SurfaceFit:
        """`fit`, after it has learned where `chart` puts the held-out rows too."""
        return followed(fit, self.sample, _latents(chart))


def _latents(chart: choice.Chart) -> Tensor:
    u = chart["u"]
    return LATENT_DEVIATION * (u - u.mean(0)) / u.std(0)


def followed(
    earlier: SurfaceFit, x: Tensor, anchors: Tensor | None = None, flow: LogDensity | None = None
) -> SurfaceFit:
    """The surface moved to the rows `x`, to which it gives nearly the coordinates that it did.

    A curved one is held at `anchors` if those are given, and trained under `flow` if that is.
    """
    surface = restored(earlier, x.shape[1])
    if not isinstance(surface, Curved):
        return described(surface.moved_to(x))
    if surface.charted and anchors is None:
        anchors = surface.encode(x).detach()
    steps = settings.SURFACE_PROBE_STEPS
    variational.train(surface, x, steps, settings.FOLLOWING_RATE, generator(), anchors, flow)
    surface.fit_tails(x)
    if surface.correlated is not None:
        surface.correlate_noise(x, generator())
    return described(surface)


def described(surface: Surface) -> SurfaceFit:
    weights = {name: value.cpu().clone() for name, value in surface.state_dict().items()}
    return SurfaceFit(layout=surface.layout, weights=weights, val=[], test=[])


def restored(found: SurfaceFit, channels: int) -> Surface:
    surface = build_surface(channels, **found["layout"])
    surface.load_state_dict(found["weights"])
    return surface
