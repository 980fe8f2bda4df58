import numpy as np
import pytest
import torch
from enumeration import random_rbm
from planted import SUITS, draw_rows, heavier_mode, learned, recovery

import dbn
from dbn.data import Rows
from dbn.data.batches import Examples, TrainingData
from dbn.training.generative.greedy import PretrainSettings, pretrain
from dbn.training.session import Session


@pytest.mark.parametrize("method", SUITS)
def test_each_learner_recovers_a_planted_model(method):
    ours, independent = recovery(method, rows=4000, epochs=20)
    assert ours < min(0.03, independent / 4)


def test_tempering_weighs_far_modes_where_cd_cannot():
    truth, tempered = heavier_mode("tempering")
    assert tempered == pytest.approx(truth, abs=0.05)
    assert abs(heavier_mode("cd")[1] - truth) > 0.1


def test_a_default_gaussian_rbm_samples_every_cluster():
    centres, random = np.array([[60, 60], [60, 140], [140, 60], [140, 140]]), np.random.default_rng(0)
    rows = centres[random.integers(4, size=1000)] + 5 * random.normal(size=(1000, 2))
    samples = dbn.DBNTransformer().fit(rows).sample(400, steps=300, seed=0)
    shares = (np.linalg.norm(samples[:, None] - centres, axis=2) < 20).mean(0)
    assert shares.min() > 0.1
    assert shares.sum() > 0.85


def test_gaussian_units_learn_raw_data_of_any_scale(generator):
    rows = draw_rows(random_rbm(2, 2, generator, 1.3, visible="gaussian"), 1000, generator)
    stretched = rows * torch.tensor([1e4, 1e-3]) + torch.tensor([1e5, 0])
    plain, raw = (learned(data, "gaussian", 4, method="cd", epochs=20) for data in (rows, stretched))
    expected = dbn.log_likelihood(plain, rows).value - np.log(10)
    assert dbn.log_likelihood(raw, stretched).value == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("hidden", ["bernoulli", "gaussian", "relu", "spin", "categorical"])
@pytest.mark.parametrize("visible", ["bernoulli", "gaussian", "relu", "spin", "multinomial", "binomial"])
def test_every_pairing_of_units_learns(visible, hidden, generator):
    spec = {"units": visible} | ({"trials": 6} if visible in ("multinomial", "binomial") else {})
    rbm = dbn.RBM(4, 2, visible=spec, hidden=hidden, generator=generator)
    sides = torch.rand(600, 1, generator=generator).round() * 2 - 1
    rows = rbm.visible.units.sample(sides * torch.tensor([2.0, 2, -2, -2]), generator)

    def score():
        return dbn.log_likelihood(rbm, rows, temperatures=100, reverse_rows=0, generator=generator).value

    rbm.start_from(rows)
    before = score()
    method = "pcd" if rbm.visible.is_real and rbm.hidden_units.is_real else "cd"
    settings = PretrainSettings(epochs=15, method=method, gibbs_steps=3, learning_rate=0.05)
    pretrain([rbm], TrainingData(Examples(Rows.of(rows))), settings, Session())
    assert score() > before + 0.2


@pytest.mark.parametrize(
    ("visible", "settings", "reason"),
    [
        ("bernoulli", {"method": "score_matching"}, "needs gaussian"),
        ("bernoulli", {"method": "denoising"}, "needs gaussian"),
        ("gaussian", {"method": "pseudo_likelihood"}, "two-valued"),
        ("bernoulli", {"method": "exact"}, "65,536 states"),
        ("bernoulli", {"method": "hybrid"}, "label units"),
        ("multinomial", {"method": "nce"}, "row length"),
        ("bernoulli", {"method": "nce", "sparsity_target": 0.1}, "sparsity_target"),
    ],
)
def test_a_learner_that_does_not_suit_is_refused_with_the_reason(visible, settings, reason):
    with pytest.raises(dbn.DBNError, match=f"Layer 1: .* does not suit.*{reason}"):
        dbn.fit(dbn.RBM(20, 20, visible=visible), torch.ones(5, 20), **settings)
