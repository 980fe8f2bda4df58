"""What a sampler supplies. One contrastive update trains RBMs, DBNs and DBMs with any of them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from inspect import signature
from typing import Any, ClassVar, Self

import torch
from torch import Generator, Tensor

from dbn.errors import DBNError
from dbn.models import Bipartite
from dbn.registry import METHODS, Named
from dbn.samplers.annealing import AnnealingPath

State = dict[str, Tensor]
"""All that a sampler remembers, and so what a checkpoint holds. "visible" has a row for each chain. A step
may add "hidden_mean", the hidden means given those rows, to spare its caller the product; "pace", the share
of the learning rate that the chains can keep up with; and "trajectory", which the model then keeps."""

_CHAINS_AT_ONCE = 10_000


@dataclass
class Sampler(Named, ABC):
    """Markov chains in a `model` of two layers, whose real values are standardised. Autograd is off.

    A sampler needs a `name` and `step`. It keeps nothing itself: all that changes is in its state.

    Examples
    --------
    >>> class Sweeps(Sampler):
    ...     name = "sweeps"
    ...     def step(self, model, state, steps, generator):
    ...         return {"visible": model.gibbs(state["visible"], steps, generator)}
    """

    registry = METHODS
    is_persistent: ClassVar[bool] = True
    """Whether chains go on from one update to the next. If not, they start at each batch."""
    usual_chains: ClassVar[int | None] = None
    """What `chains: auto` means; by default the batch size."""
    reads: ClassVar[tuple[str, ...]] = ("gibbs_steps", "chains")
    """The settings that have an effect on it."""
    keeps_trajectory: ClassVar[bool] = False
    """Whether it keeps earlier models, which it cannot do if the units' own parameters change."""

    temperatures: int = 10
    classes: int = 0
    """The number of label units that end the visible layer."""
    is_grey: bool = False
    """Whether the data lies between the states of the visible units, as probabilities do."""

    @classmethod
    def made(cls, **fields: Any) -> Self:
        """A sampler with these fields, which a subclass's own constructor need not know of."""
        try:
            signature(cls).bind()
        except TypeError as error:
            raise DBNError(f"The {cls.name} sampler is made by name ({error}). Give it a default.") from None
        vars(sampler := cls()).update(fields)
        return sampler

    def init(self, model: Bipartite, visible: Tensor, generator: Generator) -> State:
        """The state of chains that start at these rows."""
        return {"visible": visible}

    @abstractmethod
    def step(self, model: Bipartite, state: State, steps: int, generator: Generator) -> State:
        """The state after `steps` sweeps."""

    def readings(self, state: State) -> dict[str, float]:
        """Figures of the chains that belong in the history, such as a swap rate."""
        return {}

    def advance(self, model: Bipartite, state: State, steps: int, generator: Generator) -> State:
        """`step`, with its result checked."""
        state = self.step(model, state, steps, generator)
        visible = state.get("visible") if isinstance(state, dict) else None
        if not (isinstance(visible, Tensor) and visible.ndim == 2 and visible.shape[1] == model.visible.size):
            raise DBNError(
                f'`step` of the {self.name} sampler must return a dict of tensors in which "visible" has the '
                f"shape (chains, {model.visible.size})."
            )
        return state | {"visible": visible.to(model.visible_bias)}

    def draw(self, model: Bipartite, count: int, steps: int, generator: Generator) -> Iterator[Tensor]:
        """The visible states of `count` independent chains after `steps` sweeps, some chains at a time.

        The first half of the sweeps anneal, so that the chains spread over modes between which plain
        Gibbs would never move.
        """
        path, rising = AnnealingPath(model), steps // 2
        for start in range(0, count, _CHAINS_AT_ONCE):
            visible = path.draw_base(min(_CHAINS_AT_ONCE, count - start), generator)
            if rising:
                visible = path.carry(
                    visible, torch.linspace(0, 1, rising + 1, dtype=torch.float64), generator
                )
            state = self.init(model, visible, generator)
            yield self.advance(model, state, steps - rising, generator)["visible"]
