"""One row may be a dict or a Series, and a Series may still be a column."""

import numpy as np
import pandas as pd
import pytest
from runs import birds, tiny

import dbn

QUICK = {"hidden_layer_sizes": (6,), "pretrain_epochs": 2, "finetune_epochs": 2}
TABLE = birds(60)
ROWS = TABLE.drop(columns="species")
pytestmark = pytest.mark.filterwarnings("ignore::dbn.DBNWarning")


@pytest.fixture(scope="module")
def classifier():
    return dbn.DBNClassifier(**QUICK).fit(ROWS, TABLE.species)


@pytest.mark.parametrize("row", [TABLE.iloc[3], dict(ROWS.iloc[3][::-1])], ids=["Series", "dict"])
def test_one_row_gets_the_answer_of_a_table_of_one(classifier, row):
    fitted = classifier.fitted_
    for query in (classifier.predict, classifier.predict_proba, fitted.transform, fitted.score_samples):
        assert np.array_equal(query(row), query(ROWS[3:4]))


def test_a_row_may_have_gaps_but_needs_every_column(classifier):
    row = dict(ROWS.iloc[3]) | {"wing": None, "island": None}
    filled = classifier.fitted_.impute(row)
    assert filled.shape == (1, 4) and filled.notna().all(axis=None) and filled.mass[0] == row["mass"]
    with pytest.raises(dbn.DBNError, match="lacks the columns 'wing', "):
        classifier.predict({"mass": 3000})
    with pytest.raises(dbn.DBNError, match="'mass' holds several values"):
        classifier.predict(ROWS.to_dict("list"))


def test_a_series_is_a_row_of_an_array():
    rows = ROWS[["mass", "wing"]].to_numpy()
    model = dbn.DBNRegressor(**QUICK).fit(rows, rows[:, 0])
    assert np.array_equal(model.predict_interval(pd.Series(rows[3])), model.predict_interval(rows[3:4]))


@pytest.mark.parametrize(("window", "name"), [(None, "wing"), ({"size": 2}, "wing[t]")])
def test_a_series_is_still_the_one_column_of_a_table(window, name):
    fitted = dbn.train(tiny("pretrain", labels=False, train=TABLE[["wing"]], window=window), quiet=True)
    for column in (TABLE.wing, TABLE.wing.set_axis([f"day {k}" for k in range(60)])):
        assert np.array_equal(fitted.transform(column), fitted.transform(TABLE[["wing"]]))
    assert len(fitted.transform(pd.Series({"wing[t-1]": 19.0, name: 20.0}))) == 1
