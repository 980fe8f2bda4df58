"""Where the columns of a table lie among the units, and how they are scaled."""

from typing import Any

import numpy as np

from dbn.data.encoders.columns import Column
from dbn.data.encoders.ranges import units_of

# Stored models rely on this order. Any other family follows these, and categorical units come last.
_FIRST_FAMILIES = ("gaussian", "relu", "bernoulli", "spin", "binomial", "multinomial")
_NUMBERS, _HUGE = (float, int, np.integer), 1e300


class Layout:
    """The columns that have units, in encoded order, with their scalings as arrays."""

    def __init__(self, columns: list[Column]) -> None:
        used = {position: column.family for position, column in enumerate(columns) if column.family}
        order = [*_FIRST_FAMILIES, *sorted(set(used.values()) - {"categorical"}), "categorical"]
        self.positions = sorted(used, key=lambda position: order.index(used[position]))
        self.columns = [columns[position] for position in self.positions]
        self.starts = np.cumsum([0] + [column.size for column in self.columns])
        self.codes = [
            {level: k for k, level in enumerate(c.levels)} if c.by_level else {} for c in self.columns
        ]
        self.has_levels = any(column.by_level for column in self.columns)
        # Categorical columns come last, so each of the others sits at its own unit.
        scalars = [column for column in self.columns if column.kind != "categorical"]
        self.scalars = len(scalars)
        # For each one-hot unit, which categorical column it belongs to, and which level it stands for.
        sizes = np.diff(self.starts[self.scalars :])
        self.owners = np.arange(len(sizes)).repeat(sizes)
        self.ranks = np.arange(self.scalars, self.starts[-1]) - self.starts[self.scalars + self.owners]
        self.binary = np.flatnonzero([column.kind == "binary" for column in scalars])
        self.trials = max(column.trials for column in self.columns)
        self.offset = np.array([column.offset for column in scalars])
        self.scale = np.array([column.scale for column in scalars])
        self.bent = np.flatnonzero([column.bend is not None for column in scalars])
        self.centre, self.width = (
            np.array([column.bend for column in scalars if column.bend]).reshape(-1, 2).T
        )
        families = [str(column.family) for column in scalars]
        units = {name: units_of(name, self.trials * (name == "binomial")) for name in set(families)}
        self.low, self.high = np.array([units[name].limits for name in families], float).reshape(-1, 2).T
        self.is_real = np.array([units[name].is_real for name in families], dtype=bool)

    def scaled(self, numbers: np.ndarray) -> np.ndarray:
        values = numbers[:, : self.scalars].copy()
        values[:, self.bent] = np.arcsinh((values[:, self.bent] - self.centre) / self.width)
        return (values - self.offset) / self.scale

    def unscaled(self, encoded: np.ndarray) -> np.ndarray:
        values = encoded[:, : self.scalars] * self.scale + self.offset
        # sinh overflows a little above 700.
        values[:, self.bent] = np.sinh(np.clip(values[:, self.bent], -300, 300)) * self.width + self.centre
        return values

    def cells(self, encoded: np.ndarray) -> np.ndarray:
        cells = np.empty((len(encoded), len(self.columns)))
        cells[:, : self.scalars], cells[:, self.binary] = self.unscaled(encoded), encoded[:, self.binary]
        for place in range(self.scalars, len(self.columns)):
            group = encoded[:, self.starts[place] : self.starts[place + 1]]
            cells[:, place] = np.where(np.isnan(group).any(axis=1), np.nan, group.argmax(axis=1))
        return cells

    def encoded(self, numbers: np.ndarray) -> np.ndarray:
        units = np.zeros((len(numbers), self.starts[-1]), dtype=np.float32)
        units[:, : self.scalars] = np.clip(self.scaled(numbers), self.low, self.high)
        codes = numbers[:, self.scalars :].astype(np.float32)[:, self.owners]
        units[:, self.scalars :] = codes == self.ranks
        units[:, self.scalars :][np.isnan(codes)] = np.nan
        return units

    def plain_numbers(self, rows: list[list[Any]], places: list[int]) -> np.ndarray | None:
        """Of the cells at these places, unless one is neither a finite number nor a level's own word."""
        numbers: list[Any] = []
        for row in rows:
            for place, codes in zip(places, self.codes, strict=True):
                cell = row[place]
                if codes and type(cell) is str and cell in codes:
                    numbers.append(codes[cell])
                elif not codes and isinstance(cell, _NUMBERS) and -_HUGE < cell < _HUGE:
                    numbers.append(cell)
                else:
                    return None
        return np.array(numbers, dtype=np.float64).reshape(len(rows), -1)
