import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import yaml
from PIL import Image
from runs import QUICK_EVALUATE, QUICK_SAMPLE, birds, command, fails, succeeds, tiny

import dbn


@pytest.fixture(scope="module")
def digits_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("digits")
    (folder / "config.yaml").write_text(
        yaml.safe_dump(tiny("pretrain", "updown", QUICK_EVALUATE, QUICK_SAMPLE))
    )
    result = succeeds("train", folder / "config.yaml", "pretrain.epochs=2", "--out", folder / "run")
    assert "\r" not in result.output, "a log must not get progress bars"
    return folder / "run"


@pytest.fixture(scope="module")
def birds_run(tmp_path_factory):
    """From a CSV as a European spreadsheet saves it, by `init` and `train`."""
    folder = tmp_path_factory.mktemp("birds")
    table = birds().assign(id=lambda rows: [f"B{k}" for k in rows.index])
    table.loc[::9, "wing"] = np.nan
    table.loc[::13, "island"] = None
    text = "Bird survey;;;;;\n" + table.to_csv(sep=";", decimal=",", index=False, na_rep="NA") + ";;;;;\n"
    (folder / "birds.csv").write_text(text, encoding="utf-8-sig", newline="\r\n")
    succeeds("init", folder / "birds.csv", "--target", "species", "--out", folder / "configs" / "birds.yaml")
    quick = ["pretrain.epochs=40", "finetune.epochs=20", "evaluate.likelihood=false", "sample.steps=10"]
    succeeds("train", folder / "configs" / "birds.yaml", *quick, "--out", folder / "run")
    return folder / "run", folder / "birds.csv", table


def test_help_and_recipes_never_import_torch():
    script = "import sys; from dbn.cli import main; main(sys.argv[1:], standalone_mode=False); "
    for words in (["--help"], ["train", "--help"], ["recipes"]):
        subprocess.run(
            [sys.executable, "-c", script + "assert 'torch' not in sys.modules", *words], check=True
        )


def test_recipes_are_listed_and_printed():
    assert "mnist-quick" in succeeds("recipes").output
    assert yaml.safe_load(succeeds("recipes", "digits").output)["data"]["train"] == "digits"
    assert "Did you mean digits?" in fails("recipes", "digit")


def test_a_run_folder_holds_what_it_promises(digits_run):
    promised = {"config.yaml", "metrics.jsonl", "model.safetensors", "report.html", "checkpoint", "plots"}
    assert promised <= {path.name for path in digits_run.iterdir()}
    assert yaml.safe_load((digits_run / "config.yaml").read_text())["stages"][0]["pretrain"]["epochs"] == 2
    assert json.loads((digits_run / "metrics.jsonl").read_text().splitlines()[-1])["stage"] == "evaluate"


def test_samples_come_in_every_format_and_follow_the_seed(digits_run, tmp_path):
    for name in ("a.npy", "b.npy", "a.csv", "a.png", "a.gif"):
        succeeds("sample", digits_run, "-n", 6, "--label", 3, "--seed", 1, "--out", tmp_path / name)
    succeeds("sample", digits_run, "-n", 6, "--temperatures", 3, "--out", tmp_path / "c.npy")
    first, second, other = (np.load(tmp_path / f"{name}.npy") for name in "abc")
    assert np.array_equal(first, second) and not np.array_equal(first, other)
    assert np.array_equal(pd.read_csv(tmp_path / "a.csv"), first.reshape(6, 64))
    assert Image.open(tmp_path / "a.png").format == "PNG" and Image.open(tmp_path / "a.gif").n_frames > 1


def test_the_commands_agree_with_python(digits_run, tmp_path):
    rows, fitted = np.random.default_rng(0).random((7, 64)), dbn.load(digits_run)
    np.save(tmp_path / "rows.npy", rows)
    for name, method in [("transform", "transform"), ("predict", "predict"), ("score", "score_samples")]:
        succeeds(name, digits_run, tmp_path / "rows.npy", "--out", tmp_path / "out.npy")
        assert np.array_equal(np.load(tmp_path / "out.npy"), getattr(fitted, method)(rows))
    succeeds("transform", digits_run, tmp_path / "rows.npy", "--layer", 1, "--out", tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv").shape == (7, 8)
    results = json.loads(succeeds("evaluate", digits_run, "--json").stdout)
    assert results["error"] == fitted.results["evaluate"]["error"]
    assert {"value", "stderr", "kind", "method"} <= results["log_likelihood"].keys()


def test_gaps_in_an_array_file_can_be_imputed(digits_run, tmp_path):
    rows = np.random.default_rng(0).random((7, 8, 8))
    rows[:, 4:] = np.nan
    np.save(tmp_path / "rows.npy", rows)
    succeeds("impute", digits_run, tmp_path / "rows.npy", "--out", tmp_path / "out.npy")
    filled = np.load(tmp_path / "out.npy")
    assert np.array_equal(filled[:, :4], rows[:, :4]) and not np.isnan(filled).any()


def test_a_messy_csv_gives_predictions_with_the_original_labels(birds_run, tmp_path):
    run, data, table = birds_run
    succeeds("predict", run, data, "--out", tmp_path / "out.csv")
    predictions = pd.read_csv(tmp_path / "out.csv")
    assert list(predictions.columns) == ["species", "probability_gull", "probability_tern"]
    assert (predictions.species == table.species).mean() > 0.97


def test_impute_fills_the_gaps_and_nothing_else(birds_run, tmp_path):
    run, data, table = birds_run
    succeeds("impute", run, data, "--out", tmp_path / "out.csv")
    filled = pd.read_csv(tmp_path / "out.csv")
    assert not filled.isna().any().any() and filled.mask(table.isna()).equals(table.astype(filled.dtypes))
    gaps = table.wing.isna()
    assert (filled.wing[gaps] - np.where(table.species == "gull", 24, 18)[gaps]).abs().max() < 2
    succeeds("impute", run, data, "--draws", 3, "--out", tmp_path / "draws.csv")
    wings = pd.read_csv(tmp_path / "draws.csv").wing.to_numpy().reshape(3, -1)
    assert np.array_equal(np.ptp(wings, axis=0) > 0, gaps)


@pytest.mark.parametrize(
    ("rows", "message"),
    [(np.zeros((3, 5)), "5 columns"), (np.full((3, 64), np.nan), "NaN"), (np.full((3, 64), 900.0), "900")],
)
def test_bad_rows_get_one_message(rows, message, digits_run, tmp_path):
    np.save(tmp_path / "rows.npy", rows)
    said = fails("predict", digits_run, tmp_path / "rows.npy", "--out", tmp_path / "out.csv")
    assert message in said and said.count("\n") == 1 and not (tmp_path / "out.csv").exists()


def test_bad_requests_get_one_message(digits_run, birds_run, tmp_path):
    out, whole = tmp_path / "out.csv", (digits_run / "model.safetensors").read_bytes()
    assert "does not exist" in fails("predict", digits_run, tmp_path / "no.csv", "--out", out)
    assert "no label '11'" in fails("sample", digits_run, "--label", 11, "--out", out)
    assert "should end in" in fails("sample", digits_run, "--out", tmp_path / "out.doc")
    assert "not images" in fails("sample", birds_run[0], "--out", tmp_path / "out.png")
    assert "data file itself" in fails("impute", *birds_run[:2], "--out", birds_run[1])
    assert "no hidden layer 5" in fails("transform", digits_run, "digits", "--layer", 5, "--out", out)
    assert "dbn init" in fails("train", birds_run[1], "--out", tmp_path / "run")
    for damaged in (whole[:-50], whole[:50], whole[:-1] + bytes([whole[-1] ^ 1])):
        (tmp_path / "model.safetensors").write_bytes(damaged)
        assert "damaged" in fails("sample", tmp_path, "--out", out)


def test_nothing_is_overwritten_unasked(digits_run, tmp_path):
    before = (digits_run / "model.safetensors").read_bytes()
    assert "--resume" in fails("train", "digits", "--out", digits_run)
    assert (digits_run / "model.safetensors").read_bytes() == before
    (tmp_path / "config.yaml").write_text("mine")
    assert "is not a run" in fails("train", "digits", "--out", tmp_path, "--overwrite")
    assert "exists" in fails("init", "digits", "--out", tmp_path / "config.yaml")
    assert (tmp_path / "config.yaml").read_text() == "mine"


def test_ctrl_c_says_how_to_resume(monkeypatch, tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("dbn.pipeline.progress.Progress.on_update", interrupt)
    result = command("train", "digits", "seed=2", "--out", tmp_path)
    assert result.exit_code == 130 and f"dbn train digits seed=2 --out {tmp_path} --resume" in result.output
