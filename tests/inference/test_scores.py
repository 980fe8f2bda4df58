import math

import pytest
import torch
from enumeration import REAL_MODELS, SMALL_MODELS, random_rbm, table_of

from dbn.inference import inputs
from dbn.inference.density.scores import row_scores

MODELS = SMALL_MODELS | REAL_MODELS


@pytest.mark.parametrize("name", ["rbm", "mixed rbm", "labelled rbm"])
def test_an_rbms_scores_are_exact_even_with_gaps(name, generator):
    model = MODELS[name](generator)
    table = table_of(model)
    rows = table.draw(20, generator)
    rows[::2, 0] = math.nan
    torch.testing.assert_close(row_scores(model, rows), table.log_probability(rows) + table.log_partition)


@pytest.mark.parametrize("name", ["dbn", "deep labelled dbn", "mixed dbn", "dbm", "deep dbm"])
def test_bounds_rank_rows_as_the_exact_probability_does(name, generator):
    model = MODELS[name](generator)
    table = table_of(model)
    assert torch.stack([row_scores(model, table.states), table.log_mass]).corrcoef()[0, 1] > 0.85


@pytest.mark.parametrize("name", MODELS)
def test_a_score_depends_on_its_row_alone(name, generator, monkeypatch):
    model = MODELS[name](generator)
    rows = table_of(model).draw(24, generator).view(2, 12, -1).mean(0)
    rows[::3, 0] = math.nan
    scores = row_scores(model, rows)
    assert scores.isfinite().all()
    torch.testing.assert_close(row_scores(model, rows.flip(0)).flip(0), scores)
    torch.testing.assert_close(row_scores(model, rows[4:5]), scores[4:5])
    monkeypatch.setattr(inputs, "CHUNK_VALUES", 100)
    torch.testing.assert_close(row_scores(model, rows), scores)


def test_the_length_of_a_document_does_not_pass_for_likelihood(generator):
    rbm = random_rbm(2, 40, generator, 0.02, visible="multinomial")
    rbm.visible_bias.data += 5

    def total(length):
        return row_scores(rbm, [[k, length - k] for k in range(length + 1)]).logsumexp(0).item()

    assert total(30) == pytest.approx(total(2), abs=0.1)
