"""What a convolutional RBM makes of the settings that were left at their defaults."""

from typing import Any

from dbn.data.batches import Examples
from dbn.models import RBM
from dbn.registry import METHODS
from dbn.samplers import Sampler
from dbn.training.settings import LayerSettings

_PLACES_A_BATCH, _UPDATES, _MOST_EPOCHS = 10_000, 2000, 500


def usual_activity(rbm: RBM) -> float:
    """Maps have far more units than their input, so unless they are sparse they learn to copy pixels."""
    return 0.004 if rbm.visible.is_real else 0.01


def for_filters(rbm: RBM, settings: LayerSettings, examples: Examples) -> LayerSettings:
    if not rbm.geometry:
        return settings
    # Each place of each image is an example for the filters, so a few images make a batch.
    rows = min(max(_PLACES_A_BATCH // rbm.coupling().uses, 4), 32)
    usual: dict[str, Any] = {"batch_size": rows}
    rows = min(len(examples), rows if settings.batch_size == "auto" else settings.batch_size)
    usual["epochs"] = min(-(-_UPDATES * rows // len(examples)), _MOST_EPOCHS)
    if settings.method == "auto" or issubclass(METHODS.find(settings.method), Sampler):
        usual |= {"sparsity_target": usual_activity(rbm), "sparsity_cost": 10.0}
    if len(rbm.geometry["kernel"]) == 2:
        # With less noise, the filters of a photograph go after its grain and not its edges.
        usual["min_deviation"] = 0.9
    fields = LayerSettings.model_fields
    return settings.model_copy(
        update={key: value for key, value in usual.items() if getattr(settings, key) == fields[key].default}
    )
