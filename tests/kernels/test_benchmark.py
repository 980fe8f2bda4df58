"""The speed benchmark runs, and what it times is the work that it names. No test looks at the times."""

import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
import torch
from enumeration import binary_states

from dbn.training.loop import Loop

FOLDER = Path(__file__).parents[2] / "benchmarks"


def test_the_benchmark_prints_each_chosen_case_with_the_ratio_of_its_times():
    options = ["--quick", "--threads", "1", "--only", "ais", "--only", "stack"]
    said = subprocess.check_output([sys.executable, FOLDER / "speed.py", *options], encoding="utf-8")
    header, *rows = (line.strip("| ").split(" | ") for line in said.splitlines() if line.startswith("| "))
    assert [row[0] for row in rows] == ["AIS temperature", "CD-1, 784-500-500-2000, grey"]
    for row in rows:
        ours, plain = (float(row[header.index(name)].split()[0]) for name in ("dbn", "plain torch"))
        assert float(row[-1].rstrip("×")) == pytest.approx(plain / ours, rel=0.02, abs=0.06)


@pytest.mark.parametrize(("method", "steps"), [("pcd", 1), ("cd", 10)])
def test_a_timed_fit_makes_the_updates_that_it_is_divided_by(method, steps, monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    peers, advance, seen = import_module("speed_peers"), Loop._advance, []

    def counted(self, order, rows, *rest):
        made = advance(self, order, rows, *rest)
        seen.extend([(self.objective.name, self.objective.gibbs_steps, rows)] * made)
        return made

    monkeypatch.setattr(Loop, "_advance", counted)
    rows = binary_states(8)[:200].to(torch.float32)
    peers.OURS.train(peers.Training(rows, (5,), 10, method, steps))(60)
    assert seen == [(method, steps, 10)] * 60
