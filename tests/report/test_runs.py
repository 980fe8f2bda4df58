"""The report of each kind of run, made as a user would make it."""

import warnings
from base64 import b64decode
from html.parser import HTMLParser

import matplotlib
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.decomposition import PCA

import dbn
from dbn.errors import DBNWarning
from dbn.pipeline.tasks.base import Task

pytestmark = pytest.mark.filterwarnings("ignore::dbn.errors.DBNWarning")

PRETRAIN = {"pretrain": {"epochs": 2}}
FINETUNE = {"finetune": {"epochs": 2}}
EVALUATE = {"evaluate": {"likelihood": False}}
SAMPLE = {"sample": {"n": 6, "steps": 5}}
MARKUP, FORMULA = "<script>alert(1)</script>", r"$\nonsense{$"


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.tags, self.sources, self.texts = folder, set(), [], []
        self.feed((folder / "report.html").read_text(encoding="utf-8"))
        self.text = " ".join(self.texts)
        self.plots = {path.stem for path in (folder / "plots").iterdir()}

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.sources += [value for name, value in attrs if name in ("src", "href") and value[0] != "#"]

    def handle_data(self, data):
        self.texts += [data.strip()] * bool(data.strip())

    def row_after(self, *cells):
        return next(
            self.texts[i + len(cells) :]
            for i in range(len(self.texts))
            if tuple(self.texts[i : i + len(cells)]) == cells
        )


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def run(tmp_path):
    def train(rows, stages, *, hidden=(4,), data=None, labels=None, **model):
        if isinstance(rows, pd.DataFrame):
            rows.to_csv(path := tmp_path / "rows.csv", index=False)
        elif sparse.issparse(rows):
            sparse.save_npz(path := tmp_path / "rows.npz", rows)
        else:
            np.savez(path := tmp_path / "rows.npz", x=rows, **({} if labels is None else {"y": labels}))
        config = {"data": {"train": str(path), **(data or {})}, "model": {"hidden": list(hidden), **model}}
        if labels is not None and "finetune" not in str(stages):
            config["model"]["labels"] = True
        fitted = dbn.train(config | {"stages": stages}, out=tmp_path / "run", quiet=True)
        return fitted, Page(tmp_path / "run")

    return train


def test_a_dbn_on_images_gets_a_self_contained_page(run, rng):
    style = dict(matplotlib.rcParams)
    images = rng.integers(0, 256, (60, 4, 4), dtype=np.uint8)
    stages = [PRETRAIN, {"updown": {"epochs": 2}}, "evaluate", SAMPLE]
    fitted, page = run(images, stages, hidden=(5, 3), labels=np.arange(60) % 3)
    assert page.plots == {
        *("samples", "chain", "filters", "reconstructions", "confusion", "moments", "associations"),
        *("curves-pretrain", "curves-updown", "active-units", "unit-preferences"),
    }
    assert all(source.startswith("data:image/") for source in page.sources)
    embedded = {b64decode(source.partition(",")[2]) for source in page.sources}
    assert embedded == {path.read_bytes() for path in (page.folder / "plots").iterdir()}
    results = fitted.results["evaluate"]
    estimate = results["log_likelihood"]
    for fact in (f"{results['error']:.2%}", estimate["method"], estimate["binarization"], "is a proxy"):
        assert fact in page.text
    assert "single weight is no such association" in page.text
    samples = np.load(page.folder / "samples.npy")
    assert samples.shape == (6, 4, 4)
    assert 1 < samples.max() <= 255
    assert (page.folder / "samples.png").exists()
    assert style == dict(matplotlib.rcParams)


def test_a_users_text_stays_text(run, rng):
    table = pd.DataFrame(
        {
            MARKUP: rng.normal(size=60),
            FORMULA: rng.choice([FORMULA, MARKUP, "日本語"], 60),
            "id": range(60),
            "kind": np.resize([FORMULA, MARKUP], 60),
        }
    )
    table.loc[::7, MARKUP] = np.nan
    stages = [PRETRAIN, {"finetune": {"epochs": 2, "compare": True}}, {"autoencoder": {"epochs": 1}}, SAMPLE]
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Glyph")
        fitted, page = run(table, stages, data={"target": "kind"})
    assert "script" not in page.tags
    assert {MARKUP, FORMULA, "Random weights", *fitted.encoder.notices} <= set(page.texts)
    assert {"histograms", "confusion", "codes", "associations"} <= page.plots
    assert "filters" not in page.plots
    assert list(pd.read_csv(page.folder / "samples.csv")) == [MARKUP, FORMULA]


def test_samples_of_a_dbm_carry_their_labels(run, rng):
    stages = [PRETRAIN, EVALUATE, {"dbm": {"epochs": 2}}, EVALUATE, SAMPLE]
    _, page = run(rng.normal(size=(60, 2)), stages, hidden=(4, 3), labels=np.resize(["cat", "dog"], 60))
    samples = pd.read_csv(page.folder / "samples.csv")
    assert samples.shape == (6, 3)
    assert samples.iloc[:, -1].tolist() == ["cat"] * 3 + ["dog"] * 3
    assert "deep Boltzmann machine" in page.text
    assert page.row_after("dbm", "Validation error")[0].endswith("%")


def test_finetuning_alone_on_several_targets_shows_nothing_generative(run, rng):
    table = pd.DataFrame(rng.normal(size=(60, 4)) * [1, 1, 1, 500], columns=list("abyz"))
    fitted, page = run(table, [FINETUNE, EVALUATE], data={"target": ["y", "z"], "test_fraction": 0.2})
    assert page.plots == {"predictions", "curves-finetune", "weights"}
    assert float(page.row_after("z")[0]) == pytest.approx(
        fitted.results["evaluate"]["rmse_by_target"]["z"], 1e-3
    )
    assert not list(page.folder.glob("samples.*"))


def test_the_autoencoder_meets_a_pca_of_the_training_rows(run, rng, tmp_path):
    train, test = (rng.uniform(size=(rows, 3, 3, 3)) ** 2 for rows in (50, 20))
    np.save(tmp_path / "test.npy", test)
    data = {"test": str(tmp_path / "test.npy"), "valid_fraction": 0}
    fitted, page = run(train, [PRETRAIN, {"autoencoder": {"epochs": 2}}, EVALUATE], hidden=(6, 3), data=data)
    train, test = (fitted.encode(rows).numpy() for rows in (train, test))
    pca = PCA(3, svd_solver="full").fit(train)
    expected = ((pca.inverse_transform(pca.transform(test)) - test) ** 2).sum(1).mean()
    assert float(page.row_after("PCA", "3")[0]) == pytest.approx(expected, 2e-3)
    own = fitted.results["evaluate"]["squared_error"]
    assert float(page.row_after("Autoencoder", "3")[0]) == pytest.approx(own, 1e-3)


def test_one_column_one_unit_and_no_validation_rows(run, rng):
    stages = [
        PRETRAIN,
        {"autoencoder": {"epochs": 1}},
        "evaluate",
        {"sample": {"n": 100, "temperatures": 2, "steps": 2}},
    ]
    _, page = run(
        pd.DataFrame({"a": rng.normal(size=30)}), stages, hidden=(1,), data={"valid_fraction": 0}, table=False
    )
    assert page.row_after("Free-energy gap")[0] == "not known"
    assert "only one input" in page.text
    assert "flatters" in page.text


def test_wide_sparse_rows_are_listed_and_saved_as_an_array(run, monkeypatch):
    monkeypatch.setattr("dbn.pipeline.stages.sample._MOST_CSV_COLUMNS", 200)
    rows = (sparse.random(30, 300, density=0.02, random_state=0, format="csr") > 0).astype(np.float32)
    _, page = run(rows, [PRETRAIN, SAMPLE], hidden=(2,))
    assert "Largest entries" in page.texts
    assert np.load(page.folder / "samples.npy").shape == (6, 300)


def test_word_counts(run, rng):
    counts = rng.multinomial(9, np.full(5, 0.2), size=40)
    _, page = run(counts, [PRETRAIN, SAMPLE], visible="multinomial")
    assert pd.read_csv(page.folder / "samples.csv").sum(axis=1).tolist() == [9] * 6
    assert "histograms" in page.plots


def test_warnings_are_issued_and_shown(run, rng):
    with pytest.warns(DBNWarning, match="ignore the data"):
        _, page = run(np.zeros((40, 3, 3)), [PRETRAIN])
    assert "ignore the data" in page.text


def test_reporting_changes_no_parameter_and_no_global_stream(run, rng, monkeypatch):
    write_report, pages = Task.write_report, []

    def twice(task, folder, warned):
        before = {name: value.clone() for name, value in task.fitted.model.state_dict().items()}
        for seed in (1, 2):
            with torch.random.fork_rng():
                state = torch.manual_seed(seed).get_state()
                write_report(task, folder, list(warned))
                assert torch.equal(state, torch.get_rng_state())
            pages.append(folder.report.read_bytes())
        torch.testing.assert_close(task.fitted.model.state_dict(), before, rtol=0, atol=0, equal_nan=True)

    monkeypatch.setattr(Task, "write_report", twice)
    images = rng.uniform(size=(40, 3, 3))
    images[::3, 1] = np.nan
    run(images, [PRETRAIN], data={"missing": "allow"})
    assert pages[0] == pages[1]
