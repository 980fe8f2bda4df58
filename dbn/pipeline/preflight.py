"""Refusals that need the data, made before any training so that no work is lost to them."""

from collections.abc import Sequence

from dbn.data import Splits
from dbn.errors import DBNError
from dbn.inference.likelihood import check_summable
from dbn.models import RBM
from dbn.pipeline.config.schema import Config
from dbn.pipeline.evaluation import NO_FIRST_RBM, chosen_split
from dbn.pipeline.fitted import Fitted
from dbn.training.examples import Study
from dbn.training.greedy import check_pretraining
from dbn.training.supervised import check_finetuning

_MOST_BATCH_VALUES = 2**30


def check_stages(config: Config, splits: Splits, study: Study, fitted: Fitted, stack: Sequence[RBM]) -> None:
    model, for_dbm = fitted.model, "dbm" in config.stage_names
    widest = max(units.size for units in model.layer_units)
    for index, stage in enumerate(config.stages):
        settings = stage.settings
        try:
            if stage.name == "sample":
                model.check_sample_size(settings.n * settings.temperatures, settings.steps)
            elif stage.name == "evaluate":
                rows = min(len(chosen_split(splits, settings.split)[1]), settings.likelihood_rows)
                is_stack = len(stack) > 1 and not for_dbm and "updown" not in config.stage_names[:index]
                if settings.first_rbm and not is_stack:
                    raise DBNError(NO_FIRST_RBM)
                if settings.likelihood and settings.method == "exact":
                    check_summable(model, rows)  # type: ignore[arg-type]
            elif stage.name == "finetune" and fitted.target:
                check_finetuning(len(model.layer_units) - 1, fitted.target, settings)
            elif stage.name == "updown" and settings.discriminative_weight and not model.classes:
                raise DBNError("updown.discriminative_weight needs label units. Set model.labels: true.")
            elif stage.name == "pretrain":
                check_pretraining(stack, study.train, settings, model.classes, for_dbm=for_dbm)
            for own in [settings.for_layer(k) for k in range(len(stack))] if stage.pretrain else [settings]:
                if getattr(own, "patience", None) and stage.name != "finetune":
                    _check_patience(stage.name, own, study, model.classes, for_dbm and len(stack) > 1)
                chains = getattr(own, "chains", "auto")
                if isinstance(chains, int) and chains * widest > _MOST_BATCH_VALUES:
                    raise DBNError(f"the limit for this model is {_MOST_BATCH_VALUES // widest:,} chains.")
        except DBNError as error:
            raise DBNError(f"stages.{index}: {error}") from error


def _check_patience(name: str, settings: object, study: Study, classes: int, is_doubled: bool) -> None:
    if study.valid is None:
        raise DBNError(f"{name}.patience needs validation rows. Set data.valid or data.valid_fraction.")
    if name == "pretrain" and is_doubled:
        raise DBNError("pretrain.patience cannot work for a DBM, whose doubled RBMs have no likelihood.")
    if getattr(settings, "track", None) == "error" and not classes:
        raise DBNError(f"{name}.patience has no label error to watch. Set `track: likelihood` beside it.")
