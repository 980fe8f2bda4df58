import numpy as np
import pandas as pd
import pytest

import dbn

COLUMNS = {"user": "who", "item": "film", "rating": "stars"}


@pytest.fixture(scope="session")
def table():
    """Even users like the even films, and odd users the odd ones. Which films they rate is random."""
    random = np.random.default_rng(0)
    user, film = np.nonzero(random.random((80, 40)) < 0.4)
    stars = np.where(user % 2 == film % 2, 4, 1) + random.integers(2, size=len(user))
    return pd.DataFrame({"who": [f"{u:03}" for u in user], "film": [f"f{f}" for f in film], "stars": stars})


@pytest.fixture(scope="session")
def config_for(tmp_path_factory):
    def build(train, *, columns=COLUMNS, epochs=2, **data):
        folder = tmp_path_factory.mktemp("ratings")
        for role, value in {"train": train, **data}.items():
            if isinstance(value, pd.DataFrame):
                data[role] = folder / f"{role}.csv"
                value.to_csv(data[role], index=False)
        return {
            "device": "cpu",
            "data": {"train": train, "ratings": columns} | data,
            "model": {"hidden": 16},
            "stages": [{"pretrain": {"epochs": epochs}}, "evaluate"],
        }

    return build


@pytest.fixture(scope="session")
def run(table, config_for, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    dbn.train(config_for(table, epochs=30, test_fraction=0.15), out=folder, quiet=True)
    return folder


@pytest.fixture(scope="session")
def fitted(run):
    return dbn.load(run)
