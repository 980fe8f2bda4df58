"""`dbn compare`."""

import pytest
from runs import QUICK_EVALUATE, fails, skip_the_report, succeeds, tiny

import dbn


@pytest.mark.filterwarnings("ignore::dbn.DBNWarning")
def test_runs_are_set_side_by_side(tmp_path, monkeypatch):
    skip_the_report(monkeypatch)
    monkeypatch.chdir(tmp_path)
    changes = {
        "a": {},
        "b": {"pretrain.gibbs_steps": 2},
        "fewer": {"data.max_rows": 60},
        "other": {"evaluate.split": "valid"},
    }
    for name, overrides in changes.items():
        dbn.train(tiny("pretrain", QUICK_EVALUATE), out=name, overrides=overrides, quiet=True)
    said = succeeds("compare", "a", "b", "--out", "page.html").output
    rows = {line.split()[0]: line.split()[1:] for line in said.splitlines() if line}
    assert rows["pretrain.gibbs_steps"] == ["1", "2"] and "seed" not in rows and "differs" not in said
    assert rows["error"][0] == f"{dbn.load('a').results['evaluate']['error']:.2%}" and rows["error"][1] == "±"
    assert "Stage: pretrain" in (tmp_path / "page.html").read_text("utf-8")
    assert "learned from different rows" in succeeds("compare", "a", "fewer/model.safetensors").output
    assert "measured on different rows" in succeeds("compare", "a", "other").output
    assert "should end in .html" in fails("compare", "a", "b", "--out", "page.csv")
