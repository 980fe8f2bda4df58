"""Whole jobs on tables, from the start of the process to the file on disk, beside an earlier commit.

    git worktree add ../first-release 14cda68
    python benchmarks/jobs.py --against ../first-release

Each version answers from the model that it trains by default on the same file. Times are wall times.
The largest job writes 4 GB to the temporary folder.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

HERE = Path(__file__).resolve().parents[1]
ONE_ROW = """
import sys, timeit, dbn, pandas
fitted, row = dbn.load(sys.argv[1]), pandas.read_csv(sys.argv[2]).drop(columns="kind")
print(min(timeit.repeat(lambda: fitted.predict(row), number=50, repeat=20)) / 50)
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    output: str


def python(checkout, *arguments, **variables):
    """One process on the package in `checkout`."""
    command, start = [sys.executable, *map(str, arguments)], time.perf_counter()
    options = {"cwd": checkout, "env": os.environ | variables | {"PYTHONPATH": str(checkout)}, "text": True}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed in {checkout}:\n{output}")
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return Cost(time.perf_counter() - start, megabytes, output)


def with_gaps(table, share):
    return table.mask(np.random.default_rng(1).random(table.shape) < share)


def causes(rows, columns, seed):
    """Rows that share a few causes, in three groups. Every seed draws from the same law."""
    law, draws = np.random.default_rng(0), np.random.default_rng(seed)
    hidden = draws.normal(size=(rows, 5)) + law.normal(size=(3, 5))[draws.integers(3, size=rows)]
    return hidden @ law.normal(size=(5, columns)) + draws.normal(size=(rows, columns))


def mixed(rows, seed):
    """Twelve measurements, three of them skewed, four columns of words, and a class."""
    values = causes(rows, 17, seed)
    values[:, :3] = np.exp(values[:, :3] / 3)
    table = pd.DataFrame(values[:, :12].round(3)).add_prefix("x")
    for column in range(12, 16):
        words = np.array(["red", "green", "blue", "grey"])
        table[f"x{column}"] = words[np.digitize(values[:, column], [-2, 0, 2])]
    return table.assign(kind=np.where(values[:, 16] > 0, "yes", "no"))


def write_files(folder, shrink):
    """The training files with their configs, and the new rows."""
    side = max(300 // shrink, 60)
    tables = {
        "mixed": mixed(3000 // shrink, 1),
        "numbers": with_gaps(pd.DataFrame(causes(side, side, 1).round(3)).add_prefix("x"), 0.1),
        "bits": with_gaps(pd.DataFrame(causes(side, side, 1) > 0).astype("Int8").add_prefix("x"), 0.1),
        "one": mixed(1, 2),
    }
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    wide = pd.DataFrame(causes(side, side, 5)).add_prefix("x")
    new = {
        "new": mixed(200_000 // shrink, 3),
        "gaps": with_gaps(mixed(20_000 // shrink, 4), 0.1),
        "numbers": with_gaps(wide.round(3), 0.1),
        "bits": with_gaps((wide > 0).astype("Int8"), 0.1),
    }
    for name, table in new.items():
        header, rows = table.to_csv(index=False, lineterminator="\n").split("\n", 1)
        for times in (1, 10):
            with (folder / f"{name}{times}.csv").open("w") as file:
                file.writelines([header, "\n", *[rows] * times])
    epochs = "{epochs: 2}" if shrink > 1 else "{}"
    for name in ("mixed", "numbers", "bits"):
        target, finetune = (", target: kind", f", finetune: {epochs}") if name == "mixed" else ("", "")
        config = f"data: {{train: {name}.csv{target}}}\nstages: [pretrain: {epochs}{finetune}]\n"
        (folder / f"{name}.yaml").write_text(config)


def jobs(folder, runs, shrink, times):
    """The arguments of each command, by its title."""
    out, side = ["--out", folder / "out.csv"], max(300 // shrink, 60)
    count = times * 10_000 // shrink
    evaluations = {
        f"`evaluate` {times * side:,} × {side} {name} with gaps": (runs / name, folder / f"{name}{times}.csv")
        for name in ("numbers", "bits")
    }
    return {
        f"`sample` {count:,} rows": ["sample", runs / "mixed", "-n", count, *out],
        f"`impute` {2 * count:,} rows": ["impute", runs / "mixed", folder / f"gaps{times}.csv", *out],
        f"`transform` {20 * count:,} rows": ["transform", runs / "mixed", folder / f"new{times}.csv", *out],
        f"`predict` {20 * count:,} rows": ["predict", runs / "mixed", folder / f"new{times}.csv", *out],
    } | {title: ["evaluate", *places] for title, places in evaluations.items()}


def show(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def compare(title, seconds, unit="s", scale=1):
    ratios = [f"{other / seconds[0]:.1f}×" for other in seconds[1:]]
    show(title, *(f"{one * scale:.2f} {unit}" for one in seconds), *ratios)


def prepare(folder, runs, shrink):
    write_files(folder, shrink)

    def train(name, checkout):
        command = ["-m", "dbn", "train", folder / f"{name}.yaml", "--out", runs[checkout] / name]
        python(checkout, *command, OMP_NUM_THREADS="1")

    # Training is not timed, so each core takes a model.
    with ThreadPoolExecutor(int(os.environ.get("OMP_NUM_THREADS", 2))) as pool:
        for done in [pool.submit(train, name, one) for name in ("numbers", "mixed", "bits") for one in runs]:
            done.result()


def measure(folder, checkouts, shrink):
    runs = {checkout: folder / f"runs{number}" for number, checkout in enumerate(checkouts)}
    if not all(one.exists() for one in runs.values()):
        prepare(folder, runs, shrink)
    show("Job", "Now", *["Earlier", "Speed-up"][: 2 * len(checkouts) - 2])
    show(*["---"] * 2 * len(checkouts))
    commands, costs = {one: jobs(folder, runs[one], shrink, 1) for one in checkouts}, {}
    for one in checkouts:  # The first use compiles the kernels.
        python(one, "-m", "dbn", "evaluate", runs[one] / "bits", "--set", "temperatures=10")
    for title in commands[HERE]:
        own = [python(one, "-m", "dbn", *commands[one][title]) for one in checkouts]
        costs[title] = own[0]
        compare(title, [cost.seconds for cost in own])
    row = folder / "one.csv"
    answers = [python(one, "-c", ONE_ROW, runs[one] / "mixed", row).output for one in checkouts]
    compare("One row through `predict`", [float(text.split()[-1]) for text in answers], "ms", 1000)

    def fastest(checkout, *arguments):
        return min(python(checkout, *arguments).seconds for _ in range(5 if shrink == 1 else 1))

    predict = ["-m", "dbn", "predict", "--out", folder / "out.csv"]
    starts = [fastest(one, *predict, runs[one] / "mixed", row) for one in checkouts]
    compare("`dbn predict` of one row", starts)
    torch = fastest(HERE, "-c", "import torch")
    print(f"\n`import torch` takes {torch:.2f} s, and `dbn predict` {starts[0] - torch:.2f} s more.\n")
    show("Ten times the rows", "Time", "Growth", "Peak memory", "Growth")
    show(*["---"] * 5)
    for small, (title, command) in zip(
        costs.values(), jobs(folder, runs[HERE], shrink, 10).items(), strict=True
    ):
        seconds, megabytes, _ = python(HERE, "-m", "dbn", *command)
        growths = f"{seconds / small.seconds:.1f}×", f"{megabytes / small.megabytes:.1f}×"
        show(title, f"{seconds:.2f} s", growths[0], f"{megabytes:.0f} MB", growths[1])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--against", type=Path, metavar="PATH", help="a checkout of an earlier commit")
    parser.add_argument("--quick", action="store_true", help="a smoke test on few rows")
    parser.add_argument("--folder", type=Path, help="keep the files and models here, for the next run")
    options = parser.parse_args()
    checkouts = [HERE, *([options.against.resolve()] if options.against else [])]
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.folder or Path(scratch)).resolve()
        folder.mkdir(exist_ok=True)
        measure(folder, checkouts, 50 if options.quick else 1)


if __name__ == "__main__":
    main()
