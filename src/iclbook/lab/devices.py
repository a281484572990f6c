"""Where tensors live."""

import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch


def pick_device(name: str | torch.device = "auto", *, float64: bool = False) -> torch.device:
    """Resolve a chapter's `device` parameter: "auto" is CUDA, else MPS, else the CPU.

    MPS has no float64, so work that needs it goes to the CPU there.
    """
    available = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    usable = [kind for kind, present in available.items() if present]
    choices = ", ".join(["auto", *usable])
    try:
        device = torch.device(usable[0] if name == "auto" else name)
    except RuntimeError:
        raise ValueError(f"unknown device {name!r}: choose from {choices}") from None
    missing_card = device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count()
    if device.type not in usable or missing_card:
        raise ValueError(f"this machine has no device {str(name)!r}: choose from {choices}")
    return torch.device("cpu") if float64 and device.type == "mps" else device


@contextmanager
def enough_memory(what: str) -> Iterator[None]:
    """Turns running out of memory into an `OSError` of one line, which names `what` needed it."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # Only CUDA has a class for it. MPS and the CPU say it in words.
        is_told = re.search("out of memory|DefaultCPUAllocator", str(error))
        if not (is_told or isinstance(error, MemoryError | torch.OutOfMemoryError)):
            raise
        raise OSError(f"the device has too little memory for {what}") from None


def describe_hardware(device: torch.device) -> str:
    """The kind of processor, with nothing that names the machine or its user."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    # On Windows the machine is "AMD64" whoever made it.
    return f"{names[0] if names else platform.processor() or platform.machine()} ({device.type})"
