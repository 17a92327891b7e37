"""The base class of a VAE's encoder and decoder."""

from collections.abc import Sequence

from torch import Tensor, nn

from nica_lightning.registry import Spec


class Autoencoder(nn.Module):
    """An encoder to a location and a log-scale for each latent, and a decoder back.

    A subclass defines `build`, `encode` and `decode`, and is registered in `nica.networks`. It
    sees scaled observations: images have pixels from −1 to 1. It may ignore `widths`, `activation`
    and `dense`, which are the VAE's settings of the same names.

    >>> class Linear(Autoencoder):
    ...     def build(self):
    ...         self.down = nn.Linear(self.shape[0], 2 * self.latents)
    ...         self.up = nn.Linear(self.latents, self.shape[0])
    ...     def encode(self, x):
    ...         return self.down(x).chunk(2, dim=1)
    ...     def decode(self, z):
    ...         return self.up(z)
    >>> import torch
    >>> net = Linear(shape=[5], latents=2, widths=[], activation="swish")
    >>> net.decode(net.encode(torch.ones(3, 5))[0]).shape
    torch.Size([3, 5])

    Attributes:
        shape: The shape of one observation, `(C, H, W)` for an image.
        latents: The number of latents, `k`.
        default_widths: The `widths` if the user gives none.
        analytic: The decoder is real analytic, provided that `activation` is.
    """

    default_widths: tuple[int, ...] = (64, 64)
    analytic = False

    def __init__(
        self,
        shape: Sequence[int],
        latents: int,
        widths: Sequence[int],
        activation: Spec,
        dense: Sequence[int] = (),
    ) -> None:
        super().__init__()
        self.shape = tuple(shape)
        self.latents = latents
        self.widths = list(widths)
        self.activation = activation
        self.dense = list(dense)
        self.build()

    def build(self) -> None:
        """Create the layers."""
        raise NotImplementedError(f"{type(self).__name__} must define build(self).")

    def adapt(self, x: Tensor) -> None:
        """See some training observations `(n, *shape)` before the first step."""

    def encode(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """`(b, *shape)` to the posterior's locations and log-scales, each `(b, k)`."""
        raise NotImplementedError(f"{type(self).__name__} must define encode(self, x).")

    def decode(self, z: Tensor) -> Tensor:
        """`(b, k)` to `(b, *shape)`."""
        raise NotImplementedError(f"{type(self).__name__} must define decode(self, z).")
