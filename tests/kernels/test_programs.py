"""Whole updates that run many at a time: those with real units, and those of networks."""

import copy

import numba
import pytest
import torch
from enumeration import assert_follows, random_rbm, rbm_table
from scipy import stats
from updates import contrastive

import dbn
from dbn.data.batches import Batch, Examples
from dbn.data.rows import Rows
from dbn.kernels.compiled.primitives.functions import normal
from dbn.kernels.compiled.primitives.vector import WIDTH, floats_at, load, store
from dbn.models.network import Network
from dbn.training.learners.base import LayerRole
from dbn.training.loop import Loop, train
from dbn.training.networks.centred_network import CentredNetwork, Noise
from dbn.training.networks.supervised import _Prediction
from dbn.training.optimizer import Optimizer
from dbn.training.plan import Plan
from dbn.training.session import Session
from dbn.units import Bernoulli, build_units

pytestmark = pytest.mark.filterwarnings("ignore::dbn.DBNWarning")


def mixed(reals, bits, categories):
    sizes = {"gaussian": reals, "categorical": categories, "bernoulli": bits}
    return [{"units": name, "size": size} for name, size in sizes.items() if size]


def table(blocks, count, generator):
    """Rows whose real columns are far from standard."""
    units = build_units(blocks)
    rows = units.sample(torch.randn(count, units.size, generator=generator), generator)
    rows[:, : blocks[0]["size"]] = 3 * rows[:, : blocks[0]["size"]] + 5
    return rows


def left_by(objective, optimizer):
    return objective.model.state_dict() | optimizer.moments | objective.state


@numba.njit
def to_normal(address, count):
    for start in range(0, count, WIDTH):
        store(floats_at(address), start, normal(load(floats_at(address), start)))


def test_normal_draws_are_the_quantiles_of_their_noise():
    tail = torch.logspace(-7, -0.31, 640)
    noise = torch.cat([tail, 1 - tail])
    expected = torch.tensor(stats.norm.ppf(noise.double()))
    to_normal(noise.data_ptr(), len(noise))
    torch.testing.assert_close(noise.double(), expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("method", ["cd", "pcd"])
@torch.no_grad()
def test_fused_chains_over_mixed_units_reach_the_exact_distribution(method, generator):
    rbm = random_rbm(5, 3, generator, 0.7, visible=mixed(1, 1, 3))
    exact = rbm_table(rbm)
    rbm.visible.remember(exact.draw(1000, generator).float() * 9)
    learner = contrastive(rbm, method, gibbs_steps=30, min_deviation=0.001)
    learner.deviation.highest = learner.deviation.lowest = rbm.visible.log_scale.clone()
    optimizer = Optimizer(rbm, adam=False, momentum=0.0, decay=0.0)
    batch = Batch(exact.states[:1].float().repeat(2000, 1))
    states = [learner.step(batch, optimizer, generator).clone() for _ in range(6)]
    assert learner._fused
    assert_follows(rbm.visible.restore(torch.cat(states[1:])), exact)


@pytest.mark.parametrize("blocks", [mixed(3, 0, 0), mixed(2, 2, 3), mixed(62, 5, 70)], ids=str)
@pytest.mark.parametrize("method", ["cd", "pcd"])
@pytest.mark.parametrize("adam", [True, False])
@torch.no_grad()
def test_given_the_chains_a_fused_update_of_mixed_units_is_the_separate_one(blocks, method, adam, generator):
    rows = table(blocks, 120, generator)
    rbm = dbn.RBM(rows.shape[1], 66, visible=blocks, generator=generator)
    rbm.start_from(rows)
    models = rbm, copy.deepcopy(rbm)
    ours, theirs = (contrastive(model, method, LayerRole(is_new=True), gibbs_steps=2) for model in models)
    optimizers = [Optimizer(model, adam=adam, momentum=0.9, decay=0.01) for model in models]
    theirs.may_fuse = False
    for update, part in enumerate(rows.split(15)):
        for learner, optimizer in zip((ours, theirs), optimizers, strict=True):
            optimizer.prepare(0.003, update + 1)
            learner.progress = update / 8
        drawn = ours.step(Batch(part), optimizers[0], generator)
        state = {"visible": drawn, "hidden_mean": theirs.machine.hidden_mean(drawn)}
        theirs.model_state = lambda *_, state=state: (state, None)
        theirs.step(Batch(part), optimizers[1], generator)
    assert ours._fused
    torch.testing.assert_close(*map(left_by, (ours, theirs), optimizers), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("blocks", [mixed(0, 2, 3), mixed(1, 1, 3)], ids=["binary", "mixed"])
@pytest.mark.parametrize("sweeps", [1, 40])
@torch.no_grad()
def test_fused_updates_draw_gaps_as_the_separate_kernels_do(monkeypatch, blocks, sweeps, generator):
    monkeypatch.setattr("dbn.training.learners.contrastive._GAP_GIBBS_STEPS", sweeps)
    rbm = random_rbm(5, 70, generator, 0.35, visible=blocks)
    rows = rbm.sample(50, generator=generator)
    rbm.visible.remember(rows)
    learner = contrastive(rbm, "cd", min_deviation=0.001)
    if learner.deviation:
        learner.deviation.highest = learner.deviation.lowest = rbm.visible.log_scale.clone()
    row = rows[0].clone()
    row[:4] = torch.nan
    batch, optimizer = (
        Batch(row.repeat(2000, 1), has_gaps=True),
        Optimizer(rbm, adam=False, momentum=0, decay=0),
    )
    # At this rate, the offsets are the means of the last batch once its gaps are drawn.
    monkeypatch.setattr("dbn.training.learners.contrastive.OFFSET_RATE", 1.0)
    learner.step(batch, optimizer, generator)
    ours = [
        (learner.step(batch, optimizer, generator), learner.state["offset0"].clone())[1] for _ in range(20)
    ]
    theirs = torch.cat([learner.completed(batch, generator) for _ in range(20)])
    assert learner._fused.gaps
    errors = (torch.stack(ours).mean(0) - theirs.mean(0)).abs()
    assert (errors <= 4.5 * theirs.std(0) * (2 / len(theirs)) ** 0.5 + 1e-5).all()


@torch.no_grad()
def prediction(sizes, has_classes, selection=0.0, noise=None):
    generator = torch.Generator().manual_seed(0)
    network = Network(sizes[0], [*map(Bernoulli, sizes[1:-1])], sizes[-1])
    network.randomize(generator)
    network.linears[-1].weight.data.normal_(0, 0.3, generator=generator)
    rows, targets = (torch.rand(103, size, generator=generator) for size in (sizes[0], sizes[-1]))
    weights = torch.rand(sizes[-1], generator=generator) + 0.5 if has_classes else None
    targets = torch.eye(sizes[-1])[targets.argmax(1)] if has_classes else targets
    centred = CentredNetwork(network, rows, noise or Noise())
    objective = _Prediction(centred, weights, may_round=False, selection=selection, decay=0.01)
    return objective, Examples(Rows.of(rows), targets, torch.rand(103, generator=generator) + 0.1)


def trained(objective, examples, adam=True):
    loop = Loop("test", objective, examples, Plan(2, 20, 0.01, 0.01, adam), Session())
    loop.run([])
    return left_by(objective, loop.optimizer)


@pytest.mark.parametrize("sizes", [(3, 5, 1), (70, 65, 9, 3), (5, 4, 70)], ids=str)
@pytest.mark.parametrize("has_classes", [True, False])
@pytest.mark.parametrize(("selection", "is_weighted", "adam"), [(0, False, True), (0.6, True, False)])
def test_a_networks_fused_updates_follow_autograd(sizes, has_classes, selection, is_weighted, adam):
    results = []
    for fuses in (True, False):
        objective, examples = prediction(sizes, has_classes, selection)
        objective.takes_groups = fuses
        examples = examples if is_weighted else Examples(examples.inputs, examples.targets)
        results.append(trained(objective, examples, adam))
        assert bool(objective._fused) == fuses
    torch.testing.assert_close(*results, rtol=1e-3, atol=2e-5)


@pytest.mark.parametrize("change", ["dropout", "frozen", "float64"])
def test_other_networks_are_left_to_autograd(change):
    objective, examples = prediction((3, 5, 2), True, noise=Noise(0.2 * (change == "dropout")))
    objective.model.network.linears[0].requires_grad_(change != "frozen")
    if change == "float64":
        objective.model.double()
        examples = Examples(Rows.of(examples.inputs.tensor().double()), examples.targets.double())
    before = objective.model.network.linears[-1].weight.clone()
    trained(objective, examples)
    assert not objective._fused and not torch.equal(objective.model.network.linears[-1].weight, before)


def learner_of(kind):
    if kind in ("classes", "quantities"):
        return prediction((6, 70, 3), kind == "classes", 0.5)
    generator, blocks = torch.Generator().manual_seed(0), mixed(2, 3, 3)[kind == "binary" :]
    units = build_units(blocks)
    rows = units.sample(torch.randn(103, units.size, generator=generator), generator)
    rbm = dbn.RBM(units.size, 70, visible=blocks, generator=generator)
    rbm.start_from(rows)
    rows[::3, 1:5] = torch.nan if kind == "gaps" else rows[::3, 1:5]
    return contrastive(rbm, "pcd", LayerRole(is_new=True), gibbs_steps=[1, 2, 3]), Examples(Rows.of(rows))


@pytest.mark.parametrize("kind", ["binary", "mixed", "gaps", "classes", "quantities"])
def test_groups_and_threads_change_no_bit(monkeypatch, set_threads, kind):
    monkeypatch.setattr("dbn.kernels.compiled.steps.programs.MOST_ROUNDS", 2)
    expected = trained(*(made := learner_of(kind)))
    assert made[0]._fused and made[0].takes_groups
    set_threads(3)
    monkeypatch.setattr("dbn.kernels.compiled.primitives.launch._PARALLEL_WORK", 0)
    monkeypatch.setattr("dbn.training.loop._LIGHT_WORK", 0)
    monkeypatch.setattr("dbn.training.loop._GROUP_VALUES", 1)
    torch.testing.assert_close(trained(*learner_of(kind)), expected, rtol=0, atol=0)


def test_a_large_model_draws_its_gaps_before_the_fused_update(monkeypatch):
    monkeypatch.setattr("dbn.training.learners.contrastive._GAP_WEIGHTS", 0)
    learner, examples = learner_of("gaps")
    assert all(tensor.isfinite().all() for tensor in trained(learner, examples).values())
    assert learner._fused and not (learner._fused.gaps or learner.takes_groups)


@pytest.mark.parametrize("kind", ["binary", "classes"])
def test_a_restarted_objective_takes_its_rows_in_the_same_groups(kind):
    (first, examples), counts = learner_of(kind), []
    rows = examples.inputs.map(lambda part: counts.append(len(part)) or part, examples.inputs.width)

    def epoch(objective):
        counts.clear()
        train("test", objective, Examples(rows, examples.targets), Plan(1, 20, 0.01), Session())
        return counts.copy()

    epoch(first)
    second = learner_of(kind)[0]
    second.state, second.chains = copy.deepcopy((first.state, first.chains))
    assert epoch(second) == epoch(first) and max(counts) > 20
