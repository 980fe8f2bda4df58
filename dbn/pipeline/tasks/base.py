"""The one runner. A task supplies its data, its model and its stages."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from dbn.data import Splits
from dbn.errors import DBNError, caught_warnings, warn
from dbn.models.stored import MODEL_FILE
from dbn.pipeline.config.schema import TASKS, Config
from dbn.pipeline.config.yaml_text import dump_yaml
from dbn.pipeline.folder import RunFolder
from dbn.registry import Named, Registry
from dbn.report.blocks import Picture
from dbn.report.headline import SPLITS
from dbn.report.learning import learning_curves
from dbn.report.page import Page
from dbn.settings import Settings
from dbn.training.session import Callback, Record, Session

_CHANGED = "The data has changed since this run began. Restore it, or start again with --overwrite."


class Task(Named, ABC):
    """One run. Making it reads the data, builds the model and refuses what cannot work; `run` then trains.

    `splits` stands in for the config's sources. `start` is what `model.start_from` names, and `earlier` is
    what the checkpoints of a resumed run say of its data.
    """

    registry = TASKS
    model_settings: ClassVar[type[Settings]]
    stages: ClassVar[Registry]
    fitted: Any
    folder: Path | None = None
    """Where the run is written, in the one process that writes it."""

    def __init__(
        self, config: Config, session: Session, splits: Any = None, start: Any = None, **earlier: Any
    ) -> None:
        self.config, self.session, self.start, self.earlier = config, session, start, earlier
        self.splits: Splits = splits or self.load_splits()
        digest = None if splits else self.splits.digest()
        if earlier.get("digest", digest) != digest:
            raise DBNError(_CHANGED)
        self.build()
        if "fingerprint" in earlier and earlier["fingerprint"] != self.fingerprint():
            raise DBNError(_CHANGED)
        self.fitted.digest = digest
        for index, stage in enumerate(config.stages):
            try:
                stage.check(self, config.stage_names[:index])
            except DBNError as error:
                raise DBNError(f"stages.{index}: {stage.name}: {error}") from error

    @classmethod
    def suits(cls, data: Mapping[str, Any], model: Mapping[str, Any]) -> bool:
        """Whether a config that sets these keys is for this task. If none is, it is for rows."""
        return cls.name in data

    @abstractmethod
    def load_splits(self) -> Splits: ...

    @abstractmethod
    def build(self) -> None:
        """Set `fitted` to the untrained model."""

    def fingerprint(self) -> str | None:
        """What checkpoints of format 1 knew the training data by."""

    @abstractmethod
    def introduction(self) -> str:
        """What the data and the model are, for the terminal."""

    @abstractmethod
    def page(self) -> Page:
        """The report, with the sections that belong to no stage."""

    def resumable(self) -> dict[str, Any]:
        """What checkpoints must keep, to come back as `earlier`."""
        return {"digest": self.fitted.digest, "format_version": self.session.format_version}

    def run(self, callbacks: Sequence[Callback] = (), folder: Path | None = None) -> Any:
        self.folder, session = folder, replace(self.session, callbacks=callbacks)
        for stage, title in zip(self.config.stages, self.config.stage_titles, strict=True):
            stage.run(self, session.for_stage(title))
            if folder:
                self.fitted.save(folder / MODEL_FILE)
        return self.fitted

    def record_evaluation(self, session: Session, split: str, evaluate: Callable[[], Record]) -> None:
        started = time.monotonic()
        self.fitted.results[session.stage] = results = {"split": split} | evaluate()
        session.record({"stage": session.stage, "seconds": round(time.monotonic() - started, 2)} | results)

    def write_report(self, folder: RunFolder, warned: list[str]) -> None:
        """Only the first process comes here, so nothing in it may wait for the others."""
        # Rows are encoded again here, and the stages have already said what is odd about them.
        with caught_warnings(silent=True):
            last_stages = {stage.name: stage for stage in self.config.stages}.values()
            sections = [section for stage in last_stages for section in stage.report(self)]
            page = self.page()
        curves = [("Learning", block) for block in learning_curves(self.session.history)]
        page.blocks = [*sections, *page.blocks, *curves]
        for warning in page.warnings:
            warn(warning)
        page.warnings = list(dict.fromkeys(warned))
        settings = dump_yaml(self.fitted.config)
        folder.note(folder.plots / block.file for _, block in page.blocks if isinstance(block, Picture))
        page.write(folder.report, folder.plots, rows=row_counts(self.splits, SPLITS), settings=settings)


def row_counts(splits: Splits, words: Mapping[str, str] = {}) -> str:
    return ", ".join(f"{len(rows):,} {words.get(name, name)}" for name, rows in vars(splits).items() if rows)
