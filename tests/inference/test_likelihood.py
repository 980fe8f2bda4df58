import copy
import json
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
import torch
from enumeration import (
    MIXED,
    REAL_MODELS,
    SMALL_MODELS,
    binary_states,
    random_dbm,
    random_dbn,
    random_rbm,
    table_of,
)
from scipy import integrate

from dbn.errors import DBNError
from dbn.inference.density.likelihood import estimate_likelihood, log_likelihood
from dbn.inference.density.scores import row_scores
from dbn.inference.density.settings import LikelihoodSettings
from dbn.models import DBN, RBM
from dbn.ranks import Ranks


def with_gaps(rows):
    """Columns 1 to 3 go missing together, as they may be one categorical variable."""
    rows = rows.clone()
    rows[::2, 1:4] = rows[::3, 0] = math.nan
    return rows


@pytest.mark.parametrize("name", SMALL_MODELS)
@pytest.mark.parametrize("gaps", [False, True])
def test_exact_likelihood_matches_enumeration(name, gaps, generator):
    model = SMALL_MODELS[name](generator)
    table = table_of(model)
    rows = table.draw(30, generator)
    rows = with_gaps(rows) if gaps else rows
    expected, result = table.log_probability(rows), log_likelihood(model, rows.numpy())
    assert (result.kind, result.stderr) == ("exact", 0)
    assert result.value == pytest.approx(expected.mean().item(), abs=1e-6)
    assert result.row_stderr == pytest.approx(expected.std().item() / math.sqrt(30), abs=1e-6)


@pytest.mark.parametrize(
    "build",
    [
        lambda g: random_rbm(2, 3, g, visible="gaussian"),
        lambda g: random_rbm(2, 3, g, visible="relu"),
        lambda g: random_dbn([2, 3], g, visible="gaussian", classes=2),
        lambda g: random_dbn([2, 3, 2], g, visible="gaussian"),
        lambda g: random_dbm([2, 3, 2], g, visible="gaussian"),
    ],
)
def test_real_densities_integrate_to_one_and_gaps_to_the_marginal(build, generator):
    model = build(generator).double()
    lows, highs = table_of(model).states.aminmax(dim=0)

    def integral(column, row):
        def density(points):
            return [math.exp(log_likelihood(model, [row(x)]).value) for x in points]

        low = 0 if "relu" in repr(model) else float(lows[column])
        return integrate.fixed_quad(density, low, float(highs[column]), n=40)[0]

    assert integral(0, lambda x: [x, math.nan]) == pytest.approx(1, abs=1e-4)
    marginal = log_likelihood(model, [[1.0, math.nan]])
    assert math.log(integral(1, lambda x: [1.0, x])) == pytest.approx(marginal.value, abs=1e-4)
    assert marginal.binarization is None


@pytest.mark.parametrize("name", ["rbm", "mixed rbm", "labelled rbm", "gaussian rbm", "mixed real rbm"])
def test_ais_and_reverse_ais_agree_with_the_exact_value(name, generator, kernel_path):
    model = (SMALL_MODELS | REAL_MODELS)[name](generator)
    rows = table_of(model).draw(200, generator)
    exact = log_likelihood(model, rows).value
    result = log_likelihood(model, rows, method="ais", temperatures=100, generator=generator)
    assert (result.kind, result.doubts) == ("estimate", ())
    assert abs(result.value - exact) < 4 * result.stderr < 0.1
    assert abs(result.reverse.value - exact) < 4.5 * result.reverse.stderr < 0.15


DEEP = [name for name in SMALL_MODELS | REAL_MODELS if "rbm" not in name]


@pytest.mark.parametrize("name", DEEP)
@pytest.mark.parametrize("method", ["bound", "ais"])
def test_bounds_stay_below_the_exact_value(name, method, generator):
    model = (SMALL_MODELS | REAL_MODELS)[name](generator)
    rows = with_gaps(table_of(model).draw(40, generator))
    exact = log_likelihood(model, rows).value
    options = {"temperatures": 60, "importance_samples": 10, "generator": generator}
    result = log_likelihood(model, rows, method=method, **options)
    assert result.kind == "bound"
    assert exact - 2 < result.value <= exact + 4 * result.stderr + 1e-6


@pytest.mark.parametrize("middle", ["bernoulli", "gaussian", "relu"])
def test_more_importance_samples_rise_to_the_exact_value(middle, generator, kernel_path):
    net = random_dbn([4, 4 if middle == "bernoulli" else 1, 3], generator, 0.6, middle=middle)
    table = table_of(net)
    rows = table.draw(50, generator)
    exact = table.log_probability(rows).mean().item()
    one, few, many = (
        log_likelihood(net, rows, method="bound", importance_samples=count, generator=generator)
        for count in (1, 4, 100)
    )
    assert one.method.startswith("variational")
    assert one.value < few.value < many.value <= exact + 4 * many.stderr
    assert exact - many.value < (exact - one.value) / 4


def test_the_stated_error_of_a_bound_is_its_spread(generator):
    net, rows = random_dbn([5, 4, 3], generator), binary_states(5)
    results = [
        log_likelihood(net, rows, method="bound", importance_samples=1, generator=generator)
        for _ in range(40)
    ]
    values, stderrs = torch.tensor([(result.value, result.stderr) for result in results]).T
    assert 0.6 < values.std() / stderrs.mean() < 1.5


def test_a_tied_transposed_second_layer_gives_the_rbms_likelihood(generator, kernel_path):
    rbm, rows = random_rbm(5, 3, generator), binary_states(5)
    net = DBN.from_rbms([rbm, RBM.from_parameters(rbm.weight.T, rbm.hidden_bias, rbm.visible_bias)])
    bound = log_likelihood(net, rows, method="bound", importance_samples=1, generator=generator)
    assert bound.value == pytest.approx(table_of(rbm).log_mass.mean().item(), abs=1e-5)


@pytest.mark.parametrize("classes", [0, 2])
def test_gaps_in_a_large_rbm_give_a_bound(classes, generator):
    net = random_dbn([30, 30], generator, 0.3, classes=classes)
    rows = (torch.rand(1, 30, generator=generator) < 0.5).float().repeat(4, 1)
    rows[:, :2] = binary_states(2)
    expected = row_scores(net, rows).logsumexp(0).item()
    rows[:, :2] = math.nan
    result = log_likelihood(net, rows, temperatures=100, generator=generator)
    assert result.kind == "bound"
    assert expected - 0.2 < result.value + result.log_partition.value <= expected


def test_grey_values_are_sampled_with_a_fixed_seed(generator):
    rbm, grey = random_rbm(4, 3, generator), torch.full((4000, 4), 0.5)
    result = log_likelihood(rbm, grey)
    assert "sampled" in result.binarization
    assert abs(result.value - table_of(rbm).log_mass.mean()) < 4 * result.row_stderr
    assert log_likelihood(rbm.double(), grey.double()).value == pytest.approx(result.value)
    assert log_likelihood(rbm, grey.round()).binarization == "no binarisation needed"


@pytest.mark.parametrize("sizes", [[3, 2], [3, 2, 2]])
def test_word_counts_are_scored_given_each_rows_length(sizes, generator):
    model, rows, expected = random_dbn(sizes, generator, 0.5, visible="multinomial"), [], []
    for length in (1, 3, 6):
        (model.layers[0] if model.layers else model.top).visible.units.trials = length
        table = table_of(model)
        rows.append(table.states)
        expected.append(table.log_mass)
    result = log_likelihood(model, torch.cat(rows))
    assert result.value == pytest.approx(torch.cat(expected).mean().item(), abs=1e-6)
    shifts = row_scores(model, torch.cat(rows)) - torch.cat(expected)
    assert shifts.std() < (0.5 if model.layers else 1e-6)


def test_ais_takes_word_counts_of_one_length_only(generator):
    rbm = random_rbm(3, 2, generator, 0.5, visible="multinomial")
    rows = torch.tensor([[4.0, 1, 0], [2, 2, 1]])
    result = log_likelihood(rbm, rows, method="ais", temperatures=100, generator=generator)
    assert abs(result.value - log_likelihood(rbm, rows).value) < 4 * result.stderr
    with pytest.raises(DBNError, match="own log Z"):
        log_likelihood(rbm, [[4, 1, 0], [1, 0, 0]], method="ais")


@pytest.mark.parametrize("name", ["rbm", "dbn", "dbm"])
def test_results_repeat_are_plain_and_leave_everything_unchanged(name, generator):
    model = SMALL_MODELS[name](generator)
    before, global_state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    options = {"method": "ais", "temperatures": 30, "importance_samples": 2}
    first, second = (
        log_likelihood(model, binary_states(5), generator=generator.manual_seed(1), **options)
        for _ in range(2)
    )
    assert first == second
    assert "null" not in json.dumps(first.to_dict(), allow_nan=False)
    assert first.to_dict()["reverse"]["value"] == first.reverse.value
    assert torch.equal(torch.get_rng_state(), global_state)
    torch.testing.assert_close(model.state_dict(), before, equal_nan=True, atol=0, rtol=0)
    assert log_likelihood(model, binary_states(5), reverse_rows=0, **options).reverse is None


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([[2, 1, 0, 0, 1, 1]], "Column 0 ranges"),
        ([[math.inf, 1, 0, 0, 1, 1]], "Column 0 ranges"),
        ([[1, 1, 1, 0, 1, 1]], "add up to 1"),
        ([[1, math.nan, 1, 0, 1, 1]], "all be NaN"),
        ([[1, 0]], "shape"),
        (torch.zeros(0, 6), "no rows"),
    ],
)
def test_bad_rows_are_refused(rows, message):
    with pytest.raises(DBNError, match=message):
        log_likelihood(RBM(6, 2, visible=MIXED), rows)


@dataclass(frozen=True)
class Threads(Ranks):
    """Threads that stand in for processes."""

    board: list | None = None
    barrier: threading.Barrier | None = None

    def gather(self, own):
        self.board[self.rank] = own
        self.barrier.wait()
        values = list(self.board)
        self.barrier.wait()
        return values


@pytest.mark.parametrize("name", ["rbm", "dbn", "dbm"])
def test_every_process_gets_the_same_result(name, generator):
    model, rows = SMALL_MODELS[name](generator), binary_states(5)[:31]
    settings = LikelihoodSettings(method="ais", temperatures=60, importance_samples=3)
    board, barrier = [None] * 3, threading.Barrier(3, timeout=60)

    def work(rank):
        own = torch.Generator().manual_seed(rank)
        return estimate_likelihood(model, rows, settings, own, Threads(rank, 3, board, barrier))

    alone = estimate_likelihood(model, rows, settings, generator)
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(work, range(3)))
    assert results[0] == results[1] == results[2]
    assert abs(results[0].value - alone.value) < 4 * math.hypot(results[0].stderr, alone.stderr)


@pytest.mark.parametrize("name", ["dbm", "deep dbm", "mixed labelled dbm", "gaussian dbm"])
def test_annealing_closes_the_gap_of_a_dbms_bound(name, generator):
    dbm = (SMALL_MODELS | REAL_MODELS)[name](generator)
    rows = table_of(dbm).draw(2000, generator).float()
    rows[0, 0] = math.nan
    exact, loose, tight = (
        log_likelihood(dbm, rows, method=method, posterior_steps=steps, generator=generator)
        for method, steps in (("exact", 0), ("bound", 0), ("bound", 300))
    )
    assert tight.kind == "bound" and loose.value < tight.value
    assert abs(tight.value - exact.value) < 5 * tight.stderr + 0.1 * (exact.value - loose.value)
