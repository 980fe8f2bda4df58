"""Progress for people: a bar on a terminal, and one line for each phase in a log."""

import json
import sys
import time
from pathlib import Path
from typing import Any

from tqdm import tqdm

from dbn.files import writing
from dbn.pipeline.fitted.evaluation import summary_lines
from dbn.report.learning import BOOKKEEPING
from dbn.training.loop import Loop
from dbn.training.session import Callback, Record


class Progress(Callback):
    """Also appends each record to `metrics`, if that is given."""

    def __init__(self, metrics: Path | None, *, quiet: bool) -> None:
        self.metrics, self.quiet = metrics, quiet
        self._bar: tqdm | None = None

    def say(self, text: str) -> None:
        if not self.quiet:
            print(text, file=sys.stderr, flush=True)

    def on_start(self, loop: Loop) -> None:
        self._began, self._figures, total = time.monotonic(), "", loop.plan.epochs * loop.batches
        if not loop.is_finished:
            # With disable=None, the bar shows only on a terminal.
            style: dict[str, Any] = {"unit": "update", "leave": False, "disable": self.quiet or None}
            self._bar = tqdm(desc=loop.title, total=total, initial=loop.updates, **style)

    def on_update(self, loop: Loop) -> None:
        if self._bar is not None:
            self._bar.update()

    def on_record(self, record: Record) -> None:
        if self.metrics:
            with writing(self.metrics), self.metrics.open("a", encoding="utf-8") as file:
                print(json.dumps(record), file=file)
        figures = {key: value for key, value in record.items() if key not in BOOKKEEPING}
        if "phase" in record and "epoch" not in record:
            self.say(f"  {', '.join(summary_lines(figures))}")
        elif "epoch" not in record:
            self.say("\n  ".join([f"{record['stage']}:", *summary_lines(figures)]))
        elif self._bar is not None:
            texts = [f"{key.replace('_', ' ')} {value:.4g}" for key, value in figures.items()]
            self._figures = ", ".join([f"epoch {record['epoch']}", *texts])
            self._bar.set_postfix_str(self._figures, refresh=False)

    def on_exit(self, loop: Loop) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None
            self.say(f"{loop.title}: {time.monotonic() - self._began:.0f} s, {self._figures}".rstrip(", "))
