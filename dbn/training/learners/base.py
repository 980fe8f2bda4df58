"""What a learner supplies, and what it is told about its RBM."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Generator, Tensor

from dbn.data.batches import Batch
from dbn.data.dataset import as_weights
from dbn.errors import DBNError
from dbn.inference.inputs import checked_rows
from dbn.modes import plain_modes
from dbn.randomness import given_or_fresh
from dbn.ranks import ALONE, Ranks
from dbn.registry import METHODS, Named
from dbn.training.gradients.real_units import Deviation, keep_normalizable
from dbn.training.objective import Objective
from dbn.training.optimizer import Optimizer
from dbn.training.plan import scheduled
from dbn.units import Bernoulli, Units


@dataclass(frozen=True)
class LayerRole:
    """An RBM's place in its model, and what its data is like."""

    classes: int = 0
    """The number of label units that end its visible layer."""
    has_gaps: bool = False
    has_unlabelled: bool = False
    is_grey: bool = False
    """Whether the inputs lie between the states of the visible units, as probabilities do."""
    for_dbm: bool = False
    is_sampled: bool = True
    """Whether the RBM serves as a density, as a top one does, or only to give features."""
    is_new: bool = False
    has_far_groups: bool = False
    """Whether the rows fall into groups between which Gibbs chains would not pass."""
    batch_size: int = 0
    """Over all processes; 0 if it is not known."""
    ranks: Ranks = ALONE


def is_grey(units: Units, rows: Tensor) -> bool:
    if type(units) is Bernoulli:  # Only 0 and 1 are their own squares, which is far quicker to check.
        parts = rows.split(max(1, 2**18 // units.size))
        return any(part.addcmul(part, part, value=-1).abs_().nansum() > 0 for part in parts)
    return not units.is_real and not units.is_state(rows).all()


class Learner(Objective, Named):
    """Trains `self.model`, an RBM. A learner needs a `name` and `losses`.

    Examples
    --------
    >>> class Reconstruction(Learner):
    ...     name = "reconstruction"
    ...     def losses(self, batch, generator):
    ...         back = self.model.visible_mean(self.model.hidden_mean(batch.visible))
    ...         return (back - batch.visible).square().sum(1)
    """

    registry = METHODS
    reads: tuple[str, ...] = ()
    """The settings that have an effect on it, among those that only some methods heed."""
    takes_gaps = takes_unlabelled = False
    takes_lengths = True
    """Whether it can learn from word counts, where each row length has a log Z of its own."""
    needs_labels = False
    """Whether it gives up likelihood for the sake of the labels."""
    keeps_trajectory = False
    """Whether it extends the model's trajectory. One that is left behind would mislead samples and AIS."""

    def __init__(self, model: Any, settings: Any, role: LayerRole) -> None:
        super().__init__(model)
        self.settings, self.role, self.deviation = settings, role, None
        if not self.keeps_trajectory:
            model.trajectory = None
        layer = model.visible
        if layer.is_real and layer.log_scale.requires_grad and hasattr(settings, "min_deviation"):
            self.deviation = Deviation(layer, settings.min_deviation, squeezes=role.is_new)
            self.settles_at = self.deviation.settles_at

    @property
    def gibbs_steps(self) -> int:
        return scheduled(self.settings.gibbs_steps, self.progress)

    def objection(self) -> str | None:
        """Why this learner does not suit the RBM's units, if it does not."""
        return None

    def check(self) -> None:
        role, has_lengths = self.role, self.model.visible.units.has_lengths
        if role.has_gaps and has_lengths:
            reason: str | None = "word counts cannot have missing values"
        elif role.for_dbm and self.name != "cd":
            reason = "a DBM's RBMs are pretrained with doubled inputs, which only cd can do"
        elif has_lengths and not self.takes_lengths:
            reason = "multinomial units have another log Z for each row length; use cd or pcd"
        elif "sparsity_target" not in self.reads and self.settings.sparsity_target is not None:
            reason = "sparsity_target works only with a sampler, such as cd or pcd"
        elif self.needs_labels and not role.classes:
            reason = "it needs label units, which `labels: true` under `model` gives to the top RBM alone"
        elif (role.has_gaps and not self.takes_gaps) or (role.has_unlabelled and not self.takes_unlabelled):
            reason = "the data has missing values (NaN) or labels, which cd, pcd and tempering can learn from"
        else:
            reason = self.objection()
        if reason:
            raise DBNError(f"method {self.name} does not suit this RBM: {reason}.")

    def step(self, batch: Batch, optimizer: Optimizer, generator: Generator) -> Any:
        super().step(batch, optimizer, generator)
        if self.deviation:
            self.deviation.limit(self.progress)
        keep_normalizable(self.model)

    def loss(self, batch: Any, *, sample_weight: Any = None, generator: Generator | None = None) -> Tensor:
        """A scalar whose gradient is this learner's, for your own optimizer to descend.

        `batch` is (rows, visible), with any one-hot labels as its last columns. Each call moves the chains
        on. For a sampler the value is a gap between free energies, which says little about the fit.
        """
        rbm, classes, weight, is_tracked = self.model, self.role.classes, None, torch.is_grad_enabled()
        # A DataLoader over a TensorDataset wraps each batch in a list.
        is_wrapped = isinstance(batch, list) and len(batch) == 1 and torch.is_tensor(batch[0])
        with plain_modes():
            rows = checked_rows(rbm, batch[0] if is_wrapped else batch)
            if sample_weight is not None:
                given = as_weights(sample_weight, len(rows))
                weight = torch.tensor(given / given.mean()).to(rows)
            values, labels = rows.split([rows.shape[1] - classes, classes], 1)
            gaps: Any = {"has_gaps": bool(values.isnan().any()), "has_unlabelled": bool(labels.isnan().any())}
            self.role = replace(self.role, is_grey=is_grey(rbm.visible.units, rows), **gaps)
            self.check()
            if not rbm.visible.has_seen_data:
                rbm.visible.remember(rows, weight)
            keep_normalizable(rbm)
            with torch.set_grad_enabled(is_tracked):
                batch = Batch(values, labels if classes else None, weight, **gaps)
                return self.mean_loss(batch, given_or_fresh(generator, rows.device))
