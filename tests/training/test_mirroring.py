import pytest
from enumeration import dbn_table, random_rbm, rbm_table
from planted import LABELLED, balanced, draw_rows

from dbn import DBN, RBM
from dbn.data import Rows
from dbn.data.batches import Examples, TrainingData
from dbn.training.generative.greedy import PretrainSettings, pretrain
from dbn.training.generative.mirroring import can_mirror
from dbn.training.session import Session


def divergence_at_the_start(top_size, propagate, generator):
    """Of a DBN whose top has hardly trained, from its first RBM."""
    first = balanced(random_rbm(5, 4, generator, 3.0))
    rbms = [first, RBM(4, top_size, generator=generator)]
    settings = PretrainSettings(epochs=1, learning_rate=1e-9, propagate=propagate)
    data = TrainingData(Examples(Rows.of(draw_rows(first, 500, generator)), None))
    pretrain(rbms, data, settings, Session(0, curve_points=0), kept=1)
    truth = rbm_table(first)
    return float(truth.mass @ (truth.log_mass - dbn_table(DBN.from_rbms(rbms)).log_mass))


@pytest.mark.parametrize("top_size", [5, 9])
def test_on_samples_a_dbn_starts_with_its_first_rbms_distribution(top_size, generator):
    assert divergence_at_the_start(top_size, "samples", generator) < 1e-5


@pytest.mark.parametrize(("top_size", "propagate"), [(4, "samples"), (9, "means")])
def test_otherwise_the_top_starts_from_random_weights(top_size, propagate, generator):
    assert divergence_at_the_start(top_size, propagate, generator) > 1e-3


def test_only_binary_units_are_mirrored():
    assert can_mirror(RBM(5, 8), RBM(3, 5))
    assert not can_mirror(RBM(5, 8), RBM(3, 5, visible="gaussian"))
    assert not can_mirror(RBM(5, 8, hidden="spin"), RBM(3, 5))
    assert not can_mirror(RBM(8, 8, visible=LABELLED), RBM(3, 5))
