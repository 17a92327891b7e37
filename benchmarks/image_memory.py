"""Peak memory of a whole run, its cache and outputs included, for more and more images.

Run `python benchmarks/image_memory.py`, on Linux. It reads RssAnon, which leaves out mapped files.
The network is small, so that any growth stands out.
"""

import multiprocessing
import os
import re
import tempfile
import time
from pathlib import Path

from nica_lightning.data.blobs import Blobs
from nica_lightning.models.vae import VAE
from nica_lightning.training.fit import fit


def train(n):
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NICA_CACHE_DIR"] = folder
        model = VAE(n_components=8, widths=[8, 8])
        fit(model, Blobs(n, 64), run_dir=Path(folder, "run"), seed=0, max_steps=50)


def peak_megabytes(n):
    child, peak = multiprocessing.get_context("fork").Process(target=train, args=[n]), 0
    child.start()
    while child.is_alive():
        found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{child.pid}/status").read_text())
        peak = max(peak, int(found[1]) if found else 0)
        time.sleep(0.02)
    assert child.exitcode == 0
    return peak * 1024 / 1e6


if __name__ == "__main__":
    for n in (5_000, 40_000):
        print(f"{n:6,} images, {n * 3 * 64**2 / 1e6:4.0f} MB: peak {peak_megabytes(n):.0f} MB")
