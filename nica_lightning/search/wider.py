"""The search that follows if the greedy one leaves its sources dependent: many annealed starts.

Either the mixing is not of the blocks' form, and a planar block is the remedy; or it is, and the
inner blocks have settled on wrong directions. A first start shows which is worth more.
"""

from functools import partial
from itertools import cycle, islice
from statistics import fmean

from nica_lightning.flow.density import MAP, PLANAR, PLANAR_DEPTH
from nica_lightning.layers.planar import Planar
from nica_lightning.registry import Spec
from nica_lightning.search import moves, settings
from nica_lightning.search.candidates import (
    Fit,
    agreement,
    depth_of,
    gain,
    is_dependent,
    least_gain,
)
from nica_lightning.search.choice import Choices
from nica_lightning.search.restarts import restarted
from nica_lightning.search.score import PLAINLY_TIED, score
from nica_lightning.search.surfaces.variational import suits_laplace
from nica_lightning.search.trial import Annealing, Plan, Trial

MOST_SOURCES = 32
"""With more, a planar block's units are too few to undo a mixing, and a start takes too long."""
ROWS_PER_WEIGHT = 2
"""With fewer training rows for each weight of a planar block, it only memorises them."""
PLANAR_STARTS, BLOCK_STARTS = 16, 24
"""The most of each kind. On the hardest tasks, one in three and one in six find the right basin."""
STARTS_TIMES_SOURCES = 100
"""A bound on the time, since a start costs in proportion to the sources."""
BLURRED_STARTS = 4
"""The most on a curved surface, whose own training has done a part of the search."""
PLANAR_STEPS, BLOCK_STEPS, REFINING_STEPS = 1500, 1000, 3000
"""Fewer leave a start unfinished. More find the basin no oftener than a further start does."""
SAME_BASIN, SAME_STARTS = 0.97, 5
"""Starts whose sources correlate this well have found one basin. So many in the best end it."""
PATIENCE, BRIEF_PATIENCE = 16, 3
"""Inner blocks are given up after so many idle starts; sooner if no dependence is left."""
CARRY_ON = 4
"""Every so many attempts, the best is annealed further: it is often half way into the basin."""
HOPE = 0.01
"""For each source: how far a first start can lie behind the best of its kind."""


def standing(fit: Fit) -> float:
    """What chooses among starts: `score`, with the training rows counting as much as the others.

    Starts memorise about equally, and a few held-out rows cannot tell their basins apart.
    """
    return score(fit) + (fit["trained"] - fmean(fit["held_out"])) / 2


def has_room(rows: int, sources: int, max_depth: int) -> bool:
    """Whether a model with so many training rows and sources can have this search."""
    if max_depth < PLANAR_DEPTH or not 1 < sources <= MOST_SOURCES:
        return False
    return rows >= ROWS_PER_WEIGHT * Planar(sources).weight.numel()


def is_tied(leader: Fit) -> bool:
    """Sources that depend on each other at a lag, and took at most one block, do so by nature."""
    return max(leader["dependence"][1:], default=0.0) > PLAINLY_TIED and depth_of(leader) < 2


def is_a_blurred_box(leader: Fit, choices: Choices) -> bool:
    """Whether a curved surface has sources that are flatter than a Gaussian, and no dynamics.

    Their noise is dependent along the box's edges. A planar block under Laplace would remove that
    by bending the box into other sources, and no kink would tell against them.
    """
    if not (choices.blurred and choices.free) or leader["layout"]["dynamics"]:
        return False
    return not suits_laplace(leader["sample"])


def is_in_doubt(leader: Fit) -> bool:
    """In a deep fit, a learned prior often stands in for blocks that have gone wrong."""
    deep = depth_of(leader) >= settings.ABSORBING_DEPTH
    return is_dependent(leader) or (deep and leader["layout"]["prior"] == "learned")


def has_hope(start: Fit, leader: Fit, blocks_tried: bool) -> bool:
    """Whether more planar starts are worth their time.

    Against blocks that have had many starts too, the first must lead clearly. In few rows, the best
    of many would otherwise win by chance.
    """
    if blocks_tried:
        ahead, error = gain(start, leader)
        return ahead > 2 * error
    return score(start) + HOPE * start["sources"] > score(leader)


class WiderSearch:
    """Starts from the outer layers of the greedy search's `leader`, under a plain `prior`."""

    def __init__(self, leader: Fit, prior: Spec, max_depth: int, blurred: bool) -> None:
        self.leader = leader
        self.prior = prior
        self.max_depth = max_depth
        self.most_starts = STARTS_TIMES_SOURCES // leader["sources"]
        if blurred:
            self.most_starts = min(self.most_starts, BLURRED_STARTS)

    def first_planar(self) -> Plan:
        """A planar block alone, or behind the leader's map of each channel if that is better."""
        starts = [(yield self._planar(self.leader, kept=0))]
        if self.leader["layout"]["front"] and self.max_depth > PLANAR_DEPTH:
            starts.append((yield self._planar(self.leader, kept=1)))
        return max(starts, key=standing)

    def best_planar(self, first: Fit) -> Plan:
        """The best of several starts like `first`, refined."""
        starts = [first]
        # Edges, and kinks far from the mode, show only without a window.
        windows = cycle([False, True, True, True])
        for outward in islice(windows, min(PLANAR_STARTS, self.most_starts) - 1):
            starts.append((yield self._planar(first, int(first["layout"]["front"]), outward)))
            best = max(starts, key=standing)
            if sum(agreement(best, each) > SAME_BASIN for each in starts) >= SAME_STARTS:
                break
        return (yield from restarted(best, _refined, score, least_gain(best)))

    def best_blocks(self) -> Plan:
        """Anneal the leader. Then keep some outer blocks, and grow two new ones inside them."""
        plain = partial(moves.change_prior, prior=self.prior)
        best = yield _annealed("annealing", self.leader, plain, BLOCK_STEPS)
        depth = min(depth_of(self.leader), self.max_depth - 1)
        idle = 0
        # The first two blocks are seldom wrong, and annealing is slow to find them.
        depths_kept = cycle(range(min(2, depth - 1), depth))
        for attempt in range(1, min(BLOCK_STARTS, self.most_starts) + 1):
            if attempt % CARRY_ON:
                kept = min(next(depths_kept), depth_of(best))
                move = partial(moves.regrow, kept=kept, blocks=[MAP, MAP], prior=self.prior)
                again = yield _annealed("starting the inner blocks again", best, move, BLOCK_STEPS)
            else:
                again = yield _annealed("annealing", best, None, 2 * BLOCK_STEPS)
            idle = 0 if standing(again) > standing(best) + least_gain(best) else idle + 1
            best = max(best, again, key=standing)
            if idle >= (PATIENCE if is_dependent(best) else BRIEF_PATIENCE):
                break
        return max(best, (yield from _refined(best)), key=standing)

    def _planar(self, origin: Fit, kept: int, outward: bool = True) -> Trial:
        move = partial(moves.regrow, kept=kept, blocks=[PLANAR], prior=self.prior)
        outward = outward and not origin["layout"]["dynamics"]
        return _annealed("trying a planar block", origin, move, PLANAR_STEPS, outward)


def _refined(fit: Fit) -> Plan:
    return (yield _annealed("refining the best start", fit, None, REFINING_STEPS))


def _annealed(
    activity: str, origin: Fit, move: moves.Move | None, steps: int, outward: bool = False
) -> Trial:
    return Trial(activity, origin, move, settings.PROBE_STEPS, annealing=Annealing(steps, outward))
