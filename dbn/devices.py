"""Which device a run or a loaded model uses, and whether the work fits on it."""

import os

import torch

from dbn.errors import DBNError, warn


def choose_device(name: str) -> torch.device:
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    kind, _, number = name.partition(":")
    if kind == "mps":
        raise DBNError("device is mps, but Apple's GPUs lack the float64 that dbn needs. Set it to cpu.")
    if kind not in ("auto", "cuda") or not (number or "0").isdecimal():
        raise DBNError(f"device is {name!r}, but should be auto, cpu, cuda or such as cuda:1.")
    index, count = int(number or os.environ.get("LOCAL_RANK", "0")), torch.cuda.device_count()
    if index >= count:
        fewer = ", or start one process for each GPU" if count and not number else ""
        raise DBNError(f"device is {name}, but torch finds {count} GPUs. Set it to cpu{fewer}.")
    device = torch.device("cuda", index)
    try:
        # Torch also counts a card that its build has no code for. Only running something tells.
        torch.ones(1, device=device).item()
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        problem = f"device is {name}, but torch cannot run on {device} ({cause})."
        # Processes that share a run must all be on one kind of device.
        if kind != "auto" or int(os.environ.get("WORLD_SIZE", "1")) > 1:
            raise DBNError(f"{problem} Set it to cpu.") from error
        warn(f"{problem} The CPU is used instead.")
        return torch.device("cpu")
    return device


def check_memory(n_bytes: int, device: torch.device, what: str) -> None:
    """Refuse what could never fit. Free memory is no guide, since caches and other programs give it back."""
    if device.type == "cuda":
        total, owner = torch.cuda.get_device_properties(device).total_memory, f"the GPU {device}"
    elif device.type == "cpu" and hasattr(os, "sysconf"):  # Windows has none.
        total, owner = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), "this machine"
    else:
        return
    if n_bytes > total > 0:
        raise DBNError(
            f"{what} needs about {n_bytes / 1e9:,.1f} GB of memory, but {owner} has {total / 1e9:,.1f} GB. "
            "Choose smaller sizes, or a device with more memory."
        )
