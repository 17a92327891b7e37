"""The flow as plain torch."""

from numbers import Integral
from typing import Any, Literal

import torch
from torch import Tensor

from nica_lightning import registry
from nica_lightning._support.errors import NicaError, require, warn
from nica_lightning.activations.learned import LearnedMap
from nica_lightning.fitted.model import FittedModel
from nica_lightning.flow.density import MAP, PLANAR, Density
from nica_lightning.flow.kept import Kept
from nica_lightning.flow.networks import flow_network
from nica_lightning.flow.networks.dense import flow_activation
from nica_lightning.flow.scaling import Scaling
from nica_lightning.flow.surfaces.base import Surface
from nica_lightning.flow.surfaces.kinds import build_surface
from nica_lightning.flow.surfaces.projection import Projection
from nica_lightning.flow.theory import BOX_CORNERS, Theory
from nica_lightning.registry import UNNAMED, Spec

ADAM_RATE = 1e-3
_MOST_DRAWS_PER_SAMPLE = 1000
_CHUNK_VALUES = 16_000_000  # Outside training, a wide table goes through in fewer rows at once.
_NEED_FISHER = (
    "need the default flow: the fisher solver, the learned activation, a dense or linear network "
    "and no fixed depth."
)


def ignored_by_search(setting: str) -> str:
    """The message for a `setting` that only Adam heeds."""
    return (
        f"{setting} is for Adam, and the default solver would ignore it. Leave it out, or add "
        "--model.solver adam (in Python, solver='adam')."
    )


class FittedFlow(FittedModel):
    """`Flow`, which describes the arguments, without its training.

    Attributes:
        by_solver: It is fitted by a solver, one round an epoch, and not by Adam on minibatches.
    """

    scaling: Scaling
    surface: Surface | None
    density: Density
    kept: Kept
    """What fills gaps, and what calibrates scores."""
    evidence: list[dict[str, Any]]
    held_out: list[float]
    """The test rows' mean log-likelihood by stretch, from before the model was fitted to them."""

    def __init__(
        self,
        prior: Spec = "auto",
        activation: Spec = "learned",
        network: str = "dense",
        n_components: int | float | Literal["auto"] | None = None,
        max_depth: int = 8,
        solver: Literal["auto", "fisher", "adam"] = "auto",
        depth: int | None = None,
        lr: float = ADAM_RATE,
        plateau: bool = False,
        standardize: bool = True,
        dynamics: Spec | None = None,
        layer: Spec | None = None,
    ) -> None:
        super().__init__()
        if isinstance(n_components, float) and n_components.is_integer():
            n_components = int(n_components)  # The command line's parser may make 2.0 of 2.
        require(
            n_components in (None, "auto")
            or (isinstance(n_components, Integral) and int(n_components) > 0)
            or (isinstance(n_components, float) and 0 < n_components < 1),
            "n_components must be 1 or more, a share of the variance between 0 and 1, or auto, "
            f"not {n_components!r}.",
        )
        require(max_depth >= 0 and (depth or 0) >= 0, "depth and max_depth must be 0 or more.")
        require((depth or 0) <= max_depth, f"depth is {depth}: raise max_depth, now {max_depth}.")
        require(lr > 0, f"lr must be positive, not {lr}.")
        if prior != "auto":
            registry.build("priors", prior)
        self.prior = prior
        self.activation = activation
        self.network = network
        self.n_components = n_components
        self.max_depth = max_depth
        self.depth = min(flow_network(network).default_depth, max_depth) if depth is None else depth
        self.lr = lr
        self.plateau = plateau
        self.standardize = standardize
        self.dynamics = dynamics

        learned = isinstance(flow_activation(activation, 1), LearnedMap)
        can_grow = learned and network in ("dense", "linear") and depth is None
        require(
            can_grow or solver != "fisher",
            "The fisher solver needs the learned activation in a dense or linear network, and "
            "chooses the depth itself. Use --model.solver adam.",
        )
        self.by_solver = can_grow and solver != "adam"
        if dynamics not in (None, "auto", "none"):
            registry.build("dynamics", dynamics)
        if layer is not None:
            require(
                layer not in (MAP, PLANAR), f"'{layer}' is a built-in block, not a plug-in layer."
            )
            registry.build("layers", layer)
        self.layer = layer
        require(dynamics in (None, "none") or self.searches, f"Dynamics {_NEED_FISHER}")
        require(layer is None or self.searches, f"Further layers {_NEED_FISHER}")
        require(layer is None or max_depth > 0, "A layer needs a max_depth of 1 or more.")
        require(n_components != "auto" or self.searches, f"Choices of n_components {_NEED_FISHER}")
        for name, given in (("lr", lr != ADAM_RATE), ("plateau", plateau)):
            require(not (given and self.searches), ignored_by_search(f"--model.{name}"))

    @property
    def searches(self) -> bool:
        """Whether the solver chooses the model's form."""
        return self.by_solver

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

    def build(self, structure: dict[str, Any]) -> None:
        layout = dict(structure)
        (columns,) = layout.pop("shape")
        kept = layout.pop("kept")
        sources = layout.pop("sources")
        self._put_unnamed_parts(layout)
        self.findings = dict(layout.pop("findings", {}))
        self.evidence = list(layout.pop("evidence", []))
        self.held_out = list(layout.pop("held_out", []))
        self.kept = Kept(layout.pop("tensors", None))
        self.scaling = (Projection if layout.pop("projected", False) else Scaling)(columns, kept)
        self.chunk_rows = min(FittedModel.chunk_rows, _CHUNK_VALUES // columns)
        surface = layout.pop("surface", None)
        self.surface = build_surface(kept, **surface).double() if surface else None
        channels = sources if surface else kept
        self.density = Density(channels, sources, self.network, self.activation, **layout).double()

    def _put_unnamed_parts(self, layout: dict[str, Any]) -> None:
        if layout.get("prior") == UNNAMED:
            layout["prior"] = self.prior
        blocks = layout.get("blocks") or []
        layout["blocks"] = [self.layer if spec == UNNAMED else spec for spec in blocks]
        if (layout.get("dynamics") or {}).get("plugged") == UNNAMED:
            layout["dynamics"] = layout["dynamics"] | {"plugged": self.dynamics}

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
            "tensors": self.kept.shapes,
            **self.density.layout,
        }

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

        scaled = self.scaling(x)
        rest = self.scaling.logdet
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
        kept = []
        found = 0
        drawn = 0
        while found < n:
            if drawn > _MOST_DRAWS_PER_SAMPLE * (found + 10):
                raise NicaError(
                    f"Only {found} of {drawn} draws have a preimage under this flow. "
                    "Fit one whose activation is onto, such as learned or leaky_tanh."
                )
            size = min(max(n - found, drawn), self.chunk_rows)
            rows = self.density.inverse(self.sample_latents(size), noisy=True)
            kept.append(rows[rows.isfinite().all(1)])
            found = found + len(kept[-1])
            drawn = drawn + size
        if found < drawn:
            warn(f"Rejected {1 - found / drawn:.2%} of the draws, which have no preimage.")
        return self.unscaled(torch.cat(kept)[:n], noisy=True)

    def theory(self) -> Theory:
        if self.surface is not None and self.surface.charted:
            return BOX_CORNERS
        curved = self.depth_in_use - self.density.depth
        theory = self.density.theory(self.findings, curved)
        if curved:  # Lemma 1 of Manring and Huang takes additive noise out by deconvolution.
            theory = theory.provided(", if the noise is additive")
        return theory.checked(self.findings)

    @property
    def is_curved(self) -> bool:
        """Whether the rows lie on a curved surface, whose density is only a bound."""
        return self.surface is not None and not self.surface.exact

    @property
    def depth_in_use(self) -> int:
        """The nonlinear blocks of the surface and the density together."""
        return self.density.depth + (self.surface.depth if self.surface else 0)

    def summary(self) -> dict[str, Any]:
        prior = self.density.layout["prior"]
        summary = {
            "depth": self.depth_in_use,
            "prior": registry.split(prior)[0] if isinstance(prior, str | dict) else repr(prior),
            "dynamics": list(self.density.dynamics.names) if self.density.dynamics else [],
            "normalised": self.density.network.onto,
            **self.findings,
        }
        if "rival_agreement" in summary and len(self.order):
            summary["rival_agreement"] = [summary["rival_agreement"][i] for i in self.order]
        blocks = self.density.layout["blocks"]
        if PLANAR in blocks:
            summary["planar_block"] = True
        if self.layer is not None:
            summary["plugged_blocks"] = sum(spec not in (MAP, PLANAR) for spec in blocks)
        if self.surface is not None:
            summary["surface"] = self.surface.kind
            summary["score_is_bound"] = not self.surface.exact
        if evidence := self.evidence + summary.get("n_components_evidence", []):
            summary["n_components_evidence"] = evidence
        return summary
