"""How many of a run's label-clamped samples a separately trained classifier gives the clamped label.

python benchmarks/sample_labels.py RUN
"""

import sys
import warnings

import numpy as np
from sklearn.neural_network import MLPClassifier

import dbn
from dbn.data import load_splits

if __name__ == "__main__":
    fitted = dbn.load(sys.argv[1])
    splits = load_splits(fitted.data_settings, seed=0)
    train, test = (
        (fitted.encode(part).numpy(), part.targets.iloc[:, 0]) for part in (splits.train, splits.test)
    )
    with warnings.catch_warnings(action="ignore"):
        judge = MLPClassifier((256,), max_iter=max(10, 300_000 // len(splits.train)), random_state=0).fit(
            *train
        )
    print(f"The judge, an MLP, gets {judge.score(*test):.1%} of real test rows right.")
    for means in (True, False):
        shares = [
            np.mean(
                judge.predict(
                    fitted.encode(fitted.sample(100, label=label, means=means, seed=int(label))).numpy()
                )
                == label
            )
            for label in fitted.classes
        ]
        print(
            f"{'Means' if means else 'States'}: {np.mean(shares):.1%} agree; by label {np.round(shares, 2)}"
        )
