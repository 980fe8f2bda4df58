"""A generative model unrolled into a feed-forward network."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Generator, Tensor, nn

from dbn.models.checks import check_weight_count
from dbn.models.filters import Filters
from dbn.models.generative import Generative
from dbn.models.layer_pair import linear, plain_layers
from dbn.models.stored import Stored
from dbn.registry import register
from dbn.units import Units, build_units

Product = Callable[[nn.Linear, Tensor], Tensor]
"""Applies a layer to its inputs. Training brings a faster one than `plain_product`."""


def plain_product(layer: nn.Linear, inputs: Tensor) -> Tensor:
    return layer(inputs)


def _double_product(layer: nn.Linear, inputs: Tensor) -> Tensor:
    if isinstance(layer, Filters):
        return layer(inputs)
    return nn.functional.linear(inputs, layer.weight.double(), layer.bias.double())


@register
class Network(Stored):
    """Hidden layers of the given units, then a linear head. All parameters start at zero.

    Hidden layer i also takes `feedback[i]` extra inputs: in a DBM, the mean-field means of the layer
    above it. They stand on the right of the row, the lowest layer's first. The lowest layers have filters
    if they have `geometries`.
    """

    name = "network"

    def __init__(
        self,
        inputs: int,
        hidden: Sequence[Units],
        outputs: int,
        feedback: Sequence[int] = (),
        geometries: Sequence[dict[str, Any]] = (),
    ) -> None:
        super().__init__()
        self.n_inputs, self.hidden_units = inputs, copy.deepcopy(list(hidden))
        self.families = nn.ModuleList(units for units in self.hidden_units if isinstance(units, nn.Module))
        self.feedback = [*feedback, *[0] * (len(hidden) - len(feedback))]
        sizes = [inputs, *(units.size for units in hidden), outputs]
        shapes = [(sizes[i] + extra, sizes[i + 1]) for i, extra in enumerate([*self.feedback, 0])]
        self.geometries = list(filter(None, geometries))
        shapes = shapes[len(self.geometries) :]
        check_weight_count(sum(map(math.prod, shapes)))
        dense = (linear(torch.zeros(shape), torch.zeros(shape[1])) for shape in shapes)
        self.layers = nn.ModuleList([*map(Filters, self.geometries), *dense])

    @classmethod
    def of(cls, layers: Sequence[nn.Linear], hidden: Sequence[Units]) -> "Network":
        """A network that owns these layers, the head last."""
        network = cls(layers[0].in_features, hidden, layers[-1].out_features)
        network.layers = nn.ModuleList(layers)
        return network

    @classmethod
    @torch.no_grad()
    def unrolled(cls, generative: Generative, outputs: int) -> "Network":
        """A network whose hidden layers compute `generative.transform`, under a head of zeros."""
        visible, *hidden = generative.layer_units
        layers = generative.unrolled()
        feedback = [
            layer.in_features - units.size for layer, units in zip(layers, [visible, *hidden], strict=False)
        ]
        network = cls(visible.size, hidden, outputs, feedback, generative.geometries).to(generative.reference)
        network.layers = nn.ModuleList([*layers, network.linears[-1]])
        return network

    @property
    def linears(self) -> list[nn.Linear]:
        """Every layer, the head last."""
        return list(self.layers)  # type: ignore[arg-type]

    @torch.no_grad()
    def randomize(self, generator: Generator) -> None:
        """Draw the hidden layers' weights as Glorot and Bengio (2010) do, from a CPU generator."""
        for layer in self.linears[:-1]:
            deviation = math.sqrt(2 / (sum(layer.weight.shape[:2]) * layer.weight[0, 0].numel()))
            layer.weight.copy_(
                deviation * torch.randn(layer.weight.shape, generator=generator, dtype=torch.float32)
            )
            layer.bias.zero_()

    @torch.no_grad()
    def inputs(self, generative: Generative, rows: Tensor) -> Tensor:
        """What `forward` takes: the encoded rows with their gaps filled, and any feedback."""
        filled = generative.fill(rows)
        return torch.cat([filled, *generative.feedback(rows)], 1) if any(self.feedback) else filled

    def layer_inputs(
        self,
        inputs: Tensor,
        prepare: Callable[[int, Tensor], Tensor] = lambda _, values: values,
        product: Product = plain_product,
    ) -> list[Tensor]:
        """What each layer takes, the head last. `prepare` may change it, given the layer's index."""
        values, *extras = inputs.split([self.n_inputs, *self.feedback], 1)
        taken = []
        for index, (units, extra) in enumerate(zip(self.hidden_units, extras, strict=True)):
            taken.append(prepare(index, torch.cat([values, extra], 1) if extra.shape[1] else values))
            values = units.feature(product(self.linears[index], taken[-1]))
        return [*taken, prepare(len(taken), values)]

    def features(self, inputs: Tensor) -> Tensor:
        """The top hidden layer."""
        return self.layer_inputs(inputs)[-1]

    def forward(self, inputs: Tensor, product: Product = plain_product) -> Tensor:
        return product(self.linears[-1], self.layer_inputs(inputs, product=product)[-1])

    @torch.no_grad()
    def predict(self, generative: Generative, rows: Tensor) -> Tensor:
        """Logits, or standardised targets, for encoded rows. NaN marks a missing value."""
        return self.outputs(self.inputs(generative, rows))

    def outputs(self, inputs: Tensor) -> Tensor:
        """`forward` in float64. In float32 a row's last digits would depend on the size of its batch."""
        network = copy.deepcopy(self).double() if self.families else self
        return network(inputs.double(), _double_product).to(inputs.dtype)

    def to_sequential(self) -> nn.Sequential:
        """Copies of the layers of a network without feedback, as plain torch.nn layers."""
        return plain_layers(self.linears, [*self.hidden_units, None])

    def spec(self) -> dict[str, Any]:
        hidden, outputs = [units.spec() for units in self.hidden_units], self.linears[-1].out_features
        sizes = {"inputs": self.n_inputs, "hidden": hidden, "outputs": outputs, "feedback": self.feedback}
        return {"spec": sizes | {"geometries": self.geometries}}

    @classmethod
    def from_spec(cls, spec: dict[str, Any]) -> "Network":
        own = spec["spec"]
        hidden = [build_units(units) for units in own["hidden"]]
        return cls(own["inputs"], hidden, own["outputs"], own["feedback"], own.get("geometries", ()))
