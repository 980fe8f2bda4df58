"""What the top layer of a DBM with two hidden layers is worth on sampled MNIST. See docs/results.md.

python benchmarks/dbm_depth.py runs/mnist-dbm
"""

import sys

import numpy as np
import torch

import dbn
from dbn.data.settings import DataSettings
from dbn.data.sources import read_source


@torch.no_grad()
def main(run):
    dbm, generator = dbn.load(run).model, torch.Generator().manual_seed(0)
    images = read_source("mnist", DataSettings(train="mnist"), needs_target=False)["test"].inputs
    rows = torch.bernoulli(torch.tensor(np.array(images)).flatten(1) / 255, generator=generator)
    top = dbm.mean_field(rows)[1]
    print(f"A top unit's mean varies by {top.std(0).mean():.3f} between images.")
    # The lower layer keeps the top one's mean input, so that only what varies is removed.
    bias = dbm.biases[1] + dbm.weights[1] @ dbm.upper_means[-top.shape[1] :]
    rbm = dbn.RBM.from_parameters(dbm.weights[0], dbm.biases[0], bias)
    for title, model in ("Whole DBM, bound", dbm), ("Without the top layer", rbm):
        print(f"{title}: {dbn.log_likelihood(model, rows, generator=generator, reverse_rows=0)}")


if __name__ == "__main__":
    main(sys.argv[1])
