"""The sparse format of LIBSVM and SVMlight: a label, then INDEX:VALUE for each value that is not zero."""

from io import BytesIO
from pathlib import Path
from typing import Any

from dbn.data.readers.parsing.archives import Parts, whole_if_possible
from dbn.data.readers.parsing.files import opened, starts_with
from dbn.data.settings import DataSettings

SUFFIXES = (".libsvm", ".svm", ".svmlight")
SIGNATURE = rb"(#.*\n|\s)*+([-+.\de]+\s*\n)*+[-+.\de]+([ \t]+(\d+|qid):[-+.\deE]*+)+[ \t]*([#\r\n]|[\d:]*$)"


def read(path: Path, settings: DataSettings) -> Parts:
    inputs, labels = _load(path, settings.encoding)
    # A file states neither its width nor whether it counts from 0 or 1, so the training file decides both.
    train = Path(settings.train).expanduser() if isinstance(settings.train, str) else path
    others = (other for other in [train, *train.glob("train.*")] if other.is_file() and other != path)
    others = (other for other in others if starts_with(other, SIGNATURE, settings.encoding))
    model = next((_load(other, settings.encoding)[0] for other in others), inputs)
    inputs.resize(len(labels), model.shape[1])
    return {"train": (inputs[:, int(0 not in model.indices) :], whole_if_possible(labels))}


def _load(path: Path, encoding: str) -> Any:
    from sklearn.datasets import load_svmlight_file

    with opened(path, "a LIBSVM file", encoding) as file:
        return load_svmlight_file(BytesIO("\n".join(file.read().splitlines()).encode()), zero_based=True)
