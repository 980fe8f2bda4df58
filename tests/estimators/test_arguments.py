import numpy as np
import pytest
import torch
from sklearn.datasets import load_diabetes, load_digits, load_wine

import dbn
from dbn import DBNClassifier, DBNError, DBNRegressor, DBNTransformer, DBNWarning

QUICK = {"hidden_layer_sizes": (16,), "pretrain_epochs": 10, "finetune_epochs": 20}


def test_an_estimator_and_a_config_train_the_same_model(tmp_path):
    wine = load_wine(as_frame=True)
    wine.frame.to_csv(tmp_path / "wine.csv", index=False)
    config = {
        "data": {"train": str(tmp_path / "wine.csv"), "target": "target"},
        "model": {"hidden": [16]},
        "stages": [{"pretrain": {"epochs": 10}}, {"finetune": {"epochs": 20}}],
    }
    expected = dbn.train(config, quiet=True).predict_proba(wine.data)
    model = DBNClassifier(**QUICK, valid_fraction=0.1).fit(wine.data, wine.target)
    np.testing.assert_allclose(model.predict_proba(wine.data), expected, atol=1e-5)


def test_stage_settings_win_over_the_shared_arguments():
    model = DBNClassifier(**QUICK, learning_rate=0.02, finetune={"learning_rate": 0.03, "patience": 3})
    config = model.fit(*load_wine(return_X_y=True)).fitted_.config
    assert config["stages"][0]["pretrain"]["learning_rate"] == 0.02
    assert config["stages"][1]["finetune"]["learning_rate"] == 0.03
    assert config["data"]["valid_fraction"] == 0.1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "pdc"}, "method.*Did you mean pcd"),
        ({"hidden_layer_sizes": (0,)}, "hidden"),
        ({"finetune": {"lr": 1}}, "Did you mean learning_rate"),
        ({"pretrain": False}, "pretrain should be None or a dict"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(DBNError, match=message):
        DBNClassifier(**arguments).fit(*load_wine(return_X_y=True))


def test_without_pretraining_it_predicts_but_cannot_sample():
    inputs, labels = load_wine(return_X_y=True)
    model = DBNClassifier(**QUICK | {"pretrain_epochs": 0}).fit(inputs, labels)
    assert model.score(inputs, labels) > 0.9
    with pytest.raises(DBNError, match="needs a pretrain"):
        model.sample(2)


def test_no_seed_gives_another_model_each_time():
    inputs = load_wine().data
    model = DBNTransformer((4,), pretrain_epochs=5, random_state=None)
    assert not np.array_equal(model.fit_transform(inputs), model.fit_transform(inputs))


def test_partial_fit_keeps_learning():
    pixels = (load_digits().data > 7).astype(float)
    model, errors = DBNTransformer((32,)), []
    for _ in range(3):
        for part in np.array_split(pixels[:1500], 15):
            model.partial_fit(part)
        errors.append(
            np.square(model.inverse_transform(model.transform(pixels[1500:])) - pixels[1500:]).mean()
        )
    assert errors[0] > errors[1] > errors[2]
    assert errors[2] < 0.7 * pixels.var(0).mean()
    assert model.n_samples_seen_ == 4500


def test_plain_layers_compute_the_same():
    inputs, target = load_diabetes(return_X_y=True, scaled=False)
    pairs = [
        (DBNTransformer((8, 3), pretrain_epochs=20), "transform", lambda outputs: outputs),
        (DBNRegressor(**QUICK), "predict", lambda outputs: outputs[:, 0]),
        (DBNClassifier(**QUICK), "predict_proba", lambda outputs: outputs.softmax(1)),
    ]
    for model, method, finish in pairs:
        layers = model.fit(inputs, target if method == "predict" else target > 140).to_sequential()
        assert all(type(layer).__module__.startswith("torch.nn") for layer in layers)
        outputs = finish(layers(model.fitted_.encode(inputs))).detach()
        np.testing.assert_allclose(outputs, getattr(model, method)(inputs), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("form", ["images", "tensor", "lists with words", "objects"])
def test_other_forms_of_input(form):
    digits = load_digits(n_class=2)
    with_words = [
        [*row[20:30], "odd" if label else "even"]
        for row, label in zip(digits.data, digits.target, strict=True)
    ]
    inputs = {
        "images": digits.images,
        "tensor": torch.tensor(digits.data, requires_grad=True),
        "lists with words": with_words,
        "objects": np.array(with_words, dtype=object),
    }[form]
    assert DBNClassifier(**QUICK).fit(inputs, digits.target).score(inputs, digits.target) > 0.98


def test_a_column_that_is_left_out_is_named():
    inputs = load_wine(as_frame=True).data.assign(bottle_id=np.arange(178))
    with pytest.warns(DBNWarning, match="identifier.*bottle_id"):
        DBNTransformer((4,), pretrain_epochs=5).fit(inputs)
