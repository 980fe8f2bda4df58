import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
import torch

from dbn import kernels
from dbn.errors import DBNError
from dbn.kernels import Outer, Rule, WeightMatrix, reference
from dbn.kernels.compiled.matrices import updates
from dbn.kernels.compiled.primitives.draws import philox
from dbn.kernels.compiled.primitives.vector import floats_at, store
from dbn.kernels.compiled.sweeps import chains


@numba.njit
def write_philox(address, key, first, second, third, fourth):
    store(floats_at(address), 0, philox(key, first, second, third, fourth))


@pytest.mark.parametrize("lane", [0, 5, 15])
@pytest.mark.parametrize(
    ("counter", "key", "answer"),
    [
        ("0 0 0 0", "0 0", "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
        ("ffffffff " * 4, "ffffffff " * 2, "408f276d 41c83b0e a20bc7c6 6d5451fd"),
        ("243f6a88 85a308d3 13198a2e 03707344", "a4093822 299f31d0", "d16cfe09 94fdcceb 5001e420 24126ea1"),
    ],
)
def test_philox_gives_the_published_answers(counter, key, answer, lane):
    counter, key, answer = ([int(word, 16) for word in text.split()] for text in (counter, key, answer))
    words = np.zeros((2, 16, 2), np.uint32)
    write_philox(
        words.ctypes.data, np.array(key, np.uint32).view(np.int64)[0], counter[0] - lane, *counter[1:]
    )
    assert words[:, lane].flatten().tolist() == answer


def run_everything(seed):
    """Odd seeds round, where the CPU can."""
    generator = torch.Generator().manual_seed(seed)
    matrix = WeightMatrix(torch.randn(330, 200, generator=generator) / 4)
    if seed % 2:
        matrix.allow_rounding()
    biases = torch.randn(330, generator=generator), torch.randn(200, generator=generator)
    # Near this density some bundles of chains are listed and some are not.
    start = kernels.bernoulli(torch.full((150, 200), -0.4), generator)
    lower, upper, mean = kernels.gibbs(matrix, *biases, start, 20, generator, groups=((60, 10),))
    ungrouped = kernels.gibbs(matrix, *biases, start, 3, generator)
    betas = torch.linspace(0, 1, 20, dtype=torch.float64)
    annealed = kernels.anneal(matrix, *biases, biases[0] / 2, lower, betas, generator)
    moments, rule = (torch.zeros(330, 200), torch.zeros(330, 200)), Rule(True, 0.01, 0.9, 0.01, 1)
    shifts = matrix.ascend([Outer(lower, mean, 0.1)], moments, rule, biases)
    kernels.ascend(mean, upper, (torch.zeros_like(mean), torch.zeros_like(mean)), rule)
    return [
        start,
        lower,
        upper,
        mean,
        *ungrouped,
        *annealed,
        *shifts,
        *moments,
        matrix.weight,
        matrix.up(lower, biases[1]),
    ]


@pytest.mark.parametrize("seed", [0, 1])
def test_results_do_not_depend_on_the_thread_count(set_threads, seed):
    set_threads(1)
    expected = run_everything(seed)
    for threads in (2, 3, 7):
        set_threads(threads)
        assert all(map(torch.equal, run_everything(seed), expected))
        assert torch.get_num_threads() == threads


def test_python_threads_do_not_disturb_each_other(set_threads):
    set_threads(2)
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(run_everything, range(6)))
    for seed, result in enumerate(results):
        assert all(map(torch.equal, result, run_everything(seed)))


@pytest.mark.parametrize("seed", [0, 1])
def test_kernels_stay_inside_their_scratch_memory(monkeypatch, set_threads, seed):
    set_threads(2)
    expected, buffers = run_everything(seed), []

    def fenced(floats):
        buffers.append(torch.full((floats + 8192,), torch.nan))
        return buffers[-1][4096:-4096]

    for module in ("sweeps.chains", "sweeps.narrow", "matrices.products", "matrices.updates"):
        monkeypatch.setattr(f"dbn.kernels.compiled.{module}.scratch", fenced)
    assert all(map(torch.equal, run_everything(seed), expected))
    assert buffers
    assert all(buffer[:4096].isnan().all() and buffer[-4096:].isnan().all() for buffer in buffers)


def test_long_runs_go_on_across_launches(monkeypatch, generator):
    monkeypatch.setattr(chains, "_LAUNCH_WORK", 1)
    # Lower unit i copies upper unit i, and turns on upper unit i + 1: the front moves one unit a sweep.
    weight = 200 * torch.eye(50) + 200 * torch.diag(torch.ones(49), 1)
    start = torch.eye(50)[:1]
    lower, upper, _ = kernels.gibbs(
        WeightMatrix(weight), torch.full((50,), -100.0), torch.full((50,), -100.0), start, 40, generator
    )
    assert (lower.sum(), upper.sum()) == (40, 41)

    zero, bias, betas = (
        torch.zeros(1),
        torch.tensor([3.0]),
        torch.linspace(0, 1, 41, dtype=torch.float64) ** 2,
    )
    _, log_weights = kernels.anneal(
        WeightMatrix(torch.zeros(1, 1)), zero, bias, zero, zero[None], betas, generator
    )
    assert log_weights.item() == pytest.approx(np.log((1 + np.exp(3)) / 2))


def test_the_path_follows_the_choice_and_the_dtype(monkeypatch):
    def is_torch(field):
        draws = [module.bernoulli(field, torch.Generator().manual_seed(0)) for module in (kernels, reference)]
        return torch.equal(*draws)

    assert not is_torch(torch.zeros(200))
    assert is_torch(torch.zeros(200, dtype=torch.float64))
    monkeypatch.setenv("DBN_KERNELS", "torch")
    assert is_torch(torch.zeros(200))
    with kernels.use("auto"):
        assert not is_torch(torch.zeros(200))
    monkeypatch.setenv("DBN_KERNELS", "fast")
    with pytest.raises(DBNError, match="DBN_KERNELS"):
        is_torch(torch.zeros(200))


def test_the_torch_path_never_reads_a_value_on_the_host():
    matrix = WeightMatrix(torch.empty(6, 4, device="meta"))
    lower, upper = torch.empty(8, 6, device="meta"), torch.empty(8, 4, device="meta")
    assert kernels.gibbs(matrix, lower[0], upper[0], upper, 2, None, groups=((1, 3),))[0].is_meta
    assert kernels.anneal(matrix, lower[0], upper[0], lower[0], lower, torch.tensor([0.0, 1.0]), None)[
        1
    ].is_meta
    moments = torch.empty_like(matrix.weight), torch.empty_like(matrix.weight)
    rule = Rule(True, 0.1, 0.9, 0.1, 1)
    assert matrix.ascend([Outer(lower, upper, 1.0)], moments, rule, (lower[0], upper[0]))[0].is_meta


def test_a_kernel_compiles_when_no_cache_can_be_written(monkeypatch):
    def refuse(self):
        raise RuntimeError("cannot cache function: no locator available")

    monkeypatch.setattr("numba.core.ccallback.CFunc.enable_caching", refuse)
    monkeypatch.setattr(updates._flat_kernel, "_run", None)
    parameter = torch.zeros(3)
    kernels.ascend(parameter, torch.ones(3), (torch.zeros(3),), Rule(False, 0.5, 0, 0, 1))
    assert parameter.tolist() == [0.5] * 3


FORK = """
import os, signal, sys, torch
from dbn import kernels
assert "numba" not in sys.modules
torch.set_num_threads(2)
field = torch.zeros(100_000)
draw = lambda: kernels.bernoulli(field, torch.Generator().manual_seed(0)).numpy().tobytes()
expected = draw()
if os.fork() == 0:
    signal.alarm(20)
    os._exit(draw() != expected)
sys.exit(os.wait()[1] != 0)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_numba_loads_late_and_a_forked_child_can_draw():
    assert subprocess.run([sys.executable, "-c", FORK], timeout=120).returncode == 0
