"""The few hot operations, on plain 2-D tensors. A weight matrix is (lower, upper).

Each has a torch version, which is the reference and runs anywhere, and a compiled one for float32 on the CPU.
The two draw from the same distributions, but not the same numbers.
"""

from dbn.kernels.contrast import ContrastiveStep
from dbn.kernels.graphs import ReplayedUpdates, can_capture
from dbn.kernels.networks import NetworkStep
from dbn.kernels.parts import Gaps, Motifs, NetworkLayer, Scale
from dbn.kernels.pooling import Blocks
from dbn.kernels.rectified import DoubleRectified
from dbn.kernels.rules import Outer, Rule, ascend, outer_sum
from dbn.kernels.sampling import anneal, bernoulli, draw_sites, gibbs
from dbn.kernels.selection import training_precision, use
from dbn.kernels.threads import one_thread, sharing_cores
from dbn.kernels.weights import WeightMatrix

__all__ = [
    "Blocks",
    "ContrastiveStep",
    "DoubleRectified",
    "Gaps",
    "Motifs",
    "NetworkLayer",
    "NetworkStep",
    "Outer",
    "ReplayedUpdates",
    "Rule",
    "Scale",
    "WeightMatrix",
    "anneal",
    "ascend",
    "bernoulli",
    "can_capture",
    "draw_sites",
    "gibbs",
    "one_thread",
    "outer_sum",
    "sharing_cores",
    "training_precision",
    "use",
]
