"""A run gives no wrong figure in silence, and destroys nothing."""

import numpy as np
import pandas as pd
import pytest
import torch
from runs import birds, break_off, contents, fails, skip_the_report, succeeds, tiny

import dbn
from dbn.files import locked
from dbn.pipeline.progress import Progress

pytestmark = pytest.mark.filterwarnings("ignore::dbn.DBNWarning")


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    skip_the_report(monkeypatch)


def on_table(path, *stages, **data):
    return tiny(*stages, hidden=[4], labels=False, train=str(path), max_rows=None, **data)


@pytest.mark.parametrize("ratings", [False, True])
def test_evaluating_after_the_file_was_sorted_says_that_it_changed(ratings, tmp_path):
    path, table = tmp_path / "t.csv", birds().assign(user=np.arange(150) // 10, item=np.arange(150) % 10)
    table.to_csv(path, index=False)
    config = on_table(path, "finetune", target="species", test_fraction=0.3)
    if ratings:
        data = {"train": path, "ratings": {"user": "user", "item": "item"}, "test_fraction": 0.3}
        config = {"data": data, "stages": [{"pretrain": {"epochs": 1}}]}
    dbn.train(config, out=tmp_path / "run", quiet=True)
    table.to_csv(path, index=False, sep=";")
    succeeds("evaluate", tmp_path / "run")
    table.sort_values("mass").to_csv(path, index=False)
    assert "data has changed" in fails("evaluate", tmp_path / "run")


def test_two_swapped_cells_refuse_a_resume_and_leave_the_run_untouched(tmp_path):
    path, table = tmp_path / "t.csv", birds(6000)
    table.to_csv(path, index=False)
    config = on_table(path, {"pretrain": {"epochs": 3, "batch_size": 3000}})
    break_off(config, tmp_path / "run", updates=3)
    before = contents(tmp_path / "run")
    table.loc[[4001, 4002], "mass"] = table.mass[[4002, 4001]].to_numpy()
    table.to_csv(path, index=False)
    with pytest.raises(dbn.DBNError, match="data has changed"):
        dbn.train(config, out=tmp_path / "run", resume=True)
    assert contents(tmp_path / "run") == before and before[tmp_path / "run" / "metrics.jsonl"]


def test_rows_that_alternate_between_two_kinds_are_all_seen():
    rows = np.random.default_rng(0).random((20_000, 8)) < np.array([0.02, 0.5] * 10_000)[:, None]
    config = {"data": {"train": rows, "valid_fraction": 0}, "model": {"hidden": 3}}
    stages = [{"pretrain": {"epochs": 1, "batch_size": 2000}}, "evaluate"]
    fitted = dbn.train(config | {"stages": stages}, quiet=True)
    assert fitted.model.top.visible.mean.mean() == pytest.approx(0.26, abs=0.01)
    found, everything = fitted.results["evaluate"]["log_likelihood"], dbn.log_likelihood(fitted.model, rows)
    assert found["rows"] == 10_000 and abs(found["value"] - everything.value) < 4 * found["row_stderr"]


@pytest.mark.parametrize("names", [["metrics.jsonl"], ["metrics.jsonl", "config.yaml", "model.safetensors"]])
def test_overwrite_leaves_another_tools_folder_alone(names, tmp_path):
    (tmp_path / "plots").mkdir()
    for name in [*names, "plots/mine.png"]:
        (tmp_path / name).write_text("seed: 1\n")
    before = contents(tmp_path)
    with pytest.raises(dbn.DBNError, match="is not a run"):
        dbn.train(tiny("pretrain"), out=tmp_path, overwrite=True)
    assert contents(tmp_path) == before


def test_a_run_never_replaces_its_own_data(tmp_path):
    dbn.train(tiny("pretrain"), out=tmp_path, quiet=True)
    birds().to_csv(tmp_path / "samples.csv", index=False)
    with pytest.raises(dbn.DBNError, match="would replace its input"):
        dbn.train(on_table(tmp_path / "samples.csv", "pretrain"), out=tmp_path, overwrite=True)
    assert len(pd.read_csv(tmp_path / "samples.csv")) == 150


def test_a_run_holds_its_folder(tmp_path, monkeypatch):
    def second_run(*_):
        with pytest.raises(dbn.DBNError, match="in use by another run"):
            dbn.train(tiny("pretrain"), out=tmp_path, overwrite=True)
        raise KeyboardInterrupt

    monkeypatch.setattr(Progress, "on_update", second_run)
    with pytest.raises(KeyboardInterrupt):
        dbn.train(tiny("pretrain"), out=tmp_path, quiet=True)
    with locked(tmp_path):
        assert (tmp_path / "config.yaml").exists()


@pytest.mark.parametrize("stage", ["updown", "finetune", "autoencoder"])
def test_patience_without_validation_rows_is_refused_before_any_work(stage, tmp_path):
    with pytest.raises(dbn.DBNError, match="needs validation rows"):
        dbn.train(tiny("pretrain", {stage: {"patience": 2}}, valid_fraction=0), out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_layers_too_large_for_memory_are_refused_before_any_work(tmp_path, monkeypatch):
    monkeypatch.setattr("dbn.devices.os.sysconf", lambda _: 2**15, raising=False)
    with pytest.raises(dbn.DBNError, match=r"model\.hidden needs about"):
        dbn.train(tiny("pretrain", hidden=[9000, 9000]) | {"device": "cpu"}, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_label_units_that_never_trained_get_no_error_rate():
    results = dbn.train(tiny("finetune", {"evaluate": {}}), quiet=True).results
    assert "error" in results["evaluate"] and "error_of_label_units" not in results["evaluate"]


def test_sampled_pixels_are_drawn_afresh_for_upper_layers_too(own_names):
    totals = []

    @dbn.register
    class Watching(dbn.Learner):
        name = "watching"

        def losses(self, batch, generator):
            totals.append(round(batch.values.double().sum().item(), 4))
            return self.model.free_energy(batch.visible)

    stage = {"pretrain": {"epochs": 3, "batch_size": 500, "layers": [{}, {"method": "watching"}]}}
    dbn.train(tiny(stage, binarize="sample"), quiet=True)
    assert len(set(totals)) == 3


def test_layers_from_before_fine_tuning_come_with_a_word():
    fitted, rows = dbn.train(tiny("pretrain", "finetune"), quiet=True), np.eye(64)[:5]
    with pytest.warns(dbn.DBNWarning, match="before fine-tuning"):
        fitted.to_sequential()
    tuned = fitted.to_sequential(finetuned=True)(fitted.encode(rows)).softmax(1)
    torch.testing.assert_close(tuned.double(), torch.tensor(fitted.predict_proba(rows)), rtol=0, atol=1e-5)
