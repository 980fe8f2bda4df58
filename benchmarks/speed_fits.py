"""Whole fits: to a given likelihood, on tables against an MLP, and on cores that others want too."""

import math
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from sklearn.datasets import load_digits, make_classification
from sklearn.model_selection import GridSearchCV
from speed_peers import Rbms, ScikitLearn, Training

import dbn

Table = Iterator[list[str]]
TARGET_NATS = -90
PEER_RATES = {ScikitLearn(): 0.03, Rbms(): 0.5}
"""The peers that have persistent chains. rbms scales its gradient to length 1, so its rate is larger."""


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def medians(works: list[Callable[[], object]], repeats: int) -> list[float]:
    """The seconds of each, as they take turns."""
    rounds = [[*map(seconds, works)] for _ in range(repeats)]
    return [*map(statistics.median, zip(*rounds, strict=True))]


def to_likelihood(material: Any, repeats: int) -> Table:
    """We take the fewest epochs that reach the target. Each peer then gets ten times that time."""
    pixels = torch.bernoulli(material.grey, generator=torch.Generator().manual_seed(0))
    held_out, rows = pixels.tensor_split([len(pixels) // 10])
    effort = {"temperatures": 10 if material.quick else 5000, "reverse_rows": 0}

    def score(rbm: dbn.RBM) -> float:
        return dbn.log_likelihood(rbm, held_out, generator=torch.Generator().manual_seed(0), **effort).value

    def cells(name: str, epochs: int, spent: float, nats: float) -> list[str]:
        return [name, str(epochs), f"{spent:.1f}", f"{nats:.1f}".replace("-", "−")]

    yield ["Contender", "Epochs", "Seconds", "Held-out log-likelihood"]
    settings = {"method": "pcd", "gibbs_steps": 2, "learning_rate": 0.01, "momentum": 0, "weight_decay": 4e-5}
    dbn.fit(dbn.RBM(784, 500), rows[:500], epochs=1, **settings)
    for epochs in [1] if material.quick else [6, 8, 10, 15, 20]:
        rbm = dbn.RBM(784, 500, generator=torch.Generator().manual_seed(0))
        ours = seconds(partial(dbn.fit, rbm, rows, epochs=epochs, **settings))
        if (nats := score(rbm)) >= TARGET_NATS:
            break
    yield cells("dbn", epochs, ours, nats)
    for peer, rate in PEER_RATES.items():
        if not find_spec(peer.module.partition(".")[0]):
            continue
        fit, updates = peer.train(Training(rows, (500,), 100, peer_rate=rate)), len(rows) // 100
        epochs = 1 if material.quick else math.ceil(10 * ours / seconds(partial(fit, updates)))
        start = time.perf_counter()
        learned, spent = fit(epochs * updates), time.perf_counter() - start
        rbm = dbn.RBM.from_parameters(*(values.float().contiguous() for values in learned))
        yield cells(peer.name, epochs, spent, score(rbm))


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
    "likelihood": (f"The time to {TARGET_NATS} nats on sampled MNIST, 784 × 500:", to_likelihood),
    "mlp": ("A default fit, against scikit-learn's scaled MLP:", against_mlp),
    "busy": ("Beside as many busy processes as threads:", on_busy_cores),
    "search": ("Eight fits of a classifier on the digits, under GridSearchCV:", in_a_search),
}
