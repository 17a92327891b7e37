"""Identifiable nonlinear independent component analysis."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nica_lightning.activations import Activation
    from nica_lightning.data.base import DataModule
    from nica_lightning.data.images import Images
    from nica_lightning.estimator import NonlinearICA
    from nica_lightning.fitted.run import load
    from nica_lightning.flow.autoencoder import Autoencoder
    from nica_lightning.layers.plugins import Dynamics, Layer
    from nica_lightning.layers.rows import Rows
    from nica_lightning.models.base import Model
    from nica_lightning.models.flow import Flow
    from nica_lightning.models.oct import OCTFlow
    from nica_lightning.models.vae import VAE
    from nica_lightning.priors import Prior

__all__ = [
    "VAE",
    "Activation",
    "Autoencoder",
    "DataModule",
    "Dynamics",
    "Flow",
    "Images",
    "Layer",
    "Model",
    "NonlinearICA",
    "OCTFlow",
    "Prior",
    "Rows",
    "load",
]

# Loaded on first use, so that `nica --help` does not wait for torch.
_HOMES = {
    "Activation": "activations",
    "Autoencoder": "flow.autoencoder",
    "DataModule": "data.base",
    "Dynamics": "layers.plugins",
    "Flow": "models.flow",
    "Images": "data.images",
    "Layer": "layers.plugins",
    "Model": "models.base",
    "NonlinearICA": "estimator",
    "OCTFlow": "models.oct",
    "Prior": "priors",
    "Rows": "layers.rows",
    "VAE": "models.vae",
    "load": "fitted.run",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("nica-lightning")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
