"""The detector flags odd rows and few others, even after dirty training rows, and says what is odd."""

import numpy as np
import pandas as pd
import pytest
from runs import birds, fails, quick_table, succeeds

import dbn

pytestmark = pytest.mark.filterwarnings("ignore::dbn.DBNWarning")


def detector(**settings):
    return dbn.DBNOutlierDetector(4, pretrain_epochs=3, **settings)


def normal(count, width, seed):
    return np.random.default_rng(seed).normal(size=(count, width))


@pytest.mark.parametrize(("centre", "spread"), [(0, 6), (6, 0.1)], ids=["scattered", "cluster"])
def test_dirty_training_rows_are_not_learned(centre, spread):
    model = detector().fit(np.vstack([normal(380, 5, 0), centre + spread * normal(20, 5, 1)]))
    assert (model.predict(centre + spread * normal(200, 5, 2)) == -1).mean() > 0.95
    assert (model.predict(normal(1000, 5, 3)) == -1).mean() < 0.04


def test_few_wide_rows_do_not_make_new_ones_look_odd():
    model = detector().fit(normal(60, 30, 0))
    assert (model.predict(normal(300, 30, 1)) == -1).mean() < 0.05
    assert (model.predict(3 * normal(50, 30, 2)) == -1).all()


def test_a_minority_is_no_outlier_although_most_rows_are_the_same():
    rows = pd.DataFrame({"kind": ["a"] * 240 + ["b"] * 30 + ["c"] * 28 + ["d"] * 2})
    assert set(rows.kind[detector().fit_predict(rows) == -1]) == {"d"}


def test_contamination_sets_the_share():
    rows = normal(200, 3, 0)
    assert (detector(contamination=0.1).fit_predict(rows) == -1).sum() == 20
    for share in 0, 0.6, "some", None:
        with pytest.raises(dbn.DBNError, match="contamination"):
            detector(contamination=share).fit(rows)


def test_the_odd_column_is_named_with_the_value_expected():
    model = detector().fit(birds(300).assign(site="A"))
    tern = {"mass": 3000, "wing": 18.0, "island": "south", "ringed": "no", "species": "tern", "site": "A"}
    faults = {"mass": 5000, "wing": 24.0, "island": "east", "species": "gull", "site": "B"}
    rows = pd.DataFrame([tern | {name: value} for name, value in faults.items()], index=list("abcde"))
    odd = model.odd_columns(rows, top=1)
    assert dict(zip(odd.column, odd.value, strict=True)) == faults and odd.row.tolist() == [0, 1, 2, 3, 4]
    assert odd.expected[:2].tolist() == pytest.approx([3000, 18], rel=0.05)
    assert odd.expected[3:].tolist() == ["tern", "A"] and (odd.gain > 2).all()
    with pytest.raises(dbn.DBNError, match="`top`"):
        model.odd_columns(rows, top=0)


def test_a_gap_is_never_odd_however_it_is_spelled():
    fitted, rows = dbn.train(quick_table(birds(), gaps=["-999"]), quiet=True), birds(2)
    odd = fitted.odd_columns(rows.assign(mass=-999, island=None), top=5)
    assert set(odd.column) == {"wing", "ringed", "species"}


def test_score_explains_rows_of_a_robust_run_that_refuses_gaps(tmp_path):
    rows = birds(200)
    rows.loc[:5, "wing"] = 90
    rows.to_csv(data := tmp_path / "rows.csv", index=False)
    config = quick_table(str(data), model={"robust": True}, missing="refuse")
    dbn.train(config, quiet=True).save(model := tmp_path / "model.safetensors")
    succeeds("score", model, data, "--explain", 2, "--out", tmp_path / "scores.csv")
    table = pd.read_csv(tmp_path / "scores.csv")
    assert list(table) == ["score", "odd_1", "expected_1", "odd_2", "expected_2"]
    assert table.score[:6].max() < table.score[6:].min() and set(table.odd_1[:6]) == {"wing"}
    assert table.expected_1[:6].astype(float).between(16, 26).all()
    assert ".csv" in fails("score", model, data, "--explain", 1, "--out", tmp_path / "scores.npy")
