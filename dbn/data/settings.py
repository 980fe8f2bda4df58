"""The `data:` block of a config."""

import math
import os
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from pydantic import BeforeValidator, Field, StrictInt, WrapValidator, field_validator, model_validator

from dbn.registry import FAMILIES
from dbn.settings import Auto, Count, Fraction, Settings, Share, Whole

NAMED_SETS = ("digits", "mnist", "fashion-mnist")
ROLES = ("train", "valid", "test", "unlabeled")
IN_MEMORY = "<data in memory>"
_MOST_PIXELS = 2**22
_READING_KEYS = ("header", "encoding", "separator", "decimal", "gaps", "sheet")
_RATINGS_KEYS = ("train", "valid", "test", "ratings", "valid_fraction", "test_fraction", *_READING_KEYS)


class InMemory(str):
    """Rows that were passed as an object. As text, and so in a stored config, it is only a placeholder."""

    rows: Any

    @classmethod
    def of(cls, rows: Any) -> "InMemory":
        source = cls(IN_MEMORY)
        source.rows = rows
        return source


def _path_or_rows(value: Any, as_text: Any) -> str:
    if getattr(value, "shape", ()) or isinstance(value, torch.utils.data.Dataset):
        return InMemory.of(value)
    return value if isinstance(value, InMemory) else as_text(str(value) if isinstance(value, Path) else value)


def _column_kind(kind: Any) -> str:
    families = [name for name, family in sorted(FAMILIES.classes.items()) if not family.has_lengths]
    if kind not in (kinds := ["ignore", "real", "skewed", "binary", *families]):
        raise ValueError(f"should be one of {', '.join(map(repr, kinds))}")
    return kind


Location = Annotated[str, Field(min_length=1), WrapValidator(_path_or_rows)]
ColumnKind = Annotated[str, BeforeValidator(_column_kind)]


class Files(Settings):
    """Inputs and labels that are kept in two files."""

    inputs: Location
    """The file that holds the rows."""
    labels: Annotated[
        Location, BeforeValidator(lambda rows: InMemory.of(rows) if type(rows) is list else rows)
    ]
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
# YAML reads -999 as a number, and null as nothing.
Gap = Annotated[str, Field(coerce_numbers_to_str=True), BeforeValidator(lambda c: "null" if c is None else c)]


class DataSettings(Settings):
    """Where the data is, how to read it and how to split it."""

    train: Source | None = None
    """The training data: a named set, a file, a folder, `{inputs: PATH, labels: PATH}` or a Python object."""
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
    weight: str | StrictInt | None = None
    """The column of row weights, by name or by position. A weight of 2 counts a row twice."""
    reweight: Share | None = None
    """For [aligned sequences](sequences.md#close-relatives): weigh each by 1 / the number that have at least
    this share of their sites in common with it."""
    ratings: RatingColumns | None = None
    """The columns of a long table of ratings; this key makes the run a ratings run."""
    valid_fraction: Fraction = 0.1
    """The share of rows held out for validation when there is no validation data; 0.05 for ratings."""
    test_fraction: Fraction = 0.0
    """The share of rows held out for testing when there is no test data."""
    max_rows: Count | None = None
    """Train on at most this many rows, drawn with the seed."""
    max_labels: Count | None = None
    """Keep this many labels in training and validation together; the other rows train without theirs."""
    binarize: Literal["none", "sample", "threshold"] = "none"
    """Turn values in 0..1 into 0 or 1, by sampling with that probability or by cutting at 0.5."""
    one_hot: bool = False
    """In rows of 0 and 1 without a header, treat [runs of columns](encoding.md#one-hot-columns) that are
    never 1 together as categories."""
    missing: Literal["auto", "allow", "refuse"] = "auto"
    """Whether inputs may have gaps; `auto` allows them in tables and refuses them in array files."""
    columns: dict[str, ColumnKind] = Field(default_factory=dict)
    """How to encode single columns, by name, in place of the automatic choice."""
    header: bool | Auto = "auto"
    """Whether a table's first row holds the column names."""
    encoding: str = "utf-8-sig"
    """The text encoding of text files, such as `cp1252` or `utf-16`."""
    separator: str = "auto"
    """What stands between cells; `auto` finds a comma, semicolon, tab, bar, `::` or spaces."""
    decimal: Literal["auto", ".", ","] = "auto"
    """The decimal mark of numbers in tables."""
    gaps: list[Gap] | None = None
    """The cells that count as missing, in place of the usual list. An empty cell always does."""
    sheet: Column | None = None
    """The name of the sheet to read from a workbook; by default the first visible one."""
    transpose: bool = False
    """Whether the file has one line for each feature and one column for each example."""
    image_shape: Annotated[list[Count], Field(min_length=1, max_length=3)] | None = None
    """[height, width], with the channels last if there are any, or the [length] of a signal. Image files are
    [resized](images.md#bringing-images) to it, and the columns of a table are arranged in it."""
    whiten: bool = True
    """Under filters, [level the contrast](images.md#photographs) of images that have Gaussian units."""
    time: Column | Annotated[list[Column], Field(min_length=1)] | None = None
    """The column of times that [orders a series](series.md#bringing-a-series), or a list such as [Date,
    Time]."""
    time_format: str | None = None
    """How the times are written, such as `%d/%m/%Y %H:%M`, for dates that could be read in two ways."""
    series: Column | None = None
    """The column that says which series a row belongs to."""
    split: Literal["auto", "time", "series"] = "auto"
    """Hold out the end of each series, or whole series. `auto` is the second for 20 or more without times."""
    window: Window | None = None
    """Treat the rows as a time series and train on sliding windows over it."""
    spectrum: bool | Count = False
    """Turn each window, or else each row, into its [spectrum](series.md#vibration-and-spectra). A number is
    the most bands; `true` means 128."""

    @model_validator(mode="before")
    @classmethod
    def _ratings_hold_out_less(cls, keys: Any) -> Any:
        return {"valid_fraction": 0.05} | keys if isinstance(keys, dict) and keys.get("ratings") else keys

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
    def _can_separate(cls, value: str) -> str:
        value = "\t" if value == "\\t" else value
        if not value or set(value) & set('"\r\n'):
            raise ValueError('should be auto or text without quotes, such as ";", "::" or "\\t"')
        return value

    @model_validator(mode="after")
    def _consistent(self) -> "DataSettings":
        if self.valid_fraction + self.test_fraction >= 1:
            raise ValueError("valid_fraction and test_fraction together leave no rows to train on")
        if self.reweight and self.weight is not None:
            raise ValueError("reweight and weight both set the rows' weights; remove one")
        if math.prod(self.image_shape or ()) > _MOST_PIXELS:
            raise ValueError(f"image_shape may hold at most {_MOST_PIXELS:,} values")
        if self.transpose and hasattr(self.train, "rows"):
            raise ValueError("transpose is for files; turn rows in memory yourself, with .T")
        if self.ratings:
            for key, field in type(self).model_fields.items():
                if key not in _RATINGS_KEYS and getattr(self, key) not in (field.default, {}):
                    raise ValueError(f"{key} means nothing for ratings; remove it")
        return self

    @property
    def locations(self) -> list[str]:
        """Every name, path and object in memory that rows come from."""
        sources = filter(None, (getattr(self, role) for role in ROLES))
        return [
            at for one in sources for at in ((one.inputs, one.labels) if isinstance(one, Files) else (one,))
        ]

    @property
    def is_in_memory(self) -> bool:
        """Whether any rows were passed as an object, so that a stored config cannot find them again."""
        return IN_MEMORY in self.locations

    @property
    def targets(self) -> list[str | int]:
        return [] if self.target is None else self.target if isinstance(self.target, list) else [self.target]

    @property
    def times(self) -> list[str]:
        return [] if self.time is None else self.time if isinstance(self.time, list) else [self.time]

    @property
    def role_columns(self) -> list[str | int]:
        """The columns that have a role of their own, and so are no inputs."""
        weight = [] if self.weight is None else [self.weight]
        series = [] if self.series is None else [self.series]
        return [*self.targets, *weight, *series, *(self.ratings.names if self.ratings else [])]

    def relative_to(self, folder: str | Path) -> "DataSettings":
        """A copy whose paths are absolute, taken from `folder`. Names of data sets stay names."""

        def absolute(location: str) -> str:
            path = Path(folder) / Path(location).expanduser()
            return location if location == IN_MEMORY else str(path.resolve())

        def moved(source: Source | None) -> Source | None:
            if isinstance(source, Files):
                return Files(inputs=absolute(source.inputs), labels=absolute(source.labels))
            if source is None or source in NAMED_SETS:
                return source
            is_name = not Path(absolute(source)).exists() and shared_folder(source) is not None
            return source if is_name else absolute(source)

        return self.model_copy(update={role: moved(getattr(self, role)) for role in ROLES})


def shared_folder(name: str) -> Path | None:
    """The folder that a bare name stands for under $DBN_DATA, if there is one."""
    root = os.environ.get("DBN_DATA")
    if not root or Path(name).name != name:
        return None
    base = Path(root).expanduser()
    return next((path for path in (base / name, base / "density" / name) if path.is_dir()), None)
