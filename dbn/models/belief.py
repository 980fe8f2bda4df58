"""The deep belief network of Hinton, Osindero and Teh (2006)."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Generator, Tensor, nn

from dbn.errors import DBNError
from dbn.models.bipartite import Bipartite
from dbn.models.checks import as_rows, check_label
from dbn.models.generative import Generative
from dbn.models.level import Level
from dbn.models.rbm import RBM
from dbn.units import Categorical, Units, join


def _own(values: Tensor) -> nn.Parameter:
    return nn.Parameter(values.detach().clone(memory_format=torch.contiguous_format))


class DirectedLayer(nn.Module):
    """Generative weights, (upper, lower), and separate recognition weights, (lower, upper).

    Both start as the RBM's.
    """

    def __init__(self, rbm: RBM) -> None:
        super().__init__()
        self.visible = copy.deepcopy(rbm.visible)
        self.hidden_units = rbm.hidden_units
        self.recognition_weight, self.recognition_bias = _own(rbm.weight), _own(rbm.hidden_bias)
        self.generative_weight, self.generative_bias = _own(rbm.weight.T), _own(rbm.visible_bias)

    @property
    def is_tied(self) -> bool:
        return torch.equal(self.recognition_weight, self.generative_weight.T)

    def to_rbm(self) -> RBM:
        """The RBM that this layer came from, as long as it `is_tied`."""
        units = {"visible": self.visible.units, "hidden": self.hidden_units}
        rbm = RBM(*self.recognition_weight.shape, **units)  # type: ignore[arg-type]
        rbm.visible = copy.deepcopy(self.visible)
        rbm.weight, rbm.hidden_bias = _own(self.recognition_weight), _own(self.recognition_bias)
        rbm.visible_bias = _own(self.generative_bias)
        return rbm

    def level(self) -> Level:
        visible = self.visible
        return Level(
            *(visible.units, self.hidden_units),
            *(self.recognition_weight, self.recognition_bias, self.generative_weight, self.generative_bias),
            *(visible.location, visible.log_scale.exp(), visible.mean),
        )


class DBN(Generative):
    """An undirected top RBM, with optional label units, over directed layers. Build it with `from_rbms`.

    Examples
    --------
    >>> net = DBN.from_rbms([RBM(6, 4), RBM(4, 3)])
    >>> net.sample(5, steps=10).shape
    torch.Size([5, 6])
    """

    def __init__(self, layers: Sequence[DirectedLayer], top: RBM, classes: int = 0) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)
        self.top = top
        self.classes = classes

    @classmethod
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
        label_block = top.visible.units.blocks[-1][1]
        has_label_block = (
            len(top.visible.units.blocks) > 1
            and isinstance(label_block, Categorical)
            and len(label_block.categories) == 1
        )
        if labels is None:
            labels = has_label_block and bool(lower) and top.weight.shape[0] > lower[-1].weight.shape[1]
        if labels and not has_label_block:
            raise DBNError("For labels, the top RBM's visible layer must end in one categorical block.")
        net = cls(
            [DirectedLayer(rbm) for rbm in lower], copy.deepcopy(top), label_block.size if labels else 0
        )
        inputs = [*(rbm.visible.units for rbm in lower), net.top_input_units]
        for number, (below, above) in enumerate(zip(lower, inputs[1:], strict=True), 1):
            if below.hidden_units.spec() != above.spec():
                raise DBNError(
                    f"RBM {number} has {below.hidden_units} hidden units, but RBM {number + 1} has {above} "
                    "visible units. They must be the same, apart from a categorical label block on top."
                )
        return net

    @property
    def directed(self) -> list[DirectedLayer]:
        return list(self.layers)  # type: ignore[arg-type]

    @property
    def top_input_units(self) -> Units:
        """The top RBM's visible units without the labels."""
        units = self.top.visible.units
        return join([block for _, block in units.blocks[:-1]]) if self.classes else units

    @property
    def layer_units(self) -> list[Units]:
        return [
            *(layer.visible.units for layer in self.directed),
            self.top_input_units,
            self.top.hidden_units,
        ]

    def to_rbms(self) -> list[RBM]:
        """Copies of the stack's RBMs. After up-down, the lower ones take the recognition weights."""
        return [*(layer.to_rbm() for layer in self.directed), copy.deepcopy(self.top)]

    def levels(self) -> list[Level]:
        """Every step from one layer to the next. In the top one the labels rest at their prior."""
        top, visible = self.top, self.top.visible
        width = top.weight.shape[0] - self.classes
        prior = visible.mean[width:].nan_to_num(1 / max(self.classes, 1))
        weight = top.weight[:width]
        top_level = Level(
            *(self.top_input_units, top.hidden_units),
            *(weight, top.hidden_bias + prior @ top.weight[width:], weight.T, top.visible_bias[:width]),
            *(visible.location[:width], visible.log_scale[:width].exp(), visible.mean[:width]),
        )
        return [*(layer.level() for layer in self.directed), top_level]

    def fill(self, visible: Tensor) -> Tensor:
        return self.levels()[0].fill(visible)

    def _up(self, visible: Any, depth: int) -> Tensor:
        levels = self.levels()
        values = levels[0].fill(as_rows(visible, levels[0].lower.size, self.reference))
        for level in levels[:depth]:
            values = level.up(values)
        return values

    def transform(self, visible: Any, *, layer: int | None = None) -> Tensor:
        return self._up(visible, self.layer_number(layer))

    def inverse_transform(self, features: Any, *, layer: int | None = None) -> Tensor:
        levels = self.levels()[: self.layer_number(layer)]
        values = as_rows(features, levels[-1].upper.size, self.reference, "hidden")
        for level in reversed(levels):
            values = level.down(values)
        return values

    def predict_proba(self, visible: Any) -> Tensor:
        """p(label | v), from a deterministic pass up and the exact free energy of each label."""
        check_label(0, self.classes)
        top = self.levels()[-1]
        standard = (self._up(visible, len(self.layers)) - top.location) / top.scale
        return self.top.bipartite(with_base=False).label_scores(standard).softmax(1)

    def undirected(self, label: int | None = None) -> Bipartite:
        model = self.top.bipartite().detached()
        if label is None:
            return model
        check_label(label, self.classes)
        return model.given_last_block(torch.eye(self.classes).to(self.reference)[label])

    @torch.no_grad()
    def emit(self, states: Tensor, label: int | None, means: bool, generator: Generator) -> Tensor:
        """One more sweep in the top RBM, then one stochastic pass down."""
        model = self.undirected(label)
        values = model.hidden.sample(model.hidden_field(states), generator)
        for depth, level in reversed(list(enumerate(self.levels()))):
            field = level.down_field(values)
            standard = (
                level.lower.mean(field) if means and not depth else level.lower.sample(field, generator)
            )
            values = level.location + level.scale * standard
        return values

    def to_sequential(self) -> nn.Sequential:
        """Copies of the recognition weights as plain torch.nn layers that compute `transform`."""
        layers = [part for level in self.levels() for part in (level.up_linear(), *level.upper.activation())]
        return nn.Sequential(*layers).to(self.reference)

    @torch.no_grad()
    def copy_to(self, module: nn.Module) -> None:
        """Copy the recognition weights into the first Linear layers of your own `module`, in order."""
        ours = [level.up_linear() for level in self.levels()]
        theirs = [layer for layer in module.modules() if isinstance(layer, nn.Linear)]
        wanted, found = ([(one.in_features, one.out_features) for one in side] for side in (ours, theirs))
        if found[: len(wanted)] != wanted:
            raise DBNError(f"The module's Linear layers must start with sizes {wanted}, but are {found}.")
        if any(layer.bias is None for layer in theirs[: len(ours)]):
            raise DBNError("The module's Linear layers need biases, to compute the same features.")
        for source, target in zip(ours, theirs, strict=False):
            target.weight.copy_(source.weight)
            target.bias.copy_(source.bias)
