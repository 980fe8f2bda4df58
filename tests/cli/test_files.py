"""What the commands copy, what they refuse to replace, and what `init` writes."""

import os
import sys
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner
from runs import fails, succeeds

from dbn.cli import main
from dbn.pipeline.config.yaml_text import read_yaml

IDS = ["0072", "+3101", *map(str, range(100, 128))]
TABLE = "id,price,size,kind\n" + "".join(
    f"{name},{'NA' if row == 3 else f'{50 + row % 7}.10'},{row * 7 % 11}e0,{'ab'[row % 2]}\n"
    for row, name in enumerate(IDS)
)


def trained(folder, *options):
    (folder / "data").mkdir()
    (folder / "data" / "train.csv").write_text(TABLE)
    (folder / "new.csv").write_text(TABLE)
    succeeds("init", folder / "data", *options, "data.columns.id=ignore", "--out", folder / "c.yaml")
    stages = "stages=[pretrain: {epochs: 1}, finetune: {epochs: 1}]"
    succeeds("train", folder / "c.yaml", stages, "--out", folder / "run")
    return folder


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("prices"), "--target", "kind")


def answer(command, home, *options):
    succeeds(command, home / "run", home / "new.csv", *options, "--device", "cpu", "--out", home / "out.csv")
    return pd.read_csv(home / "out.csv", dtype=str)


@pytest.mark.parametrize("command", ["predict", "transform", "score"])
def test_kept_columns_come_back_as_typed(command, home):
    table = answer(command, home, "--keep", "id", "--keep", "kind")
    assert table["id"].tolist() == IDS and table.iloc[:, 1].tolist() == ["a", "b"] * 15
    assert table.columns.is_unique
    assert "(--keep)" in fails(
        command, home / "run", home / "new.csv", "--keep", "di", "--out", home / "o.csv"
    )


def test_impute_changes_only_the_gap(home):
    filled, given = answer("impute", home), pd.read_csv(home / "new.csv", dtype=str)
    assert filled.mask(given.isna()).equals(given) and 45 < float(filled["price"][3]) < 60


def test_windows_keep_their_last_row(tmp_path):
    trained(tmp_path, "--target", "size", "--window", 3, "--stride", 2)
    assert answer("predict", tmp_path, "--keep", "id")["id"].tolist() == IDS[3::2]
    assert answer("impute", tmp_path)["price[t]"].iloc[-1] == "51.10"


def test_ratings_keep_columns_too(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = [
        f"{user}::{item}::{1 + user * item % 5}::0{user}{item}\n" for user in range(9) for item in range(9)
    ]
    Path("r.dat").write_text("".join(lines))
    succeeds("init", "r.dat", "--user", "x0", "--item", "x1", "--rating", "x2", "--out", "c.yaml")
    succeeds("train", "c.yaml", "pretrain.epochs=1", "--out", "run")
    succeeds("predict", "run", "r.dat", "--keep", "x3", "--keep", "x0", "--out", "out.csv")
    assert Path("out.csv").read_text().startswith("x3,x0,x1,x2\n000,0,0,")
    assert "itself" in fails("recommend", "run", "--user", 1, "--out", "r.dat")


@pytest.mark.parametrize("name", ["new.csv", "data/train.csv", "run/model.safetensors", "run/config.yaml"])
def test_no_answer_replaces_an_input(name, home, tmp_path):
    before = (home / name).read_bytes()
    (tmp_path / "link.csv").symlink_to(home / name)
    for out in (home / name, tmp_path / "link.csv"):
        assert "itself" in fails("predict", home / "run", home / "new.csv", "--out", out)
    assert (home / name).read_bytes() == before


def test_init_never_replaces_its_data(home):
    for data in ("data", "data/train.csv"):
        assert "itself" in fails("init", home / data, "--out", home / "data/train.csv", "--overwrite")
    assert (home / "data/train.csv").read_text() == TABLE


def test_a_disk_error_names_its_path(home):
    out = home / "new.csv" / "out.csv"
    assert str(out) in fails("score", home / "run", home / "new.csv", "--out", out)


def test_init_takes_reading_options_and_says_what_it_chose(tmp_path):
    (tmp_path / "t.txt").write_text("1,5~2~né\n2,5~1~b\n-~3~b\n", encoding="cp1252")
    options = "--no-header --encoding cp1252 --separator ~ --decimal , --gaps - --weight 1 --target -1"
    said = succeeds("init", tmp_path / "t.txt", *options.split(), "--out", tmp_path / "c.yaml").output
    assert "Target: 'x2'. Task: classification, with 2 classes" in said
    keys = {
        "header": False,
        "encoding": "cp1252",
        "separator": "~",
        "decimal": ",",
        "gaps": ["-"],
        "weight": 1,
    }
    assert keys.items() <= read_yaml(tmp_path / "c.yaml")["data"].items()


def test_as_on_windows(tmp_path, monkeypatch):
    def on_another_drive(*_):
        raise ValueError("path is on mount 'D:', start on mount 'C:'")

    monkeypatch.chdir(tmp_path)
    Path("t.csv").write_text(TABLE.replace("kind", "вид"), encoding="utf-8")
    monkeypatch.setattr(os.path, "relpath", on_another_drive)
    monkeypatch.setattr("dbn.cli.group.sys", type("Windows", (), {"platform": "win32", "stdout": None}))
    assert 'dbn train "my c.yaml"' in succeeds("init", "t.csv", "--out", "my c.yaml").output
    assert read_yaml(Path("my c.yaml"))["data"]["train"] == Path("t.csv").resolve().as_posix()
    monkeypatch.setattr("dbn.cli.group.sys", sys)
    assert CliRunner(charset="cp1252").invoke(main, ["init", "t.csv", "--out", "c.yaml"]).exit_code == 0


def test_a_way_through_a_new_folder_replaces_no_input(home):
    out = home / "absent" / ".." / "new.csv"
    assert "itself" in fails("init", home / "new.csv", "--out", out, "--overwrite")
    assert "itself" in fails("predict", home / "run", home / "new.csv", "--out", out)
    assert (home / "new.csv").read_text() == TABLE


@pytest.mark.parametrize(("price", "back"), [("1,250.50", "1,250.50"), ("1.250,50", "1250.50")])
def test_impute_keeps_cells_as_typed_but_for_decimal_commas(price, back, home, tmp_path):
    given = pd.DataFrame({"id": ["1,200", "7"], "price": [price, None], "size": ["3", "4"]})
    given.to_csv(tmp_path / "in.csv", index=False)
    succeeds("impute", home / "run", tmp_path / "in.csv", "--out", tmp_path / "out.csv")
    filled = pd.read_csv(tmp_path / "out.csv", dtype=str)
    assert filled.iloc[0].tolist() == ["1,200", back, "3"] and 45 < float(filled["price"][1]) < 60


def test_unlabelled_rows_and_notices_are_always_told(tmp_path):
    rows = "".join(f"{row},{row * 7 % 11},{['NA', 'EU', 'APAC'][row % 3]}\n" for row in range(30))
    (tmp_path / "t.csv").write_text("id,size,region\n" + rows)
    said = succeeds("init", tmp_path / "t.csv", "--target", "region", "--out", tmp_path / "c.yaml").output
    assert "10 rows are unlabelled" in said and "--gaps" in said
    options = ["stages=[pretrain: {epochs: 1}]", "--quiet", "--out", tmp_path / "run"]
    assert "Left out (like an identifier): 'id'" in succeeds("train", tmp_path / "c.yaml", *options).output
