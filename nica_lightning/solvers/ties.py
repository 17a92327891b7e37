"""Dequantisation: on a repeated value a flexible density would gain likelihood without bound."""

import torch
from torch import Tensor


def without_ties(rows: dict[str, Tensor]) -> dict[str, Tensor]:
    """`rows` with each repeated value of a column spread evenly over a short interval.

    The interval is the column's resolution. For a pile on one value, as from a clipped sensor, it
    is wide enough to bring the pile's density down to one over the column's deviation.
    """
    x = torch.cat(list(rows.values())).cpu()
    generator = torch.Generator().manual_seed(0)  # The same on every rank, and after resuming.
    for column in x.T:
        values, which, counts = column.unique(return_inverse=True, return_counts=True)
        if 1 < len(values) < len(column):
            widths = (counts / len(column) * column.std()).clamp_min(values.diff().median())
            noise = torch.rand(len(column), generator=generator) - 0.5
            column += (widths * (counts > 1))[which] * noise
    parts = x.to(rows["train"]).split([len(part) for part in rows.values()])
    return dict(zip(rows, parts, strict=True))
