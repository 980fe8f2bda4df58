"""Data that is not what it first seems: pixels, running numbers, dates, masks and listed gaps."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.preprocessing import minmax_scale

import dbn
from dbn.data import DataSettings, as_dataset, encoder_from_dict, fit_encoder, fit_target, windowed
from dbn.data.dataset import unmasked
from dbn.data.encoders import ranges
from dbn.errors import DBNError, DBNWarning
from dbn.units import build_units

pytestmark = pytest.mark.filterwarnings("error")
RANDOM = np.random.default_rng(0)
GREY = RANDOM.integers(0, 256, (30, 256)) * (RANDOM.random((30, 256)) < 0.3)
ROWS = np.arange(200)
NOISE = RANDOM.normal(size=200)
DAYS = pd.Series(pd.date_range("2021-01-25", periods=200))
VISITS = DAYS.sample(200, replace=True, random_state=0).reset_index(drop=True)


def digits(dates, form="%Y%m%d"):
    return dates.dt.strftime(form).astype(int)


def serial(dates):
    return (dates - pd.Timestamp("1899-12-30")).dt.days


def unix(dates):
    return (dates - pd.Timestamp("1970-01-01")).dt.total_seconds()


def stored(encoder):
    return encoder_from_dict(json.loads(json.dumps(encoder.to_dict())))


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float32"])
@pytest.mark.parametrize("form", [np.array, pd.DataFrame])
def test_grey_levels_are_divided_by_255(dtype, form):
    rows = form(GREY.astype(dtype))
    encoder = stored(fit_encoder(rows))
    assert encoder.units == [{"units": "bernoulli", "size": 256}]
    np.testing.assert_allclose(encoder.encode(rows).tensor(), GREY / 255, rtol=1e-6)
    assert (np.asarray(encoder.decode(torch.ones(1, 256))) == 255).all()


def test_pixels_are_matched_by_name_and_other_columns_keep_their_kinds():
    table = pd.DataFrame(GREY).add_prefix("p").assign(label=np.arange(30) % 5)
    encoder = fit_encoder(table)
    assert encoder.units == [{"units": "gaussian", "size": 1}, {"units": "bernoulli", "size": 256}]
    assert torch.equal(encoder.encode(table.iloc[:, ::-1]).tensor(), encoder.encode(table).tensor())
    assert fit_encoder(table, format_version=1).units[0]["size"] > 200


@pytest.mark.parametrize(
    "values",
    [
        RANDOM.poisson(RANDOM.uniform(1, 200, 256), (60, 256)),
        RANDOM.geometric(0.02, (60, 256)).clip(0, 255),
        RANDOM.normal(120, 28, (60, 256)).round().clip(0, 255),
        RANDOM.uniform(0, 255, (60, 256)),
    ],
)
def test_counts_and_measurements_are_no_pixels(values):
    assert fit_encoder(values).units == [{"units": "gaussian", "size": 256}]
    assert fit_encoder(pd.DataFrame(values)).units == [{"units": "gaussian", "size": 256}]


@pytest.mark.parametrize(
    ("column", "is_sure"),
    [
        (ROWS, True),
        (RANDOM.permutation(ROWS) * 10 + 1000, True),
        (digits(VISITS), True),
        (digits(VISITS, "%d%m%Y"), True),
        (digits(VISITS, "%Y%m%d%H%M"), True),
        (ROWS / 4, False),
        (RANDOM.choice(900, 200, replace=False), False),
        (np.sort(RANDOM.choice(90_000, 200, replace=False)), False),
        (serial(VISITS), False),
        (unix(VISITS) * 1000, False),
    ],
)
def test_a_column_that_measures_nothing_is_left_out_or_named(column, is_sure):
    values = np.column_stack([column, NOISE])
    for rows, name in ((values, "x0"), (pd.DataFrame(values, columns=["a", "b"]), "a")):
        encoder = fit_encoder(rows)
        assert (name not in encoder.spans) == is_sure
        assert repr(name) in encoder.notices[0]
        assert not fit_encoder(rows, settings=DataSettings(columns={name: "real"})).notices
    assert fit_encoder(values, format_version=1).size == 2


def test_a_name_settles_that_numbers_are_dates():
    table = pd.DataFrame({"orderDate": serial(VISITS), "created_at": unix(VISITS), "b": NOISE})
    assert fit_encoder(table).names == ["b"]


def test_measurements_get_no_notice():
    random = np.random.default_rng(1)
    table = pd.DataFrame({"salary": random.normal(40_000, 4000, 200).round(), "sorted": np.sort(NOISE)})
    table = table.assign(age=random.integers(18, 90, 200), price=random.integers(10**5, 10**6, 200))
    assert fit_encoder(table.assign(time=random.integers(100, 900, 200))).notices == []


def test_rows_that_cycle_do_not_fool_the_choice_of_units():
    values = np.random.default_rng(2).random((2000, 3))
    values[::2] *= 0.1
    settings = DataSettings(binarize="sample")
    assert fit_encoder(values, settings=settings).describe()["kind"].tolist() == ["array"]
    assert fit_encoder(values, format_version=1).describe()["kind"].tolist() == ["probability"] * 3


def families(inputs, **options):
    return [block["units"] for block in fit_encoder(inputs, **options).units]


SHARES = np.random.default_rng(3).random((200, 300))
DIGITS = load_digits().data


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame])
@pytest.mark.parametrize(
    "values",
    [
        SHARES[:, :2],
        SHARES[:, :100].round(2),
        minmax_scale(load_breast_cancer().data).clip(0, 1),
        np.where(SHARES[:, :50] < 0.6, 0, SHARES[:, 50:100] ** 4),
        np.where(SHARES[:, :5] < 0.1, np.nan, SHARES[:, 5:10]),
    ],
    ids=["narrow", "rounded", "min-max", "mostly zero", "gaps"],
)
def test_measurements_in_the_unit_range_are_real_unless_told_otherwise(values, form):
    assert families(form(values)) == ["gaussian"]
    for options in {"visible": "bernoulli"}, {"settings": DataSettings(binarize="sample")}:
        assert families(form(values), **options) == ["bernoulli"]
    assert families(form(values), format_version=1) == ["bernoulli"]


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame])
@pytest.mark.parametrize(
    "values",
    [
        DIGITS / 16,
        1 - DIGITS[:20] / 16,
        minmax_scale(DIGITS),
        GREY / 255,
        (SHARES[:, :64] * 255).round() / 255,
        (SHARES * 242).round() / 242,
        SHARES[:, :4].round(),
    ],
    ids=["digits", "inverted", "min-max", "wide", "patches", "faces", "bits"],
)
def test_flat_grey_images_and_bits_are_probabilities(values, form):
    assert families(form(values)) == ["bernoulli"]


def test_width_makes_an_image_of_a_matrix_only_and_bits_do_not_count():
    assert families(SHARES) == families(SHARES[:, :4].reshape(-1, 2, 2)) == ["bernoulli"]
    assert families(pd.DataFrame(SHARES)) == ["gaussian"]
    assert families(np.c_[SHARES[:, :3], SHARES[:, 3:90].round()]) == ["gaussian", "bernoulli"]


@pytest.mark.parametrize(
    "times",
    [
        DAYS,
        DAYS.dt.date,
        DAYS.dt.to_period("M"),
        DAYS.dt.strftime("%Y-%m-%d"),
        DAYS.dt.strftime("%d/%m/%Y"),
        DAYS.dt.strftime("%b %d, %Y").astype("category"),
        pd.Series(pd.date_range("2021-01-25", periods=200, freq="h")).dt.strftime("%H:%M"),
        DAYS - DAYS[0],
        digits(DAYS),
        digits(DAYS, "%d%m%Y"),
        serial(DAYS),
        unix(DAYS),
        pd.Series(ROWS + 1820),
    ],
)
def test_a_series_that_runs_backwards_is_refused(times):
    window = DataSettings(window={"size": 2}).window
    table = pd.DataFrame({"when": times, "left": 500 - ROWS})
    for rows in (table, table.set_index("when"), table[4:9]):
        assert len(windowed(as_dataset(rows), window)) == len(rows) - 1
        with pytest.raises(DBNError, match="run backwards"):
            windowed(as_dataset(rows[::-1]), window)


def test_other_falling_times_are_no_reason_to_refuse():
    window = DataSettings(window={"size": 2}).window
    sunrise = (pd.Timestamp("2021-01-01 08:00") - pd.to_timedelta(ROWS, "min")).strftime("%H:%M")
    falling = pd.DataFrame({"price": 44_000 - ROWS**1.5, "word": "a"}, index=ROWS[::-1])
    for table in (pd.DataFrame({"sunrise": sunrise, "day": DAYS}), falling):
        assert len(windowed(as_dataset(table), window)) == 199


def test_a_query_that_runs_backwards_is_refused(tmp_path):
    table = pd.DataFrame({"date": DAYS, "close": NOISE})
    table.to_csv(tmp_path / "t.csv", index=False)
    data = {"train": str(tmp_path / "t.csv"), "target": "close", "window": {"size": 3}}
    fitted = dbn.train({"data": data, "stages": [{"finetune": {"epochs": 1}}]}, out=tmp_path / "run")
    with pytest.raises(DBNError, match="column 'date' run backwards"):
        fitted.predict(table[::-1])


@pytest.mark.parametrize("cells", [[[1, 5], [2, 7], [4, 9], [3, 6]], [["a", "u"], ["b", "v"]] * 2])
def test_masked_cells_are_gaps(cells):
    plain = np.array(cells)
    masked = np.ma.array(plain, mask=np.arange(8).reshape(4, 2) == 1)
    encoder = fit_encoder(masked)
    for rows in (masked, list(masked), unmasked(masked)):
        assert (encoder.encode(rows).tensor().isnan().numpy() == masked.mask).all()
    filled = encoder.fill(masked, encoder.encode(plain[::-1]).tensor())
    assert not np.ma.isMaskedArray(filled)
    assert filled[0, 1] == pytest.approx(plain[3, 1])


@pytest.mark.parametrize("labels", [[3, 9, 7, 3], ["a", "b", "c", "a"]])
def test_masked_targets_are_unlabelled(labels):
    masked = np.ma.array(labels, mask=[0, 1, 0, 0])
    target = fit_target(masked)
    assert repr(target.classes.tolist()) == repr([labels[0], labels[2]])
    assert target.encode(masked).isnan().all(1).tolist() == [False, True, False, False]


def test_many_labels_of_minus_one_get_a_warning():
    with pytest.warns(DBNWarning, match="20 rows have the label -1.*unlabelled"):
        assert fit_target([-1, -1, 0, 1, 2] * 10).size == 4
    for labels in ([-1, 1], [-1, 0, 1], [-2, -1, 0, 1, 2]):
        assert fit_target(labels * 10).size == len(labels)


def test_listed_gaps_replace_the_usual_ones():
    table = pd.DataFrame({"region": ["NA", "EU", "AS", "none"], "n": [1, -999, 3, 8]})
    encoder = stored(fit_encoder(table, settings=DataSettings(gaps=["none", "-999"])))
    assert encoder.names == ["n", "region=AS", "region=EU", "region=NA"]
    assert encoder.encode(table).tensor().isnan().sum(1).tolist() == [0, 1, 0, 3]
    filled = encoder.fill(table, torch.tensor([[0.0, 0, 0, 1]] * 4))
    assert filled.to_dict("list") == {"region": ["NA", "EU", "AS", "NA"], "n": [1, 4, 3, 8]}
    bits = np.array([[0, 1], [1, 9]])
    encoder = stored(fit_encoder(bits, settings=DataSettings(gaps=["9"])))
    assert encoder.fill(bits, encoder.encode(bits).tensor().nan_to_num()).tolist() == [[0, 1], [1, 0]]


def test_any_family_takes_its_values_as_given(monkeypatch):
    class Dial:
        limits, is_real = (-2, 2), True

    monkeypatch.setattr(ranges, "build_units", lambda s: Dial if s["units"] == "dial" else build_units(s))
    values = np.array([[-1.5, 0], [0.5, 2], [1, 1]])
    for rows in (values, pd.DataFrame(values, columns=["a", "b"])):
        encoder = stored(fit_encoder(rows, visible="dial"))
        assert encoder.units == [{"units": "dial", "size": 2}]
        assert encoder.encode(rows).tensor().tolist() == values.tolist()
        with pytest.raises(DBNError, match=r"dial units need values in -2\.\.2"):
            encoder.encode(rows * 3)
    table = pd.DataFrame({"word": ["u", "v", "w"], "a": values[:, 0], "b": values[:, 1]})
    encoder = fit_encoder(table, settings=DataSettings.model_construct(columns={"a": "dial"}))
    assert [block["units"] for block in encoder.units] == ["gaussian", "dial", "categorical"]
