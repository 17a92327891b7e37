"""Hand-written forward and backward passes of a dense flow's layers.

Fisher scoring needs every row's own gradient, which autograd gives only slowly. Rows lie along the
last axis here, `(channels, n)`, so that every broadcast runs over contiguous memory.

`backward` takes the gradient of the rows' summed loss with respect to the layer's output. It
returns that with respect to the input, and to the weight: summed, `(channels, p)`, or for each
row, `(channels, p, n)`.
"""

import torch
from torch import Tensor

from nica_lightning.activations.learned import LearnedMap


class MapPass:
    """One evaluation of a `LearnedMap` with `weight` on `x`.

    The large arrays live in `scratch`, which is reused: fresh memory costs more in page
    faults than the arithmetic on it.
    """

    def __init__(self, weight: Tensor, x: Tensor, scratch: Tensor) -> None:
        a0, a, b, c = (p.unsqueeze(-1) for p in LearnedMap.unpack(weight))
        self.a0, self.a, self.b, self.c, self.x = a0, a, b, c, x
        channels, terms = b.shape[:2]
        scratch.resize_(channels * (2 * terms + 4), x.shape[1])
        self.t, self.q, self.factors = (
            part.unflatten(0, (channels, -1))
            for part in scratch.split([channels * terms] * 2 + [channels * 4])
        )
        # tanh(z) = 2 sigmoid(2z) - 1, which on some CPUs is five times as fast.
        torch.sub(x.unsqueeze(1), c, out=self.t).mul_(2 * b).sigmoid_().mul_(2).sub_(1)
        self.q.fill_(1).addcmul_(self.t, self.t, value=-1)
        self.y = (a.mT @ self.t).squeeze(1).addcmul_(a0, x).add_(weight[:, -1:])
        self.slope = ((a * b).mT @ self.q).squeeze(1).add_(a0)
        self.logdet = self.slope.log().sum(0)

    def backward(self, gy: Tensor, each_row: bool, to_input: bool) -> tuple[Tensor, Tensor]:
        a0, a, b, c, x, t, q = self.a0, self.a, self.b, self.c, self.x, self.t, self.q
        factors = self.factors
        factors[:, 0] = gy
        gyx = torch.mul(gy, x, out=factors[:, 1])
        gd = torch.reciprocal(self.slope, out=factors[:, 2]).neg_()
        if each_row:
            gy1, gd1, x1 = gy.unsqueeze(1), gd.unsqueeze(1), x.unsqueeze(1)
            slope_part = (a * b) * (q * gd1)
            by_shift = (a * b) * torch.addcmul(gy1, t, b * gd1, value=-2).mul_(q)
            linear = (a0 * (gyx + gd)).unsqueeze(1)
            height = torch.addcmul(slope_part, a * gy1, t)
            sharpness = torch.addcmul(slope_part, by_shift, x1 - c)
            gx = by_shift.sum(1).addcmul_(a0, gy)
            return gx, torch.cat([linear, height, sharpness, by_shift.neg_(), gy1], dim=1)
        torch.mul(gd, x, out=factors[:, 3])
        q_gy, q_gyx, q_gd = (factors[:, :3] @ q.mT).mT.split(1, dim=-1)
        tq = q.mul_(t)
        tq_gd, tq_gdx = (factors[:, 2:] @ tq.mT).mT.split(1, dim=-1)
        slope_part = a * b * q_gd
        by_shift = a * b * (q_gy - 2 * b * tq_gd)
        linear = (a0 * factors[:, 1:3].sum((1, 2))[:, None]).unsqueeze(1)
        height = a * (factors[:, :1] @ t.mT).mT + slope_part
        sharpness = a * b * (q_gyx - 2 * b * tq_gdx) - c * by_shift + slope_part
        offset = gy.sum(1)[:, None, None]
        gradient = torch.cat([linear, height, sharpness, -by_shift, offset], dim=1).squeeze(-1)
        if to_input:
            bend = ((-2 * a * b * b).mT @ tq).squeeze(1)
            gy = bend.mul_(gd).addcmul_(gy, self.slope)
        return gy, gradient


class DensePass:
    """One evaluation of a `Dense` layer with `weight` on `x`.

    Each row's gradient is relative: it is taken in `E`, where the output becomes `y + E [y; 1]`.
    That makes the curvature independent of how ill-conditioned the matrix is.
    """

    def __init__(self, weight: Tensor, x: Tensor) -> None:
        self.matrix, self.x = weight[:, :-1], x
        self.y = torch.addmm(weight[:, -1:], self.matrix, x)
        self.logdet = torch.linalg.slogdet(self.matrix).logabsdet

    def backward(self, gy: Tensor, each_row: bool, to_input: bool) -> tuple[Tensor, Tensor]:
        gx = self.matrix.T @ gy if to_input else gy
        if each_row:
            gradient = gy.unsqueeze(1) * torch.cat([self.y, torch.ones_like(gy[:1])])
            gradient.diagonal().sub_(1)
            return gx, gradient
        inverse = torch.linalg.inv_ex(self.matrix).inverse
        by_matrix = gy @ self.x.T - gy.shape[1] * inverse.T
        return gx, torch.cat([by_matrix, gy.sum(1, keepdim=True)], dim=1)
