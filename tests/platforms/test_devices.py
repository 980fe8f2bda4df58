import os
from types import SimpleNamespace

import pytest
import torch

from dbn import DBNError, devices

CPU = torch.device("cpu")


@pytest.mark.skipif(not hasattr(os, "sysconf"), reason="needs sysconf")
def test_work_larger_than_the_machine_is_refused():
    devices.check_memory(10**8, CPU, "Training")
    with pytest.raises(DBNError, match=r"Training needs about 1,000,000\.0 GB .* machine has [\d,.]+ GB"):
        devices.check_memory(10**15, CPU, "Training")


def test_work_larger_than_the_gpu_is_refused(monkeypatch):
    monkeypatch.setattr(
        torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=8 * 10**9)
    )
    devices.check_memory(8 * 10**9, torch.device("cuda:1"), "Training")
    with pytest.raises(DBNError, match=r"9\.0 GB .* cuda:1 has 8\.0 GB"):
        devices.check_memory(9 * 10**9, torch.device("cuda:1"), "Training")


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_a_memory_of_unknown_size_refuses_nothing(device, monkeypatch):
    monkeypatch.delattr(os, "sysconf", raising=False)
    assert devices.check_memory(10**15, torch.device(device), "Training") is None
