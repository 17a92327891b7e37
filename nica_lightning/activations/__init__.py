"""Element-wise maps: value, log-slope, inverse, and what is known about them."""

from nica_lightning.activations.base import Activation

__all__ = ["Activation"]
