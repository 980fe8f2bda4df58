"""Whatever modes and threads are around a call, its result is the same and they stay as they were."""

import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from runs import QUICK_EVALUATE, birds, tiny

import dbn

TABLE = birds(60)
ROWS = (np.random.default_rng(0).random((60, 8)) < 0.3).astype("float32")


@contextmanager
def float64_by_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


MODES = {
    "inference": torch.inference_mode,
    "no_grad": torch.no_grad,
    "autocast": lambda: torch.autocast("cpu"),
    "float64": float64_by_default,
}


def classify(seed=0):
    model = dbn.DBNClassifier((6, 4), pretrain_epochs=2, finetune_epochs=2, random_state=seed)
    return model.fit(TABLE.drop(columns="species"), TABLE.species).predict_proba(TABLE)


def run(*stages):
    fitted = dbn.train(tiny("pretrain", *stages, QUICK_EVALUATE), quiet=True)
    return np.append(fitted.transform(np.eye(64)), fitted.sample(2, steps=2, seed=0))


def recommend():
    table = TABLE.assign(user=np.arange(60) // 6, item=np.arange(60) % 11, stars=np.arange(60) % 5)
    data = {"train": table, "ratings": {"user": "user", "item": "item", "rating": "stars"}}
    return dbn.train({"data": data, "stages": [{"pretrain": {"epochs": 1}}]}, quiet=True).predict(table)


def fit_module():
    dbn.fit(rbm := dbn.RBM(8, 4).float(), ROWS, epochs=2, method="pseudo_likelihood")
    return rbm.weight.detach().numpy()


JOBS = {
    "estimator": classify,
    "dbn": lambda: run("updown", "autoencoder"),
    "dbm": lambda: run("dbm", "finetune"),
    "ratings": recommend,
    "module": fit_module,
}


@pytest.mark.filterwarnings("ignore::dbn.DBNWarning")
@pytest.mark.parametrize("job", JOBS)
def test_torchs_modes_change_nothing(job):
    expected = JOBS[job]()
    for name, mode in MODES.items():
        with mode():
            np.testing.assert_allclose(JOBS[job](), expected, atol=1e-5, err_msg=name)


@pytest.mark.filterwarnings("ignore::dbn.DBNWarning")
def test_fits_in_threads_change_no_global_state():
    classify(0)  # Libraries add filters as they are imported.
    filters, random = list(warnings.filters), torch.get_rng_state()
    expected = [classify(seed) for seed in range(4)]
    assert warnings.filters == filters
    # scikit-learn's checks of arrays swap the filters for a moment, which threads can mix up.
    with warnings.catch_warnings(), ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(classify, range(4))), expected)
    assert torch.equal(torch.get_rng_state(), random)


@pytest.mark.filterwarnings("ignore::dbn.DBNWarning")
def test_our_warning_is_never_switched_off_even_briefly(monkeypatch):
    """Threads would undo each other's changes only now and then, so this watches for the changes."""
    changes = []
    monkeypatch.setattr(warnings, "simplefilter", lambda *words, **_: changes.append(words))
    classify(0)
    assert not [words for words in changes if dbn.DBNWarning in words]


def test_without_numbas_compiler_torch_does_the_work():
    script = "import torch, dbn; print(len(dbn.fit(dbn.RBM(6, 3), torch.eye(6), epochs=2)))"
    said = subprocess.check_output(
        [sys.executable, "-c", script], env=os.environ | {"NUMBA_DISABLE_JIT": "1"}
    )
    assert said.strip() == b"2"
