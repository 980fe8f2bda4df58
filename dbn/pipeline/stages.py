"""Runs the stages of a config on splits of data. YAML and the estimators both come through here."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from dbn.data import Splits, TargetEncoder, fit_encoder, fit_target
from dbn.errors import DBNError, warn
from dbn.models import DBM, DBN, RBM, Generative
from dbn.pipeline.config.schema import Config
from dbn.pipeline.encoding import build_study
from dbn.pipeline.evaluation import EvaluateSettings, chosen_split, evaluate
from dbn.pipeline.fitted import Fitted
from dbn.pipeline.inheritance import (
    check_target_is_no_input,
    inherit_dbm,
    inherit_stack,
    keep_untied,
    rbm_to_grow,
    warn_of_other_split,
)
from dbn.pipeline.preflight import check_stages
from dbn.pipeline.sampling import SampleSettings, draw_by_label
from dbn.training.architecture import build_stack
from dbn.training.autoencoding import AutoencoderSettings, train_autoencoder
from dbn.training.greedy import PretrainSettings, pretrain, start_stack
from dbn.training.joint import (
    JointSettings,
    compose,
    grow,
    remember_activity,
    start_at_marginals,
    train_jointly,
    untrained_dbm,
)
from dbn.training.session import Session
from dbn.training.supervised import FinetuneSettings, finetune
from dbn.training.updown import UpDownSettings, up_down
from dbn.units import Units, build_units


def fit(config: Config, splits: Splits, session: Session, start: Fitted | None = None) -> Fitted:
    """`start` is a model to go on from, as `model.start_from` names one."""
    return Pipeline(config, splits, session, start).run()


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


class Pipeline:
    """Making one encodes the data, builds the model and refuses whatever cannot work. `run` then trains."""

    def __init__(self, config: Config, splits: Splits, session: Session, start: Fitted | None = None) -> None:
        self.config, self.splits, self.session, self.start = config, splits, session, start
        visible, data = config.model.visible, config.data
        encoder = start.encoder if start else fit_encoder(splits.train.inputs, visible=visible, settings=data)
        target = _target_of(config, splits)
        if start and target and isinstance(splits.train.inputs, pd.DataFrame):
            check_target_is_no_input(encoder, target, splits.train.inputs)
        self.study, self.fingerprint = build_study(splits, encoder, target, data.binarize, session)
        self.classes = target.size if target and config.model.labels else 0
        self.stack: list[RBM] = []
        self.kept = 0
        """How many of the stack's RBMs come from another run."""
        self.samples: tuple[Tensor, Tensor | None] | None = None
        """The encoded rows of the last `sample` stage, and their label indices."""
        model = self._first_model(build_units(encoder.units), target)
        self.fitted = Fitted(model, encoder, target, config.to_dict(), is_generative=start is not None)
        check_stages(config, splits, self.study, self.fitted, self.stack)

    def _first_model(self, visible: Units, target: TargetEncoder | None) -> Generative:
        settings, names, start = self.config.model, self.config.stage_names, self.start
        generator, device = self.session.shared_generator("weights"), self.session.device
        inherits_shape = start is not None and settings.hidden == "auto"
        hidden = (
            start.model.layer_units[1:] if start and inherits_shape else settings.hidden_units(visible.size)
        )
        same_labels = False
        if start:
            start.require_generative("start another run")
            warn_of_other_split(start.config, self.config.to_dict())
            if self.classes and start.model.classes and target:
                same_labels = np.array_equal(start.classes, target.classes)  # type: ignore[arg-type]
            if isinstance(start.model, DBM):
                if wrong := {"pretrain", "updown", "autoencoder"} & set(names):
                    raise DBNError(f"model.start_from holds a DBM, which {min(wrong)} cannot work on.")
                return inherit_dbm(start.model, hidden, same_labels, settings.labels).to(device)
        dbm = untrained_dbm(visible, hidden, self.classes, generator).to(device) if "dbm" in names else None
        if dbm and start and isinstance(start.model, DBN):
            grow(dbm, rbm_to_grow(start.model, hidden, names).to(device), self.study.train)
            return dbm
        self.stack = [rbm.to(device) for rbm in build_stack(visible, hidden, self.classes, generator)]
        if start and isinstance(start.model, DBN):
            self.kept = inherit_stack(start.model, self.stack, same_labels)
            if self.kept < len(self.stack) and names[0] != "pretrain":
                raise DBNError(
                    f"Layer {self.kept + 1} is not in model.start_from, so pretrain must come first."
                )
        elif "pretrain" not in names:
            if dbm:
                start_at_marginals(dbm, self.study.train)
            else:
                start_stack(self.stack, self.study.train, self.classes)
        return dbm or self._assembled()

    def _assembled(self) -> DBN:
        net = DBN.from_rbms(self.stack, labels=bool(self.classes))
        if self.start and isinstance(self.start.model, DBN):
            keep_untied(net, self.start.model, self.kept)
        return net.to(self.session.device)

    def run(self, after_stage: Callable[[str], None] = lambda title: None) -> Fitted:
        for stage, title in zip(self.config.stages, self.config.stage_titles, strict=True):
            getattr(self, f"_{stage.name}")(stage.settings, self.session.for_stage(title))
            after_stage(title)
        return self.fitted

    def _pretrain(self, settings: PretrainSettings, session: Session) -> None:
        model = self.fitted.model
        # With no new layer to train, the inherited ones are trained further.
        self.kept %= len(self.stack)
        names = set(self.config.stage_names)
        # Up-down makes a density of whatever it is given, and does best from sharp features.
        for_features = "updown" in names or bool(
            names & {"finetune", "autoencoder"} and "sample" not in names
        )
        pretrain(
            self.stack,
            self.study,
            settings,
            session,
            classes=self.classes,
            for_dbm=isinstance(model, DBM),
            for_features=for_features,
            kept=self.kept,
        )
        if isinstance(model, DBM):
            compose(model, self.stack)
            remember_activity(model, self.study.train)
        else:
            self.fitted.model = self._assembled()
        self.fitted.is_generative = True

    def _updown(self, settings: UpDownSettings, session: Session) -> None:
        assert isinstance(self.fitted.model, DBN)
        up_down(self.fitted.model, self.study, settings, session)

    def _dbm(self, settings: JointSettings, session: Session) -> None:
        assert isinstance(self.fitted.model, DBM)
        train_jointly(self.fitted.model, self.study, settings, session)
        self.fitted.is_generative = True

    def _finetune(self, settings: FinetuneSettings, session: Session) -> None:
        fitted = self.fitted
        assert fitted.target is not None
        if not fitted.is_generative:
            settings = settings.model_copy(update={"pretrained": False, "compare": False})
        fitted.network, fitted.scratch_network = finetune(
            fitted.model, self.study, fitted.target, settings, session
        )

    def _autoencoder(self, settings: AutoencoderSettings, session: Session) -> None:
        assert isinstance(self.fitted.model, DBN)
        self.fitted.autoencoder = train_autoencoder(self.fitted.model, self.study, settings, session)

    def _evaluate(self, settings: EvaluateSettings, session: Session) -> None:
        started = time.monotonic()
        split, dataset = chosen_split(self.splits, settings.split)
        # The stream of `Fitted.evaluate`, so that it repeats these figures.
        purpose = f"evaluate {session.ranks.rank}" if session.ranks.rank else "evaluate"
        generator = self.fitted.generator(session.seed, purpose)
        results: dict[str, Any] = {"split": split}
        results |= evaluate(self.fitted, dataset, settings, generator, session.ranks)
        self.fitted.results[session.stage] = results
        session.observer.record(
            {"stage": session.stage, "seconds": round(time.monotonic() - started, 2)} | results
        )
        for doubt in results.get("log_likelihood", {}).get("doubts", ()):
            warn(doubt)

    def _sample(self, settings: SampleSettings, session: Session) -> None:
        if session.ranks.is_first:
            means = self.fitted.encoder.image_shape is not None or self.fitted.learned_grey
            self.samples = draw_by_label(self.fitted.model, settings, means, session.own_generator())
