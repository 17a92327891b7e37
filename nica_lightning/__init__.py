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
    from nica_lightning.models.base import Model
    from nica_lightning.priors import Prior

__all__ = [
    "Activation",
    "Autoencoder",
    "DataModule",
    "Images",
    "Model",
    "NonlinearICA",
    "Prior",
    "load",
]

# Loaded on first use, so that `nica --help` does not wait for torch.
_HOMES = {
    "Activation": "activations",
    "Autoencoder": "flow.autoencoder",
    "DataModule": "data.base",
    "Images": "data.images",
    "Model": "models.base",
    "NonlinearICA": "estimator",
    "Prior": "priors",
    "load": "fitted.run",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("nica-lightning")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
