"""Ending the work of several processes, whether it succeeds or one of them dies."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from lightning import Trainer
from lightning.pytorch.strategies import DDPStrategy
from torch import distributed as dist

from nica_lightning._support.errors import NicaError

_SECONDS_FOR_FIRST_RANK = 5
_WATCHDOG = logging.getLogger("lightning.fabric.strategies.launchers.subprocess_script")
_LAUNCHERS: list[Any] = []
"""Those of earlier fits, whose processes were kept."""
_DIED = "A process of this job died or stopped answering."


@contextmanager
def process_group(
    trainer: Trainer, advice: Callable[[], str] = str, keep: bool = False
) -> Iterator[None]:
    """Ends the ranks' work in common. After a failure, none is left behind.

    `advice` says how to go on after one. To `keep` the ranks is to leave them connected.
    """
    if not isinstance(trainer.strategy, DDPStrategy):
        yield
        return
    try:
        with _before_watchdog_kills(advice):
            yield
            # What follows runs on the first rank alone, for longer than a collective may wait.
            trainer.strategy.barrier()
    except BaseException as error:
        _kill_children(trainer)
        if not trainer.is_global_zero:
            # If the first rank has failed too, this one is ended before it repeats the message.
            time.sleep(_SECONDS_FOR_FIRST_RANK)
        # gloo has no error class of its own, but names its source file.
        if isinstance(error, dist.DistError) or (
            type(error) is RuntimeError and "gloo/transport" in str(error)
        ):
            cause = str(error).strip().partition("\n")[0]
            raise NicaError(f"{_DIED} ({cause})\n{advice()}".strip()) from error
        if isinstance(error, Exception) and advice():
            error.add_note(advice())
        raise
    if keep:
        _LAUNCHERS.append(trainer.strategy.launcher)
    else:
        dist.destroy_process_group()


def _kill_children(trainer: Trainer) -> None:
    children: list[Any] = []
    for launcher in (*_LAUNCHERS, trainer.strategy.launcher):
        launched = getattr(launcher, "procs", [])
        children += launched
        # Emptied, or Lightning's watchdog would kill this process before it has said why.
        launched[:] = []
    for child in children:
        child.kill()
    for child in children:
        child.wait()


@contextmanager
def _before_watchdog_kills(advice: Callable[[], str]) -> Iterator[None]:
    """NCCL waits for a dead rank instead of raising, until Lightning's watchdog kills the rest.

    The watchdog's one log message, from its own thread, is then the last chance to speak.
    """

    def speak(record: logging.LogRecord) -> bool:
        print(f"error: {_DIED} ({record.getMessage()})\n{advice()}", file=sys.stderr, flush=True)
        return False

    level = _WATCHDOG.level
    _WATCHDOG.setLevel(logging.INFO)
    _WATCHDOG.addFilter(speak)
    try:
        yield
    finally:
        _WATCHDOG.removeFilter(speak)
        _WATCHDOG.setLevel(level)
