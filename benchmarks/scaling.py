"""How much of a run of `celeba.yaml` on generated files is divided among the devices.

`python benchmarks/scaling.py ranks [IMAGES] [EPOCHS]` times whole commands, each from an empty
cache: one rank on one core, and two on two. It needs Linux, and two idle cores.

`python benchmarks/scaling.py phases [IMAGES]` times the phases of one rank on 200,000 files. It
trains for one short epoch, and works out the config's whole training from that rate.
"""

import io
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from nica_lightning.data.sprites import draw_sprite
from nica_lightning.experiments.recipes import Recipe

DISTINCT, FRAME, SHORT_EPOCH = 20_000, (178, 218), 200
TRAINING_SHARE = 0.8
DIVIDED = ("training", "validation", "encoding")


def write_files(root, n):
    """JPEG files of CelebA's size and layout: squares on noise. Past `DISTINCT` they repeat."""
    rng = np.random.default_rng(0)
    files = []
    for _ in range(min(n, DISTINCT)):
        squares = np.max([draw_sprite(rng.uniform(size=5), 32) for _ in range(4)], axis=0)
        pixels = np.maximum(squares, rng.integers(90, size=squares.shape, dtype=np.uint8))
        Image.fromarray(pixels.transpose(1, 2, 0)).resize(FRAME).save(file := io.BytesIO(), "JPEG")
        files.append(file.getvalue())
    (root / "img_align_celeba").mkdir()
    parts = np.digitize(np.arange(n) / n, [TRAINING_SHARE, (1 + TRAINING_SHARE) / 2])
    for i in range(n):
        (root / f"img_align_celeba/{i + 1:06}.jpg").write_bytes(files[i % DISTINCT])
    lines = (f"{i + 1:06}.jpg {part}\n" for i, part in enumerate(parts))
    (root / "list_eval_partition.txt").write_text("".join(lines))


def run(root, name, ranks, cache, *options):
    """The command's seconds, and its summary."""
    command = [sys.executable, "-m", "nica_lightning", "fit", "--config=celeba.yaml"]
    command += [f"--data.root={root}", f"--run_dir={root / name}", "--wandb_project=null"]
    command += ["--trainer.accelerator=cpu", f"--trainer.devices={ranks}", *options]
    variables = os.environ | {"NICA_CACHE_DIR": str(root / cache), "OMP_NUM_THREADS": "1"}
    cores = sorted(os.sched_getaffinity(0))[:ranks]
    start = time.perf_counter()
    subprocess.run(
        ["taskset", "--cpu-list", ",".join(map(str, cores)), *command],
        env=variables,
        check=True,
        stdout=subprocess.DEVNULL,
    )
    return time.perf_counter() - start, json.loads((root / name / "summary.json").read_text())


def ranks(root, n=10_000, epochs=18):
    write_files(root, n)
    seconds = []
    for count in (1, 2):
        spent, summary = run(
            root, f"run{count}", count, f"cache{count}", f"--trainer.max_epochs={epochs}"
        )
        print(f"{count} ranks: {spent:.0f} s", summary["phase_seconds"], flush=True)
        seconds.append(spent)
    print(f"Two ranks are {seconds[0] / seconds[1]:.2f} times as fast as one.")


def phases(root, n=200_000):
    """Reading is divided but for what a second run, which finds the cache full, spends on it."""
    write_files(root, n)
    short = ["--trainer.max_epochs=1", f"--trainer.limit_train_batches={SHORT_EPOCH}"]
    whole, summary = run(root, "run", 1, "cache", *short)
    spent = summary["phase_seconds"]
    print("Measured:", spent, flush=True)
    os.environ["NICA_CACHE_DIR"] = str(root / "cache")
    recipe = Recipe("celeba.yaml")
    start = time.perf_counter()
    recipe.data(root=str(root)).setup()
    rereading = time.perf_counter() - start

    epochs = recipe.trainer["max_epochs"]
    serial = {name: x for name, x in spent.items() if name not in DIVIDED}
    serial |= {"reading": rereading, "starting": whole - sum(spent.values())}
    divided = {
        "decoding": spent["reading"] - rereading,
        "training": epochs * TRAINING_SHARE * n / summary["images_per_second"],
        "validation": epochs * spent["validation"],
        "encoding": spent["encoding"],
    }
    for title, seconds in (("Divided", divided), ("Serial", serial)):
        print(f"{title}:", ", ".join(f"{name} {x:.0f} s" for name, x in seconds.items()))
    share = sum(serial.values()) / (sum(serial.values()) + sum(divided.values()))
    print(f"{share:.1%} of the one-device run is serial.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        {"ranks": ranks, "phases": phases}[sys.argv[1]](Path(folder), *map(int, sys.argv[2:]))
