"""A network in the coordinates that it trains best in."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from dbn import kernels
from dbn.couplings.base import evened
from dbn.models.filters import Filters
from dbn.models.network import Network, Product, plain_product

_LEAST_SPREAD = 0.1


class Noise(NamedTuple):
    dropout: float = 0.0
    input_dropout: float = 0.0


class CentredNetwork(nn.Module):
    """Each layer takes its inputs less their means over `sample`, until `release` is called.

    Binary units rest near one half, so without this every weight of a unit would mostly move its bias,
    and dropout would drown the little by which features differ between rows. Inputs that all lie close
    together, as those in 0..1 do, are also spread out, so that weight decay treats them like standard ones.
    So are inputs whose variances sum to less than `least_variance`: a few inputs each need larger weights.
    """

    def __init__(self, network: Network, sample: Tensor, noise: Noise, least_variance: float = 0) -> None:
        super().__init__()
        self.network, self.hidden_units, self.noise = network, network.hidden_units, noise
        self.centres = [inputs.mean(0) for inputs in network.layer_inputs(sample)]
        for index, geometry in enumerate(network.geometries):
            self.centres[index] = evened(self.centres[index], geometry["inputs"][0])
        spreads = sample[:, : network.n_inputs].std(0, correction=0)
        widest, whole = (max(spread.item(), _LEAST_SPREAD) for spread in (spreads.max(), spreads.norm()))
        self.gain = max(1 / min(widest, 1), math.sqrt(least_variance) / whole)
        self._shift_biases(1)
        network.linears[0].weight.data /= self.gain

    @torch.no_grad()
    def _shift_biases(self, sign: int) -> None:
        for layer, centre in zip(self.network.linears, self.centres, strict=True):
            if isinstance(layer, Filters):
                layer.bias.add_(layer.response(centre), alpha=sign)
            else:
                layer.bias.addmv_(layer.weight, centre, alpha=sign)

    def release(self) -> None:
        """Make the network compute by itself what this one does."""
        self.network.linears[0].weight.data *= self.gain
        self._shift_biases(-1)

    def forward(self, inputs: Tensor, generator: Any = None, product: Product = plain_product) -> Tensor:
        """There is noise only if a generator is given."""
        noise = Noise() if generator is None else self.noise

        def prepare(index: int, values: Tensor) -> Tensor:
            values = values - self.centres[index]
            if share := noise.dropout if index else noise.input_dropout:
                kept = kernels.bernoulli(torch.full_like(values, math.log(1 / share - 1)), generator)
                values = values * kept.div_(1 - share)
            return values * self.gain if not index and self.gain > 1 else values

        return product(self.network.linears[-1], self.network.layer_inputs(inputs, prepare, product)[-1])
