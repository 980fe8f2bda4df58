"""How two layers meet: one kind of weights a file."""

from dbn.couplings.base import COUPLINGS, Coupling
from dbn.couplings.dense import Dense

__all__ = ["COUPLINGS", "Coupling", "Dense"]
