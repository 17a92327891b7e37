"""The order and the sign of a model's sources, which its likelihood leaves open."""

import torch
from torch import Tensor

from nica_lightning.fitted.model import FittedModel
from nica_lightning.observations import thinned

_DECODED_VALUES = 30_000
"""Latent values in one decoding while sources are ordered. More would only cost memory."""


def arrangement(
    model: FittedModel, z: Tensor, median: Tensor, images: bool
) -> tuple[Tensor, Tensor]:
    """The order and the signs `(k,)` of the latents `z`, `(n, k)`, which have this `median`.

    First comes the one without which the data changes most. Each rises with the column that it
    drives most.
    """
    # Each source costs a decoding of these rows, so wide tables and images get fewer.
    most = 32 if images else 512 if z.shape[1] <= 50 else 128
    z = thinned(z, most)
    whole = model.decode(z).flatten(1)
    # Columns may differ in unit, pixels do not.
    size = whole.nan_to_num().abs().amax(0).clamp_min(1e-300)  # Squares of 1e160 overflow.
    unit = 1.0 if images else ((whole / size).std(0) * size).nan_to_num().clamp_min(1e-300)
    effects = []
    signs = []
    k = z.shape[1]
    together = max(min(model.chunk_rows // len(z), _DECODED_VALUES // z.numel()), 1)
    for some in torch.arange(k, device=z.device).split(together):
        dropped = some[:, None, None] == torch.arange(k, device=z.device)
        without = model.decode(torch.where(dropped, median, z).flatten(0, 1))
        changes = ((whole - without.reshape(len(some), *whole.shape)) / unit).nan_to_num()
        for change, source in zip(changes, (z - median).T[some], strict=True):
            by_column = change.square().mean(0)
            effects.append(by_column.sum())
            signs.append((change[:, by_column.argmax()] * source).sum() < 0)
    order = torch.stack(effects).argsort(descending=True, stable=True)
    return order, (1 - 2 * torch.stack(signs).to(z))[order]
