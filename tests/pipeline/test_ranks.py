"""Two real processes on loopback."""

import os
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml
from runs import QUICK_EVALUATE, QUICK_SAMPLE, assert_same_tensors, tiny

import dbn
from dbn.ranks import ALONE, Ranks

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface"),
    pytest.mark.filterwarnings("ignore::dbn.DBNWarning"),
]
SCRIPT = Path(__file__).with_name("two_ranks.py")
ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
AIS = {"evaluate": {"method": "ais", "temperatures": 300}}
CONFIGS = {
    "dbn": tiny(
        {"pretrain": {"epochs": 3, "sync_every": 3}},
        "updown",
        "finetune",
        "autoencoder",
        QUICK_EVALUATE,
        QUICK_SAMPLE,
        binarize="sample",
    ),
    "dbm": tiny("pretrain", "dbm", QUICK_EVALUATE),
    "density": tiny(
        {"pretrain": {"epochs": 15}}, {"evaluate": {}}, AIS, hidden=[8], labels=False, max_rows=None
    ),
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def launch(*arguments):
    """The exit status and the messages of each of two processes."""
    shared = ENVIRONMENT | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": "2"}
    processes = [
        subprocess.Popen(
            [sys.executable, SCRIPT, *arguments],
            env=shared | {"RANK": rank},
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in "01"
    ]
    try:
        return [(process.communicate(timeout=240)[1], process.returncode) for process in processes]
    finally:
        for process in processes:
            process.kill()


def check_one_model_and_own_streams(first, second):
    for name in CONFIGS:
        assert torch.equal(first[name], second[name])
        assert first[f"{name} results"] == second[f"{name} results"]
    assert torch.equal(first["intervals"], second["intervals"])
    assert torch.equal(first["table"], second["table"])
    assert not torch.equal(first["noise"], second["noise"])


def check_against_one_process(found):
    assert torch.allclose(found["update"], runpy.run_path(str(SCRIPT))["updated"](ALONE), atol=1e-6)
    exact, sharded = (results["log_likelihood"] for results in found["density results"].values())
    assert sharded["value"] == pytest.approx(exact["value"], abs=5 * sharded["stderr"])
    alone = dbn.train(CONFIGS["density"], quiet=True).results["evaluate"]["log_likelihood"]
    # Over seeds, one process's likelihood has a deviation of about 0.06.
    assert exact["value"] == pytest.approx(alone["value"], abs=0.4)


def check_kill_and_resume(folder):
    (said, status), _ = launch("killed", folder)
    assert status == 1 and "lost contact" in said and "--resume" in said and "Traceback" not in said
    torchrun = ["torch.distributed.run", "--nproc-per-node", "2", "--master-addr", "127.0.0.1"]
    train = ["-m", "dbn", "train", folder / "dbn.yaml", "--out", folder / "broken", "--resume"]
    subprocess.run(
        [sys.executable, "-m", *torchrun, "--master-port", free_port(), *train],
        env=ENVIRONMENT,
        check=True,
        timeout=240,
    )
    assert_same_tensors(folder / "dbn", folder / "broken")


def test_two_processes_train_one_model_and_survive_a_kill(tmp_path):
    # One test, since starting the processes is what takes the time.
    for name, config in CONFIGS.items():
        (tmp_path / f"{name}.yaml").write_text(yaml.safe_dump(config | {"device": "cpu"}))
    for said, status in launch("whole", tmp_path):
        assert status == 0, said
    first, second = (torch.load(tmp_path / f"rank{rank}.pt") for rank in (0, 1))
    check_one_model_and_own_streams(first, second)
    check_against_one_process(first)
    check_kill_and_resume(tmp_path)


@pytest.mark.parametrize("count", [1, 6, 7])
def test_shards_are_equal_and_cover_every_row(count):
    shards = [Ranks(rank, 3).shard(torch.arange(count)).tolist() for rank in range(3)]
    assert len({len(shard) for shard in shards}) == 1
    assert {row for shard in shards for row in shard} == set(range(count))
