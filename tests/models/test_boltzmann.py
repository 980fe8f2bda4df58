import math

import pytest
import torch
from enumeration import MIXED, assert_follows, binary_states, dbm_joint, dbm_table, random_dbm

from dbn.errors import DBNError, DBNWarning
from dbn.models import DBM

depths = pytest.mark.parametrize("sizes", [[3, 3, 2], [3, 2, 2, 2]], ids=["two hidden", "three hidden"])


def frozen(dbm):
    return dbm.double().requires_grad_(False)


@depths
def test_energy_and_conditionals_match_enumeration(sizes, generator):
    dbm = frozen(random_dbm(sizes, generator))
    joint = dbm_joint(dbm)
    layers = joint.states.split(sizes, 1)
    torch.testing.assert_close(-dbm.energy(layers[0], layers[1:]) - joint.log_partition, joint.log_mass)
    for layer in range(len(sizes)):
        row = [states[77:78].clone() for states in layers]
        mean = dbm.layered().field(layer, row).sigmoid()[0]
        row[layer][:] = math.nan
        torch.testing.assert_close(mean, joint.given(torch.cat(row, 1)[0]).mean.split(sizes)[layer])


@depths
@pytest.mark.parametrize("classes", [0, 2])
def test_gibbs_keeps_the_exact_distribution(sizes, classes, generator, kernel_path):
    dbm = random_dbm(sizes, generator, classes=classes)
    joint = dbm_joint(dbm)
    start = joint.draw(6000, generator).float().split([len(bias) for bias in dbm.biases], 1)
    even, odd, _ = dbm.undirected().gibbs_from_hidden(torch.cat(start[1::2], 1), 4, generator)
    end = torch.cat(dbm.layered().coupling.layers(even, odd), 1)
    assert not torch.equal(end, torch.cat(start, 1))
    assert_follows(end, joint)


@pytest.mark.parametrize(
    ("sizes", "visible", "label"),
    [([4, 3, 2], "bernoulli", 1), ([6, 2], MIXED, 0), ([1, 3, 2], "gaussian", None)],
)
def test_samples_match_enumeration(sizes, visible, label, generator, kernel_path):
    dbm = random_dbm(sizes, generator, 0.7, visible=visible, classes=2)
    assert_follows(dbm.sample(4000, steps=40, label=label, generator=generator), dbm_table(dbm, label))


@depths
@pytest.mark.parametrize("damping", [0, 0.5])
def test_mean_field_ends_at_a_fixed_point(sizes, damping, generator):
    dbm, visible = frozen(random_dbm(sizes, generator, 1.5)), binary_states(3)
    means = [visible, *dbm.mean_field(visible, tolerance=1e-10, damping=damping, max_iterations=2000)]
    for layer in range(1, len(sizes)):
        field = dbm.biases[layer] + means[layer - 1] @ dbm.weights[layer - 1]
        if layer < len(sizes) - 1:
            field = field + means[layer + 1] @ dbm.weights[layer].T
        torch.testing.assert_close(means[layer], field.sigmoid(), atol=1e-8, rtol=0)


@depths
@pytest.mark.parametrize("classes", [0, 3])
@pytest.mark.parametrize("gaps", [False, True])
def test_no_update_lowers_the_bound_and_it_stays_below_the_truth(sizes, classes, gaps, generator):
    visible = binary_states(3)
    if gaps:
        visible[::2, 1] = math.nan
    for _ in range(3):
        dbm = frozen(random_dbm(sizes, generator, 2.5, classes=classes))
        steps = [dbm.infer(visible, tolerance=0, max_iterations=count).means for count in range(1, 9)]
        bounds = torch.stack([dbm.layered().bound(means, visible) for means in steps])
        table = dbm_table(dbm)
        assert (bounds.diff(dim=0) > -1e-10).all()
        assert (bounds[-1] <= table.log_probability(visible) + table.log_partition + 1e-10).all()


def test_the_bound_is_exact_with_one_hidden_layer(generator):
    dbm = frozen(random_dbm([6, 3], generator, visible=MIXED))
    table = dbm_table(dbm)
    bound = dbm.layered().bound(dbm.infer(table.states).means, table.states)
    torch.testing.assert_close(bound - table.log_partition, table.log_mass)


def test_rows_that_do_not_converge_are_reported(generator):
    with pytest.warns(DBNWarning, match="did not converge.*max_iterations"):
        random_dbm([3, 3, 3], generator, 2).mean_field(binary_states(3), max_iterations=1)


def test_labels_are_unobserved_unless_given(generator):
    dbm, visible = frozen(random_dbm([3, 3, 2], generator, classes=2)), binary_states(3)
    unobserved = dbm.mean_field(visible, labels=torch.full((8, 2), math.nan))[-1]
    clamped = dbm.mean_field(visible, labels=torch.eye(2).repeat(4, 1))[-1]
    torch.testing.assert_close(dbm.transform(visible), unobserved, atol=1e-3, rtol=0)
    assert (clamped - unobserved).abs().max() > 0.01


def test_mean_field_of_a_row_does_not_depend_on_the_others(generator):
    dbm, visible = frozen(random_dbm([3, 3, 2], generator, 2)), binary_states(3)
    visible[3, 0] = math.nan
    torch.testing.assert_close(
        dbm.transform(visible), torch.cat([dbm.transform(row[None]) for row in visible])
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: DBM(3, []), "at least one hidden"),
        (lambda: DBM(3, [2], visible="multinomial"), "length"),
        (lambda: DBM.from_parameters([torch.ones(3, 2)], [torch.ones(2), torch.ones(3)]), "do not join"),
        (lambda: DBM(3, [2]).mean_field(torch.ones(1, 3), damping=1), "damping"),
        (
            lambda: DBM(3, [2], classes=2).mean_field(torch.ones(3, 3), labels=torch.eye(2)),
            "2 rows of labels",
        ),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(DBNError, match=message):
        call()
