"""How well chains cross between far-apart groups, and what that buys. See docs/learning.md.

python benchmarks/equilibrium.py mixing | shares | genomes FILE [PLOT]
"""

import math
import sys
import time
import warnings

import numpy as np
import torch
from matplotlib.figure import Figure
from sklearn.decomposition import PCA
from sklearn.mixture import GaussianMixture
from sklearn.neural_network import BernoulliRBM

import dbn
from dbn.registry import METHODS

SHARES = [0.6, 0.3, 0.1], [0.4, 0.3, 0.2, 0.1], [0.35, 0.25, 0.15, 0.12, 0.08, 0.05]
DRAWS = 2000


def show(*cells, is_header=False):
    print("|", " | ".join(cells), "|" + ("\n|" + "---|" * len(cells) if is_header else ""), flush=True)


def stream(seed=0):
    return torch.Generator().manual_seed(seed)


def grouped(count, shares, seed):
    """Rows of 60 bits: random prototypes with 5% of their bits flipped. The prototypes come second."""
    generator = stream(seed)
    prototypes = torch.rand(len(shares), 60, generator=generator) < 0.5
    members = torch.searchsorted(torch.tensor(shares).cumsum(0), (torch.arange(count) + 0.5) / count)
    flips = torch.rand(count, 60, generator=generator) < 0.05
    rows = (prototypes[members] ^ flips)[torch.randperm(count, generator=generator)]
    return rows.float(), prototypes.float()


def our_samples(rows, count, **settings):
    return torch.tensor(
        np.array(dbn.DBNTransformer(random_state=0, **settings).fit(rows.numpy()).sample(count))
    )


def bernoulli_rbm_samples(rows, count):
    """scikit-learn has no `sample`, so its chains start at the columns' means and take 1,000 sweeps."""
    rbm = BernoulliRBM(random_state=0).fit(rows.numpy())
    states = torch.bernoulli(rows.mean(0).expand(count, -1), generator=stream()).numpy()
    for _ in range(1000):
        states = rbm.gibbs(states)
    return torch.tensor(states)


def mixture_samples(rows, count):
    """A mixture of 30 diagonal Gaussians, whose means serve as the chances of a 1."""
    mixture = GaussianMixture(30, covariance_type="diag", reg_covar=0.01, random_state=0).fit(rows.numpy())
    chances = torch.tensor(mixture.means_[mixture.sample(count)[1]]).clamp(0, 1)
    return torch.bernoulli(chances, generator=stream())


CONTENDERS = {
    "dbn": our_samples,
    "dbn with `pcd`": lambda rows, count: our_samples(rows, count, method="pcd"),
    "`BernoulliRBM`": lambda rows, count: bernoulli_rbm_samples(rows, min(count, 500)),
    "`GaussianMixture`": mixture_samples,
}


def shares():
    """A draw counts for a group if it lies within a fifth of the bits of its prototype."""
    show("Groups", "Rows", *CONTENDERS, is_header=True)
    for seed, wanted in enumerate(SHARES, start=10):
        for count in 300, 30_000:
            (rows, prototypes), errors = grouped(count, wanted, seed), []
            for draw in CONTENDERS.values():
                drawn = (torch.cdist(draw(rows, DRAWS).float(), prototypes, p=1) < 12).float().mean(0)
                errors.append(f"{(drawn - torch.tensor(wanted)).abs().max():.3f}")
            show(str(len(wanted)), f"{count:,}", *errors)


@torch.no_grad()
def mixing(seconds=5, chains=200):
    """Each sampler gets the same time, its start included, so its ladder or stack is paid for."""
    rows, prototypes = grouped(3000, SHARES[1], 20)
    dbn.fit(rbm := dbn.RBM(60, 16), rows)
    model, start = rbm.undirected(), rows[:chains]
    show("Sampler", "Changes of mode a second", "Over Gibbs", is_header=True)
    model.gibbs(start, 1, stream())
    for name in "pcd", "tempering", "stacked", "trajectory":
        sampler, generator, began = METHODS.find(name).made(), stream(), time.perf_counter()
        state, modes, changes = sampler.init(model, start.clone(), generator), None, 0
        while (spent := time.perf_counter() - began) < seconds:
            state = sampler.advance(model, state, 100 if name == "pcd" else 1, generator)
            before, modes = modes, torch.cdist(state["visible"], prototypes).argmin(1)
            changes += 0 if before is None else int((before != modes).sum())
        if name == "pcd":
            gibbs, prefix = max(changes, 1) / spent, "" if changes else "over "
        ratio = f"{prefix}{changes / spent / gibbs:,.0f}×" if name != "pcd" and changes else "–"
        show("Gibbs" if name == "pcd" else f"`{name}`", f"{changes / spent:,.1f}", ratio)
    exact, trajectory = dbn.log_partition(rbm, method="exact").value, rbm.trajectory
    print()
    show("Error of log Z, five seeds", "Mean", "Worst", is_header=True)
    for title, rbm.trajectory in ("Along the trajectory", trajectory), ("From independent units", None):
        errors = [
            abs(dbn.log_partition(rbm, method="ais", generator=stream(s)).value - exact) for s in range(5)
        ]
        show(title, f"{np.mean(errors):.3f}", f"{max(errors):.3f}")


def neighbour_accuracy(first, second):
    """The share of rows that are nearer to their own set than to the other. Ties count as half."""

    def share(own, other):
        inside = torch.cdist(own, own, p=1).fill_diagonal_(math.inf).amin(1)
        return (torch.cdist(own, other, p=1).amin(1) - inside).sign().mean().item() / 2 + 0.5

    return (share(first, second) + share(second, first)) / 2


def genomes(path, plot="genomes.png"):
    """Rows 2k and 2k + 1 are one person. Of the people, 1,500 train, 500 validate and the rest test."""
    people = torch.tensor(np.loadtxt(path, delimiter=",", dtype="float32")).unflatten(0, (-1, 2))
    people = people[torch.randperm(len(people), generator=stream())]
    train, test = people[:1500].flatten(0, 1), people[2000:].flatten(0, 1)
    components, figure = (
        PCA(2, random_state=0).fit(train),
        Figure((3.2 * len(CONTENDERS), 3.2), layout="tight"),
    )
    show("Model", "Against held-out people", "Against training people", is_header=True)
    # One row of each person, since a model draws its rows independently.
    show("Real rows of other people", f"{neighbour_accuracy(test, train[::2][: len(test)]):.3f}", "–")
    for axes, (name, draw) in zip(figure.subplots(1, len(CONTENDERS)), CONTENDERS.items(), strict=True):
        drawn = draw(train, len(test)).float()
        show(name, *(f"{neighbour_accuracy(real[: len(drawn)], drawn):.3f}" for real in (test, train)))
        for rows, label, colour in (test, "held out", "0.7"), (drawn, "drawn", "C3"):
            axes.scatter(*components.transform(rows).T, s=4, c=colour, label=label)
        axes.set(title=name.replace("`", ""), xlabel="component 1", ylabel="component 2")
    figure.axes[0].legend()
    figure.savefig(plot, dpi=80)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    {"mixing": mixing, "shares": shares, "genomes": genomes}[sys.argv[1]](*sys.argv[2:])
