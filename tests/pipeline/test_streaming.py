import numpy as np
import pytest
import torch
from runs import QUICK_EVALUATE, QUICK_SAMPLE, tiny
from scipy import sparse

import dbn

pytestmark = pytest.mark.filterwarnings("ignore::dbn.DBNWarning")
ROWS = (np.random.default_rng(0).random((700, 12)) < 0.3).astype(np.float32)
LABELS = ROWS[:, 0].astype(int)


def on_disk(folder):
    np.save(folder / "rows.npy", ROWS)
    return np.load(folder / "rows.npy", mmap_mode="r")


SOURCES = {
    "memory map": on_disk,
    "sparse": lambda _: sparse.csr_matrix(ROWS),
    "torch dataset": lambda _: torch.utils.data.TensorDataset(torch.from_numpy(ROWS)),
}


def answers(rows, stages):
    data = {"train": {"inputs": rows, "labels": LABELS}, "max_rows": None}
    config = tiny(*({stage: {"epochs": 1}} for stage in stages), QUICK_EVALUATE, QUICK_SAMPLE, **data)
    fitted = dbn.train(config, quiet=True)
    return fitted.transform(rows), fitted.predict_proba(rows)


@pytest.mark.parametrize(
    "stages", [("pretrain", "updown", "finetune", "autoencoder"), ("pretrain", "dbm", "finetune")]
)
@pytest.mark.parametrize("source", SOURCES)
def test_streamed_rows_give_what_rows_in_memory_give(source, stages, tmp_path, monkeypatch):
    monkeypatch.setattr("dbn.data.rows._CACHE_VALUES", 0)
    monkeypatch.setattr("dbn.data.rows.Rows.tensor", lambda _: pytest.fail("all rows were read at once"))
    for streamed, held in zip(answers(SOURCES[source](tmp_path), stages), answers(ROWS, stages), strict=True):
        assert np.array_equal(streamed, held)
