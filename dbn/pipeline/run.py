"""`dbn.train` and `dbn.load`."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from dbn.devices import choose_device
from dbn.errors import DBNError, caught_warnings
from dbn.files import FORMAT_VERSION
from dbn.kernels import sharing_cores
from dbn.models.stored import described_by, read_model
from dbn.modes import plain_modes
from dbn.pipeline.fitted.forecaster import Forecaster
from dbn.pipeline.fitted.recommender import Recommender
from dbn.pipeline.fitted.rows import Fitted
from dbn.ranks import launched_ranks
from dbn.training.session import Session


@plain_modes()
def load(path: str | Path, *, device: str = "cpu") -> Fitted | Forecaster | Recommender:
    """Open a run folder or a model file. Loading never runs code from the file."""
    (tensors, facts), chosen = read_model(path), choose_device(device)
    if "config" not in facts:
        raise DBNError(f"{path} holds a model without a run. Use dbn.RBM.load, dbn.DBN.load or dbn.DBM.load.")
    with described_by(path):
        fitted = (Recommender if "ratings" in facts else Forecaster if "clock" in facts else Fitted).restored(
            tensors, facts
        )
    return fitted.to(chosen)


@plain_modes()
@sharing_cores()
def train(
    config: str | Path | Mapping[str, Any],
    *,
    out: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    quiet: bool = False,
) -> Fitted | Forecaster | Recommender:
    """Run a config, and return the fitted model.

    Parameters
    ----------
    config : a YAML file, a shipped recipe's name, or a dict of the same keys, whose data may be in memory.
    out : the run folder. Without one, nothing is written.
    overrides : changes such as ``{"pretrain.epochs": 5, "model.hidden": [64]}``.
    resume, overwrite : what to do if `out` already holds a run.
    quiet : print no progress.
    """
    # A process that only loads a model need not wait for these.
    from dbn.pipeline.config.schema import load_config
    from dbn.pipeline.folder import RunFolder
    from dbn.pipeline.progress import Progress
    from dbn.pipeline.tasks.base import row_counts
    from dbn.storage.checkpoints import Checkpoints

    folder = None if out is None else RunFolder(out)
    if folder is None and resume:
        raise DBNError("To resume, give the run's folder as `out`.")
    if not isinstance(overrides, Mapping | None):
        raise DBNError('overrides should be a dict, such as {"pretrain.epochs": 5}.')
    settings = load_config(config, overrides)
    source, device = getattr(settings.model, "start_from", None), choose_device(settings.device)
    if folder:
        if source and folder.path.resolve() == source:
            raise DBNError("model.start_from is the run folder itself. Write the new run to another folder.")
        folder.check_inputs(settings, [*settings.data.locations, *filter(None, [source])])
    with ExitStack() as held:
        ranks = held.enter_context(launched_ranks(device))
        warned = held.enter_context(caught_warnings(silent=not ranks.is_first))
        if device.type == "cuda":
            held.enter_context(torch.cuda.device(device))
        earlier = {}
        if folder:
            ranks.from_first(lambda: held.enter_context(folder.claimed()))
            earlier = ranks.from_first(lambda: folder.check(settings, resume=resume, overwrite=overwrite))
        version = earlier.get("format_version", FORMAT_VERSION)
        session = Session(settings.seed, device, ranks, format_version=version)
        start = None if source is None else load(source, device=str(device))
        task = settings.task(settings, session, start=start, **earlier)
        task.fitted.sources = settings.data if settings.data.is_in_memory else None
        own = folder if ranks.is_first else None
        progress = Progress(own.metrics if own else None, quiet=quiet or not ranks.is_first)
        progress.say(f"Rows: {row_counts(task.splits)}. Device: {device}.\n{task.introduction()}")
        if folder:
            ranks.from_first(lambda: folder.begin(settings, overwrite=overwrite))
        checkpoints = [Checkpoints(folder.checkpoints, task.resumable())] if folder else []
        task.run([*checkpoints, progress], own and own.path)
        if own:
            task.write_report(own, warned)
            progress.say(f"Saved in {own.path}. Open {own.report}.")
        return task.fitted
