import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from runs import break_off

import dbn
from dbn import DBNError, DBNWarning
from dbn.data.ratings import load_ratings
from dbn.models.ratings.links import blended
from dbn.models.ratings.ranking import Ranker


def parameters(fitted):
    return torch.cat(
        [p.flatten() for m in (fitted.system.rbm, fitted.system.choices) for p in m.parameters()]
    )


def parities(items):
    return [int(item[1:]) % 2 for item in items]


@pytest.mark.parametrize("by", ["item", "user"])
def test_it_beats_both_baselines(by, table, config_for):
    config = config_for(table, epochs=30, test_fraction=0.15)
    results = dbn.train(config, overrides={"model.by": by}, quiet=True).results["evaluate"]
    assert results["rmse"] < 0.6 * results["bias_rmse"]
    assert results["ndcg@10"] > 1.3 * results["popularity_ndcg@10"]


@pytest.mark.parametrize("by", ["item", "user"])
def test_a_new_user_is_scored_like_a_known_one_with_the_same_ratings(by, table, config_for):
    config = config_for(table, epochs=20)
    system = dbn.train(config, overrides={"model.by": by}, quiet=True).system
    ranker, user = Ranker(system), torch.tensor([3])
    taken = system.history.take(user)
    known, new = ranker.known(user), ranker.new(taken)
    shared = blended(system.choices(taken), ranker.linked_scores(taken), system.links.share)
    assert torch.corrcoef(torch.cat([known - shared, new - shared]))[0, 1] > 0.95
    # By item, the new user's weights are only an approximation.
    assert by == "item" or torch.allclose(known, new, atol=1e-5)


def test_a_loaded_run_repeats_its_figures(fitted, run):
    assert fitted.evaluate() == fitted.results["evaluate"]
    assert fitted.evaluate(split="valid", k=3, max_users=7)["ranked_users"] == 7
    page = (run / "report.html").read_text(encoding="utf-8")
    assert f"{fitted.results['evaluate']['ndcg@10']:.3f}" in page
    assert "data:image/png" in page
    assert json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])["split"] == "test"


def test_a_known_user_gets_every_unseen_item_once(fitted, table):
    best = fitted.recommend("007", 1000)
    assert sorted(best["item"]) == sorted(set(table["film"]) - set(table["film"][table["who"] == "007"]))
    assert best["score"].is_monotonic_decreasing
    assert best["score"].sum() == pytest.approx(1)
    assert parities(best["item"][:4]) == [1] * 4


def test_a_new_user_is_led_by_the_ratings_and_not_only_the_items(fitted):
    for liked in (0, 1):
        ratings = {f"f{film}": 5 if film % 2 == liked else 1 for film in range(6)}
        best = fitted.recommend(ratings=ratings, n=5)["item"]
        assert parities(best) == [liked] * 5
        assert not set(best) & set(ratings)


def test_held_out_ratings_never_reach_the_model(table, config_for):
    config = config_for(table, test_fraction=0.2, valid_fraction=0.2)
    first = dbn.train(config, quiet=True)
    splits, _ = load_ratings(first.data_settings, 0)
    held_out = table.index.difference(splits["train"].index)
    assert len(first.system.history.columns) == len(table) - len(held_out) < 0.61 * len(table)
    changed = table.copy()
    changed.loc[held_out, "stars"] = 6 - changed.loc[held_out, "stars"]
    second = dbn.train(config_for(changed, test_fraction=0.2, valid_fraction=0.2), quiet=True)
    assert torch.equal(parameters(first), parameters(second))
    assert np.array_equal(first.predict(table), second.predict(changed))
    assert first.results != second.results


def test_evaluation_scores_what_predict_says_without_the_ratings(fitted, table):
    held_out = table.loc[load_ratings(fitted.data_settings, 0)[0]["test"].index]
    errors = fitted.predict(held_out[["who", "film"]]) - held_out["stars"]
    assert fitted.evaluate(held_out)["rmse"] == pytest.approx(np.sqrt((errors**2).mean()))


def test_pairs_in_two_tables_are_not_trained_on_or_not_scored(table, config_for):
    with pytest.warns(DBNWarning, match=r"data.test \(100\) are left out of data.train"):
        fitted = dbn.train(config_for(table, test=table[:100], valid_fraction=0), quiet=True)
    assert len(fitted.system.history.columns) == len(table) - 100
    with pytest.warns(DBNWarning, match="trained on"):
        assert fitted.evaluate(table)["rows"] == 100
    with pytest.raises(DBNError, match="every one of these pairs"):
        fitted.evaluate(table[100:])


@pytest.mark.parametrize("updates", [15, 45])
def test_a_resumed_run_ends_where_an_unbroken_one_does(updates, table, config_for, tmp_path):
    config = config_for(table, epochs=3)
    break_off(config, tmp_path, updates)
    with pytest.raises(DBNError, match=r"model\.by was item"):
        dbn.train(config, out=tmp_path, overrides={"model.by": "user"}, resume=True)
    resumed = dbn.train(tmp_path / "config.yaml", out=tmp_path, resume=True, quiet=True)
    unbroken = dbn.train(config, quiet=True)
    assert torch.equal(parameters(resumed), parameters(unbroken))
    assert resumed.recommend("007").equals(unbroken.recommend("007"))


def test_implicit_feedback(table, config_for):
    taken = table[table["stars"] > 3].drop(columns="stars")
    config = config_for(taken, columns={"user": "who", "item": "film"}, epochs=30, test_fraction=0.15)
    fitted = dbn.train(config, quiet=True)
    results = fitted.results["evaluate"]
    assert "rmse" not in results
    assert results["ndcg@10"] > 1.3 * results["popularity_ndcg@10"]
    assert parities(fitted.recommend(ratings=["f1", "f3", "f5"], n=4)["item"]) == [1] * 4
    with pytest.raises(DBNError, match="without ratings"):
        fitted.predict(taken)


def test_unknown_users_and_items(fitted):
    with pytest.warns(DBNWarning, match="3 of 3"):
        ratings = fitted.predict(pd.DataFrame({"who": [7, "007", "x"], "film": ["f1", "new", "new"]}))
    assert np.isfinite(ratings).all()
    assert ratings[2] == pytest.approx(fitted.system.scale.mean)
    with pytest.raises(DBNError, match="no user '7'"):
        fitted.recommend(7)
    with pytest.warns(DBNWarning, match="'new'"):
        assert fitted.recommend(ratings={"f1": 5, "new": 1}).equals(fitted.recommend(ratings={"f1": 5}))
    for ratings, message in [
        ({"new": 5}, "none of the items"),
        ({"f1": 6}, "off the scale"),
        ({}, "no ratings"),
    ]:
        with pytest.raises(DBNError, match=message):
            fitted.recommend(ratings=ratings)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model.hiden": 3}, "Did you mean hidden"),
        ({"model.hidden": [8, 8]}, "one hidden layer"),
        ({"data.ratings.item": "flim"}, "Did you mean 'film'"),
        ({"data.ratings.item": "who"}, "different columns"),
        ({"data.ratings.scale": [1, 4]}, "holds 5, which is off the scale"),
        ({"data.encoding": "nope"}, "text encoding"),
        ({"data.test_fraction": 0.99}, "no rows to train on"),
        ({"stages": ["evaluate"]}, "put pretrain before it"),
        ({"stages": ["pretrain", "sample"]}, "pretrain, evaluate"),
        ({"evaluate.split": "test"}, "no test rows"),
        ({"pretrain.patience": 2, "data.valid_fraction": 0}, "needs validation"),
    ],
)
def test_bad_settings_are_named(overrides, message, table, config_for):
    with pytest.raises(DBNError, match=message):
        dbn.train(config_for(table), overrides=overrides, quiet=True)


def test_a_model_file_of_format_1_predicts_as_it_did():
    fitted = dbn.load(Path(__file__).with_name("format-1.safetensors"))
    pairs = pd.DataFrame({"who": ["000", "000", "007"], "film": ["f0", "f1", "f1"]})
    assert fitted.predict(pairs) == pytest.approx([3.02542, 1.67288, 4.09044], abs=1e-4)
    assert fitted.recommend("007", 3)["item"].tolist() == ["f3", "f11", "f2"]
