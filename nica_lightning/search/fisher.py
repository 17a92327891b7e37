"""The default solver: runs the search's trials by Fisher-preconditioned L-BFGS."""

import copy
import math
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from nica_lightning.flow.density import Density
from nica_lightning.flow.sources.dynamics import SourceModel
from nica_lightning.flow.sources.groups import groups_for
from nica_lightning.flow.sources.layers import Labels
from nica_lightning.layers.rows import Rows
from nica_lightning.layers.step import Step
from nica_lightning.observations import validation_start
from nica_lightning.priors import Prior
from nica_lightning.search import bursts, moves, settings, wider
from nica_lightning.search.base import Solver
from nica_lightning.search.candidates import Fit, unscored
from nica_lightning.search.choice import Choices, is_sorted, shows_order
from nica_lightning.search.dependence import joint_dependence, lagged_dependence, shared_size
from nica_lightning.search.events import ready_for_events
from nica_lightning.search.optimisers import curvature
from nica_lightning.search.optimisers.annealing import anneal
from nica_lightning.search.optimisers.lbfgs import minimise
from nica_lightning.search.optimisers.likelihood import Likelihood, log_likelihoods, outputs
from nica_lightning.search.plan import Search
from nica_lightning.search.ranks import Ranks
from nica_lightning.search.stretches import by_stretch
from nica_lightning.search.ties import with_noise_floor, without_ties
from nica_lightning.search.trial import Annealing, Trial


class FisherSolver(Solver):
    """Chooses a dense flow's depth, and whatever `choices` leaves open of its source model.

    A round is a few trials. If `continued`, the density is moved to the new rows instead.
    """

    def __init__(
        self,
        density: Density,
        rows: dict[str, Rows],
        ranks: Ranks,
        seed: int,
        continued: bool,
        choices: Choices,
        max_depth: int,
    ) -> None:
        some = rows["train"].thinned(10 * settings.FEWEST_ROWS).x.cpu()
        in_time = not is_sorted(some)
        choices = replace(choices, time=choices.time and in_time)
        self.few_points = len(some.unique(dim=0)) < settings.FEWEST_ROWS
        if self.few_points:
            # A few points, however often repeated, cannot show a curve.
            choices = replace(choices, time=False)
            max_depth = 0
        else:
            rows, eventful = _readied(rows, choices.time)
            choices = replace(choices, eventful=eventful)
        if density.sources**2 > settings.MOST_WEIGHTS_PER_ROW * len(rows["train"]):
            max_depth = 0
        super().__init__(density, rows, ranks)
        roomy = wider.has_room(len(rows["train"]), density.sources, max_depth)
        self.choices = replace(choices, roomy=choices.roomy and roomy)
        self.max_depth = max_depth
        self.has_new_rows = len(rows["test"]) > 0
        self.work = copy.deepcopy(density)
        train = rows["train"]
        val = rows["val"]
        self.small = len(train) < settings.FEWEST_ROWS
        if len(val) == 0 and not self.small:
            end = validation_start(len(train))
            train, val = train[:end], train[end:]
        most = max(settings.SEARCH_ROWS, settings.ROWS_PER_SOURCE * density.sources)
        window = settings.SEARCH_WINDOW if choices.time and not choices.labels else 1
        if choices.time and choices.labels:
            window = settings.WINDOW  # Short enough to meet every label.
        self.train = train.thinned(most, window)
        self.val = val.thinned(most, window)
        self.neighbours = (self.train if choices.time else train).thinned(
            settings.DEPENDENCE_ROWS, settings.WINDOW
        )
        # A model may ignore the order of the rows, and still be judged by it.
        self.ordered = (
            bool(max_depth) and in_time and not choices.time and shows_order(self.neighbours)
        )
        earlier = _describe(density) if continued else None
        self.resume({"seed": seed % 2**62, "earlier": earlier, "best": None, "fits": []})

    def resume(self, progress: dict[str, Any]) -> None:
        self.progress, self.search = progress, Search(self.choices, self.max_depth)
        if progress["earlier"] is not None:
            self.plan = self.search.continued(progress["earlier"])
        else:
            self.plan = self.search.small() if self.small else self.search.fresh(progress["best"])
        self.trial: Trial | None = next(self.plan)
        for fit in progress["fits"]:
            self._tell(fit)

    @property
    def finished(self) -> bool:
        return self.trial is None

    @property
    def activity(self) -> str:
        return self.trial.activity if self.trial else "done"

    @torch.no_grad()
    def advance(self) -> None:
        """Run trials until the leader changes, or for long enough to be worth saving."""
        fits = self.progress["fits"]
        leader = partial(getattr, self.search, "leader", None)
        work = 0
        before = leader()
        while self.trial is not None and leader() is before and work < settings.ROUND_VALUES:
            work += self.train.x.numel() * self.trial.steps
            work += settings.ROUND_VALUES if self.trial.annealing else 0
            fits.append(self._run(self.trial))
            self._tell(fits[-1])
        _restore(self.density, leader() or fits[-1], self.train.x)

    def use_rows(self, rows: dict[str, Rows]) -> None:
        self.rows = rows if self.few_points else _readied(rows, self.choices.time)[0]
        self.has_new_rows = True

    @torch.no_grad()
    def finish(self) -> None:
        density = self.density
        rows = Rows.joined(list(self.rows.values()))
        trial = Trial("finishing on all rows", None, None, settings.FINAL_STEPS, "final")
        self.work = density
        for _ in range(settings.MOST_FINISHES if self.has_new_rows else 0):
            if self._optimise(density.layers, density.source_model, rows, trial):
                break
        if not density.depth and density.reduction is None and len(rows) >= settings.FEWEST_ROWS:
            weight = density.dense_network.dense[-1].weight
            weight.copy_(self.ranks.decide(lambda: _with_bursts_gathered(density, rows)))
        self._fit_marginals(density, rows, trial)

    def findings(self) -> dict[str, Any]:
        if not self.finished:
            return {}
        search = self.search
        found: dict[str, Any] = {"depth_refused": search.refused} if search.refused else {}
        if search.rival_agreement is not None:
            found["rival_agreement"] = search.rival_agreement
        return found | search.gains

    def _tell(self, fit: Fit) -> None:
        if self.trial is not None and self.trial.scope != "final":
            self.search.tried.append(fit)
        try:
            self.trial = self.plan.send(fit)
        except StopIteration:
            self.trial = None

    def _run(self, trial: Trial) -> Fit:
        density = self.work
        final = trial.scope == "final"
        start = self.ranks.decide(lambda: self._start(trial))
        if start["promise"] < 0 or not (trial.steps or trial.scope == "check"):
            return start
        _restore(density, start, self.train.x)
        if trial.scope == "groups":
            return self._with_groups(start, trial)
        if trial.scope == "check":
            return start | {"left": self.ranks.decide(self._dependence_left)}
        rows = self.train
        layers = density.layers
        if final:
            rows = Rows.joined([self.rows["train"], self.rows["val"]])
        elif trial.scope == "probe":
            rows = moves.sample(density, rows, settings.PROBE_VALUES // density.channels)
        elif trial.scope == "sources" and len(layers) > 1:
            rows = rows.with_values(outputs(layers[:-1], rows))
            layers = layers[-1:]
        settled = self._optimise(layers, density.source_model, rows, trial)
        if final:
            self._fit_marginals(density, self.train, trial)
        complete = len(rows) >= len(self.train) and len(layers) == len(density.layers)
        return self.ranks.decide(lambda: self._scored(trial, rows, settled, complete))

    def _with_groups(self, fit: Fit, trial: Trial) -> Fit:
        """The rival of `fit`: its sources or innovations, then `Groups` and a learned prior."""
        density = self.work
        layers = [*density.layers, *density.dynamics_steps]
        rows = moves.sample(density, self.train, settings.START_ROWS)
        innovations = rows.with_values(outputs(layers, rows)).cpu()
        groups, prior = self.ranks.decide(lambda: groups_for(innovations))
        # Its maps may have bent to hide the shared size, so they are fitted again too.
        self._optimise([*layers, groups.to(rows.x)], prior.to(rows.x), rows, trial)

        def scored() -> Fit:
            trained, held_out = (
                log_likelihoods([*layers, groups], prior, part).cpu()
                for part in (self.train, self.val)
            )
            parameters = sum(
                p.numel() for part in (*layers, groups, prior) for p in part.parameters()
            )
            return fit | {
                "grouped": True,
                "trained": float(trained.mean()),
                "held_out": by_stretch(held_out),
                "parameters_per_row": parameters / len(self.train),
            }

        return self.ranks.decide(scored)

    def _fit_marginals(self, density: Density, rows: Rows, trial: Trial) -> None:
        """With dynamics, the density of a row on its own has had no part in the fit so far."""
        if density.dynamics is not None:
            some = rows.thinned(settings.START_ROWS)
            sources = some.with_values(outputs(density.layers, some))
            self._optimise([], density.prior, sources, trial)

    def _start(self, trial: Trial) -> Fit:
        """The trial's first candidate. Its promise is negative if its move found no use for it."""
        if trial.move is None and trial.annealing is None and trial.origin is not None:
            return trial.origin | {"promise": 0.0}
        rows = self.train.cpu()
        if trial.origin is not None:
            _restore(self.work, trial.origin, rows.x)
        random = torch.Generator().manual_seed(self.progress["seed"] + len(self.progress["fits"]))
        hopeless = trial.move is not None and trial.move(self.work, rows, random) is False
        if trial.annealing is not None:
            self._anneal(rows.with_values(rows.x.float()), trial.annealing, random)
        return _describe(self.work) | {"promise": -math.inf if hopeless else 0.0}

    def _anneal(self, rows: Rows, annealing: Annealing, random: torch.Generator) -> None:
        density = self.work.float()
        loss = Likelihood(density.layers, density.source_model, rows, Ranks(), settings.WIDTH)
        loss.assign(anneal(loss, annealing.steps, random, annealing.outward, self._predicts))

    @property
    def _predicts(self) -> bool:
        return "lags" in (self.work.layout["dynamics"] or {})

    def _dependence_left(self) -> float:
        layers = [*self.work.layers, *self.work.dynamics_steps]
        some = moves.sample(self.work, self.train, settings.DEPENDENCE_ROWS)
        return joint_dependence(outputs(layers, some).cpu()).deviations

    def _optimise(
        self, layers: list[Step], source_model: Prior | SourceModel, rows: Rows, trial: Trial
    ) -> bool:
        """Fit these parts to `rows`, and say whether the loss settled."""
        final = trial.scope == "final"
        width = settings.FINAL_WIDTH if final else settings.WIDTH
        rows = rows.broken(min(settings.LEAST_SEGMENTS, len(rows) // settings.WINDOW))
        loss = Likelihood(layers, source_model, rows, self.ranks, width)
        most = settings.WHOLE_DEEP if len(layers) > 1 else settings.WHOLE_LINEAR
        fisher = curvature.suited(loss, most, bool(layers) and self._predicts)
        tolerance = (settings.FINAL_TOLERANCE if final else settings.TOLERANCE) * self.work.sources
        theta, settled = minimise(
            loss,
            loss.start,
            self.ranks,
            trial.steps,
            tolerance,
            fisher,
            loss.move,
        )
        loss.assign(theta)
        return settled

    def _scored(self, trial: Trial, rows: Rows, settled: bool, complete: bool) -> Fit:
        density = self.work
        final = trial.scope == "final"
        fit = _describe(density) | {"settled": settled, "complete": complete}
        trained = _log_likelihoods(density, self.train).cpu()
        fit["trained"] = float(trained.mean())
        fit["fitted"] = by_stretch(trained)
        fit["parameters_per_row"] = sum(p.numel() for p in density.parameters()) / len(self.train)
        if len(held_out := self.rows["test"] if final else self.val):
            fit["held_out"] = by_stretch(_log_likelihoods(density, held_out).cpu())
        if (self.max_depth or self.in_order) and not final:
            self._measure_dependence(fit)
        if trial.annealing:
            fit["left"] = self._dependence_left()
            fit["start"] = trial.move is not None
        fit["sample"] = outputs(density.layers, self.train.thinned(settings.SAMPLE_ROWS)).cpu()
        if trial.origin is not None:
            fit["promise"] = fit["trained"] - trial.origin["trained"]
        if trial.origin is not None and trial.scope == "probe" and not complete:
            own = _log_likelihoods(density, rows).mean()
            _restore(density, trial.origin, rows.x)
            own_gain = float(own - _log_likelihoods(density, rows).mean())
            fit["promise"] += settings.OVERFIT_SHARE * (own_gain - fit["promise"])
        return fit

    @property
    def in_order(self) -> bool:
        """Whether the rows show an order, or any candidate so far has used one."""
        used = any(fit["dependence"] for fit in self.progress["fits"])
        return self.ordered or self.work.looks_back or used

    def _measure_dependence(self, fit: Fit) -> None:
        density = self.work
        steps = density.dynamics_steps
        some = moves.sample(density, self.train, settings.START_ROWS)
        fit["shared"] = shared_size(outputs([*density.layers, *steps], some).cpu())
        if self.in_order or self.choices.labels:
            # Sources may depend on each other through their label.
            layers = [*density.layers, *(step for step in steps if isinstance(step, Labels))]
            some = self.neighbours
            fit["dependence"], fit["chance"] = lagged_dependence(
                outputs(layers, some).cpu(), some.cpu()
            )


def _readied(rows: dict[str, Rows], in_order: bool) -> tuple[dict[str, Rows], bool]:
    """The rows as the optimiser takes them, and whether they have rare events."""
    return ready_for_events(without_ties(with_noise_floor(rows) if in_order else rows))


def _with_bursts_gathered(density: Density, rows: Rows) -> Tensor:
    """The weight `[W | b]` of a linear model's last layer, after `bursts.gathering`."""
    weight = density.dense_network.dense[-1].weight.cpu().double()
    some = rows.thinned(settings.BURST_VALUES // density.sources, settings.BURST_WINDOW)
    sources = outputs(density.layers, some).cpu().double()
    change = bursts.gathering(sources.numpy(), weight[:, :-1].inverse().numpy())
    if change is not None:
        median = sources.median(0).values
        matrix = torch.from_numpy(change)
        weight = matrix @ weight
        weight[:, -1] += median - matrix @ median
    return weight


def _describe(density: Density) -> Fit:
    weights = {name: value.cpu().clone() for name, value in density.state_dict().items()}
    return unscored(dict(density.layout), weights, density.sources)


def _restore(density: Density, fit: Fit, like: Tensor) -> None:
    if density.layout != fit["layout"]:
        density.rebuild(**fit["layout"])
    density.to(like).load_state_dict(fit["weights"])


def _log_likelihoods(density: Density, rows: Rows) -> Tensor:
    found = log_likelihoods(density.layers, density.source_model, rows)
    return found - density.source_normaliser
