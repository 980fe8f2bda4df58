"""Each format, and the layouts and marks that text tables come with."""

import gzip
import time
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy.io import savemat

from dbn import DBNError, DBNWarning
from dbn.data import DataSettings, fit_encoder, fit_target, load_splits, read_dataset, read_table, readers
from dbn.data.roles import for_new_rows

pytestmark = pytest.mark.filterwarnings("error::dbn.DBNWarning")
INPUTS, CLASSES = np.arange(24.0).reshape(6, 4) / 2, np.arange(6) % 3
ONE_HOT = np.eye(3, dtype=np.uint8)[CLASSES]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(text, name="table.data"):
    Path(name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    return name


def read(text, name="table.data", **keys):
    return read_table(saved(text, name), DataSettings(**keys)).to_dict("list")


def load(train, **keys):
    return load_splits(DataSettings(train=train, **keys), seed=0)


@pytest.mark.parametrize("name", ["t.csv", "t.test.gz", "t"])
@pytest.mark.parametrize(
    "text",
    [
        "3 190 305\n4 120 0.5\n",
        "3 190 305  \r\n4 120 0.5  \r\n",
        "   3   190   305\n   4   120   0.5\n",
        "3   190\t305\n4   120\t0.5\n",
        "3\t190\t\t305\n4\t120\t0.5\n",
        "3,0 190 305\n4,0 120 0,5\n",
        "3::190::305\n4::120::0.5\n",
        "```\n3, 190, 305\n4, 120, 0.5\n```\n",
    ],
)
def test_separators_are_found_under_any_suffix(text, name):
    assert read(text, name) == {"x0": [3, 4], "x1": [190, 120], "x2": [305, 0.5]}


def test_spaces_that_part_nothing():
    assert read("New York,1 200\nSan Jose,3 400\n", header=False)["x1"] == [1200, 3400]
    assert read('a<>b\n"x<>y"<>1\n', separator="<>") == {"a": ["x<>y"], "b": [1]}
    with pytest.raises(DBNError, match="one number or several"):
        read("people\n3 190 305\n4 120 500\n")
    labels = saved("class 1\nclass 2\n" * 3, "y.txt")
    assert load({"inputs": INPUTS, "labels": labels}).train.targets["label"][1] == "class 2"


def test_numbers_of_accountants():
    assert read("a,b\n(1.5),(a)\n2-,2-\n３,x\n") == {"a": [-1.5, -2, 3], "b": ["(a)", "2-", "x"]}


def test_an_odd_first_line_is_named():
    with pytest.warns(DBNWarning, match="taken for a title"):
        assert len(read("|made by a tool\n" + "25, Private, <=50K.\n" * 3)["x0"]) == 3
    with pytest.warns(DBNWarning, match="read as names"):
        read("#DIV/0!,2,3\n4,5,6\n7,8,9\n")


@pytest.mark.parametrize("closing", ['4,pipe 5",b', '4,"pipe,b', '4,pipe,b"'])
def test_a_stray_quote_never_swallows_rows(closing):
    with pytest.raises(DBNError, match="line 3, opens a quote"):
        read(f'n,part,kind\n1,nut,a\n2,"bolt,b\n3,nail,a\n{closing}\n5,pin,a\n')


def test_a_quoted_text_may_have_lines():
    assert read('n,place\n1,"Main St\nBonn, Germany"\n2,here\n')["n"] == [1, 2]


def test_a_long_cell_is_read_or_refused_at_once():
    start = time.perf_counter()
    assert len(read(f"a,b\n{'1' * 100_000}x,1\n2,2\n")["a"]) == 2
    with pytest.raises(DBNError, match=r"line 2.*131,072"):
        read(f"a,b\n{'1' * 200_000},1\n")
    with pytest.raises(DBNError, match=r"row 2.*131,072"):
        fit_encoder(pd.DataFrame({"a": ["x", "1" * 200_000]}))
    assert time.perf_counter() - start < 10


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx"])
@pytest.mark.parametrize("label", ["Gesamt", ""])
def test_totals_are_known_by_their_sums(name, label):
    table = pd.DataFrame({"shop": list("abcde"), "year": 2024, "sales": [3.5, 4, 1, 7, 2], "staff": 3})
    table.loc[5] = [label, 2024, 17.5, 15]
    (table.to_csv if name == "t.csv" else table.to_excel)(name, index=False)
    with pytest.raises(DBNError, match="line 7, is a summary row"):
        read_table(name)


def test_repeated_names_are_numbered_unless_one_is_the_target():
    with pytest.warns(DBNWarning, match="more than one column named 'a'"):
        assert list(read("a,a.1, a,y\n1,2,3,4\n")) == ["a", "a.1", "a.2", "y"]
    with pytest.raises(DBNError, match="Rename"):
        read("a,y,y\n1,2,2\n", target="y")


def test_gaps_replace_the_usual_list():
    path = saved("region,rate\nNA,Infinity\nEU,-999.0\n?,2.5\nNA,\nEU,1\n")
    with pytest.raises(DBNError, match=r"infinite.*data\.gaps"):
        fit_encoder(read_table(path))
    table = load(path, gaps=["Infinity", -999]).train.inputs
    assert table.isna().sum().to_dict() == {"region": 0, "rate": 3} and table["rate"].sum() == 3.5
    with pytest.raises(DBNError, match="row 2, holds 'NA' among numbers"):
        load(saved("a,b\n1.5,1\nNA,2\n"), gaps=[""])


@pytest.mark.parametrize(
    ("cells", "mark"),
    [(["a", "b", "Unknown"], "Unknown"), ([5, 3000, -999], "-999"), ([1, 70, 9999], "9999")],
)
def test_a_likely_placeholder_is_named(cells, mark):
    with pytest.warns(DBNWarning, match=rf"'{mark}' in 'c'.*data\.gaps"):
        load(pd.DataFrame({"c": cells, "fine": [10, 80, 99]}))
    assert load(pd.DataFrame({"c": cells}), gaps=[mark]).train.inputs["c"].isna().sum() == 1


def test_a_blank_row_among_new_rows_is_named():
    path = saved("a,b\n1,2\n,\n3,4\n\n")
    assert len(load(path).train) == 2
    with pytest.warns(DBNWarning, match=r"blank rows.*line 3\."):
        read_dataset(path, DataSettings())


def test_files_whose_lines_are_features():
    path = saved("gene\tS1\tS2\tS3\nG1\t1.5\t2\t3\nG2\t4\t5\t6\nkind\ta\tb\ta\n", "t.tsv")
    rows = load(path, transpose=True, target="kind").train
    assert rows.inputs.to_dict("list") == {"G1": [1.5, 2, 3], "G2": [4, 5, 6]}
    savemat("t.mat", {"X": INPUTS.T, "y": ONE_HOT.T})
    rows = load("t.mat", transpose=True).train
    assert np.array_equal(rows.inputs, INPUTS) and rows.targets["label"].tolist() == list(CLASSES)


def test_the_first_visible_sheet_is_read():
    book = openpyxl.Workbook()
    for name in ("Old", "Results", "More"):
        sheet = book.create_sheet(name)
        sheet.append([name]), sheet.append([1])
    book["Old"].sheet_state = "hidden"
    book.save("t.xlsx")
    with pytest.warns(DBNWarning, match=r"'More', 'Old' instead, set data\.sheet"):
        assert list(read_table("t.xlsx")) == ["Results"]
    assert list(read_table("t.xlsx", DataSettings(sheet="More"))) == ["More"]
    with pytest.raises(DBNError, match="no sheet 'Less'"):
        read_table("t.xlsx", DataSettings(sheet="Less"))
    with pytest.warns(DBNWarning, match="'Old' instead"):
        table = read_table(Path(__file__).with_name("hidden-first-sheet.xls"))
    assert table.to_dict("list") == {"city": ["Köln", "Bonn"], "mass": [1.5, 2]}


def test_one_hot_labels_are_classes_wherever_they_come_from():
    arrays = {"train_x": INPUTS, "train_y": ONE_HOT, "test_x": INPUTS[:2], "test_y": ONE_HOT[:2]}
    savemat("t.mat", arrays), np.savez("t.npz", **arrays), np.savetxt("y.txt", ONE_HOT)
    savemat("vector.mat", {"X": INPUTS, "y": CLASSES.astype(float)})
    for source in ("t.mat", "t.npz", "vector.mat", {"inputs": INPUTS, "labels": "y.txt"}):
        assert list(map(str, load(source).train.targets["label"])) == list(map(str, CLASSES))
    assert len(load("t.mat").test) == 2 and load("t.npz", task="regression").train.targets.shape == (6, 3)
    frame = pd.get_dummies(pd.Series(list("uvwuvw"))).assign(size=range(6))
    settings = DataSettings(train=frame, target=[0, 1, 2])
    target = fit_target(load_splits(settings, seed=0).train.targets)
    new = read_dataset(frame.iloc[:, ::-1], for_new_rows(settings, target))
    assert new.targets["label"].tolist() == list("uvwuvw")


@pytest.mark.parametrize(
    "text",
    [
        "% note\n@RELATION r\n@attribute 'the mass' real\n@attribute day date \"yyyy\"\n"
        "@attribute city {Köln,'New York'}\n@data\n1.5, ?, Köln\n{0 2,1 ?,2 'New York'}\n",
        '{"the mass": 1.5, "city": "Köln", "day": null}\r\n\r\n{"city": "New York", "the mass": "2"}\r\n',
        '[\n{"the mass": 1.5, "city": "Köln", "day": null},\n{"city": "New York", "the mass": 2}]',
    ],
)
def test_arff_and_json(text):
    table = read("\ufeff" + text, "t.txt.gz")
    assert (table["the mass"], table["city"]) == ([1.5, 2], ["Köln", "New York"])
    assert pd.isna(table["day"]).all()
    with pytest.raises(DBNError, match="line"):
        read(text[:-9])


@pytest.mark.parametrize("first", [0, 1])
def test_libsvm_files_line_up_with_the_training_file(first):
    train = saved(f"+1 {first}:0.5 {first + 2}:1\n-1 {first + 1}:2\n", "a1a")
    splits = load(train, test=saved(f"-1 {first + 1}:3\n", "a1a.t"))
    assert splits.train.inputs.toarray().tolist() == [[0.5, 0, 1], [0, 2, 0]]
    assert splits.test.inputs.toarray().tolist() == [[0, 3, 0]]
    assert splits.train.targets["label"].tolist() == [1, -1]


def test_a_new_format_is_one_new_file(tmp_path, monkeypatch):
    saved('SUFFIXES = (".ones",)\ndef read(path, settings):\n    return [[1, 1]] * 3\n', "ones.py")
    monkeypatch.setattr(readers, "__path__", [*readers.__path__, str(tmp_path)])
    monkeypatch.setattr(readers, "formats", readers.formats.__wrapped__)
    assert load(saved("", "t.ones")).train.inputs.shape == (3, 2)
