"""The settings of one RBM's training."""

from typing import Annotated, Literal

from pydantic import Field

from dbn.settings import Auto, Count, Fraction, NonNegative, Positive, Share
from dbn.training.plan import LoopSettings, StepSchedule

Method = Literal[
    "cd",
    "pcd",
    "tempering",
    "exact",
    "pseudo_likelihood",
    "score_matching",
    "denoising",
    "nce",
    "discriminative",
    "hybrid",
]


class ChainSettings(LoopSettings):
    gibbs_steps: StepSchedule = 1
    """Gibbs sweeps for each update. The entries of a list, such as [3, 6, 10], share the epochs equally."""
    chains: Count | Auto = "auto"
    """Persistent chains, over all processes; `auto` is the batch size, or 20 ladders for tempering."""
    centered: bool = True
    """Measure each layer from its running mean when taking the gradient."""


class LayerSettings(ChainSettings):
    method: Method | Auto = "auto"
    """The learner. `auto` chooses cd, pcd or tempering by the units, the data and the layer's place."""
    temperatures: Annotated[Count, Field(ge=2, le=1000)] = 10
    """Rungs of the ladder, for `tempering`."""
    noise: Positive = 0.1
    """For `denoising`: the deviation of the added noise, as a share of each column's."""
    generative_weight: Positive = 0.01
    """For `hybrid`: the weight of log p(v, label) beside log p(label | v)."""
    sparsity_target: Fraction | None = None
    """The mean activity to pull each hidden unit towards, under cd, pcd or tempering."""
    sparsity_cost: NonNegative = 1.0
    """How hard `sparsity_target` pulls."""
    min_deviation: Share = 0.1
    """The least noise that a real-valued visible unit may learn, as a share of its column's deviation."""
    propagate: Literal["means", "samples"] = "means"
    """What this layer hands to the next one: activations, or fresh samples of its states. With samples, a
    next layer that has room starts as this one upside down."""
    track: Literal["pseudo_likelihood", "likelihood"] = "pseudo_likelihood"
    """The figure on the learning curve, which `patience` watches. The likelihood is slower."""
