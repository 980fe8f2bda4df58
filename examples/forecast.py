"""Forecast a chaotic series six steps ahead from windows of its past."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import dbn

WINDOW, HORIZON = 24, 6

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="train briefly")
parser.add_argument("--out", type=Path, default=Path("runs/forecast"), help="the folder to write to")
arguments = parser.parse_args()

# The Mackey-Glass delay equation, in steps of one.
level = [1.2] * 18
while len(level) < 2200:
    level.append(0.9 * level[-1] + 0.2 * level[-18] / (1 + level[-18] ** 10))
series = pd.DataFrame({"level": 1000 * np.array(level[200:])})
past, future = series[:1600], series[1600:]
arguments.out.mkdir(parents=True, exist_ok=True)
past.to_csv(arguments.out / "past.csv", index=False)
future.to_csv(arguments.out / "future.csv", index=False)

epochs = 10 if arguments.quick else "auto"
config = {
    "data": {
        "train": arguments.out / "past.csv",
        "target": "level",
        "window": {"size": WINDOW, "horizon": HORIZON},
    },
    "stages": [{"pretrain": {"epochs": epochs}}, {"finetune": {"epochs": epochs}}],
}
model = dbn.train(config, quiet=True)

# Each window of the file gives one forecast, of the value HORIZON steps after its last row.
truth = future["level"].to_numpy()[WINDOW - 1 + HORIZON :]
forecast = model.predict(arguments.out / "future.csv")[: len(truth)]
last_seen = future["level"].to_numpy()[WINDOW - 1 : -HORIZON]
print(f"Forecast RMSE: {np.sqrt(np.mean((forecast - truth) ** 2)):.1f}")
print(f"RMSE of repeating the last value: {np.sqrt(np.mean((last_seen - truth) ** 2)):.1f}")
pd.DataFrame({"truth": truth, "forecast": forecast}).to_csv(arguments.out / "forecast.csv", index=False)
