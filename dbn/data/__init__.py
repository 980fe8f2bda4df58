"""From files and Python objects to encoded rows, and back."""

from dbn.data.dataset import Dataset, as_dataset
from dbn.data.encoders.base import Encoder
from dbn.data.encoders.fitting import encoder_from_dict, fit_encoder
from dbn.data.encoders.targets import TargetEncoder, fit_target
from dbn.data.readers import read_table
from dbn.data.rows import Rows
from dbn.data.series.windows import windowed
from dbn.data.settings import DataSettings
from dbn.data.sources import read_dataset
from dbn.data.splits import Splits, load_splits, split_dataset
from dbn.data.writing import write_table

__all__ = [
    "DataSettings",
    "Dataset",
    "Encoder",
    "Rows",
    "Splits",
    "TargetEncoder",
    "as_dataset",
    "encoder_from_dict",
    "fit_encoder",
    "fit_target",
    "load_splits",
    "read_dataset",
    "read_table",
    "split_dataset",
    "windowed",
    "write_table",
]
