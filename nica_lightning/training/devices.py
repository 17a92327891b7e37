"""Choosing the device of a fit, and saying why a GPU that is there goes unused."""

import re
import shutil
import subprocess
from os import environ
from pathlib import Path
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.accelerators import CUDAAccelerator, MPSAccelerator

from nica_lightning._support.errors import require, warn
from nica_lightning.data.base import DataModule
from nica_lightning.data.images import ImageData

SMALL_TABLE = 200_000
"""The number of values below which `auto` fits a table on the CPU.

A solver runs thousands of operations that each sweep the table once. A GPU needs some 10 µs to
launch one and more to hand back a result, in which time a few cores sweep about this many values.
It is an estimate, and has not been measured on a GPU.
"""

_OLDEST_DRIVER = {"12": 525, "13": 580}  # For each major version of CUDA.
_PCI_DEVICES = Path("/sys/bus/pci/devices")
_NVIDIA_VENDOR, _DISPLAY_CLASS = "0x10de", "0x03"


def choose_accelerator(options: dict[str, Any], data: DataModule | None = None) -> Any:
    """The accelerator for these Trainer options, and for `data` if it is known."""
    asked = options.get("accelerator", "auto")
    devices = options["devices"]
    apple = asked == "gpu" and MPSAccelerator.is_available()
    require(
        not (apple or asked == "mps" or isinstance(asked, MPSAccelerator)),
        "Apple's GPUs lack float64, which every fit needs. Use --trainer.accelerator cpu.",
    )
    if asked not in ("auto", "cuda", "gpu"):
        return asked
    one = devices == 1 and options.get("num_nodes", 1) == 1
    problem = _old_card(devices) if torch.cuda.is_available() else _no_cuda()
    if problem:
        # Several CPU processes are no stand-in for as many GPUs, and would burn a cluster's time.
        require(asked == "auto" and one, f"{problem}\nOr use the CPU: --trainer.accelerator cpu.")
        warn(f"{problem} Using the CPU.")
        return "cpu"
    if not torch.cuda.is_available():
        require(asked == "auto", "No NVIDIA GPU is visible here. Use --trainer.accelerator cpu.")
        if not one:
            warn("No GPU is visible, so all processes use the CPU. Stop now if that is a mistake.")
        return "cpu"
    return "cpu" if asked == "auto" and one and _is_small_table(data) else "cuda"


def describe_devices(trainer: Trainer) -> str:
    """Such as `CPU, 2 processes`."""
    device = trainer.strategy.root_device
    count = trainer.world_size
    card = f" ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else ""
    nodes = f" on {trainer.num_nodes} nodes" if trainer.num_nodes > 1 else ""
    return f"{device.type.upper()}{card}, {count} process{'es' * (count > 1)}{nodes}"


def _is_small_table(data: DataModule | None) -> bool:
    if data is None or isinstance(data, ImageData):
        return False
    data.prepare_data()
    data.setup("fit")
    return not data.observations.are_images and data.observations.values.size < SMALL_TABLE


def _old_card(devices: Any) -> str | None:
    """What is wrong, if one of `devices` is older than all of torch's kernels.

    Running a kernel to find out would have every rank take memory on every card.
    """
    built = [
        int(number) for number in re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))
    ]
    for index in CUDAAccelerator.parse_devices(-1 if devices == "auto" else devices) or []:
        major, minor = torch.cuda.get_device_capability(index)
        if 10 * major + minor < min(built, default=0):
            return (
                f"torch cannot use the {torch.cuda.get_device_name(index)}: its compute capability "
                f"is {major}.{minor}, and this build needs {min(built) / 10}. Install a torch that "
                "is built for an older CUDA."
            )
    return None


def _no_cuda() -> str | None:
    """Why torch finds no GPU, if the machine has one that is not hidden on purpose."""
    if environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles"):
        return None
    card, driver = _card_and_driver()
    if card is None:
        return None
    cuda = torch.version.cuda
    oldest = _OLDEST_DRIVER.get((cuda or "").partition(".")[0], 0)
    if cuda is None:
        cause = "this torch is built without CUDA. Install one that has it"
    elif driver is None:
        cause = "no driver answers. Install one, or give the container or the job its GPUs"
    elif int(driver.partition(".")[0]) < oldest:
        cause = (
            f"its driver is {driver}, and CUDA {cuda} needs {oldest} or newer. Update the driver, "
            "or install a torch that is built for an older CUDA"
        )
    else:
        cause = 'CUDA does not start. `python -c "import torch; torch.cuda.init()"` shows its error'
    return f"torch cannot use the {card}: {cause}."


def _card_and_driver() -> tuple[str | None, str | None]:
    """The first GPU's name and driver version. Without a driver, only the PCI bus shows it."""
    if program := shutil.which("nvidia-smi"):
        query = [program, "--query-gpu=name,driver_version", "--format=csv,noheader"]
        answer = subprocess.run(query, capture_output=True, text=True, check=False).stdout
        if listed := re.match(r"(.+), (\d+\.[\d.]+)", answer):
            return listed[1], listed[2]
    for device in _PCI_DEVICES.glob("*"):
        vendor, kind = ((device / name).read_text() for name in ("vendor", "class"))
        if vendor.startswith(_NVIDIA_VENDOR) and kind.startswith(_DISPLAY_CLASS):
            return "NVIDIA GPU", None
    return None, None
