"""Images trained per CPU second beside a plain loop, and the share spent waiting for data.

Run `python benchmarks/image_speed.py CONFIG [default] [compile] [bfloat16]`. The images are
generated JPEG files of CelebA's size. The first epoch, which compiles, is left out, and of the
others the quickest counts.
"""

import os
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import torch
from lightning import Callback
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from nica_lightning.experiments.recipes import Recipe
from nica_lightning.training.fit import fit

EPOCHS = 4
SETTINGS = {
    "default": ({}, {}),
    "compile": ({"compile": True}, {}),
    "bfloat16": ({}, {"precision": "bf16-mixed"}),
}


def write_jpegs(folder, n):
    """Smooth random pictures of about 7 KB each, as CelebA's are."""
    folder.mkdir()
    rng = np.random.default_rng(0)
    for i in range(n):
        coarse = Image.fromarray(rng.integers(256, size=(16, 13, 3), dtype=np.uint8))
        coarse.resize((178, 218), Image.Resampling.BICUBIC).save(folder / f"{i + 1:06d}.jpg")


def plain_loop(recipe, root):
    """Float32, torch's default memory order and optimiser, and decoding in every epoch."""
    steps = [transforms.CenterCrop(148), transforms.Resize(64), transforms.PILToTensor()]
    images = datasets.ImageFolder(root, transforms.Compose(steps))
    model = recipe.model(channels_last=False)
    model.build({"shape": [3, 64, 64]})
    adam, seconds = torch.optim.AdamW(model.parameters(), model.lr), []
    for _ in range(EPOCHS):
        began = time.process_time()
        for x, _ in DataLoader(images, 64, shuffle=True):
            loss = model.losses(x, torch.rand(len(x), model.n_components).clamp_min(1e-7))["loss"]
            adam.zero_grad()
            loss.mean().backward()
            adam.step()
        seconds.append(time.process_time() - began)
    return len(images) / min(seconds[1:])


class Stopwatch(Callback):
    """Counts all the time between two steps as waiting, Lightning's own work included."""

    def __init__(self):
        self.epochs = []

    def on_train_epoch_start(self, *_):
        self.began = self.idle_since = time.process_time()
        self.waited = 0.0

    def on_train_batch_start(self, *_):
        self.waited += time.process_time() - self.idle_since

    def on_train_batch_end(self, *_):
        self.idle_since = time.process_time()

    def on_train_epoch_end(self, *_):
        self.epochs.append((time.process_time() - self.began, self.waited))


def main(config, *settings):
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    recipe = Recipe(config)
    n = 128 if recipe.model().network == "paper" else 640
    with tempfile.TemporaryDirectory() as root, tempfile.TemporaryDirectory() as cache:
        os.environ["NICA_CACHE_DIR"] = cache
        write_jpegs(Path(root, "img_align_celeba"), n)
        plain = plain_loop(recipe, root)
        print(f"plain loop {plain:6.0f} images/s")
        for name in settings or SETTINGS:
            (changes, options), watch = SETTINGS[name], Stopwatch()
            data = recipe.data(root=root, download=False)
            data.setup()
            data.rows = {"train": np.arange(n), "val": np.arange(0), "test": np.arange(0)}
            model = recipe.model(refine=False, **changes)
            fit(model, data, seed=0, max_epochs=EPOCHS, callbacks=[watch], **options)
            seconds, waited = min(watch.epochs[1:])
            print(
                f"{name:10} {n / seconds:6.0f} images/s, {n / seconds / plain:.2f} times, "
                f"waits {waited / seconds:.1%}",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
