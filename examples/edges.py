"""Learn edge filters from the two photographs that scikit-learn ships."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_sample_images
from sklearn.feature_extraction.image import extract_patches_2d

import dbn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="train briefly")
parser.add_argument("--out", type=Path, default=Path("runs/edges"), help="the folder to write to")
arguments = parser.parse_args()

side, count = (20, 8) if arguments.quick else (48, 24)
photographs = [photograph.mean(2) for photograph in load_sample_images().images]
crops = np.concatenate(
    [extract_patches_2d(one, (side, side), max_patches=400, random_state=0) for one in photographs]
)
config = {
    "data": {"train": crops},
    "model": {"hidden": [{"filters": count, "kernel": 8, "pool": 2}]},
    "stages": [{"pretrain": {"epochs": 10 if arguments.quick else "auto"}}],
}
filters = dbn.train(config, quiet=True).model.top.weight.detach().numpy()[:, 0]


def smoothness(pictures):
    """One less the squared step between neighbours, over what it would be if they were independent."""
    steps = sum(np.square(np.diff(pictures, axis=axis)).mean((1, 2)) for axis in (1, 2))
    return max(0, np.mean(1 - steps / (4 * np.square(pictures).mean((1, 2)))))


print(f"Smoothness of the filters: {smoothness(filters):.2f}")
print(f"Smoothness of random ones: {smoothness(np.random.default_rng(0).normal(size=filters.shape)):.2f}")
figure = Figure((8, count / 8), layout="constrained")
for axes, weights in zip(figure.subplots(count // 8, 8).flat, filters, strict=True):
    axes.imshow(weights, cmap="gray", vmin=-np.abs(weights).max(), vmax=np.abs(weights).max())
    axes.axis("off")
arguments.out.mkdir(parents=True, exist_ok=True)
figure.savefig(arguments.out / "edges.png", dpi=80)
