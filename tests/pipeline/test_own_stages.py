"""How the run folder treats a stage that writes no checkpoint, or files of its own."""

import shutil

import pytest
from runs import assert_same_tensors, break_off, contents, skip_the_report, tiny

import dbn
from dbn.files import write_bytes
from dbn.pipeline.tasks.rows import RowsStage

pytestmark = pytest.mark.filterwarnings("ignore::dbn.DBNWarning")
HALVE, QUARTER = {"shrink": {"factor": 0.5}}, {"shrink": {"factor": 0.25}}


@pytest.fixture(autouse=True)
def shrink(own_names):
    @dbn.register
    class Shrink(RowsStage):
        name, files = "shrink", ("factor.txt",)
        factor: float = 0.5

        def run(self, task, session):
            task.dbn.top.weight.mul_(self.factor)
            write_bytes(str(self.factor).encode(), task.folder / "factor.txt")


def test_a_stage_without_checkpoints_has_begun_if_a_later_one_has(tmp_path, monkeypatch):
    skip_the_report(monkeypatch)
    config, broken = tiny("pretrain", HALVE, "updown"), tmp_path / "broken"
    dbn.train(config, out=tmp_path / "whole", quiet=True)
    break_off(config, broken, updates=30)
    assert (broken / "checkpoint" / "updown-all-layers.safetensors").exists()
    for middle, message in (([], "its stages were"), ([QUARTER], "shrink.factor was 0.5")):
        with pytest.raises(dbn.DBNError, match=message):
            dbn.train(tiny("pretrain", *middle, "updown"), out=broken, resume=True)
    dbn.train(config, out=broken, resume=True, quiet=True)
    assert_same_tensors(tmp_path / "whole", broken)


def test_a_stage_after_the_last_checkpoint_may_change(tmp_path, monkeypatch):
    skip_the_report(monkeypatch)
    half = dbn.train(tiny("pretrain", HALVE), out=tmp_path, quiet=True)
    quarter = dbn.train(tiny("pretrain", QUARTER), out=tmp_path, resume=True, quiet=True)
    assert (2 * quarter.model.top.weight == half.model.top.weight).all()


def test_overwrite_removes_what_the_run_wrote_and_nothing_else(tmp_path, monkeypatch):
    run, copy = tmp_path / "run", tmp_path / "copy"
    dbn.train(tiny("pretrain", HALVE, "updown"), out=run, quiet=True)
    assert (run / "factor.txt").exists() and (run / "plots" / "filters.png").exists()
    mine = [run / "plots/mine.png", run / "checkpoint/notes.txt", tmp_path / "outside.txt"]
    mine += [copy / "plots/mine.png", copy / "plots/filters.png", copy / "samples.csv"]
    for path in mine:
        write_bytes(b"mine", path)
    for name in ("config.yaml", "model.safetensors"):
        shutil.copy(run / name, copy)
    with (run / ".dbn.files").open("a") as names:
        names.write("\n../outside.txt")
    skip_the_report(monkeypatch)
    new = "config.yaml model.safetensors metrics.jsonl .dbn.files checkpoint/pretrain-layer-1.safetensors"
    for folder in (run, copy):
        dbn.train(tiny("pretrain", hidden=[4]), out=folder, overwrite=True, quiet=True)
    assert set(contents(tmp_path)) == {*mine, *(one / name for one in (run, copy) for name in new.split())}


def test_a_stage_never_replaces_the_data(tmp_path):
    with pytest.raises(dbn.DBNError, match="would replace its input"):
        dbn.train(tiny("pretrain", HALVE, train=str(tmp_path / "factor.txt")), out=tmp_path)
