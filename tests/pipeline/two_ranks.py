"""What each process of test_ranks.py runs. It saves what it found under its rank."""

import os
import signal
import sys
from pathlib import Path

import torch
import yaml

import dbn
from dbn.cli import main
from dbn.pipeline.progress import Progress
from dbn.ranks import launched_ranks
from dbn.storage import checkpoints
from dbn.training.gradients.centering import Statistics, ascend_likelihood
from dbn.training.optimizer import Optimizer
from dbn.training.session import Session


@torch.no_grad()
def updated(ranks):
    """An RBM after three centered Adam steps, each on this process's shard of the same statistics."""
    generator = torch.Generator().manual_seed(0)
    rbm, offsets = dbn.RBM(9, 5, generator=generator), {}
    optimizer = Optimizer(rbm, adam=True, momentum=0.9, decay=0.01, ranks=ranks)
    for step in (1, 2, 3):
        optimizer.prepare(0.01, step)
        sides = [
            torch.rand(count, 9, generator=generator).round()[ranks.shard(torch.arange(count))]
            for count in (12, 8)
        ]
        data, chains = (Statistics([rows, rbm.hidden_mean(rows)]) for rows in sides)
        biases = rbm.visible_bias, rbm.hidden_bias
        ascend_likelihood([rbm.bipartite().coupling], biases, data, chains, optimizer, offsets)
    return torch.cat([rbm.weight.flatten(), rbm.visible_bias, rbm.hidden_bias])


def train_whole(folder):
    with launched_ranks(torch.device("cpu")) as ranks:
        found = {
            "update": updated(ranks),
            "noise": torch.rand(3, generator=Session(ranks=ranks).own_generator()),
        }
        for name in ("dbn", "dbm", "density"):
            fitted = dbn.train(
                yaml.safe_load((folder / f"{name}.yaml").read_text()), out=folder / name, quiet=True
            )
            parts = [part for part in (fitted.model, fitted.network, fitted.autoencoder) if part]
            found[name] = torch.cat(
                [parameter.detach().flatten() for part in parts for parameter in part.parameters()]
            )
            found[f"{name} results"] = fitted.results
        rows = torch.randn(80, 3, generator=torch.Generator().manual_seed(0))
        data = {"train": rows, "target": -1}
        fitted = dbn.train({"data": data, "stages": [{"finetune": {"epochs": 3}}]}, quiet=True)
        found["intervals"] = torch.from_numpy(fitted.predict_interval(rows[:5, :2]))
        rows = torch.randn(600, 3, generator=torch.Generator().manual_seed(0))
        fitted = dbn.train({"data": {"train": rows}, "stages": [{"pretrain": {"epochs": 2}}]}, quiet=True)
        found["table"] = torch.cat([values.flatten() for values in fitted.table.state_dict().values()])
        torch.save(found, folder / f"rank{ranks.rank}.pt")


def train_until_killed(folder):
    checkpoints._SAVING_SHARE = 1e9
    left = iter(range(18, 0, -1))
    if os.environ["RANK"] == "1":
        Progress.on_update = lambda *_: next(left, 0) or os.kill(os.getpid(), signal.SIGKILL)
    main(["train", str(folder / "dbn.yaml"), "--out", str(folder / "broken")])


if __name__ == "__main__":
    {"whole": train_whole, "killed": train_until_killed}[sys.argv[1]](Path(sys.argv[2]))
