"""Fill the tables of docs/results.md from finished runs.

Run the page's commands, then `python docs/write_results.py` in the same folder. A row without a
finished run under runs/ stays as it is.
"""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

from dbn.pipeline.config.overrides import parse_overrides
from dbn.pipeline.config.schema import load_config

PAGE = Path(__file__).with_name("results.md")


@dataclass(frozen=True)
class Row:
    title: str
    published: str
    recipe: str
    figure: str
    overrides: tuple[str, ...] = ()
    folder: str = ""
    evaluation: int = 0
    """Which of the run's evaluate stages."""

    @property
    def run(self):
        return Path("runs", self.folder or self.recipe)

    @property
    def command(self):
        return " ".join(["dbn train", self.recipe, *self.overrides, "--out", self.run.as_posix()])


def density(name, published):
    return Row(name, published, "density-best", "log_likelihood", (f"data.train={name}",), name)


ROWS = [
    Row("Hybrid DBN, by free energy", "1.25%", "mnist-updown", "error"),
    Row("The same with a label term", "1.25%", "mnist-hybrid", "error"),
    Row("DBN, fine-tuned", "0.92%; 1.14% without dropout", "mnist-finetune", "error"),
    Row(
        "The same network without pretraining",
        "1.6% without dropout",
        "mnist-finetune",
        "error_without_pretraining",
    ),
    Row("DBM, fine-tuned", "0.95%", "mnist-dbm-finetune", "error"),
    Row("Autoencoder, squared error", "3.00", "mnist-autoencoder", "squared_error"),
    Row("RBM, 500 hidden", "−86.34; best known −84.6", "mnist-rbm", "log_likelihood"),
    Row("DBN 500-2000, bound", "−86.22", "mnist-dbn", "log_likelihood"),
    Row("The same, importance-weighted", "−84.55 estimated", "mnist-dbn", "log_likelihood", evaluation=1),
    Row("DBM 500-1000 grown from the RBM, bound", "−84.62", "mnist-dbm", "log_likelihood"),
    density("nltcs", "−5.99"),
    density("plants", "−12.32"),
    density("mushrooms", "−9.68"),
    density("dna", "−79.05"),
    density("nips", "−270.70"),
    Row(
        "nips, with a decay chosen for it",
        "−270.70",
        "density-wide",
        "log_likelihood",
        ("data.train=nips", "pretrain.weight_decay=0.06"),
        "nips-wide",
    ),
]


def wall_seconds(records):
    """Each record holds the seconds since its phase began."""
    return sum({(record["stage"], record.get("phase")): record["seconds"] for record in records}.values())


def estimate_text(estimate):
    return f"{estimate['value']:.2f} ± {estimate['stderr']:.2f}".replace("-", "−")


def figure_cells(name, value):
    if name.startswith("error"):
        return [f"{value:.2%}"]
    if not name.endswith("log_likelihood"):
        return [f"{value:.2f}"]
    reverse = estimate_text(value["reverse"]) if value.get("reverse") else "–"
    return [estimate_text(value), reverse, value["binarization"].partition(",")[0]]


def line(row):
    config = load_config(row.run / "config.yaml")
    if config != load_config(row.recipe, parse_overrides(list(row.overrides))):
        sys.exit(f"{row.run} was not made by: {row.command}")
    records = [json.loads(text) for text in (row.run / "metrics.jsonl").read_text("utf-8").splitlines()]
    tested = [record for record in records if record.get("split") == "test"]
    ours, *details = figure_cells(row.figure, tested[row.evaluation][row.figure])
    minutes = f"{wall_seconds(records) / 60:.0f}"
    cells = row.title, ours, row.published, *details, minutes, str(config.seed), f"`{row.command}`"
    return f"| {' | '.join(cells)} |"


def filled(page):
    lines = page.splitlines()
    for row in ROWS:
        (index,) = (i for i, text in enumerate(lines) if text.startswith(f"| {row.title} |"))
        if (row.run / "report.html").exists():
            lines[index] = line(row)
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(filled(PAGE.read_text("utf-8")), "utf-8")
