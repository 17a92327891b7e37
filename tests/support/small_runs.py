"""A quick command for each model and solver, and what it means for two runs to agree."""

import contextlib
import io
import json

import pandas as pd
import torch

from nica_lightning.cli import main
from nica_lightning.fitted import checkpoint

# No number of training rows divides by two, nor do all batches.
_COMMANDS = {
    "fisher": "--config synthetic.yaml --data.n_sources 3 --data.n_samples 2001 --data.mixing A "
    "--model.max_depth 2",
    "adam": "--config synthetic.yaml --data.n_sources 2 --data.n_samples 601 --data.mixing C "
    "--model.solver adam --data.batch_size 99 --trainer.max_epochs 4",
    "oct": "--config oct.yaml --data.n_sources 2 --data.n_samples 201 --data.batch_size 33 "
    "--model.steps 105 --model.depth 1 --model.lr 0.003",  # Longer steps amplify rounding.
    "vae": "--config blobs.yaml --data.n_samples 61 --data.image_size 8 --data.batch_size 11 "
    "--model.widths [8] --model.dense [] --model.n_components 3 --model.flip true "
    "--model.refine false --trainer.max_epochs 4",
}
KINDS = list(_COMMANDS)
TRAINING_MEANS = ["train_loss", "train_reconstruction", "train_kl"]
"""In an epoch that is resumed midway, these cover only the batches after the stop."""


def command(kind, folder, *more):
    quiet = ["--trainer.accelerator", "cpu", "--trainer.enable_progress_bar", "false"]
    return ["fit", *_COMMANDS[kind].split(), *quiet, "--run_dir", folder, *more]


def resume(folder, *more):
    last = folder / "checkpoints/last.ckpt"
    return ["fit", "--config", folder / "config.yaml", "--ckpt_path", last, *more]


def nica(args):
    """What a command prints, run in this process."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        main([str(arg) for arg in args])
    return output.getvalue()


def history(folder):
    return pd.read_csv(folder / "metrics.csv").drop(columns="seconds")


def assert_same_end(folder, reference, but=()):
    """To the last bit: weights, sources, summary, and the history but for the columns `but`."""
    for name in ("best", "last"):
        mine, theirs = (
            checkpoint.read(f / f"checkpoints/{name}.ckpt") for f in (folder, reference)
        )
        torch.testing.assert_close(mine["state_dict"], theirs["state_dict"], rtol=0, atol=0)
    assert (folder / "sources.csv").read_text() == (reference / "sources.csv").read_text()
    mine, theirs = (json.loads((f / "summary.json").read_text()) for f in (folder, reference))
    untimed = dict.fromkeys(["fit_seconds", "phase_seconds", "images_per_second"])
    assert mine | untimed == theirs | untimed
    mine, theirs = (
        history(f).drop(columns=list(but), errors="ignore") for f in (folder, reference)
    )
    pd.testing.assert_frame_equal(mine, theirs, check_exact=True, check_like=True)
