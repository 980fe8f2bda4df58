"""The compiled kernels, for float32 on the CPU. They trust the shapes that they are given."""

from dbn.kernels.compiled.matrices.products import is_faster_than_torch, pack, product
from dbn.kernels.compiled.matrices.updates import ascend, ascend_matrix
from dbn.kernels.compiled.primitives.draws import bernoulli
from dbn.kernels.compiled.primitives.pairs import HAS_PAIRS
from dbn.kernels.compiled.steps.contrast import Contrast
from dbn.kernels.compiled.steps.networks import Backpropagation
from dbn.kernels.compiled.sweeps.chains import anneal, gibbs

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
