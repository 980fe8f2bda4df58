import numpy as np
import pytest

from dbn import DBNError, DBNWarning
from dbn.data import DataSettings
from dbn.data.ratings import read_ratings
from dbn.models.ratings.scale import MAX_LEVELS, Scale


@pytest.fixture
def read(tmp_path):
    def read_text(text):
        path = tmp_path / "ratings.csv"
        path.write_text(text, encoding="utf-8")
        data = DataSettings(train=path, ratings={"user": "u", "item": "i", "rating": "r"})
        return read_ratings(path, data).to_numpy().tolist()

    return read_text


@pytest.mark.parametrize(
    "ids", [["007", "7"], ["1.1", "1.10"], ["1e5", "100000"], ["12345678901234567890", "1"], ["é", "=A1"]]
)
def test_ids_stay_as_typed(ids, read):
    assert read("u,i,r\n" + "".join(f"{one},{one},4\n" for one in ids)) == [[one, one, 4] for one in ids]


def test_decimal_commas_and_other_columns(read):
    assert read("when;r;i;u\nMay;3,5;a;1\nJune;4;b;2\n") == [["1", "a", 3.5], ["2", "b", 4]]


def test_the_last_of_a_repeated_pair_counts(read):
    with pytest.warns(DBNWarning, match="user '1' and item 'a'"):
        assert read("u,i,r\n1,a,2\n1,b,3\n1,a,5\n") == [["1", "b", 3], ["1", "a", 5]]


def test_an_empty_rating_is_no_rating(read):
    with pytest.warns(DBNWarning, match="no rating"):
        assert read("u,i,r\n1,a,\n1,b,3\n") == [["1", "b", 3]]


@pytest.mark.parametrize(
    ("row", "message"),
    [(",b,3", "'u', data row 2, is empty"), ("2,b,good", "'good'"), ("2,b,inf", "infinite")],
)
def test_a_bad_cell_is_named(row, message, read):
    with pytest.raises(DBNError, match=message):
        read(f"u,i,r\n1,a,4\n{row}\n3,c,4\n")


def test_scales():
    fine = Scale.of(np.linspace(-10, 10, 500), is_stated=False)
    assert len(fine.levels) == MAX_LEVELS
    assert fine.nearest(np.array([-10, 0.4, 0.6, 12])).tolist() == [0, 10, 11, 20]
    with pytest.warns(DBNWarning, match="between 5 and 99"):
        Scale.of(np.array([1.0, 3, 4, 5, 99]), is_stated=False)
    with pytest.raises(DBNError, match="Every training rating is 1"):
        Scale.of(np.ones(4), is_stated=False)
