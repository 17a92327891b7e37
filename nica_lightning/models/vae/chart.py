"""Sources with limits, on the surface of a VAE's latents.

They are taken to be the slowest coordinates `u` that fill the unit box evenly:

    minimise  Σᵢ E log |∇uᵢ|  −  E log |det(∇u / |∇u|)|  +  a weight × unevenness,

with gradients measured against the change in the image. Among maps that fill the box once, the
first term is least where they are orthogonal, by Hadamard's inequality, and a fold raises it. The
second asks for orthogonality directly, which helps while the box is not yet even.

Coordinates are added one at a time, as in extended slow feature analysis (Sprekeler, Zito and
Wiskott, 2014). A rig's chart is sought on a grid instead, which more than three would outgrow.
"""

import itertools
import math

import torch
from scipy.linalg import eigh
from torch import Tensor

from nica_lightning.fitted.vae.unfolding import Waves
from nica_lightning.models.vae.surface import Surface
from nica_lightning.search.charts import box
from nica_lightning.search.linear import whitened

_MOST_FUNCTIONS, _ROWS_PER_FUNCTION = 500, 10
"""The smoothest combinations of the waves, of which the coordinates are made."""
_LEAST_SIZE = 1e-3
"""Of the smoothest. In few dimensions the waves repeat each other, and the rest is rounding."""
_OVERTONE_DEGREES = {1: 10, 2: 8, 3: 6, 4: 4, 5: 4}
"""Of the polynomials in so many coordinates that the next must not be: up to about 100 terms."""
_OVERTONE_PRICE, _ALONG_PRICE = 3.0, 12.0
"""For a new coordinate's variance that those explain, and for its slope along the earlier ones."""
_EVENNESS, _OUTSIDE = 200.0, 10.0
"""The weight of unevenness; and within it, of the points' squared distance outside the box."""
_PAIR_DEGREE, _TRIPLE_DEGREE, _TRIPLE_FREQUENCY = 6, 2, 2.5
"""Of the cosines whose products must have no mean. Each square is divided by its frequency."""
_ANGLE_ROWS, _LEAST_ANGLE = 2000, 0.17
"""The rows at which angles are taken; and about the error of a tangent, in radians."""
_ITERATIONS = 40
"""Of L-BFGS. More only fit the errors in the tangents."""
_RIDGE = 1e-4
"""On the slopes of the fit to a start, so that it does not follow single rows."""
_STIFFNESS = 60.0
"""How much more the loss curves with a function's values than with the slowest one's slopes."""


class Chart:
    """Coordinates on a `surface`, as weights `(functions, k)` of its smoothest functions."""

    def __init__(self, surface: Surface) -> None:
        self.waves = waves = Waves(surface.width, surface.k)
        z = surface.z
        features = waves.features(z)
        self.mean = features.mean(0)
        features -= self.mean
        roughness = sum(
            moments(waves.slopes(z, axis.expand_as(z))) for axis in torch.eye(surface.width).to(z)
        )
        count = min(_MOST_FUNCTIONS, len(z) // _ROWS_PER_FUNCTION)
        self.mixtures = slowest(moments(features), torch.as_tensor(roughness), count)
        sizes = (features @ self.mixtures).std(0)
        self.mixtures = (self.mixtures / sizes)[:, sizes > _LEAST_SIZE * sizes.max()]
        self.values = (features @ self.mixtures).float()
        slopes = [waves.slopes(z, step) @ self.mixtures for step in surface.steps.unbind(2)]
        self.slopes = torch.stack(slopes, dim=1).float()
        self.variance = moments(self.values)
        self.energy = moments(self.slopes)
        relative = self.energy / self.energy.diag().min()
        self.gram = self.variance + _RIDGE * relative
        curvatures, axes = torch.linalg.eigh(relative + _STIFFNESS * self.variance)
        self.units = axes / curvatures.sqrt()
        self.weights = torch.zeros(self.mixtures.shape[1], 0)
        for _ in range(surface.k):
            self._grow()

    def _grow(self) -> None:
        """Add a coordinate. With the one before, it is also tried turned by 45°."""
        start = box.ranks(self.values @ torch.cat([self.weights, self._next()], dim=1))
        starts = [start]
        if start.shape[1] > 1:
            turned = whitened(start)[0]
            turned[:, -2:] = turned[:, -2:] @ box.rotation(torch.tensor(math.pi / 4))
            starts.append(turned)
        self.weights = min(map(self._slid, starts), key=self._loss)

    def coordinates(self) -> Waves:
        """The map from the surface's points to its coordinates, standardised."""
        weights = self.weights / (self.values @ self.weights).std(0)
        self.waves.weight = self.mixtures @ weights.double()
        self.waves.bias = -self.mean @ self.waves.weight
        return self.waves

    def _next(self) -> Tensor:
        """The slowest function that is no overtone of the coordinates so far."""
        variance = self.variance.clone()
        energy = self.energy.clone()
        if k := self.weights.shape[1]:
            degree = _OVERTONE_DEGREES[k]
            terms = box.terms(k, lambda term: sum(term) <= degree, degree)
            overtones = torch.linalg.qr(box.basis(box.ranks(self.values @ self.weights), terms)).Q
            explained = overtones.T @ self.values
            variance -= _OVERTONE_PRICE * explained.T @ explained / len(self.values)
            earlier = torch.linalg.qr(self.slopes @ self.weights).Q
            energy += _ALONG_PRICE * moments(earlier.mT @ self.slopes)
        return slowest(variance, energy, 1)

    @torch.enable_grad()
    def _slid(self, start: Tensor) -> Tensor:
        """The weights at the least `_loss` near the ranks of `start`, `(n, k)`."""
        target = self.values.T @ (box.ranks(start) - 0.5) / len(start)
        weights = torch.linalg.solve(self.gram, target)
        change = torch.zeros(weights.shape, requires_grad=True)
        optimiser = torch.optim.LBFGS([change], max_iter=_ITERATIONS, line_search_fn="strong_wolfe")

        def closure() -> Tensor:
            optimiser.zero_grad()
            loss = self._loss(weights + self.units @ change)
            loss.backward()
            return loss.detach()

        optimiser.step(closure)
        return weights + self.units @ change.detach()

    def _loss(self, weights: Tensor) -> Tensor:
        free = 0.5 + self.values @ weights
        u = free.clamp(0, 1)
        gradients = self.slopes @ weights
        lengths = gradients.square().sum(1, keepdim=True).sqrt()
        directions = (gradients / lengths)[:_ANGLE_ROWS]
        cosines = directions.mT @ directions + _LEAST_ANGLE**2 * torch.eye(u.shape[1])
        volumes = torch.linalg.cholesky(cosines).diagonal(dim1=1, dim2=2).log().sum(1)
        uneven = unevenness(u) + _OUTSIDE * (free - u).square().mean()
        return lengths.log().mean(0).sum() - volumes.mean() + _EVENNESS * uneven


def unevenness(u: Tensor) -> Tensor:
    """How far `(n, k)` points are from filling the box evenly, singly, in pairs and in triples."""
    n, k = u.shape
    waves = box.cosines(u, _PAIR_DEGREE)[..., 1:]
    j = torch.arange(1, _PAIR_DEGREE + 1)
    total = (waves.mean(0).square() / j).sum()
    pairs = torch.einsum("nia,njb->ijab", waves, waves) / n
    total += (pairs.square() / (j[:, None] ** 2 + j**2).sqrt()).sum((2, 3)).triu(1).sum()
    low = waves[..., :_TRIPLE_DEGREE]
    for a, b in itertools.combinations(range(k - 1), 2):
        products = (low[:, a, :, None] * low[:, b, None]).flatten(1)
        total += (products.T @ low[:, b + 1 :].flatten(1) / n).square().sum() / _TRIPLE_FREQUENCY
    return total


def moments(rows: Tensor) -> Tensor:
    """`Σ xxᵀ / n`, over all but the last axis of `(n, ..., functions)`."""
    flat = rows.flatten(0, -2)
    return flat.T @ flat / len(rows)


def slowest(variance: Tensor, energy: Tensor, count: int) -> Tensor:
    """The `count` combinations with the most `variance` for their `energy`."""
    floor = 1e-6 * energy.diag().mean() * torch.eye(len(energy))
    vectors = eigh(variance.double().numpy(), (energy + floor).double().numpy())[1]
    return torch.from_numpy(vectors[:, -count:]).flip(1).to(variance)
