"""What the rows' neighbourhood graph says of their surface. Rows are `(n, m)` arrays."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, dijkstra, laplacian
from scipy.sparse.linalg import eigsh
from sklearn.neighbors import NearestNeighbors

_NEIGHBOURS = (12, 24, 48)
"""Of distinct settings. The first that joins all rows counts."""
_MOST_REPEATS, _JUMP = 100, 2.5
"""A setting's repeats end where the next neighbour is this much further off. A grid gives 1.4."""
_MOST_NEIGHBOURS = 0.15
"""As a share of the rows. More would join opposite sides of a fold."""
_CLUSTER, _DENSE, _ROUND = 20, 0.35, 0.5
"""At rest, so many neighbours lie within this share of the usual distance, and their deviation in
a further direction is this share of their largest. A squeezed part of a surface stays flat."""
_LANDMARKS = 100
_KERNEL_WIDTH = 1.5
"""Of an edge's weight `exp(−length² / width)`. Lengths are near 1, so most weigh about a half."""
_SHORTEST = 1e-9
"""A sparse graph takes an edge of length zero for none."""
_NOISE_FLOOR = 0.1
"""Of its mean over all directions, added to how much neighbours differ in each."""


def principal(x: np.ndarray, count: int) -> np.ndarray:
    """The first `count` principal components, at their own sizes."""
    left, values, _ = np.linalg.svd(x - x.mean(0), full_matrices=False)
    return left[:, :count] * values[:count]


def nearest(x: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The distances to each row's nearest others, and their indices; both `(n, count)`."""
    return NearestNeighbors(n_neighbors=count).fit(x).kneighbors()


def at_rest(x: np.ndarray, k: int) -> np.ndarray:
    """Which rows repeat a pose in which the rig idled, and would take up a part of its box.

    Their neighbours are far nearer than usual, and differ by noise alone: not along `k` directions.
    """
    distances, others = nearest(x, _CLUSTER)
    radius = distances[:, -1]
    dense = np.flatnonzero(radius < _DENSE * np.median(radius))
    around = x[others[dense]]
    spreads = np.linalg.svd(around - around.mean(1, keepdims=True), compute_uv=False)
    resting = np.zeros(len(x), bool)
    resting[dense] = spreads[:, k] >= _ROUND * spreads[:, 0]
    return resting


def slow_directions(x: np.ndarray, count: int) -> np.ndarray:
    """The `count` projections that vary most, for how little neighbours differ in them.

    This is slow feature analysis on a graph (Sprekeler, 2011). It weights down noise and fine
    ripples, through which distant parts of a surface can look like neighbours.
    """
    slow = x
    for _ in range(2):  # The second round has better neighbours.
        steps = (x[:, None] - x[nearest(slow, _NEIGHBOURS[0])[1]]).reshape(-1, x.shape[1])
        variances, axes = np.linalg.eigh(steps.T @ steps / len(steps))
        floor = _NOISE_FLOOR * variances.mean() + _SHORTEST
        slow = principal(x @ axes / np.sqrt(variances + floor), count)
    return slow


def neighbourhood(x: np.ndarray) -> sparse.csr_matrix | None:
    """The graph of nearest neighbours, or `None` if the rows fall into separate clusters.

    Each edge is divided by its ends' mean distance to their neighbours, which evens out the
    density: conformal Isomap (de Silva and Tenenbaum, 2002).
    """
    n = len(x)
    for count in _repeats(x) * np.array(_NEIGHBOURS):
        count = min(count, int(_MOST_NEIGHBOURS * n))
        distances, others = nearest(x, count)
        spacing = distances.mean(1) + _SHORTEST
        lengths = distances / np.sqrt(spacing[:, None] * spacing[others]) + _SHORTEST
        ends = (np.arange(n).repeat(count), others.ravel())
        graph = sparse.csr_matrix((lengths.ravel(), ends), (n, n))
        if connected_components(graph, directed=False)[0] == 1:
            return graph.maximum(graph.T)
    return None


def _repeats(x: np.ndarray) -> int:
    """How often each setting was measured, by the typical row's distances to its neighbours."""
    distances = np.median(nearest(x, min(_MOST_REPEATS, len(x) // 2))[0], axis=0) + _SHORTEST
    jumps = distances[1:] / distances[:-1]
    return int(jumps.argmax()) + 2 if jumps.max() > _JUMP else 1


def geodesic(graph: sparse.csr_matrix, count: int) -> np.ndarray:
    """`count` coordinates whose distances are nearly those along the graph.

    This is landmark Isomap (the same paper). The first rows are the landmarks.
    """
    landmarks = min(_LANDMARKS, graph.shape[0])
    squares = dijkstra(graph, indices=range(landmarks)) ** 2
    among = squares[:, :landmarks]
    among = among - among.mean(0) - among.mean(1, keepdims=True) + among.mean()
    values, vectors = np.linalg.eigh(-among / 2)
    axes = vectors[:, ::-1][:, :count] / np.sqrt(values[::-1][:count].clip(_SHORTEST))
    return -(squares - squares.mean(1, keepdims=True)).T @ axes / 2


def harmonics(graph: sparse.csr_matrix, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The smoothest functions on the graph, `(n, count)` and standardised, and their eigenvalues.

    They are the Laplacian eigenmap (Belkin and Niyogi, 2003). On a box that is evenly filled and
    conformally bent, each is a product of cosines of the sources.
    """
    weights = graph.copy()
    weights.data = np.exp(-(graph.data**2) / _KERNEL_WIDTH).clip(_SHORTEST)
    matrix, root_degrees = laplacian(weights, normed=True, return_diag=True)
    start = np.random.default_rng(0).uniform(size=len(root_degrees))
    values, vectors = eigsh(matrix.tocsc(), count + 1, sigma=-1e-3, v0=start)
    functions = vectors[:, 1:] / root_degrees[:, None]
    return (functions - functions.mean(0)) / functions.std(0), values[1:]
