"""The normalising flow."""

from functools import partial
from typing import Any

import torch
from lightning_utilities import apply_to_collection
from torch import Tensor

from nica_lightning import registry
from nica_lightning._support.errors import require, warn
from nica_lightning._support.randomness import drawing, generator
from nica_lightning.fitted.flow import FittedFlow
from nica_lightning.flow.kept import Kept
from nica_lightning.flow.surfaces.plane import Plane
from nica_lightning.flow.surfaces.projection import Projection
from nica_lightning.layers.checking import check
from nica_lightning.layers.rows import Rows
from nica_lightning.models import gaps
from nica_lightning.models.base import Model
from nica_lightning.models.calibration import calibrate
from nica_lightning.models.examination import examine_flow
from nica_lightning.models.finishing import finishing_rounds, score_test_rows
from nica_lightning.models.rows import follow, scaled_parts, some_rows
from nica_lightning.observations import Data, thinned
from nica_lightning.search.base import Solver
from nica_lightning.search.choice import Choices
from nica_lightning.search.fisher import FisherSolver
from nica_lightning.search.ranks import Ranks
from nica_lightning.search.surfaces import preparation
from nica_lightning.search.surfaces.solver import SurfaceSolver

_LOGGED_ROWS = 2048  # For `train_loss` after a solver's round, which should cost less than it.


class Flow(FittedFlow, Model):
    """An invertible network that is fitted by maximum likelihood.

    It is an ordinary LightningModule, whose `forward` gives the sources:

    >>> from lightning import Trainer
    >>> x = torch.randn(500, 2) ** 3 @ torch.tensor([[2.0, 1.0], [-1.0, 2.0]])
    >>> flow = Flow(max_depth=0)
    >>> trainer = Trainer(accelerator="cpu", barebones=True, max_epochs=100)
    >>> trainer.fit(flow, torch.utils.data.DataLoader(x, batch_size=100))
    >>> flow(x).shape
    torch.Size([500, 2])

    Args:
        prior: A registered prior, or `auto` to choose one by held-out likelihood.
        activation: A registered invertible activation.
        network: The function class, such as `dense` or `linear`.
        n_components: The number of sources. The default is one for each column. With fewer, the
            rows are taken to lie near a plane or a curved surface, and the rest is noise. `auto`
            chooses the number by held-out likelihood, and a share such as 0.99 by the variance.
        max_depth: The most nonlinear blocks that a fit may use; 0 gives a linear model.
        solver: `fisher` chooses depth and prior and stops by itself; it needs the learned
            activation in a dense or linear network. `adam` trains a network of fixed depth on
            minibatches. `auto` takes the first where it applies.
        depth: The number of nonlinear layers of a network of fixed depth.
        lr: Adam's learning rate.
        plateau: Lower Adam's learning rate when the training loss stalls.
        standardize: Centre and scale the columns first.
        dynamics: `auto` lets the fisher solver use the order of the rows if it helps, and `none`
            does not. The default is `auto`, unless a prior is named. The name of a plug-in
            gives the sources its dynamics.
        layer: A plug-in's layer, which the fisher solver tries as a block beside its own.
    """

    widens = True
    """Whether the wider search may follow the greedy one."""
    solver: Solver | None = None
    _saved: dict[str, Any] | None = None
    _redrawn: Tensor | None = None
    _is_pilot = False
    """The search is on a Gaussian's draws. If it finds a curve, it is repeated on that one's."""

    @property  # type: ignore[misc]
    def automatic_optimization(self) -> bool:
        return not self.by_solver

    takes_optimizer = automatic_optimization

    @property
    def monitor(self) -> str | None:  # type: ignore[override]
        return None if self.by_solver else "val_loss"

    @property
    def epochs(self) -> int:  # type: ignore[override]
        return -1 if self.by_solver else 500

    def solver_name(self) -> str:
        return "fisher" if self.by_solver else super().solver_name()

    def make_solver(self, rows: dict[str, Rows], ranks: Ranks, seed: int) -> Solver:
        """The solver for `self.density` on these scaled rows."""
        time = self.dynamics == "auto" or (self.dynamics is None and self.prior == "auto")
        labels = 1 + max(int(part.label.max()) for part in rows.values() if len(part))
        named = None if self.dynamics in ("auto", "none") else self.dynamics
        labels = labels if labels > 1 else 0
        roomy = self.widens and not self._is_pilot
        choices = Choices(self.prior, time, labels, named, self.layer, roomy=roomy)
        most = 0 if self.network == "linear" else self.max_depth
        common = (self.density, rows, ranks, seed, self.continued, choices, most)
        counting = self.n_components == "auto" and not self.continued
        if self.surface is None and not counting:
            return FisherSolver(*common)
        return SurfaceSolver(self.surface, *common, counting, isinstance(self.scaling, Projection))

    def prepare(self, data: Data) -> None:
        values = data.filled.values
        require(values.ndim == 2, "A flow needs a table. For images use --config images.yaml.")
        mode = "none" if not self.standardize else "alike" if self.keeps_geometry else "each"
        scaling, sources, evidence = preparation.prepare(
            data, self.n_components, mode, self.searches
        )
        kept = len(scaling.scale)
        projected = isinstance(scaling, Projection)
        structure = {"shape": [values.shape[1]], "kept": kept, "sources": sources}
        if self.searches and (sources < kept or projected):
            structure["surface"] = Plane(kept, sources).layout
        layout = {"prior": "laplace" if self.prior == "auto" else self.prior, "depth": self.depth}
        self.build(structure | layout)
        self.scaling = scaling
        self.evidence = evidence
        self.density.network.randomise()
        for kind, spec in (("layers", self.layer), ("dynamics", self.dynamics)):
            if spec not in (None, "auto", "none"):
                check(registry.build(kind, spec), sources)
        if self.density.reduction is not None:
            self.density.reduction.fit(scaling(some_rows(data, data.rows["train"])))

    def finish(self, data: Data) -> None:
        # Training is quicker in float32; in float64 a round trip is exact to the eye.
        self.double()
        if self.solver is not None and not self.solver.finished:
            self.findings["cut_short"] = True
            warn(
                f"Training was stopped before the solver had finished ({self.solver.activity}), so "
                "this is an early candidate. Lift the --trainer limit, or resume the run."
            )
        if "spare_sources" in self.findings:
            warn(
                f"Fewer than {self.density.sources} sources explain these rows as well, so some "
                "repeat others. The rest will be better with a lower n_components, or with auto."
            )
        super().finish(data)
        if not self.held_out:
            score_test_rows(self, gaps.judged(self, data))
        gaps.learn_to_fill(self, data)
        calibrate(self, data)

    def examine(self, data: Data) -> None:
        if "adequate" not in self.findings:  # A solver's model is examined before its last rows.
            self.findings |= examine_flow(self, gaps.judged(self, data))

    def release(self) -> None:
        super().release()
        self.solver = None
        self._redrawn = None
        self._is_pilot = False

    def solve(self, data: Data, start: FittedFlow | None = None) -> None:
        """Run the solver to its end on the CPU, without a Trainer. It continues `start`."""
        with drawing():
            if start is None:
                self.prepare(data)
            else:
                self.restore(start.structure(), start.state_dict())
        self.built = True
        self.continued = start is not None
        self._unsettle()
        if self.continued:
            follow(self, data)
        solver = self.make_solver(scaled_parts(self, data), Ranks(), generator().initial_seed())
        while not solver.finished:
            self._advance(solver, data)
        self.double()

    # Training

    def setup(self, stage: str) -> None:
        super().setup(stage)
        require(
            self.trainer.precision in ("32-true", "64-true"),
            f"A flow needs 32 or 64 bits, not --trainer.precision {self.trainer.precision}.",
        )
        if stage == "fit":
            columns, fitted = (
                self.training_data.filled.values.shape[1],
                len(self.scaling.shift),
            )
            require(
                columns == fitted,
                f"This flow was fitted to {fitted} columns, and these rows have {columns}. "
                "Make a new one.",
            )
            self._saved = None
            self._unsettle()
            if self.continued:  # A resumed run's weights are loaded after this.
                follow(self, self.training_data)
            if self.by_solver:
                self.trainer.limit_train_batches = 1  # The solver holds the rows itself.

    def _unsettle(self) -> None:
        """Forget the figures of weights that are about to change, and train in float32."""
        self.density.float()
        self.findings = {}
        self.held_out = []

    def on_load_checkpoint(self, contents: dict[str, Any]) -> None:
        super().on_load_checkpoint(contents)
        self._saved = contents
        if self.trainer.state.fn == "fit" and not self._had_finished(contents):
            self._unsettle()

    def _had_finished(self, saved: dict[str, Any]) -> bool:
        found = saved["nica"]["structure"].get("findings", {})
        ordered = len(saved["state_dict"]["order"]) > 0
        tested = "test_log_likelihood" in found or saved.get("solved", False)
        return self.by_solver and ordered and tested and "cut_short" not in found

    def on_save_checkpoint(self, contents: dict[str, Any]) -> None:
        super().on_save_checkpoint(contents)
        if self.solver is not None:
            contents |= {"solved": self.solver.finished, "redrawn": self._redrawn}
            if not contents["nica"]["unsaved"]:  # Its candidates hold the parts that they use.
                progress = self.solver.progress
                contents["solver"] = apply_to_collection(progress, registry.Part, registry.plain)

    def on_train_start(self) -> None:
        saved = self._saved
        self._saved = None
        if saved and self._had_finished(saved):
            self.trainer.should_stop = True
            return
        self.kept = Kept()
        if not self.by_solver:
            return
        self._redrawn = saved.get("redrawn") if saved else None
        solver = self._start_solver()
        if saved and "solver" in saved:
            solver.resume(saved["solver"])
            self.trainer.should_stop |= solver.finished

    def _start_solver(self) -> Solver:
        ranks = Ranks(self.global_rank, self.trainer.world_size)
        seed = ranks.decide(generator().initial_seed)
        data = self.training_data
        fresh = self.searches and not self.continued and self._redrawn is None
        self._is_pilot = fresh and gaps.are_many(data)
        rows = scaled_parts(self, gaps.with_cells(data, self._redrawn))
        self.solver = self.make_solver(rows, ranks, seed)
        return self.solver

    def configure_optimizers(self) -> Any:
        if self.by_solver:
            return None
        learned = [p for p in self.density.parameters() if p.requires_grad]
        adam = partial(torch.optim.Adam, lr=self.lr, fused=True)
        optimizer = (self.make_optimizer or adam)(learned)
        if self.make_scheduler is not None:
            return self.scheduled(optimizer)
        if not self.plateau:
            return optimizer
        scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5)
        return [optimizer], [{"scheduler": scheduler, "monitor": "train_loss"}]

    @property
    def activity(self) -> str | None:
        return self.solver.activity if self.solver else None

    def on_train_epoch_start(self) -> None:
        self._loss_sum = torch.zeros((), device=self.device)
        self._steps = 0

    def training_step(self, batch: dict[str, Tensor], batch_idx: int) -> Tensor | None:
        if self.by_solver:
            if self.solver is not None and not self.solver.finished:
                self._advance(self.solver, self.training_data)
            # Lightning counts steps through its stand-in for an optimiser, which does nothing else.
            self.optimizers().step()  # type: ignore[union-attr]
            if self.solver is None or self.solver.finished:
                self.trainer.should_stop = True
                self._conclude_once()
            return None
        loss = -self.log_prob(batch["x"]).mean() * batch["weight"]
        # One `self.log` costs as much as the step itself, so the epoch's mean is kept by hand.
        self._loss_sum, self._steps = self._loss_sum + loss.detach(), self._steps + 1
        return loss

    def _advance(self, solver: Solver, data: Data) -> None:
        solver.advance()
        self._take_parts(solver)
        self.findings = solver.findings()
        if not solver.finished:
            return
        # All in the same round, so that no checkpoint lies between.
        if self._is_pilot and self.depth_in_use:
            self._redrawn = gaps.redrawn_cells(self, data)
            self._start_solver()
            return
        judged = gaps.judged(self, data)
        score_test_rows(self, judged)
        self.findings |= examine_flow(self, judged)
        for _ in finishing_rounds(self, solver, data) if data.lends_test_rows else ():
            self._take_parts(solver)

    def _take_parts(self, solver: Solver) -> None:
        if isinstance(solver, SurfaceSolver):
            self.surface = solver.surface
            self.density = solver.density

    def on_train_epoch_end(self) -> None:
        if self.by_solver:
            data = self.training_data
            rows = thinned(data.rows["train"], min(_LOGGED_ROWS, self.chunk_rows))
            with torch.no_grad():
                x = torch.tensor(data.filled.values[rows], device=self.device)
                loss = -self.log_prob(x, quick=True).mean()
            self.log("depth", float(self.depth_in_use), sync_dist=True)
        else:
            loss = self._loss_sum / max(self._steps, 1)
        self.log("train_loss", loss, sync_dist=True)

    def evaluate(self, stage: str, batch: dict[str, Tensor]) -> None:
        """Log `{stage}_loss`, the negative log-likelihood of a row, and the other figures."""
        x = batch["x"]
        quick = self.solver is not None
        loss = self.shared(lambda x: {"loss": -self.log_prob(x, quick=quick)}, batch, x)["loss"]
        self.log(f"{stage}_loss", loss.mean(), batch_size=len(x))
        if "s" in batch:
            self.log_mcc(stage, self.encode(x), batch)

    def validation_step(self, batch: dict[str, Tensor], batch_idx: int) -> None:
        self.evaluate("val", batch)

    def test_step(self, batch: dict[str, Tensor], batch_idx: int) -> None:
        self.evaluate("test", batch)
