import math

import numpy as np
import pandas as pd
import pytest
import torch
from enumeration import (
    REAL_MODELS,
    SMALL_MODELS,
    Table,
    assert_follows,
    binary_states,
    random_rbm,
    rbm_table,
)

from dbn.errors import DBNError
from dbn.models import RBM
from dbn.samplers.annealing import AnnealingPath

DISCRETE = {name: build for name, build in SMALL_MODELS.items() if "rbm" in name and "label" not in name}
DISCRETE["word counts"] = lambda g: random_rbm(3, 2, g, 0.5, visible={"units": "multinomial", "trials": 4})
ALL = DISCRETE | {name: build for name, build in REAL_MODELS.items() if "rbm" in name}


def test_energy_and_conditionals_follow_the_definition(generator):
    rbm = random_rbm(4, 3, generator).double().requires_grad_(False)
    v, h = binary_states(4), binary_states(3)
    energy = -(v @ rbm.weight @ h.T + (v @ rbm.visible_bias)[:, None] + h @ rbm.hidden_bias)
    torch.testing.assert_close(rbm.energy(v.repeat_interleave(8, 0), h.repeat(16, 1)), energy.flatten())
    torch.testing.assert_close(rbm.hidden_mean(v), (-energy).softmax(1) @ h)
    torch.testing.assert_close(rbm.visible_mean(h), (-energy).softmax(0).T @ v)


@pytest.mark.parametrize("name", DISCRETE)
def test_free_energy_gives_the_enumerated_probabilities(name, generator):
    rbm = DISCRETE[name](generator).double()
    table = rbm_table(rbm)
    torch.testing.assert_close(-rbm.free_energy(table.states) - table.log_partition, table.log_mass)


def test_gaussian_density_integrates_to_one_in_the_datas_units(generator):
    rbm = random_rbm(2, 3, generator, 0.8, visible="gaussian").double().requires_grad_(False)
    table, axis = rbm_table(rbm), torch.linspace(-40, 40, 401, dtype=torch.float64)
    grid = torch.cartesian_prod(axis, axis)
    mass = (-rbm.free_energy(grid) - table.log_partition).exp() * 0.2**2
    assert mass.sum().item() == pytest.approx(1, abs=1e-6)
    torch.testing.assert_close(mass @ grid, table.mean, atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", ALL)
def test_chains_started_at_the_exact_distribution_do_not_drift(name, generator, kernel_path):
    rbm = ALL[name](generator)
    table = rbm_table(rbm)
    assert_follows(rbm.gibbs(table.draw(4000, generator), steps=5, generator=generator), table)


def test_chains_are_independent_of_each_other_and_of_earlier_calls(generator, kernel_path):
    rbm = random_rbm(2, 2, generator, 0.7)
    table = rbm_table(rbm)
    pairs = Table(binary_states(4), (table.log_mass[:, None] + table.log_mass).flatten(), 0)
    first, second = (rbm.gibbs(torch.zeros(6000, 2), steps=15, generator=generator) for _ in range(2))
    assert_follows(first.view(3000, 4), pairs)
    assert_follows(torch.cat([first, second], 1), pairs)


@pytest.mark.parametrize("name", ["rbm", "mixed rbm", "gaussian rbm", "mixed real rbm", "word counts"])
def test_annealing_weights_average_to_the_ratio_of_partitions(name, generator, kernel_path):
    rbm = ALL[name](generator)
    table = rbm_table(rbm)
    rbm.visible.remember(table.draw(500, generator).float())
    path = AnnealingPath(rbm.undirected())
    betas = torch.linspace(0, 1, 10, dtype=torch.float64)
    log_weights = path.run(path.draw_base(4000, generator), betas, generator)[1]
    ratios = (log_weights + path.base_log_partition() - table.log_partition).exp()
    assert log_weights.dtype == torch.float64
    assert abs(ratios.mean() - 1) < 4 * ratios.std() / math.sqrt(4000)


def test_huge_weights_stay_finite(generator, kernel_path):
    rbm = random_rbm(4, 3, generator, 1e4)
    states = binary_states(4)
    assert rbm.free_energy(states).isfinite().all()
    assert rbm.visible.units.is_state(rbm.gibbs(states, steps=3, generator=generator)).all()


def test_a_fresh_model_starts_near_the_datas_means(generator):
    rbm = RBM(2, 4, visible=[{"units": "bernoulli", "size": 1}, {"units": "gaussian", "size": 1}])
    flags = (torch.rand(500, generator=generator) < 0.1).float()
    rows = torch.stack([flags, 1000 + 50 * torch.randn(500, generator=generator)], 1)
    rbm.start_from(rows)
    assert ((rbm_table(rbm).mean - rows.mean(0)).abs() < 0.05 * rows.std(0)).all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_constant_column_keeps_scale_one(dtype):
    rbm = RBM(3, 2, visible="gaussian").to(dtype)
    rbm.start_from(torch.tensor([[0.1, 37.3, 1e-3]], dtype=dtype).repeat(569, 1))
    assert rbm.visible.log_scale.tolist() == [0, 0, 0]


def test_from_parameters_keeps_the_dtype_and_copies():
    weight = np.ones((2, 3))
    rbm = RBM.from_parameters(weight, np.zeros(2), np.zeros(3))
    weight[:] = 0
    assert rbm.weight.dtype == torch.float64
    assert (rbm.weight == 1).all()


def test_rows_may_be_lists_frames_or_array_views(generator):
    rbm, rows = random_rbm(3, 2, generator), np.array([[0.0, 1, 1], [1, 0, 0]])
    expected = rbm.free_energy(torch.tensor(rows))
    frozen = rows.copy()
    frozen.flags.writeable = False
    for given in (rows.tolist(), pd.DataFrame(rows), rows[::-1].copy()[::-1], rows.astype(bool), frozen):
        assert torch.equal(rbm.free_energy(given), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: RBM(3, 2).free_energy(torch.zeros(3)), r"shape \(rows, 3\)"),
        (lambda: RBM(3, 2).free_energy([["a", "b", "c"]]), "numbers"),
        (lambda: RBM(3, 2).free_energy([[1, 0, 1], [1]]), "numbers"),
        (lambda: RBM(3, 2).gibbs(torch.zeros(1, 3), steps=-1), "steps"),
        (lambda: RBM(3, 2, hidden="multinomial"), "cannot be hidden"),
        (lambda: RBM(10**6, 10**6), "limit"),
        (lambda: RBM.from_parameters(torch.ones(3, 2), torch.ones(2), torch.ones(3)), "Expected weight"),
        (lambda: RBM.from_parameters([[math.nan]], [0], [0]), "NaN"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(DBNError, match=message):
        call()


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda rbm: rbm.gibbs(torch.full((2, 3), math.nan)), "NaN"),
        (lambda rbm: rbm.gibbs(torch.full((2, 3), 255)), "Column 0 ranges"),
        (lambda rbm: rbm.gibbs(torch.ones(2, 3), steps=1.5), "whole number"),
        (lambda rbm: rbm.gibbs(torch.ones(2, 3), generator=0), "torch.Generator"),
        (lambda rbm: rbm.energy(torch.ones(2, 3), torch.ones(5, 2)), "5 hidden"),
    ],
)
def test_a_misuse_gets_a_message(misuse, message):
    with pytest.raises(DBNError, match=message):
        misuse(RBM(3, 2))
