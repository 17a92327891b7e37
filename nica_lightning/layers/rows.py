"""Rows that know their order: what a solver fits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from nica_lightning._support.errors import require


@dataclass(frozen=True)
class Rows:
    """Some rows of a table, with their places in it.

    Rows that were neighbours in the table, and have the same label, form a segment. Any
    selection therefore knows its own breaks, whether a gap, a held-out block or a share made them.

    >>> rows = Rows.in_order(torch.zeros(6, 2))
    >>> rows[torch.tensor([0, 1, 2, 4, 5])].age.tolist()
    [0, 1, 2, 0, 1]

    Attributes:
        x: The values, `(n, channels)`.
        position: Each row's number in the table, `(n,)`.
        label: Each row's label as a number from 0, `(n,)`; all 0 if there are no labels.
        rare: Marks rows that no subsample may miss, `(n,)`: the few events of a source.
    """

    x: Tensor
    position: Tensor
    label: Tensor
    rare: Tensor | None = None

    @classmethod
    def in_order(cls, x: Tensor) -> "Rows":
        """`x` as one unbroken segment."""
        position = torch.arange(len(x), device=x.device)
        return cls(x, position, torch.zeros_like(position))

    @classmethod
    def joined(cls, parts: Sequence["Rows"]) -> "Rows":
        """All of `parts` in the table's order, so that segments which touch become one."""
        columns = zip(*((part.x, part.position, part.label) for part in parts), strict=True)
        x, position, label = (torch.cat(column) for column in columns)
        marks = [part.rare for part in parts if part.rare is not None]
        rare = torch.cat(marks) if len(marks) == len(parts) else None
        return cls(x, position, label, rare)[position.argsort()]

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, index: slice | Tensor) -> "Rows":
        rare = None if self.rare is None else self.rare[index]
        return Rows(self.x[index], self.position[index], self.label[index], rare)

    def with_values(self, x: Tensor) -> "Rows":
        """The same rows holding other values, such as their sources."""
        return replace(self, x=x)

    def cpu(self) -> "Rows":
        rare = None if self.rare is None else self.rare.cpu()
        return Rows(self.x.cpu(), self.position.cpu(), self.label.cpu(), rare)

    @cached_property
    def age(self) -> Tensor:
        """How many rows of its own segment come before each row, `(n,)`."""
        count = torch.arange(len(self), device=self.x.device)
        goes_on = (self.position - self.position.roll(1) == 1) & (self.label == self.label.roll(1))
        return count - (count * ~goes_on).cummax(0).values

    def earlier(self, x: Tensor, lag: int) -> Tensor:
        """`x`, `(n, k)`, as it was `lag` rows before; 0 where a segment has no such row."""
        require(lag > 0, f"An earlier row lies 1 or more rows back, not {lag}.")
        return x.roll(lag, 0) * (self.age >= lag)[:, None]

    def thinned(self, most: int, window: int = 1) -> "Rows":
        """At most `most` rows, in evenly spread runs of `window` neighbours, and the rare ones."""
        if len(self) <= most:
            return self
        window = min(window, most)
        runs = most // window
        device = self.x.device
        first = torch.arange(runs, device=device) * (len(self) - window) // max(runs - 1, 1)
        index = (first[:, None] + torch.arange(window, device=device)).flatten()
        if self.rare is not None:
            index = torch.cat([index, self.rare.nonzero()[:, 0]]).unique()
        return self[index]

    def broken(self, segments: int) -> "Rows":
        """The same rows in at least this many segments."""
        gaps = torch.arange(len(self), device=self.x.device) * segments // len(self)
        return replace(self, position=self.position + gaps)

    def split(self, pieces: int) -> list["Rows"]:
        """`pieces` runs of neighbours, of nearly equal length."""
        ends = [len(self) * i // pieces for i in range(pieces + 1)]
        return [self[ends[i] : ends[i + 1]] for i in range(pieces)]
