"""The normalising flow."""

from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from nica_lightning import registry
from nica_lightning._support.errors import NicaError, require, warn
from nica_lightning._support.randomness import generator
from nica_lightning.activations.learned import LearnedMap
from nica_lightning.flow.density import Density
from nica_lightning.flow.networks import flow_network
from nica_lightning.flow.networks.dense import flow_activation
from nica_lightning.flow.scaling import Scaling
from nica_lightning.flow.surfaces.base import KINDS, Surface
from nica_lightning.flow.surfaces.kinds import build_surface
from nica_lightning.flow.surfaces.plane import Plane
from nica_lightning.flow.surfaces.projection import Projection
from nica_lightning.flow.theory import Theory
from nica_lightning.layers.rows import Rows
from nica_lightning.models.base import Model
from nica_lightning.observations import Data, thinned, usable
from nica_lightning.registry import Spec
from nica_lightning.search.base import Solver
from nica_lightning.search.choice import Choices
from nica_lightning.search.fisher import FisherSolver
from nica_lightning.search.ranks import Ranks
from nica_lightning.search.stretches import by_stretch
from nica_lightning.search.surfaces import preparation
from nica_lightning.search.surfaces.solver import SurfaceSolver

_MOST_DRAWS_PER_SAMPLE = 1000
_LOGGED_ROWS = 2048  # For `train_loss` after a solver's round, which should cost less than it.
_CHUNK_VALUES = 16_000_000  # Outside training, a wide table goes through in fewer rows at once.
_NEED_FISHER = (
    "need the default flow: the learned activation, a dense or linear network and no fixed depth."
)


class Flow(Model):
    """An invertible network that is fitted by maximum likelihood.

    Args:
        prior: A registered prior, or `auto` to choose one by held-out likelihood.
        activation: A registered invertible activation.
        network: The function class, such as `dense` or `linear`.
        n_components: The number of sources. The default is one for each column. With fewer, the
            rows are taken to lie near a plane or a curved surface, and the rest is noise. `auto`
            chooses the number by held-out likelihood.
        max_depth: The most nonlinear blocks that a fit may use; 0 gives a linear model.
        solver: `fisher` chooses depth and prior and stops by itself; it needs the learned
            activation in a dense or linear network. `adam` trains a network of fixed depth on
            minibatches. `auto` takes the first where it applies.
        depth: The number of nonlinear layers of a network of fixed depth.
        lr: Adam's learning rate.
        plateau: Lower Adam's learning rate when the training loss stalls.
        standardize: Centre and scale the columns first.
        dynamics: `auto` lets the fisher solver use the order of the rows if it helps, and `none`
            does not. The default is `auto`, unless a prior is named.
    """

    scaling: Scaling
    surface: Surface | None
    density: Density
    evidence: list[dict[str, Any]]
    held_out: list[float]
    """The test rows' mean log-likelihood by stretch, from before the model was fitted to them."""
    _saved: dict[str, Any] | None
    dynamics: str | None = None  # For pickles of format 1.

    def __init__(
        self,
        prior: Spec = "auto",
        activation: Spec = "learned",
        network: str = "dense",
        n_components: int | Literal["auto"] | None = None,
        max_depth: int = 8,
        solver: Literal["auto", "fisher", "adam"] = "auto",
        depth: int | None = None,
        lr: float = 1e-3,
        plateau: bool = False,
        standardize: bool = True,
        dynamics: Literal["auto", "none"] | None = None,
    ) -> None:
        super().__init__()
        require(
            n_components in (None, "auto")
            or (not isinstance(n_components, str) and n_components > 0),
            f"n_components must be 1 or more, or auto, not {n_components!r}.",
        )
        require(max_depth >= 0 and (depth or 0) >= 0, "depth and max_depth must be 0 or more.")
        require((depth or 0) <= max_depth, f"depth is {depth}: raise max_depth, now {max_depth}.")
        require(lr > 0, f"lr must be positive, not {lr}.")
        if prior != "auto":
            registry.build("priors", prior)
        self.prior, self.activation, self.network = prior, activation, network
        self.n_components, self.max_depth = n_components, max_depth
        self.depth = min(flow_network(network).default_depth, max_depth) if depth is None else depth
        self.lr, self.plateau, self.standardize = lr, plateau, standardize
        self.dynamics = dynamics
        self.solver: Solver | None = None

        learned = isinstance(flow_activation(activation, 1), LearnedMap)
        can_grow = learned and network in ("dense", "linear") and depth is None
        require(
            can_grow or solver != "fisher",
            "The fisher solver needs the learned activation in a dense or linear network, and "
            "chooses the depth itself. Use --model.solver adam.",
        )
        self.use_solver(can_grow and solver != "adam")
        require(dynamics in (None, "auto", "none"), f"dynamics is auto or none, not {dynamics!r}.")
        require(dynamics != "auto" or not self.automatic_optimization, f"Dynamics {_NEED_FISHER}")
        require(
            n_components != "auto" or self.searches,
            f"Choices of n_components {_NEED_FISHER}",
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if not hasattr(self, "surface"):  # A pickle of format 1 or 2.
            self.surface, self.evidence = None, []
        self.held_out = state.get("held_out", [])

    def use_solver(self, wanted: bool) -> None:
        """Train by `make_solver`, one round an epoch, or else by Adam."""
        self.automatic_optimization = not wanted
        self.monitor, self.epochs = (None, -1) if wanted else ("val_loss", 500)

    def make_solver(self, rows: dict[str, Rows], ranks: Ranks, seed: int) -> Solver:
        """The solver for `self.density` on these scaled rows."""
        time = self.dynamics == "auto" or (self.dynamics is None and self.prior == "auto")
        labels = 1 + max(int(part.label.max()) for part in rows.values() if len(part))
        choices = Choices(self.prior, time, labels if labels > 1 else 0)
        most = 0 if self.network == "linear" else self.max_depth
        common = (self.density, rows, ranks, seed, self.continued, choices, most)
        counting = self.n_components == "auto" and not self.continued
        if self.surface is None and not counting:
            return FisherSolver(*common)
        return SurfaceSolver(self.surface, *common, counting, isinstance(self.scaling, Projection))

    @property
    def searches(self) -> bool:
        """Whether the solver chooses the model's form."""
        return not self.automatic_optimization

    @property
    def takes_labels(self) -> bool:
        return self.searches

    @property
    def reduces(self) -> bool:
        return self.n_components is not None or (self.built and self.surface is not None)

    @property
    def keeps_geometry(self) -> bool:
        """Whether all columns must be scaled alike."""
        return flow_network(self.network).keeps_geometry

    # Building

    def prepare(self, data: Data) -> None:
        values = data.observations.values
        require(values.ndim == 2, "A flow needs a table. For images use --config images.yaml.")
        mode = "none" if not self.standardize else "alike" if self.keeps_geometry else "each"
        scaling, sources, evidence = preparation.prepare(
            data, self.n_components, mode, self.searches
        )
        kept, projected = len(scaling.scale), isinstance(scaling, Projection)
        structure = {"shape": [values.shape[1]], "kept": kept, "sources": sources}
        if self.searches and (sources < kept or projected):
            structure["surface"] = Plane(kept, sources).layout
        layout = {"prior": "laplace" if self.prior == "auto" else self.prior, "depth": self.depth}
        self.build(structure | layout)
        self.scaling, self.evidence = scaling, evidence
        self.density.network.randomise()
        if self.density.reduction is not None:
            self.density.reduction.fit(scaling(_some_rows(data, data.rows["train"])))

    def build(self, structure: dict[str, Any]) -> None:
        layout = dict(structure)
        (columns,), kept, sources = layout.pop("shape"), layout.pop("kept"), layout.pop("sources")
        self.findings = dict(layout.pop("findings", {}))
        self.evidence = list(layout.pop("evidence", []))
        self.held_out = list(layout.pop("held_out", []))
        self.scaling = (Projection if layout.pop("projected", False) else Scaling)(columns, kept)
        self.chunk_rows = min(Model.chunk_rows, _CHUNK_VALUES // columns)
        surface = layout.pop("surface", None)
        self.surface = build_surface(kept, **surface).double() if surface else None
        channels = sources if surface else kept
        self.density = Density(channels, sources, self.network, self.activation, **layout).double()

    def structure(self) -> dict[str, Any]:
        return {
            "shape": [len(self.scaling.shift)],
            "kept": len(self.scaling.scale),
            "projected": isinstance(self.scaling, Projection),
            "surface": self.surface.layout if self.surface else None,
            "sources": self.density.sources,
            "findings": self.findings,
            "evidence": self.evidence,
            "held_out": self.held_out,
            **self.density.layout,
        }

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
        self.solver = None
        super().finish(data)
        if not self.held_out:
            self.score_test_rows(data)

    def score_test_rows(self, data: Data) -> None:
        """Record the figures of the test rows, which the model must not have been fitted to."""
        if self.density.network.onto and len(data.rows["test"]):
            log_prob = self.in_chunks(self.log_prob, data.observations.values, data.rows["test"])
            self.findings["test_log_likelihood"] = float(log_prob.mean())
            self.held_out = by_stretch(torch.from_numpy(log_prob))

    # Using

    def scaled(self, x: Tensor) -> Tensor:
        """Rows in the data's units as the density takes them."""
        x = self.scaling(x)
        return (self.surface.encode(x) if self.surface else x).to(self.density.dtype)

    def unscaled(self, z: Tensor, noisy: bool = False) -> Tensor:
        """The inverse of `scaled`, with fresh noise or without any."""
        x = self.scaling.inverse(self.surface.decode(z, noisy) if self.surface else z)
        projection = self.scaling if isinstance(self.scaling, Projection) else None
        return x + projection.sample_rest(len(x)) if noisy and projection else x

    def encode(self, x: Tensor) -> Tensor:
        return self.density(self.scaled(x))[0]

    def decode(self, z: Tensor) -> Tensor:
        return self.unscaled(self.density.inverse(z.to(self.density.dtype)))

    def log_prob(self, x: Tensor, quick: bool = False) -> Tensor:
        """The log-density `(n,)` of rows in the data's own units.

        On a curved surface it is a lower bound, and a looser one if `quick`.
        """

        def of_coordinates(z: Tensor) -> Tensor:
            return self.density.log_prob(z.to(self.density.dtype))

        scaled, rest = self.scaling(x), self.scaling.logdet
        if isinstance(self.scaling, Projection):
            rest = rest + self.scaling.log_rest(x)
        if self.surface is None:
            return of_coordinates(scaled) + rest
        return self.surface.log_prob(scaled, of_coordinates, quick) + rest

    def sample_latents(self, n: int) -> Tensor:
        draws = self.density.prior.sample((n, self.density.sources))
        return draws.to(self.device, self.density.dtype)

    @torch.no_grad()
    def sample(self, n: int) -> Tensor:
        """`n` new rows. Draws with no preimage are rejected, with a warning that gives the rate."""
        kept, found, drawn = [], 0, 0
        while found < n:
            if drawn > _MOST_DRAWS_PER_SAMPLE * (found + 10):
                raise NicaError(
                    f"Only {found} of {drawn} draws have a preimage under this flow. "
                    "Fit one whose activation is onto, such as learned or leaky_tanh."
                )
            size = min(max(n - found, drawn), self.chunk_rows)
            rows = self.density.inverse(self.sample_latents(size), noisy=True)
            kept.append(rows[rows.isfinite().all(1)])
            found, drawn = found + len(kept[-1]), drawn + size
        if found < drawn:
            warn(f"Rejected {1 - found / drawn:.2%} of the draws, which have no preimage.")
        return self.unscaled(torch.cat(kept)[:n], noisy=True)

    def theory(self) -> Theory:
        curved = self.depth_in_use > self.density.depth
        theory = self.density.theory(curved)
        return theory.provided(", as far as the noise is small") if curved else theory

    @property
    def depth_in_use(self) -> int:
        """The nonlinear blocks of the surface and the density together."""
        return self.density.depth + (self.surface.depth if self.surface else 0)

    def summary(self) -> dict[str, Any]:
        prior = self.density.layout["prior"]
        summary = {
            "depth": self.depth_in_use,
            "prior": registry.split(prior)[0] if isinstance(prior, str | dict) else repr(prior),
            "dynamics": list(self.density.dynamics.steps) if self.density.dynamics else [],
            "normalised": self.density.network.onto,
            **self.findings,
        }
        if self.surface is not None:
            summary["surface"] = KINDS[self.surface.depth]
            summary["score_is_bound"] = not self.surface.exact
        if evidence := self.evidence + summary.get("n_components_evidence", []):
            summary["n_components_evidence"] = evidence
        return summary

    # Training

    def setup(self, stage: str) -> None:
        super().setup(stage)
        require(
            self.trainer.precision in ("32-true", "64-true"),
            f"A flow needs 32 or 64 bits, not --trainer.precision {self.trainer.precision}.",
        )
        if stage == "fit":
            self.density.float()
            self.findings, self.held_out, self._saved = {}, [], None
            if self.continued:  # A resumed run's weights are loaded after this.
                self._follow(self.trainer.datamodule)  # type: ignore[attr-defined]
            if not self.automatic_optimization:
                self.trainer.limit_train_batches = 1  # The solver holds the rows itself.

    @torch.no_grad()
    def _follow(self, data: Data) -> None:
        """Move the linear reductions, which no solver trains, to a continued fit's rows."""
        x = _some_rows(data, np.union1d(data.rows["train"], data.rows["val"]))
        self.scaling.follow(x)
        if self.density.reduction is not None:
            scaled, front = self.scaled(x), self.density.front
            self.density.reduction.follow(scaled if front is None else front.unmix(scaled)[0])

    def on_load_checkpoint(self, contents: dict[str, Any]) -> None:
        self._saved = contents

    def on_save_checkpoint(self, contents: dict[str, Any]) -> None:
        if self.solver is not None:
            contents["solver"] = self.solver.progress

    def on_train_start(self) -> None:
        saved, self._saved = self._saved, None
        if self.automatic_optimization:
            return
        found = saved["nica"]["structure"].get("findings", {}) if saved else {}
        if (
            saved
            and len(self.order)
            and "test_log_likelihood" in found
            and "cut_short" not in found
        ):
            self.trainer.should_stop = True  # The run has finished.
            return
        data: Data = self.trainer.datamodule  # type: ignore[attr-defined]
        ranks = Ranks(self.global_rank, self.trainer.world_size)
        seed = ranks.decide(generator().initial_seed)
        self.solver = self.make_solver(self._parts(data), ranks, seed)
        if saved:  # Format 1 kept a solver's progress as an optimiser's state.
            self.solver.resume(saved.get("solver") or saved["optimizer_states"][0])
            self.trainer.should_stop |= self.solver.finished

    def configure_optimizers(self) -> Any:
        if not self.automatic_optimization:
            return None
        learned = [p for p in self.density.parameters() if p.requires_grad]
        adam = torch.optim.Adam(learned, lr=self.lr, fused=True)
        if not self.plateau:
            return adam
        scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(adam, factor=0.5)
        return [adam], [{"scheduler": scheduler, "monitor": "train_loss"}]

    @property
    def activity(self) -> str | None:
        return self.solver.activity if self.solver else None

    def _parts(self, data: Data) -> dict[str, Rows]:
        return {part: self._scaled_rows(data, index) for part, index in data.rows.items()}

    def _scaled_rows(self, data: Data, index: np.ndarray) -> Rows:
        values = data.observations.values
        # A place is skipped at each break, so that the rows on its two sides are no neighbours.
        skipped = np.searchsorted(data.observations.breaks, index, side="right")
        position = torch.tensor(index + skipped, device=self.device)
        chunks = np.array_split(index, len(index) // self.chunk_rows + 1)
        parts = (self.scaling(torch.tensor(values[c], device=self.device)) for c in chunks)
        x = torch.cat([part.to(self.density.dtype) for part in parts])
        labels = data.observations.condition
        label = 0 * index if labels is None else labels[index]
        return Rows(x, position, torch.tensor(label, device=self.device))

    def on_train_epoch_start(self) -> None:
        self._loss_sum, self._steps = torch.zeros((), device=self.device), 0

    def training_step(self, batch: dict[str, Tensor], batch_idx: int) -> Tensor | None:
        if self.solver is not None:
            self.solver.advance()
            self._take_parts(self.solver)
            # Lightning counts steps through its stand-in for an optimiser, which does nothing else.
            self.optimizers().step()  # type: ignore[union-attr]
            self.findings = self.solver.findings()
            if self.solver.finished:  # In the same round, so that no checkpoint lies between.
                self._conclude(self.solver, self.trainer.datamodule)  # type: ignore[attr-defined]
                self.trainer.should_stop = True
            return None
        loss = -self.log_prob(batch["x"]).mean() * batch["weight"]
        # One `self.log` costs as much as the step itself, so the epoch's mean is kept by hand.
        self._loss_sum, self._steps = self._loss_sum + loss.detach(), self._steps + 1
        return loss

    def _take_parts(self, solver: Solver) -> None:
        if isinstance(solver, SurfaceSolver):
            self.surface, self.density = solver.surface, solver.density

    def _conclude(self, solver: Solver, data: Data) -> None:
        """Score the model on the test rows, and only then fit it to all."""
        self.score_test_rows(data)
        if not data.lends_test_rows:
            return
        if isinstance(self.scaling, Projection) and isinstance(self.surface, Plane):
            self.scaling.cpu().follow(_some_rows(data, usable(data)))
            self.scaling.to(self.device)
            solver.rows = self._parts(data)
        solver.finish()
        self._take_parts(solver)

    def on_train_epoch_end(self) -> None:
        if self.solver is not None:
            data: Data = self.trainer.datamodule  # type: ignore[attr-defined]
            rows = thinned(data.rows["train"], min(_LOGGED_ROWS, self.chunk_rows))
            with torch.no_grad():
                x = torch.tensor(data.observations.values[rows], device=self.device)
                loss = -self.log_prob(x, quick=True).mean()
            self.log("depth", float(self.depth_in_use), sync_dist=True)
        else:
            loss = self._loss_sum / max(self._steps, 1)
        self.log("train_loss", loss, sync_dist=True)

    def evaluate(self, stage: str, batch: dict[str, Tensor]) -> None:
        """Log `{stage}_loss`, the negative log-likelihood of a row, and the other figures."""
        x = batch["x"]
        log_prob = self.log_prob(x, quick=self.solver is not None)
        self.log(f"{stage}_loss", -log_prob.mean(), batch_size=len(x))
        if "s" in batch:
            self.log_mcc(stage, self.encode(x), batch)

    def validation_step(self, batch: dict[str, Tensor], batch_idx: int) -> None:
        self.evaluate("val", batch)

    def test_step(self, batch: dict[str, Tensor], batch_idx: int) -> None:
        self.evaluate("test", batch)


def _some_rows(data: Data, rows: np.ndarray) -> Tensor:
    """Enough of `rows` for their principal components, in the data's units on the CPU."""
    values = data.observations.values
    return torch.tensor(values[preparation.sample(rows, values.shape[1])], dtype=torch.float64)
