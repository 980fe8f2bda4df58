"""What a layer is: one exponential family a file, and a layer that joins blocks of them."""

from dbn.units.base import Units
from dbn.units.bernoulli import Bernoulli
from dbn.units.categorical import Categorical
from dbn.units.mixed import are_binary, join, softmax_groups
from dbn.units.spec import UnitsSpec, build_units

__all__ = [
    "Bernoulli",
    "Categorical",
    "Units",
    "UnitsSpec",
    "are_binary",
    "build_units",
    "join",
    "softmax_groups",
]
