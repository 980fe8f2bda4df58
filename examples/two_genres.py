"""Six people, six films in two genres, and an RBM with two hidden units that finds the genres."""

import argparse
from pathlib import Path

import pandas as pd
import torch

import dbn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="changes nothing here: it is always quick")
parser.add_argument("--out", type=Path, default=Path("runs/two_genres"), help="the folder to write to")
arguments = parser.parse_args()

films = ["Alien", "Solaris", "Metropolis", "Stagecoach", "Shane", "High Noon"]
liked = torch.tensor(
    [
        [1, 1, 1, 0, 0, 0],
        [1, 0, 1, 0, 0, 0],
        [1, 1, 0, 0, 0, 0],
        [0, 0, 0, 1, 1, 1],
        [0, 0, 0, 1, 0, 1],
        [0, 0, 0, 0, 1, 1.0],
    ]
)
rbm = dbn.RBM(6, 2)
dbn.fit(rbm, liked)
weights = pd.DataFrame(rbm.weight.detach(), index=films, columns=["unit 1", "unit 2"])
print(weights.round(1))

# A newcomer likes Stagecoach and Shane. One pass up and down gives each film a chance.
newcomer = torch.tensor([[0, 0, 0, 1, 1, 0.0]])
chances = pd.Series(rbm.visible_mean(rbm.hidden_mean(newcomer))[0].detach(), index=films)
unseen = chances.drop(["Stagecoach", "Shane"])
print(f"Recommended: {unseen.idxmax()}")
print(f"Its chance: {unseen.max():.2f}")
print(f"Best chance in the other genre: {chances.iloc[:3].max():.2f}")

arguments.out.mkdir(parents=True, exist_ok=True)
weights.to_csv(arguments.out / "weights.csv")
