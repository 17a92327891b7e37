"""Where a table starts on the page: past its titles, and under which header."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import cache
from itertools import islice, zip_longest

import numpy as np

from nica_lightning._support.errors import NicaError, require, warn
from nica_lightning.io.tables.cells import is_gap, is_number, to_number
from nica_lightning.io.tables.dates import is_date
from nica_lightning.io.tables.limits import check_size, row_limit

HEAD_ROWS = 400
Row = list[str]
NUMBERED = re.compile(r"(?:^|[\t;|,]) *\W{0,4}\d|^\S+ +[-+.]*\d\S* +[-+.]*\d")
"""A line in which a cell starts like a number."""


def is_sources_header(names: list[str]) -> bool:
    """Whether the names are s1 … sk, after a label or not, as in a run's sources.csv."""
    sources = names if names[:1] == ["s1"] else names[1:]
    return bool(sources) and sources == [f"s{i + 1}" for i in range(len(sources))]


class Layout:
    """The table in the first rows of a file, whose cells are stripped text, split at spaces or not.

    The rows further down show which columns hold numbers, and which are `textual`. A header has
    words in most of the former. `names` is None without one, and `start` is the first data row.
    """

    def __init__(self, rows: list[Row], header: bool | None, name: str, spaced: bool) -> None:
        self.rows = rows
        self.name = name
        self.spaced = spaced
        self.count = cache(self._count)  # a row may have 100,000 cells
        self.filled = [i for i, row in enumerate(rows) if any(row)]
        require(bool(self.filled), f"{name} is empty. Export the table again.")
        from_below = (i for i in reversed(self.filled) if any(map(is_number, rows[i])))
        numbered = list(islice(from_below, 40))
        # Without any number in sight the table may still start with a long run of gaps.
        if not numbered and len(rows) < HEAD_ROWS:
            raise NicaError(
                f"{name} has no rows of numbers; it starts {_quote(rows[self.filled[0]])}. "
                "It needs one row per observation and one column per signal."
            )
        self.body = numbered[: len(numbered) // 2 + 1][::-1] or range(len(rows))[-20:]
        self.width = Counter(len(rows[i]) for i in self.body).most_common(1)[0][0]
        self.columns = [
            [cell for cell in column if not is_gap(cell)]
            for column in zip_longest(*(rows[i] for i in self.body), fillvalue="")
        ][: self.width]
        worded = [2 * sum(map(is_number, cells)) < len(cells) for cells in self.columns]
        self.textual = {j for j, is_text in enumerate(worded) if is_text}
        self.signals = sum(bool(cells) for cells in self.columns) - len(self.textual)
        self.names, top, self.start = self.find_header(header)
        self.width = max(self.width, len(self.names or []))
        if above := [row for row in rows[:top] if any(row)]:
            warn(f"{name}: skipped {len(above)} line(s) above the table, from {_quote(above[0])}.")

    def find_header(self, header: bool | None) -> tuple[Row | None, int, int]:
        """The names, the first row of the table, and the first of its data."""
        data = (i for i in self.filled if self.is_data(i) and not self.is_header(self.below(i)))
        first = next(data, self.body[0])
        if header is not False and (block := self.header_block(first)):
            return self.joined_names(block)
        top = next(i for i in range(first + 1) if i == first or self.is_sparse_data(i))
        if not (header or (header is None and self.names_are_numbers(top))):
            return None, top, top
        if header is None and not any(map(is_date, self.columns[0])):
            warn(
                f"{self.name}: the row {_quote(self.rows[top])} is taken for the header. "
                "If it is data, set --data.header false."
            )
        return self.rows[top], top, top + 1

    def survey(
        self, lines: Iterable[str], separator: str, skipped: int, max_rows: int | None
    ) -> tuple[int, str]:
        """Count the rows to read, and give advice for the case that they cannot be read.

        If lines of words divide the numbers into several tables, it selects the longest two.
        """
        blank = " \n" if separator == "\t" else " \t\n"
        # Bare separators at the end are no rows, unless they keep the place of a row of sources.
        bare = blank + ("" if is_sources_header(self.names or []) else separator + '"')
        rows = filled = pending = 0
        most, tables = row_limit(self.width - 1) + 1, [[skipped, 0]]  # lines above, and rows
        for number, line in enumerate(lines):
            if not line.lstrip(blank):
                continue
            rows += number >= self.start
            filled = rows if line.lstrip(bare) else filled
            pending += 1
            if NUMBERED.search(line):
                tables[-1][1] += pending if tables[-1][1] else 1
                pending = 0
            elif tables[-1][1] or number > HEAD_ROWS:
                words = list(filter(_is_word, re.split(f"[\t;|,{separator}]", line.strip())))
                if len(set(words)) == len(words) > len(self.textual):  # `ERR,ERR` is no header
                    tables.append([skipped + number, 0])
            if rows in (most, max_rows):
                break
        require(filled > 0, f"{self.name} has a header but no rows. Export the table again.")
        check_size(self.name, rows, self.width - 1)
        tables = [table for table in tables if table[1]]
        advice = "".join(
            f"\n  For the {length:,} rows from line {above + 1:,} on, add --data.skip_rows {above} "
            f"--data.max_rows {length}"
            for above, length in sorted(sorted(tables, key=lambda table: -table[1])[:2])
            if length > 5 and (len(tables) > 1 or above > skipped)
        )
        if advice and tables[0][1] > 20 and sum(tables[0]) < skipped + self.start:
            warn(f"{self.name} has another table above the one that is read.{advice}")
        return filled, advice and f" Is there a preamble, a note or a second table?{advice}"

    def below(self, i: int) -> int:
        return next((j for j in self.filled if j > i), len(self.rows))

    def _count(self, i: int) -> tuple[int, int]:
        """The numbers and the words that row i has outside the columns of text."""
        row = self.rows[i] if i < len(self.rows) else []
        cells = [c for j, c in enumerate(row) if j not in self.textual and not is_gap(c)]
        numbers = sum(map(is_number, cells))
        return numbers, len(cells) - numbers

    def is_data(self, i: int) -> bool:
        numbers, words = self.count(i)
        return 2 * numbers > self.signals and numbers >= words

    def is_sparse_data(self, i: int) -> bool:
        row = self.rows[i]
        return any(row) and len(row) >= self.width and not any(map(_is_word, row))

    def is_header(self, i: int) -> bool:
        numbers, words = self.count(i)
        if words <= numbers or 2 * words <= self.signals:
            return False
        return not any(is_date(cell) for j, cell in enumerate(self.rows[i]) if j in self.textual)

    def header_block(self, first: int) -> list[int]:
        """The last run of header rows above the data."""
        block: list[int] = []
        for i in reversed(range(first)):
            if self.is_header(i):
                block.insert(0, i)
            elif block:
                break
        if self.spaced:  # a title is split into its words, so only their number gives it away
            return [i for i in block if 0 <= self.width - len(self.rows[i]) <= 1]
        if not block and first:
            # A header too short for its rows is no title: their decimal commas may be unquoted.
            above = self.rows[first - 1]
            return [first - 1] if 1 < len(above) < self.width and all(map(_is_word, above)) else []
        return [i for i in block if len(self.rows[i]) == len(self.rows[block[-1]])]

    def joined_names(self, block: list[int]) -> tuple[Row, int, int]:
        """One name per column, the first row of the header, and the first of the data."""
        top = block[0]
        start = block[-1] + 1
        # pandas writes a header of two levels (Price, Ticker), then the index's name by itself.
        upper = max((i for i in self.filled if i < block[-1]), default=None)
        last = self.below(block[-1])
        corner = [(j, c) for row in self.rows[last : last + 1] for j, c in enumerate(row) if c]
        if upper is not None and any(self.rows[upper][1:]) and len(corner) == 1:
            (j, index) = corner[0]
            names = _join(self.rows[upper], self.rows[block[-1]])
            if _is_word(index) and j < self.width and not any(map(_is_word, self.columns[j])):
                return [*names[:j], index, *names[j + 1 :]], upper, last + 1
        best = max(block, key=lambda i: len(set(self.rows[i]) - {""}))
        names = self.rows[best]
        if _repeats(names):
            for i in range(max(best - 1, 0), min(best + 1, block[-1])):
                joined = _join(self.rows[i], self.rows[i + 1])
                if not _repeats(joined):
                    return joined, i, start
        for i in block:
            if i != best:
                warn(f"{self.name}: skipped the extra header row {_quote(self.rows[i])}.")
        return names, top, start

    def names_are_numbers(self, i: int) -> bool:
        """Whether row i is a header such as `0,1,2`, `400,410,420` or `Date,7203,6758`."""
        row = self.rows[i]
        rest = [self.rows[j] for j in self.filled if j > i][:50]
        if not rest:
            return False
        if _is_word(row[0]) and not any(_is_word(other[0]) for other in rest[:5]):
            return True
        if not row[0] and 0 in self.textual:
            return True
        signals = [j for j, cell in enumerate(row) if j not in self.textual and cell]
        steps = _steps(row, signals)
        steps_below = _steps(rest[0], signals)
        if not len(steps) or not steps.min() > 0 or np.array_equal(steps, steps_below):
            return False
        if row[signals[0]] == "0" and (steps == 1).all():
            return True
        if len(steps) >= 7:  # wavelengths, say: so long a rise is no chance
            return not any((_steps(other, signals) > 0).all() for other in rest)
        recurs = any(other[j : j + 1] == [row[j]] for other in rest for j in signals)
        return len(steps) >= 2 and bool(np.allclose(steps, steps[0])) and not recurs


def _is_word(cell: str) -> bool:
    return not (is_gap(cell) or is_number(cell) or is_date(cell))


def _steps(row: Row, columns: list[int]) -> np.ndarray:
    return np.diff(np.array([to_number(row[j], ".") for j in columns if j < len(row)], dtype=float))


def _repeats(names: Row) -> bool:
    return len(set(names) - {""}) < sum(map(bool, names))


def _join(upper: Row, lower: Row) -> Row:
    """Join two header rows. An empty upper cell continues a merged cell on its left."""
    names = []
    group = ""
    for above, cell in zip_longest(upper[: len(lower)], lower, fillvalue=""):
        group = above or group
        names.append(f"{group} {cell}".strip())
    return names


def _quote(row: Row) -> str:
    return repr(re.sub(r"(?s)^(.{50}).+", r"\1…", ", ".join(filter(None, row))))
