"""Time sampling and training on a GPU, beside rbms and plain torch. See docs/performance.md.

python benchmarks/gpu.py
"""

import os
import statistics
import sys
import time
import warnings
from unittest.mock import patch

import torch
from speed import Material, installed, print_row
from speed_peers import OURS, PLAIN, Job, Rbms, Training

import dbn

DEVICE = "cuda"
SWITCHES = {"dbn": {}, "dbn, TF32": {"DBN_PRECISION": "tf32"}, "dbn, graphs": {"DBN_CUDA_GRAPHS": "1"}}


def fitting(make_model, task: Training, **settings) -> Job:
    def fit(updates: int) -> None:
        rows, epochs = task.rows_and_epochs(updates)
        dbn.fit(make_model().to(DEVICE), rows, epochs=epochs, batch_size=task.batch, **settings)

    return fit


def jobs(rows: torch.Tensor):
    """Each job's title, its steps, our way of doing it, and a peer's."""
    rbm = dbn.RBM(784, 500).to(DEVICE)
    dbn.fit(rbm, rows, epochs=1)
    yield "Gibbs sweep", 500, OURS.gibbs(rbm, rows[:100]), lambda who: who.gibbs(rbm, rows[:100])
    yield "AIS temperature", 300, OURS.ais(rbm, 100), lambda who: who.ais(rbm, 100)
    for batch, steps, updates in (100, 1, 200), (100, 10, 100), (2000, 10, 50):
        task = Training(rows, (500,), batch, "pcd", steps)
        ours = fitting(lambda: dbn.RBM(784, 500), task, method="pcd", gibbs_steps=steps)
        yield f"PCD-{steps} update, batch {batch}", updates, ours, lambda who, task=task: who.train(task)
    task = Training(rows, (), 100)
    belief = fitting(lambda: dbn.DBN.from_rbms(dbn.stack(784, [500, 500, 2000])), task)
    yield "Up-down update, 500-500-2000", 100, belief, lambda who: None
    yield "DBM update, 500-1000", 100, fitting(lambda: dbn.DBM(784, [500, 1000]), task), lambda who: None


def milliseconds(job: Job | None, steps: int, switches: dict[str, str], rounds: int) -> str:
    """What three times the steps add to the time, so that checks and captures do not count."""

    def seconds(count: int) -> float:
        start = time.perf_counter()
        job(count)
        torch.cuda.synchronize()
        return time.perf_counter() - start

    if job is None:
        return "–"
    with patch.dict(os.environ, switches):
        seconds(10)
        extra = statistics.median(seconds(3 * steps) - seconds(steps) for _ in range(rounds))
    return f"{extra / (2 * steps) * 1e3:.3g}"


def main(rounds: int = 3) -> None:
    warnings.simplefilter("ignore")
    peers = [*installed((Rbms(),)), PLAIN]
    print(f"{torch.cuda.get_device_name()}; torch {torch.__version__}.")
    print(f"Milliseconds a step: the median of {rounds} rounds.\n")
    print_row(["Step", *SWITCHES, *(who.name for who in peers)], is_header=True)
    for title, steps, ours, theirs in jobs(Material(quick=False).binary[:10_000].to(DEVICE)):
        cells = [milliseconds(ours, steps, switches, rounds) for switches in SWITCHES.values()]
        print_row([title, *cells, *(milliseconds(theirs(who), steps, {}, rounds) for who in peers)])


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs a GPU.")
    main()
