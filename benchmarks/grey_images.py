"""A default DBNClassifier on grey images, against an MLP of its size and an SVM. See docs/finetuning.md.

python benchmarks/grey_images.py
"""

import warnings

import numpy as np
from scipy.ndimage import rotate
from sklearn.datasets import load_sample_images
from sklearn.feature_extraction.image import extract_patches_2d
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC

import dbn
from dbn.data.settings import DataSettings
from dbn.data.sources import read_source

TRAIN, TEST = 3000, 5000


def patches(photo, side, count):
    return extract_patches_2d(photo, (side, side), max_patches=count, random_state=0)


def image_sets():
    """Each set's title, its images in 0..1 and their labels. The training images come first."""
    random, count = np.random.default_rng(0), TRAIN + TEST
    mnist = read_source("mnist", DataSettings(train="mnist"), needs_target=True)["train"]
    digits, labels = np.array(mnist.inputs[20_000:][:count]) / 255, np.ravel(mnist.targets)[20_000:][:count]
    photos = [photo.mean(2) / 255 for photo in load_sample_images().images]
    turned = [rotate(digit, random.uniform(-90, 90), reshape=False, order=1) for digit in digits]
    yield "Digits turned by up to 90°", np.array(turned), labels
    yield "Digits on a photograph", np.maximum(digits, 0.8 * patches(photos[0], 28, count)), labels
    # The halves of a photograph share no pixel, so no test patch overlaps a training patch.
    halves = [np.hsplit(photo, 2) for photo in photos]
    parts = [patches(own[half], 12, size // 2) for half, size in enumerate((TRAIN, TEST)) for own in halves]
    sources = np.repeat([0, 1, 0, 1], [*map(len, parts)])
    yield "Which of two photographs a patch is from", np.concatenate(parts), sources


def main():
    warnings.simplefilter("ignore")
    print("| Images | DBN | With `adversarial: 0` | MLP | SVM |\n|---|---|---|---|---|")
    for title, images, labels in image_sets():
        rows, errors = images.reshape(len(images), -1).clip(0, 1).astype("float32"), []
        ours = [dbn.DBNClassifier(random_state=0, finetune=own) for own in ({}, {"adversarial": 0})]
        for model in [*ours, MLPClassifier((512,), random_state=0), SVC(C=10)]:
            model.fit(rows[:TRAIN], labels[:TRAIN])
            errors.append(f"{1 - model.score(rows[TRAIN:], labels[TRAIN:]):.1%}")
        print(f"| {title} | {' | '.join(errors)} |", flush=True)


if __name__ == "__main__":
    main()
