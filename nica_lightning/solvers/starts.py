"""Where a fit starts. Each function changes a density in place, given some scaled rows `x`."""

import warnings

import torch
from sklearn.decomposition import FastICA
from torch import Tensor

from nica_lightning.activations.learned import LearnedMap
from nica_lightning.networks.dense import Dense, flow_activation
from nica_lightning.networks.density import Density
from nica_lightning.priors import Prior
from nica_lightning.priors.learned import Learned
from nica_lightning.priors.quadrature import on_grid
from nica_lightning.registry import Spec
from nica_lightning.solvers.ridges import bent_directions

_SPAN = 2.4
"""A map's terms start evenly spaced in normal scores, out to this many deviations."""


def start_linear(density: Density, x: Tensor, prior: Spec) -> None:
    """FastICA from a random rotation."""
    density.rebuild("laplace", depth=0)
    density.to(x)
    _attach_prior(density, _unmix(density.dense_network.dense[0], _reduced(density, x)), prior)


def gaussianise(density: Density, x: Tensor) -> None:
    """Give a linear model maps that make each channel nearly Gaussian, and unmix again.

    FastICA starts from the linear model's sources. On weakly non-Gaussian data it has many
    optima, and from a random start each seed would find another.
    """
    sources, prior = density(x)[0], density.layout["prior"]
    density.rebuild("laplace", depth=0, front=True)
    density.to(x)
    assert isinstance(density.front, LearnedMap)
    _match_quantiles(density.front, x, _scores(density.front))
    x = _reduced(density, density.front(x))
    _attach_prior(density, _unmix(density.dense_network.dense[0], x, sources), prior)


def add_front(density: Density, x: Tensor) -> None:
    """Put a map near the identity on each channel."""
    density.front = _new_map(density, density.channels, x)
    density.layout["front"] = True


def add_block(density: Density, x: Tensor, position: int) -> None:
    """Split dense layer `position` in two, with maps near the identity between them.

    The function hardly changes, whatever the basis in which the maps act. They are given the one
    along which bending the space promises most.
    """
    network, k = density.dense_network, density.sources
    layer = network.dense[position]
    captured: list[Tensor] = []
    with torch.enable_grad(), layer.register_forward_hook(lambda *a: captured.append(a[2][0])):
        s, rest = density(x)
        loss = -density.prior.rounded_log_prob(s, 0.3).sum() - rest.sum()
        (score,) = torch.autograd.grad(loss, captured)
    y = captured[0].detach()
    whiten = _whitening(y)
    z = y @ whiten[:, :-1].T + whiten[:, -1]
    basis = _square(bent_directions(z, score @ whiten[:, :-1].inverse()) @ whiten)
    before = Dense(k).to(x)
    before.weight.copy_(basis[:-1] @ _square(layer.weight))
    layer.weight.copy_(basis.inverse()[:-1])
    network.dense.insert(position, before)
    network.maps.insert(position, _new_map(density, k, x))
    density.layout["depth"] = network.depth = network.depth + 1


def promote_prior(density: Density, x: Tensor) -> None:
    """Make a learned prior's map a block: it may have been undoing a distortion all along."""
    assert isinstance(density.prior, Learned)
    network, learned = density.dense_network, density.prior.map
    y = learned(density(x)[0])
    layer = _new_map(density, density.sources, x)
    _match_quantiles(layer, density(x)[0], y.quantile(_levels(layer), dim=0))
    y = layer(density(x)[0])
    network.maps.append(layer)
    network.dense.append(Dense(density.sources).to(x))
    density.layout["depth"] = network.depth = network.depth + 1
    _attach_prior(density, _unmix(network.dense[-1], y), "learned")


def change_prior(density: Density, x: Tensor, prior: Spec) -> None:
    """Keep the sources, and shift, scale and flip them to suit another unrestricted prior."""
    _attach_prior(density, density(x)[0], prior)


def _new_map(density: Density, channels: int, like: Tensor) -> LearnedMap:
    layer = flow_activation(density.activation, channels)
    assert isinstance(layer, LearnedMap)
    return layer.to(like)


def _reduced(density: Density, x: Tensor) -> Tensor:
    """`x` in its principal subspace, if there are fewer sources than channels."""
    if density.reduction is None:
        return x
    density.reduction.fit(x)
    return density.reduction(x)[0][:, : density.sources]


def _unmix(layer: Dense, x: Tensor, near: Tensor | None = None) -> Tensor:
    """Set `layer` to FastICA's unmixing of `x`, started `near` some sources; give its output."""
    whiten = _whitening(x)
    z = x @ whiten[:, :-1].T + whiten[:, -1]
    start = torch.randn(len(whiten), len(whiten)) if near is None else (near / near.std(0)).T @ z
    with warnings.catch_warnings(action="ignore"):  # A start need not have converged.
        ica = FastICA(whiten=False, max_iter=100, tol=1e-3, w_init=start.to(z).numpy())
        ica.fit(z.numpy())
    layer.weight.copy_(torch.from_numpy(ica.components_).to(x) @ whiten)
    return layer(x)[0]


def _attach_prior(density: Density, u: Tensor, spec: Spec) -> None:
    """Give the density a prior, where `u` is what its last dense layer puts out."""
    density.use_prior(spec)
    prior: Prior = density.prior.to(u)
    adapts = isinstance(prior, Learned) or not prior.unrestricted
    probabilities = torch.tensor([0.1, 0.5, 0.9]).to(u)
    low, middle, high = u.quantile(probabilities, dim=0)
    wanted = torch.special.ndtri(probabilities)[:, None]
    if not adapts:
        wanted = _prior_quantiles(prior, probabilities, density.sources)
    scale = (wanted[2] - wanted[0]) / (high - low).clamp_min(0.1 * u.std(0))
    # A skewed prior needs each source's long tail on the side of its own.
    if not isinstance(prior, Learned):
        shape = _prior_quantiles(prior, probabilities, density.sources, in_support=True)
        scale *= 1 - 2 * ((shape[2] + shape[0] - 2 * shape[1]) * (high + low - 2 * middle) < 0)
    shift = wanted[1] - scale * middle
    weight = density.dense_network.dense[-1].weight
    weight *= scale[:, None]
    weight[:, -1] += shift
    if not adapts:
        return
    if isinstance(prior, Learned):
        last, prior = prior.map, prior.base
    else:
        # The map onto the support is arbitrary, so a learned one makes up for its shape.
        last = density.back = _new_map(density, density.sources, u)
        density.layout["back"] = True
    targets = _prior_quantiles(prior, _levels(last), density.sources)
    _match_quantiles(last, u * scale + shift, targets)


def _prior_quantiles(prior: Prior, levels: Tensor, k: int, in_support: bool = False) -> Tensor:
    """`(levels, k)` quantiles before the map onto the support, from `log_prob` by quadrature."""
    t = torch.linspace(-9, 9, 3601).to(levels)[:, None].expand(-1, k)
    u, s, log_density = on_grid(prior, t)
    cdf = log_density.nan_to_num(-torch.inf).softmax(0).cumsum(0).T.contiguous()
    index = torch.searchsorted(cdf, levels.repeat(k, 1)).T.clamp_max(len(t) - 1)
    return (s if in_support else u).gather(0, index)


def _scores(layer: LearnedMap) -> Tensor:
    return torch.linspace(-_SPAN, _SPAN, layer.terms + 1).to(layer.weight)[:, None]


def _levels(layer: LearnedMap) -> Tensor:
    return torch.special.ndtr(_scores(layer))[:, 0]


def _match_quantiles(layer: LearnedMap, x: Tensor, targets: Tensor) -> None:
    """Take each column's quantiles at `_scores` near `targets`, with one tanh across each gap."""
    knots = x.quantile(_levels(layer), dim=0).T
    gaps, rises = knots.diff(dim=1).clamp_min(0.02), targets.T.diff(dim=1).clamp_min(0.02)
    a0 = 0.5 * (rises / gaps).amin(1, keepdim=True)
    a = (rises - a0 * gaps) / 2
    centres = (knots[:, 1:] + knots[:, :-1]) / 2
    layer.weight.copy_(torch.cat([a0.log(), a.log(), -gaps.log(), centres, 0 * a0], dim=1))
    layer.weight[:, -1] = (targets - layer(knots.T)).median(0).values


def _whitening(x: Tensor) -> Tensor:
    """`[W | b]` that gives `x` zero mean and identity covariance with the least rotation."""
    mean = x.double().mean(0)
    variances, axes = torch.linalg.eigh((x - mean).T @ (x - mean) / len(x))
    matrix = axes / variances.clamp_min(1e-12).sqrt() @ axes.T
    return torch.cat([matrix, -matrix @ mean[:, None]], dim=1).to(x)


def _square(affine: Tensor) -> Tensor:
    """`[W | b]` as a square matrix, so that affine maps compose by multiplication."""
    return torch.cat([affine, torch.eye(len(affine) + 1).to(affine)[-1:]])
