"""Hide part of each digit, and let an RBM paint it back."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits

import dbn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="train briefly")
parser.add_argument("--out", type=Path, default=Path("runs/inpainting"), help="the folder to write to")
arguments = parser.parse_args()

images = load_digits().images / 16
train, whole = images[300:], images[:300]
damaged = whole.copy()
damaged[::2, 5:, :] = np.nan
damaged[1::2, :, 2:4] = np.nan

imputer = dbn.DBNImputer((128,), method="cd", pretrain_epochs=30 if arguments.quick else 200).fit(train)
painted = imputer.transform(damaged)

gaps = np.isnan(damaged)
for name, filling in (("the RBM", painted), ("the mean image", train.mean(0))):
    print(f"RMSE of {name}: {np.sqrt(np.mean((filling - whole)[gaps] ** 2)):.3f}")

figure = Figure(figsize=(8, 2.4), layout="constrained")
rows = {"given": damaged, "painted": painted, "true": whole}
for axes, (name, pictures) in zip(figure.subplots(3, 12), rows.items(), strict=True):
    axes[0].set_ylabel(name)
    for axis, picture in zip(axes, pictures, strict=False):
        axis.imshow(picture, cmap="gray_r", vmin=0, vmax=1)
        axis.set(xticks=[], yticks=[], facecolor="#f2b8a2")
arguments.out.mkdir(parents=True, exist_ok=True)
figure.savefig(arguments.out / "inpainting.png", dpi=100)
