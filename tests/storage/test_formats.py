import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import dbn
from dbn.files import FORMAT_VERSION, atomically, read_tensors

HERE = Path(__file__).parent
WRITER = runpy.run_path(str(HERE / "write_fixtures.py"))
each_version = pytest.mark.parametrize(
    "folder", [HERE / f"format-{k + 1}" for k in range(FORMAT_VERSION)], ids=lambda path: path.name
)


@pytest.mark.parametrize(
    "stored", sorted(HERE.glob("format-*/*.safetensors")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_a_stored_model_opens_whole_and_answers_as_it_did(stored, tmp_path):
    folder, name = stored.parent, stored.stem
    dbn.load(folder / f"{name}.safetensors").save(tmp_path / "again.safetensors")
    expected, rows = json.loads((folder / "answers.json").read_text())[name], WRITER["MODELS"][name][1][:3]
    for path in (folder / f"{name}.safetensors", tmp_path / "again.safetensors"):
        fitted = dbn.load(path)
        for key, values in WRITER["answers"](fitted, rows).items():
            assert np.allclose(values, expected[key], rtol=1e-3, atol=1e-3), key
        assert len(fitted.sample(2, steps=2)) == 2


@pytest.mark.parametrize(
    "stored", sorted(HERE.glob("format-*/kinds/*.safetensors")), ids=lambda path: path.stem
)
def test_each_further_kind_of_model_answers_as_it_did(stored):
    _, answer = runpy.run_path(str(HERE / "write_kind_fixtures.py"))["KINDS"][stored.stem]
    expected = json.loads(stored.with_suffix(".json").read_text())
    assert np.allclose(answer(dbn.load(stored)), expected, rtol=1e-3, atol=1e-3)


@each_version
@pytest.mark.filterwarnings("ignore::dbn.DBNWarning")
def test_a_stored_checkpoint_resumes(folder, tmp_path):
    run = shutil.copytree(folder / "run", tmp_path / "run")
    before = (run / "metrics.jsonl").read_text().splitlines()
    dbn.train(run / "config.yaml", out=run, resume=True, quiet=True)
    after = (run / "metrics.jsonl").read_text().splitlines()
    assert after[:-1] == before and json.loads(after[-1])["epoch"] == 2


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        (None, "not a dbn model"),
        ({"format": "dbn-checkpoint"}, "not a dbn model"),
        ({"format": "dbn-model", "format_version": "99"}, "Upgrade"),
        ({"format": "dbn-model", "format_version": "one"}, "damaged"),
    ],
)
def test_another_kind_of_file_is_refused(metadata, message, tmp_path):
    save_file({"weight": torch.zeros(2)}, tmp_path / "model.safetensors", metadata)
    with pytest.raises(dbn.DBNError, match=message):
        dbn.load(tmp_path)


def test_a_pickle_is_never_opened(tmp_path):
    torch.save({"weight": torch.zeros(2)}, tmp_path / "model.pt")
    with pytest.raises(dbn.DBNError, match="not a dbn model"):
        read_tensors(tmp_path / "model.pt", "model")


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomically(path) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("file", "old")]
