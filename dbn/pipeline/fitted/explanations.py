"""Explanations as tables, with the names of the user's own columns."""

import numpy as np
import pandas as pd
from torch import Generator

from dbn.data import Encoder, Rows
from dbn.inference.explanations import active_units, associations, unit_preferences
from dbn.models import Generative


def describe_units(model: Generative, encoder: Encoder, rows: Rows, layer: int, top: int) -> pd.DataFrame:
    """Each unit, the inputs that it correlates with over these rows, and the rows that excite it most."""
    found = unit_preferences(model, rows.tensor(), layer=layer, top=top)
    inputs = found.inputs_in_words(encoder.names)
    return pd.DataFrame({"unit": np.arange(len(inputs)), "inputs": inputs, "rows": found.rows.tolist()})


def explain_rows(model: Generative, rows: Rows, layer: int, top: int) -> pd.DataFrame:
    """One line for each row and each of its most active units."""
    parts = [active_units(model, chunk, layer=layer, top=top) for chunk in rows.chunks()]
    units = np.concatenate([part.units.cpu().numpy() for part in parts])
    activities = np.concatenate([part.activities.cpu().numpy() for part in parts])
    row = np.arange(len(units)).repeat(units.shape[1])
    return pd.DataFrame({"row": row, "unit": units.ravel(), "activity": activities.ravel()})


def association_table(model: Generative, encoder: Encoder, generator: Generator) -> pd.DataFrame:
    found, all_names = associations(model, generator=generator), encoder.names
    names = [all_names[column] for column in found.columns.tolist()]
    return pd.DataFrame(found.correlations.cpu().numpy(), index=names, columns=names)
