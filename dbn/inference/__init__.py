"""Questions to a trained model: likelihoods, tempering, conditionals, explanations and diagnostics."""

from dbn.inference.conditional import complete
from dbn.inference.diagnostics import Diagnostics, diagnose
from dbn.inference.estimate import Estimate
from dbn.inference.exact import exact_log_partition
from dbn.inference.explanations import active_units, associations, unit_preferences
from dbn.inference.health import UnitHealth, unit_health
from dbn.inference.likelihood import (
    estimate_likelihood,
    estimate_partition,
    is_cheap_to_sum,
    log_likelihood,
    log_partition,
)
from dbn.inference.scores import row_scores
from dbn.inference.settings import LikelihoodSettings
from dbn.inference.tempering import ladder, sample_tempered, start_ladder, temper

__all__ = [
    "Diagnostics",
    "Estimate",
    "LikelihoodSettings",
    "UnitHealth",
    "active_units",
    "associations",
    "complete",
    "diagnose",
    "estimate_likelihood",
    "estimate_partition",
    "exact_log_partition",
    "is_cheap_to_sum",
    "ladder",
    "log_likelihood",
    "log_partition",
    "row_scores",
    "sample_tempered",
    "start_ladder",
    "temper",
    "unit_health",
    "unit_preferences",
]
