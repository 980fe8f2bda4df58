"""log p(v) + log Z of each row under a DBM. Labels are summed out."""

import copy

import torch
from torch import Generator, Tensor

from dbn.couplings import Dense
from dbn.inference.density import exact
from dbn.inference.inputs import chunks
from dbn.models import DBM, Bipartite
from dbn.models.generative import padded
from dbn.samplers import AnnealingPath
from dbn.units import join


def bound_scores(dbm: DBM, rows: Tensor, max_iterations: int = 100) -> Tensor:
    """The mean-field bound, which holds whether or not mean field has converged. Each label has its own."""
    precise, scores = copy.deepcopy(dbm).double().layered(), []
    for part in chunks(rows, dbm.widest):
        standard, bounds = dbm.visible.standardize(part).double(), []
        for label in torch.eye(dbm.classes)[:, None].expand(-1, len(part), -1) if dbm.classes else [None]:
            means = dbm.infer(part, label, max_iterations=max_iterations).means
            bounds.append(precise.bound([mean.double() for mean in means], standard))
        scores.append(torch.stack(bounds).logsumexp(0) + dbm.visible.log_jacobian(part))
    return torch.cat(scores)


def annealed_scores(dbm: DBM, rows: Tensor, steps: int, generator: Generator) -> Tensor:
    """A tighter bound: one AIS run for each row, from mean field to the posterior. Labels are summed out.

    Given a row, the other layers are an RBM of the odd ones against the even ones. A row with gaps keeps
    the mean-field bound.
    """
    model, size, scores = dbm.undirected(), dbm.visible.units.size, []
    odd, even = model.hidden, join(dbm.layered().units[2::2])
    coupling, (own_bias, even_bias) = Dense(model.weight[size:].T), model.visible_bias.tensor_split([size])
    betas = torch.linspace(0, 1, steps + 1, dtype=torch.float64)
    for part in chunks(rows, dbm.widest):
        standard = dbm.visible.standardize(part).nan_to_num()
        odd_bias = torch.addmm(model.hidden_bias, standard, model.weight[:size])
        guess = model.hidden_field(torch.cat(dbm.infer(part).means[::2], 1))
        path = AnnealingPath(
            Bipartite(odd, even, coupling, odd_bias, even_bias, (guess, torch.ones_like(guess)))
        )
        start = odd.log_normalizer(guess.double()).sum(1) + even.log_normalizer(0 * even_bias[None]).sum()
        own = (standard * own_bias - dbm.visible.units.energy(standard)).sum(1) + dbm.visible.log_jacobian(
            part
        )
        scores.append(start + own + path.run(odd.sample(guess, generator), betas, generator)[1])
    whole, has_gaps = torch.cat(scores), rows.isnan().any(1)
    return whole.index_put((has_gaps,), bound_scores(dbm, rows[has_gaps])) if has_gaps.any() else whole


def exact_scores(dbm: DBM, rows: Tensor) -> Tensor:
    model = dbm.undirected()
    standard = padded(dbm.visible.standardize(rows), model.visible.size)
    return exact.exact_log_marginals(model, standard) + dbm.visible.log_jacobian(rows)
