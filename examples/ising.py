"""Write an RBM out as an Ising problem for dimod, and feed its samples back as the negative phase.

It needs `pip install dimod`. `solve` stands where an annealer or any other dimod sampler would.
"""

import argparse
import itertools
import json
from pathlib import Path

import dimod
import numpy as np
import torch

import dbn

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--quick", action="store_true", help="train briefly")
parser.add_argument("--out", type=Path, default=Path("runs/ising"), help="the folder to write to")
arguments = parser.parse_args()


def as_ising(model):
    """The energy of a binary RBM over spins of -1 and +1. The visible units are numbered first."""
    biases, visible = torch.cat([model.visible_bias, model.hidden_bias]), len(model.visible_bias)
    pairs = {(i, visible + j): -weight for (i, j), weight in np.ndenumerate(model.weight.detach().numpy())}
    problem = dimod.BinaryQuadraticModel(dict(enumerate((-biases).tolist())), pairs, 0, dimod.BINARY)
    return problem.change_vartype(dimod.SPIN)


def solve(problem, count, generator):
    """Spins from the Boltzmann distribution at temperature 1, which is what learning needs.

    dimod's own samplers look for the lowest energy, so this lists every state and draws among them. With an
    annealer, first divide the problem by the inverse temperature at which that samples.
    """
    found = dimod.ExactSolver().sample(problem)
    chances = torch.tensor(-found.record.energy).softmax(0)
    chosen = torch.multinomial(chances, count, replacement=True, generator=generator)
    columns = [found.variables.index(unit) for unit in range(len(problem))]
    return torch.tensor(found.record.sample[:, columns])[chosen]


@dbn.register
class Ising(dbn.Sampler):
    name = "ising"

    def step(self, model, state, steps, generator):
        spins = solve(as_ising(model), len(state["visible"]), generator)
        return {"visible": (spins[:, : model.visible.size] + 1) / 2}


# Bars and stripes on a grid of 2 by 3: either every row or every column is of one colour.
bars = [np.repeat(rows, 3) for rows in itertools.product([0, 1], repeat=2)]
stripes = [np.tile(columns, 2) for columns in itertools.product([0, 1], repeat=3)]
patterns = np.unique([*bars, *stripes], axis=0)

rbm = dbn.RBM(6, 5)
settings = {
    "epochs": 300 if arguments.quick else 1500,
    "chains": 200,
    "learning_rate": 0.2,
    "weight_decay": 0,
}
dbn.fit(rbm, patterns, method="ising", **settings)

print(f"Nats of the RBM: {-dbn.log_likelihood(rbm, patterns).value:.2f}")
print(f"Nats of a perfect model: {np.log(len(patterns)):.2f}")
print(f"Nats of independent pixels: {6 * np.log(2):.2f}")
arguments.out.mkdir(parents=True, exist_ok=True)
(arguments.out / "problem.json").write_text(json.dumps(as_ising(rbm).to_serializable()))
