import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "speed.py"


def test_the_benchmark_prints_a_row_for_each_chosen_case():
    command = [sys.executable, SCRIPT, "--quick", "--threads", "1", "--only", "ais", "--only", "stack"]
    lines = subprocess.check_output(command, encoding="utf-8", timeout=300).splitlines()
    header, *rows = (line.split(" | ") for line in lines if line.startswith("| "))
    assert [row[0] for row in rows] == ["| AIS temperature", "| CD-1, 784-500-500-2000, grey"]
    for row in rows:
        assert all(float(row[header.index(name)].split()[0]) > 0 for name in ("dbn", "plain torch"))
