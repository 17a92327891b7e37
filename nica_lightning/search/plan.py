"""The order in which candidates are tried. `score` alone decides between them.

The search is a generator: it yields each `Trial` that it wants, and is sent the resulting `Fit`.
It computes nothing itself, so sending it the saved fits again brings it back to where it was.
"""

from collections.abc import Generator
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from nica_lightning.search import moves, settings, wider
from nica_lightning.search.candidates import (
    Fit,
    depth_of,
    fits_better,
    gain,
    is_clean,
    is_finished,
    is_independent,
    least_gain,
    misled,
    strays,
)
from nica_lightning.search.choice import Choices
from nica_lightning.search.gains import over_linear
from nica_lightning.search.restarts import restarted
from nica_lightning.search.rivals import agreement_of_rivals
from nica_lightning.search.score import (
    freedom_price,
    hope_of_groups,
    is_confirmed,
    merit,
    score,
    winner,
)
from nica_lightning.search.trial import Plan, Trial


class Search:
    """Fits a linear model, and then adds blocks and changes the prior while that pays.

    Attributes:
        leader: The winner among the fits so far.
        linear: The best linear fit, against which nonlinearity is judged.
        refused: Why a deeper model that fitted better was not kept, if there was one.
        gains: What the leader gains over that linear fit, for the summary.
        tried: Every fit so far but the final ones. The solver adds them.
        rival_agreement: What those say of the leader's sources; see `rivals`.
    """

    leader: Fit
    linear: Fit

    def __init__(self, choices: Choices, max_depth: int) -> None:
        self.choices = choices
        self.max_depth = max_depth
        self.refused: Literal["dependence", "test_rows"] | None = None
        self.gains: dict[str, Any] = {}
        self.tried: list[Fit] = []
        self.rival_agreement: list[float] | None = None
        self._best: dict[int, Fit] = {}
        self._grouped: dict[int, Fit] = {}

    def fresh(self, earlier: Fit | None = None) -> Plan:
        """Choose everything, from nothing or from the best fit of an unfinished search."""
        yield from self._choose(earlier)
        yield from self._widen()
        if misled(self.leader):
            unordered = Search(replace(self.choices, time=False), self.max_depth)
            if is_clean((yield from unordered._choose(None)), self.leader):
                vars(self).update(vars(unordered), tried=self.tried)
        if len(self.leader["layout"]["dynamics"] or {}) > 1:
            move = partial(moves.drop_idle_dynamics, choices=self.choices)
            yield from self._contest(
                Trial("trying simpler dynamics", self.leader, move, settings.PROBE_STEPS)
            )
        linear = self.linear
        yield from self._conclude()
        if depth_of(self.leader) and self.gains and not self.gains["nonlinearity_helped"]:
            # The baseline has a learned prior, which a named one must not give way to.
            self.leader = self._best[0] if self.choices.free else linear
            self.refused = "test_rows"
            yield from self._conclude()
        return self.leader

    def _widen(self) -> Generator[Trial, Fit, None]:
        """Start anew, in many ways, if the leader's sources are in doubt."""
        if not self.choices.roomy or wider.is_tied(self.leader):
            return
        if wider.is_a_blurred_box(self.leader, self.choices):
            return
        leader = yield Trial("checking the sources", self.leader, None, 0, "check")
        if not wider.is_in_doubt(leader):
            return
        # Sensors that stretch their tails make events of Laplace sources, so this is their rival.
        prior = replace(self.choices, eventful=False).prior_for(leader["layout"]["dynamics"])
        starts = wider.WiderSearch(leader, prior, self.max_depth, self.choices.blurred)
        planar = yield from starts.first_planar()
        own_maps_matter = planar["layout"]["front"] and depth_of(leader) > 1
        if own_maps_matter:
            blocks = yield from starts.best_blocks()
            if wider.standing(blocks) > wider.standing(leader):
                # It is the same kind of model, fitted better, so it takes the deep fits' place.
                self._best = {depth: fit for depth, fit in self._best.items() if depth < 2}
                self._grouped = {depth: fit for depth, fit in self._grouped.items() if depth < 2}
            yield from self._offer_under_both_priors(blocks)
        if wider.has_hope(planar, self.leader, own_maps_matter):
            yield from self._offer_under_both_priors((yield from starts.best_planar(planar)))

    def _offer_under_both_priors(self, fit: Fit) -> Generator[Trial, Fit, None]:
        yield from self._offer(fit)
        if self.choices.free:
            yield from self._contest(_with_learned_prior(fit))

    def _choose(self, earlier: Fit | None) -> Plan:
        """Find the leader. Blocks are first added under a plain prior.

        A learned one can stand in for a missing block, and so leads a deep fit astray.
        """
        self.leader = self.linear = yield from self._linear(self.choices)
        self._best[0] = self.linear
        if self.choices.free and self.choices.blurred:
            rival = yield _with_learned_prior(self.linear)
            plain = rival["promise"] < settings.BLURRED_GAIN * rival["sources"]
            self.choices = replace(self.choices, plain=plain)
            if not plain:
                yield from self._contest(rival)
        if earlier is not None:
            resumed = yield Trial("resuming", earlier, None, settings.SETTLING_STEPS)
            yield from self._offer(resumed)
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
        if self.choices.free and not self.leader["layout"]["dynamics"]:
            # A further block can gain by mimicking edges, so the shallower fits are tried too.
            for depth in sorted(self._best.keys() & {0, 1, depth_of(self.leader)}):
                best = self._best[depth]
                yield from restarted(best, self._seek_edges, score, least_gain(best))
        if depth_of(self.leader) > 1:
            move = moves.extend_tails
            steps = settings.SETTLING_STEPS
            refined = yield Trial("refining the maps", self.leader, move, steps)
            refined = yield from self._settle(refined, self.leader)
            if refined["trained"] > self.leader["trained"]:  # The same candidate, fitted further.
                self.leader = self._best[depth_of(refined)] = refined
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

    def _offer(self, fit: Fit) -> Generator[Trial, Fit, bool]:
        """Let `fit` compete, and say whether it leads. Groups are fitted where they could win."""
        depth = depth_of(fit)
        if depth == 0 and fit["trained"] > self.linear["trained"]:
            self.linear = fit
        if depth and self.choices.blurred and strays(fit, self.linear, not self.choices.free):
            return False
        if depth not in self._best or score(fit) > score(self._best[depth]):
            self._best[depth] = fit
            self._grouped.pop(depth, None)
        while (hopeful := self._hopeful()) is not None:
            trial = Trial("trying groups of sources", hopeful, None, settings.FINAL_STEPS, "groups")
            self._grouped[depth_of(hopeful)] = yield trial
        self.leader = winner(self._candidates())
        deeper = (each for each in self._best.values() if depth_of(each) > depth_of(self.leader))
        turned_down = any(merit(each) > merit(self.leader) for each in deeper)
        self.refused = "dependence" if turned_down else None
        return self.leader is fit

    def _candidates(self) -> list[Fit]:
        top = max(self._best.values(), key=score)
        rivals = (fit for fit in self._grouped.values() if is_confirmed(fit, top))
        return [*self._best.values(), *rivals]

    def _hopeful(self) -> Fit | None:
        """The best fit of a lesser depth than the winner's, if it might win with groups."""
        top = max(self._candidates(), key=score)
        untried = sorted(self._best.keys() - self._grouped.keys())
        fits = (self._best[depth] for depth in untried if depth < depth_of(top))
        return next((fit for fit in fits if hope_of_groups(fit) > score(top)), None)

    def _grow(self, fit: Fit) -> Generator[Trial, Fit, None]:
        """Add blocks while they fit better. At each depth, a learned prior is the rival."""
        rivals = list[Fit]()
        unearned = 0
        while unearned < settings.UNEARNED_BLOCKS:
            # Where blocks have paid and dependence is left, the next may be slow to show its worth.
            insist = fit is self.leader and depth_of(fit) > 0 and not is_finished(fit)
            ways = []
            if depth_of(fit) < self.max_depth:
                ways = moves.deeper(fit, insist, self.choices.layer)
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
            fit = deeper
            leads = yield from self._offer(fit)
            unearned = 0 if leads else unearned + 1
        for rival in reversed(rivals):
            yield from self._contest(rival)

    def _seek_edges(self, fit: Fit) -> Plan:
        """This is repeated: once some sources are found, the maps and the rest are clearer."""
        activity = "trying sources with edges"
        yield from self._contest(Trial(activity, fit, moves.seek_edges, settings.PROBE_STEPS))
        return self._best[depth_of(fit)]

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
        if not fit["held_out"]:  # Its move found no use for it.
            return
        margin = freedom_price(fit) - freedom_price(self.leader)
        near = fit["trained"] + abs(fit["promise"]) / 2 > self.leader["trained"] + margin
        linear = is_independent(fit) and depth_of(fit) == 0 < depth_of(self.leader)
        symmetric = depth_of(fit) > depth_of(self.leader) and margin < 0
        if near or linear or symmetric:
            fit = yield from self._settle(fit, self.leader)
        yield from self._offer(fit)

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
        """Fit the leader, and a linear model with a learned prior, to all but the test rows.

        They are compared on the search's rows before that, and on the test rows after it.
        """
        deep = self.leader
        self.rival_agreement = agreement_of_rivals(deep, self.tried)
        self.leader = yield Trial("final fit", deep, None, settings.FINAL_STEPS, "final")
        if depth_of(deep) == 0:
            deep = flat = self.linear = self.leader
        else:
            flat = self.linear
            if flat["layout"]["prior"] != "learned":
                flat = yield _with_learned_prior(flat)
            self.linear = yield Trial("linear model", flat, None, settings.BASELINE_STEPS, "final")
        if len(self.leader["held_out"]) > 1:
            self.gains = over_linear((deep, self.leader), (flat, self.linear))
        return self.leader


def _probe(fit: Fit, move: moves.Move) -> Trial:
    return Trial(f"adding block {depth_of(fit) + 1}", fit, move, settings.PROBE_STEPS, "probe")


def _with_learned_prior(fit: Fit) -> Trial:
    move = partial(moves.change_prior, prior="learned")
    return Trial("trying a learned prior", fit, move, settings.PRIOR_STEPS, "sources")
