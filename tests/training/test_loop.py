import math

import pytest
import torch
from torch import nn

from dbn import RBM, DBNError
from dbn.data import Rows
from dbn.data.batches import Examples, TrainingData
from dbn.training.callbacks import Monitor
from dbn.training.generative.greedy import PretrainSettings, pretrain
from dbn.training.loop import train
from dbn.training.objective import Objective
from dbn.training.plan import LoopSettings, Plan, scheduled
from dbn.training.session import Session

NUMBERED = Examples(Rows.of(torch.arange(23.0)[:, None]))


class Counter(Objective):
    """Notes what the loop hands it, and counts the updates in its one parameter."""

    def __init__(self):
        super().__init__(nn.ParameterDict({"count": torch.zeros(1)}))
        self.batches, self.rates = [], []

    def step(self, batch, optimizer, generator):
        self.batches.append(batch.values[:, 0].tolist())
        self.rates.append(optimizer.weight_rule.rate)
        self.model["count"].add_(1)


def test_each_epoch_shows_every_row_once_in_a_new_order():
    counter = Counter()
    train("phase", counter, NUMBERED, Plan(epochs=2, batch_size=10, learning_rate=1), Session())
    first, second = ([row for batch in counter.batches[k : k + 3] for row in batch] for k in (0, 3))
    assert sorted(first) == sorted(second) == list(range(23)) and first not in (second, sorted(first))
    assert [len(batch) for batch in counter.batches] == [8, 8, 7] * 2


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        ("constant", [2, 2, 2, 2]),
        ("linear", [2, 1.5, 1, 0.5]),
        ("cosine", [2, 1 + 0.5**0.5, 1, 1 - 0.5**0.5]),
    ],
)
def test_the_rate_follows_its_schedule(schedule, rates):
    counter = Counter()
    train("phase", counter, NUMBERED, Plan(4, 23, learning_rate=2, schedule=schedule), Session())
    assert counter.rates == pytest.approx(rates)


def test_a_list_of_steps_shares_the_training_equally():
    assert [scheduled([3, 6, 10], k / 6) for k in range(6)] == [3, 3, 6, 6, 10, 10]


def test_automatic_epochs_grow_as_the_data_shrinks():
    sets = [Examples(Rows(count, 1, None)) for count in (5, 2000, 10**6)]
    plans = [LoopSettings().plan(examples, updates=3000, adam_rate=1, momentum_rate=1) for examples in sets]
    assert [(plan.epochs, plan.batch_size) for plan in plans] == [(500, 5), (150, 100), (10, 100)]


def test_patience_stops_early_and_keeps_the_best_epoch():
    counter = Counter()
    monitor = Monitor(
        lambda: {"loss": abs(counter.model["count"].item() - 4)}, "loss", higher_is_better=False
    )
    records = train("phase", counter, NUMBERED, Plan(50, 23, 1, patience=3), Session(), monitor)
    assert records[-1]["epoch"] == 7 and counter.model["count"].item() == 4


def test_divergence_stops_the_loop():
    counter = Counter()
    counter.model["count"].data.fill_(math.nan)
    with pytest.raises(DBNError, match=r"diverged in epoch 1.*learning_rate"):
        train("phase", counter, NUMBERED, Plan(5, 23, 1), Session())


def test_validation_likelihood_can_stop_pretraining(generator):
    train_rows, valid_rows = (
        Examples(Rows.of(torch.rand(n, 12, generator=generator).round())) for n in (20, 200)
    )
    session = Session()
    settings = PretrainSettings(epochs=500, patience=5, track="likelihood", learning_rate=0.1, weight_decay=0)
    pretrain([RBM(12, 8, generator=generator)], TrainingData(train_rows, valid_rows), settings, session)
    curve = [record["valid_likelihood"] for record in session.history]
    assert len(curve) < 100 and curve.index(max(curve)) == len(curve) - 6


def test_upper_layers_train_without_holding_all_activations(monkeypatch, generator):
    data, largest = torch.rand(300, 6, generator=generator).round(), []

    def stack(take):
        rbms = [RBM(6, 5, generator=generator.manual_seed(1)), RBM(5, 4, generator=generator)]
        settings = PretrainSettings(epochs=2, batch_size=20, layers=[{}, {"epochs": 3}])
        pretrain(rbms, TrainingData(Examples(Rows(300, 6, take))), settings, Session(curve_points=0))
        return rbms[1].weight

    cached = stack(lambda indices: data[indices])
    monkeypatch.setattr("dbn.data.rows._CACHE_VALUES", 0)
    monkeypatch.setattr("dbn.training.loop._GROUP_VALUES", 1)
    streamed = stack(lambda indices: largest.append(len(indices)) or data[indices])
    assert largest.count(20) >= (2 + 3) * 15
    assert torch.allclose(cached, streamed, atol=1e-4)
