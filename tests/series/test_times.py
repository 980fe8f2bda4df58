"""Series as people save them."""

import numpy as np
import pandas as pd
import pytest

import dbn
from dbn.data import DataSettings
from dbn.data.series.panel import arranged

BY_DATE = DataSettings(time="date")
DAYS, HOURS = pd.date_range("2018-02-20", periods=40), pd.date_range("2021-10-30", periods=60, freq="h")


def panel_of(times, settings=BY_DATE, clock=None):
    table = pd.DataFrame({"date": times, "x": np.arange(len(times)) ** 2.0})
    return arranged(table.sample(frac=1, random_state=0), settings, clock)


def next_time(panel):
    return panel.clock.shown(
        panel.clock.after(panel.times.wall[-1:], np.ones(1)), panel.times.offsets[-1:], panel.times.zone
    )[0]


@pytest.mark.parametrize(
    ("times", "then"),
    [
        *(
            (DAYS.strftime(form), "2018-04-01")
            for form in ("%Y-%m-%d", "%d.%m.%Y", "%m/%d/%y", "%d-%b-%Y", "%B %d, %Y")
        ),
        (DAYS.strftime("%Y%m%d").astype(int), "2018-04-01"),
        ((DAYS - pd.Timestamp("1899-12-30")).days, "2018-04-01"),
        (DAYS.as_unit("ms").astype(np.int64), "2018-04-01"),
        (HOURS.strftime("%m/%d/%Y %I:%M %p"), "2021-11-01 12:00"),
        (HOURS + pd.to_timedelta(np.arange(60) % 3 % 2, "s"), "2021-11-01 12:00"),
        (pd.date_range("2020-01-31", periods=13, freq="ME"), "2021-02-28"),
        (pd.date_range("2020-01-01", periods=30, freq="MS").strftime("%d/%m/%Y"), "2022-07-01"),
        (pd.date_range("2020-01-01", periods=30, freq="MS").strftime("%b-%y"), "2022-07-01"),
        (pd.period_range("2020Q1", periods=9, freq="Q").astype(str), "2022-04-01"),
        (pd.date_range("2020-01-01", periods=9, freq="30D"), "2020-09-27"),
        (pd.bdate_range("2024-01-01", periods=25), "2024-02-05"),
        (pd.date_range("2024-01-07", periods=9, freq="W"), "2024-03-10"),
    ],
)
def test_times_are_ordered_and_continued(times, then):
    panel = panel_of(times)
    assert panel.table["x"].tolist() == [step**2 for step in range(len(times))]
    assert next_time(panel) == pd.Timestamp(then)


def test_years_and_their_fractions_stay_numbers():
    assert next_time(panel_of(np.arange(1990, 2000))) == 2000
    assert next_time(panel_of((1990 + np.arange(48) / 12).round(3))) == pytest.approx(1994, abs=1e-3)


def test_the_date_and_the_hour_may_have_a_column_each():
    table = pd.DataFrame(
        {"Date": HOURS.strftime("%d/%m/%Y"), "Time": HOURS.strftime("%H:%M"), "x": range(60)}
    )
    assert next_time(arranged(table, DataSettings(time=["Date", "Time"]))) == pd.Timestamp("2021-11-01 12:00")


def test_a_change_of_the_clocks_is_no_gap():
    local = pd.date_range("2021-10-30", periods=60, freq="h", tz="Europe/Berlin")
    for times in (local, local.strftime("%Y-%m-%dT%H:%M:%S%z")):
        assert len((panel := panel_of(times)).table) == 60 and next_time(panel) == local[-1] + pd.Timedelta(
            "1h"
        )
    with pytest.warns(dbn.DBNWarning, match="clocks went back"):
        assert len(panel_of(local.tz_localize(None)).table) == 59
    assert len(panel_of(pd.date_range("2021-10-20", periods=30, tz="Europe/Berlin")).table) == 30


def test_missing_steps_become_gaps_and_copied_rows_count_once():
    panel = panel_of(DAYS.delete([3, 4, 20]))
    assert np.flatnonzero(panel.table["x"].isna()).tolist() == [3, 4, 20]
    assert panel.clock.shown(panel.times.wall).equals(DAYS)
    table = pd.DataFrame({"date": DAYS, "x": range(40)})
    assert arranged(pd.concat([table, table[:5]]), BY_DATE).table["x"].tolist() == list(range(40))


def test_new_rows_are_read_as_the_training_rows_were():
    clock = panel_of(DAYS.strftime("%d/%m/%Y")).clock
    assert next_time(panel_of(["01/05/2018", "02/05/2018"], clock=clock)) == pd.Timestamp("2018-05-03")


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([f"01/{month:02}/2020" for month in range(1, 13)], "may be .* or .*time_format"),
        (DAYS.insert(3, DAYS[3]), "same time: 2018-02-23.*data.series"),
        (
            DAYS[0] + pd.to_timedelta(np.random.default_rng(0).exponential(100, 50).cumsum().round(), "min"),
            "no regular step",
        ),
        (DAYS.insert(0, "1918-02-19"), "The limit is 10,000"),
        ([*DAYS.strftime("%Y-%m-%d"), "soon"], "'soon'"),
        ([*DAYS.strftime("%Y-%m-%d"), None], "has no time"),
    ],
)
def test_times_that_make_no_series_are_named(times, message):
    with pytest.raises(dbn.DBNError, match=message):
        panel_of(times)


def test_a_format_settles_a_date_that_reads_both_ways():
    panel = panel_of(
        [f"01/{month:02}/2020" for month in range(1, 13)], DataSettings(time="date", time_format="%d/%m/%Y")
    )
    assert next_time(panel) == pd.Timestamp("2021-01-01")
