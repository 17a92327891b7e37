"""Matching the Trainer's processes to those that SLURM or torchrun has started."""

from os import environ

from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from nica_lightning._support.errors import require


def cluster_environment() -> ClusterEnvironment | None:
    """The environment for several devices under SLURM. Elsewhere, Lightning detects it."""
    if TorchElasticEnvironment.detect() or "SLURM_NTASKS" not in environ:
        return None
    if _slurm_tasks() == 1:
        return LightningEnvironment()  # The one task starts a process for each other device.
    _require_tasks_per_node()
    return SLURMEnvironment(auto_requeue=False)


def require_whole_job(devices: int, nodes: int) -> None:
    """Refuse counts with which a launcher's processes would each train alone, or wait for ever."""
    if TorchElasticEnvironment.detect():
        launcher = "torchrun"
        size = int(environ.get("WORLD_SIZE", 1))
        machines = max(1, size // int(environ.get("LOCAL_WORLD_SIZE", 1)))
    elif "SLURM_NTASKS" in environ:
        launcher = "SLURM"
        size = _slurm_tasks()
        machines = _slurm_nodes()
        if size == 1:
            require(
                nodes == 1 or "NODE_RANK" in environ,
                f"SLURM started one task, not one on each of {nodes} nodes. Use srun, with "
                f"--nodes={nodes} --ntasks-per-node={devices}.",
            )
            return
        _require_tasks_per_node()
    else:
        return
    # A task for each node and several devices: the tasks are what is short.
    more = f"ask for --ntasks-per-node={devices}, or " * (launcher == "SLURM" and devices > 1)
    require(
        (devices * nodes, nodes) == (size, machines),
        f"{launcher} started {size} processes, but the fit is set for {devices * nodes}: "
        f"{more}add {_flags(size, machines)}.",
    )


def _slurm_tasks() -> int:
    """How many copies of this command run. Without `srun` there is one, whatever was reserved."""
    if "SLURM_STEP_NUM_TASKS" in environ:
        return int(environ["SLURM_STEP_NUM_TASKS"])
    batch_script = environ.get("ENVIRONMENT") == "BATCH"
    shell = SLURMEnvironment.job_name() in ("bash", "interactive")
    return 1 if batch_script or shell else int(environ["SLURM_NTASKS"])


def _slurm_nodes() -> int:
    return int(environ.get("SLURM_STEP_NUM_NODES", environ.get("SLURM_NNODES", 1)))


def _require_tasks_per_node() -> None:
    size = _slurm_tasks()
    machines = _slurm_nodes()
    require(
        "SLURM_NTASKS_PER_NODE" in environ,
        f"SLURM may spread --ntasks={size} unevenly. Ask for --nodes={machines} "
        f"--ntasks-per-node={-(-size // machines)} instead, and give {_flags(size, machines)}.",
    )


def _flags(size: int, machines: int) -> str:
    return f"--trainer.devices {-(-size // machines)} --trainer.num_nodes {machines}"
