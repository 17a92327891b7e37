"""CPU time and memory of reading and checking a long and a wide CSV, beside `pandas.read_csv`."""

import multiprocessing
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from cost import peak_megabytes, timed

from nica_lightning.data.checks import usable_rows
from nica_lightning.io.tables import read_table, write_table

SHAPES = ((1_000_000, 25), (60, 100_000))


def write(path: Path, rows: int, columns: int) -> None:
    values = np.random.default_rng(0).laplace(size=(rows, columns))
    times = pd.date_range("2024", periods=rows, freq="s", name="time")
    write_table(pd.DataFrame(values, times).add_prefix("c"), path)


def read_and_check(path: Path) -> None:
    table = read_table(path)
    usable_rows(table.values, table.columns, reduced=len(table.columns) > len(table.values))


def measure(job, *args) -> None:
    before = peak_megabytes()
    seconds, _ = timed(job, *args)
    print(f"{job.__name__:<16}{seconds:5.1f} s {peak_megabytes() - before:5.0f} MB", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "t.csv"
        for shape in SHAPES:
            print("{:,} rows of {:,} columns".format(*shape), flush=True)
            for job in ((write, path, *shape), (read_and_check, path), (pd.read_csv, path)):
                # A process each, since peak memory never falls.
                process = multiprocessing.Process(target=measure, args=job)
                process.start()
                process.join()
