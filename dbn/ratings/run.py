"""Trains a ratings config, into a run folder if there is one."""

import hashlib
import os
from dataclasses import replace

import pandas as pd
import torch

from dbn.data.ratings import load_ratings
from dbn.errors import DBNError, warn
from dbn.pipeline.folder import RunFolder
from dbn.pipeline.progress import Progress
from dbn.ratings.config import RatingsConfig, build_ratings_config
from dbn.ratings.evaluation import evaluate
from dbn.ratings.recommender import Recommender, held_out_split
from dbn.ratings.training import check_pretraining, pretrain
from dbn.storage.checkpoints import CheckpointFolder
from dbn.training.session import Session


def _fingerprint(fitted: Recommender, train: pd.DataFrame) -> str:
    rows = pd.util.hash_pandas_object(train, index=False).to_numpy().tobytes()
    return hashlib.sha256(rows + repr((list(fitted.users), list(fitted.items))).encode()).hexdigest()


def train_recommender(
    config: RatingsConfig,
    folder: RunFolder | None,
    device: torch.device,
    *,
    resume: bool,
    overwrite: bool,
    quiet: bool,
) -> Recommender:
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise DBNError("A ratings run uses one process. Start it without torchrun.")
    plain, progress, stage = config.to_dict(), Progress(quiet=quiet), config.evaluate
    if folder:
        folder.check(
            plain, resume=resume, overwrite=overwrite, build=lambda raw: build_ratings_config(raw).to_dict()
        )
    splits, whole = load_ratings(config.data, config.seed)
    fitted = Recommender.untrained(splits["train"], whole, config, device)
    valid = fitted.coded(splits["valid"]) if "valid" in splits else None
    check_pretraining(valid, config.pretrain)
    if stage and stage.split == "auto" and len(splits) == 1:
        warn("No ratings are held out, so the evaluate stage is skipped.")
        stage = None
    split = held_out_split(splits, stage.split) if stage else ""
    counts = ", ".join(f"{len(table):,} {name}" for name, table in splits.items())
    progress.say(f"Rows: {counts}. Device: {device}.\n{fitted.description}")

    session = Session(config.seed, device, observer=progress, stage="pretrain")
    if folder:
        checkpoints = CheckpointFolder(folder.checkpoints, _fingerprint(fitted, splits["train"]))
        session = replace(session, checkpoints=checkpoints)
        folder.begin(plain, overwrite=overwrite)
        progress.metrics = folder.metrics
    pretrain(fitted.system, fitted.coded(splits["train"]), valid, config.pretrain, session)
    if stage:
        results = {"split": split} | evaluate(fitted.system, fitted.coded(splits[split]), stage)
        fitted.results["evaluate"] = results
        progress.record({"stage": "evaluate"} | results)
    if folder:
        # Imported late, because matplotlib is slow to load and only a run with a folder needs it.
        from dbn.ratings.report import write_ratings_report

        fitted.save(folder.model)
        counts_by_split = {name: len(table) for name, table in splits.items()}
        write_ratings_report(fitted, counts_by_split, progress.history, folder)
        progress.say(f"Saved in {folder.path}. Open {folder.report}.")
    return fitted
