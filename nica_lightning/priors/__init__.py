"""Source distributions: density, samples, support and kinks."""

from nica_lightning.priors.base import Prior

__all__ = ["Prior"]
