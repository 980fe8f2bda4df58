"""Convolutional models through the config, the command line and the estimators."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from runs import QUICK_EVALUATE, QUICK_SAMPLE, assert_same_tensors, break_off, skip_the_report, succeeds

import dbn
from dbn.data import DataSettings
from dbn.data.encoders.fitting import fit_planes

pytestmark = pytest.mark.filterwarnings("ignore::dbn.DBNWarning")
FILTERS = {"filters": 6, "kernel": 3, "pool": 2}


def stripes(count, size=(10, 12), seed=0):
    """Red bars lie, and blue ones stand, on grey."""
    random = np.random.default_rng(seed)
    images, stands = random.normal(110, 10, (count, *size, 3)), random.random(count) < 0.3
    for image, is_standing, share in zip(images, stands, random.uniform(0.2, 0.6, count), strict=True):
        bar = (image.swapaxes(0, 1) if is_standing else image)[int(share * min(size)) :][: min(size) // 4]
        bar[:] = (40, 60, 230) if is_standing else (230, 40, 40)
    return images.clip(0, 255).astype(np.uint8), np.where(stands, "standing", "lying")


def config(train, *stages, hidden=(FILTERS, 12), labels=False, **data):
    stages = [{stage: {"epochs": 3}} if isinstance(stage, str) else stage for stage in stages]
    return {
        "data": {"train": train} | data,
        "model": {"hidden": list(hidden), "labels": labels},
        "stages": stages,
    }


@pytest.fixture
def no_balancing(monkeypatch):
    monkeypatch.setattr("dbn.training.generative.balancing._MOST_ROUNDS", 0)


def test_a_folder_of_photographs_of_many_sizes(tmp_path, no_balancing):
    for index, size in enumerate([(20, 24), (41, 50), (30, 30)] * 20):
        (image,), (kind,) = stripes(1, size, index)
        (tmp_path / "photos" / kind).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(tmp_path / "photos" / kind / f"{index}.{'jpg' if index % 2 else 'png'}")
    stages = "pretrain", {"updown": {"epochs": 1}}, {"finetune": {"epochs": 30}}, QUICK_EVALUATE, QUICK_SAMPLE
    with pytest.raises(dbn.DBNError, match=r"is \d+×\d+ pixels.*data.image_shape"):
        dbn.train(config(tmp_path / "photos", *stages))
    run = tmp_path / "run"
    fitted = dbn.train(
        config(tmp_path / "photos", *stages, labels=True, image_shape=[10, 12]), out=run, quiet=True
    )
    assert fitted.results["evaluate"]["error"] == 0
    assert {"filters.png", "layer-2.png"} <= {path.name for path in (run / "plots").iterdir()}
    Image.fromarray(stripes(1, (64, 64))[0][0]).convert("L").save(tmp_path / "grey.png")
    succeeds("predict", run, tmp_path / "grey.png", "--out", tmp_path / "kinds.csv")
    succeeds("predict", run, tmp_path / "photos", "--keep", "file", "--out", tmp_path / "kinds.csv")
    named = [line.split(",")[:2] for line in (tmp_path / "kinds.csv").read_text().splitlines()[1:]]
    assert len(named) == 60 and sum(file.startswith(f"{kind}/") for file, kind in named) > 50
    assert dbn.load(run).sample(2, steps=2).shape == (2, 10, 12, 3)
    with pytest.raises(dbn.DBNError, match=r"\[10, 12, 3\].*\[9, 12, 3\]"):
        fitted.predict(stripes(2, (9, 12))[0])


def test_each_kind_is_drawn_in_its_share():
    images, kinds = stripes(400)
    fitted = dbn.train(config(images, {"pretrain": {"epochs": 40}}, hidden=(FILTERS, 24)), quiet=True)
    reds, _, blues = fitted.sample(400, seed=0).mean((1, 2)).T
    # Both the balancing and this count have a standard error of 0.023.
    assert (blues > reds).mean() == pytest.approx((kinds == "standing").mean(), abs=0.12)


def test_whitening_can_be_undone_and_keeps_the_density(generator):
    images = stripes(50)[0].astype(np.float32)
    encoder = fit_planes(images, "auto", DataSettings(), False)
    assert np.allclose(encoder.decode(encoder.encode(images).tensor()), images, atol=0.05)
    ends = encoder.encode(np.concatenate([100 * np.eye(360), np.zeros((1, 360))])).tensor().double()
    slopes = (ends[:-1] - ends[-1]) / 100
    assert encoder.log_jacobian(images[:1])[0] == pytest.approx(slopes.slogdet()[1].item(), abs=0.05)


def test_a_hole_is_filled_and_the_rest_stays(no_balancing):
    images = stripes(200)[0].astype(np.float32)
    fitted = dbn.train(
        config(images, {"pretrain": {"epochs": 40}}, hidden=[FILTERS | {"filters": 12, "kernel": 5}]),
        quiet=True,
    )
    whole = stripes(8, seed=1)[0].astype(np.float32)
    holed = whole.copy()
    holed[:, 3:6, 4:7] = np.nan
    filled, gaps = fitted.impute(holed), np.isnan(holed)
    assert np.array_equal(filled[~gaps], whole[~gaps])
    assert np.square(filled - whole)[gaps].mean() < 0.6 * np.square(images.mean(0) - whole)[gaps].mean()


def test_a_table_of_pixels_takes_its_shape_from_a_setting(tmp_path):
    images, kinds = stripes(60)
    table = pd.DataFrame(images[..., 0].reshape(60, -1)).add_prefix("pixel").assign(kind=kinds, id=range(60))
    table.to_csv(tmp_path / "pixels.csv", index=False)
    stages, data = ("pretrain", "finetune"), {"target": "kind", "columns": {"id": "ignore"}}
    from_table = dbn.train(config(tmp_path / "pixels.csv", *stages, image_shape=[10, 12], **data), quiet=True)
    from_array = dbn.train(config({"inputs": images[..., 0], "labels": kinds}, *stages), quiet=True)
    assert np.allclose(from_table.predict_proba(table), from_array.predict_proba(images[..., 0]), atol=1e-4)
    with pytest.raises(dbn.DBNError, match=r"takes 120 values.*121 columns"):
        dbn.train(config(table, *stages, image_shape=[10, 12], target="kind"))


def test_the_estimators_take_signals():
    random = np.random.default_rng(0)
    rates = random.choice([0.4, 1.5], 200)
    signals = np.sin(rates[:, None] * np.arange(40) + random.uniform(0, 7, (200, 1))) + random.normal(
        0, 0.3, (200, 40)
    )
    brief = {
        "hidden_layer_sizes": [{"filters": 4, "kernel": [7], "pool": 8}],
        "pretrain_epochs": 5,
        "finetune_epochs": 30,
    }
    assert (
        dbn.DBNClassifier(**brief).fit(signals[:150], rates[:150] > 1).score(signals[150:], rates[150:] > 1)
        > 0.95
    )
    regressor = dbn.DBNRegressor(**brief, valid_fraction=0.1).fit(signals[:150, None], rates[:150])
    assert regressor.score(signals[150:, None], rates[150:]) > 0.7
    assert regressor.predict_interval(signals[150:]).shape == (50, 2)


def test_a_run_resumes_to_the_same_model_and_exports(tmp_path, monkeypatch, no_balancing):
    onnxruntime = pytest.importorskip("onnxruntime")
    skip_the_report(monkeypatch)
    for module in ("data.encoders.contrast", "models.layer_pair"):
        monkeypatch.setattr(f"dbn.{module}._FILL_ITERATIONS", 1)  # The exporter writes each one out.
    images, kinds = stripes(40)
    own = config({"inputs": images, "labels": kinds}, "pretrain", "updown", "finetune")
    fitted = dbn.train(own, out=tmp_path / "whole", quiet=True)
    for updates in (3, 15):
        break_off(own, tmp_path / str(updates), updates)
        dbn.train(own, out=tmp_path / str(updates), resume=True, quiet=True)
        assert_same_tensors(tmp_path / "whole", tmp_path / str(updates))
    expected = fitted.predict_proba(images)
    plain = fitted.to_sequential(finetuned=True)(fitted.encode(images)).softmax(1)
    assert torch.allclose(plain.double(), torch.tensor(expected), atol=1e-5)
    succeeds("export", tmp_path / "whole", "--out", tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    answers = session.run(None, {session.get_inputs()[0].name: images.reshape(40, -1).astype(np.float32)})[0]
    assert np.allclose(answers, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"hidden": [{"filters": 2, "kernel": 11}]}, "11 × 11 is larger than its input of 10 × 12"),
        ({"hidden": [FILTERS, {"filters": 2, "kernel": 5}]}, "hidden.1.*input of 4 × 5"),
        ({"hidden": [{"filters": 2, "kernel": 9, "pool": 5}]}, "pool of 5.*2 × 4"),
        ({"hidden": [8, FILTERS]}, "dense layer of 8 units"),
        ({"hidden": [{"filters": 2}]}, "needs a `kernel`"),
        ({"hidden": [{"filters": 10**6, "kernel": 3}]}, "the limit is"),
        ({"hidden": [FILTERS], "labels": True}, "dense layer on top"),
        ({"train": pd.DataFrame(np.eye(9))}, "a table of 9 columns"),
    ],
)
def test_what_cannot_work_is_refused_with_its_sizes(changes, message):
    images, kinds = stripes(20)
    changes = {"train": {"inputs": images, "labels": kinds}} | changes
    with pytest.raises(dbn.DBNError, match=message):
        dbn.train(config(changes.pop("train"), "pretrain", **changes))


@pytest.mark.parametrize("stage", ["dbm", "autoencoder"])
def test_stages_for_dense_layers_are_refused(stage):
    with pytest.raises(dbn.DBNError, match="needs dense layers"):
        dbn.train(config(stripes(20)[0], "pretrain", stage))
