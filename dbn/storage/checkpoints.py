"""The newest checkpoint of each phase of a run, one file a phase. docs/files.md describes the format."""

import time
from pathlib import Path
from typing import Any

from torch import Tensor

from dbn.errors import DBNError
from dbn.files import prefixed, under, write_tensors
from dbn.storage.migrations import read_checkpoint
from dbn.training.loop import Loop
from dbn.training.session import Callback

# Saving may take this share of the time, so that short epochs are not slowed by it.
_SAVING_SHARE = 0.02
_COUNTERS = ("epoch", "records", "best_epoch", "best_score")


class Checkpoints(Callback):
    """A phase goes on from its checkpoint, or is skipped if it had finished.

    `data` is stored with each: what the run must know of its data in order to be resumed.
    """

    def __init__(self, folder: Path, data: dict[str, Any]) -> None:
        self.folder, self.data, self._next_save = folder, data, 0.0

    def _path(self, loop: Loop) -> Path:
        return self.folder / f"{loop.title.replace(' ', '-')}.safetensors"

    def on_start(self, loop: Loop) -> None:
        path, self._next_save = self._path(loop), 0.0
        if saved := loop.session.ranks.from_first(lambda: path.exists() and read_checkpoint(path)):
            _restore(loop, *saved)
        else:
            self.on_finish(loop)

    def on_epoch(self, loop: Loop) -> None:
        if not loop.is_done and loop.session.ranks.from_first(lambda: time.monotonic() >= self._next_save):
            self.on_finish(loop)

    def on_finish(self, loop: Loop) -> None:
        """Save the loop as it stands. A finished phase needs only its parameters."""
        start, ranks = time.monotonic(), loop.session.ranks
        tensors = loop.model.state_dict(prefix="model/")
        if not loop.is_finished:
            tensors |= loop.learning_state() | prefixed("best/", loop.best_parameters)
            streams = ranks.gather(loop.generator.get_state())
            tensors |= {f"random{rank}": stream for rank, stream in enumerate(streams)}
        facts = {name: getattr(loop, name) for name in _COUNTERS} | {"finished": loop.is_finished}
        facts |= {"stage": loop.session.stage, "data": self.data}
        facts |= {"processes": ranks.size, "device": loop.generator.device.type}
        ranks.from_first(lambda: write_tensors(self._path(loop), "checkpoint", tensors, facts))
        self._next_save = start + (time.monotonic() - start) / _SAVING_SHARE


def _restore(loop: Loop, tensors: dict[str, Tensor], facts: dict[str, Any]) -> None:
    try:
        loop.model.load_state_dict(under("model/", tensors))
    except RuntimeError as error:
        raise DBNError("The checkpoint is of another model. Has the data changed since?") from error
    vars(loop).update({name: facts[name] for name in _COUNTERS}, is_finished=facts["finished"])
    for record in loop.records:
        loop.session.record(record)
    if loop.is_finished:
        return
    ranks, generator = loop.session.ranks, loop.generator
    loop.best_parameters = under("best/", tensors)
    loop.load_learning_state(tensors, loop.epoch * loop.batches, ranks.rank % facts["processes"])
    if (facts["processes"], facts["device"]) == (ranks.size, generator.device.type):
        generator.set_state(tensors[f"random{ranks.rank}"].clone())
    else:
        # The saved streams do not fit this hardware, so go on with new ones.
        generator.manual_seed(generator.initial_seed() + loop.epoch)


def read_progress(folder: Path) -> tuple[dict[str, bool], dict[str, Any]]:
    """For each stage with checkpoints, whether all its phases finished; and what they say of the data."""
    stages: dict[str, bool] = {}
    data: dict[str, Any] = {}
    for path in sorted(folder.glob("[!.]*.safetensors")):
        _, facts = read_checkpoint(path)
        stages[facts["stage"]] = stages.get(facts["stage"], True) and facts["finished"]
        data |= facts["data"]
    return stages, data
