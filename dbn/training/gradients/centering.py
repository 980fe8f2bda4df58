"""The likelihood gradient of a chain of layers, from data states and model states.

Centering (Montavon and Müller 2012) measures each layer from its running mean. The step is taken in
those coordinates and then turned back, so the stored parameters stay ordinary ones, and moving an
offset never changes the distribution.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from dbn import kernels
from dbn.couplings import Coupling
from dbn.couplings.base import evened
from dbn.training.optimizer import NO_L1, L1Decay, Optimizer

OFFSET_RATE = 0.01
Gradient = tuple[Sequence[kernels.Outer], Tensor]
"""In the parameters of an RBM: the terms for its weight, then its visible and hidden biases side by side."""


class Statistics:
    """The states or means of each layer, in the data or in the model's chains, and a weight for each row."""

    def __init__(self, layers: Sequence[Tensor], weight: Tensor | None = None) -> None:
        self.layers = layers
        self.weighted = layers if weight is None else [states * weight[:, None] for states in layers]


def ascend_likelihood(
    couplings: Sequence[Coupling],
    biases: Sequence[Tensor],
    data: Statistics,
    chains: Statistics,
    optimizer: Optimizer,
    offsets: dict[str, Tensor] | None,
    sparsity: tuple[float, float] | None = None,
    extra: Gradient | None = None,
    l1: L1Decay = NO_L1,
) -> None:
    """One update. The running means live in `offsets`, as "offset0" and so on; None turns centering off.

    `sparsity` is a target for the mean of each unit in the last layer, and the cost of missing it.
    """
    sizes = [states.shape[1] for states in data.layers]
    means = torch.cat([states.mean(0) for states in (*data.weighted, *chains.weighted)])
    data_mean, chain_mean = optimizer.ranks.average(means).chunk(2)
    difference = data_mean - chain_mean
    if extra:
        difference += optimizer.ranks.average(extra[1])
    data_means, differences = data_mean.split(sizes), difference.split(sizes)
    centres = []
    if offsets is not None:
        # A bias that a whole map shares can only make up for an offset that is the same everywhere.
        for layer, mean in enumerate([evened(data_means[0], couplings[0].channels), *data_means[1:]]):
            if f"offset{layer}" not in offsets:
                offsets[f"offset{layer}"] = mean.clone()
            centres.append(offsets[f"offset{layer}"].lerp_(mean, OFFSET_RATE))
    for layer, coupling in enumerate(couplings):
        above = layer + 1
        terms = [
            kernels.Outer(data.layers[layer], data.weighted[above], 1 / len(data.layers[0])),
            kernels.Outer(chains.layers[layer], chains.weighted[above], -1 / len(chains.layers[0])),
            *(extra[0] if extra else ()),
        ]
        if centres:
            lower = torch.stack([centres[layer], differences[layer]])
            terms.append(kernels.Outer(lower, torch.stack([differences[above], centres[above]]), -1.0))
        pair = (centres[layer], centres[above]) if centres else None
        if shifts := optimizer.ascend_coupling(coupling, terms, pair, l1):
            biases[layer].sub_(shifts[0])
            biases[above].sub_(coupling.gathered(shifts[1]), alpha=1 / coupling.uses)
    if sparsity:
        differences[-1].add_(sparsity[0] - data_means[-1], alpha=sparsity[1])
    gathered = (one.gathered(own) for one, own in zip(couplings, differences[1:], strict=True))
    for bias, difference in zip(biases, [differences[0], *gathered], strict=True):
        optimizer.ascend(bias, difference, is_averaged=True)
