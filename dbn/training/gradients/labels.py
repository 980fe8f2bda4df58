"""The exact gradient of log p(label | the other visible units) in an RBM, without autograd."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from dbn import kernels
from dbn.models.bipartite import Bipartite
from dbn.training.gradients.centering import Gradient


def label_gradient(model: Bipartite, visible: Tensor, field: Tensor, weights: Tensor) -> Gradient:
    """The mean over rows, each times its weight. `visible` ends in one-hot labels, and gives `field`."""
    start, scale = model.visible.blocks[-1][0].start, 1 / len(visible)
    labels, label_weights = visible[:, start:], model.weight[start:]
    unlabelled = model.without_label(visible, field)
    errors = weights[:, None] * (labels - model.scores_from_field(unlabelled).softmax(1))
    by_row, by_label = torch.zeros_like(field), torch.empty_like(label_weights)
    for label, error in enumerate(errors.T):
        hidden = model.hidden.mean(unlabelled + label_weights[label])
        by_row.addcmul_(error[:, None], hidden)
        by_label[label] = error @ hidden
    features = pad(visible[:, :start], (0, len(by_label)))
    label_units = pad(visible.new_ones(len(by_label)).diag(), (start, 0))
    biases = pad(torch.cat([errors.sum(0), by_row.sum(0)]), (start, 0))
    terms = [kernels.Outer(features, by_row, scale), kernels.Outer(label_units, by_label, scale)]
    return terms, scale * biases
