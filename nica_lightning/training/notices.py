"""Silencing what Lightning says about choices that this package has made on purpose."""

import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_IGNORED = (
    "GPU available but not used",  # The device was asked for, or suits a small table.
    "The `srun` command is available",  # One process needs no launcher.
    "You're resuming from a checkpoint that ended before",  # `Position` finds the batch.
    "Be aware that when using `ckpt_path`",  # W&B may be switched off on resuming.
    "It is recommended to use `self.log",  # Every rank validates on every row.
    "Total length of `Batches` across ranks is zero",  # No rows are held out.
    "`LightningModule.configure_optimizers` returned `None`",  # A solver takes their place.
    "You have overridden `on_before_batch_transfer`",  # For plain loaders; ours need nothing.
    "Couldn't infer the batch indices",  # Batches carry their own.
    r"Found \d+ module\(s\) in eval mode",  # A second step, which training discards.
    "LightningCLI's args parameter",  # They are the command line, with short names resolved.
    r"`isinstance\(treespec, LeafSpec\)` is deprecated",  # Lightning's own use of torch.
    "`torch.jit.script` is deprecated",  # torch's own use of it, in forward-mode derivatives.
    "FactorAnalysis did not converge",  # scikit-learn's. A few steps weigh the channels well.
)
# Filters and log levels belong to the process, so the first thread in sets them, and the last
# one out puts them back.
_lock, _restore, _inside = threading.Lock(), ExitStack(), 0


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Without the warnings above, or log messages that merely inform."""
    global _inside
    with _lock:
        if not _inside:
            _restore.enter_context(warnings.catch_warnings())
            for message in _IGNORED:
                warnings.filterwarnings("ignore", message)
            for logger in map(logging.getLogger, ("lightning.pytorch", "lightning.fabric")):
                _restore.callback(logger.setLevel, logger.level)
                logger.setLevel(max(logger.level, logging.WARNING))
        _inside += 1
    try:
        yield
    finally:
        with _lock:
            _inside -= 1
            if not _inside:
                _restore.close()
