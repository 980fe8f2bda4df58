"""What keeps whole jobs short: few imports, files in pieces, and no model that nobody asks for."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import dbn
from dbn.cli import main
from dbn.data.readers import text
from dbn.pipeline.fitted import table as table_module

DRAWS = np.random.default_rng(0)
INPUTS = pd.DataFrame(DRAWS.normal(size=(900, 3)).round(2), columns=list("abc"))
INPUTS["word"] = DRAWS.choice(["red", "green", "blue"], 900)
LABELS = pd.Series(np.where(INPUTS["a"] > 0, "yes", "no"), name="kind")


def classifier(inputs):
    return dbn.DBNClassifier(8, pretrain_epochs=2, finetune_epochs=20).fit(inputs, LABELS[: len(inputs)])


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("jobs")
    classifier(INPUTS[:200]).fitted_.save(folder / "model.safetensors")
    INPUTS.assign(b=INPUTS["b"].mask(INPUTS.index % 7 == 0)).to_csv(folder / "rows.csv", index=False)
    return str(folder / "model.safetensors"), str(folder / "rows.csv")


def test_a_query_imports_no_heavy_module(files, tmp_path):
    code = "import sys; from dbn.cli import main; main(standalone_mode=False); print(*sys.modules)"
    command = [sys.executable, "-c", code, "predict", *files, "--device", "cpu", "--out", tmp_path / "o.csv"]
    modules = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert "torch" in modules and not {"scipy", "sklearn", "matplotlib", "numba", "jinja2"} & set(modules)


@pytest.mark.parametrize(
    "words",
    ["impute o.csv", "transform o.npy", "transform o.csv --keep word", "predict o.csv --keep word"],
)
def test_pieces_give_the_answers_of_the_whole_file(files, tmp_path, monkeypatch, words):
    def answers():
        command, name, *options = words.split()
        out = tmp_path / name
        result = CliRunner().invoke(main, [command, *files, "--out", str(out), *options])
        assert result.exit_code == 0, result.output
        return pd.DataFrame(np.load(out)) if out.suffix == ".npy" else pd.read_csv(out)

    whole = answers()
    monkeypatch.setattr(text, "_PIECE_CELLS", 0)
    monkeypatch.setattr(text, "_PIECE_ROWS", 50)
    pd.testing.assert_frame_equal(answers(), whole)
    assert len(whole) == len(INPUTS)


def test_a_classifier_fits_its_table_model_once_it_is_asked(monkeypatch):
    fits, fit = [], table_module.fit_table
    monkeypatch.setattr(table_module, "fit_table", lambda *given: fits.append(1) or fit(*given))
    inputs = INPUTS[:200].copy()
    model, twin = classifier(inputs), classifier(inputs)
    model.predict(inputs)
    assert not fits
    rows = model.sample(5, seed=0)
    inputs.iloc[:, :3] *= 100
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(twin)).sample(5, seed=0), rows)
    pd.testing.assert_frame_equal(model.sample(5, seed=0), rows)
    assert len(fits) == 2
