"""The newest checkpoint of each phase of a run, one file a phase."""

from pathlib import Path

from dbn.errors import DBNError
from dbn.files import read_tensors, write_tensors
from dbn.training.session import Snapshot


class CheckpointFolder:
    """`fingerprint` identifies the training rows, so that a run is never resumed on other data."""

    def __init__(self, folder: Path, fingerprint: str) -> None:
        self.folder, self.fingerprint = folder, fingerprint

    def _path(self, phase: str) -> Path:
        return self.folder / f"{phase.replace(' ', '-')}.safetensors"

    def load(self, phase: str) -> Snapshot | None:
        if not self._path(phase).exists():
            return None
        tensors, facts = read_tensors(self._path(phase), "checkpoint")
        if facts["data"] != self.fingerprint:
            raise DBNError(
                "The training data has changed since this run's checkpoints were made. Restore it, or "
                "start again with --overwrite."
            )
        return tensors, facts

    def save(self, phase: str, snapshot: Snapshot) -> None:
        tensors, facts = snapshot
        write_tensors(self._path(phase), "checkpoint", tensors, facts | {"data": self.fingerprint})


def begun_stages(folder: Path) -> dict[str, bool]:
    """Each stage that has checkpoints, and whether all of those are of finished phases."""
    stages: dict[str, bool] = {}
    for path in sorted(folder.glob("[!.]*.safetensors")):
        _, facts = read_tensors(path, "checkpoint")
        stages[facts["stage"]] = stages.get(facts["stage"], True) and facts["finished"]
    return stages
