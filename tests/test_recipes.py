"""Every shipped recipe is valid, and at a small size learns more than a baseline does."""

import numpy as np
import pandas as pd
import pytest
from runs import QUICK_SAMPLE

import dbn
from dbn.data.named import digits
from dbn.pipeline.config.recipes import recipe_paths, recipe_summary
from dbn.pipeline.config.schema import load_config

TRAINING = {"epochs": 12, "batch_size": 40, "learning_rate": 0.02}
EVALUATION = {"runs": 20, "temperatures": 100, "reverse_rows": 0, "likelihood_rows": 200}
PIXELS = digits()["train"].inputs.reshape(-1, 64)
SHARES = PIXELS.mean(0).clip(1e-3)
INDEPENDENT = (SHARES * np.log(SHARES) + (1 - SHARES) * np.log1p(-SHARES)).sum()


def small(layer):
    """The filters of 7 become 3 for the 8 × 8 digits, and those above them 2."""
    if not layer["filters"]:
        return layer | {"size": 4}
    return {"filters": 12, "kernel": 3, "pool": 2} if layer["kernel"] > 4 else {"filters": 24, "kernel": 2}


def shrunk(config):
    """The same stages and kinds of layer, on the small digits."""
    plain = config.to_dict()
    plain["data"] |= {"train": "digits", "max_labels": config.data.max_labels and 500}
    if (hidden := plain["model"]["hidden"]) != "auto":
        plain["model"]["hidden"] = [32 if isinstance(layer, int) else small(layer) for layer in hidden]
    for stage in plain["stages"]:
        ((name, settings),) = stage.items()
        settings |= (QUICK_SAMPLE | {"evaluate": EVALUATION}).get(name, TRAINING)
        if settings.get("input_dropout"):
            # Noise that suits 784 pixels drowns 64.
            settings |= {"input_dropout": 0.02, "dropout": 0.1, "adversarial": 0.1}
        if settings.get("search"):
            plain["model"]["hidden"], settings["weight_decay"], settings["l1_decay"] = [32], 0, 1e-4
        for layer in settings.get("layers", []):
            layer |= TRAINING | ({"sparsity_target": 0.2} if "sparsity_target" in layer else {})
    return plain


def train_tiny(name, out=None):
    config = load_config(name)
    if start := config.model.start_from:
        train_tiny(start.name, start)
    return dbn.train(shrunk(config), out=out, quiet=True)


@pytest.mark.filterwarnings("ignore::dbn.DBNWarning")
@pytest.mark.parametrize("name", [name for name in recipe_paths() if name != "chorales"])
def test_recipe(name, tmp_path, monkeypatch):
    monkeypatch.setattr("dbn.training.generative.balancing._MOST_ROUNDS", 1)
    monkeypatch.chdir(tmp_path)
    assert recipe_summary(recipe_paths()[name]).endswith(".")
    *_, results = train_tiny(name).results.values()
    assert results.keys() & {"error", "log_likelihood", "squared_error"}
    assert results.get("error", 0) < 0.3, "guessing errs on 0.9"
    assert results.get("squared_error", 0) < 0.6 * PIXELS.var(0).sum()
    if "log_likelihood" in results:
        assert results["log_likelihood"]["value"] > INDEPENDENT + 0.5


def test_the_chorales_recipe_learns_a_scale():
    scale = pd.DataFrame(np.eye(8)[np.arange(800) % 8]).add_prefix("n").assign(piece=np.arange(800) // 20)
    brief = {
        "data.train": scale,
        "pretrain.epochs": 8,
        "model.hidden": [16],
        "model.recurrent": 8,
        "evaluate.temperatures": 50,
    }
    results = dbn.train("chorales", overrides=brief, quiet=True).results["evaluate"]
    assert results["log_likelihood"]["value"] > -1.5, "independent notes score -3.0"


def test_the_digits_recipe_classifies_and_draws_its_labels():
    fitted = dbn.train("digits", overrides={"evaluate.likelihood": False}, quiet=True)
    assert fitted.results["evaluate"]["error"] <= 0.05
    agree = [
        fitted.predict(fitted.sample(20, label=label, means=True, seed=0)) == label for label in range(10)
    ]
    assert sum(map(sum, agree)) >= 0.8 * 200
