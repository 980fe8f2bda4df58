"""`dbn.fit`, the estimators and YAML are one implementation."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch

import dbn

pytestmark = pytest.mark.filterwarnings("ignore::dbn.DBNWarning")
_RANDOM = np.random.default_rng(0)
LABELS = _RANDOM.integers(3, size=90)
ROWS = (_RANDOM.random((90, 12)) < np.where(np.arange(12) // 4 == LABELS[:, None], 0.9, 0.2)).astype(
    "float32"
)
COUNTS = _RANDOM.integers(0, 4, 90)


def assert_same(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0, equal_nan=True)


def run(stages, hidden, labels=False, **data):
    data = {"train": ROWS, "valid_fraction": 0} | data
    config = {"seed": 3, "data": data, "model": {"hidden": hidden, "labels": labels}, "stages": stages}
    return dbn.train(config, quiet=True).model


@pytest.mark.parametrize("hidden", [[5], [6, {"size": 3, "units": "spin"}]], ids=["rbm", "stack"])
@pytest.mark.parametrize(
    "settings",
    [{}, {"method": "cd", "gibbs_steps": 2}, {"method": "tempering"}, {"method": "exact"}],
    ids=str,
)
def test_three_doors_give_the_same_tensors(hidden, settings):
    rbms, settings = dbn.stack(12, hidden), settings | {"epochs": 4, "weight_decay": 0.01}
    dbn.fit(rbms, ROWS, seed=3, **settings)
    estimator = dbn.DBNTransformer(hidden, pretrain=settings, random_state=3).fit(ROWS)
    assert_same(dbn.DBN.from_rbms(rbms), estimator.fitted_.model)
    assert_same(dbn.DBN.from_rbms(rbms), run([{"pretrain": settings}], hidden))


def test_three_doors_take_the_same_weights():
    rbms = dbn.stack(12, [5])
    dbn.fit(rbms, ROWS, sample_weight=COUNTS, seed=3, epochs=4)
    estimator = dbn.DBNTransformer([5], pretrain_epochs=4, random_state=3).fit(ROWS, sample_weight=COUNTS)
    table = pd.DataFrame(ROWS).add_prefix("x").assign(count=COUNTS)
    assert_same(dbn.DBN.from_rbms(rbms), estimator.fitted_.model)
    assert_same(dbn.DBN.from_rbms(rbms), run([{"pretrain": {"epochs": 4}}], [5], train=table, weight="count"))


def test_up_down_with_labels_is_the_same_by_fit_and_by_yaml():
    rbms, pretrain = dbn.stack(12, [6, 8], classes=3), {"epochs": 3, "method": "cd"}
    dbn.fit(rbms, ROWS, labels=LABELS, seed=3, **pretrain)
    net = dbn.DBN.from_rbms(rbms)
    dbn.fit(net, ROWS, labels=LABELS, seed=3, epochs=3)
    stages = [{"pretrain": pretrain}, {"updown": {"epochs": 3}}]
    assert_same(net, run(stages, [6, 8], True, train={"inputs": ROWS, "labels": LABELS}))


def test_a_dbm_is_the_same_by_fit_and_by_yaml():
    dbm = dbn.DBM(12, [5, 4])
    dbn.fit(dbm, ROWS, seed=3, epochs=3)
    assert_same(dbm, run([{"dbm": {"epochs": 3}}], [5, 4]))


@pytest.mark.parametrize("method", ["exact", "discriminative", "score_matching"])
def test_whole_weights_give_the_gradient_of_repeated_rows(method, generator):
    rows, visible = torch.tensor(ROWS).double(), "gaussian" if method == "score_matching" else "bernoulli"
    if method == "discriminative":
        rows = torch.cat([rows, torch.eye(3)[LABELS]], 1)
    (weighted,) = dbn.stack(12, [4], visible=visible, classes=rows.shape[1] - 12, generator=generator)
    repeated = copy.deepcopy(weighted.double())
    dbn.learner(weighted, method=method).loss(rows, sample_weight=COUNTS).backward()
    dbn.learner(repeated, method=method).loss(rows.repeat_interleave(torch.tensor(COUNTS), 0)).backward()
    for ours, theirs in zip(weighted.parameters(), repeated.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, rtol=0, atol=1e-12)


@pytest.mark.parametrize("method", ["exact", "frozen"])
def test_whole_weights_train_as_repeated_rows_do(method, own_names):
    @dbn.register
    class Frozen(dbn.Sampler):
        """Its chains never move, so that the contrastive update has no noise."""

        name = "frozen"

        def step(self, model, state, steps, generator):
            return {"visible": torch.eye(model.visible.size)}

    weighted, repeated = dbn.RBM(12, 4).double(), dbn.RBM(12, 4).double()
    settings = {"method": method, "epochs": 5, "batch_size": 1000, "optimizer": "momentum"}
    dbn.fit(weighted, ROWS, sample_weight=COUNTS, **settings)
    dbn.fit(repeated, ROWS.repeat(COUNTS, 0), **settings)
    torch.testing.assert_close(weighted.state_dict(), repeated.state_dict(), rtol=0, atol=1e-10)


@pytest.mark.parametrize("method", ["cd", "pcd", "tempering", "pseudo_likelihood", "nce"])
def test_weights_decide_the_density_that_is_learned(method, generator):
    rbm, rows = dbn.RBM(2, 2), torch.tensor([[0.0, 1.0], [1.0, 1.0], [0.0, 0.0], [1.0, 0.0]]).repeat(50, 1)
    dbn.fit(rbm, rows, sample_weight=[4, 1] * 100, method=method, epochs=40)
    assert rbm.sample(4000, steps=20, generator=generator)[:, 0].mean() == pytest.approx(0.2, abs=0.04)


def test_a_supervised_estimator_heeds_weights():
    rows, labels = np.zeros((200, 2)) + np.arange(200)[:, None] % 4 // 2, np.arange(200) % 2
    weights = np.where(labels, 1, 3)
    classifier = dbn.DBNClassifier((4,), pretrain_epochs=1, finetune_epochs=60, class_weight=None)
    assert classifier.fit(rows, labels, weights).predict_proba(rows)[:, 1] == pytest.approx(0.25, abs=0.03)
    regressor = dbn.DBNRegressor((4,), pretrain_epochs=1, finetune_epochs=60)
    assert regressor.fit(rows, labels, weights).predict(rows) == pytest.approx(0.25, abs=0.03)
