"""A small form of every packaged config, and its whole life on pretend GPUs."""

import contextlib
import inspect
import itertools
import json
import signal
import sys
import time
from pathlib import Path
from unittest import mock

import pandas as pd
import pretend_cuda
import pytest
import torch
from PIL import Image
from processes import PATIENCE, probe
from small_runs import nica, resume
from torch import distributed as dist

from nica_lightning._support.packaged import config_names
from nica_lightning.search.optimisers.lbfgs import minimise

# Only sizes are changed. Each config keeps its networks, losses, second step and logging.
_FLOW = "--model.max_depth 1"
_ADAM = "--trainer.max_epochs 2"
_OCT = "--model.steps 3 --model.depth 1"
_MIXTURE = "--data.n_sources 2 --data.n_samples 200"
_VAE = (
    "--model.widths [4,4] --model.n_components 3 --model.lr 0.02 --data.image_size 16 "
    "--data.batch_size 32 --trainer.max_epochs 2"
)
SMALL = {
    "blobs.yaml": f"{_VAE} --model.dense [8] --data.n_samples 160",
    "celeba.yaml": f"{_VAE} --data.root faces",
    "celeba_pretrained.yaml": f"{_VAE} --data.root faces --model.backbone backbone",
    "eeg.yaml": "--data.path table.csv --data.rate 100",
    "images.yaml": f"{_VAE} --data.root faces",
    "oct.yaml": f"{_OCT} {_MIXTURE}",
    "oct_table.yaml": f"{_OCT} --data.path table.csv",
    "paper/celeba.yaml": f"{_VAE} --data.root faces",
    "paper/drift.yaml": f"{_OCT} --data.n_samples 200",
    "paper/moebius.yaml": f"{_OCT} {_MIXTURE}",
    "paper/table1.yaml": f"{_ADAM} {_MIXTURE}",
    "paper/table2.yaml": f"{_ADAM} {_MIXTURE}",
    "paper/table3.yaml": f"{_ADAM} --data.path prices.csv",
    "stocks.yaml": f"{_FLOW} --data.path prices.csv",
    "synthetic.yaml": f"{_FLOW} {_MIXTURE}",
    "table.yaml": f"{_FLOW} --data.path table.csv",
}
REFINED = ("blobs.yaml", "celeba.yaml", "celeba_pretrained.yaml", "images.yaml")
_JUDGED_TOGETHER = ("blobs.yaml", "table.yaml")
_LBFGS_STEPS = 3


def exercise(config, gpus, rank=0):
    """Fit, stop, resume and predict on each rank; then judge and report on the first."""
    run = Path(f"{len(gpus)}-{config}".replace("/", "-")).absolute()
    place = ["--trainer.devices", json.dumps(gpus), "--trainer.deterministic", "true"]
    args = ["fit", "--config", config, *SMALL[config].split(), *place, "--run_dir", run]
    stop = probe("Interrupt", name="SIGINT", step=0)
    with pretend_cuda.machine() as cuda, in_brief():
        with pytest.raises(SystemExit, match="130"):
            nica([*args, *stop, "--trainer.enable_progress_bar", "false"])
        if dist.is_initialized():
            dist.destroy_process_group()  # As the end of the process would.
        printed = nica(resume(run, "--trainer.callbacks", "null"))
        _wait_for(run / "summary.json")  # The first rank concludes alone.
        nica(["predict", "--ckpt_path", run, *place, "--output", run / "predicted.csv"])
        if config in _JUDGED_TOGETHER:
            nica(["stability", run])
        elif rank == 0:
            nica(["stability", run, "--devices", 1])
        if rank == 0:
            assert printed.startswith(f"CUDA ({pretend_cuda.CARD}), {len(gpus)} process")
            (run / "report.html").unlink()
            nica(["report", run])
            _check_results(run, config)
    assert cuda.used == {gpus[rank]}


def exercise_all(gpus, rank):
    """Play one rank of every config's jobs, each of which meets in a file of its own."""
    join, jobs = dist.init_process_group, itertools.count()

    def join_next(backend, **options):
        return join(backend, Path(f"job{next(jobs)}").absolute().as_uri(), **options)

    no_pause = mock.patch("nica_lightning.training.processes._SECONDS_FOR_FIRST_RANK", 0)
    with mock.patch.object(dist, "init_process_group", join_next), no_pause:
        for config in config_names():
            print(config, flush=True)
            exercise(config, gpus, rank)


@contextlib.contextmanager
def in_brief():
    """Without repeats of an L-BFGS step, or the rasterising of charts, which is not torch's."""

    def few_steps(*args, **kwargs):
        given = inspect.signature(minimise).bind(*args, **kwargs).arguments
        return minimise(**given | {"steps": min(given["steps"], _LBFGS_STEPS)})[0], True

    def save_blank(figure, target, **_):
        Image.new("RGB", (1, 1)).save(target, "PNG")

    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch("matplotlib.figure.Figure.savefig", save_blank))
        for name, module in list(sys.modules.items()):
            if name.startswith("nica_lightning.") and vars(module).get("minimise") is minimise:
                stack.enter_context(mock.patch.object(module, "minimise", few_steps))
        earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
        stack.callback(signal.signal, signal.SIGINT, earlier)
        stack.callback(torch.use_deterministic_algorithms, False)
        yield


def _wait_for(path):
    deadline = time.monotonic() + PATIENCE
    while not path.exists():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def _check_results(run, config):
    sources, predicted = (pd.read_csv(run / f"{name}.csv") for name in ("sources", "predicted"))
    pd.testing.assert_frame_equal(predicted, sources, atol=1e-3)
    assert len(pd.read_csv(run / "stability.csv")) == sources.filter(regex=r"^s\d").shape[1]
    assert (run / "report.html").is_file()
    assert ("refined_sources" in (run / "summary.json").read_text()) == (config in REFINED)
