"""A Lightning Trainer with the settings that every model here relies on."""

from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.plugins import CheckpointIO
from lightning.pytorch.plugins.environments import ClusterEnvironment, LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from nica_lightning._support.errors import NicaError, require
from nica_lightning.data.base import DataModule
from nica_lightning.training.cluster import cluster_environment, require_whole_job
from nica_lightning.training.devices import choose_accelerator
from nica_lightning.training.recorder import SafeCheckpointIO

DEFAULTS: dict[str, Any] = {
    "devices": 1,
    "logger": False,
    "enable_model_summary": False,
    "num_sanity_val_steps": 0,
}
"""Where this package's Trainer differs from Lightning's, unless the user says otherwise."""


class _Trainer(Trainer):
    concludes_models = True
    """Tells a model that `fit` restores it, and concludes it from its best weights."""

    def _run_stage(self) -> Any:
        # Around its sanity check, even one of no steps, Lightning saves and restores every global
        # generator, which takes back what other threads draw meanwhile. No public switch stops it.
        if not self.training or self.num_sanity_val_steps:
            return super()._run_stage()
        self.strategy.barrier("run-stage")
        self.lightning_module.zero_grad()
        with torch.autograd.set_detect_anomaly(self._detect_anomaly):
            return self.fit_loop.run()


def make_trainer(
    callbacks: list[Callback], data: DataModule | None = None, /, **options: Any
) -> Trainer:
    """A Trainer for `data`, with `callbacks` before those in `options`."""
    options = DEFAULTS | options
    plugins = _listed(options.pop("plugins", None))
    if not any(isinstance(plugin, CheckpointIO) for plugin in plugins):
        plugins.append(SafeCheckpointIO())
    own_environment = has_own_environment(options | {"plugins": plugins})
    # One device stays on its own, also inside a SLURM job or a finished DDP run.
    alone = is_alone(options)
    if not own_environment:
        plugins += _listed(LightningEnvironment() if alone else cluster_environment())
    options |= {
        "callbacks": callbacks + _listed(options.get("callbacks")),
        "plugins": plugins,
        "use_distributed_sampler": False,  # The datamodule shares out each batch itself.
        "enable_progress_bar": has_own_bar(options),
    }
    try:
        trainer = _Trainer(**options | {"accelerator": choose_accelerator(options, data)})
        if not (alone or own_environment):
            require_whole_job(trainer.num_devices, trainer.num_nodes)
        _check_strategy(trainer, bool(options.get("sync_batchnorm")))
    except NicaError:
        raise
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise NicaError(f"{' '.join(str(error).split())} Check the --trainer options.") from error
    # Lightning's handler turns SIGTERM into status 0, and under DDP it starts a broadcast that the
    # other ranks never join. `signals` does its job instead. No public switch turns it off.
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
    # Nor this: to pass that signal on, it would make the host wait for the GPU at every step.
    trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None  # type: ignore[method-assign]
    return trainer


def is_alone(options: dict[str, Any]) -> bool:
    """Whether the options name one device on one node."""
    devices = options["devices"]
    one = devices == 1 or (isinstance(devices, list) and len(devices) == 1)
    return one and options.get("num_nodes", 1) == 1


def has_own_environment(options: dict[str, Any]) -> bool:
    """Whether the user has said how the processes find each other."""
    in_strategy = getattr(options.get("strategy"), "cluster_environment", None)
    given = [in_strategy, *_listed(options.get("plugins"))]
    return any(isinstance(plugin, ClusterEnvironment) for plugin in given)


def has_own_bar(options: dict[str, Any]) -> bool:
    """Whether the user's callbacks include one of Lightning's progress bars."""
    return any(isinstance(callback, ProgressBar) for callback in _listed(options.get("callbacks")))


def _check_strategy(trainer: Trainer, sync_batchnorm: bool) -> None:
    strategy = trainer.strategy
    if isinstance(strategy, SingleDeviceStrategy):
        return
    # Spawned or forked ranks hand back only weights, and a solver also changes the structure.
    # Only the launcher that runs the script again for each rank has a cluster environment.
    require(
        isinstance(strategy, DDPStrategy) and hasattr(strategy.launcher, "cluster_environment"),
        "Several devices need the strategy ddp, from `nica fit` or a script. "
        "Spawning, forking and sharding are not supported.",
    )
    require(not sync_batchnorm or strategy.root_device.type != "cpu", "sync_batchnorm needs GPUs.")
    environment = strategy.cluster_environment  # type: ignore[attr-defined]
    environment.validate_settings(trainer.num_devices, trainer.num_nodes)


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value] if value else []
