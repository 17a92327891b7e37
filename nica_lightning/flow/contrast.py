"""The contrast that measures how far a mixing is from an orthogonal coordinate transform."""

from collections.abc import Callable

import torch
from torch import Tensor

from nica_lightning.flow.networks.base import FlowNetwork
from nica_lightning.flow.networks.residual import ResidualNetwork


def oct_contrast(unmixing_jacobian: Tensor, logdet: Tensor | None = None) -> Tensor:
    """`C_OCT = Σₖ log‖∂ₖf‖ - log|det Df|` of the mixing `f`, at each point: `(n, d, d)` to `(n,)`.

    It is never negative, and zero exactly where the columns of `Df` are orthogonal. `Df` is the
    inverse of the unmixing's Jacobian, so no flow has to be inverted. `logdet` is the log of that
    Jacobian's absolute determinant, if it is at hand.
    """
    if logdet is None:
        logdet = torch.linalg.slogdet(unmixing_jacobian).logabsdet
    mixing_jacobian = torch.linalg.inv_ex(unmixing_jacobian).inverse
    return mixing_jacobian.square().sum(-2).log().sum(-1) / 2 + logdet


def column_contrast(columns: Tensor) -> Tensor:
    """The same for a surface, from the columns of its `Df` at each point: `(n, k, m)` to `(n,)`.

    `½ log det(DfᵀDf)` takes the place of `log|det Df|` (Ghosh et al., 2023).
    """
    gram = columns.double() @ columns.double().mT
    return (gram.diagonal(dim1=1, dim2=2).log().sum(1) - gram.slogdet().logabsdet) / 2


def jacobian(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """`(n, k, m)` derivatives of a row-wise `function` from `(n, m)` to `(n, k)`."""
    y, pull_back = torch.func.vjp(function, x)[:2]
    return _row_jacobians(y, pull_back)


def with_jacobian(network: FlowNetwork, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A network's outputs `(n, d)`, log-determinant `(n,)` and Jacobian `(n, d, d)`."""
    if isinstance(network, ResidualNetwork):
        return network.with_jacobian(x)
    u, pull_back, logdet = torch.func.vjp(network, x, has_aux=True)  # type: ignore[misc]
    return u, logdet, _row_jacobians(u, pull_back)


def _row_jacobians(y: Tensor, pull_back: Callable[[Tensor], tuple[Tensor]]) -> Tensor:
    # Rows do not interact, so one backward pass for each output serves all of them. Unlike
    # `torch.autograd`, `torch.func` also differentiates in inference mode.
    units = torch.eye(y.shape[1], dtype=y.dtype, device=y.device)[:, None].expand(-1, *y.shape)
    return torch.func.vmap(pull_back, out_dims=1)(units)[0]
