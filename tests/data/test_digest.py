import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

from dbn.data import DataSettings, Splits, as_dataset, load_splits

TABLE = pd.DataFrame(
    {"n": [3, 1, 700], "x": [0.5, np.nan, -0.0], "word": ["a", None, "é"], "flag": [True, False, True]}
)


def digest(*parts):
    return Splits(as_dataset(*parts)).digest()["train"]


def test_stored_digests_stay_valid():
    assert digest(TABLE, ["u", "v", "u"], [1, 2, 0.5])[:16] == "1190c6a8aa90063d"
    assert digest(np.arange(600_000).reshape(-1, 3) / 4)[:16] == "02ab9b16e6dac661"


def test_types_and_the_index_do_not_count():
    same = [TABLE.astype(object), TABLE.convert_dtypes(), TABLE.astype("category"), TABLE.set_axis([9, 8, 7])]
    same += [TABLE.astype({"n": float, "x": "float32"}), TABLE.assign(x=[0.5, -np.nan, 0.0])]
    assert {digest(table) for table in same} == {digest(TABLE)}
    days = pd.Series(pd.date_range("2020-01-01", periods=3))
    assert digest(days.astype("datetime64[s]")) == digest(days.astype("datetime64[ns]"))


def test_names_targets_weights_and_order_count():
    versions = [(TABLE,), (TABLE.rename(columns={"n": "m"}),), (TABLE.sort_values("n"),), (TABLE, [1, 2, 3])]
    versions += [(TABLE, [1, 3, 2]), (TABLE, None, [1, 2, 3]), (TABLE.assign(word=["é", None, "a"]),)]
    versions += [(TABLE.assign(n=[2**60, 2**60 + 1, 0]),), (TABLE.assign(n=[2**60 + 1, 2**60, 0]),)]
    assert len({digest(*parts) for parts in versions}) == len(versions)


@pytest.mark.parametrize(
    "form",
    [np.array, pd.DataFrame, sparse.csr_matrix, lambda x: x.astype(str), lambda x: x.reshape(-1, 2, 2)],
)
def test_any_two_swapped_cells_count(form):
    values = np.random.default_rng(0).random((6000, 4))
    before = digest(form(values))
    values[[4001, 4002], 1] = values[[4002, 4001], 1]
    assert digest(form(values)) != before


def test_lazy_rows_have_the_digest_of_their_values(tmp_path):
    values = np.random.default_rng(0).random((50, 4), dtype=np.float32)
    np.save(tmp_path / "x.npy", values)
    lazy = [np.load(tmp_path / "x.npy", mmap_mode="r"), torch.utils.data.TensorDataset(torch.tensor(values))]
    assert {digest(rows) for rows in lazy} == {digest(values.astype(float))}


def test_the_separator_does_not_count(tmp_path):
    found = []
    for separator, decimal in (",.", ";,", "\t."):
        pd.concat([TABLE] * 30).to_csv(tmp_path / "t.csv", sep=separator, decimal=decimal, index=False)
        settings = DataSettings(train=tmp_path / "t.csv", target="flag", test_fraction=0.2)
        found.append(load_splits(settings, seed=0).digest())
    assert found[0] == found[1] == found[2]
    assert list(found[0]) == ["train", "valid", "test"]
