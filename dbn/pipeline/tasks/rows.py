"""A run on rows: a table, images, or windows of a series. YAML and the estimators both come through here."""

import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, cast

import torch

from dbn.data import Encoder, Splits, TargetEncoder, encoder_from_dict, fit_encoder, fit_target, load_splits
from dbn.data.encoders.fitting import fit_planes
from dbn.devices import check_memory
from dbn.errors import DBNError
from dbn.models import DBN, RBM, Generative
from dbn.models.checks import check_weight_count
from dbn.pipeline.config.schema import Config
from dbn.pipeline.config.stage import Stage
from dbn.pipeline.fitted.encoding import binarized, training_data
from dbn.pipeline.fitted.oddities import typical_rows
from dbn.pipeline.fitted.rows import Fitted
from dbn.pipeline.tasks import inheritance
from dbn.pipeline.tasks.base import Task
from dbn.pipeline.tasks.overview import Overview, Samples
from dbn.registry import Registry, register
from dbn.report.display import Display
from dbn.report.page import Page
from dbn.storage.migrations import fingerprint_of_rows
from dbn.training.generative.architecture import ModelSettings, build_stack, weight_count
from dbn.training.generative.greedy import start_stack
from dbn.training.generative.joint import grow, start_at_marginals, untrained_dbm
from dbn.units import build_units

GENERATIVE_STAGES = {"pretrain", "updown", "dbm"}
_MOST_COLUMNS_SHOWN = 40
# A weight, its two moments, its packed copies, its best epoch and its checkpoint, in float32.
_BYTES_A_WEIGHT = 4 * 7


def _target_of(config: Config, splits: Splits) -> TargetEncoder | None:
    targets = splits.train.targets
    if not (config.model.labels or "finetune" in config.stage_names):
        return None
    if targets is None:
        user = "model.labels" if config.model.labels else "The finetune stage"
        raise DBNError(f"{user} needs labels, but the training data has none. Set data.target.")
    target = fit_target(targets, config.data.task)
    if config.model.labels and target.classes is None:
        raise DBNError(
            "model.labels needs classes, but the target holds quantities. Use a finetune stage without "
            "label units, or set data.task: classification."
        )
    return target


@register
class RowsTask(Task):
    """Stages learn from `data`, and leave what they make in `fitted`."""

    name, model_settings, stages = "rows", ModelSettings, Registry("stage", "dbn.pipeline.stages")
    fitted: Fitted
    defers_table = False
    """Whether the table model is fitted only when it is first used."""

    def load_splits(self) -> Splits:
        return load_splits(self.config.data, seed=self.config.seed)

    def build(self) -> None:
        config, start, session = self.config, self.start, self.session
        target = _target_of(config, self.splits)
        if start:
            inheritance.check_start(start, config, self.splits, target)
        encoder, network = self._encoder(), None
        if config.model.robust:
            train = self.splits.train
            self.splits = replace(self.splits, train=train.subset(typical_rows(encoder.encode(train.inputs))))
        if start and start.network and session.format_version > 1:
            network, target = inheritance.inherit_network(start, config, self.splits, target)
        learned = target if config.model.labels or "finetune" in config.stage_names else None
        self.data = training_data(self.splits, encoder, learned, config.data.binarize, session.device)
        self._grey = self.data
        if config.data.binarize == "sample":
            self.data = self.data.map_inputs(lambda rows: binarized(rows, encoder, session.data_noise))
        self.classes = target.size if target and config.model.labels else 0
        self.stack: list[RBM] = []
        self.kept = 0
        """How many of the stack's RBMs come from another run."""
        self.samples: Samples | None = None
        model = self._first_model(encoder, target)
        self.fitted = Fitted(model, encoder, target, start is not None, network, config=config.to_dict())
        self.fitted.intervals = copy.deepcopy(start.intervals) if network else None
        if start and config.model.table and GENERATIVE_STAGES.isdisjoint(config.stage_names):
            self.fitted.table = start.table
        if config.model.table is True and not (self.fitted.table or "pretrain" in config.stage_names):
            raise DBNError("model.table is true, but only a pretrain stage fits a table model. Add one.")
        self.fitted.has_new_labels = bool(start and self.classes and model.name != start.model.name)

    def _encoder(self) -> Encoder:
        if "encoder" in self.earlier:
            return encoder_from_dict(self.earlier["encoder"])
        if self.start:
            return self.start.encoder
        inputs, visible = self.splits.train.inputs, self.config.model.visible
        if kernel := self.config.model.first_kernel:
            return fit_planes(
                inputs, visible, self.config.data, isinstance(kernel, list) and len(kernel) == 1
            )
        version = self.session.format_version
        return fit_encoder(inputs, visible=visible, settings=self.config.data, format_version=version)

    def fingerprint(self) -> str:
        return fingerprint_of_rows(self._grey.train)

    def resumable(self) -> dict[str, Any]:
        return super().resumable() | {"encoder": self.fitted.encoder.to_dict()}

    def _first_model(self, encoder: Encoder, target: TargetEncoder | None) -> Generative:
        settings, names, source = self.config.model, self.config.stage_names, self.start and self.start.model
        generator, place = self.session.shared_generator("weights"), (self.session.device, torch.float32)
        visible = build_units(encoder.units)
        if source and settings.hidden == "auto":
            layers = inheritance.layers_of(source)
        else:
            layers = settings.layers(getattr(encoder, "planes", [visible.size]))
        hidden = [layer.units for layer in layers]
        if layers[0].geometry and (dense := {"dbm", "autoencoder"} & set(names)):
            raise DBNError(f"The {min(dense)} stage needs dense layers, but model.hidden has filters.")
        check_weight_count(weights := weight_count(visible, layers))
        check_memory(_BYTES_A_WEIGHT * weights, self.session.device, "Training the layers of model.hidden")
        both_have_labels = bool(source and source.classes and self.classes)
        same_labels = both_have_labels and inheritance.is_same_target(self.start.target, target)
        if source and source.name == "dbm":
            return inheritance.inherit_dbm(source, hidden, names, same_labels, settings.labels).to(*place)
        dbm = untrained_dbm(visible, hidden, self.classes, generator).to(*place) if "dbm" in names else None
        if dbm and source:
            grow(dbm, inheritance.rbm_to_grow(source, hidden, names).to(*place), self.data.train)
            return dbm
        self.stack = [rbm.to(*place) for rbm in build_stack(visible, layers, self.classes, generator)]
        if source:
            self.kept = inheritance.inherit_stack(source, self.stack, same_labels)
            if self.kept < len(self.stack) and names[0] != "pretrain":
                raise DBNError(f"model.start_from has no layer {self.kept + 1}, so pretrain must come first.")
        elif "pretrain" not in names and dbm:
            start_at_marginals(dbm, self.data.train)
        elif "pretrain" not in names:
            start_stack(self.stack, self.data.train, self.classes)
        return dbm or self.assembled()

    @property
    def dbn(self) -> DBN:
        """The model, for a stage that `needs_dbn`."""
        return cast(DBN, self.fitted.model)

    def assembled(self) -> DBN:
        net = DBN.from_rbms(self.stack, labels=bool(self.classes))
        if self.start:
            inheritance.keep_untied(net, self.start.model, self.kept)
        return net.to(self.session.device)

    def introduction(self) -> str:
        encoder, model = self.fitted.encoder, self.fitted.model
        labels = f", with {model.classes} label units" if model.classes else ""
        columns = encoder.describe().to_string(index=False, max_rows=_MOST_COLUMNS_SHOWN)
        layers = f"{type(model).__name__}: {' -> '.join(model.layer_names)}{labels}."
        return "\n".join([columns, *(f"note: {notice}" for notice in encoder.notices), layers])

    @cached_property
    def display(self) -> Display:
        return Display(self.fitted.encoder, self.data.train.inputs.sample(200))

    def page(self) -> Page:
        return Overview(self.fitted, self.splits, self.data, self.session, self.display, self.samples).page()


class RowsStage(Stage):
    registry = RowsTask.stages
    needs_density: ClassVar[bool] = False
    """Whether a stage that trains the generative model must come before it."""
    needs_dbn: ClassVar[bool] = False
    """Whether it cannot work on a DBM."""

    def order_problem(self, before: list[str], config: Config) -> str | None:
        if self.needs_dbn and "dbm" in config.stage_names:
            return "contradicts the dbm stage: it needs a deep belief network, and a run holds that or a DBM"
        if self.name in GENERATIVE_STAGES and {"finetune", "autoencoder"} & set(before):
            return "must come before finetune and autoencoder, which are unrolled from its result"
        if self.needs_density and not (config.model.start_from or GENERATIVE_STAGES & set(before)):
            return "needs a trained generative model: put pretrain before it"
        return None
