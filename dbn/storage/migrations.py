"""Checkpoints of older formats, as the current one. Model files of format 1 need no change."""

import hashlib
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from dbn.data.batches import Examples
from dbn.files import read_tensors

_CHAINS = {name: name for name in ("visible", "hidden", "ladder", "swap_rates")} | {"odd": "hidden"}


def read_checkpoint(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    tensors, facts = read_tensors(path, "checkpoint")
    if facts["format_version"] == 1:
        # It kept chains among the running means, and knew its data by a fingerprint of the training rows.
        facts["data"] = {"format_version": 1, "fingerprint": facts["data"]}
        for name in list(tensors):
            part, _, key = name.partition("/")
            if part.startswith("state") and key in _CHAINS:
                tensors[f"chains{part.removeprefix('state')}/{_CHAINS[key]}"] = tensors.pop(name)
    return tensors, facts


def fingerprint_of_rows(examples: Examples) -> str:
    """Format 1's fingerprint: 500 evenly spaced rows with their targets, in half precision."""
    width = examples.inputs.width + (0 if examples.targets is None else examples.targets.shape[1])
    count = min(len(examples), 500, max(100, 2**24 // width))
    probe = examples.take(torch.arange(count) * len(examples) // count).visible.half().nan_to_num()
    return f"{len(examples)}:{hashlib.sha256(probe.cpu().numpy().tobytes()).hexdigest()}"


def fingerprint_of_ratings(train: pd.DataFrame, users: pd.Index, items: pd.Index) -> str:
    rows = pd.util.hash_pandas_object(train, index=False).to_numpy().tobytes()
    return hashlib.sha256(rows + repr((list(users), list(items))).encode()).hexdigest()
