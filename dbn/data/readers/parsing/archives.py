"""Finds the inputs and the labels among the named arrays of one file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dbn.data.cells import listed
from dbn.errors import DBNError, warn

SPLIT_WORDS = {"train": ("train",), "valid": ("valid", "val", "validation"), "test": ("test",)}
_INPUT_KEYS = ("x", "inputs", "data", "images", "features", "arr0")
_LABEL_KEYS = ("y", "labels", "label", "target", "targets", "arr1")

Parts = dict[str, tuple[Any, Any]]


def splits_of(arrays: Mapping[str, Any], path: Path) -> Parts:
    """The inputs and labels of each split. A file without splits is all `train`."""
    if len(arrays) == 1:
        return {"train": (*arrays.values(), None)}
    keys = {key.lower().replace("_", ""): key for key in arrays}

    def find(stems: tuple[str, ...], words: tuple[str, ...]) -> Any:
        names = [name for stem in stems for word in words for name in (stem + word, word + stem)]
        return next((keys[name] for name in names if name in keys), None)

    for layout in (SPLIT_WORDS, {"train": ("",)}):
        found = {split: (find(_INPUT_KEYS, w), find(_LABEL_KEYS, w)) for split, w in layout.items()}
        if found["train"][0] is not None:
            found = {split: pair for split, pair in found.items() if pair[0] is not None}
            if unused := [key for key in arrays if not any(key in pair for pair in found.values())]:
                warn(f"{listed(unused)} in {path} is not used. Name the inputs x and any labels y.")
            return {split: (arrays[x], y and arrays[y]) for split, (x, y) in found.items()}
    held = f"the arrays {listed(arrays)}" if arrays else "no arrays"
    raise DBNError(f"{path} holds {held}. Name the inputs x and the labels y.")


def whole_if_possible(labels: Any) -> Any:
    """For formats that store the label 3 as 3.0."""
    is_whole = labels is not None and labels.dtype.kind == "f" and (abs(labels) < 2**53).all()
    return labels.astype("int64") if is_whole and (labels % 1 == 0).all() else labels
