"""Whole fits: to a given likelihood, on tables against an MLP, and on cores that others want too."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from sklearn.datasets import load_digits, make_classification
from sklearn.model_selection import GridSearchCV

import dbn

Table = Iterator[list[str]]


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def medians(works: list[Callable[[], object]], repeats: int) -> list[float]:
    """The seconds of each, as they take turns."""
    rounds = [[*map(seconds, works)] for _ in range(repeats)]
    return [*map(statistics.median, zip(*rounds, strict=True))]


def against_mlp(material: Any, repeats: int) -> Table:
    import tables

    yield ["Table", "Rows", "DBN, s", "MLP, s", "DBN over MLP"]
    totals = {True: np.zeros(2), False: np.zeros(2)}
    for name, (load, has_classes) in [*tables.TABLES.items()][: 1 if material.quick else None]:
        inputs, target = load()
        ours = (dbn.DBNClassifier if has_classes else dbn.DBNRegressor)(random_state=0)
        fits = [partial(model.fit, inputs, target) for model in (ours, tables.rivals(has_classes)[0])]
        fits[0]()
        totals[has_classes] += (times := medians(fits, repeats))
        yield [name, f"{len(inputs):,}", *(f"{value:.2f}" for value in (*times, times[0] / times[1]))]
    for name, times in zip(("All classifiers", "All regressors"), totals.values(), strict=True):
        yield [name, "", *(f"{value:.2f}" for value in (*times, times[0] / times[1]))]


@contextmanager
def busy_processes(count: int) -> Iterator[None]:
    spin = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: pass"
    processes = [subprocess.Popen([sys.executable, "-c", spin]) for _ in range(count)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def on_threads(count: int, work: Callable[[], object]) -> None:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    work()
    torch.set_num_threads(before)


def on_busy_cores(material: Any, repeats: int) -> Table:
    threads, images = torch.get_num_threads(), material.half.numpy()
    numbers, labels = make_classification(2000, 20, n_informative=10, random_state=0)
    with_gaps = np.where(np.random.default_rng(0).random(numbers.shape) < 0.05, np.nan, numbers)
    network = {"pretrain_epochs": 1, "finetune_epochs": 1, "finetune": {"dropout": 0.2}}
    fits = {
        "PCD-1, 784 × 500": partial(dbn.DBNTransformer((500,), method="pcd", pretrain_epochs=2).fit, images),
        "784-500-500 classifier with dropout": partial(
            dbn.DBNClassifier((500, 500), **network).fit, images[:15_000], images[:15_000, 406]
        ),
        "Default classifier, 2,000 × 20 with gaps": partial(dbn.DBNClassifier().fit, with_gaps, labels),
        "Default transformer, 2,000 × 20": partial(dbn.DBNTransformer().fit, numbers),
    }
    yield ["Fit", f"{threads} threads, s", "One thread, s", "Ratio"]
    for name, fit in fits.items():
        fit()
        with busy_processes(threads):
            times = medians([partial(on_threads, count, fit) for count in (threads, 1)], repeats)
        yield [name, *(f"{value:.2f}" for value in (*times, times[0] / times[1]))]


def in_a_search(material: Any, repeats: int) -> Table:
    (inputs, labels), threads = load_digits(return_X_y=True), torch.get_num_threads()
    grid = {"hidden_layer_sizes": [(64,), (128,)]}
    alone, shared = (
        partial(GridSearchCV(dbn.DBNClassifier(), grid, cv=4, n_jobs=jobs, refit=False).fit, inputs, labels)
        for jobs in (1, threads)
    )
    first = seconds(shared)
    times = medians([partial(on_threads, 1, alone), shared], repeats)
    yield ["One thread, s", f"`n_jobs={threads}`, s", "With the workers' start, s", "Efficiency"]
    yield [*(f"{value:.2f}" for value in (*times, first)), f"{times[0] / times[1] / threads:.0%}"]


TABLES: dict[str, tuple[str, Callable[[Any, int], Table]]] = {
    "mlp": ("A default fit, against scikit-learn's scaled MLP:", against_mlp),
    "busy": ("Beside as many busy processes as threads:", on_busy_cores),
    "search": ("Eight fits of a classifier on the digits, under GridSearchCV:", in_a_search),
}
