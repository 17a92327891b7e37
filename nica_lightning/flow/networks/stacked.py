"""Many dense flows of one shape, evaluated as one."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from nica_lightning._support.errors import require
from nica_lightning.flow.density import Density
from nica_lightning.flow.networks.dense import DenseNetwork


class StackedDensity(nn.Module):
    """`r` densities on `k` channels, as one on `r k` channels with block-diagonal matrices.

    Every parameter holds the replicas' own one below the other, so no value or gradient passes
    from one replica to another.
    """

    def __init__(self, densities: Sequence[Density]) -> None:
        super().__init__()
        first = densities[0]
        self.shape = (len(densities), first.channels)
        require(
            isinstance(first.network, DenseNetwork)
            and all(d.channels == d.sources == first.channels for d in densities)
            and all(len(p) == first.channels for p in first.parameters()),
            "Replicas need a dense network, equally many columns, one source for each column, "
            "and parts whose parameters have one row for each channel.",
        )
        self.parts = copy.deepcopy(first)
        for stacked, *own in zip(*(d.parameters() for d in (self.parts, *densities)), strict=True):
            stacked.data = torch.cat(own).detach()

    def unstack(self, densities: Sequence[Density]) -> None:
        """Copy each replica's parameters back."""
        for stacked, *own in zip(*(d.parameters() for d in (self.parts, *densities)), strict=True):
            for parameter, value in zip(own, stacked.data.chunk(len(own)), strict=True):
                parameter.data.copy_(value)

    def forward(self, x: Tensor) -> Tensor:
        """Each replica's mean negative log-likelihood `(r,)` of its own rows in `(r, k, n)`."""
        (r, k) = self.shape
        network = self.parts.dense_network
        prior = self.parts.prior
        weights = torch.stack([layer.weight for layer in network.dense]).unflatten(1, (r, k))
        matrices = weights[..., :-1]
        biases = weights[..., -1:]
        layers = zip(matrices.unbind(), biases.unbind(), [*network.maps, None], strict=True)
        by_channel = x.new_zeros(r * k)
        for matrix, bias, activation in layers:
            # Element-wise parts take channels last; the transposes move no data.
            u = torch.baddbmm(bias, matrix, x).flatten(0, 1).T
            if activation is not None:
                u, log_slope = activation.with_log_slope(u)
                x = u.T.unflatten(0, (r, k))
                by_channel = by_channel + log_slope.sum(0)
        if not prior.unrestricted:
            u, log_slope = prior.to_support(u)
            by_channel = by_channel + log_slope.sum(0)
        by_channel = (by_channel + prior.log_prob(u).sum(0)) / len(u)
        return -by_channel.view(r, k).sum(1) - torch.linalg.slogdet(matrices).logabsdet.sum(0)
