"""Learn a walk from joint angles, and let the model walk on for 1,000 frames."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import dbn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", type=Path, help="Graham Taylor's walks as .npz; without it, a simulated gait")
parser.add_argument("--quick", action="store_true", help="train briefly")
parser.add_argument("--out", type=Path, default=Path("runs/walks"), help="the folder to write to")
arguments = parser.parse_args()

if arguments.data:
    stored = np.load(arguments.data)
    walks = [stored[f"seq{number}"][:, stored["columns"]] for number in range(3)]
else:
    random = np.random.default_rng(0)
    phases = np.cumsum(random.normal(0.2, 0.02, (3, 400, 1)), 1) + np.arange(6)
    walks = list(np.sin(phases) + 0.4 * np.sin(2 * phases) + random.normal(0, 0.02, phases.shape))
table = pd.concat(pd.DataFrame(walk).add_prefix("joint").assign(walk=k) for k, walk in enumerate(walks))

stages = [{"pretrain": {"epochs": 2 if arguments.quick else "auto"}}]
model = dbn.train(
    {"data": {"train": table, "series": "walk"}, "model": {"past": 6}, "stages": stages}, quiet=True
)
real, drawn = table.drop(columns="walk"), model.sample(1000, seed=0)
print(f"Spread of the last frames over that of real ones: {(drawn[-300:].std() / real.std()).median():.2f}")

# The joints that swing most evenly show the gait best.
joints = (real.diff().abs().median() / real.diff().std()).nlargest(3).index
figure = Figure((10, 4.5), layout="constrained")
for joint, (left, right) in zip(
    joints, figure.subplots(3, 2, sharey="row", width_ratios=[3, 10]), strict=True
):
    left.plot(real[joint].to_numpy()[-300:], color="#2b6cb0", linewidth=1)
    right.plot(drawn[joint], color="#dd6b20", linewidth=1)
    left.set_ylabel(joint)
figure.suptitle("300 real frames, and 1,000 that the model made up")
arguments.out.mkdir(parents=True, exist_ok=True)
figure.savefig(arguments.out / "walk.png", dpi=100)
