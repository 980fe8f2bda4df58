"""log p(v) + log Z of each row under a DBM. Labels are summed out."""

import torch
from torch import Tensor

from dbn import kernels
from dbn.inference import exact
from dbn.inference.inputs import chunks, padded, widest
from dbn.models import DBM
from dbn.models.layered import Layered


def bound_scores(dbm: DBM, rows: Tensor, max_iterations: int = 100) -> Tensor:
    """The mean-field bound, which holds whether or not mean field has converged."""
    layers = dbm.layered()
    links = [kernels.Link(link.weight.double()) for link in layers.links]
    precise = Layered(layers.units, links, [bias.double() for bias in layers.biases])
    scores = []
    for part in chunks(rows, widest(dbm)):
        means = [mean.double() for mean in dbm.infer(part, max_iterations=max_iterations).means]
        scores.append(precise.bound(means, dbm.visible.standardize(part).double()))
        scores[-1] += dbm.visible.log_jacobian(part)
    return torch.cat(scores)


def exact_scores(dbm: DBM, rows: Tensor) -> Tensor:
    model = dbm.undirected()
    standard = padded(dbm.visible.standardize(rows), model.visible.size)
    return exact.exact_log_marginals(model, standard) + dbm.visible.log_jacobian(rows)
