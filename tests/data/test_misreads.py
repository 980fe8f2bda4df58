"""Data that could give a wrong figure without a word, and clean data that looks like it."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.io import savemat

import dbn
from dbn import DBNError, DBNWarning
from dbn.data import DataSettings, as_dataset, fit_encoder, load_splits, read_table, windowed

pytestmark = pytest.mark.filterwarnings("error::dbn.DBNWarning")
RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(RANDOM.normal([50, 5, 20], [9, 1, 4], (60, 3)).round(2), columns=list("abc"))
CLASSES = np.arange(60) % 3
MONTHS = pd.Series(pd.date_range("2018-03-01", periods=30, freq="MS"))


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(text, name="t.txt", encoding="utf-8"):
    Path(name).write_text(text, encoding=encoding)
    return name


def read(text, name="t.txt", **keys):
    return read_table(saved(text, name), DataSettings(**keys)).to_dict("list")


def load(train, **keys):
    return load_splits(DataSettings(train=train, valid_fraction=0, **keys), seed=0).train


@pytest.mark.parametrize(
    "rows",
    [
        '2,"Big, Joe,5\n3,nail,6\n4,pipe 12",7',
        '2,"7 Up,5\n3,12",6',
        '2,"7 Up,5\n,12",6',
        '2, "big, 5\n3, small", 6',
    ],
)
def test_stray_quotes_that_pair_up(rows):
    with pytest.raises(DBNError, match="line 3, opens a quote"):
        read(f"a,y,b\n1,nut,4\n{rows}\n9,pin,8\n")


@pytest.mark.parametrize("text", ["Dear sir\napples, pears, figs, and nuts\nBye", "Hi,\nyou", "a, b\nc, d"])
@pytest.mark.parametrize("names", ["abct", "ta", "yt", "atb"])
def test_texts_of_several_lines(text, names):
    table = TABLE[:5].assign(y=list("uvuvu"), t=["ok", text, "ok", text, "ok"])[list(names)]
    assert read(table.to_csv(index=False), "t.csv") == table.to_dict("list")


@pytest.mark.parametrize("blank", ["", '""', ","])
def test_a_blank_step_in_a_series_is_named(blank):
    with pytest.warns(DBNWarning, match="line 4, and windows.*NA"):
        load(saved(f"v\n1\n2\n{blank}\n4\n5\n6\n"), window={"size": 2})
    assert load(saved("v\n1\n2\nNA\n4\n"), window={"size": 2}).inputs["v[t]"].isna().tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    "times",
    [
        {"p": MONTHS.dt.strftime(form)}
        for form in ("%b-%y", "%YM%m", "%G-W%V", "%Y年%m月%d日", "week %V of %G")
    ]
    + [{"p": MONTHS.dt.to_period("Q").dt.strftime(form)} for form in ("%Y Q%q", "Q%q %Y")]
    + [{"Day": np.arange(30) % 10 + 1, "Month": np.arange(30) // 10 + 1, "Year": 2020}],
)
def test_periods_that_run_backwards(times):
    table, window = TABLE[:30].assign(**times), DataSettings(window={"size": 2}).window
    assert len(windowed(as_dataset(table), window)) == 29
    with pytest.raises(DBNError, match="run backwards"):
        windowed(as_dataset(table[::-1]), window)


@pytest.mark.parametrize(
    "rows",
    [
        [[*TABLE.mean().round(2), "Average"]],
        [[*TABLE.sum(), None], [*TABLE.mean().round(), "Mean"]],
        [[TABLE["a"].sum(), *TABLE.mean()[1:].round(2), "All"]],
        [[*TABLE.mean(), None]],
    ],
)
def test_summary_rows_are_named_in_every_form(rows):
    table = pd.DataFrame(TABLE.assign(y="cat").to_numpy().tolist() + rows, columns=list("abcy"))
    table.to_parquet("t.parquet"), table.to_json("t.jsonl", orient="records", lines=True)
    for source in (table, "t.parquet", "t.jsonl"):
        with pytest.warns(DBNWarning, match="row 61 looks like a summary row"):
            load(source, target="y")
    with pytest.raises(DBNError, match="line 62, is a summary row"):
        read(table.to_csv(index=False))


def test_clean_tables_get_no_warning():
    random = np.random.default_rng(1)
    for size in [8, 30, 300, 3000] * 10:
        columns = [random.poisson(3, size), random.lognormal(3, 1.5, size).round(), random.normal(9, 1, size)]
        columns += [random.normal(500, 20, size) * (random.random(size) < 0.5)]
        assert len(load(np.column_stack(columns))) == size
    assert len(load(TABLE.assign(grade=["good"] * 59 + ["average"]))) == 60


@pytest.mark.parametrize("mark", [-999.25, -200, -1, -32768, 65535, 1e20])
def test_a_repeated_far_number_is_named(mark):
    table = TABLE.assign(a=TABLE["a"].mask(TABLE.index % 20 == 3, mark))
    for source, name in ((table, "a"), (table.to_numpy(), "x0")):
        with pytest.warns(DBNWarning, match=f"in '{name}' are read as values") as heard:
            load(source)
        assert float(str(heard[0].message).split("'")[1]) == mark


@pytest.mark.parametrize("word", ["\\N", "(blank)", "Not Stated", "[missing]", "<null>", "NaT"])
def test_estimators_name_placeholders_too(word):
    with pytest.warns(DBNWarning) as heard:
        dbn.DBNTransformer([2], pretrain_epochs=1).fit(TABLE.assign(w=["u", "v", word] * 20))
    assert f"{word!r} in 'w'" in str(heard[0].message)


def test_matlab_words_structs_and_spare_variables():
    words, x = ["cat", "horse", "ox"] * 20, TABLE.to_numpy()
    for variables in (
        {"x": x, "y": np.array(words, object)},
        {"x": x, "y": words},
        {"s": {"x": x, "y": words}},
    ):
        savemat("t.mat", variables)
        rows = load("t.mat")
        assert rows.targets["label"].tolist() == words and np.array_equal(rows.inputs, x)
    savemat("t.mat", {"x": x, "t": CLASSES})
    with pytest.warns(DBNWarning, match="'t' in t.mat is not used"):
        assert load("t.mat").targets is None


def test_json_by_columns_is_refused():
    with pytest.raises(DBNError, match='orient="records"'):
        read(TABLE.to_json(), "t.json")
    assert read('[{"size": {"width": 2}}]', "t.json") == {"size.width": [2]}


@pytest.mark.parametrize("end", ["\t", ","])
def test_a_separator_that_parts_nothing_settles_nothing(end):
    text = f"3 190 305{end}\n4 120 500{end}\n"
    with pytest.raises(DBNError, match="one number or several"):
        read(text)
    assert read(text, separator=" ") == {"x0": [3, 4], "x1": [190, 120], "x2": [305, 500]}
    assert read(text, separator=end) == {"x0": [3190305, 4120500]}


def test_formats_are_known_in_the_encoding_that_is_set():
    rows = load(saved('{"a": 1, "b": 2}\n{"a": 3, "b": 4}\n', encoding="utf-16"), encoding="utf-16")
    assert rows.inputs.to_dict("list") == {"a": [1, 3], "b": [2, 4]}
    rows = load(saved("1 1:2 2:3\n0 2:4\n", encoding="utf-16"), encoding="utf-16")
    assert rows.inputs.toarray().tolist() == [[2, 3], [0, 4]]


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("@relation\tr\n@attribute\ta\treal\n@attribute\tb real\n@data\n1,2\n3,4\n", "t.arff"),
        ("# a b\n1 2\n3 4\n", "t.txt"),
        ("a\tb\n1\t2\n3\t4\n", "t.xls"),
        ("a,b\n1,2\n3,4\n\x1a", "t.csv"),
    ],
)
def test_files_as_other_programs_write_them(text, name):
    assert read(text, name) == {"a": [1, 3], "b": [2, 4]}


def test_a_header_without_a_name_for_the_row_names():
    with pytest.warns(DBNWarning, match="one name short"):
        assert read('"a" "b"\n"1" 1.5 2\n"2" 3.5 4\n') == {"Unnamed: 0": [1, 2], "a": [1.5, 3.5], "b": [2, 4]}


def test_one_hot_columns_in_other_codings():
    marks = pd.get_dummies(pd.Series(list("uvw") * 20))
    for coded in (marks, 2 * marks - 1):
        rows = load(saved(TABLE.join(coded).to_csv(index=False)), target=list("uvw"))
        assert rows.targets["label"].tolist() == list("uvw") * 20
    marks.loc[4] = False
    path = saved(TABLE.join(marks).to_csv(index=False))
    with pytest.warns(DBNWarning, match=r"row 5 marks 0.*data\.task"):
        load(path, target=list("uvw"))
    assert load(path, target=list("uvw"), task="regression").targets.sum().tolist() == [20, 19, 20]


@pytest.mark.parametrize(
    "column",
    [
        737_000 + RANDOM.integers(0, 900, 60),
        2_458_000.5 + RANDOM.integers(0, 900, 60),
        RANDOM.integers(2017, 2020, 60) * 1000 + RANDOM.integers(1, 366, 60),
        RANDOM.integers(10**7, 10**8, 60),
        RANDOM.integers(10**9, 10**10, 60),
    ],
)
def test_day_numbers_and_long_ids_are_named(column):
    (notice,) = fit_encoder(np.column_stack([column, TABLE])).notices
    assert "perhaps no measurement" in notice and "'x0'" in notice


def test_an_unseen_number_among_two_codes():
    warnings.simplefilter("ignore", DBNWarning)
    model = dbn.DBNTransformer([4], pretrain_epochs=5).fit(TABLE.assign(sex=[1, 2] * 30))
    scores = {code: model.score_samples(TABLE.assign(sex=code)) for code in (1, 2, 3, 9, 0)}
    assert all((scores[code] < np.minimum(scores[1], scores[2]) - 4).all() for code in (3, 9, 0))
    assert np.array_equal(model.transform(TABLE.assign(sex=9)), model.transform(TABLE.assign(sex=2)))


@pytest.mark.parametrize("kind", [dbn.DBNClassifier, dbn.DBNRegressor])
def test_scores_skip_unlabelled_rows(kind):
    warnings.simplefilter("ignore", DBNWarning)
    model = kind([4], pretrain_epochs=0, finetune_epochs=3).fit(TABLE, CLASSES)
    hidden, weights = np.arange(60) < 25, np.arange(60.0)
    right = model.score(TABLE[25:], CLASSES[25:], weights[25:])
    for y in (
        np.ma.array(CLASSES, mask=hidden),
        *(np.where(hidden, gap, CLASSES) for gap in (np.nan, None)),
    ):
        assert model.score(TABLE, y, weights) == pytest.approx(right, rel=1e-5)


def test_one_hot_and_mixed_labels():
    warnings.simplefilter("ignore", DBNWarning)
    model = dbn.DBNClassifier([4], pretrain_epochs=0, finetune_epochs=3).fit(TABLE, np.eye(3)[CLASSES])
    assert model.classes_.tolist() == [0, 1, 2]
    assert model.score(TABLE, np.eye(3)[CLASSES]) == (model.predict(TABLE) == CLASSES).mean()
    with pytest.warns(DBNWarning, match="20 rows have the label -1"):
        model.fit(TABLE, np.array([-1, "a", "b"] * 20, dtype=object))


def test_a_likelihood_leaves_masked_cells_out():
    torch.manual_seed(0)
    rbm, rows = dbn.RBM(3, 2), np.ma.array([[1, 0, 1], [0, 1, 1]], mask=[[1, 0, 0], [0, 0, 1]])
    gaps = rows.astype(float).filled(np.nan)
    assert dbn.log_likelihood(rbm, rows).value == dbn.log_likelihood(rbm, gaps).value


@pytest.mark.filterwarnings("error::dbn.DBNWarning")
def test_a_common_high_value_is_no_placeholder():
    table = pd.DataFrame({"roads": [1, 2, 3, 4, 4, 5, 5, 6, 7, 8, 24, 24] * 5})
    assert dbn.train({"data": {"train": table}, "stages": [{"pretrain": {"epochs": 1}}]}, quiet=True).table
