"""Deep belief networks, restricted and deep Boltzmann machines on PyTorch.

The public names load on first use, so that `dbn --help` need not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dbn.version import __version__ as __version__

if TYPE_CHECKING:
    from dbn.errors import DBNError, DBNWarning
    from dbn.estimators import DBNClassifier, DBNImputer, DBNOutlierDetector, DBNRegressor, DBNTransformer
    from dbn.inference.density.estimate import Estimate
    from dbn.inference.density.likelihood import log_likelihood, log_partition
    from dbn.models import DBM, DBN, RBM
    from dbn.pipeline.run import load, train
    from dbn.registry import register
    from dbn.samplers import Sampler
    from dbn.training.fitting import fit, learner, stack
    from dbn.training.learners.base import Learner
    from dbn.units import Units

_HOMES = {
    "errors": ("DBNError", "DBNWarning"),
    "estimators": ("DBNClassifier", "DBNImputer", "DBNOutlierDetector", "DBNRegressor", "DBNTransformer"),
    "inference.density.estimate": ("Estimate",),
    "inference.density.likelihood": ("log_likelihood", "log_partition"),
    "models": ("DBM", "DBN", "RBM"),
    "pipeline.run": ("load", "train"),
    "registry": ("register",),
    "samplers": ("Sampler",),
    "training.fitting": ("fit", "learner", "stack"),
    "training.learners.base": ("Learner",),
    "units": ("Units",),
}
__all__ = [
    "DBM",
    "DBN",
    "RBM",
    "DBNClassifier",
    "DBNError",
    "DBNImputer",
    "DBNOutlierDetector",
    "DBNRegressor",
    "DBNTransformer",
    "DBNWarning",
    "Estimate",
    "Learner",
    "Sampler",
    "Units",
    "fit",
    "learner",
    "load",
    "log_likelihood",
    "log_partition",
    "register",
    "stack",
    "train",
]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"dbn.{module}"), name)
    raise AttributeError(f"module 'dbn' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
