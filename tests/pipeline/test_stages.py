import numpy as np
import pytest
import torch
from runs import QUICK_EVALUATE, birds, tiny

import dbn

pytestmark = pytest.mark.filterwarnings("ignore::dbn.DBNWarning")
IMAGES = np.random.default_rng(0).random((20, 8, 8))


def run(config, **overrides):
    return dbn.train(config, overrides=overrides, quiet=True)


def same_parameters(first, second):
    pairs = zip(first.state_dict().values(), second.state_dict().values(), strict=True)
    return all(torch.equal(ours.nan_to_num(), theirs.nan_to_num()) for ours, theirs in pairs)


def test_the_seed_alone_decides_a_run_and_global_state_is_untouched():
    config, state = tiny("pretrain", "updown", "finetune", QUICK_EVALUATE), torch.get_rng_state()
    first = run(config)
    assert torch.equal(state, torch.get_rng_state())
    torch.manual_seed(5)
    assert same_parameters(first.network, run(config).network)
    assert not same_parameters(first.network, run(config, seed=1).network)


def test_changing_the_test_rows_changes_no_parameter(tmp_path):
    birds().to_csv(tmp_path / "train.csv", index=False)
    models = []
    for seed in (1, 2):
        birds(40, seed).assign(wing=lambda table, seed=seed: table.wing * seed).to_csv(
            tmp_path / "test.csv", index=False
        )
        files = {
            "train": str(tmp_path / "train.csv"),
            "test": str(tmp_path / "test.csv"),
            "target": "species",
        }
        models.append(run(tiny("pretrain", QUICK_EVALUATE, "finetune", **files)))
    assert models[0].results != models[1].results
    assert same_parameters(models[0].network, models[1].network)
    assert models[0].encoder.to_dict() == models[1].encoder.to_dict()


def test_features_never_see_the_labels(tmp_path):
    table = birds()
    table.to_csv(tmp_path / "birds.csv", index=False)
    fitted = run(tiny("pretrain", train=str(tmp_path / "birds.csv"), target="species"))
    shuffled = table.assign(species=table.species.sample(frac=1, random_state=0).to_numpy())
    assert np.array_equal(fitted.transform(table), fitted.transform(shuffled))


def test_later_stages_leave_the_generative_model_as_it_was():
    tuned = run(tiny("pretrain", "updown", "finetune", "autoencoder"))
    assert same_parameters(tuned.model, run(tiny("pretrain", "updown")).model)
    assert tuned.sample(3, steps=2).shape == (3, 8, 8)


def test_evaluating_again_repeats_the_stage():
    fitted = run(tiny("pretrain", QUICK_EVALUATE, hidden=[30, 30]))
    assert fitted.evaluate() == fitted.results["evaluate"]
    assert fitted.evaluate()["log_likelihood"]["kind"] == "bound"


@pytest.mark.parametrize("visible", ["gaussian", "relu"])
@pytest.mark.parametrize("shape", [(10,), (2, 5)])
def test_a_density_is_stated_in_the_original_units(visible, shape, tmp_path):
    rows, values = np.random.default_rng(0).normal(size=(300, *shape)).clip(0), []
    for scale in (1, 100):
        np.save(tmp_path / "rows.npy", rows * scale)
        config = tiny(
            "pretrain", {"evaluate": {}}, hidden=[3], labels=False, train=str(tmp_path / "rows.npy")
        )
        fitted = run(config, **{"model.visible": visible})
        values.append(fitted.results["evaluate"]["log_likelihood"]["value"])
    assert values[0] - values[1] == pytest.approx(10 * np.log(100), abs=0.01)


def test_a_run_starts_from_another_runs_stack(tmp_path):
    source = run(tiny("pretrain", "updown"))
    source.save(tmp_path / "source.safetensors")
    start = {"model.start_from": str(tmp_path / "source.safetensors")}
    reused = run(tiny("finetune", labels=False), **start, **{"model.hidden": "auto"})
    assert np.allclose(reused.transform(IMAGES), source.transform(IMAGES), atol=1e-6)
    assert same_parameters(reused.model.layers, source.model.layers)
    deeper = run(tiny("pretrain", hidden=[8, 6, 4]), **start)
    assert np.allclose(deeper.transform(IMAGES, layer=2), source.transform(IMAGES), atol=1e-6)
    with pytest.raises(dbn.DBNError, match="none can be reused"):
        run(tiny("pretrain", hidden=[5]), **start)
    with pytest.raises(dbn.DBNError, match="cannot be composed"):
        run(tiny("dbm"), **start)


@pytest.mark.parametrize(("visible", "labels"), [("bernoulli", True), ("gaussian", False)])
def test_a_dbm_grows_from_another_runs_rbm(visible, labels, tmp_path):
    source = run(tiny("pretrain", hidden=[8], labels=False), **{"model.visible": visible})
    source.save(tmp_path / "source.safetensors")
    start = {"model.start_from": str(tmp_path / "source.safetensors")}
    grown = run(tiny({"dbm": {"epochs": 1, "learning_rate": 1e-9}}, hidden=[8, 5], labels=labels), **start)
    assert isinstance(grown.model, dbn.DBM)
    assert np.allclose(grown.transform(IMAGES, layer=1), source.transform(IMAGES), atol=0.02)
    for hidden in ([7, 5], [8]):
        with pytest.raises(dbn.DBNError, match="has 8 hidden units"):
            run(tiny("dbm", hidden=hidden), **start)
    with pytest.raises(dbn.DBNError, match="leave pretrain out"):
        run(tiny("pretrain", "dbm", hidden=[8, 5]), **start)


@pytest.mark.parametrize(("units", "labels"), [("bernoulli", True), ("relu", False)])
def test_a_dbm_does_not_grow_from_an_rbm_whose_density_it_would_lose(units, labels, tmp_path):
    path = tmp_path / "source.safetensors"
    run(tiny("pretrain", hidden=[{"size": 8, "units": units}], labels=labels)).save(path)
    with pytest.raises(dbn.DBNError, match="cannot be composed"):
        run(tiny("dbm", hidden=[8, 5]), **{"model.start_from": str(path)})


@pytest.mark.parametrize("visible", ["bernoulli", "gaussian"])
def test_a_dbm_run_answers_like_a_dbn_run(visible):
    fitted = run(tiny("pretrain", "dbm", QUICK_EVALUATE, hidden=[30, 6, 5]), **{"model.visible": visible})
    assert (
        isinstance(fitted.model, dbn.DBM) and fitted.results["evaluate"]["log_likelihood"]["kind"] == "bound"
    )
    assert fitted.inverse_transform(fitted.transform(IMAGES)).shape == IMAGES.shape
    assert np.allclose(fitted.predict_proba(IMAGES).sum(1), 1)
    assert fitted.sample(4, label=3, steps=4).shape == (4, 8, 8)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (tiny("pretrain", "dbm", hidden=[8, {"size": 3, "units": "gaussian"}]), "must be bernoulli"),
        (tiny({"pretrain": {"method": "pcd"}}, "dbm"), "doubled inputs"),
        (tiny("pretrain", hidden=[10**5, 10**5]), "the limit is 536,870,912"),
        (tiny("pretrain", {"evaluate": {"method": "exact"}}, hidden=[90]), "stages.1.*limit"),
        (tiny("pretrain", {"sample": {"n": 10**9}}), "stages.1.*limit"),
        (tiny({"pretrain": {"chains": 10**9}}), "limit"),
        (tiny({"pretrain": {"layers": [{}, {}, {}]}}), "3 entries"),
        (
            tiny({"pretrain": {"layers": [{}, {"method": "denoising"}]}}),
            "Layer 2: method denoising does not suit",
        ),
        (tiny("pretrain", {"finetune": {"frozen_layers": 9}}), "stages.1.*frozen_layers"),
        (tiny("pretrain", {"updown": {"patience": 2}}, valid_fraction=0), "needs validation rows"),
        (tiny("pretrain", "updown", {"evaluate": {"first_rbm": True}}), "stages.2.*first_rbm"),
        (tiny("pretrain", {"updown": {"discriminative_weight": 1}}, labels=False), "needs label units"),
        (tiny("pretrain", task="regression"), "needs classes"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(config, message, tmp_path):
    with pytest.raises(dbn.DBNError, match=message):
        dbn.train(config, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_starting_from_a_run_that_saw_the_test_rows_warns(tmp_path):
    birds().to_csv(tmp_path / "birds.csv", index=False)
    config = tiny("pretrain", labels=False, train=str(tmp_path / "birds.csv"), test_fraction=0.3)
    run(config).save(tmp_path / "source.safetensors")
    with pytest.warns(dbn.DBNWarning, match="has seen some of this run's test rows"):
        run(config, seed=1, **{"model.start_from": str(tmp_path / "source.safetensors")})


def test_a_setting_that_the_method_ignores_warns():
    with pytest.warns(dbn.DBNWarning, match="pretrain.temperatures had no effect"):
        run(tiny({"pretrain": {"epochs": 1, "temperatures": 5}}))


def test_patience_keeps_a_discriminative_rbms_best_classifier():
    stage = {"pretrain": {"method": "discriminative", "epochs": 25, "patience": 5}}
    config = tiny(stage, {"evaluate": {"likelihood": False}}, hidden=[32], max_rows=None)
    assert run(config).results["evaluate"]["error"] < 0.1


def test_patience_waits_until_the_deviations_are_free(tmp_path):
    np.save(tmp_path / "rows.npy", np.random.default_rng(0).normal(size=(300, 3)))
    stage = {"pretrain": {"method": "cd", "epochs": 60, "patience": 3}}
    config = tiny(stage, hidden=[4], labels=False, train=str(tmp_path / "rows.npy"))
    dbn.train(config, out=tmp_path / "run", quiet=True)
    assert len((tmp_path / "run" / "metrics.jsonl").read_text().splitlines()) > 60 / 4 + 3


@pytest.mark.parametrize(("binarize", "is_binary"), [("none", False), ("sample", True), ("threshold", True)])
def test_samples_are_grey_if_the_training_data_was(binarize, is_binary):
    fitted = run(tiny("pretrain", binarize=binarize))
    assert np.isin(fitted.sample(5, steps=2), [0, 1]).all() == is_binary
    assert np.isin(fitted.sample(5, steps=2, means=False), [0, 1]).all()
