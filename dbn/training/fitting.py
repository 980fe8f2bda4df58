"""The door for researchers: `dbn.stack`, `dbn.fit` and `dbn.learner`, on modules and encoded rows."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd
import torch
from torch import Generator, Tensor, nn

from dbn.data import Dataset
from dbn.data.batches import TrainingData
from dbn.errors import DBNError
from dbn.kernels import sharing_cores
from dbn.models import DBM, DBN, RBM, Generative
from dbn.models.belief import label_count
from dbn.modes import plain_modes
from dbn.registry import METHODS
from dbn.settings import Settings, Whole
from dbn.training.callbacks import parameters_of
from dbn.training.generative.architecture import ModelSettings, build_stack
from dbn.training.generative.greedy import PretrainSettings, check_pretraining, pretrain
from dbn.training.generative.joint import JointSettings, train_jointly
from dbn.training.generative.methods import build_learner
from dbn.training.generative.updown import UpDownSettings, up_down
from dbn.training.given_rows import examples_for, given_rows
from dbn.training.learners.base import LayerRole, Learner
from dbn.training.loop import Loop
from dbn.training.session import Callback, Record, Session
from dbn.training.settings import LayerSettings
from dbn.units import UnitsSpec, build_units
from dbn.units.base import whole as whole_number
from dbn.validation import as_yaml_gives, validated

UserCallback = Callable[[Any, Record], bool | None]
_STAGES: dict[str, Any] = {"pretrain": PretrainSettings, "updown": UpDownSettings, "dbm": JointSettings}
_LEARNER_KEYS = ("method", "gibbs_steps", "chains", "temperatures", "noise", "generative_weight")


def stack(
    n_visible: int | Sequence[int],
    hidden: Sequence[int | Mapping[str, Any]],
    *,
    visible: UnitsSpec = "bernoulli",
    classes: int = 0,
    generator: Generator | None = None,
) -> list[RBM]:
    """Untrained RBMs that fit each other, bottom first.

    Parameters
    ----------
    n_visible : the number of columns; under filters, (channels, height, width) or (channels, length).
    hidden : the layers as in `model.hidden`: sizes, or dicts such as ``{"size": 30, "units": "relu"}``.
    visible : the lowest layer's units, as for `RBM`.
    classes : the number of label units that the top RBM has beside the layer below it.
    generator : draws the initial weights. Without one, `fit` draws them again from its seed.

    Examples
    --------
    >>> [tuple(rbm.weight.shape) for rbm in stack(784, [500, 100], classes=10)]
    [(784, 500), (510, 100)]
    """
    shape = n_visible if isinstance(n_visible, Sequence) else [n_visible]
    units = build_units(
        visible, math.prod(whole_number(side, "The number of visible units") for side in shape)
    )
    layers = validated(ModelSettings, {"hidden": as_yaml_gives(hidden)})
    return build_stack(units, layers.layers(shape), classes, generator)


def learner(rbm: RBM, **settings: Any) -> Learner:
    """A learner for your own loop and optimizer. It keeps its chains from one call of `loss` to the next.

    The keywords are those of the `pretrain` stage that choose the gradient: `method`, `gibbs_steps`,
    `chains`, `temperatures`, `noise` and `generative_weight`.

    Examples
    --------
    >>> rbm = RBM(6, 3)
    >>> learner(rbm, method="pcd", gibbs_steps=5).loss(torch.ones(4, 6)).backward()
    """
    if not isinstance(rbm, RBM):
        raise DBNError(f"A learner trains one RBM, not a {type(rbm).__name__}. Use dbn.fit for that.")
    own = validated(LayerSettings, as_yaml_gives(settings))
    for key, value in settings.items():
        if (key not in _LEARNER_KEYS and (key, value) != ("centered", False)) or isinstance(value, list):
            advice = f"Use dbn.fit, or give one value each for any of {', '.join(_LEARNER_KEYS)}."
            raise DBNError(f"{key}={value!r} is for a training loop, which is yours here. {advice}")
    needs_labels = getattr(METHODS.classes.get(own.method), "needs_labels", False)
    return build_learner(rbm, own, LayerRole(label_count(rbm.visible.units) if needs_labels else 0))


@plain_modes()
@sharing_cores()
def fit(
    model: RBM | Sequence[RBM] | DBN | DBM,
    data: Any,
    *,
    valid: Any = None,
    labels: Any = None,
    sample_weight: Any = None,
    callbacks: Sequence[UserCallback] = (),
    seed: int = 0,
    **settings: Any,
) -> pd.DataFrame:
    """Train `model` in place, and return the history: a row for each epoch.

    Parameters
    ----------
    model : an RBM or a list of them, trained greedily; a DBN, tuned by up-down; or a DBM, trained jointly.
    data : (rows, visible) values as a tensor, an array, a Dataset or a DataLoader. NaN is a missing value.
    valid : rows for the validation figures and `patience`; with labels, a pair (rows, labels).
    labels : for a model with label units, each row's index from 0, or NaN for a row that has none.
    sample_weight : a weight for each row. Whole numbers count as repeats of the row.
    callbacks : functions f(model, record), called after each epoch with its row of the history as a dict.
        One that returns True stops the training.
    settings : the keys of the stage that suits the model: `pretrain`, `updown` or `dbm`.

    Examples
    --------
    >>> fit(RBM(6, 3), torch.eye(6), epochs=2, method="pcd")["epoch"].tolist()
    [1, 2]
    """
    rbms: Any = [model] if isinstance(model, RBM) else model
    rbms = list(rbms) if isinstance(rbms, list | tuple | nn.ModuleList) else []
    if not all(isinstance(rbm, RBM) for rbm in rbms) or not (rbms or isinstance(model, Generative)):
        raise DBNError(f"dbn.fit trains an RBM, a list of RBMs, a DBN or a DBM, not {model!r:.60}.")
    if not isinstance(callbacks, Sequence) or not all(map(callable, callbacks)):
        raise DBNError("callbacks should be a list of functions f(model, record).")
    if isinstance(data, torch.utils.data.DataLoader) and data.batch_size:
        settings.setdefault("batch_size", data.batch_size)
    dataset = given_rows(data, labels, sample_weight)
    whole: Any = _as_one(rbms, dataset) if rbms else model
    stage = "pretrain" if rbms else {"dbn": "updown", "dbm": "dbm"}[whole.name]
    own = validated(_STAGES[stage], as_yaml_gives(settings))
    if labels is not None and not whole.classes:
        raise DBNError("This model has no label units. Build it with `classes`, or give no labels.")
    held_out = None if valid is None else given_rows(*valid if isinstance(valid, tuple) else [valid])
    rows = TrainingData(examples_for(whole, dataset), examples_for(whole, held_out) if held_out else None)
    if whole.classes and dataset.targets is None:
        raise DBNError(f"This model has {whole.classes} label units. Give `labels`, one index for each row.")
    if rbms:
        check_pretraining(rbms, rows, own, whole.classes, for_dbm=False)
    else:
        own.check_model(whole, rows)

    seed, hooks = validated(_Seed, {"seed": seed}).seed, _Hooks(model, callbacks)
    session = Session(seed, whole.reference.device, callbacks=[hooks], curve_points=math.inf)
    # Models that were built with no generator get the weights that a run with this seed starts from.
    generator = session.shared_generator("weights")
    for part in rbms or [whole]:
        if not part.is_seeded and part.is_untouched:
            part.draw_weights(generator)
    if rbms:
        pretrain(rbms, rows, own, session.for_stage(stage), classes=whole.classes)
    else:
        (up_down if stage == "updown" else train_jointly)(whole, rows, own, session.for_stage(stage))
    return pd.DataFrame(session.history)


class _Seed(Settings):
    seed: Whole


def _as_one(rbms: list[RBM], dataset: Dataset) -> DBN:
    """A copy of the stack, which checks that it fits together and knows whether it has label units."""
    units = rbms[0].visible.units
    is_narrow = math.prod(dataset.inputs.shape[1:]) == units.size - label_count(units) < units.size
    return DBN.from_rbms(rbms, labels=is_narrow if len(rbms) == 1 else None)


class _Hooks(Callback):
    """Calls the user's functions. If training diverges, it puts back the last good epoch."""

    def __init__(self, model: Any, functions: Sequence[UserCallback]) -> None:
        self.model, self.functions, self.has_stopped = model, functions, False
        self.last_good: dict[str, Tensor] = {}

    def on_start(self, loop: Loop) -> None:
        loop.is_done, self.last_good = self.has_stopped, parameters_of(loop.model)

    def on_epoch(self, loop: Loop) -> None:
        self.last_good = parameters_of(loop.model)
        for function in self.functions:
            with torch.enable_grad():
                answer = function(self.model, dict(loop.records[-1]))
            # A function that happens to return a figure has not asked to stop.
            is_boolean = getattr(answer, "dtype", type(answer)) in (bool, torch.bool)
            self.has_stopped |= is_boolean and bool(answer)
            # A change through `.data` leaves no other trace for the kernels' copies of the weights to see.
            torch.autograd.graph.increment_version(list(loop.model.parameters()))
        loop.is_done |= self.has_stopped

    def on_exit(self, loop: Loop) -> None:
        if self.last_good and loop.has_diverged:
            loop.model.load_state_dict(self.last_good)
