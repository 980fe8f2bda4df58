import json
import math
from dataclasses import dataclass, field

import pytest
import torch
from enumeration import REAL_MODELS, SMALL_MODELS, binary_states, random_rbm, table_of, two_modes

from dbn.errors import DBNError, DBNWarning
from dbn.inference.density.exact import exact_log_partition
from dbn.inference.density.likelihood import estimate_partition, log_likelihood, log_partition
from dbn.inference.density.settings import LikelihoodSettings
from dbn.models import DBM, RBM
from dbn.ranks import Ranks

MODELS = SMALL_MODELS | REAL_MODELS
MODELS["word counts"] = lambda g: random_rbm(3, 2, g, 0.5, visible={"units": "multinomial", "trials": 4})


@pytest.mark.parametrize("name", [name for name in MODELS if name != "gaussian-relu rbm"])
def test_exact_sum_matches_enumeration(name, generator):
    model = MODELS[name](generator)
    result = log_partition(model)
    assert (result.kind, result.stderr) == ("exact", 0)
    assert float(result) == pytest.approx(table_of(model).log_partition, abs=1e-6)


def test_exact_sum_over_many_chunks(generator):
    rbm = random_rbm(14, 15, generator, 0.5).double().requires_grad_(False)
    states = binary_states(14)
    hidden = (1 + (states @ rbm.weight + rbm.hidden_bias).exp()).log().sum(1)
    assert log_partition(rbm).value == pytest.approx((hidden + states @ rbm.visible_bias).logsumexp(0).item())


@pytest.mark.parametrize("shape", [(5, 3), (3, 5)])
def test_gradient_of_log_z_is_the_model_statistic(shape, generator):
    rbm = random_rbm(*shape, generator).double()
    table = table_of(rbm)
    exact_log_partition(rbm.bipartite()).backward()
    hidden = (table.states @ rbm.weight + rbm.hidden_bias).sigmoid().detach()
    torch.testing.assert_close(rbm.weight.grad, (table.states * table.mass[:, None]).T @ hidden)
    torch.testing.assert_close(rbm.visible_bias.grad, table.mean)


@pytest.mark.parametrize("name", MODELS)
def test_ais_matches_enumeration(name, generator):
    model = MODELS[name](generator)
    result = log_partition(model, method="ais", temperatures=100, generator=generator)
    assert (result.kind, result.method) == ("estimate", "ais")
    assert abs(result.value - table_of(model).log_partition) < 4 * result.stderr < 0.15


@pytest.mark.filterwarnings("ignore::dbn.errors.DBNWarning")
def test_ais_is_accurate_and_its_interval_covers_the_truth(generator, kernel_path):
    errors, stderrs = torch.zeros(50), torch.zeros(50)
    for index in range(50):
        rbm = random_rbm(8, 5, generator, [0.5, 1, 2, 3][index % 4])
        result = log_partition(rbm, method="ais", temperatures=200, generator=generator)
        errors[index], stderrs[index] = result.value - table_of(rbm).log_partition, result.stderr
    assert errors.abs().mean() < 0.05
    assert (errors.abs() <= 1.96 * stderrs).float().mean() >= 0.85
    # Averaging log weights would pull every estimate down.
    assert abs(errors.sum()) < 4 * stderrs.norm()


def test_ais_keeps_its_digits_when_log_z_is_large(generator, kernel_path):
    rbm = random_rbm(6, 4, generator, 0.01)
    rbm.visible_bias.data += 3e4
    rbm.hidden_bias.data += 1e3
    rbm.visible.remember(torch.ones(1, 6))
    result = log_partition(rbm, method="ais", runs=200, temperatures=3000, generator=generator)
    # The parameters' own rounding allows 0.01; a running sum in float32 would be off by about 0.2.
    assert abs(result.value - table_of(rbm).log_partition) < 0.02 + 4 * result.stderr


def test_ais_on_narrow_gaussian_clusters(generator):
    rbm = RBM(2, 2, visible="gaussian")
    rbm.weight.data, rbm.hidden_bias.data = 25 * torch.eye(2), torch.tensor([-312.0, -313.0])
    corners = 25 * binary_states(2).float().repeat(25, 1)
    rbm.visible.remember(corners)
    result = log_partition(rbm, method="ais", temperatures=500, generator=generator)
    expected = math.log(2 * math.pi * (1 + math.exp(0.5)) * (1 + math.exp(-0.5)))
    assert abs(result.value - expected) < 4 * result.stderr < 0.4


def test_a_poor_estimate_says_so(generator):
    with pytest.warns(DBNWarning, match="AIS runs count.*`temperatures`"):
        result = log_partition(random_rbm(60, 60, generator), temperatures=3, generator=generator)
    assert result.effective_samples < 10
    assert "Doubt" in str(result)
    assert json.loads(json.dumps(result.to_dict()))["doubts"] == list(result.doubts)


def test_reverse_ais_exposes_a_mode_that_ais_misses(generator):
    rbm = two_modes(30, tilt=8)
    rbm.visible.remember(torch.zeros(1, 30))
    with pytest.warns(DBNWarning) as caught:
        result = log_likelihood(rbm, torch.ones(5, 30), method="ais", temperatures=20, generator=generator)
    assert any("reverse AIS" in str(warning.message) for warning in caught)
    assert result.reverse.value < log_likelihood(rbm, torch.ones(5, 30)).value < result.value


def test_a_model_without_a_finite_z_is_refused(generator):
    rbm = random_rbm(3, 3, generator, 5, visible="gaussian", hidden="gaussian")
    with pytest.raises(DBNError, match="no finite log Z"):
        log_partition(rbm, temperatures=300, generator=generator)


@pytest.mark.filterwarnings("ignore::dbn.errors.DBNWarning")
def test_large_models_are_not_summed():
    assert log_partition(RBM(784, 16)).kind == "exact"
    for model in (RBM(2000, 1500), RBM(3, 3, visible="gaussian", hidden="relu"), DBM(40, [40, 5])):
        assert log_partition(model, runs=2, temperatures=2).method == "ais"
        with pytest.raises(DBNError, match="too large to sum exactly"):
            log_partition(model, method="exact")


@pytest.mark.parametrize("bad", [{"method": "bound"}, {"method": "x"}, {"runs": 1}, {"temperatures": 10**9}])
def test_bad_settings_are_refused(bad):
    with pytest.raises(DBNError, match=next(iter(bad))):
        log_partition(RBM(3, 2), **bad)


@dataclass(frozen=True)
class Recording(Ranks):
    """One of two processes, whose partner sends the same values."""

    sent: list = field(default_factory=list)

    def gather(self, own):
        self.sent.append(own)
        return [own, own]


def test_runs_are_shared_among_processes(generator):
    rbm, ranks = random_rbm(5, 3, generator), Recording(0, 2)
    result = estimate_partition(rbm, LikelihoodSettings(method="ais", temperatures=100), generator, ranks)
    assert [len(weights) for weights in ranks.sent] == [50]
    assert result.effective_samples > 50
    assert abs(result.value - table_of(rbm).log_partition) < 6 * result.stderr
