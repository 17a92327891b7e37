"""How long `nica transform` and `nica clean` take on a small table, beside importing torch."""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

REPEATS = 3
NICA = [sys.executable, "-m", "nica_lightning"]


def cpu_seconds(command, folder):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main():
    with tempfile.TemporaryDirectory() as folder:
        rows = np.random.default_rng(0).laplace(size=(1000, 2)) @ [[2, 1], [-1, 2]]
        np.savetxt(Path(folder, "x.csv"), rows, delimiter=",", header="a,b", comments="")
        fit = "fit --config table.yaml --data.path x.csv --run_dir run"
        cpu_seconds([*NICA, *fit.split()], folder)
        commands = {
            "import torch": [sys.executable, "-c", "import torch"],
            "nica transform": [*NICA, "transform", "run", "x.csv", "--output", "y.csv"],
            "nica clean": [*NICA, "clean", "run", "x.csv", "--drop", "s1", "--output", "y.csv"],
        }
        times = {
            name: min(cpu_seconds(command, folder) for _ in range(REPEATS))
            for name, command in commands.items()
        }
    for name, seconds in times.items():
        print(f"{name}: {seconds:.1f} s, {seconds / times['import torch']:.2f} times the first")


if __name__ == "__main__":
    main()
