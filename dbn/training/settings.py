"""The settings of one RBM's training."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from dbn.data.batches import TrainingData
from dbn.errors import DBNError
from dbn.models import DBM, RBM, Generative
from dbn.registry import METHODS
from dbn.samplers import Sampler
from dbn.settings import Auto, Count, Fraction, NonNegative, Positive, Share
from dbn.training.plan import LoopSettings, StepSchedule


def _sampler_name(name: str) -> str:
    if not issubclass(METHODS.find(name), Sampler):
        raise ValueError("should name a sampler, such as pcd")
    return name


SamplerName = Annotated[str, AfterValidator(_sampler_name)]


class ChainSettings(LoopSettings):
    gibbs_steps: StepSchedule = 1
    """Gibbs sweeps for each update. The entries of a list, such as [3, 6, 10], share the epochs equally."""
    chains: Count | Auto = "auto"
    """Persistent chains, over all processes; `auto` is the batch size, or 20 ladders for tempering."""
    temperatures: Annotated[Count, Field(ge=2, le=1000)] = 10
    """Rungs of the ladder, for `tempering`."""
    centered: bool = True
    """Measure each layer from its running mean when taking the gradient."""


class LayerSettings(ChainSettings):
    method: Annotated[str, METHODS.names_or("auto")] = "auto"
    """The [learner or sampler](learning.md#learners). `auto` chooses a sampler by the units, the data and the
    layer's place."""
    noise: Positive = 0.1
    """For `denoising`: the deviation of the added noise, as a share of each column's."""
    generative_weight: Positive = 0.01
    """For `hybrid`: the weight of log p(v, label) beside log p(label | v)."""
    sparsity_target: Fraction | None = None
    """The mean activity to pull each hidden unit towards, under a sampler. Filters have
    [defaults of their own](images.md#defaults) for this and a few other settings."""
    sparsity_cost: NonNegative = 1.0
    """How hard `sparsity_target` pulls."""
    l1_decay: NonNegative = 0.0
    """The L1 penalty on weights, under a sampler. It suits columns that each depend on a few others."""
    motif_decay: NonNegative = 0.0
    """A penalty on the square of each hidden unit's L1 norm, under a sampler. It makes every unit a
    [sparse motif](sequences.md#the-model), and switches none off."""
    sync_every: Count | Auto = "auto"
    """For cd and pcd in [many processes](scaling.md#many-processes): the updates that each makes between two
    averages. `auto` is 50 on CPUs and 1 on GPUs."""
    min_deviation: Share = 0.1
    """The least noise that a real-valued visible unit may learn, as a share of its column's deviation."""
    propagate: Literal["means", "samples"] = "means"
    """What this layer hands to the next one: activations, or fresh samples of its states. With samples, a
    next layer that has room starts as this one upside down."""
    track: Literal["pseudo_likelihood", "likelihood"] = "pseudo_likelihood"
    """The figure on the learning curve, which `patience` watches. The likelihood is slower."""


class DeepSettings(ChainSettings):
    """What up-down and a DBM's joint training share."""

    gibbs_steps: StepSchedule = 5
    """Gibbs sweeps for each update. The entries of a list, such as [3, 6, 10], share the epochs equally."""
    method: SamplerName | Auto = "auto"
    """The [sampler](learning.md#learners). `auto` is `pcd`, or `trajectory` for a model that holds one. `cd`
    starts the chains at the data, as the up-down paper does, which gives worse samples."""
    track: Literal["error", "likelihood"] = "error"
    """What `patience` watches: the label error, or the likelihood bound, which is slower."""

    def sampler_for(self, model: RBM | DBM) -> str:
        usual = "pcd" if model.trajectory is None else "trajectory"
        return usual if self.method == "auto" else self.method

    def check_model(self, model: Generative, data: TrainingData) -> None:
        self.check_data(data, model.widest)
        if self.patience and self.track == "error" and not model.classes:
            raise DBNError("`patience` has no label error to watch. Set `track: likelihood` beside it.")
        if getattr(self, "discriminative_weight", 0) and not model.classes:
            raise DBNError("updown.discriminative_weight needs label units. Set model.labels: true.")
