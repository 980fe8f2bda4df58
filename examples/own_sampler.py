"""Train an RBM in your own loop, with a sampler of your own: chains that now and then start afresh."""

import argparse
from pathlib import Path

import torch
from sklearn.datasets import load_digits

import dbn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="train briefly")
parser.add_argument("--out", type=Path, default=Path("runs/own-sampler"), help="the folder to write to")
arguments = parser.parse_args()


@dbn.register
class Restarting(dbn.Sampler):
    """Persistent chains, of which about one in fifty goes back to its first row at each update."""

    name = "restarting"

    def init(self, model, visible, generator):
        return {"visible": visible, "first": visible}

    def step(self, model, state, steps, generator):
        restarts = torch.rand(len(state["first"]), 1, generator=generator) < 0.02
        visible = torch.where(restarts, state["first"], state["visible"])
        return state | {"visible": model.gibbs(visible, steps, generator)}


images = torch.tensor(load_digits().data > 7, dtype=torch.float32)
train, test = images[:1500], images[1500:]
generator = torch.Generator().manual_seed(0)

rbm = dbn.RBM(64, 16, generator=generator)
learner = dbn.learner(rbm, method="restarting", gibbs_steps=5)
optimizer = torch.optim.Adam(rbm.parameters(), lr=0.02)
for _ in range(20 if arguments.quick else 100):
    for batch in train[torch.randperm(len(train), generator=generator)].split(100):
        optimizer.zero_grad()
        learner.loss(batch, generator=generator).backward()
        optimizer.step()

independent = torch.distributions.Bernoulli((train.sum(0) + 1) / (len(train) + 2))
print(f"Test nats of the RBM: {-dbn.log_likelihood(rbm, test).value:.2f}")
print(f"Test nats of independent pixels: {-independent.log_prob(test).sum(1).mean():.2f}")
rbm.save(arguments.out / "rbm.safetensors")
