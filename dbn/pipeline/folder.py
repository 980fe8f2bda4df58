"""The run folder, and the rules that keep an existing run safe."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from dbn.errors import DBNError
from dbn.files import DRAFT_PREFIX, LOCK_NAME, locked, write_bytes, writing
from dbn.models.stored import MODEL_FILE, read_model
from dbn.pipeline.config.schema import Config, build_config
from dbn.pipeline.config.yaml_text import dump_yaml, read_yaml
from dbn.storage.checkpoints import read_progress

_LIST_NAME = ".dbn.files"


def _first_difference(old: Any, new: Any, path: str, free: tuple[str, ...] = ()) -> str | None:
    """In words. The keys in `free` may differ."""
    if isinstance(old, dict) and isinstance(new, dict):
        keys = [key for key in old if key not in free]
        return next(filter(None, (_first_difference(old[k], new.get(k), f"{path}{k}.") for k in keys)), None)
    return None if old == new else f"{path.rstrip('.')} was {old} and is now {new}"


def _training(config: Config) -> dict[str, Any]:
    """The settings of each stage that trains, under the title that its checkpoints bear."""
    stages = zip(config.stage_titles, config.stages, strict=True)
    return {title: stage.model_dump(mode="json") for title, stage in stages if stage.trains}


def _forbidden_change(old: Config, new: Config, begun: dict[str, bool]) -> str | None:
    """Stages that have not begun may change, and so may the rate of one that broke off.

    A stage with no checkpoint has begun if a later one has.
    """
    if old.task is not new.task:
        return f"it is a {old.task.name} run"
    if change := _first_difference(old.to_dict(), new.to_dict(), "", ("stages", "device")):
        return change
    old_stages, new_stages = _training(old), _training(new)
    titles = list(old_stages)
    while titles and titles[-1] not in begun:
        titles.pop()
    if titles != list(new_stages)[: len(titles)] or ("dbm" in old_stages) != ("dbm" in new_stages):
        return f"its stages were {', '.join(old_stages)}"
    for title in titles:
        free = () if begun.get(title, True) else ("learning_rate",)
        if change := _first_difference(old_stages[title], new_stages[title], f"{title}.", free):
            return change
    return None


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.config = self.path / "config.yaml"
        self.metrics = self.path / "metrics.jsonl"
        self.model = self.path / MODEL_FILE
        self.report = self.path / "report.html"
        self.plots = self.path / "plots"
        self.checkpoints = self.path / "checkpoint"
        self._results = [
            self.report,
            *(self.path / f"samples.{kind}" for kind in ("csv", "npy", "png", "fasta")),
        ]
        self._list = self.path / _LIST_NAME

    def _listed(self) -> list[Path]:
        """The pictures and the stages' files that runs wrote here. The list cannot reach outside."""
        names = self._list.read_text("utf-8", "replace").splitlines() if self._list.is_file() else []
        paths = [self.path / name for name in names]
        return [path for path in paths if path.parent.resolve().is_relative_to(self.path.resolve())]

    def _files_of(self, config: Config) -> list[Path]:
        return [self.path / name for stage in config.stages for name in stage.files]

    def note(self, paths: Iterable[Path]) -> None:
        """List files as the run's own, before they are written."""
        names = {path.relative_to(self.path).as_posix() for path in (*self._listed(), *paths)}
        write_bytes("\n".join(sorted(names)).encode(), self._list)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder against other runs. One that was made for a run that never began is removed."""
        if self.path.is_file():
            raise DBNError(f"{self.path} is a file. A run needs a folder.")
        is_new = not self.path.exists()
        try:
            with locked(self.path):
                yield
        finally:
            if is_new:
                with suppress(OSError):
                    self.path.rmdir()

    def _is_ours(self, entries: list[Path]) -> bool:
        """Other tools use these names too, and a model may be saved anywhere, so the contents decide."""
        with suppress(DBNError, OSError, TypeError):
            if set(read_yaml(self.config)) == set(Config.model_fields):
                return self.metrics in entries or self.model in entries
        with suppress(DBNError):
            if entries == [self.model]:
                return "config" in read_model(self.model)[1]
            return bool(read_progress(self.checkpoints)[0])
        return False

    def check_inputs(self, config: Config, paths: Iterable[str | Path]) -> None:
        """Refuse a run that would replace what it reads."""
        fixed = self.metrics, self.checkpoints, self.plots, self.model, *self._results
        own = [path.resolve() for path in (*fixed, *self._listed(), *self._files_of(config))]
        for path in paths:
            if any(map(Path(path).resolve().is_relative_to, own)):
                raise DBNError(f"This run would replace its input {path}. Choose another folder.")

    def check(self, config: Config, *, resume: bool, overwrite: bool) -> dict[str, Any]:
        """Refuse to touch what the user did not ask to replace. Returns what checkpoints say of the data."""
        if resume and overwrite:
            raise DBNError("Choose one of --resume and --overwrite.")
        hidden = LOCK_NAME, DRAFT_PREFIX, _LIST_NAME
        entries = [one for one in self.path.iterdir() if not one.name.startswith(hidden)]
        if not entries or (entries == [self.metrics] and not self.metrics.stat().st_size):
            return {}
        if not self._is_ours(entries):
            raise DBNError(f"{self.path} is not empty and is not a run. Choose a new or an empty folder.")
        if not (resume or overwrite):
            raise DBNError(f"{self.path} already holds a run. Add --resume to go on, or --overwrite it.")
        begun, data = read_progress(self.checkpoints) if resume else ({}, {})
        if resume and not begun and self.model.exists():
            raise DBNError(f"{self.path} has a model but no checkpoint to resume. --overwrite replaces it.")
        if begun and (change := _forbidden_change(build_config(read_yaml(self.config)), config, begun)):
            raise DBNError(
                f"{self.path} cannot be resumed with other settings: {change}. Use {self.config} as the "
                "config, or start again with --overwrite."
            )
        return data

    def begin(self, config: Config, *, overwrite: bool) -> None:
        """Only a run's own files are ever removed."""
        # Without its metrics, the folder holds only copies from a run, and the rest is the user's.
        results = [*self._results, *self._listed()] if self.metrics.exists() else []
        old = [*self.checkpoints.glob("*.safetensors"), self.model, *results] if overwrite else []
        # A resumed run replays its records from the checkpoints.
        write_bytes(b"", self.metrics)
        for path in [*old, self._list] if overwrite or not results else []:
            with writing(path):
                path.unlink(missing_ok=True)
        write_bytes(dump_yaml(config.to_dict()).encode(), self.config)
        self.note(self._files_of(config))
