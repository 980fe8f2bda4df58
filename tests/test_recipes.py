"""Every shipped recipe is valid, and runs at a tiny size."""

import pytest
from runs import QUICK_EVALUATE, QUICK_SAMPLE

import dbn
from dbn.pipeline.config.recipes import recipe_paths, recipe_summary
from dbn.pipeline.config.schema import load_config


def shrunk(config):
    """The same stages and kinds of layer, on a few digits."""
    plain = config.to_dict()
    plain["data"] |= {"train": "digits", "max_rows": 150, "max_labels": config.data.max_labels and 50}
    if (hidden := plain["model"]["hidden"]) != "auto":
        plain["model"]["hidden"] = [6 if isinstance(layer, int) else layer | {"size": 2} for layer in hidden]
    for stage in plain["stages"]:
        ((name, settings),) = stage.items()
        settings |= (QUICK_EVALUATE | QUICK_SAMPLE).get(name, {"epochs": 1})
        for layer in settings.get("layers", []):
            layer["epochs"] = 1
    return plain


def train_tiny(name, out=None):
    config = load_config(name)
    if start := config.model.start_from:
        train_tiny(start.name, start)
    return dbn.train(shrunk(config), out=out, quiet=True)


@pytest.mark.filterwarnings("ignore::dbn.DBNWarning")
@pytest.mark.parametrize("name", recipe_paths())
def test_recipe(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert recipe_summary(recipe_paths()[name]).endswith(".")
    results = train_tiny(name).results["evaluate"]
    assert results.keys() & {"error", "log_likelihood", "squared_error"}


def test_the_digits_recipe_classifies_and_draws_its_labels():
    fitted = dbn.train("digits", overrides={"evaluate.likelihood": False}, quiet=True)
    assert fitted.results["evaluate"]["error"] <= 0.05
    agree = [
        fitted.predict(fitted.sample(20, label=label, means=True, seed=0)) == label for label in range(10)
    ]
    assert sum(map(sum, agree)) >= 0.8 * 200
