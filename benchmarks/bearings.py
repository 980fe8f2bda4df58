"""Simulated bearing faults from 40 labelled windows and many unlabelled ones. See docs/series.md.

python benchmarks/bearings.py [FIRST_SEED]
"""

import sys
import warnings

import numpy as np
from scipy.signal import lfilter
from sklearn.ensemble import RandomForestClassifier

import dbn

SIZE, RATE, SEEDS = 1024, 12_000, 5
FAULTS = {"healthy": (0, 0), "outer race": (107, 3000), "inner race": (162, 3300), "ball": (141, 2700)}
"""The knocks a second, and the resonance that they ring."""


def windows(count, random):
    """Each has its own speed, load, resonance and depth of fault, under the shaft's hum and noise."""
    labels, time = np.resize(list(FAULTS), count), np.arange(2 * SIZE) / RATE
    rows = np.empty((count, SIZE))
    for row, label in zip(rows, labels, strict=True):
        (knocks, resonance), speed = FAULTS[label], random.uniform(0.95, 1.05)
        shaft = 2 * np.pi * 30 * speed * time + random.uniform(0, 7)
        impacts = np.diff(np.floor(knocks * speed * time + random.random()), prepend=0) * random.uniform(
            0.4, 1.2
        )
        impacts *= 1 + 0.7 * np.sin(shaft) * (label == "inner race")
        angle = 2 * np.pi * resonance * random.normal(1, 0.03) / RATE
        ringing = lfilter([1], [1, -2 * 0.93 * np.cos(angle), 0.93**2], 2 * impacts)
        signal = ringing + np.sin(shaft) + 0.4 * np.sin(3 * shaft) + random.normal(0, 0.6, len(time))
        row[:] = random.lognormal(0, 0.2) * signal[SIZE:]
    return rows, labels


def accuracies(seed):
    random = np.random.default_rng(seed)
    (few, labels), (many, _), (test, truth) = (windows(count, random) for count in (40, 2000, 1000))
    data = {"train": {"inputs": few, "labels": labels}, "unlabeled": many, "spectrum": True}
    stages = [{"pretrain": {"weight_decay": 0.01}}, {"finetune": {"frozen_layers": 1}}]
    fitted = dbn.train({"seed": seed, "data": data, "model": {"table": False}, "stages": stages}, quiet=True)
    forest = RandomForestClassifier(300, random_state=seed).fit(fitted.encode(few).numpy(), labels)
    return np.mean(fitted.predict(test) == truth), forest.score(fitted.encode(test).numpy(), truth)


if __name__ == "__main__":
    warnings.simplefilter("ignore", dbn.DBNWarning)
    first = int(sys.argv[1]) if sys.argv[1:] else 0
    results = np.array([accuracies(seed) for seed in range(first, first + SEEDS)])
    for name, own in zip(("dbn", "Random forest on the same spectra"), results.T, strict=True):
        print(f"{name}: {own.mean():.1%}; by seed {own.round(3)}")
