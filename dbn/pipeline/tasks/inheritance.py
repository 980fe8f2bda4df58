"""Starting a run from the generative model of another."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch

from dbn.data import Splits, TargetEncoder
from dbn.errors import DBNError, warn
from dbn.models import DBM, DBN, RBM
from dbn.models.network import Network
from dbn.pipeline.config.schema import Config
from dbn.pipeline.fitted.rows import Fitted
from dbn.training.generative.architecture import Layer
from dbn.units import Units


def check_start(start: Any, config: Config, splits: Splits, target: TargetEncoder | None) -> None:
    if not isinstance(start, Fitted):
        raise DBNError(
            "model.start_from is a ratings run or a series run, which no other run can start from."
        )
    start.require_generative("start another run")
    for name in target.names if target and isinstance(splits.train.inputs, pd.DataFrame) else ():
        if name in start.encoder.spans and name not in splits.train.inputs.columns:
            raise DBNError(
                f"model.start_from: that run takes {name!r} as an input, so it cannot be the target. "
                "Train that run again with this column set to ignore under data.columns."
            )
    _warn_of_other_split(start, config.to_dict(), splits)


def _warn_of_other_split(start: Fitted, ours: dict[str, Any], splits: Splits) -> None:
    """Rows that this run holds out may be ones that the other trained on."""
    theirs, data = start.config["data"], ours["data"]
    if theirs["train"] != data["train"] or not data["test_fraction"]:
        return
    if start.digest:
        is_same_split = start.digest.get("test") == splits.digest().get("test")
    else:
        keys = ("target", "valid_fraction", "test_fraction")
        is_same_split = start.config["seed"] == ours["seed"] and all(theirs[key] == data[key] for key in keys)
    if not is_same_split:
        warn(
            "model.start_from was trained on the same data with another split, so it has seen some of this "
            f"run's test rows. For honest figures use its seed ({start.config['seed']}), target and "
            "fractions, or keep the test rows in a file of their own."
        )


def is_same_target(theirs: TargetEncoder | None, ours: TargetEncoder | None) -> bool:
    """Whether the classes are the same, or the quantities have the same names and about the same range."""
    if theirs is None or ours is None or theirs.task != ours.task:
        return False
    if theirs.classes is not None:
        return np.array_equal(theirs.classes, ours.classes)  # type: ignore[arg-type]
    if theirs.names != ours.names:
        return False
    shift = np.subtract(ours.mean, theirs.mean) / theirs.scale
    stretch = np.log2(np.divide(ours.scale, theirs.scale))
    return bool(np.abs([shift, stretch]).max() < 1)


def inherit_network(
    start: Fitted, config: Config, splits: Splits, target: TargetEncoder | None
) -> tuple[Network | None, TargetEncoder | None]:
    """A copy of the other run's network with its target, or a warning that says why it stays behind."""
    assert start.network is not None and start.target is not None
    stages, given = {stage.name: stage for stage in config.stages}, splits.train.targets
    is_renamed = given is not None and list(map(str, given.columns)) != start.target.names
    retrains = stages.keys() & {"pretrain", "updown", "dbm"}
    if is_renamed or (target and not is_same_target(start.target, target)):
        reason = "this run has another target"
    elif "finetune" in stages and (retrains or not stages["finetune"].pretrained):
        reason = "this run's finetune stage starts from other weights"
    elif "dbm" in stages and any(start.network.feedback):
        reason = "it hears the DBM's mean field, which the dbm stage changes"
    else:
        return copy.deepcopy(start.network), start.target
    warn(f"The fine-tuned network of model.start_from is not carried along, because {reason}.")
    return None, target


@torch.no_grad()
def _top_without_labels(net: DBN) -> RBM:
    """The top RBM with its labels resting at their prior, so that its features are unchanged."""
    pair = net.layer_pairs()[-1]
    rbm = RBM(pair.lower.size, pair.upper.size, visible=pair.lower, hidden=pair.upper).to(net.reference)
    state = {name: net.top.state_dict()[name][: len(values)] for name, values in rbm.state_dict().items()}
    rbm.load_state_dict(state | {"hidden_bias": pair.standard.hidden_bias})
    return rbm


def layers_of(source: DBN | DBM) -> list[Layer]:
    if isinstance(source, DBM):
        return [Layer(units, {}) for units in source.layer_units[1:]]
    return [Layer(part.hidden_units, part.geometry) for part in source.parts]


def inherit_stack(source: DBN, rbms: list[RBM], same_labels: bool) -> int:
    """Replace the lowest `rbms` by copies of the source's that have their shape. Returns how many."""
    offered = source.to_rbms()
    if source.classes and not (same_labels and len(offered) == len(rbms)):
        offered[-1] = _top_without_labels(source)
    kept = 0
    for theirs, ours in zip(offered, rbms, strict=False):
        if theirs.weight.shape != ours.weight.shape or theirs.hidden_units.spec() != ours.hidden_units.spec():
            break
        rbms[kept] = theirs
        kept += 1
    if not kept:
        sizes = [units.size for units in source.layer_units[1:]]
        raise DBNError(
            f"model.start_from: that run's hidden layers are {sizes}, and none can be reused. Leave "
            "model.hidden out, or start it with the same layers. New label units need a new layer on top."
        )
    return kept


def keep_untied(net: DBN, source: DBN, kept: int) -> None:
    """Give the lowest `kept` directed layers back the generative weights that up-down had tuned."""
    for index in range(min(kept, len(source.layers), len(net.layers))):
        net.layers[index] = copy.deepcopy(source.layers[index])


def rbm_to_grow(source: DBN, hidden: Sequence[Units], stages: Sequence[str]) -> RBM:
    """The source's only RBM, as the lowest layer of a DBM with these hidden layers."""
    own = source.top.hidden_units
    if source.layers or source.classes or own.name != "bernoulli" or source.top.geometry:
        raise DBNError(
            "model.start_from cannot be composed into a DBM, which grows only from a single RBM with "
            "bernoulli hidden units and no label units. Remove model.start_from, and pretrain in this run."
        )
    if "pretrain" in stages:
        raise DBNError("A DBM that grows from model.start_from needs no pretraining, so leave pretrain out.")
    if len(hidden) < 2 or own.spec() != hidden[0].spec():
        raise DBNError(
            f"model.start_from: that run's RBM has {own.size} hidden units. List those and then the DBM's "
            f"new layers in model.hidden, as in [{own.size}, {own.size}]."
        )
    return source.top


def inherit_dbm(
    source: DBM, hidden: Sequence[Units], stages: Sequence[str], same_labels: bool, wants_labels: bool
) -> DBM:
    if wrong := {"pretrain", "updown", "autoencoder"} & set(stages):
        raise DBNError(f"model.start_from holds a DBM, which {min(wrong)} cannot work on.")
    if [units.spec() for units in hidden] != [units.spec() for units in source.layer_units[1:]]:
        raise DBNError("model.start_from: a DBM is taken over whole. Leave model.hidden out.")
    if (wants_labels or source.classes) and not same_labels:
        raise DBNError("model.start_from: a DBM is taken over whole, so model.labels and classes must match.")
    return copy.deepcopy(source)
