"""The inputs of a command that uses a run, and which file each is written to."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from nica_lightning._support.errors import require
from nica_lightning._support.paths import expanded, is_several, short_names
from nica_lightning.cli.overwriting import require_safe
from nica_lightning.fitted.run import Fitted, load
from nica_lightning.io.new_input import OF_ONE_FILE, is_own
from nica_lightning.io.several import named_rows
from nica_lightning.io.signals import holds_signals, require_writable
from nica_lightning.io.signals.formats import is_writable, suffix_of
from nica_lightning.io.tables.writer import WRITERS

_TEXT_TABLES = [suffix for suffix in WRITERS if suffix != ".npy"]


class Job:
    """`reading` has the options that take the place of the run's own, where they are set."""

    def __init__(
        self,
        run: str,
        sources: list[str],
        output: str,
        reading: dict[str, Any],
        tables_only: bool = False,
    ) -> None:
        self.run = run
        self.fitted = load(run)
        self.output = output
        self.reading = {name: value for name, value in reading.items() if value is not None}
        self.tables_only = tables_only
        self.inputs = sources
        self.several = len(sources) > 1
        if self.fitted.columns and self.fitted.reader.takes_files:
            self.inputs = expanded(sources)
            self.several = self.several or is_several(sources[0])
        require(bool(self.fitted.columns) or not self.several, "Give one folder or file of images.")

    @property
    def is_joined(self) -> bool:
        """Whether several inputs go to one file."""
        return self.several and not self._names_many

    @property
    def _names_many(self) -> bool:
        path = Path(self.output).expanduser()
        folder = self.output.endswith(("/", os.sep)) or path.is_dir()
        many = "*" in path.name or folder or (self.several and not path.suffix)
        return many and bool(self.fitted.columns)

    def each(self, suffix: str | None = None) -> Iterator[tuple[Fitted, str, str]]:
        """The run, ready to read an input; that input; and its output.

        In a folder, outputs have their inputs' names, with `suffix` if that is given.
        """
        require(
            not self.is_joined,
            f"Each of the inputs gets a file of its own. Give a folder as --output, or a name "
            f"with * for each input's, such as 'cleaned/*{suffix_of(self.output)}'.",
        )
        targets = self._targets(suffix) if self._names_many else [self.output]
        for target in targets:  # All of them, before any is written.
            self._check(target)
        for source, target in zip(self.inputs, targets, strict=True):
            yield self._reading(source), source, target

    def joined(self, table_of: Callable[[Fitted, str], pd.DataFrame]) -> pd.DataFrame:
        """All inputs' tables, with each row's file."""
        self.tables_only = True
        self._check(self.output)
        tables = [table_of(self._reading(source), source) for source in self.inputs]
        labels = [None if isinstance(t.index, pd.RangeIndex) else t.index for t in tables]
        index = named_rows(labels, list(map(len, tables)), short_names(self.inputs), "file")
        return pd.concat(tables).set_axis(index)

    def _check(self, target: str) -> None:
        require_safe(target, self.run, self.fitted.data, self.inputs)
        require(
            not self.tables_only or suffix_of(target) in _TEXT_TABLES,
            f"This result has text in it. End {Path(target).name} in {', '.join(_TEXT_TABLES)}.",
        )
        if self.fitted.columns:
            require_writable(target)

    def _targets(self, suffix: str | None) -> list[str]:
        output = Path(self.output)
        targets = []
        for name in map(Path, short_names(self.inputs)):
            stem = name.name[: len(name.name) - len(suffix_of(name))]
            if "*" in output.name:
                target = output.parent / name.with_name(output.name.replace("*", stem))
            elif suffix is None and is_writable(name.name):
                target = output / name
            else:
                other = ".fif" if holds_signals(name) else ".csv"
                target = output / name.with_name(stem + (suffix or other))
            targets.append(str(target))
        seen: dict[str, str] = {}
        for source, each in zip(self.inputs, targets, strict=True):
            first = seen.setdefault(each.casefold(), source)
            require(first == source, f"{first} and {source} would both be written to {each}.")
        return targets

    def _reading(self, source: str) -> Fitted:
        given = self.reading
        data = self.fitted.data
        if given.keys() & OF_ONE_FILE:
            require(not holds_signals(source), "A recording is read whole, and has no encoding.")
            if not is_own(source, data["init_args"].get("path") if data else None):
                given = dict.fromkeys(OF_ONE_FILE) | given | {"path": source}
        if given:
            self.fitted.reader = self.fitted.reader.with_options(given)
        return self.fitted
