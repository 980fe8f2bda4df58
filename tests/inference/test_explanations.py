import math

import pytest
import torch
from enumeration import SMALL_MODELS, binary_states, table_of

from dbn.errors import DBNError
from dbn.inference import explanations, inputs
from dbn.inference.explanations import active_units, associations, unit_preferences
from dbn.models import RBM


def detectors():
    """Unit 0 is on with input 2, and unit 1 when input 0 is off."""
    return RBM.from_parameters([[0.0, -8], [0, 0], [8, 0]], torch.zeros(3), [-4, 4])


def test_active_units_are_those_that_a_row_switches_on():
    result = active_units(detectors(), [[1, 0, 1], [0, 1, 0]], top=1)
    assert result.units.tolist() == [[0], [1]]
    assert (result.activities > 0.98).all()
    with pytest.raises(DBNError, match="`top`"):
        active_units(detectors(), [[1, 0, 1]], top=0)


def test_preferences_name_each_units_input_and_rows(monkeypatch):
    monkeypatch.setattr(inputs, "CHUNK_VALUES", 9)
    rows = binary_states(3)
    result = unit_preferences(detectors(), rows, top=4)
    assert result.inputs[:, 0].tolist() == [2, 0]
    assert result.correlations[:, 0].tolist() == pytest.approx([1, -1])
    assert (rows[result.rows[0], 2] == 1).all()
    assert sorted(result.rows[1].tolist()) == [0, 1, 2, 3]


@pytest.mark.parametrize("name", ["mixed rbm", "dbn", "dbm"])
def test_associations_are_the_models_correlations(name, generator, monkeypatch):
    monkeypatch.setattr(explanations, "_ASSOCIATION_PRODUCTS", 4e9)
    model = SMALL_MODELS[name](generator)
    table, result = table_of(model), associations(model, generator=generator)
    covariance = table.states.T.cov(aweights=table.mass, correction=0)
    expected = covariance / covariance.diag().outer(covariance.diag()).sqrt()
    torch.testing.assert_close(result.correlations, expected, atol=5 / math.sqrt(result.samples), rtol=0)


def test_associations_of_wide_data_are_capped(generator, monkeypatch):
    monkeypatch.setattr(explanations, "_ASSOCIATION_PRODUCTS", 1)
    rbm = RBM(300, 2, generator=generator)
    rbm.visible_bias.data[:100] = -30
    result = associations(rbm, generator=generator)
    assert result.columns.tolist() == list(range(100, 300))
    assert result.correlations.shape == (200, 200)
