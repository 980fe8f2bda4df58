"""The compiled kernels, for float32 on the CPU. They trust the shapes that they are given."""

from dbn.kernels.compiled.chains import anneal, gibbs
from dbn.kernels.compiled.contrast import Contrast
from dbn.kernels.compiled.draws import bernoulli
from dbn.kernels.compiled.networks import Backpropagation
from dbn.kernels.compiled.pairs import HAS_PAIRS
from dbn.kernels.compiled.products import is_faster_than_torch, pack, product
from dbn.kernels.compiled.updates import ascend, ascend_matrix

__all__ = [
    "HAS_PAIRS",
    "Backpropagation",
    "Contrast",
    "anneal",
    "ascend",
    "ascend_matrix",
    "bernoulli",
    "gibbs",
    "is_faster_than_torch",
    "pack",
    "product",
]
