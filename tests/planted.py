"""Planted models, and the exact divergence of what a learner makes of their samples."""

import torch
from enumeration import random_rbm, rbm_table, two_modes

from dbn import RBM
from dbn.data import Rows
from dbn.data.batches import Examples, TrainingData
from dbn.training.generative.greedy import PretrainSettings, pretrain
from dbn.training.session import Session

LABELLED = [{"units": "bernoulli", "size": 5}, {"units": "categorical", "size": 3}]
PLANTED = {
    "binary": lambda g: balanced(random_rbm(6, 3, g, 3.0)),
    "gaussian": lambda g: balanced(random_rbm(2, 2, g, 2.0, visible="gaussian")),
    "labelled": lambda g: balanced(random_rbm(8, 3, g, 3.0, visible=LABELLED)),
}
SUITS = {
    "cd": "binary",
    "pcd": "binary",
    "tempering": "binary",
    "trajectory": "binary",
    "stacked": "binary",
    "exact": "binary",
    "pseudo_likelihood": "binary",
    "nce": "binary",
    "score_matching": "gaussian",
    "denoising": "gaussian",
    "discriminative": "labelled",
    "hybrid": "labelled",
}


@torch.no_grad()
def balanced(rbm):
    """Biases that keep every hidden unit in play. Random ones leave nearly independent visible units."""
    rbm.visible_bias.copy_(-rbm.weight.sum(1) / 2)
    rbm.hidden_bias.copy_(-rbm.visible.units.mean(torch.zeros(1, len(rbm.weight)))[0] @ rbm.weight)
    return rbm


def draw_rows(rbm, count, generator):
    """Exact samples: hidden states from their enumerated marginal, then the visible units given them."""
    if not rbm.visible.is_real:
        return rbm_table(rbm).draw(count, generator).float()
    model = rbm.bipartite().detached()
    hidden = model.hidden.states(torch.arange(model.hidden.state_count)).float()
    chosen = torch.multinomial(
        (-model.swapped().free_energy(hidden)).softmax(0), count, True, generator=generator
    )
    return rbm.visible.restore(model.visible.sample(model.visible_field(hidden[chosen]), generator)).detach()


def learned(rows, visible, n_hidden, classes=0, seed=0, **settings):
    rbm = RBM(rows.shape[1], n_hidden, visible=visible, generator=torch.Generator().manual_seed(seed))
    width = rows.shape[1] - classes
    examples = Examples(Rows.of(rows[:, :width].contiguous()), rows[:, width:] if classes else None)
    session = Session(seed, curve_points=0)
    pretrain([rbm], TrainingData(examples), PretrainSettings(**settings), session, classes=classes)
    return rbm


@torch.no_grad()
def divergence(truth, model, classes=0):
    """KL(truth ‖ model), summed or integrated over every visible state; of p(label | v) with `classes`."""
    table = rbm_table(truth)
    ours = -model.free_energy(table.states).double() - rbm_table(model).log_partition
    theirs = -truth.free_energy(table.states).double() - table.log_partition
    if classes:
        ours, theirs = (side.view(-1, classes).log_softmax(1).flatten() for side in (ours, theirs))
    return float(table.mass @ (theirs - ours))


def recovery(method, rows=10_000, epochs=30, seed=0):
    """The divergence of the learner's model, and that of independent units, on a planted model it suits."""
    generator, kind = torch.Generator().manual_seed(seed), SUITS[method]
    truth = PLANTED[kind](generator)
    data, units = draw_rows(truth, rows, generator), truth.visible.units
    classes = 3 if kind == "labelled" else 0
    model = learned(data, units, 6, classes, seed, method=method, epochs=epochs, learning_rate=0.05)
    independent = learned(data, units, 1, classes, seed, epochs=1, learning_rate=1e-9, min_deviation=1)
    return divergence(truth, model, classes), divergence(truth, independent, classes)


def heavier_mode(method, epochs=60, seed=0):
    """The exact mass of the likelier of two far modes: in the planted model, and in the learned one."""
    truth = two_modes(tilt=1.4)
    data = draw_rows(truth, 4000, torch.Generator().manual_seed(seed))
    chains = {"chains": 50} if method == "tempering" else {}
    model = learned(data, "bernoulli", 6, seed=seed, method=method, epochs=epochs, **chains)
    tables = rbm_table(truth), rbm_table(model)
    return tuple(float(table.mass[table.states.mean(1) > 0.5].sum()) for table in tables)


def grouped_rows(count, width, shares, seed=0):
    """Random prototypes with 5% of their bits flipped, in these shares; and the prototypes."""
    generator = torch.Generator().manual_seed(seed)
    prototypes = torch.rand(len(shares), width, generator=generator) < 0.5
    members = torch.searchsorted(torch.tensor(shares).cumsum(0), (torch.arange(count) + 0.5) / count)
    members = members[torch.randperm(count, generator=generator)]
    flips = torch.rand(count, width, generator=generator) < 0.05
    return (prototypes[members] ^ flips).float(), prototypes.float()


def group_shares(rows, prototypes):
    """The share of rows that lie within a fifth of the bits of each prototype."""
    return (torch.cdist(rows, prototypes, p=1) < rows.shape[1] / 5).float().mean(0)
