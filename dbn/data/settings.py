"""The `data:` block of a config."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, StrictInt, field_validator, model_validator

from dbn.settings import Auto, Count, Fraction, Settings, Whole

NAMED_SETS = ("digits", "mnist", "fashion-mnist")

Location = Annotated[
    str, Field(min_length=1), BeforeValidator(lambda value: str(value) if isinstance(value, Path) else value)
]
ColumnKind = Literal[
    "ignore", "real", "skewed", "binary", "categorical", "bernoulli", "gaussian", "relu", "spin", "binomial"
]


class Files(Settings):
    """Inputs and labels that are kept in two files."""

    inputs: Location
    """The file that holds the rows."""
    labels: Location
    """The file that holds one label or target for each row."""


class Window(Settings):
    """Sliding windows that turn a time series into rows."""

    size: Count
    """The number of time steps in a window."""
    horizon: Whole = 1
    """How many steps after a window's last row its target lies; 0 takes the target from that row."""
    stride: Count = 1
    """The number of steps from one window to the next."""


# YAML reads a column called 2024 as a number.
Column = Annotated[str, BeforeValidator(lambda name: str(name) if type(name) is int else name)]


class RatingColumns(Settings):
    """The columns of a long file, which has one line for each rating."""

    user: Column
    """The column of user ids."""
    item: Column
    """The column of item ids."""
    rating: Column | None = None
    """The column of ratings; without one, a line only says that the user took the item."""
    scale: tuple[float, float] | None = None
    """The lowest and the highest rating, such as [1, 5]; a rating outside them is an error."""

    @property
    def names(self) -> list[str]:
        return [self.user, self.item, *([] if self.rating is None else [self.rating])]

    @model_validator(mode="after")
    def _consistent(self) -> "RatingColumns":
        if len(set(self.names)) < len(self.names):
            raise ValueError("user, item and rating should be different columns")
        if self.scale and (self.rating is None or self.scale[0] >= self.scale[1]):
            raise ValueError("scale should be [lowest, highest], and needs a rating column")
        return self


Source = Location | Files


class DataSettings(Settings):
    """Where the data is, how to read it and how to split it."""

    train: Source | None = None
    """The training data: a named set, a file, a folder, or `{inputs: PATH, labels: PATH}`."""
    valid: Source | None = None
    """The validation data, which steers early stopping."""
    test: Source | None = None
    """The test data, which is only ever evaluated."""
    unlabeled: Source | None = None
    """More rows for the stages that need no labels."""
    target: str | StrictInt | list[str | StrictInt] | None = None
    """The column to predict, or a list of them, by name or by position from 0."""
    task: Literal["auto", "classification", "regression"] = "auto"
    """Whether the target holds classes or quantities."""
    valid_fraction: Fraction = 0.1
    """The share of rows held out for validation when there is no validation data; 0 holds out none."""
    test_fraction: Fraction = 0.0
    """The share of rows held out for testing when there is no test data."""
    max_rows: Count | None = None
    """Train on at most this many rows, drawn with the seed."""
    max_labels: Count | None = None
    """Keep this many labels in training and validation together; the other rows train without theirs."""
    binarize: Literal["none", "sample", "threshold"] = "none"
    """Turn values in 0..1 into 0 or 1, by sampling with that probability or by cutting at 0.5."""
    missing: Literal["auto", "allow", "refuse"] = "auto"
    """Whether inputs may have gaps; `auto` allows them in tables and refuses them in array files."""
    columns: dict[str, ColumnKind] = Field(default_factory=dict)
    """How to encode single columns, by name, in place of the automatic choice."""
    header: bool | Auto = "auto"
    """Whether a table's first row holds the column names."""
    encoding: str = "utf-8-sig"
    """The text encoding of CSV files, such as `cp1252` or `utf-16`."""
    separator: str = "auto"
    """The character between the cells of CSV files; `auto` finds a comma, semicolon, tab or bar."""
    decimal: Literal["auto", ".", ","] = "auto"
    """The decimal mark of numbers in tables."""
    window: Window | None = None
    """Treat the rows as a time series and train on sliding windows over it."""

    @field_validator("columns", mode="before")
    @classmethod
    def _names_are_text(cls, value: Any) -> Any:
        # YAML reads a column called 2024 as a number.
        return {str(name): kind for name, kind in value.items()} if isinstance(value, dict) else value

    @field_validator("encoding")
    @classmethod
    def _encoding_exists(cls, value: str) -> str:
        try:
            "a".encode(value)
        except (LookupError, UnicodeError):
            raise ValueError("should be a text encoding, such as utf-8, cp1252 or utf-16") from None
        return value

    @field_validator("separator")
    @classmethod
    def _one_character(cls, value: str) -> str:
        value = "\t" if value == "\\t" else value
        if value != "auto" and (len(value) != 1 or value in '"\r\n'):
            raise ValueError('should be auto or one character, such as ";" or "\\t"')
        return value

    @model_validator(mode="after")
    def _rows_are_left(self) -> "DataSettings":
        if self.valid_fraction + self.test_fraction >= 1:
            raise ValueError("valid_fraction and test_fraction together leave no rows to train on")
        return self

    def relative_to(self, folder: str | Path) -> "DataSettings":
        """A copy whose paths are absolute, taken from `folder`. Names of data sets stay names."""

        def absolute(location: str) -> str:
            return str((Path(folder) / Path(location).expanduser()).resolve())

        def moved(source: Source | None) -> Source | None:
            if isinstance(source, Files):
                return Files(inputs=absolute(source.inputs), labels=absolute(source.labels))
            if source is None or source in NAMED_SETS:
                return source
            is_name = not Path(absolute(source)).exists() and shared_folder(source) is not None
            return source if is_name else absolute(source)

        roles = ("train", "valid", "test", "unlabeled")
        return self.model_copy(update={role: moved(getattr(self, role)) for role in roles})


def shared_folder(name: str) -> Path | None:
    """The folder that a bare name stands for under $DBN_DATA, if there is one."""
    root = os.environ.get("DBN_DATA")
    if not root or Path(name).name != name:
        return None
    base = Path(root).expanduser()
    return next((path for path in (base / name, base / "density" / name) if path.is_dir()), None)
