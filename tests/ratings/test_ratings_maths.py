import itertools
import math

import numpy as np
import pytest
import torch

from dbn.couplings.sparse import Matrix
from dbn.data.batches import Batch
from dbn.inference.ratings import RatingsEvaluate, evaluate_ratings
from dbn.models.ratings.choices import ChoiceModel
from dbn.models.ratings.rbm import RatingsRBM
from dbn.models.ratings.scale import Scale
from dbn.models.ratings.system import Coded, System
from dbn.training.optimizer import Optimizer
from dbn.training.ratings.biases import ITEM_PRIOR, USER_PRIOR, fit_biases
from dbn.training.ratings.objectives import (
    HiddenChoices,
    RatingsDivergence,
    choice_score,
    contrast,
    draw_candidates,
)

HIDDEN_STATES = torch.tensor(list(itertools.product([-1.0, 1.0], repeat=3)))


def matrix_of(entries, count):
    return Matrix.of(*torch.tensor(entries).T, count)


# Row 1 is empty, and nobody rated column 2.
RATINGS = matrix_of([(2, 1, 0), (0, 0, 2), (0, 3, 1), (2, 3, 2), (2, 4, 1)], 3)


def randomised(model, generator):
    for tensor in model.state_dict().values():
        tensor.normal_(0, 0.4, generator=generator)
    return model


@pytest.fixture
def rbm(generator):
    model = randomised(RatingsRBM((3, 5), 3, torch.zeros(3)), generator)
    model.scores.copy_(torch.tensor([-1.5, 0.2, 1.0]))
    return model


def harmony(rbm, row, levels):
    """Minus the documented energy, for each hidden state."""
    columns = RATINGS.columns[RATINGS.rows == row].tolist()
    total, gain = HIDDEN_STATES @ rbm.hidden_bias, math.sqrt(70 / (len(columns) + 20))
    for column, level in zip(columns, levels, strict=True):
        z, m = rbm.scores[level], rbm.row_bias[row] + rbm.column_bias[column]
        pull = (z - m) * rbm.weight[column] + rbm.presence[column]
        total = total + rbm.level_bias[level] + rbm.slope * z * m + gain * HIDDEN_STATES @ pull
    return total


def batch_of(rbm, rows):
    cases = rbm.cases(RATINGS, torch.tensor(rows))
    return Batch(rbm.scores[cases.matrix.levels], context=cases)


def test_hidden_means_match_enumeration(rbm):
    exact = [harmony(rbm, r, RATINGS.levels[RATINGS.rows == r]).softmax(0) @ HIDDEN_STATES for r in range(3)]
    batch = batch_of(rbm, [0, 1, 2])
    torch.testing.assert_close(rbm.given(batch.context).hidden_mean(batch.values), torch.stack(exact))


@torch.no_grad()
def test_gibbs_reaches_the_enumerated_distribution(rbm, generator):
    states, chains = list(itertools.product(range(3), repeat=2)), 20_000
    exact = torch.stack([harmony(rbm, 0, levels).logsumexp(0) for levels in states]).softmax(0)
    batch = batch_of(rbm, [0] * chains)
    drawn = torch.bucketize(rbm.given(batch.context).gibbs(batch.values, 30, generator), rbm.scores).view(
        -1, 2
    )
    shares = (drawn[:, 0] * 3 + drawn[:, 1]).bincount(minlength=9) / chains
    assert ((shares - exact).abs() < 4.5 * (exact * (1 - exact) / chains).sqrt()).all()


@torch.no_grad()
def test_a_prediction_is_the_mean_under_the_hidden_means(rbm):
    mean = harmony(rbm, 0, [2, 1]).softmax(0) @ HIDDEN_STATES
    pull = rbm.slope * (rbm.row_bias[0] + rbm.column_bias[4]) + math.sqrt(70 / 22) * rbm.weight[4] @ mean
    exact = (rbm.level_bias + pull * rbm.scores).softmax(0) @ rbm.scores
    torch.testing.assert_close(rbm.expected(RATINGS, torch.tensor([2, 0]), torch.tensor([0, 4]))[1], exact)


def test_the_contrast_is_the_gradient_of_the_free_energy_gap(rbm):
    batch, fantasy = batch_of(rbm, [0, 1, 2]), torch.tensor([0, 1, 2, 0, 0])
    gap = sum(
        sign * harmony(rbm, row, levels[RATINGS.rows == row]).logsumexp(0)
        for sign, levels in ((1, RATINGS.levels), (-1, fantasy))
        for row in range(3)
    )
    gap.backward()
    model = rbm.given(batch.context)
    gradients = contrast(rbm, batch.context, model, batch.values, rbm.scores[fantasy])
    columns = model.coupling.touched[0]
    assert columns.tolist() == [0, 1, 3, 4]
    for name, parameter in rbm.named_parameters():
        exact = parameter.grad[columns] if parameter.ndim == 2 else parameter.grad
        torch.testing.assert_close(gradients[name], exact)


def one_step(objective, batch, generator):
    optimizer = Optimizer(objective.model, adam=True, momentum=0.9, decay=0)
    optimizer.prepare(0.1, 1)
    before = objective.model.weight.clone()
    objective.step(batch, optimizer, generator)
    return (objective.model.weight != before).any(1)


@torch.no_grad()
def test_an_update_touches_only_the_batch_and_the_sampled_items(rbm, generator, kernel_path):
    moved = one_step(RatingsDivergence(rbm, RATINGS, 1, 1.0), batch_of(rbm, [0]), generator)
    assert moved.tolist() == [1, 0, 0, 1, 0]
    choices = HiddenChoices(randomised(ChoiceModel(20_000, 2, 3), generator), RATINGS, torch.ones(3) > 0, 1.0)
    users = torch.tensor([2])
    moved = one_step(choices, Batch(users, context=RATINGS.take(users)), generator)
    assert moved[[1, 3, 4]].all()
    assert moved.sum() <= 503


def test_candidates_estimate_the_whole_sum(generator):
    values, columns = torch.rand(3000, generator=generator), torch.tensor([5, 9, 5])
    sums = []
    for _ in range(400):
        items, places, log_weights = draw_candidates(columns, len(values), generator)
        assert torch.equal(items[places], columns)
        sums.append(values[items] @ log_weights.exp())
    sums = torch.stack(sums)
    assert abs(sums.mean() - values.sum()) < 4.5 * sums.std() / 20


def test_the_choice_score_matches_a_dense_sum(generator):
    model = randomised(ChoiceModel(5, 3, 3), generator)
    shown, targets = matrix_of([(0, 1, 2), (0, 3, 0)], 2), matrix_of([(0, 0, 1), (0, 4, 1)], 2)
    total = model.level_weight[2] * model.weight[1] + model.level_weight[0] * model.weight[3]
    logits = model.item_bias + model.weight @ torch.tanh(model.hidden_bias + total / math.sqrt(3))
    exact = (logits[0] + logits[4] - 2 * logits[[0, 2, 4]].logsumexp(0)) * math.sqrt(30 / 2)
    torch.testing.assert_close(choice_score(model(shown), shown, targets), exact)


def test_biases_solve_the_ridge_regression(generator):
    users, items = torch.randint(6, (2, 50), generator=generator)
    scores, design = (
        torch.randn(50, generator=generator),
        torch.cat([torch.eye(6)[users], torch.eye(6)[items]], 1),
    )
    prior = torch.tensor([USER_PRIOR] * 6 + [ITEM_PRIOR] * 6).diag()
    exact = torch.linalg.solve(design.T @ design + prior, design.T @ scores)
    torch.testing.assert_close(torch.cat(fit_biases(users, items, scores, (6, 6))), exact)


@pytest.mark.parametrize("seed", range(5))
def test_sparse_rows_agree_with_a_dense_matrix(seed):
    generator = torch.Generator().manual_seed(seed)
    full = torch.randint(1, 5, (7, 9), generator=generator) * (torch.rand(7, 9, generator=generator) < 0.3)
    matrix = Matrix.of(*full.nonzero().T, full[full > 0], 7)
    chosen, weight = torch.randint(7, (10,), generator=generator), torch.randn(9, 2, generator=generator)

    def dense(sparse, width):
        return full.new_zeros(len(sparse), width).index_put((sparse.rows, sparse.columns), sparse.levels)

    assert torch.equal(dense(matrix.take(chosen), 9), full[chosen])
    assert torch.equal(dense(matrix.transposed(9), 7), full.T)
    assert torch.equal(dense(matrix.where(matrix.levels > 2), 9), full * (full > 2))
    torch.testing.assert_close(matrix.times(weight, matrix.levels.float()), full.float() @ weight)


def test_the_figures_of_a_worked_example():
    history = matrix_of([(0, 0, 1), (1, 1, 1), (1, 0, 1), (2, 0, 1), (2, 1, 1), (2, 4, 1)], 3)
    system = System.untrained(history, 5, Scale([1.0, 5.0], 3.0, 2.0), "user", 2)
    system.choices.item_bias.data = torch.tensor([5.0, 4, 3, 2, 1])
    # User 0 is offered 1, 2 and wants 2, 4 and an unknown item. User 1 is offered 2, 3 and wants 2.
    users, items = torch.tensor([[0, 0, 0, 0, 1, -1], [2, 4, -1, 1, 2, 3]])
    results = evaluate_ratings(
        system, Coded(users, items, np.array([5, 5, 5, 1, 3, 5])), RatingsEvaluate(k=2)
    )
    second = 1 / math.log2(3)
    assert (results["ranked_users"], results["unknown_rows"]) == (2, 2)
    assert results["bias_rmse"] == pytest.approx(math.sqrt(20 / 6))
    assert results["recall@2"] == pytest.approx((1 / 3 + 1) / 2)
    assert results["ndcg@2"] == pytest.approx((second / (1 + second) + 1) / 2)
