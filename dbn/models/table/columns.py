"""The shape of each column: a smooth map that makes it more Gaussian.

A table here is float64 (rows, columns): numbers as they are, categories as codes from 0, and NaN for gaps.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn


class ColumnMaps(nn.Module):
    """A number x becomes (asinh((x − centre) / width) − mean) / deviation. A large width keeps it linear."""

    centre: Tensor
    width: Tensor
    mean: Tensor
    deviation: Tensor

    def __init__(self, levels: Sequence[int]) -> None:
        """`levels` is each column's number of categories, or 0 for numbers."""
        super().__init__()
        self.levels = list(levels)
        self.real = [column for column, count in enumerate(levels) if not count]
        self.categorical = [column for column, count in enumerate(levels) if count]
        self.categories = [levels[column] for column in self.categorical]
        for name in ("centre", "width", "mean", "deviation"):
            self.register_buffer(name, torch.ones(len(self.real), dtype=torch.float64))

    def standard(self, numbers: Tensor) -> Tensor:
        widths = ((numbers - self.centre) / self.width).clamp(-1e300, 1e300)  # The quotient may overflow.
        return (widths.asinh() - self.mean) / self.deviation

    def numbers(self, standard: Tensor, places: Tensor | slice = slice(None)) -> Tensor:
        """`places` are the real columns that the values belong to."""
        bent = standard * self.deviation[places] + self.mean[places]
        return bent.clamp(-300, 300).sinh() * self.width[places] + self.centre[places]

    def log_jacobian(self, table: Tensor) -> Tensor:
        """What turns a log-density of each row's observed standard values into one in the original units."""
        return -((table[:, self.real] - self.centre).hypot(self.width) * self.deviation).log().nansum(1)

    def encode(self, table: Tensor) -> Tensor:
        blocks = [self.standard(table[:, self.real])]
        for column, count in zip(self.categorical, self.categories, strict=True):
            codes = table[:, column, None]
            blocks.append((codes == torch.arange(count)).to(table).masked_fill(codes.isnan(), math.nan))
        return torch.cat(blocks, 1)

    def decode(self, numbers: Tensor, chances: Tensor) -> Tensor:
        """The table with these numbers, and the likeliest category of each column."""
        table = numbers.new_empty(len(numbers), len(self.levels))
        table[:, self.real] = numbers
        for column, block in zip(self.categorical, chances.split(self.categories, 1), strict=True):
            table[:, column] = block.argmax(1)
        return table
