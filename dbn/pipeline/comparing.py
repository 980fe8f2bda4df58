"""Several runs side by side: the settings in which they differ, their results and their curves."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dbn.errors import DBNError
from dbn.models.stored import described_by, read_model
from dbn.report.blocks import Table, number
from dbn.report.headline import SPLITS, with_error
from dbn.report.learning import overlaid_curves
from dbn.report.page import Page

MOST_RUNS, _ABSENT = 10, "–"
_COUNTS = {"rows", "ranked_users", "forecasts", "steps_ahead", "aim"}


def _flat(prefix: str, value: Any) -> Iterator[tuple[str, Any]]:
    if not isinstance(value, dict) or not value:
        yield prefix, value
    for key, own in value.items() if isinstance(value, dict) else ():
        yield from _flat(f"{prefix}.{key}".lstrip("."), own)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(_set_only(value), ensure_ascii=False)


def _set_only(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _set_only(own) for key, own in value.items() if own is not None}
    return [*map(_set_only, value)] if isinstance(value, list) else value


def _figures(results: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in results.items():
        name = prefix + key.replace("_", " ").replace("log likelihood", "log-likelihood")
        if key.endswith("log_likelihood"):
            rows = f", and ± {value['row_stderr']:.2g} from the rows" if value.get("row_stderr") else ""
            yield name, "≥ " * (value["kind"] == "bound") + with_error(value) + rows
        elif key.startswith("error"):
            count = sum(one["rows"] for one in results["by_class"])
            # Agresti and Coull's rate, so that no errors in a few rows do not pass for certainty.
            rate = (value * count + 2) / (count + 4)
            yield name, f"{value:.2%} ± {(rate * (1 - rate) / (count + 4)) ** 0.5:.2%}"
        elif key == "backtest":
            yield from (pair for one in value for pair in _figures(one, f"{one['steps_ahead']} ahead: "))
        elif isinstance(value, dict):
            yield from _figures(value, f"{name}: ")
        elif isinstance(value, float) and key not in _COUNTS:
            yield name, number(value)


@dataclass(frozen=True)
class Run:
    name: str
    settings: dict[str, str]
    figures: dict[str, str]
    digest: dict[str, str] | None
    split: str | None
    history: list[dict[str, Any]]

    @classmethod
    def read(cls, name: str, source: str) -> "Run":
        facts, log = read_model(source)[1], Path(source).expanduser() / "metrics.jsonl"
        if "config" not in facts:
            raise DBNError(f"{source} holds a model without a run, so it has no settings or results.")
        with described_by(source):
            config, stages = dict(facts["config"]), dict[str, Any]()
            for ((stage, own),) in map(dict.items, config.pop("stages")):
                repeats = sum(title.split()[0] == stage for title in stages)
                stages[f"{stage} {repeats + 1}" if repeats else stage] = own
            settings = {
                key: _text(value) for key, value in _flat("", config | {"stages": ", ".join(stages)} | stages)
            }
            results: dict[str, Any] = next(reversed(facts["results"].values()), {})
            history = [*map(json.loads, log.read_text("utf-8").splitlines())] if log.is_file() else []
            seconds = {(one["stage"], one.get("phase")): one.get("seconds", 0) for one in history}
            figures = (
                {"measured on": f"{results['rows']:,} {SPLITS[results['split']]} rows"} if results else {}
            )
            figures |= dict(_figures(results)) | (
                {"seconds": f"{sum(seconds.values()):,.0f}"} if history else {}
            )
            return cls(name, settings, figures, facts.get("digest"), results.get("split"), history)


def _data_warnings(runs: Sequence[Run]) -> Iterator[str]:
    if unknown := [run.name for run in runs if not run.digest]:
        yield f"{', '.join(unknown)} did not record its data, so it may differ from that of the others."
    known = [(run.digest or {}, run.split) for run in runs if run.digest]
    if len({digest.get(split or "") for digest, split in known if split}) > 1:
        yield "The data differs: these runs were measured on different rows, so their results do not compare."
    elif len({json.dumps(digest, sort_keys=True) for digest, _ in known}) > 1:
        yield "The data differs: these runs learned from different rows."


def _rows(columns: Sequence[dict[str, str]]) -> list[list[str]]:
    keys = dict.fromkeys(key for column in columns for key in column)
    return [[key, *(column.get(key, _ABSENT) for column in columns)] for key in keys]


def comparison(sources: Sequence[str], *, with_curves: bool) -> Page:
    if len(sources) > MOST_RUNS:
        raise DBNError(f"At most {MOST_RUNS} runs can be compared at once, not {len(sources)}.")
    names = [Path(source).expanduser().resolve().name for source in sources]
    runs = [*map(Run.read, names if len(set(names)) == len(names) else sources, sources)]
    names = [run.name for run in runs]
    # A setting of a stage that only one run has differs from nothing; the list of stages says enough.
    differing = [row for row in _rows([run.settings for run in runs]) if len({*row[1:]} - {_ABSENT}) > 1]
    caption = "From each run's last evaluate stage. A ± is one standard error, and ≥ marks a lower bound."
    tables = [
        Table("Settings that differ", "" if differing else "There are none.", ["setting", *names], differing),
        Table("Results", caption, ["figure", *names], _rows([run.figures for run in runs])),
    ]
    page = Page(
        "A comparison of runs", [], [], [("Comparison", table) for table in tables], [*_data_warnings(runs)]
    )
    if with_curves:
        page.blocks += [
            ("Learning", picture) for picture in overlaid_curves({run.name: run.history for run in runs})
        ]
    return page
