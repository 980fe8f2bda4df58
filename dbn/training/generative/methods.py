"""From the `method` setting to the learner of one RBM."""

from collections.abc import Sequence

from dbn.errors import warn
from dbn.models import RBM
from dbn.registry import METHODS
from dbn.samplers import Sampler
from dbn.training.gradients.real_units import has_few_real_units
from dbn.training.learners.base import LayerRole, Learner
from dbn.training.learners.contrastive import Contrastive
from dbn.training.settings import LayerSettings


def _automatic(rbm: RBM, role: LayerRole) -> str:
    if role.for_dbm or rbm.visible.units.has_lengths:
        return "cd"
    if rbm.geometry:
        # On photographs, persistent chains leave the filters as noise.
        return "pcd" if role.is_sampled and not rbm.visible.is_real else "cd"
    if rbm.hidden_units.is_real:
        # With real units on both sides the mass can drift far from the data, where CD never looks.
        is_density = role.is_sampled and rbm.hidden_units.name == "drelu"
        return "pcd" if rbm.visible.is_real or is_density else "cd"
    if rbm.visible.is_real:
        # Persistent chains stick in one cluster, and CD cannot weigh clusters against each other.
        return "tempering" if role.is_sampled and has_few_real_units(rbm.visible) else "cd"
    if role.has_far_groups or (role.is_sampled and rbm.trajectory is not None):
        return "trajectory"
    # CD makes the sharper features of grey inputs, and PCD the better density.
    return "cd" if role.is_grey and not role.is_sampled else "pcd"


def build_learner(rbm: RBM, settings: LayerSettings, role: LayerRole) -> Learner:
    """A learner by its name, or the contrastive update on the sampler of that name."""
    method = _automatic(rbm, role) if settings.method == "auto" else settings.method
    kind = METHODS.find(method)
    is_sampler = issubclass(kind, Sampler)
    learner = Contrastive(rbm, settings, role, method) if is_sampler else kind(rbm, settings, role)
    learner.check()
    return learner


def warn_of_idle_settings(learners: Sequence[Learner]) -> None:
    """Name each setting that was changed, but that the method of no layer with that change reads."""
    for name in dict.fromkeys(name for kind in METHODS.classes.values() for name in kind.reads):
        default = LayerSettings.model_fields[name].default
        changed = [learner for learner in learners if getattr(learner.settings, name) != default]
        if changed and not any(name in learner.reads for learner in changed):
            used = " and ".join(sorted({learner.name for learner in changed}))
            readers = " or ".join(sorted(key for key, kind in METHODS.classes.items() if name in kind.reads))
            warn(f"pretrain.{name} had no effect: the method was {used}. Set pretrain.method to {readers}.")
