"""Unit families: one exponential family a file, and a layer that joins blocks of them."""

from dbn.units.base import Units
from dbn.units.bernoulli import Bernoulli
from dbn.units.binomial import Binomial
from dbn.units.categorical import Categorical
from dbn.units.gaussian import Gaussian
from dbn.units.mixed import join
from dbn.units.multinomial import Multinomial
from dbn.units.relu import Relu
from dbn.units.spec import Family, UnitsSpec, build_units
from dbn.units.spin import Spin

__all__ = [
    "Bernoulli",
    "Binomial",
    "Categorical",
    "Family",
    "Gaussian",
    "Multinomial",
    "Relu",
    "Spin",
    "Units",
    "UnitsSpec",
    "build_units",
    "join",
]
