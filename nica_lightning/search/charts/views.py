"""The views of the rows in which charts are started, fitted and judged."""

import numpy as np
import torch
from scipy.stats import rankdata
from sklearn.preprocessing import scale
from torch import Tensor

from nica_lightning.search.charts import box, graph

_COMPONENTS, _SLOW, _GEODESIC, _HARMONICS = 32, 8, 10, 30
"""How many of each are kept. More would add noise, or detail that is finer than a chart's."""
_SPIKES = 0.005
"""The most of a channel's values, at each end, that can count as spikes."""
_NEIGHBOURS = 5
"""In each of the two metrics, of those whose sources should be near a row's own."""
_SIZE = 2.0
"""The deviation of the first geodesic coordinate; about that of the channels' first component."""
_LINEAR, _LINEAR_SIZE = 5, 0.3
"""So many principal components join the smooth functions, for rows that fall into clusters."""
_NEW_SHARE = 0.4
"""An eigenvector is a new coordinate if polynomials of the earlier ones leave this much of it."""


class Views:
    """Two metrics give two graphs: the channels as they are, and their ranks' slow directions.

    The first follows a sensor's sharp peak. The second is not misled by noisy channels.

    Args:
        x: Rows `(n, channels)` in random order.
        components: The channels are principal components, whose sizes must be kept.

    Attributes:
        plain: Principal components of the standardised channels.
        ranked: The same of their ranks, which undo each sensor's own curve.
        geodesics: The coordinates of each graph that is connected; or else `ranked` alone.
        smooth: The graphs' harmonics, the rougher ones smaller; and a constant.
        neighbours: Each row's nearest, by index.
    """

    def __init__(self, x: Tensor, components: bool) -> None:
        values = _without_spikes(x.double().numpy())
        if components:
            plain = graph.principal(values, _COMPONENTS)
            ranked = plain = _SIZE * plain / plain[:, 0].std()
        else:
            plain = graph.principal(scale(values), _COMPONENTS)
            ranked = graph.principal(scale(rankdata(values, axis=0)), _COMPONENTS)
        metrics = [plain, graph.slow_directions(ranked, _SLOW)]
        graphs = [each for each in map(graph.neighbourhood, metrics) if each is not None]
        self.plain = _tensor(plain)
        self.ranked = _tensor(ranked)
        unrolled = (graph.geodesic(each, _GEODESIC) for each in graphs)
        self.geodesics = [_tensor(_SIZE * z / z[:, 0].std()) for z in unrolled] or [self.ranked]
        self._harmonics = []
        smooth = [np.ones((len(x), 1)), _LINEAR_SIZE * scale(ranked[:, :_LINEAR])]
        for functions, values in (graph.harmonics(each, _HARMONICS) for each in graphs):
            self._harmonics.append(_tensor(functions))
            smooth.append(functions * np.sqrt(values[1] / values.clip(values[1])))
        self.smooth = _tensor(np.hstack(smooth))
        indices = [graph.nearest(each, _NEIGHBOURS)[1] for each in metrics]
        self.neighbours = torch.from_numpy(np.hstack(indices))

    def starts(self, k: int) -> list[Tensor]:
        """Rough charts `(n, k)`: by principal components, by Isomap and by eigenmaps."""
        isomaps = [z[:, :k] for z in self.geodesics if z is not self.ranked]
        eigenmaps = [_without_overtones(each, k) for each in self._harmonics]
        return [box.turned(z) for z in (self.ranked[:, :k], *isomaps, *eigenmaps)]


def _without_spikes(values: np.ndarray) -> np.ndarray:
    """With the few that lie over half a channel's range beyond the rest brought back to there."""
    low, high = np.quantile(values, [_SPIKES, 1 - _SPIKES], axis=0)
    return values.clip(low - (high - low) / 2, high + (high - low) / 2)


def _without_overtones(harmonics: Tensor, k: int) -> Tensor:
    """The first `k` that the earlier ones do not predict (Dsilva et al., 2018)."""
    chosen = [0]
    for j in range(1, harmonics.shape[1]):
        if len(chosen) == k:
            break
        if box.unexplained(harmonics[:, [j]], harmonics[:, chosen]) > _NEW_SHARE:
            chosen.append(j)
    others = [j for j in range(harmonics.shape[1]) if j not in chosen]
    return harmonics[:, [*chosen, *others][:k]]


def _tensor(values: np.ndarray) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)
