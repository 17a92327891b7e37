"""Columns that count the rows or tell their time, and so are no signals."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from nica_lightning.io.tables.sheet import listed
from nica_lightning.observations import column_blocks, thinned

_FEWEST_ROWS, _FEWEST_VALUES = 20, 10
"""In fewer rows a signal can run one way by chance, and with fewer values a column is a flag."""
_MOST_JITTER = 0.05
"""A clock may run back by this share of the way that it runs forward, as late packets make it."""
_STEPS_PER_WRAP = 3
"""A counter takes at least so many steps for each return. Noise takes one."""
_PACE = 2.0
"""The most by which a clock's pace differs between the tenths of a table. Sorted, even a Gaussian
signal is four times as fast in its tails as in its middle."""
_FOLLOWED = 0.25
"""The share of an uneven column that the others must explain for the table to be sorted by it."""
_MOST_PAUSES = 0.01
"""The share of its steps in which an even clock may skip."""
_MOST_WITNESSES, _ROWS_PER_WITNESS = 64, 10

_SECONDS = {
    "s|secs?|seconds?": 1.0,
    "ms|msecs?|millis|milliseconds?": 1e-3,
    "[uµμ]s|usecs?|micros|microseconds?": 1e-6,
    "ns|nanos|nanoseconds?": 1e-9,
    "mins?|minutes?": 60.0,
    "h|hrs?|hours?": 3600.0,
    "days?": 86_400.0,
}
_UNIX_TIMES = (9e8, 4e9)
"""In seconds: the years 1998 to 2096. A Unix time's size tells its unit."""
_TIME = re.compile(r"times?|timestamps?|elapsed|uptime|clock|seconds|zeit|temps|tiempo")


def counters(values: np.ndarray, names: Sequence[str]) -> list[int]:
    """The columns of `(n, m)` values that are clocks or counters; none if all of them would be.

    Running one way is not enough: so does a signal by which the table was sorted.
    """
    if len(values) < _FEWEST_ROWS:
        return []
    rising = np.zeros(len(names), dtype=bool)
    for place, block in column_blocks(values, np.arange(len(values))):
        rising[place] = _run_one_way(block)
    found = [j for j in np.flatnonzero(rising).tolist() if _counts(values, j, names[j], ~rising)]
    return found if len(found) < len(names) else []


def no_signals(names: list[str]) -> str:
    """The notice for the `counters` of these names."""
    return (
        f"Column(s) {listed(names)} count the rows or tell the time, so they are not fitted, and "
        "stay as they are."
    )


def timing(clocks: Mapping[str, np.ndarray]) -> tuple[float | None, np.ndarray]:
    """The rate in Hz and the rows after pauses, by the first even clock whose unit is known."""
    for name, clock in clocks.items():
        unit = _unit(name, clock) if len(clock) >= _FEWEST_ROWS else None
        if unit is not None and (found := _even_rate(clock, unit)) is not None:
            return found
    return None, np.zeros(0, dtype=np.int64)


def _even_rate(clock: np.ndarray, unit: float) -> tuple[float, np.ndarray] | None:
    steps = np.diff(clock)
    if not np.isfinite(clock).all() or np.median(steps) <= 0:
        return None
    paused = (steps <= 0) | (steps > 1.75 * np.median(steps))  # Nearer two steps than one.
    step = steps[~paused].mean()
    wander = np.ptp(np.cumsum(steps[~paused] - step))
    if paused.mean() > _MOST_PAUSES or wander > step:
        return None
    # Times are rounded, so take the shortest number that they allow: 256, and not 255.9997.
    rate = 1 / (step * unit)
    error = max(wander / steps[~paused].sum(), 1e-12)
    spellings = (float(f"{rate:.{digits}g}") for digits in range(1, 18))
    shortest = next(short for short in spellings if abs(short / rate - 1) <= error)
    return shortest, np.flatnonzero(paused) + 1


@np.errstate(all="ignore")
def _run_one_way(block: np.ndarray) -> np.ndarray:
    """Mask the rows of `block` that run one way, but for pauses, returns and a little jitter.

    A return jumps over half the range, as a counter that wraps does, or to its first tenth, as the
    timer of a trial does.
    """
    rises = np.count_nonzero(block[:, 1:] > block[:, :-1], axis=1)
    falls = np.count_nonzero(block[:, 1:] < block[:, :-1], axis=1)
    most = np.maximum(rises, falls)
    fewest = np.minimum(rises, falls)
    found = (_STEPS_PER_WRAP * fewest <= most) & (most >= _FEWEST_VALUES)
    rising = block[found] * np.where(rises < falls, -1, 1)[found, None]
    steps = np.nan_to_num(np.diff(rising))
    start = np.nanmin(rising, axis=1, keepdims=True)
    span = np.nanmax(rising, axis=1, keepdims=True) - start
    returns = (steps < -span / 2) | (rising[:, 1:] < start + span / 10)
    jitter = -(steps.clip(max=0) * ~returns).sum(axis=1)
    found[found] = jitter <= _MOST_JITTER * steps.clip(min=0).sum(axis=1)
    return found


@np.errstate(all="ignore")
def _counts(values: np.ndarray, j: int, name: str, signals: np.ndarray) -> bool:
    """Whether column `j`, which runs one way, does so by its name or by its pace."""
    column = values[np.isfinite(values[:, j]), j].astype(float)
    if len(column) < _FEWEST_ROWS or len(np.unique(column)) <= _FEWEST_VALUES:
        return False
    if _tells_time(name) and all(map(_is_of_time, _words(name))):  # Unlike `reaction_time`.
        return True
    steps = np.diff(column)
    steps *= np.sign(np.sign(steps).sum())
    wraps = steps < -np.ptp(column) / 10
    if wraps.any() and (column % 1).any():  # A sawtooth is a signal.
        return False
    forward = steps[~wraps]
    moving = forward[forward > 0]
    if len(moving) < _FEWEST_VALUES:
        return False
    # A pause counts as one long step, so that it does not change the pace.
    tenths = np.array_split(forward.clip(0, np.quantile(moving, 1 - _MOST_PAUSES)), 10)
    pace = [tenth.mean() for tenth in tenths]
    if max(pace) > _PACE * min(pace):
        return False
    even = np.mean(np.abs(forward / np.median(moving) - 1) < 0.5) > 1 - _MOST_PAUSES
    return bool(even or wraps.any() or not _is_followed(values, j, signals))


def _is_followed(values: np.ndarray, j: int, signals: np.ndarray) -> bool:
    """Whether the `signals` mix with column `j`, as those of a table that is sorted by it do.

    Slow signals correlate with a clock too, but in a sorted table the rest of each is white.
    """
    rows = thinned(values, 5000)
    signals = signals & (np.isfinite(rows).mean(axis=0) > 0.5)
    rows = rows[np.isfinite(rows[:, signals]).all(axis=1) & np.isfinite(rows[:, j])]
    others = rows[:, signals][:, : min(_MOST_WITNESSES, len(rows) // _ROWS_PER_WITNESS)]
    others = others[:, np.ptp(others, axis=0) > 0] if others.size else others
    if not others.size:
        return False
    own = (rows[:, j] - rows[0, j]) / np.ptp(rows[:, j])
    others = (others - others.mean(axis=0)) / np.ptp(others, axis=0)
    # Half the mean square of the steps is the variance of what is white.
    white = np.diff(others, axis=0).var(axis=0).sum() / 2 > others.var(axis=0).sum() / 10
    predicted = others @ np.linalg.lstsq(others, own - own.mean(), rcond=None)[0]
    return bool(white and predicted.var() > _FOLLOWED * own.var())


def _unit(name: str, clock: np.ndarray) -> float | None:
    """Seconds in one unit of the clock. Whole numbers without a unit may count anything."""
    words = _words(name)
    tells_time = _tells_time(name) or re.fullmatch(r"x\d+", name) is not None
    for pattern, seconds in _SECONDS.items():
        if any(re.fullmatch(pattern, word) for word in words) and (tells_time or len(words) == 1):
            return seconds
    for seconds in (1.0, 1e-3, 1e-6, 1e-9):
        if _UNIX_TIMES[0] < clock[0] * seconds < _UNIX_TIMES[1] and tells_time:
            return seconds
    return 1.0 if tells_time and (clock % 1).any() else None


def _tells_time(name: str) -> bool:
    """A capital `T` is more often a temperature."""
    return re.match(r"t(\W|_|$)", name) is not None or any(map(_TIME.fullmatch, _words(name)))


def _is_of_time(word: str) -> bool:
    patterns = (_TIME.pattern, "t|stamp|in|unix", *_SECONDS)
    return any(re.fullmatch(pattern, word) for pattern in patterns)


def _words(name: str) -> list[str]:
    """`timeStamp (ms)` has the words `time`, `stamp` and `ms`."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
