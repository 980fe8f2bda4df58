"""Time and memory on a file larger than a memory cap, and the efficiency of two processes. Linux only.

python benchmarks/scale.py rows | processes
"""

import json
import os
import re
import resource
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import yaml

import dbn

CAP = 1300 * 2**20
WIDTH, BLOCK = 784, 10_000


def write_rows(folder, count):
    """Noisy copies of ten binary patterns, as float32."""
    random = np.random.default_rng(0)
    patterns, labels = random.random((10, WIDTH)) < 0.1, random.integers(10, size=count)
    rows = np.lib.format.open_memmap(folder / "rows.npy", "w+", np.float32, (count, WIDTH))
    for start in range(0, count, BLOCK):
        flips = random.random((BLOCK, WIDTH), np.float32) < 0.04
        rows[start : start + BLOCK] = patterns[labels[start : start + BLOCK]] ^ flips
    rows.flush()
    np.save(folder / "labels.npy", labels)


def write_config(folder, hidden, stages, labelled):
    source = {"inputs": "rows.npy", "labels": "labels.npy"} if labelled else "rows.npy"
    config = {"data": {"train": source, "valid_fraction": 0}, "model": {"hidden": hidden}, "stages": stages}
    (folder / "config.yaml").write_text(yaml.safe_dump(config))


def phase_seconds(run):
    records = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    timed = {}
    for record in records:
        timed.setdefault(f"{record['stage']} {record['phase']}", []).append(record["seconds"])
    return timed


def capped(*words):
    """Run a command whose own allocations are capped. Returns its seconds and its peak anonymous MB."""
    began, peak = time.monotonic(), [0]
    process = subprocess.Popen(
        [sys.executable, "-m", "dbn", *map(str, words)],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP)),
    )
    waiting = threading.Thread(target=process.wait)
    waiting.start()
    while waiting.is_alive():
        try:
            status = Path(f"/proc/{process.pid}/status").read_text()
        except OSError:
            break
        peak += map(int, re.findall(r"RssAnon:\s+(\d+)", status))
        time.sleep(0.05)
    waiting.join()
    if process.returncode:
        raise SystemExit(f"dbn {words[0]} failed under the cap")
    return time.monotonic() - began, max(peak) / 1024


def rows_table(folder):
    columns = {}
    for count in (60_000, 600_000):
        write_rows(folder, count)
        write_config(
            folder, [256, 64], [{stage: {"epochs": 1}} for stage in ("pretrain", "updown", "finetune")], True
        )
        run, rows = folder / "run", folder / "rows.npy"
        _, memory = capped("train", folder / "config.yaml", "--out", run, "--overwrite", "--quiet")
        column = {"File, MB": rows.stat().st_size / 2**20}
        column |= {f"{phase}, s an epoch": seconds[-1] for phase, seconds in phase_seconds(run).items()}
        column["`train`, peak MB"] = memory
        for command in ("transform", "predict"):
            column[f"`{command}`, peak MB"] = capped(command, run, rows, "--out", folder / "out.npy")[1]
        columns[count] = column
    print(f"Cap: {CAP / 2**20:.0f} MB\n\n| | 60,000 rows | 600,000 rows |\n|---|---|---|")
    for name in columns[60_000]:
        print(f"| {name} | " + " | ".join(f"{column[name]:,.1f}" for column in columns.values()) + " |")


def processes_table(folder):
    write_rows(folder, 40_000)
    rows = np.load(folder / "rows.npy")
    np.save(folder / "rows.npy", rows[:30_000])
    print(
        "| Batch | Sweeps | One process, s an epoch | Two | Efficiency | Log-likelihoods |\n"
        + "|---" * 6
        + "|"
    )
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--master-addr", "127.0.0.1"]
    train = ["-m", "dbn", "train", folder / "config.yaml", "--out", folder / "run", "--overwrite", "--quiet"]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    for batch, sweeps in ((100, 1), (1000, 10)):
        stage = {"epochs": 6, "batch_size": batch, "gibbs_steps": sweeps, "method": "pcd"}
        write_config(folder, [500], [{"pretrain": stage}], False)
        seconds, nats = [], []
        for count in "12":
            subprocess.run([*torchrun, "--nproc-per-node", count, *train], env=environment, check=True)
            seconds.append(np.median(np.diff(phase_seconds(folder / "run")["pretrain layer 1"])))
            results = dbn.load(folder / "run").evaluate(rows[30_000:], temperatures=3000, reverse_rows=0)
            nats.append(f"{results['log_likelihood']['value']:.1f}")
        one, two = seconds
        print(
            f"| {batch} | {sweeps} | {one:.2f} | {two:.2f} | {one / two / 2:.0%} | {', '.join(nats)} |",
            flush=True,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        {"rows": rows_table, "processes": processes_table}[sys.argv[1]](Path(scratch))
