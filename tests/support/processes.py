"""Runs `nica` in real processes, forked from a server that has imported it once."""

import gc
import json
import multiprocessing
import os
import socket
import sys
import tempfile
from pathlib import Path

PATIENCE = 600
"""Seconds. Only a hang takes this long, however busy the machine is."""

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    ["nica_lightning.cli.lightning", "torch._dynamo", "matplotlib.backends.backend_agg", "wandb"]
)


class Process:
    """One `nica` command. `before` is called in the new process, and must be importable."""

    def __init__(self, args, env=None, before=None):
        self._log = tempfile.NamedTemporaryFile("r")  # noqa: SIM115
        given = ([str(arg) for arg in args], {**os.environ, **(env or {})}, Path.cwd())
        self.process = _CONTEXT.Process(target=_main, args=(*given, self._log.name, before))
        self.process.start()

    def wait(self):
        self.process.join(PATIENCE)
        self.status = self.process.exitcode
        self.process.kill()
        self.output = self._log.read()
        self._log.close()
        assert self.status is not None, f"The process hangs.\n{self.output}"
        return self


def _main(args, env, cwd, log, before):
    from nica_lightning.cli import main

    gc.freeze()  # A collection would copy every page that is shared with the server.
    os.environ.clear()
    os.environ.update({name: value for name, value in env.items() if value is not None})
    os.chdir(cwd)
    with Path(log).open("a") as file:
        os.dup2(file.fileno(), sys.stdout.fileno())
        os.dup2(file.fileno(), sys.stderr.fileno())
    if before:
        before()
    main(args)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _place(node, device, devices, nodes, slurm):
    if not slurm:
        return {"NODE_RANK": str(node), "LOCAL_RANK": str(device)}
    place = {"NODEID": node, "LOCALID": device, "PROCID": node * devices + device}
    job = {"NNODES": nodes, "NTASKS_PER_NODE": devices, "NTASKS": nodes * devices, "JOB_NAME": "a"}
    return {f"SLURM_{name}": str(value) for name, value in (place | job).items()}


def on_ranks(args, devices=2, nodes=1, before=None, slurm=False):
    """The finished ranks of one job, started as a cluster's launcher starts them."""
    args = [*args, "--trainer.devices", devices, "--trainer.num_nodes", nodes]
    env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    ranks = [
        Process(args, env | _place(node, device, devices, nodes, slurm), before)
        for node in range(nodes)
        for device in range(devices)
    ]
    try:
        return [rank.wait() for rank in ranks]
    finally:
        for rank in ranks:
            rank.process.kill()


def succeeded(ranks):
    """The first rank's output, once all have ended well."""
    assert [rank.status for rank in ranks] == [0] * len(ranks), [rank.output for rank in ranks]
    return ranks[0].output


def probe(name, /, **arguments):
    """The option that adds a callback from `probes`."""
    spec = {"class_path": f"probes.{name}", "init_args": arguments}
    return ["--trainer.callbacks+", json.dumps(spec, default=str)]
