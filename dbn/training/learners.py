"""Which learner suits which RBM."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from dbn.errors import DBNError, warn
from dbn.models import RBM
from dbn.ranks import Ranks
from dbn.training.chainless import (
    DenoisingScoreMatching,
    ExactLikelihood,
    NoiseContrast,
    PseudoLikelihood,
    ScoreMatching,
)
from dbn.training.contrastive import ContrastiveDivergence, ParallelTempering, PersistentDivergence
from dbn.training.discriminative import Discriminative
from dbn.training.learning import LayerSettings
from dbn.training.objective import Objective
from dbn.training.real_units import has_few_real_units

MAX_EXACT_STATES = 2**16
_LADDERS = 20
_SAMPLERS = ("cd", "pcd", "tempering")
_READ_BY = {
    "gibbs_steps": (*_SAMPLERS, "hybrid"),
    "chains": ("pcd", "tempering"),
    "temperatures": ("tempering",),
    "noise": ("denoising",),
    "generative_weight": ("hybrid",),
}
_CHAINLESS: dict[str, Callable[[RBM, LayerSettings], Objective]] = {
    "exact": ExactLikelihood,
    "pseudo_likelihood": PseudoLikelihood,
    "score_matching": ScoreMatching,
    "denoising": DenoisingScoreMatching,
    "nce": NoiseContrast,
}


@dataclass(frozen=True)
class Situation:
    """What a learner must cope with, beyond the RBM's units."""

    classes: int = 0
    missing_values: bool = False
    missing_labels: bool = False
    for_dbm: bool = False
    is_grey: bool = False
    """Whether the inputs lie between the states of the visible units, as probabilities do."""
    is_sampled: bool = True
    """Whether the RBM serves as a density, as a top one does, or only to give features."""

    @property
    def has_gaps(self) -> bool:
        return self.missing_values or self.missing_labels

    @property
    def for_cd(self) -> dict[str, Any]:
        return {"classes": self.classes, "has_gaps": self.has_gaps, "is_grey": self.is_grey}


def _families(rbm: RBM) -> set[str]:
    return {block.name for _, block in rbm.visible.units.blocks}


def chosen_method(rbm: RBM, settings: LayerSettings, situation: Situation) -> str:
    if settings.method != "auto":
        return settings.method
    if situation.for_dbm or "multinomial" in _families(rbm):
        return "cd"
    if rbm.hidden_units.is_real:
        # With real units on both sides the mass can drift far from the data, where CD never looks.
        return "pcd" if rbm.visible.is_real else "cd"
    if rbm.visible.is_real:
        # Persistent chains stick in one cluster, and CD cannot weigh clusters against each other.
        return "tempering" if situation.is_sampled and has_few_real_units(rbm.visible) else "cd"
    # CD makes the sharper features of grey inputs, and PCD the better density.
    return "cd" if situation.is_grey and not situation.is_sampled else "pcd"


def _objection(method: str, rbm: RBM, settings: LayerSettings, situation: Situation) -> str | None:
    families, visible, hidden = _families(rbm), rbm.visible.units, rbm.hidden_units
    if "multinomial" in families and situation.missing_values:
        return "word counts cannot have missing values"
    if situation.for_dbm and method != "cd":
        return "a DBM's RBMs are pretrained with doubled inputs, which only cd can do"
    if "multinomial" in families and method not in ("cd", "pcd", "discriminative", "hybrid"):
        return "multinomial units have another log Z for each row length; use cd or pcd"
    if method in _SAMPLERS:
        return None
    if settings.sparsity_target is not None:
        return "sparsity_target works with cd, pcd and tempering only"
    if method in ("discriminative", "hybrid") and not situation.classes:
        return "it needs label units, which only the top RBM has, and only with `labels: true` under `model`"
    if situation.missing_values or (situation.missing_labels and method in _CHAINLESS):
        return "the data has missing values or labels, which cd, pcd and tempering can learn from"
    if method == "exact" and min(visible.state_count, hidden.state_count) > MAX_EXACT_STATES:
        return f"it sums over one side in every update, and both have more than {MAX_EXACT_STATES:,} states"
    if method == "pseudo_likelihood" and families not in ({"bernoulli"}, {"spin"}):
        return f"it flips two-valued units, but the visible units are {visible}"
    if method in ("score_matching", "denoising") and families != {"gaussian"}:
        return f"it needs gaussian visible units, but they are {visible}"
    if method == "score_matching" and hidden.name == "categorical":
        return "it needs hidden units that are independent of each other; use denoising"
    return None


def check_learner(number: int, rbm: RBM, settings: LayerSettings, situation: Situation) -> None:
    method = chosen_method(rbm, settings, situation)
    if reason := _objection(method, rbm, settings, situation):
        raise DBNError(
            f"pretrain.method: {method} does not suit layer {number}: {reason}. "
            "(`layers` under `pretrain` gives each layer its own method.)"
        )


def warn_of_idle_settings(layers: Sequence[tuple[LayerSettings, str]]) -> None:
    """Name each setting that was changed, but that the method of no layer with that change reads."""
    for name, readers in _READ_BY.items():
        default = LayerSettings.model_fields[name].default
        methods = {method for settings, method in layers if getattr(settings, name) != default}
        if methods and not methods & set(readers):
            warn(
                f"pretrain.{name} had no effect: the method was {' and '.join(sorted(methods))}. Set "
                f"pretrain.method to {' or '.join(readers)}."
            )


def build_learner(
    rbm: RBM, settings: LayerSettings, situation: Situation, batch_size: int, ranks: Ranks
) -> Objective:
    method = chosen_method(rbm, settings, situation)
    if method in _CHAINLESS:
        return _CHAINLESS[method](rbm, settings)
    if method in ("discriminative", "hybrid"):
        return Discriminative(rbm, settings, situation.classes)
    if method == "cd":
        return ContrastiveDivergence(rbm, settings, **situation.for_cd)
    persistent = PersistentDivergence if method == "pcd" else ParallelTempering
    usual = batch_size if method == "pcd" else _LADDERS
    chains = ranks.share(usual if settings.chains == "auto" else settings.chains)
    return persistent(rbm, settings, chains, has_gaps=situation.has_gaps)
