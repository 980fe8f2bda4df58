"""Progress for people: a bar on a terminal, and one line for each phase in a log."""

import json
import sys
import time
from pathlib import Path

from tqdm import tqdm

from dbn.pipeline.evaluation import summary_lines
from dbn.training.session import Observer, Record

_BOOKKEEPING = ("stage", "phase", "epoch", "seconds")


class Progress(Observer):
    """Also appends each record to `metrics`, once that is set."""

    def __init__(self, *, quiet: bool) -> None:
        super().__init__()
        self.quiet = quiet
        self.metrics: Path | None = None
        self._bar: tqdm | None = None

    def say(self, text: str) -> None:
        if not self.quiet:
            print(text, file=sys.stderr, flush=True)

    def begin(self, title: str, done: int, updates: int) -> None:
        self._title, self._began, self._figures = title, time.monotonic(), ""
        self._bar = tqdm(
            desc=title, total=updates, initial=done, unit="update", leave=False, disable=self.quiet or None
        )

    def advance(self) -> None:
        if self._bar is not None:
            self._bar.update()

    def record(self, record: Record) -> None:
        super().record(record)
        if self.metrics:
            with self.metrics.open("a", encoding="utf-8") as file:
                print(json.dumps(record), file=file)
        if "epoch" not in record:
            lines = summary_lines({key: value for key, value in record.items() if key not in _BOOKKEEPING})
            self.say("\n  ".join([f"{record['stage']}:", *lines]))
        elif self._bar is not None:
            figures = [
                f"{key.replace('_', ' ')} {value:.4g}"
                for key, value in record.items()
                if key not in _BOOKKEEPING
            ]
            self._figures = ", ".join([f"epoch {record['epoch']}", *figures])
            self._bar.set_postfix_str(self._figures, refresh=False)

    def end(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None
            self.say(f"{self._title}: {time.monotonic() - self._began:.0f} s, {self._figures}".rstrip(", "))
