"""The ways in which RBM and DBN libraries commonly fail their users, each with its right result."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.metrics import r2_score
from sklearn.model_selection import train_test_split

import dbn
from dbn import DBNClassifier, DBNError, DBNRegressor, DBNTransformer, DBNWarning

QUICK = {"pretrain_epochs": 10, "finetune_epochs": 30}


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture(scope="module")
def wine():
    inputs, labels = load_wine(return_X_y=True, as_frame=True)
    return inputs.assign(cellar=np.resize(["north", "south", "east"], len(inputs))), labels


@pytest.fixture(scope="module")
def wine_run(wine, tmp_path_factory):
    path = tmp_path_factory.mktemp("wine") / "model.safetensors"
    DBNClassifier(**QUICK).fit(*wine).fitted_.save(path)
    return path


@pytest.mark.filterwarnings("error::dbn.DBNWarning")
@pytest.mark.parametrize("load", [load_wine, load_breast_cancer])
def test_raw_columns_learn_with_default_settings(load):
    inputs, labels = load(return_X_y=True)
    train, test, known, truth = train_test_split(inputs, labels, random_state=0, stratify=labels)
    assert DBNClassifier().fit(train, known).score(test, truth) > 0.93


def test_a_layer_that_ignores_the_data_is_warned_of(wine):
    with pytest.warns(DBNWarning, match="hidden layer 1 ignore the data.*weight_decay"):
        DBNTransformer(pretrain_epochs=60, pretrain={"weight_decay": 1000}).fit(wine[0])


def test_constant_predictions_are_warned_of(wine):
    with pytest.warns(DBNWarning, match="predicts the same for every.*weight_decay"):
        DBNRegressor(**QUICK, finetune={"weight_decay": 1000}).fit(wine[0], wine[0]["proline"])


def test_several_targets_in_the_thousands(random):
    inputs = random.normal(size=(400, 3))
    targets = np.column_stack([50_000 + 8000 * inputs[:, 0], -0.001 * (inputs[:, 1] + inputs[:, 2])])
    model = DBNRegressor(**QUICK)
    assert r2_score(targets[300:], model.fit(inputs[:300], targets[:300]).predict(inputs[300:])) > 0.95
    assert model.fit(inputs, targets[:, :1]).predict(inputs).shape == (400, 1)


def test_five_percent_positives_are_found(random):
    labels = np.arange(4000) % 20 == 0
    inputs = random.normal(size=(4000, 4)) + 0.8 * labels[:, None]

    def recall(**arguments):
        model = DBNClassifier(**QUICK, **arguments).fit(inputs[:1000], labels[:1000])
        results = model.fitted_.evaluate(inputs[1000:], labels[1000:], likelihood=False)
        return {row["label"]: row["recall"] for row in results["by_class"]}

    auto, balanced = recall(), recall(class_weight="balanced")
    assert auto[True] > 0.35 and auto[False] > 0.9
    assert balanced[True] > 0.65 and balanced[False] > 0.7


def test_values_outside_zero_to_one_get_other_units_or_an_error(wine):
    model = DBNTransformer(pretrain_epochs=5).fit(wine[0])
    assert set(model.fitted_.encoder.describe()["units"]) == {"gaussian", "categorical"}
    with pytest.raises(DBNError, match=r"alcohol.*11\.03.*14\.83"):
        DBNTransformer(visible="bernoulli").fit(wine[0])


@pytest.fixture
def clusters(random):
    return random.normal(size=(400, 2)) + np.resize([[100, 50], [112, 62]], (400, 2))


def test_divergence_stops_with_advice_and_keeps_a_checkpoint(clusters, tmp_path):
    np.save(tmp_path / "rows.npy", clusters)
    stage = {"pretrain": {"optimizer": "momentum", "learning_rate": 1000}}
    with pytest.raises(DBNError, match=r"diverged.*Lower learning_rate.*checkpoint is kept"):
        dbn.train(
            {"data": {"train": str(tmp_path / "rows.npy")}, "stages": [stage]},
            out=tmp_path / "run",
            quiet=True,
        )
    assert list((tmp_path / "run").rglob("*.safetensors"))


def test_a_wide_sparse_matrix_gives_features_and_stays_sparse(random, monkeypatch):
    topic = np.arange(1000) % 2
    words = random.integers(0, 400, (1000, 60)) + 19_600 * topic[:, None]
    counts = sparse.csr_matrix(
        (np.ones(words.size), (np.arange(1000).repeat(60), words.ravel())), (1000, 20_000)
    )
    heights, to_dense = [], sparse.csr_matrix.toarray

    def noting_the_height(matrix, *arguments, **options):
        heights.append(matrix.shape[0])
        return to_dense(matrix, *arguments, **options)

    monkeypatch.setattr(sparse.csr_matrix, "toarray", noting_the_height)
    features = DBNTransformer((16,), pretrain_epochs=3).fit_transform(counts)
    assert np.abs(features[topic == 0].mean(0) - features[topic == 1].mean(0)).max() > 0.2
    assert 0 < max(heights) < 1000


@pytest.mark.parametrize(
    ("rows", "columns", "arguments"),
    [
        (101, 3, {"batch_size": 50}),
        (8, 3, {"batch_size": 100}),
        (60, 1, {}),
        (60, 3, {"hidden_layer_sizes": (1,)}),
    ],
)
@pytest.mark.parametrize("with_constant", [False, True])
def test_awkward_shapes(random, rows, columns, arguments, with_constant):
    labels = np.arange(rows) % 2
    inputs = random.normal(size=(rows, columns)) + 8 * labels[:, None]
    inputs = np.column_stack([inputs, np.full(rows, 7.0)]) if with_constant else inputs
    model = DBNClassifier(pretrain_epochs=10, finetune_epochs=50, **arguments).fit(inputs, labels)
    assert model.score(inputs, labels) == 1
    assert np.isfinite(model.score_samples(inputs)).all()


@pytest.mark.parametrize("names", [["red", "amber", "white"], [20, 3, 7]])
def test_labels_keep_their_values_and_order_the_probabilities(wine, names):
    labels = np.array(names)[wine[1]]
    model = DBNClassifier(**QUICK).fit(wine[0], labels)
    assert model.classes_.tolist() == sorted(names)
    predicted = model.predict(wine[0])
    assert np.array_equal(predicted, model.classes_[model.predict_proba(wine[0]).argmax(1)])
    assert np.mean(predicted == labels) > 0.95


def test_rows_sorted_by_class_learn_in_one_pass(random):
    labels = np.arange(3).repeat(300)
    inputs = random.normal(size=(900, 3)) + 5 * np.eye(3)[labels]
    model = DBNClassifier(
        pretrain_epochs=2, finetune_epochs=1, batch_size=10, finetune={"schedule": "constant"}
    )
    assert model.fit(inputs, labels).score(inputs, labels) > 0.97


def test_a_saved_model_matches_columns_by_name(wine, wine_run):
    model, table = dbn.load(wine_run), wine[0]
    expected = model.predict_proba(table)
    np.testing.assert_array_equal(model.predict_proba(table.iloc[:, ::-1].assign(note="x")), expected)
    with pytest.raises(DBNError, match="lacks the column 'hue'"):
        model.predict(table.drop(columns="hue"))
    with pytest.warns(DBNWarning, match="cellar.*unseen.*west"):
        unseen = model.predict_proba(table.assign(cellar="west"))
    np.testing.assert_array_equal(unseen, model.predict_proba(table.assign(cellar=None)))


def test_an_estimator_matches_columns_by_name(wine):
    model = DBNClassifier(**QUICK).fit(*wine)
    np.testing.assert_array_equal(model.predict(wine[0].iloc[:, ::-1].assign(note=1)), model.predict(wine[0]))


def test_a_model_from_a_gpu_opens_on_a_cpu(wine, wine_run, tmp_path):
    # Without a GPU, the config's device is the only trace of one that a file can have.
    saved = dbn.load(wine_run, device="cuda" if torch.cuda.is_available() else "cpu")
    saved.config["device"] = "cuda:3"
    saved.save(tmp_path / "model.safetensors")
    opened = dbn.load(tmp_path / "model.safetensors")
    assert opened.model.reference.device.type == "cpu"
    np.testing.assert_allclose(opened.predict_proba(wine[0]), saved.predict_proba(wine[0]), atol=1e-4)


def test_rows_without_a_label_serve_pretraining(wine):
    inputs, labels = wine[0], np.array(["a", "b", "c"], dtype=object)[wine[1]]
    few = np.where(np.arange(len(labels)) % 10 == 0, labels, None)
    model = DBNClassifier(**QUICK).fit(inputs, few)
    assert model.classes_.tolist() == ["a", "b", "c"]
    assert model.score(inputs, labels) > 0.8
    features = DBNTransformer(pretrain_epochs=QUICK["pretrain_epochs"]).fit_transform(inputs)
    np.testing.assert_array_equal(model.fitted_.transform(inputs), features)


def test_one_stack_serves_several_tasks(tmp_path):
    digits = load_digits()
    table = pd.DataFrame(digits.data / 16).add_prefix("pixel")
    table[300:].to_csv(tmp_path / "unlabelled.csv", index=False)
    config = {"data": {"train": str(tmp_path / "unlabelled.csv")}, "stages": [{"pretrain": {"epochs": 15}}]}
    stack = dbn.train(config, quiet=True)
    stack.save(tmp_path / "stack.safetensors")
    for answers, least in (digits.target, 0.75), (digits.target % 2, 0.8):
        table[:300].assign(answer=answers[:300]).to_csv(tmp_path / "task.csv", index=False)
        config = {
            "data": {"train": str(tmp_path / "task.csv"), "target": "answer"},
            "model": {"start_from": str(tmp_path / "stack.safetensors")},
            "stages": [{"finetune": {"epochs": 30}}],
        }
        task = dbn.train(config, quiet=True)
        np.testing.assert_array_equal(task.transform(table), stack.transform(table))
        assert np.mean(task.predict(table[300:]) == answers[300:]) > least


def test_features_map_back_and_rows_are_drawn_and_scored(wine):
    table = wine[0]
    model = DBNTransformer(pretrain_epochs=150).fit(table)
    numbers = table.columns[:-1]
    restored = model.inverse_transform(model.transform(table))
    assert r2_score(table[numbers], restored[numbers]) > 0.6
    samples = model.sample(200, steps=100, seed=0)
    assert list(samples.columns) == list(table.columns)
    assert set(samples["cellar"]) == set(table["cellar"])
    assert ((samples[numbers].mean() - table[numbers].mean()).abs() < table[numbers].std()).all()
    scores = model.score_samples(pd.concat([table[:1].assign(alcohol=25.0), table]))
    assert scores.argmin() == 0
