"""What the OCT penalty costs: the time of a step at d = 5, and a whole fit's memory at d = 25.

Run `python benchmarks/oct_step.py`. Memory is read from `resource`, in Linux's units.
"""

import torch
from cost import peak_megabytes, timed

from nica_lightning.data.geometric import Geometric
from nica_lightning.flow.density import Density
from nica_lightning.layers.rows import Rows
from nica_lightning.models.oct import OCTFlow
from nica_lightning.search.penalised import PenalisedSolver, Schedule
from nica_lightning.search.ranks import Ranks
from nica_lightning.training.fit import fit

NETWORKS = {"residual": 3, "dense": 5, "autoregressive": 5, "volume_preserving": 4}
STEPS, REPEATS = 20, 5


def step_seconds(network, weight):
    """CPU seconds of one of the solver's steps on 256 rows."""
    rows = Rows.in_order(torch.randn(1024, 5))
    density = Density(5, 5, network, "learned", prior="learned", depth=NETWORKS[network])
    schedule = Schedule(weight, ramp=0.0, steps=STEPS, lr=1e-3, batch_size=256)
    solver = PenalisedSolver(density, {"train": rows, "val": rows[:1]}, Ranks(), 0, True, schedule)
    return timed(solver.advance)[0] / STEPS


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    imports = peak_megabytes()
    for network in NETWORKS:
        pairs = [(step_seconds(network, 0.0), step_seconds(network, 10.0)) for _ in range(REPEATS)]
        plain, regularised = map(min, zip(*pairs, strict=True))
        print(
            f"{network:18} plain {plain * 1e3:5.1f} ms, regularised {regularised * 1e3:5.1f} ms, "
            f"ratio {regularised / plain:.1f}"
        )
    for network in NETWORKS:
        fit(OCTFlow(10.0, network=network, steps=3), Geometric(n_sources=25))
        print(f"d = 25, peak after {network}: {peak_megabytes() - imports:.0f} MB above imports")


if __name__ == "__main__":
    main()
