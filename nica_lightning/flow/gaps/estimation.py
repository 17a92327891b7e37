"""Fitting a `RowGaussian` to a table, with or without gaps."""

import numpy as np
import torch
from scipy.optimize import isotonic_regression
from torch import Generator, Tensor

from nica_lightning.flow.gaps.gaussian import RowGaussian
from nica_lightning.observations import in_even_runs

_MOST_COLUMNS, _MOST_COMPONENTS, _ROWS_PER_COMPONENT = 512, 64, 5
"""A wider table keeps only its first principal components, as many as its rows can show."""
_FEWEST_ROWS, _MOST_ROWS, _MOST_VALUES, _RUN_ROWS = 400, 20_000, 5_000_000, 100
"""The rows that are looked at, in runs of neighbours."""
_AMPLE_ROWS = 50
"""For each column. With fewer, a sample's eigenvalues are spread by more than 30%."""
_COMPLETE_ROWS = 1.5
"""For each column. So many show an exact relation, which EM keeps but would not find."""
_FEWEST_VALUES = 200
"""Of each column among the rows that are looked at, if it has so many."""
_FOLDS, _FACTOR_STEPS = 5, 3
_NEIGHBOURS, _ROWS_PER_NEIGHBOUR = 20, 20
"""Of a column, from which it is first predicted. Ten to thirty do about equally well."""
_LEAST_VARIANCE = 1e-12
"""Of a direction, as a share of the greatest. An exact relation between columns has less."""
_LEAST_UNIT = 1e-3
"""Of a column's deviation, so that no column gets all the weight."""
_LAGS = 4
"""Two follow an oscillation, and two more the noise on it."""
_CHANCE = 30.0
"""Rows times the summed squares of four autocorrelations is χ², and passes this once in 200,000."""
_LEAST_GAIN = 0.01
"""In nats for a cell. A weaker order, as that of stock returns, is not worth its time."""
_FEWEST_ROUNDS, _MOST_ROUNDS, _ROUND_VALUES = 8, 40, 4_000_000
"""Of EM. A column that is mostly missing needs many, which a small table can afford."""


def sampled(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Those of the rising `rows` of a table that a Gaussian is fitted to."""
    some = in_even_runs(
        rows, min(_MOST_ROWS, max(_MOST_VALUES // values.shape[1], _FEWEST_ROWS)), _RUN_ROWS
    )
    if len(some) == len(rows):
        return rows
    scarce = np.count_nonzero(~np.isnan(values[some]), axis=0) < _FEWEST_VALUES
    more = [rows[~np.isnan(values[rows, j])][:_FEWEST_VALUES] for j in np.flatnonzero(scarce)]
    return np.unique(np.concatenate([some, *more]))


def fitted(x: Tensor, follows: Tensor) -> RowGaussian:
    """For `(n, m)` rows. Gaps are drawn and the model is fitted in turn: stochastic EM."""
    complete = ~x.isnan().any(1)
    if complete.all():
        return _of_complete(x, follows)
    if complete.sum() > _COMPLETE_ROWS * x.shape[1]:
        gaussian = _of_complete(x[complete], (follows & complete.roll(1))[complete])
        gaussian.unit = gaussian.unit.where(gaussian.unit > 0, _deviation(x))
    else:
        gaussian = _of_complete(x.where(~x.isnan(), x.nanmedian(0).values.nan_to_num()), follows)
    rounds = min(max(_ROUND_VALUES // x.numel(), _FEWEST_ROUNDS), _MOST_ROUNDS)
    random = Generator().manual_seed(0)
    for _ in range(rounds):
        gaussian = _of_complete(gaussian.filled(x, follows, random), follows)
    return gaussian


def _deviation(x: Tensor) -> Tensor:
    """Of each column's present cells; exactly 0 for a constant one."""
    x = x - x.nanmedian(0).values
    size = x.nan_to_num().abs().amax(0)  # Squares of the values could overflow.
    z = x / size
    return ((z - z.nanmean(0)).square().nanmean(0).sqrt() * size).nan_to_num()


def _of_complete(x: Tensor, follows: Tensor) -> RowGaussian:
    deviation = _deviation(x)
    mean = x[0] + (x - x[0]).mean(0)
    gaussian = RowGaussian(mean, deviation, x[:0], x.new_zeros(x.shape[1], 0))
    z = gaussian.centred(x)
    if x.shape[1] > _MOST_COLUMNS:
        noise, gaussian.matrix = _factors(z)
        gaussian.unit = deviation * noise
        return gaussian
    if len(z) >= _AMPLE_ROWS * z.shape[1] or len(z) < 2 * _FOLDS:
        variances, axes = torch.linalg.eigh(z.T @ z / len(z))
        gaussian.matrix = axes / _floored(variances).sqrt()
    else:
        gaussian.matrix = _shrunk_whitening(z)
    _add_order(gaussian, z, follows)
    return gaussian


def _floored(variances: Tensor) -> Tensor:
    return variances.clamp_min(_LEAST_VARIANCE * max(float(variances.max()), 1))


def _shrunk_whitening(z: Tensor) -> Tensor:
    """For too few rows to show a covariance: a sparse whitening, and then one of what that leaves.

    The result's columns lie along the principal axes.
    """
    sparse = _by_neighbours(z.T @ z / len(z), min(_NEIGHBOURS, len(z) // _ROWS_PER_NEIGHBOUR))
    rough = z @ sparse
    axes = torch.linalg.eigh(rough.T @ rough).eigenvectors
    left, sizes, _ = torch.linalg.svd(sparse @ axes / _floored(_held_out_variances(rough)).sqrt())
    return left / _floored(sizes**-2).sqrt()


def _by_neighbours(correlation: Tensor, count: int) -> Tensor:
    """Whitens each column by its regression on the likest few before it (Vecchia, 1988)."""
    m = len(correlation)
    likeness, others = correlation.abs().tril(-1).topk(min(count, m), dim=1)
    used = (likeness > 0).to(correlation)
    among = correlation[others[:, :, None], others[:, None]] * used[:, :, None] * used[:, None]
    with_own = correlation.gather(1, others) * used
    slopes = torch.linalg.solve(among + _LEAST_UNIT**2 * torch.eye(others.shape[1]), with_own)
    left = (correlation.diag() - (slopes * with_own).sum(1)).clamp_min(_LEAST_UNIT**2)
    return torch.eye(m).to(slopes).scatter_add(1, others, -slopes).T / left.sqrt()


def _held_out_variances(z: Tensor) -> Tensor:
    """The variance that new rows have along each principal axis, the weakest first.

    A sample's own eigenvalues are too far apart. These are cross-validated (Bartz, 2016).
    """
    whole = z.T @ z
    sums = torch.zeros_like(z[0])
    for fold in range(_FOLDS):
        held_out = z[fold::_FOLDS]
        axes = torch.linalg.eigh(whole - held_out.T @ held_out).eigenvectors
        sums += (held_out @ axes).square().sum(0)
    return torch.from_numpy(isotonic_regression((sums / len(z)).numpy()).x)


def _factors(z: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's noise `(m,)`, and the `U` that whitens rows in those units."""
    from sklearn.utils.extmath import randomized_svd  # A second, which `load` is spared.

    n, m = z.shape
    r = max(min(_MOST_COMPONENTS, n // _ROWS_PER_COMPONENT), 1)

    noise = torch.ones_like(z[0])
    for _ in range(_FACTOR_STEPS):
        unit = noise
        _, sizes, found = randomized_svd((z / unit).numpy(), r, n_iter=1, random_state=0)
        # Noise alone gives a component up to this variance (Marchenko and Pastur, 1967).
        clear = sizes**2 / n > (1 + (m / n) ** 0.5) ** 2
        axes = torch.from_numpy(found[clear].T.copy())
        left = z - z / unit @ axes @ axes.T * unit
        noise = (left.square().sum(0) / max(n - clear.sum() - 1, 1)).sqrt().clamp_min(_LEAST_UNIT)
    return unit, axes * torch.from_numpy(1 - n**0.5 / sizes[clear]).sqrt()


def _add_order(gaussian: RowGaussian, z: Tensor, follows: Tensor) -> None:
    """Give the white components their autocorrelations, if the rows show an order.

    The strongest are first turned to be uncorrelated at lag 1 too, as by AMUSE.
    """
    white = z @ gaussian.matrix
    turned = min(len(z) // _AMPLE_ROWS, z.shape[1])
    weak = z.shape[1] - turned
    lagged = white[follows, weak:].T @ white.roll(1, 0)[follows, weak:]
    rotation = torch.block_diag(torch.eye(weak), torch.linalg.eigh(lagged + lagged.T).eigenvectors)
    white = white @ rotation
    reaches = follows
    products = []
    for lag in range(1, _LAGS + 1):
        products.append(reaches.to(z) @ (white * white.roll(lag, 0)))
        reaches = reaches & follows.roll(lag)
    # Over all rows' squares, so that their Toeplitz matrix is positive definite.
    found = torch.stack(products, dim=1) / (white.square().sum(0)[:, None] + 1)
    # The rotation picks the directions in which chance is greatest.
    chance = _CHANCE + 4 * turned * (torch.arange(z.shape[1]) >= weak)[:, None]
    found *= len(z) * found.square().sum(1, keepdim=True) > chance
    if weak:  # The components are then uncertain themselves, by about this share.
        found *= max(1 - z.shape[1] / len(z), 0)
    if -(1 - found.square().amax(1)).log().mean() / 2 > _LEAST_GAIN:
        gaussian.matrix = gaussian.matrix @ rotation
        gaussian.autocorrelation = found
