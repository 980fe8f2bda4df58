"""Layers on the kernels take the step that autograd would."""

import copy

import pytest
import torch

from dbn.couplings import Dense
from dbn.data.batches import Batch
from dbn.kernels.compiled import HAS_PAIRS
from dbn.models.network import Network
from dbn.training.networks.backpropagation import NetworkObjective
from dbn.training.optimizer import Optimizer
from dbn.units import Bernoulli


class Squares(NetworkObjective):
    def losses(self, batch, generator):
        return (self.model(batch.values, self.product) - batch.values[:, :3]).square().mean(1)


@pytest.mark.parametrize("frozen", [0, 1])
def test_steps_on_couplings_follow_autograd(frozen, generator):
    start = Network(300, [Bernoulli(250), Bernoulli(270)], 3)
    start.randomize(generator)
    start.linears[-1].weight.data.normal_(0, 0.1, generator=generator)
    start.layers[:frozen].requires_grad_(False)
    batches, changes = torch.rand(5, 20, 300, generator=generator), []
    for may_round in (True, False):
        network = copy.deepcopy(start)
        objective = Squares(network, may_round=may_round)
        if may_round and not HAS_PAIRS:
            objective._couplings = {layer: Dense(layer.weight) for layer in network.linears[:-1]}
        optimizer = Optimizer(network, adam=False, momentum=0.5, decay=0.001)
        with torch.no_grad():
            for step, batch in enumerate(batches, 1):
                optimizer.prepare(0.02, step)
                objective.step(Batch(batch), optimizer, generator)
        changes.append([new - old for new, old in zip(network.parameters(), start.parameters(), strict=True)])
    assert changes[0][2].any()
    for rounded, exact in zip(*changes, strict=True):
        # bfloat16 keeps 8 bits of each factor.
        assert (rounded - exact).norm() <= (4 / 2**8 if HAS_PAIRS else 1e-3) * exact.norm()
