import numpy as np
import pandas as pd
import pytest
import torch

from dbn.data import DataSettings, as_dataset, fit_encoder, load_splits, read_dataset, split_dataset
from dbn.errors import DBNError


def split(labels, seed=0, **settings):
    return split_dataset(as_dataset(np.arange(len(labels)), labels), DataSettings(**settings), seed=seed)


def rows(dataset):
    return [] if dataset is None else dataset.inputs[:, 0].tolist()


def test_rare_classes_are_held_out_in_proportion():
    splits = split([0] * 950 + [1] * 50, test_fraction=0.2)
    assert [int(part.targets["target"].sum()) for part in (splits.train, splits.valid, splits.test)] == [
        35,
        5,
        10,
    ]


@pytest.mark.parametrize("seed", range(20))
def test_splits_partition_the_rows_and_train_keeps_every_class(seed):
    random = np.random.default_rng(seed)
    labels = random.geometric(0.3, random.integers(1, 200)).astype(str)
    splits = split(labels, seed, valid_fraction=0.4, task="classification")
    assert sorted(rows(splits.train) + rows(splits.valid)) == list(range(len(labels)))
    assert set(splits.train.targets["target"]) == set(labels)
    assert splits.train.targets["target"].tolist() == labels[rows(splits.train)].tolist()
    assert rows(split(labels, seed, valid_fraction=0.4, task="classification").valid) == rows(splits.valid)


def test_tiny_data_has_no_validation_split():
    assert split([0, 1] * 10).valid is None


def test_unlabelled_rows_all_train():
    splits = split([1.0, 2.0, np.nan, np.nan] * 50)
    assert (len(splits.valid), splits.train.targets["target"].isna().sum()) == (10, 100)


def test_max_labels_counts_training_and_validation_together():
    splits = split(np.arange(1000) % 4, max_labels=200)
    labels = pd.concat([splits.train.targets, splits.valid.targets])["target"]
    assert len(labels) == 1000
    assert labels.value_counts().to_dict() == {0: 50, 1: 50, 2: 50, 3: 50}


def test_max_rows_caps_training_and_keeps_a_rare_class():
    splits = split([0] * 998 + [1] * 2, max_rows=90)
    assert (len(splits.train), len(splits.valid), splits.train.targets["target"].sum()) == (90, 10, 1)


def test_a_subset_leaves_data_on_disk(tmp_path):
    values = np.random.default_rng(0).normal(size=(50, 3))
    np.save(tmp_path / "x.npy", values)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    subset = as_dataset(mapped).subset([9, 4, 7]).subset([2, 0])
    assert subset.inputs.source is mapped
    np.testing.assert_array_equal(subset.inputs, values[[7, 9]])


def test_a_torch_dataset_is_read_on_demand():
    images = torch.rand(60, 1, 3, 3, generator=torch.Generator().manual_seed(0))
    dataset = as_dataset(torch.utils.data.TensorDataset(images, torch.arange(60) % 2))
    assert dataset.targets["target"].tolist() == [0, 1] * 30
    subset = dataset.subset([5, 8])
    encoded = fit_encoder(subset.inputs).encode(subset.inputs)
    images[8] = 0.5
    assert encoded.take(torch.tensor([1])).tolist() == [[0.5] * 9]


@pytest.mark.parametrize(
    ("inputs", "targets", "message"),
    [
        ([[1, 2], [3]], None, "differ in length"),
        ([[1], [2]], [1], "2 rows of inputs but 1 targets"),
        (np.zeros((0, 3)), None, "no rows"),
        (np.zeros((3, 0)), None, "no input columns"),
        (np.zeros((3, 2), complex), None, "real numbers"),
        ("data.csv", None, "not a str"),
    ],
)
def test_bad_python_inputs(inputs, targets, message):
    with pytest.raises(DBNError, match=message):
        as_dataset(inputs, targets)


@pytest.fixture
def series(tmp_path):
    pd.DataFrame({"load": np.arange(200), "heat": np.arange(200) / 2}).to_csv(tmp_path / "s.csv", index=False)
    return tmp_path / "s.csv"


@pytest.mark.parametrize(("size", "horizon", "stride"), [(1, 1, 1), (5, 1, 1), (4, 3, 2), (3, 2, 3)])
def test_window_splits_follow_in_time_and_share_no_step(series, size, horizon, stride):
    window = {"size": size, "horizon": horizon, "stride": stride}
    splits = load_splits(DataSettings(train=series, target="load", window=window, test_fraction=0.2), seed=0)
    steps = []
    for part in (splits.train, splits.valid, splits.test):
        assert (part.targets["load"] == part.inputs["load[t]"] + horizon).all()
        assert part.inputs.shape[1] == 2 * size
        steps.append(np.append(part.inputs.filter(like="load"), part.targets))
    assert steps[0].max() < steps[1].min()
    assert steps[1].max() < steps[2].min()
    assert steps[2].max() == 199


def test_the_final_window_is_kept_for_a_forecast(series):
    dataset = read_dataset(series, DataSettings(target="load", window={"size": 3, "stride": 4}))
    assert dataset.inputs.iloc[-1].filter(like="load").tolist() == [197, 198, 199]
    assert dataset.targets["load"].isna().tolist() == [False] * (len(dataset) - 1) + [True]


def test_a_label_of_the_window_itself_is_no_input(series):
    settings = DataSettings(train=series, target="load", window={"size": 2, "horizon": 0})
    assert list(load_splits(settings, seed=0).train.inputs) == ["heat[t-1]", "heat[t]"]


def test_a_column_setting_covers_all_lags(series):
    settings = DataSettings(train=series, window={"size": 2}, columns={"heat": "ignore"})
    encoder = fit_encoder(load_splits(settings, seed=0).train.inputs, settings=settings)
    assert encoder.names == ["load[t-1]", "load[t]"]


def test_a_series_shorter_than_a_window(series):
    with pytest.raises(DBNError, match=r"data\.window\.size"):
        read_dataset(series, DataSettings(window={"size": 500}))
