import numpy as np
import pandas as pd
import pytest
import torch

import dbn
from dbn.couplings.sparse import Matrix
from dbn.models.ratings.links import Regression

IMPLICIT = {"user": "who", "item": "film"}


@pytest.mark.parametrize(
    ("users", "items", "max_side", "linked", "side"),
    [(20, 9, 50, 9, 9), (7, 15, 50, 15, 7), (7, 15, 7, 15, 7), (20, 15, 6, 6, 6), (9, 15, 6, 6, 6)],
)
def test_a_score_is_the_ridge_regression_on_the_other_items(users, items, max_side, linked, side):
    random, values = np.random.default_rng(0), np.array([0, 0.3, 1, 1.8], dtype="float32")
    # The last three rows are new users. One training user and one item have no ratings.
    levels = random.integers(1, 4, (users + 3, items)) * (random.random((users + 3, items)) < 0.4)
    levels[2] = levels[:users, 4] = 0
    table, exact = values[levels].astype(float), np.zeros(levels.shape)
    kept = np.argsort(-(levels[:users] > 0).sum(0), kind="stable")[:linked]
    for item in kept:
        others = table[:, kept[kept != item]]
        gram = others[:users].T @ others[:users] + 2.5 * np.eye(linked - 1)
        exact[:, item] = others @ np.linalg.solve(gram, others[:users].T @ table[:users, item])
    full = torch.tensor(levels)
    rows = Matrix.of(*full.nonzero().T, full[full > 0], len(full))
    regression = Regression(rows.take(torch.arange(users)), items, torch.tensor(values), max_side)
    assert regression.gram.shape == (side, side)
    regression.solved(100)
    np.testing.assert_allclose(regression.solved(2.5)(rows)[levels == 0], exact[levels == 0], atol=1e-5)


@pytest.fixture(scope="module")
def pairs():
    """Each user takes four films with their sequels. That is more structure than a few hidden units hold."""
    first = np.random.default_rng(0).random((300, 60)).argsort(1)[:, :4]
    films = np.hstack([2 * first, 2 * first + 1])
    return pd.DataFrame({"who": np.arange(300).repeat(8), "film": films.ravel()})


def test_links_find_what_the_hidden_units_miss_and_survive_a_reload(pairs, config_for, tmp_path):
    config = config_for(pairs, columns=IMPLICIT, test_fraction=0.1)
    fitted = dbn.train(config, overrides={"model.hidden": 2}, quiet=True)
    fitted.save(tmp_path / "model.safetensors")
    loaded = dbn.load(tmp_path / "model.safetensors")
    assert loaded.evaluate() == fitted.results["evaluate"]
    assert loaded.evaluate()["ndcg@10"] > 0.7
    assert set(loaded.recommend(ratings=[10, 31], n=2)["item"]) == {"11", "30"}
    loaded.system.links = None
    assert loaded.evaluate()["ndcg@10"] < 0.2


def test_validation_ratings_move_the_penalty_and_test_ratings_do_not(pairs, config_for):
    def links(**data):
        return dbn.train(config_for(pairs, columns=IMPLICIT, **data), quiet=True).system.links

    # A sequel is a sure thing, so these links need little shrinking.
    assert links(valid_fraction=0.1).penalty < (0.9 * len(pairs)) ** 0.5 / 2
    default = links(valid_fraction=0, test_fraction=0.1)
    assert (default.share, default.penalty) == (0.5, pytest.approx((0.9 * len(pairs)) ** 0.5))


@pytest.mark.filterwarnings("ignore::dbn.DBNWarning")
@pytest.mark.parametrize("has_ratings", [False, True])
def test_six_users_and_six_films_in_two_genres(has_ratings):
    films = ["space 0", "space 1", "space 2", "love 0", "love 1", "love 2"]
    # Each user lacks one film of their own genre, and with ratings also dislikes one of the other.
    rows = [(u, films[f], 5) for u in range(6) for f in range(6) if f != u and f // 3 == u // 3]
    rows += [(u, films[(u + 3) % 6], 1) for u in range(6) if has_ratings]
    columns = IMPLICIT | ({"rating": "stars"} if has_ratings else {})
    data = {"train": pd.DataFrame(rows, columns=["who", "film", "stars"]), "ratings": columns}
    fitted = dbn.train({"data": data | {"valid_fraction": 0}, "model": {"hidden": 2}}, quiet=True)
    assert [fitted.recommend(user, 1)["item"][0] for user in range(6)] == films
    liked = {"love 0": 5} if has_ratings else ["love 0"]
    assert set(fitted.recommend(ratings=liked, n=2)["item"]) == {"love 1", "love 2"}
