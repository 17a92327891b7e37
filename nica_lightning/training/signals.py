"""Ctrl-C and SIGTERM: a fit saves where it is, says how to resume, and then obeys the signal."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from torch import distributed as dist

from nica_lightning.training.recorder import Recorder

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# To agree on a signal, every host waits for its GPU. Steps take milliseconds, so this many lose
# little of a scheduler's grace, and let the hosts run ahead in between.
_GPU_STEPS_PER_AGREEMENT = 25


class _Stopped(BaseException):
    """Unwinds a Trainer, which would turn `KeyboardInterrupt` into an exit of the interpreter."""


class Signals(Checkpoint):
    """Stops at once or, as a callback while a run trains, at the next point that can be saved."""

    def __init__(self, recorder: Recorder | None = None) -> None:
        self.recorder = recorder
        self._received = 0
        self._training = False
        self._stopping = False
        self._first = True
        # Apart from `_received`, which may be another rank's word of the same key press.
        self._interrupted = False

    @contextmanager
    def handled(self) -> Iterator[None]:
        """Takes both signals; once the body has unwound, hands one on to its earlier handler."""
        is_main = threading.current_thread() is threading.main_thread()
        earlier = {number: signal.signal(number, self._receive) for number in _SIGNALS if is_main}
        try:
            yield
            return
        except _Stopped:
            self._advise()
        finally:
            for number, handler in earlier.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)
        sys.stdout.flush()
        signal.raise_signal(self._received)
        sys.exit(128 + self._received)  # The first process of a container outlives its signals.

    def _receive(self, number: int, _: Any) -> None:
        insists = self._interrupted and number == signal.SIGINT
        self._interrupted |= number == signal.SIGINT
        if self._stopping and not insists:
            return  # Launchers repeat SIGTERM, which must not cut the clean-up short.
        if self._training and self._first and not self._received:
            # Not `print`, which the signal may have interrupted.
            os.write(2, b"\nSaving at the end of this step. Ctrl-C again stops at once.\n")
        self._received = number
        if insists or not self._training:
            self._stop()

    def _stop(self) -> None:
        self._stopping = True
        raise _Stopped

    def _advise(self) -> None:
        if self.recorder and self.recorder.advice() and self._first:
            print(f"Stopped. {self.recorder.advice()}", file=sys.stderr, flush=True)

    def _agreed(self, trainer: Trainer) -> bool:
        """Whether any rank has had a signal. All get the same answer at the same step."""
        if trainer.world_size == 1:
            return bool(self._received)
        highest = torch.tensor(self._received, device=trainer.strategy.root_device)
        dist.all_reduce(highest, dist.ReduceOp.MAX)
        self._received = int(highest) or self._received
        return bool(highest)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._first = trainer.is_global_zero

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._training = True

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.global_step and self._agreed(trainer):
            self._stop()

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        done = batch_idx + 1
        every = trainer.accumulate_grad_batches
        if trainer.world_size > 1 and pl_module.device.type != "cpu":
            every *= _GPU_STEPS_PER_AGREEMENT
        # The end of an epoch saves anyway, and gradients that are half summed cannot be saved.
        if done >= trainer.num_training_batches or done % every:
            return
        if self._agreed(trainer):
            assert self.recorder is not None
            self.recorder.save_inside_epoch(trainer)
            self._stop()

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        agreed = self._agreed(trainer)
        self._training = False
        if agreed or self._received:
            self._stop()
