"""The deep belief network of Hinton, Osindero and Teh (2006)."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import torch
from torch import Generator, Tensor, nn

from dbn.couplings import Coupling
from dbn.couplings.directed import Untied
from dbn.errors import DBNError
from dbn.models.bipartite import Bipartite
from dbn.models.checks import as_rows
from dbn.models.generative import Generative
from dbn.models.layer_pair import LayerPair, plain_layers
from dbn.models.rbm import RBM
from dbn.registry import register
from dbn.units import Units, join


def _own(values: Tensor) -> nn.Parameter:
    return nn.Parameter(values.detach().clone(memory_format=torch.contiguous_format))


class DirectedLayer(nn.Module):
    """Generative weights, (upper, lower), and separate recognition weights, (lower, upper).

    Both start as the RBM's.
    """

    def __init__(self, rbm: RBM) -> None:
        super().__init__()
        self.visible = copy.deepcopy(rbm.visible)
        self.hidden_units, self.coupling_kind = copy.deepcopy(rbm.hidden_units), rbm.coupling_kind
        self.geometry, self.sizes = rbm.geometry, rbm.sizes
        self.recognition_weight, self.recognition_bias = _own(rbm.weight), _own(rbm.hidden_bias)
        self.generative_weight, self.generative_bias = _own(rbm.weight.mT), _own(rbm.visible_bias)

    @property
    def is_tied(self) -> bool:
        return torch.equal(self.recognition_weight, self.generative_weight.mT)

    def to_rbm(self) -> RBM:
        """The RBM that this layer came from, as long as it `is_tied`."""
        rbm = RBM.from_spec(RBM.spec(self))  # type: ignore[arg-type]
        rbm.visible, rbm.hidden_units = copy.deepcopy((self.visible, self.hidden_units))
        rbm.weight, rbm.hidden_bias = _own(self.recognition_weight), _own(self.recognition_bias)
        rbm.visible_bias = _own(self.generative_bias)
        return rbm

    def coupling(self) -> Coupling:
        return self.coupling_kind(self.recognition_weight, self.sizes, **self.geometry)

    def layer_pair(self) -> LayerPair:
        visible, up = self.visible, self.coupling().onward()
        coupling = Untied(up, up.reversed(self.generative_weight))
        biases = self.generative_bias, up.spread(self.recognition_bias)
        model = Bipartite(visible.units, self.hidden_units.output, coupling, *biases)
        return LayerPair(model, visible.location, visible.log_deviation.exp(), visible.mean)


def label_count(units: Units) -> int:
    """The size of the one categorical group that ends a layer of several blocks, or 0."""
    last = units.blocks[-1][1]
    return last.size if last is not units and last.name == "categorical" and len(last.variables) == 1 else 0


@register
class DBN(Generative):
    """An undirected top RBM, with optional label units, over directed layers. Build it with `from_rbms`.

    Examples
    --------
    >>> net = DBN.from_rbms([RBM(6, 4), RBM(4, 3)])
    >>> net.sample(5, steps=10).shape
    torch.Size([5, 6])
    """

    name = "dbn"

    def __init__(self, layers: Sequence[DirectedLayer], top: RBM, classes: int = 0) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)
        self.top = top
        self.classes = classes

    @classmethod
    @torch.inference_mode(False)
    def from_rbms(cls, rbms: Sequence[RBM], *, labels: bool | None = None) -> "DBN":
        """Assemble copies of a greedy stack, bottom first.

        With `labels`, the top RBM's last visible block is one categorical group of label units. By
        default that is assumed when the top RBM is wider than the hidden layer below it.
        """
        if isinstance(rbms, RBM) or not len(rbms):
            raise DBNError("A DBN needs a list of at least one RBM.")
        if len({(rbm.weight.dtype, rbm.weight.device) for rbm in rbms}) > 1:
            raise DBNError("The RBMs differ in dtype or device. Bring them to one with `.to`.")
        *lower, top = rbms
        classes = label_count(top.visible.units)
        if labels is None:
            labels = bool(classes and lower) and top.visible.units.size > lower[-1].hidden_units.output.size
        if labels and not classes:
            raise DBNError("For labels, the top RBM's visible layer must end in one categorical block.")
        net = cls([DirectedLayer(rbm) for rbm in lower], copy.deepcopy(top), classes if labels else 0)
        inputs = [*(rbm.visible.units for rbm in lower), net.top_input_units]
        for number, (below, above) in enumerate(zip(lower, inputs[1:], strict=True), 1):
            if (output := below.hidden_units.output).spec() != above.spec():
                raise DBNError(
                    f"RBM {number} has {output} hidden units, but RBM {number + 1} has {above} "
                    "visible units. They must be the same, apart from a categorical label block on top."
                )
        for number, (below, upper) in enumerate(pairwise(rbms), 1):
            maps = getattr(below.coupling(), "blocks", None)
            if upper.geometry and upper.geometry["inputs"] != (
                given := maps and [maps.maps, *maps.pooled_sides]
            ):
                raise DBNError(
                    f"RBM {number + 1} has filters for the shape {upper.geometry['inputs']}, but RBM "
                    f"{number} "
                    + (f"gives {given}." if given else "is dense. Filters go below all dense layers.")
                )
        if all(not rbm.is_seeded and rbm.is_untouched for rbm in rbms):
            net._start, net.is_seeded = net._checksum(), False
        return net

    def couplings(self) -> Sequence[Coupling]:
        return [part.coupling() for part in self.parts]

    @torch.no_grad()
    def draw_weights(self, generator: Generator | None) -> None:
        super().draw_weights(generator)
        for layer in self.directed:
            layer.generative_weight.copy_(layer.recognition_weight.mT)

    def spec(self) -> dict[str, Any]:
        return {"rbms": [RBM.spec(part) for part in self.parts], "classes": self.classes}  # type: ignore[arg-type]

    @classmethod
    def from_spec(cls, spec: dict[str, Any]) -> "DBN":
        return cls.from_rbms([RBM.from_spec(rbm) for rbm in spec["rbms"]], labels=bool(spec["classes"]))

    @property
    def only_rbm(self) -> "RBM | DBN":
        return self if self.layers else self.top

    @property
    def directed(self) -> list[DirectedLayer]:
        return list(self.layers)  # type: ignore[arg-type]

    @property
    def parts(self) -> list[DirectedLayer | RBM]:
        return [*self.directed, self.top]

    @property
    def top_input_units(self) -> Units:
        """The top RBM's visible units without the labels."""
        units = self.top.visible.units
        return join([block for _, block in units.blocks[:-1]]) if self.classes else units

    @property
    def layer_units(self) -> list[Units]:
        first = self.bottom.units if self.layers else self.top_input_units
        return [first, *(part.hidden_units.output for part in self.parts)]

    def to_rbms(self) -> list[RBM]:
        """Copies of the stack's RBMs. After up-down, the lower ones take the recognition weights."""
        return [*(layer.to_rbm() for layer in self.directed), copy.deepcopy(self.top)]

    def layer_pairs(self) -> list[LayerPair]:
        """Every step from one layer to the next. In the top one the labels rest at their prior."""
        top = self.top.layer_pair()
        if self.classes:
            rest, prior = slice(-self.classes), top.lower_mean[-self.classes :].nan_to_num(1 / self.classes)
            model = top.standard.given_last_block(prior)
            top = LayerPair(model, top.location[rest], top.scale[rest], top.lower_mean[rest])
        return [*(layer.layer_pair() for layer in self.directed), top]

    def fill(self, visible: Tensor) -> Tensor:
        # Making the pairs is a tenth of the work of predicting one row.
        is_complete = not torch.compiler.is_exporting() and not visible.isnan().any()
        return visible if is_complete else self.layer_pairs()[0].fill(visible)

    def _up(self, visible: Any, depth: int) -> list[Tensor]:
        pairs = self.layer_pairs()
        layers = [pairs[0].fill(as_rows(visible, pairs[0].lower.size, self.reference))]
        for pair in pairs[:depth]:
            layers.append(pair.up(layers[-1]))
        return layers

    def hidden_means(self, visible: Any, depth: int) -> list[Tensor]:
        return self._up(visible, depth)[1:]

    def inverse_transform(self, features: Any, *, layer: int | None = None) -> Tensor:
        pairs = self.layer_pairs()[: self.layer_number(layer)]
        values = as_rows(features, pairs[-1].upper.size, self.reference, "hidden")
        for pair in reversed(pairs):
            values = pair.down(values)
        return values

    def predict_proba(self, visible: Any) -> Tensor:
        """p(label | v), from a deterministic pass up and the exact free energy of each label."""
        self.one_hot()
        standard = self.layer_pairs()[-1].standardize(self._up(visible, len(self.layers))[-1])
        return self.top.bipartite().label_scores(standard).softmax(1)

    def undirected(self, label: int | None = None) -> Bipartite:
        model = self.top.undirected()
        return model if label is None else model.given_last_block(self.one_hot(label))

    def chain_labels(self, n: int, generator: Generator) -> Tensor | None:
        """Above filters no chain passes from one label to another, so labels are drawn as the data had
        them."""
        if not (self.classes and self.geometries[0] and self.top.visible.has_seen_data):
            return None
        return torch.multinomial(self.top.visible.mean[-self.classes :], n, True, generator=generator)

    def posterior(self, visible: Tensor, generator: Generator) -> tuple[Tensor, Tensor]:
        (*lower, top), values = self.layer_pairs(), self.fill(visible)
        for pair in lower:
            visible = values = pair.upper.sample(pair.up_field(values), generator)
        guess = top.standardize(values)
        if self.classes:
            guess = torch.cat([guess, self.top.bipartite().label_scores(guess).softmax(1)], 1)
        return top.standardize(visible), guess

    @torch.no_grad()
    def emit(self, states: Tensor, label: int | None, means: bool, generator: Generator) -> Tensor:
        """One more sweep in the top RBM, then one stochastic pass down."""
        model = self.undirected(label)
        values = model.hidden.sample(model.hidden_field(states), generator)
        *lower, top = self.layer_pairs()
        # The top RBM knows which unit of a pooled block is on.
        pairs = [*lower, top if self.classes else replace(top, standard=model)]
        for depth, pair in reversed(list(enumerate(pairs))):
            field = pair.down_field(values)
            standard = pair.lower.mean(field) if means and not depth else pair.lower.sample(field, generator)
            values = pair.location + pair.scale * standard
        return values

    def unrolled(self) -> list[Any]:
        return [pair.up_layer() for pair in self.layer_pairs()]

    def to_sequential(self) -> nn.Sequential:
        """Copies of the recognition weights as plain torch.nn layers that compute `transform`."""
        return plain_layers(self.unrolled(), self.layer_units[1:])

    @torch.no_grad()
    def copy_to(self, module: nn.Module) -> None:
        """Copy the recognition weights into the first Linear or Conv layers of your `module`, in order."""
        ours = [layer if isinstance(layer, nn.Linear) else layer.plain() for layer in self.unrolled()]
        kinds = tuple(dict.fromkeys(map(type, ours)))
        theirs: Any = [layer for layer in module.modules() if isinstance(layer, kinds)]
        wanted, found = (
            [(one.weight.shape[1], len(one.weight), *one.weight.shape[2:]) for one in side]
            for side in (ours, theirs)
        )
        names = " and ".join(kind.__name__ for kind in kinds)
        if found[: len(wanted)] != wanted:
            raise DBNError(f"The module's {names} layers must start with sizes {wanted}, but are {found}.")
        if any(layer.bias is None for layer in theirs[: len(ours)]):
            raise DBNError(f"The module's {names} layers need biases, to compute the same features.")
        for source, target in zip(ours, theirs, strict=False):
            target.weight.copy_(source.weight)
            target.bias.copy_(source.bias)
