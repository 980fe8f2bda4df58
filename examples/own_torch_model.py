"""Pretrain the lower layers of your own torch model on unlabelled rows, then train it on a few labels."""

import argparse
from pathlib import Path

import torch
from sklearn.datasets import load_digits
from torch import nn

import dbn

LABELLED, TRAINING = 100, 1300

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="train briefly")
parser.add_argument("--out", type=Path, default=Path("runs/own-model"), help="the folder to write to")
arguments = parser.parse_args()

digits = load_digits()
images, labels = torch.tensor(digits.data / 16, dtype=torch.float32), torch.tensor(digits.target)


def own_model():
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Linear(64, 128), nn.Sigmoid(), nn.Linear(128, 64), nn.Sigmoid(), nn.Linear(64, 10)
    )


def accuracy_after_training(model):
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(100 if arguments.quick else 300):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images[:LABELLED]), labels[:LABELLED]).backward()
        optimizer.step()
    return (model(images[TRAINING:]).argmax(1) == labels[TRAINING:]).float().mean().item()


# Values in 0..1 reach the stack unchanged. Other data goes through stack.fitted_.encode first.
stack = dbn.DBNTransformer((128, 64), method="cd", pretrain_epochs=15 if arguments.quick else "auto")
stack.fit(images[:TRAINING])
model = own_model()
stack.fitted_.model.copy_to(model)

print(f"Accuracy with pretraining: {accuracy_after_training(model):.3f}")
print(f"Accuracy from random weights: {accuracy_after_training(own_model()):.3f}")
arguments.out.mkdir(parents=True, exist_ok=True)
torch.save(model.state_dict(), arguments.out / "weights.pt")
