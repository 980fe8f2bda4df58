"""What a stage supplies: its settings, its checks, `run`, and its part of the report."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

from dbn.registry import Named
from dbn.settings import Settings
from dbn.training.session import Session

Section = tuple[str, Any]
"""The title of a section of the report, and a block or a card for it."""


class Stage(Settings, Named):
    """Its fields are its settings, and the first line of its docstring is its entry in the YAML reference."""

    trains: ClassVar[bool] = True
    """Whether it changes the model, so that its settings must stay the same when a run is resumed."""
    repeats: ClassVar[bool] = False
    """Whether a run may have it more than once."""
    files: ClassVar[tuple[str, ...]] = ()
    """The names of the files that it writes in the run folder, so that --overwrite can remove them."""

    def order_problem(self, before: list[str], config: Any) -> str | None:
        """Why it cannot follow the stages that are named in `before`, as the end of a sentence about it."""
        return None

    def check(self, task: Any, before: list[str]) -> None:
        """Raise a DBNError for what the data or the model rules out. No stage has run yet."""

    @abstractmethod
    def run(self, task: Any, session: Session) -> None: ...

    def report(self, task: Any) -> Iterator[Section]:
        """Called after the last stage, for the last stage of each name, if the run has a folder."""
        return iter(())
