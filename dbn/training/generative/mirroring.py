"""Starting an RBM as the one below it, upside down (Hinton, Osindero and Teh 2006).

The two-layer DBN then starts with the lower RBM's likelihood and a tight bound, which training raises.
From random weights, the upper RBM must first catch up with the lower one's own prior, and may never do so.
"""

import math

import torch

from dbn.couplings import Dense
from dbn.data.batches import Batch
from dbn.models import RBM

_SPARE_ACTIVITY = 0.05
"""Units that are mostly off disturb the mirrored ones little, and cost the sampler little."""


def can_mirror(rbm: RBM, below: RBM) -> bool:
    """Whether both are binary throughout, and `rbm` has a hidden unit for each visible one below."""
    layers = below.visible.units, rbm.visible.units, rbm.hidden_units
    is_binary = all(block.name == "bernoulli" for units in layers for _, block in units.blocks)
    is_dense = rbm.coupling_kind is below.coupling_kind is Dense
    return is_binary and is_dense and rbm.hidden_units.size >= below.visible.units.size


@torch.no_grad()
def mirror(rbm: RBM, below: RBM, states: Batch) -> None:
    """`states` are samples of the layer that the two share. Spare hidden units keep their random weights."""
    rbm.start_from(states.values, states.weight)
    count = below.visible.units.size
    rbm.weight[:, :count] = below.weight.T
    rbm.hidden_bias[:count] = below.visible_bias
    rbm.hidden_bias[count:] += math.log(_SPARE_ACTIVITY / (1 - _SPARE_ACTIVITY))
    rbm.visible_bias.copy_(below.hidden_bias - _SPARE_ACTIVITY * rbm.weight[:, count:].sum(1))
