"""log p(v) + log Z of each row under a DBM. Labels are summed out."""

import copy

import torch
from torch import Tensor

from dbn.inference.density import exact
from dbn.inference.inputs import chunks
from dbn.models import DBM
from dbn.models.generative import padded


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


def exact_scores(dbm: DBM, rows: Tensor) -> Tensor:
    model = dbm.undirected()
    standard = padded(dbm.visible.standardize(rows), model.visible.size)
    return exact.exact_log_marginals(model, standard) + dbm.visible.log_jacobian(rows)
