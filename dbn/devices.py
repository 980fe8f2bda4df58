"""Which device a run or a loaded model uses."""

import os

import torch

from dbn.errors import DBNError


def choose_device(name: str) -> torch.device:
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    kind, _, number = name.partition(":")
    if kind not in ("auto", "cuda") or not (number or "0").isdecimal():
        raise DBNError(f"device is {name!r}, but should be auto, cpu, cuda or such as cuda:1.")
    index = int(number or os.environ.get("LOCAL_RANK", "0"))
    if index >= torch.cuda.device_count():
        raise DBNError(f"device is {name}, but torch finds {torch.cuda.device_count()} GPUs. Set it to cpu.")
    return torch.device("cuda", index)
