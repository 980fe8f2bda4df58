"""Brute-force answers for small models, written from the definitions and using none of the product's maths.

Discrete units are listed. Real-valued ones are integrated on Gauss-Legendre nodes, so only a few fit.
"""

import copy
import itertools
import math
from typing import NamedTuple

import numpy as np
import torch
from scipy import stats

from dbn.models import DBM, DBN, RBM

FALSE_ALARM = 1e-4
"""The chance that one statistical check fails although the code is right."""

_NODES, _REACH = 60, 11.0


class Table(NamedTuple):
    """Rows in the data's units, with their normalised log-masses, and log Z."""

    states: torch.Tensor
    log_mass: torch.Tensor
    log_partition: float

    @property
    def mass(self):
        return self.log_mass.exp()

    @property
    def mean(self):
        return self.mass @ self.states

    def draw(self, count, generator):
        return self.states[torch.multinomial(self.mass, count, True, generator=generator)]

    def given(self, row):
        """The table conditioned on the values of `row` that are not NaN."""
        log_mass = torch.where(self._agrees(row[None])[0], self.log_mass, -math.inf)
        return Table(self.states, log_mass.log_softmax(0), self.log_partition)

    def log_probability(self, rows):
        """Of rows of discrete values; NaN is summed out."""
        return torch.where(self._agrees(rows), self.log_mass, -math.inf).logsumexp(1)

    def _agrees(self, rows):
        rows = rows.double()[:, None]
        return (rows.isnan() | ((rows - self.states).abs() < 1e-5)).all(2)


def _variables(block):
    """For each independent variable of a block, its (values, log base measure) pairs."""
    family, size = block["units"], block["size"]
    if family == "categorical":
        return [[(list(row), 0.0) for row in np.eye(count)] for count in block["categories"]]
    if family == "multinomial":
        words = block["trials"]
        counts = [row for row in itertools.product(range(words + 1), repeat=size) if sum(row) == words]
        ways = [math.factorial(words) / math.prod(map(math.factorial, row)) for row in counts]
        return [[(list(row), math.log(way)) for row, way in zip(counts, ways, strict=True)]]
    if family == "binomial":
        return [[([k], math.log(math.comb(block["trials"], k))) for k in range(block["trials"] + 1)]] * size
    if family in ("bernoulli", "spin"):
        return [[([0 if family == "bernoulli" else -1], 0.0), ([1], 0.0)]] * size
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    low = -_REACH if family == "gaussian" else 0.0
    nodes, weights = low + (nodes + 1) * (_REACH - low) / 2, weights * (_REACH - low) / 2
    return [[([x], math.log(w) - x * x / 2) for x, w in zip(nodes, weights, strict=True)]] * size


def listed(*units):
    """Every joint standard state of these layers side by side, and the log base measure of each."""
    variables = [variable for layer in units for block in layer.spec() for variable in _variables(block)]
    joint = list(itertools.product(*variables))
    states = [[value for values, _ in choice for value in values] for choice in joint]
    measures = [sum(measure for _, measure in choice) for choice in joint]
    return torch.tensor(states, dtype=torch.float64), torch.tensor(measures, dtype=torch.float64)


def binary_states(size):
    return torch.tensor(list(itertools.product([0, 1], repeat=size)), dtype=torch.float64)


def _in_data_units(layer, standard):
    width = standard.shape[1]
    return layer.location[:width] + layer.log_scale[:width].exp() * standard


def _table(states, log_weights):
    return Table(states, log_weights.log_softmax(0), float(log_weights.logsumexp(0)))


def _precise(model):
    return copy.deepcopy(model).double().requires_grad_(False)


def rbm_table(rbm):
    rbm = _precise(rbm)
    (v, v_measure), (h, h_measure) = listed(rbm.visible.units), listed(rbm.hidden_units)
    joint = v @ rbm.weight @ h.T + h @ rbm.hidden_bias + h_measure
    return _table(_in_data_units(rbm.visible, v), joint.logsumexp(1) + v @ rbm.visible_bias + v_measure)


def _without_labels(table, classes, label):
    """Labels are the last variable, so they change fastest."""
    by_label = table.log_mass.view(-1, classes)
    log_mass = by_label.logsumexp(1) if label is None else by_label[:, label].log_softmax(0)
    return Table(table.states[::classes, :-classes], log_mass, table.log_partition)


def dbn_table(net, label=None):
    net = _precise(net)
    table = rbm_table(net.top)
    if net.classes:
        table = _without_labels(table, net.classes, label)
    for layer in reversed(net.layers):
        lower, measure = listed(layer.visible.units)
        field = table.states @ layer.generative_weight + layer.generative_bias
        given_upper = (field @ lower.T + measure).log_softmax(1)
        log_mass = (table.log_mass[:, None] + given_upper).logsumexp(0)
        table = Table(_in_data_units(layer.visible, lower), log_mass, table.log_partition)
    return table


def dbm_joint(dbm):
    """The table over all layers side by side, labels last."""
    dbm = _precise(dbm)
    states, log_weights = listed(*dbm.layered().units)
    layers = states.split([len(bias) for bias in dbm.biases], 1)
    log_weights = log_weights + states @ torch.cat(list(dbm.biases))
    for (lower, upper), weight in zip(itertools.pairwise(layers), dbm.weights, strict=True):
        log_weights = log_weights + (lower @ weight * upper).sum(1)
    return _table(torch.cat([_in_data_units(dbm.visible, layers[0]), *layers[1:]], 1), log_weights)


def dbm_table(dbm, label=None):
    joint = dbm_joint(dbm)
    if dbm.classes:
        joint = _without_labels(joint, dbm.classes, label)
    count = len(listed(dbm.visible.units)[0])
    states = joint.states[:: len(joint.states) // count, : dbm.visible.units.size]
    return Table(states, joint.log_mass.view(count, -1).logsumexp(1), joint.log_partition)


def table_of(model, label=None):
    """p(visible) under an RBM, a DBN or a DBM, given the label if there is one."""
    if isinstance(model, RBM):
        return rbm_table(model)
    return dbn_table(model, label) if isinstance(model, DBN) else dbm_table(model, label)


def assert_follows(samples, table):
    """A chi-square test that independent rows come from the table; z-tests of two moments if it is real."""
    samples = samples.detach().double()
    if (table.states != table.states.round()).any():
        for power in (1, 2):
            expected = table.mass @ table.states**power
            stderr = ((table.mass @ (table.states**power - expected) ** 2) / len(samples)).sqrt()
            limit = stats.norm.isf(FALSE_ALARM / (4 * samples.shape[1]))
            error = (samples**power).mean(0) - expected
            assert (error.abs() <= limit * stderr + 1e-5).all(), f"moment {power}: z = {error / stderr}"
        return
    nearest = torch.cdist(samples, table.states).min(1)
    assert nearest.values.max() < 1e-3, "some samples are not states"
    counts, expected = nearest.indices.bincount(minlength=len(table.states)), table.mass * len(samples)
    assert counts[expected == 0].sum() == 0, "some samples are impossible"
    # The test holds only for cells that expect several samples, so the rare ones join the next rarest.
    order = expected.argsort()
    rare = int((expected < 5).sum()) + 1
    counts, expected = (
        torch.cat([values[order[:rare]].sum()[None], values[order[rare:]]]) for values in (counts, expected)
    )
    statistic = float(((counts - expected) ** 2 / expected).sum())
    assert stats.chi2.sf(statistic, max(1, len(counts) - 1)) > FALSE_ALARM, (statistic, len(counts))


@torch.no_grad()
def randomized(model, generator, scale=1.0):
    """The model with random weights and biases, and a random location and scale for real-valued columns."""
    for name, parameter in model.named_parameters():
        if "log_scale" not in name:
            parameter.copy_(scale * torch.randn(parameter.shape, generator=generator))
    for layer in (module for module in model.modules() if hasattr(module, "log_scale")):
        for span, block in layer.units.blocks:
            if block.is_real:
                layer.log_scale[span] = 0.5 * torch.randn(block.size, generator=generator)
            if block.name == "gaussian":
                layer.location[span] = 3 * torch.randn(block.size, generator=generator)
    return model


def random_rbm(n_visible, n_hidden, generator, scale=1.0, **units):
    return randomized(RBM(n_visible, n_hidden, **units), generator, scale)


def random_dbn(sizes, generator, scale=1.0, *, classes=0, visible="bernoulli", middle="bernoulli"):
    """A DBN whose recognition weights are its generative weights. `middle` is the units between the ends."""
    families = [visible, *[middle] * (len(sizes) - 2), "bernoulli"]
    rbms = [
        random_rbm(*sizes[k : k + 2], generator, scale, visible=families[k], hidden=families[k + 1])
        for k in range(len(sizes) - 1)
    ]
    if classes:
        blocks = [*rbms[-1].visible.units.spec(), {"units": "categorical", "size": classes}]
        rbms[-1] = random_rbm(sizes[-2] + classes, sizes[-1], generator, scale, visible=blocks)
    return DBN.from_rbms(rbms, labels=bool(classes))


def random_dbm(sizes, generator, scale=1.0, **options):
    return randomized(DBM(sizes[0], sizes[1:], **options), generator, scale)


def two_modes(size=12, coupling=3.0, tilt=1.0):
    """An RBM whose Gibbs chains stay at all zeros or at all ones, which are e^tilt times likelier."""
    weight = torch.full((size, size // 2), coupling)
    return RBM.from_parameters(weight, -weight.sum(1) / 2 + tilt / size, -weight.sum(0) / 2)


MIXED = [
    {"units": "bernoulli", "size": 1},
    {"units": "categorical", "size": 3},
    {"units": "spin", "size": 1},
    {"units": "binomial", "size": 1, "trials": 2},
]
"""Six discrete columns."""

MIXED_REAL = [
    {"units": "gaussian", "size": 1},
    {"units": "categorical", "size": 2},
    {"units": "relu", "size": 1},
]
"""Four columns, the first and the last real-valued."""

SMALL_MODELS = {
    "rbm": lambda g: random_rbm(5, 3, g),
    "rbm with more hidden": lambda g: random_rbm(4, 7, g),
    "mixed rbm": lambda g: random_rbm(6, 3, g, 0.7, visible=MIXED),
    "spin-binomial rbm": lambda g: random_rbm(
        4, 2, g, 0.5, visible="spin", hidden={"units": "binomial", "trials": 2}
    ),
    "rbm with softmax hidden": lambda g: random_rbm(
        4, 4, g, hidden={"units": "categorical", "categories": 2}
    ),
    "rbm with gaussian hidden": lambda g: random_rbm(4, 1, g, 0.6, hidden="gaussian"),
    "rbm with relu hidden": lambda g: random_rbm(4, 1, g, 0.6, hidden="relu"),
    "labelled rbm": lambda g: random_dbn([4, 3], g, classes=3),
    "dbn": lambda g: random_dbn([5, 4, 3], g),
    "deep labelled dbn": lambda g: random_dbn([4, 3, 3, 3], g, classes=2),
    "mixed dbn": lambda g: random_dbn([6, 3, 3], g, 0.7, visible=MIXED, middle="spin"),
    "dbm": lambda g: random_dbm([5, 3, 3], g),
    "deep dbm": lambda g: random_dbm([4, 3, 3, 2], g),
    "mixed labelled dbm": lambda g: random_dbm([6, 2, 2], g, 0.7, visible=MIXED, classes=2),
}
"""Builders of models with discrete visible units."""

REAL_MODELS = {
    "gaussian rbm": lambda g: random_rbm(2, 3, g, 0.8, visible="gaussian"),
    "mixed real rbm": lambda g: random_rbm(4, 3, g, 0.7, visible=MIXED_REAL),
    "gaussian-relu rbm": lambda g: random_rbm(1, 1, g, 0.3, visible="gaussian", hidden="relu"),
    "gaussian dbn": lambda g: random_dbn([2, 3, 2], g, 0.8, visible="gaussian"),
    "gaussian dbm": lambda g: random_dbm([1, 3, 2], g, 0.8, visible="gaussian"),
}
"""Builders of models with real-valued visible units."""
