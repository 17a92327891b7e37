"""The variational autoencoder for images. Its second step is in `models.refinement`."""

from nica_lightning.models.vae.model import VAE

__all__ = ["VAE"]
