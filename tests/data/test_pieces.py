"""Long text tables are read and written in pieces, and a few rows are read without pandas."""

import numpy as np
import pandas as pd
import pytest
import torch

from dbn import DBNError, DBNWarning
from dbn.data import DataSettings, fit_encoder, read_dataset, read_table, write_table
from dbn.data.digits import lines_of
from dbn.data.readers import pieces_of, text

SETTINGS = DataSettings()
DRAWS = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "size": DRAWS.normal(size=1500).round(2),
        "word": DRAWS.choice(["red", "two\nlines", "a, b"], 1500),
        "count": DRAWS.integers(9, size=1500),
    }
)


@pytest.fixture
def pieces(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "_PIECE_CELLS", 0)
    monkeypatch.setattr(text, "_PIECE_ROWS", 100)

    def cut(content):
        (tmp_path / "long.csv").write_text(content, newline="")
        return list(pieces_of(str(tmp_path / "long.csv"), SETTINGS))

    return cut


@pytest.mark.parametrize(
    "content",
    [
        TABLE.to_csv(index=False),
        "A title\n\n" + TABLE.to_csv(index=False, sep=";", decimal=",") + "\n" * 900,
        TABLE.to_csv(index=False, header=False),
        TABLE.assign(size=TABLE["size"].where(TABLE.index < 50)).to_csv(index=False, header=False),
    ],
    ids=["plain", "title", "no header", "emptying column"],
)
def test_pieces_make_up_the_whole_table(pieces, content):
    parts = pieces(content)
    assert len(parts) > 3
    for as_typed in (False, True):
        joined = pd.concat(read_table(part, as_typed=as_typed) for part in parts)
        pd.testing.assert_frame_equal(joined, read_table(parts[0].path, as_typed=as_typed))


@pytest.mark.parametrize("separator", ["\t", ";"])
@pytest.mark.parametrize(("proof", "doubt"), [(1400, 0), (1400, 700), (250, 1200)])
def test_a_decimal_comma_counts_for_every_piece(pieces, separator, proof, doubt):
    rows = [["7", "8"] for _ in range(1500)]
    rows[proof][0], rows[doubt][1] = "0,5", "1.234"
    parts = pieces("\n".join(separator.join(row) for row in [["a", "b"], *rows]))
    table = pd.concat(map(read_table, parts))
    assert len(table) == 1500 and (table["a"][proof], table["b"][doubt]) == (0.5, 1234)


def test_a_column_that_fills_up_late_is_no_margin(pieces):
    late = TABLE.assign(size=TABLE["size"].where(TABLE.index > 1000))
    (whole,) = pieces(late.to_csv(index=False, header=False))
    assert read_table(whole).shape == TABLE.shape


def test_faults_in_later_pieces_name_their_lines(pieces):
    lines = TABLE[["size", "count"]].to_csv(index=False).splitlines(keepends=True)
    with pytest.raises(DBNError, match="line 1001,"):
        pieces("".join([*lines[:1000], "1,2,3\n", *lines[1000:]]))
    with pytest.raises(DBNError, match="line 1502, is a summary"):
        read_table(pieces("".join([*lines, "Total,7\n"]))[-1])
    with pytest.warns(DBNWarning, match="no answer, in line 320"):
        read_dataset(pieces("".join([*lines[:319], "\n", *lines[319:]]))[0], SETTINGS)


def test_nine_digits_give_back_any_float32():
    bits = DRAWS.integers(2**32, size=100_000, dtype=np.uint32).view(np.float32)
    tens = np.float32([10.0**power for power in range(-45, 39)])
    edges = [0, np.finfo(np.float32).max, *tens, *np.nextafter(tens, 0), *np.nextafter(tens, np.inf)]
    signed = np.concatenate([bits[np.isfinite(bits)], np.float32(edges)])
    for values in (signed, np.abs(signed)):
        np.testing.assert_array_equal(np.float32(lines_of(values[:, None], ",").decode().split()), values)


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.csv.gz", "out.parquet"])
@pytest.mark.parametrize("leading", [[], ["word", "size"]])
def test_features_are_written_in_parts_beside_any_cells(tmp_path, name, leading):
    features = pd.DataFrame(np.float32(DRAWS.normal(size=(1500, 3)))).add_prefix("feature_")
    features.iloc[1200, 1] = np.nan
    table = pd.concat([TABLE[leading], features], axis=1)
    write_table((table[:1000], table[1000:]), tmp_path / name, has_features=True)
    pd.testing.assert_frame_equal(read_table(tmp_path / name).astype(table.dtypes), table, check_exact=True)


def test_a_few_rows_are_encoded_as_many_are():
    table = TABLE.assign(flag=TABLE["count"] > 4, pair=np.where(TABLE["size"] > 0, 3, 7))
    for known in (table, table.drop(columns="flag")):
        encoder = fit_encoder(known)
        for count in (1, 5):
            few = encoder.encode(known.iloc[:count, ::-1]).tensor()
            assert torch.equal(few, encoder.encode(known).tensor()[:count])
