import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from dbn import DBNClassifier, DBNImputer, DBNOutlierDetector, DBNRegressor, DBNTransformer

QUICK = {"hidden_layer_sizes": (16,), "pretrain_epochs": 2}
SAME_AS_REPEATS = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]


@pytest.mark.filterwarnings("ignore::dbn.DBNWarning")
@parametrize_with_checks(
    [
        DBNTransformer(**QUICK),
        DBNImputer(**QUICK),
        DBNOutlierDetector(**QUICK, contamination=0.1),
        DBNClassifier(**QUICK, finetune_epochs=10, learning_rate=0.05),
        DBNRegressor(**QUICK, finetune_epochs=10, learning_rate=0.05),
    ],
    expected_failed_checks=lambda _: dict.fromkeys(SAME_AS_REPEATS, "Repeated rows take other random draws."),
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_grid_search_over_a_pipeline_in_other_processes():
    inputs, labels = load_wine(return_X_y=True)
    pipeline = make_pipeline(DBNTransformer(pretrain_epochs=40), LogisticRegression())
    grid = {
        "dbntransformer__hidden_layer_sizes": [(1,), np.array([32])],
        "dbntransformer__gibbs_steps": np.arange(1, 2),
    }
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2, error_score="raise").fit(inputs, labels)
    assert search.best_estimator_[0].transform(inputs).shape == (178, 32)
    assert search.best_score_ > 0.9


def test_a_pickle_and_a_refitted_clone_predict_the_same():
    inputs, labels = load_wine(return_X_y=True, as_frame=True)
    model = DBNClassifier(**QUICK, finetune_epochs=5, dropout=0.2).fit(inputs, labels)
    for other in pickle.loads(pickle.dumps(model)), clone(model).fit(inputs, labels):
        np.testing.assert_array_equal(other.predict_proba(inputs), model.predict_proba(inputs))


def test_set_output_keeps_the_index_and_names_the_features():
    inputs = load_wine(as_frame=True).data.iloc[::-2]
    model = DBNTransformer((2,), pretrain_epochs=20).set_output(transform="pandas")
    features = model.fit_transform(inputs)
    assert list(features.columns) == ["dbntransformer0", "dbntransformer1"]
    assert features.index.equals(inputs.index)
    assert list(model.inverse_transform(features).columns) == list(inputs.columns)
