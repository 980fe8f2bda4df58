"""`partial_fit`, searches without labels, and single settings of a stage."""

import pickle

import numpy as np
import pytest
from enumeration import table_of
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

from dbn import DBNClassifier, DBNError, DBNImputer, DBNTransformer, DBNWarning
from dbn.samplers.persistent import Persistent

_RANDOM = np.random.default_rng(0)
ROWS = (_RANDOM.integers(2, size=(300, 2)).repeat(4, 1) ^ (_RANDOM.random((300, 8)) < 0.05)).astype("float32")


@pytest.mark.filterwarnings("ignore::dbn.DBNWarning")
def test_partial_fit_keeps_its_chains_and_its_optimizer(monkeypatch):
    starts, init = [], Persistent.init
    monkeypatch.setattr(Persistent, "init", lambda *arguments: starts.append(1) or init(*arguments))
    model = DBNTransformer((4,), method="pcd", learning_rate=0.01).partial_fit(ROWS[:10])
    before = model.fitted_.model.top.weight.detach().clone()
    copy = pickle.loads(pickle.dumps(model))
    steps = (model.partial_fit(ROWS[10:20]).fitted_.model.top.weight - before).abs()
    assert len(starts) == 1 and steps.min() < 0.005, "a new Adam would move every weight by the whole rate"
    assert np.array_equal(copy.partial_fit(ROWS[10:20]).transform(ROWS), model.transform(ROWS))


def test_score_is_the_likelihood_and_lets_a_search_do_without_labels():
    grid = {"pretrain__weight_decay": [10.0, 1e-3]}
    with pytest.warns(DBNWarning):
        search = GridSearchCV(DBNTransformer((4,), pretrain_epochs=60), grid, cv=2).fit(ROWS)
    best = search.best_estimator_
    assert best.pretrain == {"weight_decay": 1e-3}
    exact = table_of(best.fitted_.model).log_probability(best.fitted_.encode(ROWS)).mean().item()
    assert best.score(ROWS) == pytest.approx(exact, abs=1e-4)


def test_single_settings_join_the_dict_of_their_stage():
    given = {"epochs": 3}
    model = DBNClassifier(pretrain=given).set_params(pretrain__weight_decay=0.1, finetune__patience=2)
    assert clone(model).pretrain == {"epochs": 3, "weight_decay": 0.1} and given == {"epochs": 3}
    assert model.finetune == {"patience": 2}
    with pytest.raises(DBNError, match="Did you mean weight_decay"):
        model.set_params(pretrain__weight_decy=0.1)


@pytest.mark.filterwarnings("ignore::dbn.DBNWarning")
def test_masked_cells_are_gaps():
    masked = np.ma.array(ROWS, mask=np.eye(300, 8, dtype=bool))
    filled = [
        DBNImputer((4,), pretrain_epochs=2).fit_transform(one) for one in (masked, masked.filled(np.nan))
    ]
    assert np.array_equal(*filled) and not np.array_equal(filled[0], ROWS)
