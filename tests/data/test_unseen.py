"""Categories and classes that no training row had."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

import dbn
from dbn.data import fit_target
from dbn.errors import DBNWarning
from tests.runs import birds

SEEN = {"island": ["north", "south", "west"], "ringed": ["yes", "no"], "site": ["coast"]}


@pytest.fixture(scope="module", params=[[6], [6, 4]])
def model(request):
    return dbn.DBNTransformer(request.param, pretrain_epochs=10).fit(birds().assign(site="coast"))


@pytest.mark.filterwarnings("ignore::dbn.errors.DBNWarning")
@pytest.mark.parametrize("names", [["island"], ["ringed"], ["site"], list(SEEN)])
def test_an_unseen_category_scores_below_any_seen_one_and_a_gap(model, names):
    rows = birds(6, seed=1).assign(site="coast")
    with pytest.warns(DBNWarning, match=f"{names[0]}.*Mars.*lower a row's score"):
        unseen = model.score_samples(rows.assign(**dict.fromkeys(names, "Mars")))
    others = list(product(*([*SEEN[name], None, "Mars"] for name in names)))[:-1]
    table = pd.concat([rows.assign(**dict(zip(names, values, strict=True))) for values in others])
    assert (unseen < model.score_samples(table).reshape(-1, len(rows))).all()


@pytest.mark.filterwarnings("ignore::dbn.errors.DBNWarning")
def test_a_score_does_not_depend_on_other_rows(model):
    rows = birds(6, seed=1).assign(site="coast")
    before = model.score_samples(rows)
    rows.loc[[1, 2], "island"] = rows.loc[[2, 3], "ringed"] = "Mars"
    scores = model.score_samples(rows)
    np.testing.assert_allclose(scores[[0, 4, 5]], before[[0, 4, 5]], rtol=1e-12)
    np.testing.assert_allclose(scores, [model.score_samples(rows[i : i + 1])[0] for i in range(6)])


@pytest.mark.parametrize("role", ["test", "valid"])
def test_a_class_that_training_lacks_counts_as_an_error(tmp_path, role):
    birds().to_csv(tmp_path / "train.csv", index=False)
    new = birds(30, seed=1)
    new.loc[:2, "species"] = "auk"
    new.to_csv(tmp_path / "new.csv", index=False)
    config = {
        "data": {"train": str(tmp_path / "train.csv"), role: str(tmp_path / "new.csv"), "target": "species"},
        "model": {"hidden": [8]},
        "stages": [{"finetune": {"epochs": 30}}, "evaluate"],
    }
    with pytest.warns(DBNWarning, match="label 'auk'"):
        fitted = dbn.train(config, out=tmp_path / "run")
    (results,) = fitted.results.values()
    assert results["error"] == pytest.approx((fitted.predict(new) != new["species"]).mean())
    assert results["by_class"][-1] == {"label": "auk", "rows": 3, "recall": 0, "precision": None}
    assert fitted.classes.tolist() == ["gull", "tern"]
    assert "auk" in (tmp_path / "run" / "report.html").read_text(encoding="utf-8")


@pytest.mark.filterwarnings("error")
def test_a_final_full_stop_makes_no_new_class():
    bare, dotted = ["<=50K", ">50K"], ["<=50K.", ">50K."]
    for train, test in ((bare, dotted), (dotted, bare)):
        assert fit_target(train).with_unseen(test).encode(test).tolist() == [[1, 0], [0, 1]]
