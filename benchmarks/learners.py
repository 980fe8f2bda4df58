"""How well each learner recovers a planted model, and how default Gaussian RBMs sample clusters."""

import sys
from pathlib import Path

import numpy as np

import dbn

# The planted models and their exact sums are the tests' own.
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from planted import SUITS, heavier_mode, recovery

RING = np.arange(8) * np.pi / 4
MIXTURES = {
    "two clusters": ([[-5, -5], [5, 5]], 0.5),
    "triangle": ([[0, 0], [10, 0], [3, 9]], 0.5),
    "square": ([[60, 60], [60, 140], [140, 60], [140, 140]], 5),
    "ring of eight": (8 * np.c_[np.cos(RING), np.sin(RING)], 0.4),
}


def cluster_shares(centres, deviation):
    """The share of samples within four deviations of each centre."""
    centres, random = np.array(centres, dtype=float), np.random.default_rng(0)
    rows = centres[random.integers(len(centres), size=2000)] + deviation * random.normal(size=(2000, 2))
    drawn = dbn.DBNTransformer(method="tempering").fit(rows).sample(1000, seed=0)
    distances = np.linalg.norm(drawn[:, None] - centres, axis=2)
    return (distances < 4 * deviation).mean(0)


if __name__ == "__main__":
    print("| Learner | Planted model | KL, nats | KL of independent units |\n|---|---|---|---|")
    for method, kind in SUITS.items():
        print("| `{}` | {} | {:.4f} | {:.3f} |".format(method, kind, *recovery(method)), flush=True)
    print("\n| Learner | Planted mass of the heavier mode | Learned, seeds 0 to 4 |\n|---|---|---|")
    for method in ("cd", "tempering"):
        masses = [heavier_mode(method, seed=seed) for seed in range(5)]
        print(
            f"| `{method}` | {masses[0][0]:.2f} | {', '.join(f'{mass:.2f}' for _, mass in masses)} |",
            flush=True,
        )
    print("\n| Mixture of equal clusters | Share of samples in each |\n|---|---|")
    for name, mixture in MIXTURES.items():
        print(f"| {name} | {', '.join(f'{share:.2f}' for share in cluster_shares(*mixture))} |", flush=True)
