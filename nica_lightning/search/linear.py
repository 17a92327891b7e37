"""Classical linear ICA, from which fits start. Rows are `(n, k)`."""

import torch
from torch import Tensor

from nica_lightning.search import settings


def whitened(x: Tensor) -> tuple[Tensor, Tensor]:
    """`x` with zero mean and identity covariance, and the `[W | b]` that does it, turning least."""
    mean = x.double().mean(0)
    variances, axes = torch.linalg.eigh((x - mean).T @ (x - mean) / len(x))
    matrix = axes / variances.clamp_min(1e-12).sqrt() @ axes.T
    return ((x - mean) @ matrix).to(x), torch.column_stack([matrix, -matrix @ mean]).to(x)


def nearest_rotation(matrix: Tensor) -> Tensor:
    """The orthogonal factor of the polar decomposition, which exists for a singular matrix too."""
    left, _, right = torch.linalg.svd(matrix)
    return left @ right


def fastica(z: Tensor, start: Tensor) -> Tensor:
    """The rotation `W` that unmixes white `z`, from near `start` (Hyvärinen, 1999).

        W ← nearest rotation to  mean[tanh(Wz) zᵀ] − diag(mean[1 − tanh²(Wz)]) W

    scikit-learn's divides by zero from a singular start, and warns where it has not converged.
    """
    rotation = nearest_rotation(start)
    for _ in range(settings.ICA_STEPS):
        t = (z @ (2 * rotation.T)).sigmoid_().mul_(2).sub_(1)  # Faster than tanh on some CPUs.
        update = t.T @ z / len(z) - (1 - t.square_().mean(0))[:, None] * rotation
        rotation, before = nearest_rotation(update), rotation
        if 1 - (rotation * before).sum(1).abs().min() < settings.ICA_TOLERANCE:
            break
    return rotation
