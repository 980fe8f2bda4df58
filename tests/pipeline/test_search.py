import json

import pytest
from planted import PLANTED, draw_rows
from runs import assert_same_tensors, break_off, skip_the_report

import dbn

pytestmark = pytest.mark.filterwarnings("ignore::dbn.DBNWarning")


@pytest.fixture
def config(generator, monkeypatch):
    monkeypatch.setattr("dbn.training.generative.search._UPDATES", 40)
    train, valid = draw_rows(PLANTED["binary"](generator), 600, generator).numpy().reshape(2, 300, 6)
    stages = [{"pretrain": {"search": True}}, {"evaluate": {"split": "valid"}}]
    return {"data": {"train": train, "valid": valid}, "stages": stages}


def trials(run):
    records = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [record for record in records if "hidden" in record]


def test_the_model_is_the_trial_with_the_best_validation_likelihood(config, tmp_path):
    fitted, tried = dbn.train(config, out=tmp_path / "run", quiet=True), trials(tmp_path / "run")
    best = max(tried, key=lambda trial: trial["valid_likelihood"])
    assert fitted.results["evaluate"]["log_likelihood"]["value"] == pytest.approx(best["valid_likelihood"])
    assert dbn.load(tmp_path / "run").model.layer_units[1].size == best["hidden"]
    for name in "hidden", "l1_decay", "epochs":
        assert len({trial[name] for trial in tried}) > 1
    assert "Valid likelihood" in (tmp_path / "run" / "report.html").read_text("utf-8")


def test_given_settings_stay_and_a_broken_search_resumes(config, tmp_path, monkeypatch):
    skip_the_report(monkeypatch)
    config |= {"model": {"hidden": [5]}}
    config["stages"][0]["pretrain"] |= {"weight_decay": 0.001, "epochs": 8}
    dbn.train(config, out=tmp_path / "whole", quiet=True)
    tried = trials(tmp_path / "whole")
    assert {(one["hidden"], one["weight_decay"], one["epochs"]) for one in tried} == {(5, 0.001, 8)}
    break_off(config, tmp_path / "broken", 40)
    dbn.train(config, out=tmp_path / "broken", resume=True, quiet=True)
    assert_same_tensors(tmp_path / "whole", tmp_path / "broken")
    assert len(trials(tmp_path / "broken")) == len(tried)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model.hidden": [4, 3]}, "one RBM"),
        ({"model.visible": "gaussian"}, "binary or categorical"),
        ({"data.valid": None, "data.valid_fraction": 0}, "validation rows"),
        ({"pretrain.layers": [{}]}, "under `layers`"),
    ],
)
def test_what_cannot_be_searched_is_refused(config, change, message):
    with pytest.raises(dbn.DBNError, match=message):
        dbn.train(config, overrides=change, quiet=True)
