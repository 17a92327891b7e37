"""How surprising each new row is, as a calibrated p-value, and what is to blame for it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from nica_lightning._support.errors import NicaError, warn
from nica_lightning.fitted.flow import FittedFlow
from nica_lightning.fitted.gaps import Filler, filled
from nica_lightning.fitted.model import FittedModel
from nica_lightning.fitted.profile import drawn_rows
from nica_lightning.fitted.sources import require_finite, source_names
from nica_lightning.fitted.surprise import KINDS, Surprise, levels_of, p_values, surprise
from nica_lightning.flow.gaps import pieces
from nica_lightning.observations import Observations

_ALARM = 0.01
_SUSPECT = 0.05
"""Below this p-value a row's blame is put to the test. Others only get their oddest part."""
_TRIED_COLUMNS = 5
_ROUNDING, _BROKEN = 0.01, 5.0
"""A relation between columns is broken once it is off by so many times its error in the fitted
rows, and times this share of the column's deviation, to which a new file may be rounded."""
_PIECE_VALUES, _LEAD_ROWS = 2_000_000, 1000
"""Each piece is scored after so many rows of the one before: eight of a variance's memories."""


def scored(model: FittedModel, rows: Observations) -> pd.DataFrame:
    """`log_likelihood`, `p_value` and `blame` of each row. An empty row has none."""
    if not isinstance(model, FittedFlow):
        raise NicaError("Scoring rows needs a flow's density, and this run's model has none.")
    require_finite(rows.values, rows.columns)
    scorer = _Scorer(model, Filler(model), _levels(model), rows.columns)
    whole = filled(model, rows).values
    known = pieces.with_cells(rows.values)
    step = max(_PIECE_VALUES // len(rows.columns), _LEAD_ROWS)
    parts = []
    for start in range(0, len(known), step):
        lead = min(start, _LEAD_ROWS)
        index = known[start - lead : start + step]
        x, given = (torch.tensor(each[index]).double() for each in (whole, rows.values))
        parts.append(scorer(x, given, pieces.follows(index, rows.breaks)).set_axis(index)[lead:])
    table = pd.concat(parts) if parts else pd.DataFrame(columns=_Scorer.COLUMNS, dtype=float)
    table = table.reindex(range(len(rows.values)))
    return table if rows.labels is None else table.set_axis(rows.labels)


def alarms(scores: pd.DataFrame) -> str:
    """One line on the result of `scored`."""
    flagged = scores[scores["p_value"] < _ALARM]
    rows = scores["p_value"].count()
    counts = flagged["blame"].value_counts()[:3]
    blamed = ", ".join(f"{name} ({count:,})" for name, count in counts.items())
    chance = _ALARM * rows
    words = f"{len(flagged):,} of {rows:,} rows have p < {_ALARM}; chance gives {chance:,.0f}."
    return f"{words} Most blamed: {blamed}." if blamed else words


def _levels(flow: FittedFlow) -> dict[str, Tensor]:
    if levels := flow.kept.get("levels"):
        return levels
    warn(
        "This model was saved without scores of its own rows, so p-values come from its samples, "
        "and may be too small. Fit again to calibrate them."
    )
    rows = drawn_rows(flow)
    if rows is None:
        raise NicaError("This model cannot draw samples either. Fit again.")
    alone = torch.zeros(len(rows), dtype=torch.bool)
    return {KINDS[0]: levels_of(surprise(flow, torch.from_numpy(rows), alone, dynamics=False).nats)}


@dataclass
class _Scorer:
    COLUMNS = ("log_likelihood", "p_value", "blame")

    flow: FittedFlow
    filler: Filler
    levels: dict[str, Tensor]
    columns: list[str]

    def __call__(self, x: Tensor, given: Tensor, follows: Tensor) -> pd.DataFrame:
        """`x` are the `given` rows without their gaps."""
        found = self._surprise(x, follows)
        p = torch.ones_like(found.nats)
        for kind, name in enumerate(KINDS):
            if (own := found.kind == kind).any():
                p[own] = p_values(found.nats[own], self.levels[name])
        log_likelihood = -found.nats
        if (gappy := given.isnan().any(1)).any():
            marginal = self.filler.log_marginal(given[gappy], x[gappy])
            log_likelihood[gappy] += marginal + found.alone[gappy]
        names = np.array([*self.columns, *source_names(found.odd.shape[1])], dtype=object)
        blame = names[self._blame(x, given.isnan(), follows, found, p < _SUSPECT).numpy()]
        values = (log_likelihood.numpy(), p.numpy(), blame)
        return pd.DataFrame(dict(zip(self.COLUMNS, values, strict=True)))

    def _surprise(self, x: Tensor, follows: Tensor) -> Surprise:
        found = surprise(self.flow, x, follows, dynamics=KINDS[1] in self.levels)
        if self.filler.sets_columns_aside:
            found.nats = found.nats + self._broken_relations(x)
        return found

    def _broken_relations(self, x: Tensor) -> Tensor:
        """The nats `(n,)` for a column that is no longer what the others made it."""
        gaussian = self.filler.gaussian
        assert gaussian is not None
        scaling = self.flow.scaling
        implied = self.flow.in_chunks(lambda x: scaling.inverse(scaling(x)), x.numpy())
        off = gaussian.centred(x) - gaussian.centred(torch.from_numpy(implied))
        deviations = (off.abs() / _ROUNDING).minimum(gaussian.surprise(x).abs())
        return (deviations.square() - _BROKEN**2).clamp_min(0).sum(1) / 2

    def _blame(
        self, x: Tensor, missing: Tensor, follows: Tensor, found: Surprise, suspect: Tensor
    ) -> Tensor:
        """The number of a column, or of a source after the columns.

        A suspect row is mended in each of its oddest cells, and in its oddest source. The blame
        goes to the one that takes away most of the surprise.
        """
        odd = self._odd_cells(x).masked_fill(missing, 0)
        blame = torch.cat([odd, found.odd], dim=1).argmax(1)
        if not suspect.any():
            return blame
        rows = suspect.nonzero()[:, 0]
        columns = odd[rows].topk(min(_TRIED_COLUMNS, x.shape[1])).indices
        source = found.odd[rows].argmax(1)
        options = [self._without_cell(x, missing, follows, rows, each) for each in columns.T]
        options.append(self._without_source(x, rows, source, found))
        left = torch.stack([self._surprise_of(each, rows, x, follows) for each in options], dim=1)
        left[:, :-1] += torch.where(missing[rows].gather(1, columns), torch.inf, 0)
        candidates = torch.cat([columns, x.shape[1] + source[:, None]], dim=1)
        blame[rows] = candidates.gather(1, left.argmin(1, keepdim=True))[:, 0]
        return blame

    def _odd_cells(self, x: Tensor) -> Tensor:
        """Each cell's distance from what the rest of its row predicts, in nats."""
        filler = self.filler
        assert filler.gaussian is not None
        if filler.residuals is None:
            return filler.gaussian.surprise(x).square() / 2
        return filler.residuals.surprise(x - filler.projected(x)).square().nan_to_num() / 2

    def _without_cell(
        self, x: Tensor, missing: Tensor, follows: Tensor, rows: Tensor, columns: Tensor
    ) -> Tensor:
        gaps = missing & torch.zeros_like(follows).index_fill(0, rows, True)[:, None]
        gaps[rows, columns] = True
        values = x.masked_fill(gaps, torch.nan).numpy()
        breaks = (~follows).nonzero()[:, 0].numpy()
        mended = pieces.filled(values, np.arange(len(x)), breaks, self.filler.fill)
        return torch.from_numpy(mended)[rows]

    def _without_source(self, x: Tensor, rows: Tensor, source: Tensor, found: Surprise) -> Tensor:
        each = torch.arange(len(rows))
        s = found.sources[rows]
        held = s.index_put((each, source), found.expected[rows, source])
        before, after = (self.flow.in_chunks(self.flow.to_data, z.numpy()) for z in (s, held))
        return x[rows] + torch.from_numpy(after - before)

    def _surprise_of(self, mended: Tensor, rows: Tensor, x: Tensor, follows: Tensor) -> Tensor:
        if not self.flow.density.looks_back:
            return self._surprise(mended, follows[rows]).nats
        return self._surprise(
            x.index_put((rows,), mended.where(mended.isfinite(), x[rows])), follows
        ).nats[rows]
