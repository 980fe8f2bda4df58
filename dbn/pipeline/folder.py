"""The run folder, and the rules that keep an existing run safe."""

import shutil
from collections import Counter
from pathlib import Path
from typing import Any

import yaml

from dbn.errors import DBNError
from dbn.files import atomically
from dbn.pipeline.config.yaml_text import read_yaml
from dbn.storage.checkpoints import begun_stages

_OUTPUTS = ("model.safetensors", "report.html", "samples.csv", "samples.npy", "samples.png")


def _first_difference(old: Any, new: Any, path: str, free: tuple[str, ...] = ()) -> str | None:

    if isinstance(old, dict) and isinstance(new, dict):
        found = (
            _first_difference(old[key], new.get(key), f"{path}{key}.", free) for key in old if key not in free
        )
        return next(filter(None, found), None)
    return None if old == new else f"{path.rstrip('.')} was {old} and is now {new}"


def _by_title(stages: list[dict[str, Any]]) -> dict[str, Any]:
    """The settings of each stage that trains, under the title that its checkpoints bear."""
    seen: Counter[str] = Counter()
    titled = {}
    for name, settings in (next(iter(stage.items())) for stage in stages):
        seen[name] += 1
        if name not in ("evaluate", "sample"):
            titled[name if seen[name] == 1 else f"{name} {seen[name]}"] = settings
    return titled


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.config = self.path / "config.yaml"
        self.metrics = self.path / "metrics.jsonl"
        self.model = self.path / "model.safetensors"
        self.report = self.path / "report.html"
        self.plots = self.path / "plots"
        self.checkpoints = self.path / "checkpoint"

    def check(self, config: dict[str, Any], *, resume: bool, overwrite: bool, build: Any) -> None:
        """Refuse to touch what the user did not ask to replace. `build` fills in a stored config."""
        if resume and overwrite:
            raise DBNError("Choose one of --resume and --overwrite.")
        if self.path.is_file():
            raise DBNError(f"{self.path} is a file. A run needs a folder.")
        if not self.path.exists() or not any(self.path.iterdir()):
            return
        if not (self.metrics.exists() or self.model.exists()):
            raise DBNError(f"{self.path} is not empty and is not a run. Choose a new or an empty folder.")
        if not (resume or overwrite):
            raise DBNError(
                f"{self.path} already holds a run. Add --resume to go on, or --overwrite to replace it."
            )
        begun = begun_stages(self.checkpoints) if resume else {}
        if resume and not begun and self.model.exists():
            raise DBNError(
                f"{self.path} has a model but no checkpoint to resume from. --overwrite replaces it."
            )
        if begun and (change := self._forbidden_change(build(read_yaml(self.config)), config, begun)):
            raise DBNError(
                f"{self.path} cannot be resumed with other settings: {change}. Use {self.config} as the "
                "config, or start again with --overwrite."
            )

    def _forbidden_change(
        self, old: dict[str, Any], new: dict[str, Any], begun: dict[str, bool]
    ) -> str | None:
        """Stages that have not begun may change, and so may the rate of one that broke off."""
        if change := _first_difference(old, new, "", ("stages", "device")):
            return change
        old_stages, new_stages = _by_title(old["stages"]), _by_title(new["stages"])
        titles = [title for title in old_stages if title in begun]
        if titles != list(new_stages)[: len(titles)] or ("dbm" in old_stages) != ("dbm" in new_stages):
            return f"its stages were {', '.join(old_stages)}"
        for title in titles:
            free = () if begun[title] else ("learning_rate",)
            if change := _first_difference(old_stages[title], new_stages[title], f"{title}.", free):
                return change
        return None

    def begin(self, config: dict[str, Any], *, overwrite: bool) -> None:
        """Only a run's own files are ever removed."""
        self.path.mkdir(parents=True, exist_ok=True)
        # A resumed run replays its records from the checkpoints.
        self.metrics.write_text("")
        if overwrite:
            for folder in (self.checkpoints, self.plots):
                shutil.rmtree(folder, ignore_errors=True)
            for name in _OUTPUTS:
                (self.path / name).unlink(missing_ok=True)
        with atomically(self.config) as draft:
            draft.write_text(yaml.safe_dump(config, sort_keys=False, allow_unicode=True), encoding="utf-8")
