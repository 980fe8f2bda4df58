"""What every trained run has: its config, its results, and a digest of its data."""

from collections import ChainMap
from dataclasses import dataclass, field
from typing import Any

from dbn.data import Dataset, DataSettings, Splits
from dbn.data.cells import listed
from dbn.errors import DBNError, warn
from dbn.validation import as_yaml_gives, validated
from dbn.version import __version__


@dataclass(eq=False, repr=False, kw_only=True)
class Trained:
    config: dict[str, Any]
    results: dict[str, Any] = field(default_factory=dict)
    """What each `evaluate` stage found, by its title."""
    digest: dict[str, str] | None = None
    """That of each split of the run's data. Files of format 1 have none."""
    sources: DataSettings | None = None
    """The data settings with any rows that were passed in memory. They are never stored."""

    @property
    def data_settings(self) -> DataSettings:
        return self.sources or validated(DataSettings, self.config["data"])

    @property
    def facts(self) -> dict[str, Any]:
        """For the model file."""
        return {"written_by": __version__} | self.from_facts(vars(self))

    @staticmethod
    def from_facts(facts: dict[str, Any]) -> dict[str, Any]:
        return {"config": facts["config"], "results": facts["results"], "digest": facts.get("digest")}

    def stage_settings(self, name: str, **changes: Any) -> dict[str, Any]:
        """The settings of the run's last stage of that name, with the changes that are not None."""
        own = ChainMap(*reversed(self.config["stages"])).get(name, {})
        return own | {key: value for key, value in as_yaml_gives(changes).items() if value is not None}

    def own_split(self, splits: Splits, split: str) -> tuple[str, Dataset]:
        """`chosen_split` of the run's data, read again. Training rows must not pass for test rows."""
        (name, dataset), digest = chosen_split(splits, split), splits.digest()
        if self.digest is None:
            warn("This run is too old to know whether its data has changed. If so, these figures are wrong.")
        elif digest[name] != self.digest.get(name):
            raise DBNError(
                f"The data has changed since this run was trained, so its {name} rows cannot be found again. "
                f"Restore {listed(self.data_settings.locations)}, or give the rows to evaluate on."
            )
        elif digest != self.digest:
            warn(f"The data has changed since this run was trained, though its {name} rows have not.")
        return name, dataset


def chosen_split(splits: Splits, split: str) -> tuple[str, Dataset]:
    for name in ("test", "valid", "train") if split == "auto" else (split,):
        if (dataset := getattr(splits, name)) is not None:
            return name, dataset
    raise DBNError(f"There are no {split} rows for evaluate.split. Set data.{split} or {split}_fraction.")
