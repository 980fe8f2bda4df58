import json
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

from dbn.cli import main


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch, table):
    monkeypatch.chdir(tmp_path)
    table.to_csv("ratings.csv", index=False)


def call(line, run="", exit_code=0):
    result = CliRunner().invoke(main, [word.replace("RUN", str(run)) for word in line.split()])
    assert result.exit_code == exit_code, result.output
    return result.output


@pytest.mark.parametrize(("rating", "rated"), [("--rating stars", "f1=5"), ("", "f1")])
def test_from_a_file_to_a_list(rating, rated):
    assert "80 users and 40 items" in call(f"init ratings.csv --user who --item film {rating} --out a/c.yaml")
    call("train a/c.yaml pretrain.epochs=1 model.hidden=[4] evaluate.k=5 --out run --quiet")
    assert {"ndcg@5", "popularity_ndcg@5"} <= set(json.loads(call("evaluate run --json")))
    assert len(call(f"recommend run --rated {rated} -n 3").splitlines()) == 3


def test_the_commands_agree_with_the_methods(run, fitted, table):
    assert call("recommend RUN --user 007 -n 4", run).split() == list(fitted.recommend("007", 4)["item"])
    Path("mine.csv").write_text("film,stars\nf1,5\nf2,1.5\n")
    call("recommend RUN --ratings mine.csv --out best.csv", run)
    listed = call("recommend RUN --rated f1=5 --rated f2=1.5", run).split()
    assert listed == list(pd.read_csv("best.csv")["item"])
    call("predict RUN ratings.csv --out predicted.csv", run)
    predicted = pd.read_csv("predicted.csv", dtype={"who": str})
    assert predicted[["who", "film"]].equals(table[["who", "film"]])
    assert predicted["stars"].to_numpy() == pytest.approx(fitted.predict(table))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        *(
            (f"{name} RUN ratings.csv --out x.csv", "ratings run")
            for name in ("transform", "score", "impute")
        ),
        ("sample RUN --out x.png", "ratings run"),
        ("train digits model.start_from=RUN --out new", "ratings run"),
        ("train digits --out RUN --resume", "ratings run"),
        ("recommend RUN", "Give one of"),
        ("recommend RUN --user nobody", "no user 'nobody'"),
        ("recommend RUN --rated f1", "ITEM=RATING"),
        ("recommend RUN --rated f1=good", "'good'"),
        ("init ratings.csv --user who --out c.yaml", "--user and --item"),
    ],
)
def test_a_mistake_gets_a_message(line, message, run):
    assert message in call(line, run, exit_code=1)
