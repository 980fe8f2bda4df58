import json
import math

import pytest
import torch
from enumeration import REAL_MODELS, SMALL_MODELS, random_rbm, table_of, two_modes

from dbn.inference.checks import diagnostics
from dbn.inference.checks.diagnostics import diagnose
from dbn.inference.checks.health import unit_health
from dbn.inference.checks.mixing import autocorrelation_time
from dbn.inference.checks.moments import correlations
from dbn.models import RBM
from dbn.units import Bernoulli
from dbn.units.relu import Relu

MODELS = SMALL_MODELS | REAL_MODELS


@pytest.fixture(autouse=True)
def least_effort(monkeypatch):
    monkeypatch.setattr(diagnostics, "_PRODUCTS", 1)


@pytest.mark.parametrize("name", ["rbm", "labelled rbm", "dbn", "mixed labelled dbm", "gaussian rbm"])
def test_the_true_model_draws_no_warning(name, generator):
    model = MODELS[name](generator)
    table = table_of(model)
    train, valid = table.draw(500, generator), table.draw(200, generator)
    train[::7, 0] = valid[::7, 0] = math.nan
    result = diagnose(model, train, valid, generator)
    assert result.warnings == []
    assert result.mixes
    assert abs(result.free_energy_gap) < 4 * result.free_energy_gap_stderr
    error = torch.tensor(result.model_means) - table.mean
    assert (error.abs() < 0.45 * valid[1::7].std(0) + 0.05).all()
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["swap_rates"] == result.swap_rates


def test_stuck_chains_are_named(generator, kernel_path):
    rbm = two_modes()
    result = diagnose(rbm, table_of(rbm).draw(300, generator), None, generator)
    assert not result.mixes
    assert any("`temperatures" in warning for warning in result.warnings)
    assert "free_energy_gap" not in result.to_dict()


def test_overfitting_is_named(generator):
    train, valid = (torch.rand(2, 30, 40, generator=generator) < 0.5).float()
    weight = 2 * (2 * train.T - 1)
    memory = RBM.from_parameters(weight, torch.zeros(40), 10 - (train * weight.T).sum(1))
    result = diagnose(memory, train, valid, generator)
    assert result.free_energy_gap == pytest.approx(10, abs=3)
    assert any("overfits" in warning and "`epochs`" in warning for warning in result.warnings)


def test_samples_unlike_the_data_are_named(generator):
    rbm = random_rbm(10, 4, generator, 0.3)
    rbm.visible_bias.data += 3
    result = diagnose(rbm, (torch.rand(300, 10, generator=generator) < 0.2).float(), None, generator)
    assert ["unlike the data" in warning for warning in result.warnings] == [True]


def test_one_row_one_column_and_an_empty_column_work(generator):
    assert diagnose(RBM(1, 1), torch.ones(1, 1), torch.ones(1, 1), generator).data_correlations == []
    result = diagnose(RBM(2, 1), torch.tensor([[1, math.nan], [0, math.nan]]), None, generator)
    assert "NaN" not in json.dumps(result.to_dict())


def test_unit_health_counts_each_kind(generator):
    live = torch.rand(100, 3, generator=generator)
    flat = torch.tensor([0.0, 0.001, 1.0, 0.4]).expand(100, -1)
    health = unit_health(torch.cat([live, flat, live[:, :1], 1 - live[:, :2]], 1), Bernoulli(10))
    assert (health.dead, health.saturated, health.constant, health.duplicate) == (2, 1, 1, 3)
    assert health.warning(1) is None
    assert "`learning_rate`" in unit_health(flat, Bernoulli(4)).warning(1)
    assert unit_health(flat, Relu(4)).saturated == 0
    copies = unit_health(live[:, :1].expand(-1, 8), Bernoulli(8))
    assert "duplicate" in copies.warning(2)
    assert copies.warning(2, inputs=1) is None


@pytest.mark.parametrize("memory", [0, 0.8, 0.99])
def test_autocorrelation_time_of_an_autoregression(memory, generator):
    traces = torch.randn(100, 1000, generator=generator)
    for step in range(1, 100):
        traces[step] = memory * traces[step - 1] + math.sqrt(1 - memory**2) * traces[step]
    assert autocorrelation_time(traces) == pytest.approx((1 + memory) / (1 - memory), rel=0.2)


def test_gaps_do_not_weaken_correlations(generator):
    rows = torch.randn(4000, 1, generator=generator) + 0.5 * torch.randn(4000, 2, generator=generator)
    rows[torch.rand(4000, 2, generator=generator) < 0.4] = math.nan
    assert correlations(rows)[0, 1].item() == pytest.approx(0.8, abs=0.04)
