"""The explorer, driven in a real Chromium. Without one, these tests are skipped."""

import os
import shutil

import numpy as np
import pytest
import torch
from enumeration import assert_follows, randomized, table_of
from runs import birds, fails, quick_table, skip_the_report, succeeds, tiny

import dbn

pytestmark = pytest.mark.filterwarnings("ignore::dbn.DBNWarning")
NASTY = "</script><b>"
QUIET = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)


@pytest.fixture(scope="module")
def browser():
    program, driver = shutil.which("chromium") or shutil.which("google-chrome"), shutil.which("chromedriver")
    if not (program and driver):
        assert not os.environ.get("DBN_NEEDS_BROWSER"), "Chromium and chromedriver are not on the PATH"
        pytest.skip("the explorer's tests need chromium and chromedriver")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = program
    for flag in QUIET.split() + ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chromium:
        yield chromium


@pytest.fixture
def explore(browser, tmp_path):
    """Opens a model's page. Afterwards it must have logged no error and asked for nothing but itself."""

    def opened(fitted, *options):
        fitted.save(tmp_path / "model.safetensors")
        succeeds("explore", tmp_path / "model.safetensors", "--out", tmp_path / "page.html", *options)
        browser.get((tmp_path / "page.html").as_uri())
        return lambda code, *values: browser.execute_script(f"return {code}", *values)

    yield opened
    assert not browser.get_log("browser")
    requests = [
        one["message"]
        for one in browser.get_log("performance")
        if '"Network.requestWillBeSent"' in one["message"]
    ]
    assert not [one for one in requests if '"url":"http' in one or '"url":"ws' in one]


def find(browser, selector):
    return browser.find_element("css selector", selector)


AS_ROW = "Float64Array.from(arguments[0], (x) => x ?? NaN)"
FILTERS = {"filters": 4, "kernel": 2, "pool": 2}


@pytest.mark.parametrize(
    ("config", "visible"),
    [
        (tiny("pretrain", "updown"), "auto"),
        (tiny("pretrain", "updown", "finetune", hidden=(FILTERS, FILTERS | {"pool": 1}, 6)), "auto"),
        (tiny("pretrain", hidden=[8]), "gaussian"),
    ],
    ids=["dense", "filters", "gaussian"],
)
def test_its_means_are_those_of_the_package(config, visible, explore):
    fitted = dbn.train(config, overrides={"model.visible": visible}, quiet=True)
    run, net = explore(fitted), fitted.model.requires_grad_(False)
    row = net.sample(1, steps=2, means=True, generator=torch.Generator().manual_seed(0))
    row[0, 20:30] = torch.nan
    given, filled = [None if x != x else x for x in row[0].tolist()], net.fill(row)
    ours = run(f"passUp(fill({AS_ROW})).map((layer) => [...layer])", given)
    for layer, expected in zip(ours, [filled, *net.hidden_means(filled, len(ours) - 1)], strict=True):
        assert np.allclose(layer, expected[0], atol=1e-3)
    assert np.allclose(
        run(f"[...predict(fill({AS_ROW}))]", given),
        fitted.predict_proba(fitted.encoder.decode(row))[0],
        atol=1e-3,
    )
    back = run(f"[...passDown(model.up.length, {AS_ROW})]", ours[-1])
    assert np.allclose(back, net.inverse_transform(net.transform(row))[0], atol=1e-3)


@pytest.mark.parametrize("hidden", [[3], [3, 3]])
@pytest.mark.parametrize("label", [None, 1])
def test_its_chains_match_enumeration(hidden, label, explore, generator):
    images = (torch.rand(40, 2, 2, generator=generator) < 0.5).float()
    config = {
        "data": {"train": {"inputs": images, "labels": [0, 1] * 20}},
        "model": {"hidden": hidden, "labels": True},
    }
    fitted = dbn.train(config | {"stages": [{"pretrain": {"epochs": 1}}]}, quiet=True)
    run = explore(randomized(fitted.model, generator) and fitted)
    code = """Array.from({length: 2500}, (_, seed) => {
        const chain = newChain(seed, arguments[0] ?? undefined);
        while (chain.sweeps < model.annealing + 10) sweep(chain);
        return [...bits(chainPicture(chain), chain.random)];
    })"""
    assert_follows(torch.tensor(run(code, label)), table_of(fitted.model, label))


def test_it_works_by_keyboard_on_a_phone(explore, browser):
    run = explore(dbn.train(tiny("pretrain"), quiet=True), "--rows", 3)
    browser.execute_cdp_cmd(
        "Emulation.setDeviceMetricsOverride",
        {"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": False},
    )
    assert run("document.documentElement.scrollWidth") <= 360 and run("model.examples.length") == 3
    find(browser, "#clear").send_keys(" ")
    find(browser, "#input").send_keys("\ue014", " ")
    assert run("state.row.indexOf(1)") == 4 * 8 + 5
    find(browser, "[value=hide]").send_keys(" ")
    find(browser, "#input").click()
    assert run("state.row.some(Number.isNaN)")
    find(browser, "#layers canvas").send_keys("\ue014")
    assert find(browser, "#unit-name").text.startswith("Layer 1, unit 1:")
    dreams = []
    for label in "7", "(", "7":
        run(
            "byId('label').selectedIndex = arguments[0], byId('label').dispatchEvent(new Event('change', "
            "{bubbles: true}))",
            8 * (label == "7"),
        )
        find(browser, "#step").send_keys(" ")
        dreams.append(run("[...state.dream]"))
    assert dreams[0] == dreams[2] and run("[state.chain.sweeps, state.chain.label]") == [2, 7]
    find(browser, "#play").send_keys(" ")
    browser.execute_async_script("setTimeout(arguments[0], 200)")
    find(browser, "#play").send_keys(" ")
    assert run("state.chain.sweeps") > 2 and not run("state.timer")


@pytest.mark.parametrize("table", [True, False])
def test_a_table_answers_as_the_package_does_and_its_names_stay_text(table, explore, browser):
    rows = birds(300).rename(columns={"wing": NASTY}).replace("south", NASTY)
    fitted = dbn.train(
        quick_table(rows, "finetune", model={"table": table}, epochs=30, target="species"), quiet=True
    )
    run = explore(fitted)
    assert [one.text for one in browser.find_elements("css selector", "form b")] == [
        "mass",
        NASTY,
        "island",
        "ringed",
    ]
    find(browser, "input").send_keys("4900")
    query = rows[:1].assign(**{"mass": 4900.0, NASTY: np.nan, "island": None, "ringed": None})
    shown = [
        float(one.get_attribute("value"))
        for one in browser.find_elements("css selector", "#prediction meter")
    ]
    assert np.allclose(shown, fitted.predict_proba(query)[0], atol=1e-3)
    found, drawn = (
        run("conditionals(views.map((view) => view.cell()))"),
        fitted.sample(2000, given={"mass": 4900}, steps=60, seed=0),
    )
    assert found[1]["mean"] == pytest.approx(drawn[NASTY].mean(), abs=6 * drawn[NASTY].std() / 200**0.5)
    assert found[3]["shares"][1] == pytest.approx((drawn["island"] == "north").mean(), abs=0.1)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (tiny("pretrain", "dbm"), "only RBMs and DBNs"),
        (tiny("pretrain", hidden=[{"size": 4, "units": "relu"}]), "no relu units"),
        (tiny("pretrain"), "limits are"),
    ],
)
def test_a_model_that_it_cannot_run_gets_a_message(config, message, tmp_path, monkeypatch):
    skip_the_report(monkeypatch)
    monkeypatch.setattr("dbn.pipeline.exploring.MOST_WEIGHTS", 1000)
    dbn.train(config, out=tmp_path / "run", quiet=True)
    assert message in fails("explore", tmp_path / "run", "--out", tmp_path / "page.html")
    assert not (tmp_path / "page.html").exists()
