"""`dbn.fit` and `dbn.learner`, as a researcher calls them."""

import copy
import math

import numpy as np
import pytest
import torch
from enumeration import binary_states, random_rbm, table_of
from torch.utils.data import BatchSampler, DataLoader, SequentialSampler, TensorDataset, default_collate
from updates import autograd_of

import dbn

ROWS = binary_states(6)[[0, 7, 56, 63] * 30].float()
LABELS = torch.arange(120) % 4
MODELS = {
    "rbm": lambda: dbn.RBM(6, 4),
    "stack": lambda: dbn.stack(6, [4, 3]),
    "dbn": lambda: dbn.DBN.from_rbms(dbn.stack(6, [4, 3], generator=torch.Generator().manual_seed(0))),
    "dbm": lambda: dbn.DBM(6, [4, 3]),
}
each_model = pytest.mark.parametrize("name", MODELS)


def whole(model):
    return dbn.DBN.from_rbms(model) if isinstance(model, list) else model


@each_model
def test_each_model_learns_in_place_and_reports_each_epoch(name):
    model, heard = MODELS[name](), []
    history = dbn.fit(
        model, ROWS, epochs=60, learning_rate=0.05, callbacks=[lambda *both: heard.append(both)]
    )
    assert history["epoch"].tolist() == [*range(1, 61)] * (2 if name == "stack" else 1)
    assert all(seen is model for seen, _ in heard)
    assert [record for _, record in heard] == [row.dropna().to_dict() for _, row in history.iterrows()]
    assert table_of(whole(model)).log_probability(ROWS).mean() > -3.2, "independent units score -4.16"


@each_model
@pytest.mark.parametrize("stop", [True, np.True_, torch.tensor(True)], ids=["bool", "numpy", "torch"])
def test_a_callback_stops_the_training_by_true_alone(name, stop):
    answer = [lambda _, record: stop if record["epoch"] == 2 else 0.5]
    assert dbn.fit(MODELS[name](), ROWS, epochs=5, callbacks=answer)["epoch"].tolist() == [1, 2]


def test_any_form_of_the_data_gives_the_same_tensors():
    dataset, weights = TensorDataset(ROWS), []
    others = (
        ROWS.to_sparse(),
        DataLoader(dataset, 10, shuffle=True),
        DataLoader(dataset, 10, collate_fn=lambda rows: default_collate(rows)),
    )
    for data in (ROWS, ROWS.double().numpy(), ROWS.view(-1, 2, 3), ROWS.bool(), dataset, *others):
        dbn.fit(rbm := dbn.RBM(6, 4), data, epochs=2, batch_size=10)
        weights.append(rbm.weight)
    assert all(torch.equal(weight, weights[0]) for weight in weights)


def test_labels_train_label_units_and_patience_watches_validation_rows():
    rbms = dbn.stack(6, [8], classes=4)
    settings = {"method": "discriminative", "epochs": 200, "patience": 10, "learning_rate": 0.1}
    history = dbn.fit(rbms, ROWS, labels=LABELS, valid=(ROWS[:8], LABELS[:8]), **settings)
    assert len(history) < 200 and history["valid_error"].min() == 0
    assert torch.equal(dbn.DBN.from_rbms(rbms, labels=True).predict_proba(ROWS).argmax(1), LABELS)


def test_a_second_fit_goes_on_from_the_first():
    dbn.fit(rbm := dbn.RBM(6, 4), ROWS, epochs=20)
    before = copy.deepcopy(rbm)
    dbn.fit(rbm, ROWS[:4], epochs=1, learning_rate=1e-6)
    before.trajectory = rbm.trajectory
    torch.testing.assert_close(rbm.state_dict(), before.state_dict(), rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("data", "keywords", "message"),
    [
        (ROWS[:, :5], {}, r"shape \(rows, 6\)"),
        (ROWS, {"valid": ROWS[:, :5]}, r"shape \(rows, 6\)"),
        (ROWS * 2, {}, "from 0 to 1"),
        (ROWS.masked_fill(ROWS == 1, math.nan), {"method": "exact"}, "missing values.*cd, pcd"),
        (DataLoader(TensorDataset(ROWS[:0])), {}, "empty"),
        (DataLoader(TensorDataset(ROWS), 500, drop_last=True, collate_fn=list), {}, "empty"),
        (DataLoader(TensorDataset(ROWS), 500, drop_last=True), {}, "empty"),
        (DataLoader(ROWS, batch_sampler=[[1, 0]]), {"sample_weight": [1, 2]}, "cannot follow"),
        (DataLoader(ROWS, batch_sampler=BatchSampler([1, 0], 2, False)), {"labels": [0, 1]}, "cannot follow"),
        (ROWS[:0], {}, "no rows"),
        (ROWS, {"sample_weight": -torch.ones(120)}, "0 or more"),
        (ROWS, {"sample_weight": torch.ones(7)}, "one for each row"),
        (ROWS, {"epoch": 3}, "Did you mean epochs"),
        (ROWS, {"method": "pdc"}, "Did you mean pcd"),
        (ROWS, {"patience": 2}, "needs validation rows"),
        (ROWS, {"labels": LABELS}, "no label units"),
        (ROWS, {"callbacks": print}, "list of functions"),
    ],
)
def test_bad_input_is_refused_before_any_work(data, keywords, message):
    rbm = dbn.RBM(6, 4)
    before = rbm.weight.clone()
    with pytest.raises(dbn.DBNError, match=message):
        dbn.fit(rbm, data, **keywords)
    assert torch.equal(rbm.weight, before)


@each_model
@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_the_model_is_usable_after_an_interruption(name, error):
    def interrupt(*_):
        raise error

    model = MODELS[name]()
    with pytest.raises(error):
        dbn.fit(model, ROWS, callbacks=[interrupt])
    assert torch.is_grad_enabled() and math.isfinite(dbn.log_likelihood(whole(model), ROWS).value)
    assert len(dbn.fit(model, ROWS, epochs=1)) and whole(model).sample(2, steps=2).isfinite().all()


def test_divergence_leaves_the_last_good_parameters(generator):
    rbm, rows = dbn.RBM(6, 4, visible="gaussian"), torch.randn(200, 6, generator=generator)
    with pytest.raises(dbn.DBNError, match="diverged"):
        dbn.fit(rbm, rows, optimizer="momentum", learning_rate=1e4, method="cd")
    assert rbm.free_energy(rows).isfinite().all()


@pytest.mark.parametrize("method", ["pcd", "tempering", "exact"])
def test_a_learners_loss_has_the_gradient_of_the_likelihood(method, generator):
    rbm, chains = random_rbm(6, 3, generator, 0.5), {} if method == "exact" else {"chains": 4000}
    learner = dbn.learner(rbm, method=method, **chains)
    # One sweep a call would leave the chains near the data, if they were not kept.
    for _ in range(15):
        rbm.zero_grad()
        learner.loss(ROWS, generator=generator).backward()

    def loss(model):
        return model.free_energy(ROWS).mean() + (-model.free_energy(binary_states(6))).logsumexp(0)

    for name, gradient in autograd_of(rbm, loss).items():
        assert (rbm.get_parameter(name).grad - gradient).abs().max() < 4 * 0.5 / math.sqrt(4000)


def test_a_learner_follows_an_optimizer_that_writes_through_data(generator):
    rbm = dbn.RBM(6, 4, generator=generator)
    learner = dbn.learner(rbm, method="pcd", gibbs_steps=5)
    for _ in range(400):
        rbm.zero_grad()
        learner.loss(ROWS, generator=generator).backward()
        for parameter in (rbm.weight, rbm.visible_bias, rbm.hidden_bias):
            parameter.data -= 0.5 * parameter.grad
    assert table_of(rbm).log_probability(ROWS).mean() > -2.5


def test_a_learner_takes_no_setting_of_the_loop():
    with pytest.raises(dbn.DBNError, match=r"epochs=3 is for a training loop"):
        dbn.learner(dbn.RBM(6, 4), epochs=3)


def test_persistent_chains_of_word_counts_take_the_lengths_of_each_batch(generator):
    learner = dbn.learner(dbn.RBM(5, 3, visible="multinomial", generator=generator), method="pcd")
    for length in (5, 200, 20):
        learner.loss(torch.full((8, 5), length / 5), generator=generator)
        assert (learner.chains["visible"].sum(1) == length).all()


def test_weights_follow_a_batch_sampler_that_keeps_the_order():
    loader = DataLoader(ROWS, batch_sampler=BatchSampler(SequentialSampler(ROWS), 50, False))
    dbn.fit(rbm := dbn.RBM(6, 4), loader, sample_weight=ROWS[:, 0], epochs=1)
    assert rbm.visible.mean[0] == 1


@pytest.mark.parametrize("scale", [1e-60, 1e300])
def test_only_the_ratios_of_extreme_weights_matter(scale):
    weights, rbms = np.resize([1, 0.5, 0.25], 120), [dbn.RBM(6, 4), dbn.RBM(6, 4)]
    for rbm, factor in zip(rbms, (1, scale), strict=True):
        dbn.fit(rbm, ROWS, sample_weight=factor * weights, epochs=2)
    assert torch.equal(rbms[0].weight, rbms[1].weight)


def test_the_seed_fixes_a_dbn_only_if_nothing_else_has():
    def first_weights(net, seed=0):
        dbn.fit(net, ROWS, epochs=1, learning_rate=1e-30, seed=seed)
        assert net.layers[0].is_tied
        return torch.cat([rbm.weight.flatten() for rbm in net.to_rbms()])

    nets = [dbn.DBN.from_rbms(dbn.stack(6, [4, 3])) for _ in range(4)]
    assert torch.equal(weights := first_weights(nets[0]), first_weights(nets[1]))
    assert (weights != first_weights(nets[2], seed=1)).all()
    torch.nn.init.constant_(nets[3].top.weight, 0.5)
    assert (first_weights(nets[3])[-12:] == 0.5).all()
    seeded = MODELS["dbn"]()
    before = seeded.top.weight.detach().flatten().clone()
    assert torch.equal(first_weights(seeded)[-12:], before)


@pytest.mark.parametrize("method", ["pcd", "tempering"])
def test_a_learner_follows_its_model_to_another_dtype(method, generator):
    learner = dbn.learner(rbm := dbn.RBM(6, 4), method=method)
    learner.loss(ROWS, generator=generator)
    rbm.double()
    learner.loss(ROWS, generator=generator).backward()
    assert {part.dtype for part in (rbm.weight.grad, *learner.chains.values())} == {torch.float64}


def test_chains_grow_with_the_batch_and_the_old_ones_go_on(generator):
    # These weights hold a chain at all zeros or all ones.
    rbm = dbn.RBM.from_parameters(torch.full((6, 1), 60.0), torch.full((6,), -30.0), torch.tensor([-180.0]))
    learner = dbn.learner(rbm, method="pcd")
    for rows in (torch.ones(1, 6), torch.zeros(4, 6), torch.ones(2, 6)):
        learner.loss(rows, generator=generator)
    assert learner.chains["visible"].mean(1).tolist() == [1, 0, 0, 0]


@pytest.mark.filterwarnings("ignore::dbn.DBNWarning")
def test_a_small_first_partial_fit_does_not_fix_the_number_of_chains(kernel_path):
    model = dbn.DBNTransformer((4,), method="pcd", batch_size=20, pretrain_epochs=1).fit(ROWS.numpy())
    model.partial_fit(ROWS[:1].numpy()).partial_fit(ROWS.numpy())
    assert [len(state["chains0/visible"]) for state, _ in model._continuation.kept.values()] == [20]


@pytest.mark.parametrize(("weights", "length"), [(None, 10), ([1, 1, 3], 40), ([3, 2, 1], 5)])
def test_word_counts_are_sampled_at_the_weighted_median_length(weights, length, generator):
    rows = torch.tensor([[1.0], [2], [8]]).repeat(1, 5)
    rbms = [dbn.RBM(5, 3, visible="multinomial") for _ in range(2)]
    dbn.fit(rbms[0], rows, sample_weight=weights, epochs=1)
    dbn.learner(rbms[1]).loss(rows, sample_weight=weights, generator=generator)
    assert [rbm.sample(1, steps=2, generator=generator).sum() for rbm in rbms] == [length, length]


@pytest.mark.parametrize("visible", ["bernoulli", "gaussian"])
def test_the_scale_of_discrete_units_never_counts(visible, generator):
    rbm = dbn.RBM(6, 3, visible=[{"units": "bernoulli", "size": 4}, {"units": visible, "size": 2}])
    for parameter in rbm.parameters():
        torch.nn.init.normal_(parameter, std=0.3, generator=generator)
    tracked = rbm.free_energy(ROWS)
    with torch.no_grad():
        assert torch.allclose(rbm.free_energy(ROWS), tracked, atol=1e-6)
    if visible == "bernoulli":
        exact = (-rbm.free_energy(binary_states(6))).log_softmax(0)[[0, 7, 56, 63]].mean().item()
        assert dbn.log_likelihood(rbm, ROWS).value == pytest.approx(exact, abs=1e-5)


def test_a_count_of_samples_is_whole():
    with pytest.raises(dbn.DBNError, match=r"integers, not 2\.5"):
        dbn.RBM(6, 4).sample(2.5)
