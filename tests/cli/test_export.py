"""`dbn export`: onnxruntime gives the answers that the model gives."""

import json
import runpy
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from runs import birds, fails, succeeds, tiny

import dbn
from dbn.pipeline.onnx.graph import Answer

TESTS = Path(__file__).parents[1]
OLD = TESTS / "storage" / "format-1"
RANDOM = np.random.default_rng(0)
TABLE = birds(120).assign(
    debt=np.geomspace(1, 1e6, 120) * RANDOM.choice([-0.01, 1], 120),
    site="A",
    id=[f"B{k}" for k in range(120)],
    year=RANDOM.choice([2007, 2008], 120),
    eggs=RANDOM.integers(0, 4, 120),
    nest=[f"n{k % 12 if k > 5 else 20 + k}" for k in range(120)],
)
IMAGES = RANDOM.integers(0, 256, (60, 3, 4)).astype(np.uint8)
FINETUNE = {"finetune": {"epochs": 10, "intervals": False}}
pytestmark = pytest.mark.filterwarnings("ignore::dbn.DBNWarning")


@pytest.fixture(autouse=True)
def short_fill(monkeypatch):
    """Exporting takes time in proportion to the sweeps that fill gaps."""
    monkeypatch.setattr("dbn.models.layer_pair._FILL_ITERATIONS", 2)


def trained(*stages, hidden=(8, 6), labels=False, **data):
    pretrain = {"pretrain": {"epochs": 10, "learning_rate": 0.05}}
    return dbn.train(tiny(pretrain, *stages, hidden=hidden, labels=labels, **data), quiet=True)


def with_gaps(rows):
    """Gaps in all rows but the first, and a last row with nothing in it."""
    gaps = np.random.default_rng(1).random(rows.shape) < 0.2
    gaps[0], gaps[-1] = False, True
    return rows.mask(gaps) if isinstance(rows, pd.DataFrame) else np.where(gaps, np.nan, rows)


def coded(rows, columns):
    """What a caller makes of the rows, who knows only the file's metadata."""
    if not isinstance(rows, pd.DataFrame):
        return rows.reshape(len(rows), -1).astype(np.float32)
    numbers = np.full((len(rows), len(columns)), np.nan, np.float32)
    for place, column in enumerate(columns):
        cells = rows[column["name"]]
        if levels := column.get("categories"):
            codes = dict.fromkeys(column.get("pooled", []), len(levels) - 1)
            cells = cells.map(codes | {level: code for code, level in enumerate(levels)})
        if column["used"]:
            numbers[:, place] = cells
    return numbers


def assert_matches(run, method, rows, folder):
    if isinstance(run, Path):
        fitted = dbn.load(run)
    else:
        fitted, run = run, folder / "model.safetensors"
        fitted.save(run)
    succeeds("export", run, "--out", folder / "model.onnx")
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    facts = {name: json.loads(text) for name, text in session.get_modelmeta().custom_metadata_map.items()}
    rows = with_gaps(rows)
    for part in (rows, rows[:1], rows[-1:]):
        found, wanted = (
            session.run(None, {"inputs": coded(part, facts["columns"])})[0],
            getattr(fitted, method)(part),
        )
        assert found.shape == wanted.shape and np.abs(found - wanted).max() < 1e-4
    assert np.ptp(getattr(fitted, method)(rows), axis=0).max() > 1e-3
    return session, facts


def test_a_table_with_every_kind_of_column(tmp_path):
    fitted = trained(FINETUNE, train=TABLE, target="species", columns={"eggs": "categorical"}, gaps=["-999"])
    rows = TABLE.assign(wing=TABLE.wing.mask(TABLE.index % 9 == 1, -999))
    session, facts = assert_matches(fitted, "predict_proba", rows, tmp_path)
    columns = {column["name"]: column for column in facts["columns"]}
    assert list(columns) == list(TABLE.columns.drop("species")) and facts["classes"] == ["gull", "tern"]
    assert {c["kind"] for c in columns.values()} == {
        "real",
        "skewed",
        "binary",
        "categorical",
        "ignore",
        "constant",
    }
    assert columns["nest"]["pooled"]
    unknown = coded(TABLE.iloc[[0] * 4], facts["columns"])
    unknown[:, 2:4] = np.array([[np.nan], [-1], [3], [0.5]])
    assert np.ptp(session.run(None, {"inputs": unknown})[0], axis=0).max() < 1e-6
    assert session.run(None, {"inputs": unknown[:0]})[0].shape == (0, 2)
    assert b"layer_pair.py" not in (tmp_path / "model.onnx").read_bytes()


def test_a_quantity_through_relu_units(tmp_path):
    fitted = trained(FINETUNE, hidden=[{"size": 8, "units": "relu"}], train=TABLE, target="wing")
    assert_matches(fitted, "predict", TABLE, tmp_path)


def test_label_units_on_thresholded_images(tmp_path):
    source = {"inputs": IMAGES, "labels": np.arange(60) % 3}
    fitted = trained("updown", labels=True, train=source, binarize="threshold")
    assert assert_matches(fitted, "predict_proba", IMAGES, tmp_path)[1]["image_shape"] == [3, 4]


def test_the_codes_of_an_autoencoder(tmp_path):
    rows = RANDOM.normal(5, 2, (60, 4))
    assert_matches(trained("autoencoder", train=rows), "transform", rows, tmp_path)


def test_the_features_of_a_table_of_words(tmp_path):
    rows = TABLE[["island", "nest"]]
    assert_matches(trained(hidden=[5], train=rows), "transform", rows, tmp_path)


def test_a_model_of_format_1(tmp_path):
    rows = runpy.run_path(str(TESTS / "storage" / "write_fixtures.py"))["TABLE"]
    assert_matches(OLD / "dbn.safetensors", "predict_proba", rows, tmp_path)


def test_several_targets_keep_their_columns():
    fitted = trained(FINETUNE, train=TABLE, target=["wing", "eggs"])
    answer = Answer(fitted)
    found = answer(torch.from_numpy(coded(TABLE, answer.columns))).detach().numpy()
    assert np.abs(found - fitted.predict(TABLE)).max() < 1e-4


def test_a_column_that_float32_cannot_hold_is_named():
    fitted = trained(train=TABLE.assign(mass=TABLE.mass + 1e9))
    with pytest.warns(dbn.DBNWarning, match="'mass' are large beside their spread"):
        Answer(fitted)


def test_what_cannot_be_exported_says_why(tmp_path, monkeypatch):
    out = "--out", tmp_path / "model.onnx"
    assert "mean field" in fails("export", OLD / "dbm.safetensors", *out)
    assert "ratings run cannot be exported" in fails(
        "export", TESTS / "ratings" / "format-1.safetensors", *out
    )
    assert "should end in .onnx" in fails("export", OLD / "dbn.safetensors", "--out", tmp_path / "model.csv")
    with monkeypatch.context() as patch:
        patch.setattr("dbn.units.Bernoulli.mean", lambda _, field: torch.from_numpy(field.numpy()).sigmoid())
        assert "an operation that ONNX lacks" in fails("export", OLD / "dbn.safetensors", *out)
        patch.setattr("dbn.units.Bernoulli.mean", dbn.Units.mean)
        assert "bernoulli units comes from autograd" in fails("export", OLD / "dbn.safetensors", *out)
    monkeypatch.setattr("dbn.pipeline.onnx.writing.find_spec", lambda _: None)
    assert "pip install" in fails("export", OLD / "dbn.safetensors", *out)
    assert not list(tmp_path.iterdir())


def test_the_output_may_not_replace_the_model(tmp_path):
    path, content = tmp_path / "model.onnx", (OLD / "dbn.safetensors").read_bytes()
    path.write_bytes(content)
    assert "the model or data file itself" in fails("export", path, "--out", path)
    assert path.read_bytes() == content
