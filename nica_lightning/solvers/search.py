"""The order in which depths and priors are tried, and the rule that chooses among them.

The search is a generator: it yields each `Trial` that it wants, and is sent the resulting `Fit`.
It computes nothing itself, so sending it the saved fits again brings it back to where it was.
"""

import math
from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypedDict

from torch import Tensor

from nica_lightning.networks.density import Density
from nica_lightning.registry import Spec
from nica_lightning.solvers import starts

_LEAST_GAIN = 0.01
"""Nats a row below which a more complex model is not worth having."""

_PROBE_STEPS, _SEGMENT_STEPS, _MOST_SEGMENTS = 25, 50, 10


Start = Callable[[Density, Tensor], None]


class Fit(TypedDict):
    """A fitted candidate, in types that a checkpoint can hold."""

    layout: dict[str, Any]
    weights: dict[str, Tensor]
    held_out: list[float]
    """The mean log-likelihood in each of a few stretches of the held-out rows."""
    trained: float
    """The mean log-likelihood of the rows that it was fitted to."""
    settled: bool


@dataclass
class Trial:
    """Take `origin`, apply `start`, and optimise for at most `steps`.

    A `final` trial also fits the validation rows, with sharper kinks, and is scored on test rows.
    """

    activity: str
    origin: Fit | None
    start: Start | None = None
    steps: int = _SEGMENT_STEPS
    final: bool = False


Plan = Generator[Trial, Fit, Fit]


def depth_of(fit: Fit) -> int:
    return fit["layout"]["depth"] + fit["layout"]["front"]


def gain(new: Fit, old: Fit) -> tuple[float, float]:
    """The held-out log-likelihood that `new` gains on each row, and its standard error."""
    differences = [a - b for a, b in zip(new["held_out"], old["held_out"], strict=True)]
    mean = sum(differences) / len(differences)
    spread = sum((d - mean) * (d - mean) for d in differences) / max(len(differences) - 1, 1)
    return mean, math.sqrt(spread / len(differences))


def beats(new: Fit, old: Fit) -> bool:
    """Whether `new` is better by more than chance and by enough to matter.

    A real gain shows on the training rows too; a lucky stretch of a time series does not.
    """
    mean, error = gain(new, old)
    return min(mean, new["trained"] - old["trained"]) > max(2 * error, _LEAST_GAIN)


class Search:
    """Grows a flow while held-out likelihood improves.

    With `prior="auto"` it grows under Laplace first. A learned prior can stand in for a missing
    block, and so leads a deep fit astray; it is grown only where it beats Laplace.

    Attributes:
        leader: The best fit so far. A later one must beat it to take its place.
        baseline: The linear model with a learned prior, against which nonlinearity is judged.
    """

    def __init__(self, prior: Spec, max_depth: int) -> None:
        self.auto = prior == "auto"
        self.prior: Spec = "laplace" if self.auto else prior
        self.max_depth = max_depth
        self.leader: Fit | None = None
        self.baseline: Fit | None = None

    def fresh(self) -> Plan:
        """Choose depth and prior from nothing."""
        flexible = yield _linear("learned")
        linear = flexible if self.prior == "learned" else (yield _linear(self.prior))
        shallow = yield from self._shallow(linear)
        if not self.auto:
            yield from self._grow(shallow)
            return (yield from self._conclude(flexible))

        learned = yield _with_prior(shallow, "learned")
        # A block that fits worse than the flexible linear model only mimics the sources' shapes.
        in_doubt = depth_of(shallow) > 0 and flexible["trained"] > shallow["trained"]
        if not (in_doubt or beats(learned, shallow) or beats(flexible, shallow)):
            yield from self._grow(shallow)
            return (yield from self._conclude(flexible))

        learned = yield from self._shallow(flexible, learned if depth_of(shallow) else None)
        deep = yield from self._grow(shallow)
        if deep is shallow or self._offer((yield _with_prior(deep, "learned"))):
            yield from self._grow(learned)
        best = self._best()
        if depth_of(best) > 1 and best["layout"]["prior"] == "learned":
            kinked = yield _with_prior(best, "learned_kinked")
            if not beats(best, kinked):  # The kink brings a guarantee, so it wins a tie.
                self.leader = kinked
        return (yield from self._conclude(flexible))

    def continued(self, earlier: Fit) -> Plan:
        """Move an earlier model to new rows, keeping its depth and prior."""
        self.leader = yield from self._settle((yield Trial("following the data", earlier)))
        return (yield from self._conclude((yield _linear("learned"))))

    def small(self) -> Plan:
        """With too few rows to choose by, fit a linear model."""
        self.leader = yield replace(_linear(self.prior), final=True)
        return self.leader

    def _best(self) -> Fit:
        assert self.leader is not None
        return self.leader

    def _offer(self, fit: Fit) -> bool:
        """Make `fit` the leader if it beats it, or is shallower and not beaten by it."""
        leader = self.leader
        shallower = leader is not None and depth_of(fit) < depth_of(leader)
        if leader is None or beats(fit, leader) or (shallower and not beats(leader, fit)):
            self.leader = fit
        return self.leader is fit

    def _shallow(self, linear: Fit, rival: Fit | None = None) -> Plan:
        """The better of a linear model and one with a map on each channel, under its prior.

        Gaussianised channels are the better start with many sources; untouched ones with a few.
        """
        self._offer(linear)
        if self.max_depth == 0:
            return linear
        probes = [
            (yield Trial("adding block 1", linear, starts.gaussianise, 12)),
            (yield Trial("adding block 1", linear, starts.add_front, 12)),
        ]
        block = yield from self._settle(max(probes, key=_trained))
        if rival is not None and beats(rival, block):
            block = yield from self._settle(rival)
        if not beats(block, linear):
            return linear
        self._offer(block)
        return block

    def _grow(self, fit: Fit) -> Plan:
        """Add blocks while each gives a new leader, or a gain that promises one."""
        while depth_of(fit) < self.max_depth:
            activity, probes = f"adding block {depth_of(fit) + 1}", []
            for start in _growths(fit):
                probes.append((yield Trial(activity, fit, start, _PROBE_STEPS)))
            deeper = max(probes, key=_trained)
            if not gain(deeper, fit)[0] > 0:
                break
            deeper = yield from self._settle(deeper, self._best())
            behind = gain(self._best(), deeper)[0]
            gained = gain(deeper, fit)[0]
            # A block that mostly learns the training rows by heart turns the sources at random.
            memorised = deeper["trained"] - fit["trained"] > 2 * gained
            if not beats(deeper, fit) or memorised or behind > gained / 2:
                break
            self._offer(deeper)
            fit = deeper
        return fit

    def _settle(self, fit: Fit, target: Fit | None = None) -> Plan:
        """Optimise until the loss settles, held-out likelihood falls or `target` is past reach."""
        for _ in range(_MOST_SEGMENTS):
            if fit["settled"]:
                break
            further = yield Trial(f"fitting depth {depth_of(fit)}", fit)
            progress = gain(further, fit)[0]
            if not progress > 0:
                break
            fit = further
            if target is not None and gain(target, fit)[0] > 5 * progress:
                break
        return fit

    def _conclude(self, flexible: Fit) -> Plan:
        best = self._best()
        self.leader = self.baseline = yield Trial("final fit", best, steps=40, final=True)
        if best is not flexible:
            self.baseline = yield Trial("linear baseline", flexible, steps=20, final=True)
        return self.leader


def _linear(prior: Spec) -> Trial:
    return Trial("linear model", None, partial(starts.start_linear, prior=prior), 30)


def _with_prior(fit: Fit, prior: str) -> Trial:
    return Trial(f"trying the {prior} prior", fit, partial(starts.change_prior, prior=prior), 15)


def _growths(fit: Fit) -> list[Start]:
    """Every way in which `fit` can gain a block."""
    layout = fit["layout"]
    ways: list[Start] = [partial(starts.add_block, position=i) for i in range(layout["depth"] + 1)]
    if layout["depth"] and not layout["front"]:
        ways.append(starts.add_front)
    if layout["prior"] == "learned":
        ways.append(starts.promote_prior)
    return ways


def _trained(fit: Fit) -> float:
    return fit["trained"]
