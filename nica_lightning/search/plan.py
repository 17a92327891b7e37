"""The order in which candidates are tried. `candidates.replaces` alone decides between them.

The search is a generator: it yields each `Trial` that it wants, and is sent the resulting `Fit`.
It computes nothing itself, so sending it the saved fits again brings it back to where it was.
"""

import math
from collections.abc import Generator
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from nica_lightning.search import moves, settings
from nica_lightning.search.candidates import (
    Fit,
    complexity,
    depth_of,
    fits_better,
    gain,
    is_clean,
    is_finished,
    is_independent,
    is_stuck,
    least_gain,
    misled,
    replaces,
    strays,
)
from nica_lightning.search.choice import Choices


@dataclass
class Trial:
    """Take `origin`, apply `move`, and optimise for at most `steps`.

    A `probe` fits a few of the rows, and `sources` only the last layer and the source model. A
    `final` trial fits the validation rows too, with sharper kinks, and is scored on test rows.
    """

    activity: str
    origin: Fit | None
    move: moves.Move | None
    steps: int
    scope: Literal["search", "probe", "sources", "final"] = "search"


Plan = Generator[Trial, Fit, Fit]


class Search:
    """Fits a linear model, and then adds blocks and changes the prior while that pays.

    Attributes:
        leader: The best fit so far. A later one must replace it by the rule.
        linear: The best linear fit, against which nonlinearity is judged.
        refused: Why a deeper model that fitted better was not kept, if there was one.
    """

    leader: Fit
    linear: Fit

    def __init__(self, choices: Choices, max_depth: int) -> None:
        self.choices, self.max_depth = choices, max_depth
        self.refused: Literal["dependence", "test_rows"] | None = None
        self.least_shared: dict[int, float] = {}

    def fresh(self, earlier: Fit | None = None) -> Plan:
        """Choose everything, from nothing or from the best fit of an unfinished search."""
        yield from self._choose(earlier)
        if is_stuck(self.leader):
            self._offer((yield from Search(self.choices, self.max_depth)._choose(None)))
        if misled(self.leader):
            unordered = Search(replace(self.choices, time=False), self.max_depth)
            if is_clean((yield from unordered._choose(None)), self.leader):
                vars(self).update(vars(unordered))
        if len(self.leader["layout"]["dynamics"] or {}) > 1:
            move = partial(moves.drop_idle_dynamics, choices=self.choices)
            lean = yield Trial("trying simpler dynamics", self.leader, move, settings.PROBE_STEPS)
            if lean["held_out"]:
                yield from self._contest(lean)
        linear = self.linear
        yield from self._conclude()
        tested = depth_of(self.leader) and self.leader["held_out"]
        if tested and gain(self.leader, self.linear)[0] < 0:
            # The baseline has a learned prior, which a named one must not give way to.
            self.leader, self.refused = self.linear if self.choices.free else linear, "test_rows"
            yield from self._conclude()
        return self.leader

    def _choose(self, earlier: Fit | None) -> Plan:
        """Find the leader. Blocks are first added under a plain prior.

        A learned one can stand in for a missing block, and so leads a deep fit astray.
        """
        self.leader = self.linear = yield from self._linear(self.choices)
        if self.choices.free and self.choices.blurred:
            rival = yield _with_learned_prior(self.linear)
            plain = rival["promise"] < settings.BLURRED_GAIN * rival["sources"]
            self.choices = replace(self.choices, plain=plain)
            if not plain:
                yield from self._contest(rival)
        if earlier is not None:
            self._offer((yield Trial("resuming", earlier, None, settings.SETTLING_STEPS)))
        yield from self._grow(self.leader)
        if self.choices.free and self.leader["layout"]["prior"] == "learned":
            if not self.refused:
                yield from self._grow(self.leader)
            for name, move in moves.simpler(self.leader, self.choices, self.max_depth).items():
                yield from self._contest(Trial(name, self.leader, move, settings.PROBE_STEPS))
        elif self.choices.free and self.choices.eventful and depth_of(self.leader):
            # A sensor that stretches its tails makes events of Laplace sources.
            move = partial(moves.change_prior, prior="laplace")
            yield from self._contest(
                Trial("trying a Laplace prior", self.leader, move, settings.PROBE_STEPS)
            )
        if depth_of(self.leader) > 1:
            move, steps = moves.extend_tails, settings.SETTLING_STEPS
            refined = yield Trial("refining the maps", self.leader, move, steps)
            self._offer((yield from self._settle(refined, self.leader)))
        return self.leader

    def continued(self, earlier: Fit) -> Plan:
        """Move an earlier model to new rows, keeping its depth and source model."""
        move = partial(moves.relabel, choices=self.choices)
        fit = yield Trial("following the data", earlier, move, settings.SETTLING_STEPS)
        self.leader = self.linear = yield from self._settle(fit)
        if depth_of(fit):
            ordered = self.choices.time and bool(fit["layout"]["dynamics"])
            self.linear = yield from self._linear(replace(self.choices, time=ordered))
        return (yield from self._conclude())

    def small(self) -> Plan:
        """With too few rows to choose by, fit a linear model."""
        move = partial(moves.linear, choices=replace(self.choices, time=False))
        self.leader = self.linear = yield Trial(
            "linear", None, move, settings.LINEAR_STEPS, "final"
        )
        return self.leader

    def _linear(self, choices: Choices) -> Plan:
        """FastICA's start finds whether rows are ordered; if so, one from their order competes."""
        first = partial(moves.linear, choices=choices)
        fit = yield Trial("linear model", None, first, settings.PROBE_STEPS, "probe")
        if "lags" in (fit["layout"]["dynamics"] or {}):
            other = yield Trial(
                "linear model", fit, moves.by_spectra, settings.PROBE_STEPS, "probe"
            )
            fit = max(fit, other, key=lambda each: each["trained"])
        fit = yield Trial("linear model", fit, None, settings.LINEAR_STEPS)
        # A resting source is hundreds of times smaller than at its start, which takes many steps.
        return (yield from self._settle(fit)) if choices.eventful else fit

    def _offer(self, fit: Fit) -> bool:
        depth, leading = depth_of(fit), depth_of(self.leader)
        if depth == 0 and fit["trained"] > self.linear["trained"]:
            self.linear = fit
        if depth and self.choices.blurred and strays(fit, self.linear, not self.choices.free):
            return False
        # Shared variance that a fit of the same depth has removed is no sign of a common cause.
        shared = min(fit["shared"], self.least_shared.get(depth, math.inf))
        self.least_shared[depth] = shared
        if replaces(fit | {"shared": shared} if depth < leading else fit, self.leader):
            self.leader = fit
        elif depth > leading and fits_better(fit, self.leader):
            self.refused = "dependence"
        return self.leader is fit

    def _grow(self, fit: Fit) -> Generator[Trial, Fit, None]:
        """Add blocks while they fit better. At each depth, a learned prior is the rival."""
        rivals, unearned = list[Fit](), 0
        while unearned < settings.UNEARNED_BLOCKS:
            # Where blocks have paid and dependence is left, the next may be slow to show its worth.
            insist = fit is self.leader and depth_of(fit) > 0 and not is_finished(fit)
            ways = moves.deeper(fit, insist) if depth_of(fit) < self.max_depth else []
            if self.choices.free and fit["layout"]["prior"] != "learned":
                rivals.append((yield from self._rival(fit, rivals)))
                if (
                    ways
                    and not insist
                    and is_independent(rivals[-1])
                    and fits_better(rivals[-1], fit)
                ):
                    # With nothing left to undo, a block would only mimic the sources' shapes.
                    look = yield Trial("looking for curvature", rivals[-1], moves.add_block, 0)
                    ways = ways[:-1] if look["promise"] < 0 else ways
            if (deeper := (yield from self._deepen(fit, ways, insist))) is fit:
                break
            if self._offer(fit := deeper):
                self.refused, unearned = None, 0
            else:
                unearned += 1
        for rival in reversed(rivals):
            yield from self._contest(rival)

    def _rival(self, fit: Fit, shallower: list[Fit]) -> Plan:
        """`fit` with a learned prior. If that helps a first block, its maps are started again.

        Maps that suit the plain prior are far off for sources with light tails.
        """
        rival = yield _with_learned_prior(fit)
        if depth_of(fit) == 1 and shallower and rival["promise"] > least_gain(fit):
            other = yield _probe(shallower[0], moves.gaussianise)
            return max(rival, other, key=lambda each: each["trained"])
        return rival

    def _deepen(self, fit: Fit, ways: list[list[moves.Move]], insist: bool) -> Plan:
        """The best probe of the first group of `ways` that goes on to fit better; else `fit`."""
        for group in ways:
            probes = []
            for move in group:
                probes.append((yield _probe(fit, move)))
                if probes[-1]["promise"] > settings.FAST_PROGRESS and is_finished(probes[-1]):
                    break
            best = max(probes, key=lambda probe: probe["promise"])
            if insist or best["promise"] > least_gain(fit):
                best = yield from self._settle(best, fit)
                if fits_better(best, fit):
                    return best
        return fit

    def _contest(self, entry: Trial | Fit) -> Generator[Trial, Fit, None]:
        """Offer a short trial's fit, settled first if it has a chance.

        It has if half its change again would make it win, if it is linear and separates, or if a
        new block, which starts far from its best, stands in for the leader's prior.
        """
        fit = (yield entry) if isinstance(entry, Trial) else entry
        margin = least_gain(fit) * (1 if complexity(fit) > complexity(self.leader) else -1)
        near = fit["trained"] + abs(fit["promise"]) / 2 > self.leader["trained"] + margin
        linear = is_independent(fit) and depth_of(fit) == 0 < depth_of(self.leader)
        symmetric = depth_of(fit) > depth_of(self.leader) and margin < 0
        if near or linear or symmetric:
            fit = yield from self._settle(fit, self.leader)
        self._offer(fit)

    def _settle(self, fit: Fit, target: Fit | None = None) -> Plan:
        """Optimise until the loss settles, only memorises, or leaves `target` out of reach."""
        quick = not fit["complete"] and fit["promise"] > settings.FAST_PROGRESS
        for runs_left in reversed(range(settings.MOST_SETTLINGS)):
            if fit["settled"] and fit["complete"]:
                break
            scope: Literal["probe", "search"] = "probe" if quick else "search"
            activity = f"fitting depth {depth_of(fit)}"
            further = yield Trial(activity, fit, None, settings.SETTLING_STEPS, scope)
            trained = further["trained"] - fit["trained"]
            progress = max(gain(further, fit)[0], trained - further["parameters_per_row"])
            fit = further if progress > 0 else fit
            if quick:
                quick = progress > settings.FAST_PROGRESS and not further["settled"]
            elif progress <= 0 or (target and gain(target, fit)[0] > runs_left * progress):
                break
        return fit

    def _conclude(self) -> Plan:
        """Fit the leader, and a linear model with a learned prior, to all but the test rows."""
        self.leader = yield Trial("final fit", self.leader, None, settings.FINAL_STEPS, "final")
        if depth_of(self.leader) == 0:
            self.linear = self.leader
        else:
            trial = replace(_with_learned_prior(self.linear), scope="final")
            learned = self.linear["layout"]["prior"] == "learned"
            trial.move, trial.steps = None if learned else trial.move, settings.BASELINE_STEPS
            self.linear = yield trial
        return self.leader


def _probe(fit: Fit, move: moves.Move) -> Trial:
    return Trial(f"adding block {depth_of(fit) + 1}", fit, move, settings.PROBE_STEPS, "probe")


def _with_learned_prior(fit: Fit) -> Trial:
    move = partial(moves.change_prior, prior="learned")
    return Trial("trying a learned prior", fit, move, settings.PRIOR_STEPS, "sources")
