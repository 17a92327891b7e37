"""The rule by which a source or a group is called reliable. `benchmarks/trust.py` calibrates it."""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
from scipy.linalg import orth, svdvals

from nica_lightning.data.conditions import by_label
from nica_lightning.fitted.sources import source_names
from nica_lightning.flow.theory import SAME_SOURCE
from nica_lightning.metrics import evidence
from nica_lightning.metrics.evidence import joined
from nica_lightning.metrics.independence import normal_scores, standardised
from nica_lightning.metrics.mcc import match
from nica_lightning.trust.sample import Sample
from nica_lightning.trust.ties import (
    CHART_LIMIT,
    CONFIRMED,
    JOINT_LIMIT,
    LINK,
    ORTHOGONAL_LIMIT,
    SIZE_LIMIT,
    VALUE_LIMIT,
    WIDEST_VALUE_LIMIT,
    Independence,
    Mixing,
    explained_by_distortion,
)

STABLE = SAME_SOURCE
CLEAR = 0.92
"""The clarity that a source needs: `STABLE`, and the error with which clarity is estimated."""
LIMITS = {
    "shape_level": evidence.SHAPE_LEVEL,
    "further_shape_level": evidence.FURTHER_SHAPE_LEVEL,
    "pair_level": evidence.PAIR_LEVEL,
    "turn_level": evidence.TURN_LEVEL,
    "value": VALUE_LIMIT,
    "widest_value": WIDEST_VALUE_LIMIT,
    "chart_value": CHART_LIMIT,
    "size": SIZE_LIMIT,
    "joint": JOINT_LIMIT,
    "link": LINK,
    "clarity": CLEAR,
}
"""The other thresholds, which are saved with a verdict so that its report can state them."""
_REGIMES = 20
"""Changing variance is sought between this many equal stretches of the rows."""

_UNSTABLE = f"the halves disagree, with a stability under {STABLE}"
_GAUSSIAN = "could be Gaussian noise, which has no single unmixing"
_BLEND = f"a blend with something left out, at a purity under {STABLE}: try more sources"
_NOISY = f"too much of it is the channels' noise, at a clarity under {CLEAR}"
_NO_OCT = f"a source is predicted at over {ORTHOGONAL_LIMIT}, so the flow has not found an OCT"
_EXCUSED = f"; tied, but Gaussianise + FastICA finds it at over {CONFIRMED} with ties under {LINK}"
_SPARE = "a spare latent, which is unused or was not unmixed"

Facts = dict[str, Any]


def judge(
    own: np.ndarray,
    rounds: Sequence[Sequence[np.ndarray]],
    sample: Sample,
    dynamics: Collection[str] = (),
    residual: tuple[np.ndarray, np.ndarray] | None = None,
    mixing: Mixing = "other",
    rivals: Mapping[str, np.ndarray] | None = None,
) -> tuple[list[Facts], list[Facts]]:
    """The verdict on each source and on each group, with the reason and the figures behind it.

    Args:
        own: The `(N, k)` sources that are judged, on the rows of `sample`.
        rounds: For each round, the sources of a fit to the first half and of one to the second.
        dynamics: What the model uses of `spectrum`, `variance` and `labels`.
        residual: Each source's `purity` and `clarity`, if there are fewer sources than columns.
        rivals: For some words that describe a rival model, each source's likeness to its version.
    """
    k = own.shape[1]
    pairs = [[_aligned(half, own) for half in halves] for halves in rounds]
    purity, clarity = np.ones((2, k)) if residual is None else residual
    independence = Independence(own, sample, dynamics, clarity, mixing)
    shared = independence.shared_sizes()
    ties = independence.ties()
    votes = [_told_apart(pair, sample, dynamics, shared) for pair in pairs]
    told = {kind: np.mean([vote[kind] for vote in votes], axis=0) > 0.5 for kind in votes[0]}
    if mixing == "chart":  # A chart makes each source uniform, so its shape says nothing.
        told = {"shape": np.zeros((k, k), dtype=bool), "limits": np.ones((k, k), dtype=bool)}
    shaped = np.diag(told["shape"]) | (mixing == "chart")
    alike = ~np.any(list(told.values()), axis=0)
    np.fill_diagonal(alike, k == 1 and not shaped[0])
    misfit = mixing == "orthogonal" and independence.contradicts_orthogonality(ties)
    stabilities = np.array([_agreement(own, pairs, sample, np.array([i])) for i in range(k)])
    excused = ties.tied & (stabilities >= STABLE) & (mixing == "linear" and residual is None)
    if sample.columns is not None and excused.any():
        excused &= explained_by_distortion(joined(sample.compared(own)), joined(sample.columns))

    names = source_names(k)
    sources = []
    for i, name in enumerate(names):
        stability = float(stabilities[i])
        faults = {
            _UNSTABLE: stability < STABLE,
            _likeness(i, alike, shaped, names): alike[i].any(),
            f"tied to other sources, {ties.figure(i)}": ties.tied[i] and not excused[i],
            _BLEND: told["shape"][i, i] and purity[i] < STABLE,
            _NOISY: clarity[i] < CLEAR,
            _NO_OCT: misfit,
        }
        for words, likeness in (rivals or {}).items():
            faults[f"{words}, and has it at only {likeness[i]:.2f}"] = likeness[i] < STABLE
        kinds = [kind for kind, table in told.items() if _tells(kind, table, i)]
        sources.append(
            {
                "source": name,
                **_verdict(stability, faults, _passed(kinds) + (_EXCUSED if excused[i] else "")),
                "group": None,
                "evidence": kinds,
                "non_gaussian": bool(shaped[i]),
                "tied": bool(ties.tied[i]),
                "predictable_value": float(ties.value[i]),
                "predictable_size": float(ties.size[i]),
            }
        )

    groups: list[Facts] = []
    failing = np.array([not source["reliable"] for source in sources])
    for inside in independence.groups(failing, alike & (shared | shared.T)):
        members = np.flatnonzero(inside)
        name = f"g{len(groups) + 1}"
        stability = _agreement(own, pairs, sample, members)
        faults = {
            _UNSTABLE: stability < STABLE,
            _GAUSSIAN: not shaped[inside].any() and alike[np.ix_(inside, ~inside)].any(),
            _NOISY: clarity[inside].min() < CLEAR,
            _NO_OCT: misfit,
        }
        if not any(faults.values()) and (figure := independence.across(inside)):
            faults[f"tied to the other sources, {figure}"] = True
        verdict = _verdict(
            stability, faults, "its span is found again, and is not tied to the rest"
        )
        groups.append({"name": name, "sources": [names[i] for i in members], **verdict})
        for member in members:
            sources[member]["group"] = name
    return sources, groups


def spare(
    own: np.ndarray, rounds: Sequence[Sequence[np.ndarray]], sample: Sample, first: int
) -> list[Facts]:
    """The verdict on a VAE's latents from column `first` on, of which it claims nothing.

    They are kept from `judge`, since an unused latent is a faint function of the others.
    """
    pairs = [[_aligned(half, own) for half in halves] for halves in rounds]
    return [
        {
            "source": name,
            **_verdict(_agreement(own, pairs, sample, np.array([i])), {_SPARE: True}, ""),
            **{"group": None, "evidence": [], "non_gaussian": False, "tied": False},
            **dict.fromkeys(["predictable_value", "predictable_size"]),
        }
        for i, name in enumerate(source_names(own.shape[1]))
        if i >= first
    ]


def _verdict(stability: float, faults: dict[str, Any], passed: str) -> Facts:
    found = [reason for reason, holds in faults.items() if holds]
    return {"stability": stability, "reliable": not found, "reason": "; ".join(found) or passed}


def _aligned(found: np.ndarray, own: np.ndarray) -> np.ndarray:
    """`found` in the order and sign of `own`, with zeros for a source that it lacks."""
    mine, theirs, correlation = match(found, own)
    aligned = np.zeros_like(own)
    aligned[:, mine] = found[:, theirs] * np.sign(correlation)
    return aligned


def span_agreement(one: np.ndarray, other: np.ndarray) -> float:
    """The least canonical correlation of two `(n, d)` sets; for `d = 1`, Pearson's, unsigned."""
    bases = [orth(standardised(each)) for each in (one, other)]
    if min(basis.shape[1] for basis in bases) < one.shape[1]:
        return 0.0
    return min(float(svdvals(bases[0].T @ bases[1]).min()), 1.0)


def _agreement(
    own: np.ndarray, pairs: Sequence[Sequence[np.ndarray]], sample: Sample, columns: np.ndarray
) -> float:
    """The lowest agreement between any two of the three versions, averaged over the rounds."""

    def lowest(*versions: np.ndarray) -> float:
        spans = [joined(sample.compared(version[:, columns])) for version in versions]
        return min(itertools.starmap(span_agreement, itertools.combinations(spans, 2)))

    return float(np.mean([lowest(own, *pair) for pair in pairs]))


def _told_apart(
    pair: Sequence[np.ndarray], sample: Sample, dynamics: Collection[str], shared: np.ndarray
) -> dict[str, np.ndarray]:
    """For each kind of evidence, the `(k, k)` pairs that it tells apart, in one round of refits.

    The diagonal of `shape` says which sources are not Gaussian.
    """
    halves = [sample.compared(sources) for sources in pair]
    shaped = evidence.non_gaussian(halves, sample.columns)
    errors = evidence.unseen(halves)
    told = {"shape": shaped | shaped[:, None]}
    for i, j in np.argwhere(shared & told["shape"]):
        told["shape"][[i, j], [j, i]] = evidence.has_axes(errors[:, i], errors[:, j])
    if sample.columns is None:  # Images have no order.
        return told
    histories = np.vstack([sample.histories[0], sample.histories[1] + len(sample.rows)])

    def spectra(scale: Callable[[np.ndarray], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        series = np.vstack([scale(pair[1]), scale(pair[0])])
        coefficients, covariances, innovations = evidence.autoregression(series, histories)
        return evidence.spectra_differ(coefficients, covariances), innovations

    told["spectrum"], innovations = spectra(standardised)
    if np.triu(~told["spectrum"] & ~told["shape"], 1).any():
        # Jumps give waves of any form much the same spectrum. Their ranks still differ.
        told["spectrum"] |= spectra(normal_scores)[0]
    if "spectrum" in dynamics:
        errors = innovations
    else:  # Spectra fix the rotation only where they were used, or it is right by other means.
        errors_alike = standardised(innovations).T @ standardised(innovations) / len(innovations)
        told["spectrum"] &= np.abs(errors_alike) < VALUE_LIMIT
    rows = np.arange(len(errors))
    if "variance" in dynamics:
        told["variance"] = evidence.variances_differ(errors, np.array_split(rows, _REGIMES))
    if "labels" in dynamics:
        told["labels"] = evidence.variances_differ(errors, by_label(rows, sample.labels))
    return told


def _tells(kind: str, table: np.ndarray, i: int) -> bool:
    """Whether evidence of this `kind` speaks for source `i` itself."""
    return bool(table[i, i] if kind in ("shape", "limits") else np.delete(table[i], i).any())


def _passed(kinds: list[str]) -> str:
    if not kinds:
        return "the only Gaussian source, so the others determine it"
    words = ["changing variance" if kind == "variance" else kind for kind in kinds]
    return f"told apart by its {', '.join(words[:-1])}{' and ' * (len(words) > 1)}{words[-1]}"


def _likeness(i: int, alike: np.ndarray, shaped: np.ndarray, names: list[str]) -> str:
    j = int(alike[i].argmax())
    if shaped[i] or shaped[j]:
        return f"shares its scale with {names[j]}, and any rotation of the two fits as well"
    return _GAUSSIAN
