"""Flat rows of pixels, given the shape that `data.image_shape` names."""

from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from dbn.data.cells import listed, to_numbers
from dbn.data.dataset import Dataset, issparse
from dbn.data.settings import DataSettings
from dbn.errors import DBNError


def shaped(dataset: Dataset, source: Any, settings: DataSettings) -> Dataset:
    inputs, shape, hint = dataset.inputs, settings.image_shape, ""
    if shape is None:
        return dataset
    if isinstance(inputs, pd.DataFrame):
        cells = [column for name, column in inputs.items() if settings.columns.get(str(name)) != "ignore"]
        hint = (
            f" Its first columns are {listed([column.name for column in cells[:3]])}. Name a label in "
            "data.target, and set any other to ignore under data.columns."
        )
        given: tuple[int, ...] = (len(cells),)
    else:
        given = inputs.shape[1:]
    is_flat = len(given) == 1
    sides = [side for side in shape if side != 1]
    if not (
        prod(given) == prod(shape)
        if is_flat
        else [side for side in given if side != 1] in (sides, [*shape, 3])
    ):
        found = f"{given[0]:,} columns" if is_flat else f"the shape {list(given)}"
        raise DBNError(
            f"data.image_shape is {shape}, which takes {prod(shape):,} values, but the rows of {source} have "
            f"{found}. Only image files are resized.{hint}"
        )
    if hint:
        inputs = np.column_stack([to_numbers(column).astype(np.float32) for column in cells])
    elif is_flat:
        inputs = inputs.toarray() if issparse(inputs) else np.asanyarray(inputs)
    # One number is the length of a signal, which needs an axis for its one channel.
    return replace(dataset, inputs=inputs.reshape(-1, *[1, *shape][len(shape) > 1 :])) if is_flat else dataset
