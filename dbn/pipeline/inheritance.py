"""Starting a run from the generative model of another."""

import copy
from collections.abc import Sequence
from typing import Any

import pandas as pd
import torch

from dbn.data import Encoder, TargetEncoder
from dbn.errors import DBNError, warn
from dbn.models import DBM, DBN, RBM
from dbn.units import Units


def check_target_is_no_input(encoder: Encoder, target: TargetEncoder, inputs: pd.DataFrame) -> None:
    for name in target.names:
        if name in encoder.spans and name not in inputs.columns:
            raise DBNError(
                f"model.start_from: that run takes {name!r} as an input, so it cannot be the target. "
                "Train that run again with this column set to ignore under data.columns."
            )


@torch.no_grad()
def _top_without_labels(net: DBN) -> RBM:
    """The top RBM with its labels resting at their prior, so that its features are unchanged."""
    level = net.levels()[-1]
    rbm = RBM(level.lower.size, level.upper.size, visible=level.lower, hidden=level.upper).to(net.reference)
    state = {name: values[: level.lower.size] for name, values in net.top.state_dict().items()}
    rbm.load_state_dict(state | {"hidden_bias": level.up_bias})
    return rbm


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


def warn_of_other_split(source: dict[str, Any], ours: dict[str, Any]) -> None:
    """Both are configs. Rows that this run holds out may be ones that the source trained on."""
    theirs, data = source["data"], ours["data"]
    keys = ("target", "valid_fraction", "test_fraction")
    is_same_split = source["seed"] == ours["seed"] and all(theirs[key] == data[key] for key in keys)
    if theirs["train"] == data["train"] and data["test_fraction"] and not is_same_split:
        warn(
            "model.start_from was trained on the same data with another split, so it has seen some of this "
            f"run's test rows. For honest figures use its seed ({source['seed']}), target and fractions, or "
            "keep the test rows in a file of their own."
        )


def rbm_to_grow(source: DBN, hidden: Sequence[Units], stages: Sequence[str]) -> RBM:
    """The source's only RBM, as the lowest layer of a DBM with these hidden layers."""
    own = source.top.hidden_units
    if source.layers or source.classes or own.name != "bernoulli":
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
    return source.to_rbms()[0]


def inherit_dbm(source: DBM, hidden: Sequence[Units], same_labels: bool, wants_labels: bool) -> DBM:
    if [units.spec() for units in hidden] != [units.spec() for units in source.layer_units[1:]]:
        raise DBNError("model.start_from: a DBM is taken over whole. Leave model.hidden out.")
    if (wants_labels or source.classes) and not same_labels:
        raise DBNError(
            "model.start_from: a DBM is taken over whole, so model.labels and the classes must match."
        )
    return copy.deepcopy(source)
