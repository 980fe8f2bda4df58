"""Forecast a day of a building's hourly power use, with bands, given the weather forecast."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import dbn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="train briefly")
parser.add_argument("--out", type=Path, default=Path("runs/forecast"), help="the folder to write to")
arguments = parser.parse_args()

# A made-up building: it is busy on working days, and cools itself when it is warm outside.
random, hours = np.random.default_rng(0), pd.date_range("2025-06-02", periods=24 * 59, freq="h")
weather = pd.Series(random.normal(0, 7, len(hours))).ewm(alpha=0.02, adjust=False).mean().to_numpy()
temperature = 22 + 4 * np.sin((hours.hour - 9) * np.pi / 12) + 3 * weather
is_open = (hours.day_of_week < 5) & (hours.hour >= 8) & (hours.hour < 18)
power = (40 + 25 * is_open + 2 * (temperature - 18)) * random.normal(1, 0.03, len(hours))
table = pd.DataFrame({"time": hours, "power": power, "temperature": temperature, "open": is_open.astype(int)})
past, future = table[:-24], table[-24:]

config = {
    "data": {"train": past, "time": "time", "target": "power", "test_fraction": 0.15},
    "stages": [{"pretrain": {"epochs": 6 if arguments.quick else "auto"}}, {"evaluate": {"origins": 60}}],
}
model = dbn.train(config, quiet=True)
day_ahead = model.results["evaluate"]["backtest"][-1]
print(f"Forecast RMSE: {day_ahead['rmse']:.3f}")
print(f"RMSE of the value a day before: {day_ahead['seasonal_rmse']:.3f}")
print(f"RMSE of ridge on the same lags: {day_ahead['ridge_rmse']:.3f}")

forecast = model.forecast(past, horizon=24, given=future[["time", "temperature", "open"]])
arguments.out.mkdir(parents=True, exist_ok=True)
forecast.to_csv(arguments.out / "forecast.csv", index=False)
axes = Figure((8, 3), layout="constrained").subplots()
axes.plot(table["time"][-96:], table["power"][-96:], color="#2d3748", linewidth=1, label="measured")
axes.plot(forecast["time"], forecast["power"], color="#dd6b20", label="forecast")
axes.fill_between(
    *(forecast[name] for name in ("time", "power_low", "power_high")),
    color="#dd6b20",
    alpha=0.25,
    label="90% band",
)
axes.set_ylabel("power, kW")
axes.legend(frameon=False, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))
axes.tick_params(axis="x", labelsize=7)
axes.figure.savefig(arguments.out / "forecast.png", dpi=110)
