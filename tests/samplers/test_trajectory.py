import copy
import math

import pytest
import torch
from enumeration import REAL_MODELS, SMALL_MODELS, assert_follows, random_rbm, table_of, two_modes
from planted import group_shares, grouped_rows
from runs import assert_same_tensors, break_off, skip_the_report

import dbn
from dbn.inference.density.exact import exact_log_partition
from dbn.samplers.population import Population, chosen
from dbn.samplers.trajectory import Trajectory
from dbn.training.generative.groups import find_groups
from dbn.training.generative.monitors import followed_partition
from dbn.units import Bernoulli

MODELS = SMALL_MODELS | REAL_MODELS
SHARES = [0.6, 0.3, 0.1]


@pytest.fixture(scope="module")
def trained():
    rows, prototypes = grouped_rows(300, 40, SHARES)
    rbm = dbn.RBM(40, 12)
    return rbm, dbn.fit(rbm, rows, epochs=60), prototypes


def test_resampling_keeps_each_share_to_within_one_draw(generator):
    weights = torch.rand(7, generator=generator).double()
    counts = chosen(weights.log(), 100, generator).bincount(minlength=7)
    assert ((counts - 100 * weights / weights.sum()).abs() < 1).all()


@pytest.mark.parametrize(
    ("name", "label"),
    [
        *[(name, None) for name in ("rbm", "mixed rbm", "rbm with relu hidden", "gaussian rbm", "deep dbm")],
        ("deep labelled dbn", 1),
    ],
)
def test_samples_match_enumeration(name, label, generator):
    model = MODELS[name](generator)
    samples = model.sample(2000, steps=20, method="trajectory", label=label, generator=generator)
    assert_follows(samples, table_of(model, label))


def test_swaps_with_another_model_keep_the_exact_marginal(generator, kernel_path):
    rbm, earlier = random_rbm(5, 3, generator), random_rbm(5, 3, generator).requires_grad_(False)
    model, sampler, table = rbm.undirected(), Trajectory(), table_of(rbm)
    state = sampler.init(model, table.draw(3000, generator).float(), generator)
    state["trajectory"][-1] = earlier.undirected().flat()
    state["pool"] = table_of(earlier).draw(200_000, generator).float()
    moved = sampler.step(model, state, 1, generator)
    assert 0.9 < moved["swap_rate"] < 0.99, "a running mean that starts at 1"
    assert_follows(moved["visible"], table)


def test_a_population_weighs_far_modes_and_finds_log_z(generator):
    rbm = two_modes(8, 4)
    model, table = rbm.undirected(), table_of(rbm)
    rungs = torch.stack([0 * model.flat(), model.flat()])
    population = Population.climbing(model, rungs, 4000, 3, generator)
    assert population.log_partition == pytest.approx(table.log_partition, abs=0.1)
    heavier = float(table.mass[table.states.mean(1) > 0.5].sum())
    assert (population.visible.mean(1) > 0.5).double().mean() == pytest.approx(heavier, abs=0.05)


def test_defaults_draw_far_apart_groups_in_their_shares(trained, generator):
    rbm, history, prototypes = trained
    assert {"swap_rate", "pace"} < set(history)
    shares = group_shares(rbm.sample(2000, steps=100, generator=generator), prototypes)
    assert shares.tolist() == pytest.approx(SHARES, abs=0.05)


def test_ais_along_the_trajectory_finds_the_exact_log_z(trained, generator):
    rbm, *_ = trained
    estimate = dbn.log_partition(rbm, method="ais", runs=400, temperatures=1000, generator=generator)
    assert estimate.value == pytest.approx(float(exact_log_partition(rbm.undirected())), abs=0.1)


def test_spare_chains_follow_log_z_through_training(generator):
    rbm, state, errors = dbn.RBM(30, 10), {}, []

    def follow(rbm, record):
        with torch.no_grad():
            exact = float(exact_log_partition(rbm.undirected()))
            errors.append(followed_partition(rbm, state, generator).value - exact)

    dbn.fit(rbm, grouped_rows(300, 30, SHARES)[0], epochs=15, callbacks=[follow])
    assert max(map(abs, errors)) < 0.1


def test_a_stored_model_keeps_its_ladder(trained, tmp_path):
    rbm, *_ = trained
    dbn.DBN.from_rbms([rbm]).save(tmp_path / "model.safetensors")
    loaded = dbn.DBN.load(tmp_path / "model.safetensors")
    assert len(rbm.trajectory) > 1 and torch.equal(loaded.undirected().trajectory, rbm.trajectory)


def test_a_damaged_ladder_is_refused(tmp_path):
    rbm = dbn.RBM(40, 12)
    rbm.trajectory = torch.zeros(3, 7)
    rbm.save(tmp_path / "model.safetensors")
    with pytest.raises(dbn.DBNError, match="trajectory"):
        dbn.RBM.load(tmp_path / "model.safetensors").sample(2)


@pytest.mark.filterwarnings("ignore::dbn.DBNWarning")
@pytest.mark.parametrize("method", ["auto", "stacked"])
def test_a_broken_run_resumes_to_the_same_tensors(method, tmp_path, monkeypatch):
    skip_the_report(monkeypatch)
    config = {
        "data": {"train": grouped_rows(100, 40, SHARES)[0].numpy()},
        "model": {"hidden": [40]},
        "stages": [{"pretrain": {"method": method, "epochs": 5, "track": "likelihood", "patience": 3}}],
    }
    dbn.train(config, out=tmp_path / "whole", quiet=True)
    break_off(config, tmp_path / "broken", 8)
    resumed = dbn.train(config, out=tmp_path / "broken", resume=True, quiet=True)
    assert (resumed.model.top.trajectory is not None) == (method == "auto")
    assert_same_tensors(tmp_path / "whole", tmp_path / "broken")


def test_rows_with_gaps_and_labels_train_and_draw_the_chosen_label(generator):
    rows, prototypes = grouped_rows(200, 30, [0.7, 0.3])
    labels = torch.cdist(rows, prototypes).argmin(1)
    rows[torch.rand(rows.shape, generator=generator) < 0.05] = math.nan
    rbms = dbn.stack(30, [8], classes=2)
    assert "pace" in dbn.fit(rbms, rows, labels=labels, epochs=20)
    drawn = dbn.DBN.from_rbms(rbms, labels=True).sample(200, steps=20, label=1, generator=generator)
    assert group_shares(drawn, prototypes)[1] > 0.9


def test_groups_are_far_apart_only_if_no_rows_lie_between_them(generator):
    rows, prototypes = grouped_rows(600, 60, SHARES)
    groups = find_groups(Bernoulli(60), rows, 8)
    assert sorted(groups.counts.tolist()) == [60, 180, 360] and groups.are_far_apart
    takes_first = torch.rand(600, 60, generator=generator) < torch.rand(600, 1, generator=generator)
    blends = find_groups(Bernoulli(60), torch.where(takes_first, prototypes[0], prototypes[1]), 8)
    assert len(blends.counts) > 1 and not blends.are_far_apart
    noise = find_groups(Bernoulli(60), torch.rand(600, 60, generator=generator).round(), 8)
    assert len(noise.counts) == 1 and not noise.are_far_apart


@pytest.mark.parametrize("seed", range(2))
def test_two_units_take_one_genre_each(seed):
    liked = [[1, 1, 1, 0, 0, 0], [1, 0, 1, 0, 0, 0], [0, 0, 1, 1, 1, 0], [0, 0, 1, 1, 0, 0]]
    liked, rbm = torch.tensor(liked + liked[::2]).float(), dbn.RBM(6, 2)
    dbn.fit(rbm, liked, seed=seed)
    first, second = rbm.hidden_mean(liked[[0, 2]]).round().tolist()
    assert sorted([first, second]) == [[0, 1], [1, 0]]


def test_categories_of_unequal_sizes_get_a_trajectory_and_categorical_hidden_units_do_not():
    bits, _ = grouped_rows(200, 30, [0.7, 0.3])
    pairs = torch.stack([bits, 1 - bits], 2).flatten(1)
    rows = torch.cat([pairs, torch.zeros(200, 1)], 1)
    rbm = dbn.RBM(61, 6, visible={"units": "categorical", "categories": [2] * 29 + [3]})
    assert "pace" in dbn.fit(rbm, rows, epochs=1)
    assert "pace" not in dbn.fit(
        dbn.RBM(30, 6, hidden={"units": "categorical", "categories": 2}), bits, epochs=1
    )


def test_further_training_extends_the_ladder_or_drops_it(trained):
    rows, _ = grouped_rows(300, 40, SHARES)
    net = dbn.DBN.from_rbms([copy.deepcopy(trained[0])])
    assert "pace" in dbn.fit(net, rows, epochs=1)
    assert net.top.trajectory is not None
    for method in "pcd", "pseudo_likelihood":
        dbn.fit(rbm := copy.deepcopy(trained[0]), rows, epochs=1, method=method)
        assert rbm.trajectory is None
