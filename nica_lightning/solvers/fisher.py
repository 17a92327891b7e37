"""The default solver: runs the search's trials by Fisher-preconditioned L-BFGS."""

import copy
from typing import Any

import torch
from torch import Tensor

from nica_lightning.networks.density import Density
from nica_lightning.observations import thinned
from nica_lightning.registry import Spec
from nica_lightning.solvers.base import Solver
from nica_lightning.solvers.lbfgs import minimise
from nica_lightning.solvers.likelihood import Likelihood
from nica_lightning.solvers.ranks import Ranks
from nica_lightning.solvers.search import Fit, Search, Trial, depth_of, gain
from nica_lightning.solvers.ties import without_ties

_FEWEST_ROWS = 100
"""With fewer training rows, held-out likelihood is too noisy to choose a model by."""

_SEARCH_ROWS, _START_ROWS, _SCORING_ROWS = 40_000, 20_000, 8192
_STRETCHES = 30
_WIDTH, _FINAL_WIDTH = 0.2, 0.08
_TOLERANCE = 2e-4
"""Five steps that gain less than this many nats for each source end a trial."""


class FisherSolver(Solver):
    """Chooses a dense flow's depth, and its prior if that is `auto`. One round is one trial."""

    def __init__(
        self,
        density: Density,
        rows: dict[str, Tensor],
        ranks: Ranks,
        continued: bool,
        prior: Spec,
        max_depth: int,
    ) -> None:
        if len(thinned(rows["train"], 10 * _FEWEST_ROWS).unique(dim=0)) < _FEWEST_ROWS:
            max_depth = 0  # A few points, however often repeated, cannot show a curve.
        else:
            rows = without_ties(rows)
        super().__init__(density, rows, ranks, continued)
        self.prior, self.max_depth = prior, max_depth
        train, val = rows["train"], rows["val"]
        self.small = len(train) < _FEWEST_ROWS
        if len(val) == 0 and not self.small:
            train, val = train.tensor_split([len(train) * 85 // 100])
        self.train, self.val = train, val
        self.load_state_dict(
            {
                "seed": ranks.decide(torch.initial_seed) % 2**62,
                "earlier": _describe(density) if continued else None,
                "fits": [],
            }
        )

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.progress, self.search = state_dict, Search(self.prior, self.max_depth)
        if state_dict["earlier"] is not None:
            self.plan = self.search.continued(state_dict["earlier"])
        else:
            self.plan = self.search.small() if self.small else self.search.fresh()
        self.trial: Trial | None = next(self.plan)
        for fit in state_dict["fits"]:
            self._tell(fit)

    @property
    def finished(self) -> bool:
        return self.trial is None

    @property
    def activity(self) -> str:
        return self.trial.activity if self.trial else "done"

    @torch.no_grad()
    def advance(self) -> None:
        assert self.trial is not None
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.progress["seed"] + len(self.progress["fits"]))
            fit = self._run(self.trial)
            self.progress["fits"].append(fit)
            self._tell(fit)
            _restore(self.density, self.search.leader or fit, self.train)

    def findings(self) -> dict[str, Any]:
        leader, baseline = self.search.leader, self.search.baseline
        if not (self.finished and leader and baseline and len(leader["held_out"]) > 1):
            return {}
        mean, error = gain(leader, baseline)
        return {
            "gain_over_linear": mean,
            "gain_over_linear_se": error,
            "nonlinearity_helped": depth_of(leader) > 0 and mean > 2 * error,
        }

    def _tell(self, fit: Fit) -> None:
        try:
            self.trial = self.plan.send(fit)
        except StopIteration:
            self.trial = None

    def _run(self, trial: Trial) -> Fit:
        density = copy.deepcopy(self.density)
        _restore(density, self.ranks.decide(lambda: self._start(trial)), self.train)
        if trial.final:
            rows, held_out = torch.cat([self.train, self.val]), self.rows["test"]
        else:
            rows, held_out = thinned(self.train, _SEARCH_ROWS), thinned(self.val, _SEARCH_ROWS)
        loss = Likelihood(density, rows, self.ranks, _FINAL_WIDTH if trial.final else _WIDTH)
        tolerance = _TOLERANCE * density.sources / (4 if trial.final else 1)
        theta = loss.theta()
        theta, settled = minimise(
            loss, theta, self.ranks, trial.steps, tolerance, loss.curvature, loss.refresh
        )
        loss.assign(theta)

        def scored() -> Fit:
            fit = _describe(density)
            fit["settled"] = settled
            fit["trained"] = float(_log_prob(density, thinned(rows, _SEARCH_ROWS)).mean())
            if len(held_out):
                stretches = _log_prob(density, held_out).tensor_split(
                    min(_STRETCHES, len(held_out))
                )
                fit["held_out"] = [float(stretch.mean()) for stretch in stretches]
            return fit

        return self.ranks.decide(scored)

    def _start(self, trial: Trial) -> Fit:
        density, x = copy.deepcopy(self.density), thinned(self.train, _START_ROWS).cpu()
        if trial.origin is not None:
            _restore(density, trial.origin, x)
        if trial.start is not None:
            trial.start(density, x)
        return _describe(density)


def _describe(density: Density) -> Fit:
    weights = {name: value.cpu().clone() for name, value in density.state_dict().items()}
    return Fit(layout=dict(density.layout), weights=weights, held_out=[], trained=0, settled=False)


def _restore(density: Density, fit: Fit, like: Tensor) -> None:
    density.rebuild(**fit["layout"])
    density.to(like).load_state_dict(fit["weights"])


def _log_prob(density: Density, rows: Tensor) -> Tensor:
    chunks = [density.log_prob(chunk) for chunk in rows.split(_SCORING_ROWS)]
    return torch.cat(chunks).double().nan_to_num(-1e30, neginf=-1e30)
