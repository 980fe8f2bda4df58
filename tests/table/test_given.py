"""`sample(given=...)`: the other columns follow the held ones, and what cannot be held is refused."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from runs import birds, fails, quick_table, succeeds

import dbn

pytestmark = pytest.mark.filterwarnings("error::dbn.DBNWarning")
lenient = pytest.mark.filterwarnings("ignore::dbn.DBNWarning")
OLD = Path(__file__).parents[1] / "storage" / "format-1"
BIRDS = birds(300).assign(
    site="A",
    id=[f"B{k}" for k in range(300)],
    nest=[f"n{k % 12 if k > 9 else 20 + k}" for k in range(300)],
    big=lambda rows: rows.mass > 4000,
    year=lambda rows: 2007 + rows.big,
)


def trained(rows, **settings):
    return dbn.train(quick_table(rows, valid_fraction=0, **settings), quiet=True)


@pytest.fixture(scope="module")
def fitted():
    return trained(BIRDS, target="species")


@pytest.mark.parametrize(
    "given",
    [{"species": "gull"}, {"island": "north"}, {"wing": 24.3}, {"big": True}, {"year": 2008}, {"mass": 5001}],
    ids=str,
)
def test_the_other_columns_follow(fitted, given):
    rows = fitted.sample(300, given=given, seed=0)
    assert all((rows[name] == value).all() for name, value in given.items())
    assert (rows.mass > 4000).mean() > 0.95 and (rows.island == "north").mean() > 0.95
    assert 0.3 < (rows.ringed == "yes").mean() < 0.7


def test_a_label_is_a_held_target_that_adds_no_column(fitted):
    rows = fitted.sample(50, given={"species": "tern"}, seed=0)
    assert fitted.sample(50, label="tern", seed=0).equals(rows.drop(columns="species"))
    assert fitted.sample(50, given=pd.Series({"species": "tern"}), seed=0).equals(rows)
    model = dbn.DBNClassifier(4, pretrain_epochs=3, finetune_epochs=30).fit(
        BIRDS[["mass", "wing"]], BIRDS.big
    )
    assert model.sample(50, label=True, seed=0).mass.median() > 4700


def test_text_from_the_command_line_is_read_as_each_column_reads_it(fitted, tmp_path):
    fitted.save(model := tmp_path / "model.safetensors")
    given = {"site": "A", "nest": "n23", "big": False, "year": 2007, "mass": 3100, "species": "tern"}
    words = [word for name, value in given.items() for word in ("--given", f"{name}={value}".lower())]
    succeeds("sample", model, "-n", 40, "--seed", 0, "--out", out := tmp_path / "rows.csv", *words)
    rows = pd.read_csv(out)
    assert rows[list(given)].drop_duplicates().to_dict("records") == [given] and rows.wing.median() < 19
    assert "COLUMN=VALUE" in fails("sample", model, "--out", out, "--given", "island")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"iland": "north"}, "Did you mean 'island'.*target is 'species'"),
        ({"island": "east"}, "never 'east'"),
        ({"island": ["north"]}, "one value"),
        ({"island": "north", "Island": "west"}, "twice"),
        ({"species": "owl"}, "no label 'owl'"),
        ({"site": "B"}, "never 'B'"),
        ({"id": "B1"}, "knows nothing"),
        ({"year": 2009}, "never 2009"),
        ({"mass": np.nan}, "one value"),
        ({"mass": np.inf}, "holds numbers"),
        ({"mass": 10**400}, "holds numbers"),
        ({"mass": "heavy"}, "holds numbers"),
        ({"mass": -1}, "never negative"),
        ({"mass": 4e6}, "Check its units"),
        ("island=north", "should be a dict"),
    ],
    ids=lambda value: str(value)[:25],
)
def test_what_cannot_be_held_is_refused(fitted, given, message):
    with pytest.raises(dbn.DBNError, match=message):
        fitted.sample(2, given=given)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"wing": 60}, "deviations"),
        ({"mass": 3000.5}, "whole number"),
        ({"species": "tern", "mass": 5200}, "hardly ever"),
    ],
    ids=str,
)
def test_what_is_doubtful_gets_a_warning(fitted, given, message):
    with pytest.warns(dbn.DBNWarning, match=message):
        fitted.sample(2, given=given)


def test_options_that_clash_are_refused(fitted):
    with pytest.raises(dbn.DBNError, match="twice"):
        fitted.sample(2, label="gull", given={"species": "tern"})
    with pytest.raises(dbn.DBNError, match="unless you give `method`"):
        fitted.sample(2, label="gull", method="pcd")
    with pytest.raises(dbn.DBNError, match="Leave one out"):
        fitted.sample(2, given={"big": True}, means=True)


def test_a_held_quantity_gives_the_conditional_gaussian():
    rows = np.random.default_rng(0).multivariate_normal([0, 0, 0], 0.2 * np.eye(3) + 0.8, 450)
    fitted = trained(pd.DataFrame(rows, columns=list("abc")), target=["b", "c"])
    for drawn in (
        fitted.sample(2000, given={"c": 1}, seed=0).a,
        trained(rows).sample(2000, given={2: 1}, seed=0)[:, 0],
    ):
        assert (drawn.mean(), drawn.std()) == pytest.approx((0.8, 0.6), abs=0.08)


@lenient
def test_the_stack_holds_bits_and_pixels():
    images = np.random.default_rng(0).integers(0, 2, (200, 1, 1)).repeat(2, 1).repeat(3, 2)
    fitted = trained(images, epochs=150)
    assert fitted.table is None
    for bit in 0, 1:
        drawn = fitted.sample(100, given={4: bit}, steps=30, seed=0)
        assert (drawn[:, 1, 1] == bit).all() and (drawn == bit).mean() > 0.8
    with pytest.raises(dbn.DBNError, match=r"'x4' lies in 0\.\.1"):
        fitted.sample(2, given={4: 1.2})


def test_a_model_of_format_1_holds_columns_or_its_label():
    old, options = dbn.load(OLD / "dbn.safetensors"), {"steps": 3, "seed": 0}
    assert (old.sample(3, given={"wing": 20.1}, **options).wing == 20.1).all()
    rows = old.sample(3, given={"species": "gull"}, **options)
    assert rows.drop(columns="species").equals(old.sample(3, label="gull", **options))
    with pytest.raises(dbn.DBNError, match="Leave one out"):
        old.sample(3, given={"species": "gull", "wing": 20.1})
