"""The compiled kernels, for float32 on the CPU. They trust the shapes that they are given."""

from dbn.kernels.compiled.matrices.products import is_faster_than_torch, pack, product
from dbn.kernels.compiled.matrices.updates import ascend, ascend_matrix
from dbn.kernels.compiled.primitives.draws import bernoulli
from dbn.kernels.compiled.primitives.pairs import HAS_PAIRS
from dbn.kernels.compiled.steps.contrast import Contrast
from dbn.kernels.compiled.steps.motifs import MotifContrast
from dbn.kernels.compiled.steps.networks import Backpropagation
from dbn.kernels.compiled.sweeps.chains import anneal, gibbs
from dbn.kernels.compiled.sweeps.pooled import pooled_draws, pooled_log_odds, pooled_means, pooled_shares
from dbn.kernels.compiled.sweeps.rectified import rectified_draws, rectified_means, rectified_statistics
from dbn.kernels.compiled.sweeps.sites import MOST_SYMBOLS, draw_sites

__all__ = [
    "HAS_PAIRS",
    "MOST_SYMBOLS",
    "Backpropagation",
    "Contrast",
    "MotifContrast",
    "anneal",
    "ascend",
    "ascend_matrix",
    "bernoulli",
    "draw_sites",
    "gibbs",
    "is_faster_than_torch",
    "pack",
    "pooled_draws",
    "pooled_log_odds",
    "pooled_means",
    "pooled_shares",
    "product",
    "rectified_draws",
    "rectified_means",
    "rectified_statistics",
]
