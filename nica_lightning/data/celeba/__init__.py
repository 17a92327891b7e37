"""CelebA (Liu, Luo, Wang and Tang, 2015), in the layouts in which people have it."""

from nica_lightning.data.celeba.datamodule import CelebA

__all__ = ["CelebA"]
