"""Every example runs at a small size, and beats the baseline that it prints."""

import re
import runpy
import sys
from pathlib import Path

import pytest
import torch

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))
EXPECTED = {
    "table": lambda figures: figures["Test accuracy"] > 0.9,
    "forecast": lambda figures: figures["Forecast RMSE"] < 0.9 * figures["RMSE of the value a day before"],
    "walks": lambda figures: 0.5 < figures["Spread of the last frames over that of real ones"] < 2,
    "edges": lambda figures: (
        figures["Smoothness of the filters"] > figures["Smoothness of random ones"] + 0.2
    ),
    "inpainting": lambda figures: figures["RMSE of the RBM"] < 0.85 * figures["RMSE of the mean image"],
    "own_torch_model": lambda figures: figures["Accuracy with pretraining"] > 0.7,
    "own_sampler": lambda figures: (
        figures["Test nats of the RBM"] < figures["Test nats of independent pixels"] - 3
    ),
    "ising": lambda figures: figures["Nats of the RBM"] < figures["Nats of a perfect model"] + 0.6,
    "two_genres": lambda figures: figures["Its chance"] > 3 * figures["Best chance in the other genre"],
    "recommend": lambda figures: (
        figures["Test RMSE"] < 0.8 * figures["Test RMSE of user and item biases"]
        and figures["Test nDCG"] > 2 * figures["Test nDCG of the most popular films"]
    ),
}


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_example(path, tmp_path, monkeypatch, capsys, own_names):
    out = tmp_path / "out"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(path), "--quick", "--out", str(out)])
    with torch.random.fork_rng([]):
        runpy.run_path(str(path), run_name="__main__")
    assert any(file.is_file() for file in out.rglob("*"))
    printed = re.findall(r"^(.+): ([\d.]+)$", capsys.readouterr().out, re.MULTILINE)
    assert EXPECTED[path.stem]({name: float(value) for name, value in printed})
