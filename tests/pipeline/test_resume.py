import json
import multiprocessing
import os
import signal

import pytest
from runs import (
    QUICK_EVALUATE,
    QUICK_SAMPLE,
    assert_same_tensors,
    checkpoint_every_epoch,
    skip_the_report,
    tiny,
)

import dbn
from dbn.files import read_tensors
from dbn.pipeline.progress import Progress

PRETRAIN = {"pretrain": {"epochs": 3, "propagate": "samples", "layers": [{"method": "tempering"}, {}]}}
FINETUNE = {"finetune": {"epochs": 3, "dropout": 0.3, "warmup_epochs": 2, "compare": True, "patience": 5}}
UPDOWN = {"updown": {"epochs": 3, "method": "pcd"}}
CONFIGS = {
    "dbn": tiny(PRETRAIN, UPDOWN, FINETUNE, "autoencoder", QUICK_EVALUATE, QUICK_SAMPLE, binarize="sample"),
    "dbm": tiny("pretrain", "dbm", "finetune", QUICK_EVALUATE),
}
pytestmark = pytest.mark.filterwarnings("ignore::dbn.DBNWarning")


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    checkpoint_every_epoch(monkeypatch)
    skip_the_report(monkeypatch)


def train_until_killed(config, out, updates):
    """Resume in a child process that SIGKILLs itself after that many updates. Returns whether it did."""

    def child():
        left = iter(range(updates, 0, -1))
        Progress.on_update = lambda *_: next(left, 0) or os.kill(os.getpid(), signal.SIGKILL)
        dbn.train(config, out=out, resume=True, quiet=True)

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0


def figures(run):
    records = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [{key: value for key, value in record.items() if key != "seconds"} for record in records]


@pytest.mark.skipif(os.name != "posix", reason="needs fork and SIGKILL")
@pytest.mark.filterwarnings("ignore:This process:DeprecationWarning")
@pytest.mark.parametrize("name", CONFIGS)
def test_a_run_killed_in_every_phase_ends_with_the_same_tensors(name, kernel_path, tmp_path):
    config = CONFIGS[name] | {"device": "cpu"}
    dbn.train(config, out=tmp_path / "whole", quiet=True)
    phases = len(list((tmp_path / "whole" / "checkpoint").iterdir()))
    kills = 0
    # An epoch is four updates and a phase two or three epochs, so every phase is hit in mid-epoch.
    while train_until_killed(config, tmp_path / "broken", updates=9):
        kills += 1
    assert kills >= phases
    assert_same_tensors(tmp_path / "whole", tmp_path / "broken")
    assert figures(tmp_path / "whole") == figures(tmp_path / "broken")


def test_a_finished_run_can_be_given_more_stages(tmp_path):
    # The `auto` method depends on the stages that follow.
    common = {"overrides": {"pretrain.method": "cd"}, "quiet": True}
    dbn.train(tiny("pretrain", "updown"), out=tmp_path / "whole", **common)
    dbn.train(tiny("pretrain"), out=tmp_path / "parts", **common)
    dbn.train(tiny("pretrain", "updown"), out=tmp_path / "parts", resume=True, **common)
    assert_same_tensors(tmp_path / "whole", tmp_path / "parts")


@pytest.mark.parametrize("change", [{"pretrain.epochs": 9}, {"seed": 1}, {"pretrain.learning_rate": 0.1}])
def test_other_settings_cannot_resume_a_run(change, tmp_path):
    dbn.train(tiny("pretrain"), out=tmp_path, quiet=True)
    with pytest.raises(dbn.DBNError, match=f"other settings: {next(iter(change))} was"):
        dbn.train(tiny("pretrain"), out=tmp_path, overrides=change, resume=True)


def test_divergence_keeps_a_checkpoint_that_a_lower_rate_resumes(tmp_path):
    stage = {"pretrain": {"epochs": 30, "optimizer": "momentum", "learning_rate": 50}}
    config = tiny(stage, hidden=[8], labels=False)
    config["model"]["visible"] = "gaussian"
    with pytest.raises(dbn.DBNError, match=r"diverged.*checkpoint is kept"):
        dbn.train(config, out=tmp_path, quiet=True)
    tensors, _ = read_tensors(tmp_path / "checkpoint" / "pretrain-layer-1.safetensors", "checkpoint")
    assert tensors["model/weight"].abs().max() < 1e6
    fitted = dbn.train(
        config, out=tmp_path, overrides={"pretrain.learning_rate": 1e-3}, resume=True, quiet=True
    )
    assert fitted.model.top.weight.isfinite().all()
