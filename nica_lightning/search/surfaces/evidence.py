"""Held-out evidence for a surface, in forms that do not depend on the sources' shapes.

Under a fixed prior, a curved surface would gain by reshaping sources that are not Laplace, or not
yet unmixed. That is no evidence of curvature.
"""

import torch
from sklearn.linear_model import RidgeCV
from sklearn.mixture import GaussianMixture
from torch import Tensor

from nica_lightning.flow.surfaces.base import Surface
from nica_lightning.flow.surfaces.plane import Plane

_MOST_ROWS = 5000
_FEATURES, _ROWS_PER_FEATURE = 200, 10
_PENALTIES = (1e-2, 1.0, 1e2, 1e4, 1e6)
_REACH = 4.0
"""In deviations. Beyond it a coordinate's features are flat, so that outliers predict nothing."""
_GAUSSIANS, _ROWS_PER_PARAMETER = 8, 5
"""In the mixture that stands in for the sources' density; fewer where rows are few."""


def curvature(x: Tensor, held_out: Tensor, sources: int) -> Tensor:
    """What each held-out row gains, in nats, if a plane's noise is predicted from its coordinates.

    In `p(x) = p(z) p(noise | z)`, the first factor is the same either way. The prediction is a
    ridge regression on random features, which takes a fraction of a second.
    """
    plane = Plane.fitted(x := x[:_MOST_ROWS], sources)
    random = torch.Generator().manual_seed(0)
    count = min(_FEATURES, len(x) // _ROWS_PER_FEATURE)
    weights = torch.randn(sources + 1, count, generator=random, dtype=torch.float64)

    def features(z: Tensor) -> Tensor:
        return (z.clamp(-_REACH, _REACH) @ weights[1:] / sources**0.5 + weights[0]).tanh()

    (z, noise) = plane.split(x)
    (new_z, new_noise) = plane.split(held_out)
    ridge = RidgeCV(_PENALTIES, alpha_per_target=True).fit(features(z).numpy(), noise.numpy())

    def left(z: Tensor, noise: Tensor) -> Tensor:
        return noise - torch.from_numpy(ridge.predict(features(z).numpy())).view_as(noise)

    def log_prob(fitted: Tensor, new: Tensor) -> Tensor:
        return Plane.fitted(fitted, 0).log_prob(new, lambda z: z.sum(1))

    return log_prob(left(z, noise), left(new_z, new_noise)) - log_prob(noise, new_noise)


@torch.no_grad()
def log_likelihoods(surface: Surface, x: Tensor, held_out: Tensor) -> Tensor:
    """Of each held-out row, with a mixture of Gaussians fitted to the coordinates of `x`."""
    z = surface.encode(x[:_MOST_ROWS]).double().numpy()
    parameters = (surface.sources + 1) * (surface.sources + 2) // 2
    count = min(max(len(z) // (_ROWS_PER_PARAMETER * parameters), 1), _GAUSSIANS)
    mixture = GaussianMixture(count, tol=1e-2, init_params="k-means++", random_state=0).fit(z)
    normal = torch.distributions.MultivariateNormal(
        torch.from_numpy(mixture.means_),
        torch.from_numpy(mixture.covariances_) + surface.blur.diag(),
    )
    weights = torch.distributions.Categorical(torch.from_numpy(mixture.weights_))
    density = torch.distributions.MixtureSameFamily(weights, normal, validate_args=False)
    return surface.log_prob(held_out, lambda z: density.log_prob(z.double()))
