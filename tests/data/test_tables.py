import gzip

import numpy as np
import openpyxl
import pandas as pd
import pytest

from dbn.data import DataSettings, fit_encoder, read_table, write_table
from dbn.data.readers.parsing import files
from dbn.errors import DBNError, DBNWarning

CLEAN = "city,mass,count\nKöln,1.5,3\nBonn,,1200\nKöln,1234.25,5\n"
EXPECTED = pd.DataFrame(
    {"city": ["Köln", "Bonn", "Köln"], "mass": [1.5, np.nan, 1234.25], "count": [3, 1200, 5]}
)
SAVED_AS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": "city;mass;count\nKöln;1,5;3\nBonn;;1.200\nKöln;1.234,25;5\n",
    "thousands": 'city,mass,count\nKöln,1.5,3\nBonn,,"1,200"\nKöln,"1,234.25",5\n',
    "title": "Survey of 2024\n\n" + CLEAN,
    "padded title": "Survey,,\n,,\n" + CLEAN,
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "blank rows": CLEAN.replace("\n", "\n\n,,\n-,,-\n"),
    "padded cells": CLEAN.replace(",", " , "),
    "NA": CLEAN.replace(",,", ",NA,"),
    "dash": CLEAN.replace(",,", ",-,"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "decomposed accents": CLEAN.replace("ö", "o\u0308", 1),
}


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **settings):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, DataSettings(**settings))

    return read


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_reads_the_same_however_it_was_saved(read, form):
    pd.testing.assert_frame_equal(read(SAVED_AS[form]), EXPECTED)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_names_the_key_that_reads_it(read, encoding):
    with pytest.raises(DBNError, match=r"data\.encoding"):
        read(CLEAN.encode(encoding))
    pd.testing.assert_frame_equal(read(CLEAN.encode(encoding), encoding=encoding), EXPECTED)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows"),
        ("a,b,c\n1,2,3\n4,5,6\n7,8", "line 4, has 2 cells"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "line 3, has 3 cells"),
        ('a,b\n1,"x\n2,y\n3,z\n', "line 2, opens a quote"),
        ("a,b\n1,2\na,b\n3,4\n", "line 3, repeats the header"),
        ("a,b\nx,2\ny,4\nTotal,6\n", "line 4, is a summary row"),
        ("a;b\n1,234;1\n2,500;2\n", r"data\.decimal"),
        ("a;b\n1.234;1\n2.500;2\n", r"data\.decimal"),
        ("mass\n1,5\n2,5\n3,5\n", r"data\.separator"),
    ],
)
def test_a_broken_or_ambiguous_table_names_the_cause(read, content, message):
    with pytest.raises(DBNError, match=message):
        read(content)


def test_the_decimal_setting_settles_an_ambiguous_number(read):
    assert read("a;b\n1,234;1\n", decimal=",")["a"][0] == 1.234
    assert read("a;b\n1,234;1\n", decimal=".")["a"][0] == 1234
    with pytest.raises(DBNError, match=r"'1\.5', but data\.decimal is ','"):
        read("a;b\nNA;1\n1.5;1\n", decimal=",")


def test_a_stray_word_among_decimal_commas_is_the_cell_that_is_reported(read):
    rows = [f"{row},5;{row % 3}" for row in range(30)]
    rows[7] = "broken;1"
    table = read("mass;kind\n" + "\n".join(rows))
    encoder = fit_encoder(table.drop(index=7))
    with pytest.raises(DBNError, match="'mass', data row 8, holds 'broken'"):
        encoder.encode(table)


def test_headers_are_told_from_data(read):
    assert read("0,1,0\n1,1,0\n").to_dict("list") == {"x0": [0, 1], "x1": [1, 1], "x2": [0, 0]}
    assert len(read("1.5,cat\n2.5,dog\n3.5,cat\n")) == 3
    assert len(read("red,small\nred,big\nblue,small\n")) == 3
    assert list(read("colour,size\nred,big\nblue,small\n")) == ["colour", "size"]
    assert list(read("10,20\n1,2\n", header=True)) == ["10", "20"]
    with pytest.warns(DBNWarning, match=r"data\.header"):
        read("place,2023\nBonn,1\nKiel,2\n")


def test_codes_and_the_word_none_stay_text(read):
    table = read("zip,pet\n01067,None\n53111,cat\n")
    assert table.to_dict("list") == {"zip": ["01067", "53111"], "pet": ["None", "cat"]}


def test_a_workbook_with_a_title_and_a_margin(tmp_path):
    book = openpyxl.Workbook()
    for row in [
        ["Survey"],
        [],
        list(EXPECTED),
        ["Köln ", 1.5, 3],
        ["Bonn", "NA", 1200],
        ["Köln", 1234.25, 5],
    ]:
        book.active.append([None, *row])
    book.save(tmp_path / "book.xlsx")
    pd.testing.assert_frame_equal(read_table(tmp_path / "book.xlsx"), EXPECTED)


@pytest.mark.parametrize("suffix", ["csv", "tsv", "csv.gz", "parquet", "xlsx"])
def test_written_tables_read_back_and_truncated_ones_do_not(tmp_path, suffix):
    words = ["=1+1", "@home", "-", 'a "b", c', "two\nlines", "+x"]
    table = pd.DataFrame({"=name": words, "value": [-1.5, 0.1, 3e-9, 4, 5, np.nan]})
    path = tmp_path / f"out.{suffix}"
    write_table(table, path)
    pd.testing.assert_frame_equal(read_table(path), table)
    assert list(tmp_path.iterdir()) == [path]
    if suffix not in ("csv", "tsv"):
        path.write_bytes(path.read_bytes()[:-30])
        with pytest.raises(DBNError, match="truncated"):
            read_table(path)


def test_random_numbers_survive_every_separator_and_mark(read):
    table = pd.DataFrame(np.random.default_rng(0).standard_cauchy((50, 3)) ** 5, columns=list("abc"))
    for separator, mark in [(",", "."), (";", ","), ("\t", ","), ("|", "."), (",", ",")]:
        text = table.to_csv(sep=separator, decimal=mark, index=False)
        pd.testing.assert_frame_equal(read(gzip.compress(text.encode()), "t.csv.gz"), table, check_exact=True)


def test_text_is_never_written_as_a_formula(tmp_path):
    table = pd.DataFrame({"=a": ["=1+1", "-2", "@b"]})
    write_table(table, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().split() == ["'=a", "'=1+1", "-2", "'@b"]
    write_table(table, tmp_path / "out.xlsx")
    cells = openpyxl.load_workbook(tmp_path / "out.xlsx").active["A"]
    assert [cell.data_type for cell in cells] == ["s"] * 4
    assert table["=a"][0] == "=1+1"


def test_a_failed_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "out.xlsx"
    write_table(EXPECTED, path)
    with pytest.raises(DBNError, match="Excel cannot hold"):
        write_table(pd.DataFrame({"a": ["\x01"]}), path)
    pd.testing.assert_frame_equal(read_table(path), EXPECTED)


def test_a_missing_extra_is_named(read, monkeypatch):
    monkeypatch.setattr(files, "find_spec", lambda name: None)
    with pytest.raises(DBNError, match="`parquet` extra"):
        read("", "table.parquet")
