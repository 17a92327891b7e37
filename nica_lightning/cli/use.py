"""The commands that use a fitted model."""

from pathlib import Path

import numpy as np
import pandas as pd

from nica_lightning.data.files import write_table
from nica_lightning.errors import require
from nica_lightning.figures.images import write_images
from nica_lightning.runs.fitted import load


def transform(run: str, source: str, output: str) -> None:
    _require_apart(source, output)
    _write(load(run).transform(source), output)


def reconstruct(run: str, source: str, output: str, drop: list[str]) -> None:
    _require_apart(source, output)
    fitted = load(run)
    found = fitted.read(source)
    names = [name.lower() for item in drop for name in item.split(",") if name]
    _write(fitted.reconstruct(found, names), output, found.labels)


def sample(run: str, n: int, seed: int, output: str) -> None:
    _write(load(run).sample(n, seed), output)


def _require_apart(source: str, output: str) -> None:
    require(
        Path(source).resolve() != Path(output).resolve(),
        f"--output {output} would overwrite the input. Choose another name.",
    )


def _write(rows: pd.DataFrame | np.ndarray, output: str, names: pd.Index | None = None) -> None:
    if isinstance(rows, pd.DataFrame):
        write_table(rows, output)
    else:
        write_images(rows, output, None if names is None else list(names))
    print(f"Wrote {len(rows):,} {'rows' if rows.ndim == 2 else 'images'} to {output}")
