"""Potts units: the sites of a sequence, each a softmax over the same symbols."""

from torch import Generator, Tensor

from dbn import kernels
from dbn.errors import DBNError
from dbn.registry import register
from dbn.units.categorical import Categorical


@register
class Potts(Categorical):
    name = "potts"

    def __init__(self, size: int, symbols: int | None = None) -> None:
        if not isinstance(symbols, int) or symbols < 2:
            raise DBNError("potts units need `symbols`, a whole number from 2. For a table, use categorical.")
        super().__init__(size, symbols)
        self.symbols = symbols

    def sample(self, field: Tensor, generator: Generator) -> Tensor:
        return kernels.draw_sites(field, self.symbols, generator)

    def to_zero_sum(self, weight: Tensor) -> Tensor:
        """Make each site's rows of `weight` add up to zero, in place. Returns what each column has lost.

        One symbol of a site is always on, so adding that to the hidden biases restores the model.
        """
        table = weight.unflatten(0, (-1, self.symbols))
        means = table.mean(1, keepdim=True)
        table.sub_(means)
        return means.sum((0, 1))
