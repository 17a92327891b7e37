"""Invertible networks."""

from importlib import import_module

from nica_lightning._support.errors import require
from nica_lightning.flow.networks.base import FlowNetwork

FLOW_NETWORKS = {
    "dense": "dense.DenseNetwork",
    "linear": "dense.LinearNetwork",
    "residual": "residual.ResidualNetwork",
    "conformal": "conformal.ConformalNetwork",
    "autoregressive": "autoregressive.AutoregressiveNetwork",
    "volume_preserving": "autoregressive.VolumePreservingNetwork",
}


def flow_network(name: str) -> type[FlowNetwork]:
    """The invertible network that `--model.network` names."""
    choices = ", ".join(FLOW_NETWORKS)
    require(name in FLOW_NETWORKS, f"Unknown network '{name}'. Choose from: {choices}.")
    module, _, cls = FLOW_NETWORKS[name].partition(".")
    return getattr(import_module(f"{__name__}.{module}"), cls)
