"""What can be learned of any prior from its `log_prob` alone."""

import math

import torch
from torch import Tensor

from nica_lightning._support.errors import NicaError, require
from nica_lightning.priors.base import Prior

_REACH, _STEP = 16, 0.002
_QUADRATURE_ERROR = 1e-3


def on_grid(prior: Prior, t: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Points `u = sinh(t) / 10`, their images `s` in the support, and the log-density of `t`."""
    u = 0.1 * t.sinh()
    s, log_slope = prior.to_support(u)
    log_prob = prior.log_prob(s)
    require(
        isinstance(log_prob, Tensor) and log_prob.shape == s.shape,
        f"{type(prior).__name__}.log_prob must return a torch tensor with one value for each "
        "element of its argument. Do not sum it.",
    )
    return u, s, log_prob + log_slope + t.cosh().log() - math.log(10)


@torch.no_grad()
def log_normaliser(prior: Prior, k: int) -> float:
    """The log of the integral of `k` sources' density: 0, unless a constant was left out of it."""
    name = type(prior).__name__
    if type(prior).__module__.startswith("nica_lightning."):
        return 0.0
    t = torch.arange(-_REACH, _REACH, _STEP)[:, None].expand(-1, k)
    u, s, log_density = on_grid(prior, t)
    for point in s[~log_density.isfinite() & (u.abs() < 3)][:1]:
        raise NicaError(
            f"{name}.log_prob is not finite at {point:.3g}. If its density is zero there, "
            "declare `support = (low, high)`."
        )
    log_masses = log_density.double().nan_to_num(-math.inf) + math.log(_STEP)
    outermost = log_masses.softmax(0)[t[:, 0].abs() > _REACH - 1].sum(0)
    require(
        bool((outermost < 0.1).all()),
        f"{name}.log_prob does not fall off in its tails, so it is no density. Check its sign.",
    )
    logs = log_masses.logsumexp(0)
    return float(logs[logs.abs() > _QUADRATURE_ERROR].sum())
