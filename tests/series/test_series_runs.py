"""Series through the config and the command line."""

import numpy as np
import pandas as pd
import pytest
import torch
from runs import assert_same_tensors, break_off, fails, skip_the_report, succeeds

import dbn


def shops(days=300, seed=0):
    """Sales follow their own past, the weekday and a promotion on the same day."""
    random, tables = np.random.default_rng(seed), []
    for name, length in (("north", days), ("south", days - 50)):
        dates, promotion, level = (
            pd.date_range("2022-01-03", periods=length),
            random.random(length) < 0.3,
            np.zeros(length),
        )
        for day in range(1, length):
            level[day] = 0.8 * level[day - 1] + random.normal()
        sales = 50 + level + 4 * (dates.day_of_week >= 5) + 6 * promotion
        columns = {
            "sales": sales.round(2),
            "promotion": promotion.astype(int),
            "sky": random.choice(["sun", "rain", "fog"], length),
        }
        tables.append(pd.DataFrame({"date": dates.strftime("%d.%m.%Y"), "shop": name, **columns}))
    return pd.concat(tables, ignore_index=True)


def config(train, epochs=3, **model):
    return {
        "data": {"train": train, "time": "date", "series": "shop"},
        "model": {"past": 3} | model,
        "stages": [{"pretrain": {"epochs": epochs}}],
    }


@pytest.fixture(scope="module", autouse=True)
def briefly():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dbn.training.temporal.fitting._VOLATILITY_UPDATES", 60)
        patch.setattr("dbn.training.temporal.calibration._MOST_ORIGINS", 150)
        yield


@pytest.fixture(scope="module")
def fitted(briefly):
    return dbn.train(config(shops(), 10, recurrent=4), quiet=True)


def test_forecasts_beat_the_baselines_and_their_bands_hold(fitted):
    for scores in fitted.evaluate(shops(400, seed=1), origins=600, likelihood=False)["backtest"]:
        assert scores["rmse"] < min(scores[f"{name}_rmse"] for name in ("last_value", "seasonal", "ridge"))
        assert 0.84 < scores["coverage"] < 0.96


def test_a_forecast_has_its_times_its_bands_and_its_paths(fitted):
    found = fitted.forecast(shops(), 7)
    assert list(found)[:5] == ["shop", "date", "sales", "sales_low", "sales_high"]
    assert found.groupby("shop")["date"].first().astype(str).tolist() == ["2022-10-30", "2022-09-10"]
    paths = fitted.forecast(shops(), 7, paths=500).groupby(["shop", "date"])["sales"]
    assert np.allclose(paths.quantile(0.95), found["sales_high"], atol=0.2)
    assert set(found["sky"]) <= {"sun", "rain", "fog"} and found["promotion"].between(0.1, 0.5).all()


def test_a_plan_moves_the_forecast_of_the_same_day(fitted):
    with_it, without = (fitted.forecast(shops(), 3, given={"promotion": [0, own]}) for own in (1, 0))
    assert (with_it["sales"] - without["sales"])[[0, 1]].tolist() == pytest.approx([0, 6], abs=0.6)
    plan = pd.DataFrame({"shop": ["south"], "date": ["11.09.2022"], "sales": [70.0]})
    assert fitted.forecast(shops(), 3, given=plan).loc[
        4, ["sales", "sales_low", "sales_high"]
    ].tolist() == pytest.approx([70] * 3)
    indexed = pd.DataFrame({"sales": [70.0]}, pd.DatetimeIndex(["2022-10-31"]))
    assert fitted.forecast(shops()[:300], 3, given=indexed).loc[
        1, ["sales", "promotion"]
    ].tolist() == pytest.approx([70, 1], abs=0.05)
    for given, message in (
        ({"promo": 1}, "Did you mean"),
        (plan.assign(shop="east"), "no series 'east'"),
        (plan.assign(date="11.09.2020"), "steps of the forecast"),
    ):
        with pytest.raises(dbn.DBNError, match=message):
            fitted.forecast(shops(), 3, given=given)


def test_nothing_depends_on_a_later_row_or_on_another_series(fitted):
    rows = shops().mask(lambda table: (table.index % 17 == 5)[:, None] & (table.columns == "sales"))
    changed = rows.assign(sales=rows["sales"] + 3 * (rows.index >= 200) * (rows["shop"] == "north"))
    same = (rows.index < 200) | (rows["shop"] == "south")
    assert np.allclose(fitted.score_samples(rows)[same], fitted.score_samples(changed)[same], atol=1e-4)
    alone = fitted.forecast(rows[rows["shop"] == "south"], 4)
    pd.testing.assert_frame_equal(fitted.forecast(changed, 4)[4:].reset_index(drop=True), alone, rtol=1e-4)


def test_shuffled_rows_give_the_same_model(fitted):
    other = dbn.train(config(shops().sample(frac=1, random_state=0), 10, recurrent=4), quiet=True)
    assert all(map(torch.equal, *(one.model.state_dict().values() for one in (fitted, other))))


def test_an_odd_moment_scores_lowest_and_gaps_are_filled_in_place(fitted):
    rows = shops(seed=2)[::-1].reset_index(drop=True)
    odd = rows.assign(sales=rows["sales"] + 12 * (rows.index == 100))
    assert fitted.score_samples(odd).argmin() in (99, 100)
    holed = rows.mask((rows.index % 9 == 4)[:, None] & rows.columns.isin(["sales", "sky"]))
    filled, gaps = fitted.impute(holed), holed["sales"].isna()
    pd.testing.assert_frame_equal(filled[~gaps], rows[~gaps])
    # Given both neighbours, the true model errs by 0.78, and given the past alone by 1.
    assert (
        filled["sky"].notna().all()
        and np.sqrt(np.square(filled["sales"] - rows["sales"])[gaps].mean()) < 0.95
    )
    with pytest.warns(dbn.DBNWarning, match=r"without a row \(1\)"):
        assert len(fitted.impute(rows.drop(index=20))) == len(rows) - 1


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda fitted: fitted.forecast(shops()[:2], 3), "'north' has 2 steps.*last 3"),
        (lambda fitted: fitted.forecast(shops(), 10**6), "horizon.*10"),
        (lambda fitted: fitted.forecast(shops(), 3, coverage=90), "coverage"),
        (lambda fitted: fitted.forecast(shops().drop(columns="sales"), 3), "lacks the column 'sales'"),
        (lambda fitted: fitted.predict(shops()), "series run"),
        (lambda _: dbn.train(config(shops(60), past=58)), "lower model.past"),
        (lambda _: dbn.train(config(shops(), past=5000)), "the limit is"),
    ],
)
def test_what_cannot_be_answered_is_named(fitted, ask, message):
    with pytest.raises(dbn.DBNError, match=message):
        ask(fitted)


def test_from_a_file_to_forecasts_on_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = shops(150).drop(index=[40, 41])
    rows.loc[7, "sales"] = np.nan
    rows.to_csv("sales.csv", index=False, sep=";", decimal=",")
    assert (
        "The step is 1 day, and 2 are missing"
        in succeeds("init", "sales.csv", "--time", "date", "--series", "shop", "--out", "c.yaml").output
    )
    succeeds(
        "train",
        "c.yaml",
        "--out",
        "run",
        "pretrain.epochs=2",
        "model.past=3",
        "model.hidden=[3,2]",
        "sample.n=20",
    )
    assert {"backtest.png", "series.png"} <= {path.name for path in (tmp_path / "run" / "plots").iterdir()}
    for command, *more, count in (
        ("forecast", "--horizon", 5, 10),
        ("score", "--keep", "date", 248),
        ("impute", 248),
    ):
        succeeds(command, "run", "sales.csv", "--out", "out.csv", *more)
        assert len(pd.read_csv("out.csv")) == count
    assert pd.read_csv("out.csv")["sales"].between(40, 70).all()
    succeeds("sample", "run", "-n", 6, "--out", "out.csv")
    assert list(pd.read_csv("out.csv")) == ["date", "sales", "promotion", "sky"]
    assert "7 ahead: RMSE" in succeeds("evaluate", "run").output
    assert "series run" in fails("predict", "run", "sales.csv", "--out", "out.csv")


def test_a_recurrent_network_remembers_more_than_the_lags_and_resumes(tmp_path, monkeypatch):
    """Each piece plays a note, rests for two steps, and plays it again."""
    skip_the_report(monkeypatch)
    notes = np.random.default_rng(0).integers(4, size=200)
    rolls = np.eye(5)[notes][:, None] * np.array([1, 0, 0, 1])[:, None]
    table = pd.DataFrame(rolls.reshape(-1, 5)).add_prefix("note").assign(piece=np.arange(200).repeat(4))
    own = {
        "data": {"train": table, "series": "piece"},
        "model": {"past": 1, "recurrent": 32},
        "stages": [{"pretrain": {"epochs": 40, "dropout": 0, "learning_rate": 0.02}}],
    }
    fitted = dbn.train(own, out=tmp_path / "whole", quiet=True)
    assert fitted.score_samples(table)[3::4].mean() > -0.3, "a guess scores -1.39"
    assert np.isfinite(fitted.score_samples(table.assign(note4=1))).all(), (
        "a note that never sounded still may"
    )
    break_off(own, tmp_path / "broken", 100)
    dbn.train(own, out=tmp_path / "broken", resume=True, quiet=True)
    assert_same_tensors(tmp_path / "whole", tmp_path / "broken")


@pytest.mark.filterwarnings("ignore::dbn.DBNWarning")
def test_spectra_of_windows_tell_recordings_apart_and_never_join_them():
    random, rates = np.random.default_rng(0), [0.5, 0.9] * 6
    waves = [np.sin(rate * np.arange(320) + random.uniform(0, 7)) + random.normal(size=320) for rate in rates]
    table = pd.DataFrame(
        {"x": np.concatenate(waves), "run": np.arange(12).repeat(320), "fault": np.repeat(rates, 320) > 0.7}
    )
    data = {
        "train": table[:2560],
        "series": "run",
        "target": "fault",
        "window": {"size": 64, "stride": 32, "horizon": 0},
        "spectrum": 16,
    }
    fitted = dbn.train(
        {
            "data": data,
            "model": {"table": False},
            "stages": [{"pretrain": {"epochs": 5}}, {"finetune": {"epochs": 30}}],
        },
        quiet=True,
    )
    assert fitted.encoder.names[-1] == "x[f16]"
    assert (fitted.predict(table[2560:]) == np.repeat([False, True] * 2, 9)).mean() > 0.9


def test_names_of_series_that_look_alike_are_warned_of(fitted):
    rows = shops()
    with pytest.warns(dbn.DBNWarning, match="'North' and 'north'.*two series"):
        fitted.score_samples(rows.assign(shop=["North", *rows["shop"][1:]]))
