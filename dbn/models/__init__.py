"""Parameters and maths. Nothing here trains."""

from dbn.models.belief import DBN
from dbn.models.bipartite import Bipartite
from dbn.models.boltzmann import DBM
from dbn.models.generative import Generative, Model
from dbn.models.rbm import RBM

__all__ = ["DBM", "DBN", "RBM", "Bipartite", "Generative", "Model"]
