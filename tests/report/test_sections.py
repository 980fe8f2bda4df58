import numpy as np
import pandas as pd
import pytest

from dbn.report import charts
from dbn.report.blocks import row_table
from dbn.report.headline import cards
from dbn.report.predictions import Predictions, predictions


def blocks_of(found):
    return {block.title: block for block in predictions(found)}


@pytest.mark.parametrize(
    ("pretrained", "random", "verdict"),
    [(0, 0, "Nothing"), (0, 5, "Nothing"), (0, 6, "Pretraining helped"), (20, 2, "Pretraining did harm")],
)
def test_pretraining_is_credited_only_beyond_chance(pretrained, random, verdict):
    """Five wins of five have a two-sided chance of 1/16, and six of six of 1/32."""
    rows = np.arange(100)
    found = Predictions("test", ["a", "b"], rows * 0, (rows < pretrained) * 1, (rows < random) * 1)
    table = blocks_of(found)["What pretraining bought"]
    assert table.caption.startswith(verdict)
    assert [figure for _, figure in table.rows] == [f"{pretrained}.00%", f"{random}.00%"]


def test_regression_is_compared_row_by_row():
    truth, noise = np.random.default_rng(0).normal(size=(2, 200, 2))
    found = Predictions("test", ["a", "b"], truth, truth + noise, truth + 1.05 * noise)
    assert blocks_of(found)["What pretraining bought"].caption.startswith("Pretraining helped")


def test_recall_and_precision_are_not_swapped():
    found = Predictions("test", ["a", "b", "c"], np.array([0, 0, 0, 0, 1]), np.array([0, 0, 0, 1, 1]))
    assert blocks_of(found)["Label by label"].rows == [
        ["a", "4", "75.0%", "100.0%"],
        ["b", "1", "100.0%", "50.0%"],
        ["c", "0", "–", "–"],
    ]


def test_a_likelihood_says_what_it_is():
    estimate = {"value": -91.234, "stderr": 0.12, "kind": "bound", "method": "mean field", "rows": 50}
    estimate |= {"binarization": "thresholded at 0.5", "reverse": {"value": -92.0, "stderr": 0.3}}
    results = {"split": "train", "squared_error": 1.5, "log_likelihood": estimate}
    (card,) = cards(results)
    assert card.figure == "≥ −91.23 ± 0.12"
    for fact in ("Lower bound", "mean field", "thresholded at 0.5", "−92.00 ± 0.30", "flatters"):
        assert fact in " ".join(card.notes)


def test_wide_rows_are_cut_and_sparse_ones_listed():
    dense = pd.DataFrame(np.arange(1.0, 61).reshape(2, 30)).add_prefix("x")
    assert "12 of the 30 columns" in row_table("", "", dense, {}).caption
    sparse = dense.where(dense.isin([3, 8]), 0)
    assert row_table("", "", sparse, {"Row": "ab"}).rows == [["a", "x7: 8, x2: 3"], ["b", "all zero"]]


def test_histograms_take_gaps_constants_and_runaway_samples():
    values = np.linspace(0, 1, 30)
    data = pd.DataFrame({"gaps": np.nan, "far": 1e17, "wild": values, "word": None, "huge": 1e17})
    draws = pd.DataFrame(
        {"gaps": values, "far": 1e17, "wild": np.inf, "word": "a", "huge": 1e17 + 256 * values}
    )
    assert charts.histograms(data, draws).startswith(b"\x89PNG")
