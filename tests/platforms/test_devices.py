import os
from types import SimpleNamespace

import pytest
import torch

import dbn
from dbn import DBNError, DBNWarning, devices, ranks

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


@pytest.fixture
def unusable_gpu(monkeypatch):
    """Torch counts a card, but has no code for it."""

    def fail(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nmore")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", fail)


def test_auto_falls_back_from_a_gpu_that_torch_cannot_run(unusable_gpu):
    with pytest.warns(DBNWarning, match=r"no kernel image.*CPU is used"):
        assert devices.choose_device("auto") == CPU
    with pytest.raises(DBNError, match=r"no kernel image.*Set it to cpu"):
        devices.choose_device("cuda")


def test_more_processes_than_gpus_are_refused(unusable_gpu, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "1")
    with pytest.raises(DBNError, match="one process for each GPU"):
        devices.choose_device("auto")


def test_nccl_waits_long_and_refuses_a_shared_gpu(monkeypatch):
    asked = {}
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(uuid="one card"))
    monkeypatch.setattr(ranks.Ranks, "gather", lambda _, value: [value, value])
    answers = {"is_nccl_available": True, "get_rank": 0, "get_world_size": 2, "destroy_process_group": None}
    for name, answer in answers.items():
        monkeypatch.setattr(ranks.distributed, name, lambda answer=answer: answer)
    monkeypatch.setattr(ranks.distributed, "init_process_group", lambda _, **options: asked.update(options))
    with pytest.raises(DBNError, match="share a GPU"), ranks.launched_ranks(torch.device("cuda:0")):
        pass
    assert asked["timeout"].total_seconds() >= 24 * 3600


def test_apples_gpu_is_refused_with_the_reason():
    with pytest.raises(DBNError, match="float64"):
        dbn.train("digits", overrides={"device": "mps"})


@pytest.mark.parametrize("name", ["gpu", "cuda:one", ""])
def test_an_unknown_device_is_refused(name):
    with pytest.raises(dbn.DBNError, match="should be auto, cpu, cuda"):
        devices.choose_device(name)
