"""How the default flow's CPU time and peak memory grow with the rows, at 25 columns.

Run `python benchmarks/rows.py`. Memory counts the data, and is read in Linux's units.
"""

import resource

import torch
from speed import timed
from threadpoolctl import threadpool_limits

from nica_lightning.data.synthetic import Synthetic
from nica_lightning.experiments.recipes import Recipe
from nica_lightning.training.fit import fit


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main():
    torch.set_num_threads(1)
    threadpool_limits(1)
    imports, before = peak_megabytes(), None
    for rows in (10_000, 100_000, 1_000_000):
        seconds, result = timed(fit, Recipe("table.yaml").model(), Synthetic("A", 25, rows), seed=0)
        growth = f" ({seconds / before:.1f} times)" if before else ""
        memory = f"{peak_megabytes() - imports:.0f} MB above the imports"
        print(
            f"{rows:>9,} rows: {seconds:.1f} s{growth}, {memory}, MCC {result.summary['mcc']:.4f}"
        )
        before = seconds


if __name__ == "__main__":
    main()
