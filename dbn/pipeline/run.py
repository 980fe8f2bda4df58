"""`dbn.train` and `dbn.load`."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from dbn.data import load_splits
from dbn.devices import choose_device
from dbn.errors import DBNError, DBNWarning
from dbn.files import read_tensors
from dbn.pipeline.config.schema import build_config, load_config, read_source
from dbn.pipeline.fitted import Fitted
from dbn.pipeline.folder import RunFolder
from dbn.pipeline.model_file import restore_fitted
from dbn.pipeline.progress import Progress
from dbn.pipeline.stages import Pipeline
from dbn.ranks import launched_ranks
from dbn.ratings.config import is_ratings_config, load_ratings_config
from dbn.ratings.recommender import Recommender, restore_recommender
from dbn.ratings.run import train_recommender
from dbn.storage.checkpoints import CheckpointFolder
from dbn.training.session import Session

_MOST_COLUMNS_SHOWN = 40


def load(path: str | Path, *, device: str = "cpu") -> Any:
    """Open a run folder or a model file. Loading never runs code from the file."""
    path = Path(path).expanduser()
    if path.is_dir():
        folder = RunFolder(path)
        if not folder.model.exists():
            advice = (
                "It has not finished a stage: train again with --resume." if folder.metrics.exists() else ""
            )
            raise DBNError(f"{path} holds no {folder.model.name}. {advice}".strip())
        path = folder.model
    tensors, facts = read_tensors(path, "model")
    restore = restore_recommender if "ratings" in facts else restore_fitted
    return restore(tensors, facts, path, choose_device(device))


def train(
    config: str | Path | Mapping[str, Any],
    *,
    out: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    quiet: bool = False,
) -> Any:
    """Run a config, and return the fitted model.

    Parameters
    ----------
    config : a YAML file, a shipped recipe's name, or a dict of the same keys.
    out : the run folder. Without one, nothing is written.
    overrides : changes such as ``{"pretrain.epochs": 5, "model.hidden": [64]}``.
    resume, overwrite : what to do if `out` already holds a run.
    quiet : print no progress.
    """
    folder = None if out is None else RunFolder(out)
    if folder is None and resume:
        raise DBNError("To resume, give the run's folder as `out`.")
    if not isinstance(overrides, Mapping | None):
        raise DBNError('overrides should be a dict, such as {"pretrain.epochs": 5}.')
    raw, home = read_source(config)
    if is_ratings_config(raw, overrides):
        own = load_ratings_config(raw, home, overrides or {})
        device = choose_device(own.device)
        return train_recommender(own, folder, device, resume=resume, overwrite=overwrite, quiet=quiet)
    settings = load_config(config, overrides)
    source = settings.model.start_from
    if folder and source and folder.path.resolve() in (source, source.parent):
        raise DBNError("model.start_from is the run folder itself. Write the new run to another folder.")
    device = choose_device(settings.device)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    with launched_ranks(device) as ranks, warnings.catch_warnings():
        if not ranks.is_first:
            warnings.simplefilter("ignore")
        plain = settings.to_dict()
        if folder:
            ranks.from_first(
                lambda: folder.check(plain, resume=resume, overwrite=overwrite, build=_with_defaults)
            )
        progress = Progress(quiet=quiet or not ranks.is_first)
        session = Session(settings.seed, device, ranks, observer=progress)
        start = None if source is None else load(source, device=str(device))
        if isinstance(start, Recommender):
            raise DBNError("model.start_from is a ratings run, which no other run can start from.")
        pipeline = Pipeline(settings, load_splits(settings.data, seed=settings.seed), session, start)
        _introduce(pipeline, progress)
        if folder is None:
            return pipeline.run()
        pipeline.session = replace(
            session, checkpoints=CheckpointFolder(folder.checkpoints, pipeline.fingerprint)
        )
        ranks.from_first(lambda: folder.begin(plain, overwrite=overwrite))
        if not ranks.is_first:
            return pipeline.run()
        progress.metrics = folder.metrics
        return _run_into(folder, pipeline, progress)


def _with_defaults(stored: Any) -> dict[str, Any]:
    if is_ratings_config(stored):
        raise DBNError("This folder holds a ratings run. Start again with --overwrite.")
    return build_config(stored).to_dict()


def _introduce(pipeline: Pipeline, progress: Progress) -> None:
    fitted, splits = pipeline.fitted, pipeline.splits
    counts = [f"{len(dataset):,} {name}" for name, dataset in vars(splits).items() if dataset is not None]
    progress.say(f"Rows: {', '.join(counts)}. Device: {pipeline.session.device}.")
    progress.say(fitted.encoder.describe().to_string(index=False, max_rows=_MOST_COLUMNS_SHOWN))
    for notice in fitted.encoder.notices:
        progress.say(f"note: {notice}")
    labels = f", with {fitted.model.classes} label units" if fitted.model.classes else ""
    progress.say(f"{type(fitted.model).__name__}: {' → '.join(map(str, fitted.model.layer_units))}{labels}.")


def _run_into(folder: RunFolder, pipeline: Pipeline, progress: Progress) -> Fitted:
    # Imported late, because matplotlib is slow to load and only a run with a folder needs it.
    from dbn.pipeline.reporting import write_outputs

    warned: list[str] = []
    show = warnings.showwarning

    def show_and_keep(message: Any, category: type[Warning], *place: Any, **more: Any) -> None:
        if issubclass(category, DBNWarning):
            warned.append(str(message))
        show(message, category, *place, **more)

    with warnings.catch_warnings():
        warnings.showwarning = show_and_keep
        fitted = pipeline.run(after_stage=lambda _: pipeline.fitted.save(folder.model))
    write_outputs(pipeline, progress.history, folder, warned)
    progress.say(f"Saved in {folder.path}. Open {folder.report}.")
    return fitted
