"""A run that starts from another keeps its fine-tuned network, or says why not."""

import numpy as np
import pytest
from runs import birds, tiny

import dbn

ROWS, EVALUATE = np.eye(64)[:9], {"evaluate": {"likelihood": False}}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    path = tmp_path_factory.mktemp("first") / "model.safetensors"
    stages = "pretrain", {"finetune": {"epochs": 60}}, EVALUATE
    dbn.train(tiny(*stages, hidden=[30], labels=False), quiet=True).save(path)
    return path


def going_on(first, *stages, **data):
    return dbn.train(tiny(*stages, **data) | {"model": {"start_from": first}}, quiet=True)


@pytest.mark.parametrize("stages", [[EVALUATE], ["pretrain"], ["updown"]], ids=str)
def test_the_network_is_carried_along(first, stages):
    assert np.array_equal(going_on(first, *stages).predict_proba(ROWS), dbn.load(first).predict_proba(ROWS))


def test_fine_tuning_goes_on_from_the_network(first):
    before = dbn.load(first).results["evaluate"]["error"]
    fitted = going_on(first, {"finetune": {"epochs": 1, "learning_rate": 1e-5}}, EVALUATE)
    assert before < 0.3 and fitted.results["evaluate"]["error"] == pytest.approx(before, abs=0.01)


@pytest.mark.filterwarnings("ignore:The network predicts the same")
def test_a_network_that_stays_behind_is_named(first):
    other = {"inputs": np.tile(ROWS, (4, 1)), "labels": birds(36).species}
    with pytest.warns(dbn.DBNWarning, match="not carried along, because this run has another target"):
        assert list(going_on(first, "finetune", train=other).classes) == ["gull", "tern"]
