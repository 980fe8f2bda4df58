"""Where model samples come from: one sampler a file."""

from dbn.samplers.annealing import AnnealingPath
from dbn.samplers.base import Sampler, State

__all__ = ["AnnealingPath", "Sampler", "State"]
