"""The flow that is regularised towards an orthogonal coordinate transform."""

import numpy as np
import torch
from torch import Tensor

from nica_lightning._support.errors import require, warn
from nica_lightning.fitted.oct import FittedOCTFlow
from nica_lightning.flow.contrast import jacobian, with_jacobian
from nica_lightning.flow.networks.residual import rows_at_once
from nica_lightning.layers.rows import Rows
from nica_lightning.metrics.geometric import AmariDistance, ForwardKL, L1Error, OCTContrast
from nica_lightning.models.flow import Flow
from nica_lightning.observations import Data, probe_rows
from nica_lightning.search.base import Solver
from nica_lightning.search.penalised import PenalisedSolver, Schedule
from nica_lightning.search.ranks import Ranks
from nica_lightning.search.surfaces.preparation import count_for_share

_MOST_SOURCES, _UNLIKE_SCALES = 200, 100.0


class OCTFlow(FittedOCTFlow, Flow):
    """A flow fitted by likelihood plus `oct_weight` times the contrast C_OCT of its mixing.

    Angles are those of the data's own units, so the columns are only ever scaled alike.

    >>> OCTFlow(oct_weight=2.0, steps=200).hparams["oct_weight"]
    2.0

    Args:
        oct_weight: The weight λ of the contrast. The default is 10, or 0 for the networks that
            are a function class of their own: `linear`, `conformal` and `volume_preserving`.
        prior: A registered prior; `auto` means `learned`.
        activation: A registered invertible activation, for the `dense` network.
        network: `residual`, `dense`, `autoregressive`, or one of the three above.
        n_components: The number of sources. The default is one for each column; with fewer, the
            rest is modelled as Gaussian noise.
        max_depth: A limit on the network's default depth; 0 gives a linear model.
        depth: The number of nonlinear layers, if not the network's default.
        ramp: The share of the steps over which the weight rises to λ. A continued fit has the
            whole weight from its first step.
        steps: The number of Adam's steps, each on `--data.batch_size` rows.
        lr: Adam's highest learning rate.
        standardize: Centre the columns, and scale them all by one factor.
    """

    def setup(self, stage: str) -> None:
        super().setup(stage)
        # Every rank validates on every row, so there is nothing to gather.
        self.c_oct = OCTContrast(sync_on_compute=False)
        self.amari = AmariDistance(sync_on_compute=False)
        self.kl = ForwardKL(sync_on_compute=False)
        self.l1 = L1Error(align=True, sync_on_compute=False)

    def prepare(self, data: Data) -> None:
        shape = data.observations.values.shape
        wanted = self.n_components
        if len(shape) == 2 and isinstance(wanted, float):
            wanted = count_for_share(data, wanted)
        require(
            len(shape) != 2 or int(wanted or shape[1]) <= _MOST_SOURCES,
            f"An OCT flow fits at most {_MOST_SOURCES} sources, since each row has a Jacobian. "
            "Ask for fewer with --model.n_components.",
        )
        super().prepare(data)
        rows = probe_rows(data)
        deviations = ((rows - rows[0]) / np.ptp(rows, axis=0).max()).std(0)  # No square overflows.
        ratio = deviations.max() / deviations[deviations > 1e-12 * deviations.max()].min()
        if ratio > _UNLIKE_SCALES and (self.oct_weight or self.network == "conformal"):
            warn(
                f"The columns' deviations differ by a factor of {ratio:,.0f}, and this model "
                "measures angles in their own units. If those differ, convert them first."
            )

    def solver_name(self) -> str:
        return "adam"

    def make_solver(self, rows: dict[str, Rows], ranks: Ranks, seed: int) -> Solver:
        # The contrast of a conformal network is zero whatever its weights.
        weight = 0.0 if self.network == "conformal" else self.oct_weight
        ramp = 0.0 if self.continued else self.ramp
        schedule = Schedule(weight, ramp, self.steps, self.lr, self.training_data.batch_size)
        return PenalisedSolver(self.density, rows, ranks, seed, self.continued, schedule)

    @torch.no_grad()
    def evaluate(self, stage: str, batch: dict[str, Tensor]) -> None:
        """Also log `c_oct` and, as far as the truth is known, `l1`, `amari` and `kl`."""
        super().evaluate(stage, batch)
        x = batch["x"]
        size = rows_at_once(batch["x"].shape[1])
        for part in self.density.reduced(self.scaled(x)).split(size):
            self.c_oct.update(with_jacobian(self.density.network, part)[2])
        names = ["c_oct"]
        if "s" in batch:
            self.l1.update(self.encode(x), batch["s"])
            names.append("l1")
        truth = getattr(self.trainer.datamodule, "truth", None)  # type: ignore[attr-defined]
        if truth is not None and self.density.sources == x.shape[1]:
            for part, sources in zip(x.split(size), batch["s"].split(size), strict=True):
                mixing_jacobian, log_prob = truth(sources)
                self.amari.update(jacobian(self.encode, part), mixing_jacobian)
                self.kl.update(self.log_prob(part), log_prob)
            names += ["amari", "kl"]
        for name in names:
            self.log(f"{stage}_{name}", getattr(self, name), batch_size=len(x))
