"""RBMs whose biases follow the past."""

from dbn.models.temporal.model import Temporal
from dbn.models.temporal.step import Step
from dbn.models.temporal.timeline import Context, Timeline

__all__ = ["Context", "Step", "Temporal", "Timeline"]
