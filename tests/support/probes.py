"""Callbacks and data with which tests see inside a fit, and disturb it."""

import contextlib
import os
import resource
import signal
import time
from datetime import timedelta
from pathlib import Path

import numpy as np
import pretend_cuda
import torch
from lightning import Callback, Trainer
from lightning.pytorch.strategies import DDPStrategy
from torch.distributed.distributed_c10d import _set_pg_timeout

from nica_lightning import DataModule
from nica_lightning.data.table import Table
from nica_lightning.training.recorder import Recorder


class Witness(Callback):
    """Saves each rank's process id, rows, first posterior noise and last weights."""

    def __init__(self, folder: str):
        self.folder, self.seen = Path(folder), {"rows": [], "noise": []}

    def on_train_start(self, trainer, model):
        (self.folder / f"pid{trainer.global_rank}").write_text(str(os.getpid()))
        if hasattr(model, "losses"):
            losses = model.losses
            model.losses = lambda *given: self.seen["noise"].append(given[1]) or losses(*given)

    def on_train_batch_start(self, trainer, model, batch, batch_idx):
        self.seen["rows"].append(batch["index"].tolist())

    def on_train_end(self, trainer, model):
        (recorder,) = (each for each in trainer.callbacks if isinstance(each, Recorder))
        self.seen |= {"weights": model.state_dict(), "folder": str(recorder.folder)}
        torch.save(self.seen, self.folder / f"rank{trainer.global_rank}.pt")


class Interrupt(Callback):
    """Sends one rank a signal at the start or the end of a step, or once a flow has `depth`."""

    def __init__(
        self, name: str, step: int = -1, depth: int = -1, rank: int = 0, at_end: bool = False
    ):
        self.number, self.rank = signal.Signals[name], rank
        self.step, self.depth, self.at_end = step, depth, at_end

    def on_train_batch_start(self, trainer, model, *_):
        self.due = trainer.global_rank == self.rank and trainer.global_step == self.step
        if self.due and not self.at_end:
            signal.raise_signal(self.number)

    def on_train_batch_end(self, trainer, model, *_):
        deep = self.depth >= 0 and model.density.depth >= self.depth and not trainer.ckpt_path
        if (self.due and self.at_end) or deep:
            signal.raise_signal(self.number)


class Waits(Callback):
    """Saves who made the host wait for a pretend GPU between the first step and the last."""

    def __init__(self, folder: str):
        self.folder = Path(folder)

    def on_train_batch_start(self, trainer, model, batch, batch_idx):
        (cuda,) = _PRETENDED
        if batch_idx == 1:
            cuda.waits.clear()
        torch.save(dict(cuda.waits), self.folder / f"waits{trainer.global_rank}.pt")


_PRETENDED, _UNTIL_EXIT = [], contextlib.ExitStack()


def on_pretend_gpus():
    _PRETENDED.append(_UNTIL_EXIT.enter_context(pretend_cuda.machine()))


class Hang(Callback):
    """From `step` on, the first rank waits as it would in NCCL for a rank that has died."""

    def __init__(self, step: int):
        self.step = step

    def on_train_batch_start(self, trainer, model, *_):
        if trainer.is_global_zero and trainer.global_step == self.step:
            time.sleep(600)


class FillDisk(Callback):
    """From `epoch` on, the system refuses to write any file past a few kilobytes."""

    def __init__(self, epoch: int):
        self.epoch = epoch

    def on_train_epoch_start(self, trainer, model):
        if trainer.current_epoch == self.epoch and not trainer.ckpt_path:
            resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))


TIMEOUT = 4


class Impatient(DDPStrategy):
    """Once the ranks have met, a collective times out after a few seconds."""

    def setup_environment(self):
        super().setup_environment()
        self.barrier()
        _set_pg_timeout(timedelta(seconds=TIMEOUT))


class Download(DataModule):
    """Takes longer to prepare than `Impatient` waits, and notes who did the work."""

    def __init__(self, folder: str):
        super().__init__()
        self.folder = Path(folder)

    def prepare_data(self):
        rank = self.trainer.global_rank
        if (self.folder / "rows.npy").exists():
            (self.folder / f"found by {rank}").touch()
            return
        (self.folder / f"fetched by {rank}").touch()
        time.sleep(TIMEOUT + 2)
        np.save(self.folder / "rows.npy", np.random.default_rng(0).laplace(size=(200, 2)))

    def read(self):
        _set_pg_timeout(timedelta(minutes=10))
        return np.load(self.folder / "rows.npy")


class Hooked(Table):
    """The parser would import a string that is given for `hook`."""

    def __init__(self, hook: type | None = None, batch_size: int = 256):
        super().__init__(batch_size=batch_size)


def seed_by_rank():
    os.environ.pop("PL_GLOBAL_SEED", None)
    torch.manual_seed(int(os.environ["LOCAL_RANK"]))


def die_at_the_first_checkpoint():
    Trainer.save_checkpoint = lambda *_, **__: signal.raise_signal(signal.SIGKILL)


def count_work():
    """Write a word to `work0` or `work1` for each image a rank decodes, scores or encodes."""
    from nica_lightning.io.images.decoding import Framing
    from nica_lightning.models.vae import VAE

    def count(cls, method, word, rows):
        real = getattr(cls, method)

        def counted(self, x, *more):
            with Path(f"work{os.environ['LOCAL_RANK']}").open("a") as file:
                file.write(f"{word} " * rows(x))
            return real(self, x, *more)

        setattr(cls, method, counted)

    count(Framing, "decode", "decoded", lambda path: 1)
    count(VAE, "_scored_losses", "scored", len)
    count(VAE, "posterior", "encoded", len)
