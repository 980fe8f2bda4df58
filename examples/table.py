"""Classify a raw table with mixed units, a word column and gaps, then draw new rows like it."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split

import dbn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="train briefly")
parser.add_argument("--out", type=Path, default=Path("runs/table"), help="the folder to write to")
arguments = parser.parse_args()

wine = load_wine(as_frame=True)
table = wine.data.assign(hue=pd.qcut(wine.data["hue"], 3, labels=["low", "middle", "high"]))
table = table.mask(np.random.default_rng(0).random(table.shape) < 0.05)
labels = wine.target_names[wine.target]
train, test, train_labels, test_labels = train_test_split(table, labels, stratify=labels, random_state=0)

epochs = 30 if arguments.quick else "auto"
model = dbn.DBNClassifier(pretrain_epochs=epochs, finetune_epochs=epochs).fit(train, train_labels)
print(model.fitted_.encoder.describe().to_string(index=False))
print(f"Test accuracy: {model.score(test, test_labels):.3f}")

arguments.out.mkdir(parents=True, exist_ok=True)
test.assign(predicted=model.predict(test)).to_csv(arguments.out / "predictions.csv", index=False)
model.sample(20, seed=0).to_csv(arguments.out / "samples.csv", index=False)
model.fitted_.save(arguments.out / "model.safetensors")
