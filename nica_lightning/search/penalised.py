"""Likelihood plus a weight times C_OCT, by Adam from a searched start."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nica_lightning._support.errors import require
from nica_lightning.flow.contrast import oct_contrast, with_jacobian
from nica_lightning.flow.density import Density
from nica_lightning.flow.networks.residual import rows_at_once
from nica_lightning.layers.rows import Rows
from nica_lightning.observations import thinned
from nica_lightning.search.base import Solver
from nica_lightning.search.moebius import start
from nica_lightning.search.ranks import Ranks

_ROUND_STEPS = 100  # Between two validations and checkpoints.
_SCORED_ROWS = 4096  # Enough to rank rounds; each row costs a Jacobian.
_SPIKE_NATS = 100.0  # The most that a row counts above the median, or one would choose the round.
_FIRST_WEIGHT = 0.05  # Of λ. The whole of it from the first step would pin the start.
_WARM_UP, _DECAY = 0.04, 2 / 3  # The shares of the steps in which Adam's rate rises, and falls.
_FINISHING_RATE = 0.05  # Of the highest: about that of the last round, whose result must last.
_LONGEST_GRADIENT = 5.0  # A row near a pole must not throw the weights away.


@dataclass(frozen=True)
class Schedule:
    """The weight of the penalty and Adam's learning rate at each of `steps` steps."""

    weight: float
    ramp: float
    steps: int
    lr: float
    batch_size: int

    def weight_at(self, step: int) -> float:
        """Rises geometrically from a twentieth of `weight`, over the share `ramp` of the steps."""
        left = max(1 - step / (self.ramp * self.steps), 0) if self.ramp else 0
        return self.weight * _FIRST_WEIGHT**left

    def lr_at(self, step: int) -> float:
        """Rises briefly, holds, and falls linearly to zero."""
        rising = (step + 1) / _WARM_UP
        falling = (self.steps - step) / _DECAY
        return self.lr * min(1.0, rising / self.steps, falling / self.steps)


def penalised_loss(density: Density, x: Tensor, weight: float) -> Tensor:
    """`-log p + weight · C_OCT`, `(n,)`, at the network's inputs `x`.

    What a density does before its network keeps angles, and what it does after acts on each
    source alone, so the network's contrast is the whole flow's.
    """
    if weight:
        u, logdet, jacobian = with_jacobian(density.network, x)
        loss = weight * oct_contrast(jacobian, logdet) - logdet
    else:
        u, logdet = density.network(x)
        loss = -logdet
    s, log_slope = density.prior.to_support(u)
    return loss - (density.prior.log_prob(s) + log_slope).sum(-1)


class PenalisedSolver(Solver):
    """Each round is a hundred steps of Adam. The first is run from each start, and one goes on.

    The number of steps does not depend on the number of rows. The result is the round with the
    lowest penalised loss on the validation rows, or on training rows if there are none.
    """

    def __init__(
        self,
        density: Density,
        rows: dict[str, Rows],
        ranks: Ranks,
        seed: int,
        continued: bool,
        schedule: Schedule,
    ) -> None:
        super().__init__(density, rows, ranks)
        self.schedule = schedule
        scored = rows["val"] if len(rows["val"]) else rows["train"]
        self.scored = density.reduced(thinned(scored.x, _SCORED_ROWS))
        self.progress = {
            "started": continued or not density.network.starts,
            "step": 0,
            "seed": seed,
            "best_loss": math.inf,
        }

    @property
    def finished(self) -> bool:
        return self.progress["step"] >= self.schedule.steps

    @property
    def activity(self) -> str:
        if not self.progress["started"]:
            return "comparing starts"
        return f"step {self.progress['step']} of {self.schedule.steps}"

    def findings(self) -> dict[str, Any]:
        return {"oct_weight": self.schedule.weight, "best_step": self.progress.get("best_step", 0)}

    def advance(self) -> None:
        progress = self.progress
        if progress["started"]:
            self._descend(self.schedule, self.rows["train"].x, self.progress)
            self._keep_if_best()
        else:
            self._race()
        if self.finished:
            require(
                "best" in progress,
                "The fit never reached a finite loss. Lower --model.lr, or remove extreme rows.",
            )
            self.density.load_state_dict(progress["best"])

    def finish(self) -> None:
        """One more round, at a low rate that falls to zero, if any rows were held out."""
        if len(self.rows["val"]) or len(self.rows["test"]):
            rows = Rows.joined(list(self.rows.values())).x
            if self.density.reduction is not None:
                self.density.reduction.follow(rows)
            rate = _FINISHING_RATE * self.schedule.lr
            schedule = replace(self.schedule, ramp=0.0, steps=_ROUND_STEPS, lr=rate)
            self._descend(schedule, rows, {"seed": self.progress["seed"], "step": 0})

    def _race(self) -> None:
        ends = []
        for weights in self.ranks.decide(self._starts):
            self.density.load_state_dict(weights)
            self.progress["step"] = 0
            self._keep_if_best()
            self._descend(self.schedule, self.rows["train"].x, self.progress)
            ends.append((self._keep_if_best(), self._weights(), self.progress.pop("adam")))
        _, weights, adam = min(ends, key=lambda end: end[0])
        self.density.load_state_dict(weights)
        self.progress.update(started=True, adam=adam)

    def _starts(self) -> list[dict[str, Tensor]]:
        x = self.density.reduced(self.rows["train"].x)
        new = self._weights()
        starts = []
        rng = np.random.default_rng([self.progress["seed"], 0])
        for kind in self.density.network.starts:
            self.density.load_state_dict(new)
            start(self.density, x, self.schedule.weight, kind == "moebius", rng)
            starts.append(self._weights())
        return starts

    def _keep_if_best(self) -> float:
        """Score the present weights, and return their loss."""
        loss = self.ranks.decide(self._score)
        progress = self.progress
        if loss < progress["best_loss"]:
            progress.update(best_loss=loss, best_step=progress["step"], best=self._weights())
        return loss

    def _weights(self) -> dict[str, Tensor]:
        return {name: value.cpu().clone() for name, value in self.density.state_dict().items()}

    @torch.no_grad()
    def _score(self) -> float:
        parts = self.scored.split(rows_at_once(self.density.sources))
        losses = [penalised_loss(self.density, part, self.schedule.weight) for part in parts]
        loss = torch.cat(losses).nan_to_num(math.inf, math.inf, math.inf)
        return float(loss.clamp_max(loss.median() + _SPIKE_NATS).mean())

    def _descend(self, schedule: Schedule, train: Tensor, progress: dict[str, Any]) -> None:
        rng = np.random.default_rng([progress["seed"], 1, progress["step"]])
        learned = [p for p in self.density.parameters() if p.requires_grad]
        adam = torch.optim.Adam(learned, betas=(0.9, 0.99), fused=True)
        if "adam" in progress:
            adam.load_state_dict(progress["adam"])
        steps = range(progress["step"], min(progress["step"] + _ROUND_STEPS, schedule.steps))
        size = min(schedule.batch_size, len(train))
        for step in steps:
            batch = self.density.reduced(train[rng.choice(len(train), size, replace=False)])
            gradient = self._gradient(learned, batch, schedule.weight_at(step))
            length = float(gradient.norm())
            if not math.isfinite(length):  # A row at a pole, say. The next batch will differ.
                continue
            gradient *= _LONGEST_GRADIENT / max(length, _LONGEST_GRADIENT)
            for p, part in zip(learned, gradient.split([p.numel() for p in learned]), strict=True):
                p.grad = part.view_as(p)
            adam.param_groups[0]["lr"] = schedule.lr_at(step)
            adam.step()
        adam.zero_grad()
        progress.update(step=steps.stop, adam=adam.state_dict())

    def _gradient(self, learned: list[torch.nn.Parameter], batch: Tensor, weight: float) -> Tensor:
        """Of the batch's mean loss, flat. Each rank does its share, in parts of bounded size."""
        total = batch.new_zeros(sum(p.numel() for p in learned))
        share = batch.tensor_split(self.ranks.size)[self.ranks.rank]
        for part in share.split(rows_at_once(self.density.sources)):
            loss = penalised_loss(self.density, part, weight).sum() / len(batch)
            gradients = torch.autograd.grad(loss, learned, materialize_grads=True)
            total += torch.cat([gradient.flatten() for gradient in gradients])
        return self.ranks.sum(total)
