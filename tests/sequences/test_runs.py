"""A planted family through every door, and direct couplings in tables."""

import numpy as np
import pandas as pd
import pytest
import torch
from runs import QUICK_EVALUATE, assert_same_tensors, break_off, fails, quick_table, skip_the_report, succeeds

import dbn
from dbn.data import read_table, write_table
from dbn.errors import DBNError
from dbn.inference.direct_couplings import hidden_covariance

pytestmark = pytest.mark.filterwarnings("ignore::dbn.DBNWarning")
CONTACTS = {(1, 7), (7, 12), (2, 9), (4, 10)}


def family(count, seed=0):
    """A pairwise model on a forest: in each contact, the second site tends to pair with the first."""
    random = np.random.default_rng(seed)
    codes = random.integers(4, size=(count, 12))
    for first, second in sorted(CONTACTS):
        codes[:, second - 1] = np.where(
            random.random(count) < 0.75, 3 - codes[:, first - 1], codes[:, second - 1]
        )
    texts = ["".join(row) for row in np.array([*"ACGU"])[codes]]
    return pd.DataFrame({"name": [f"seq {number}" for number in range(count)], "sequence": texts})


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("family"), family(2000)
    write_table(table, folder / "family.fasta")
    write_table(
        family(3, seed=1).assign(sequence=["ACGUACUACGUA", "ACGUACAACGUA", "ACGUACNACGUA"]), folder / "new.fa"
    )
    assert (
        "independent sequences"
        in succeeds("init", folder / "family.fasta", "--out", folder / "a.yaml").output
    )
    shorter = "pretrain.epochs=120 pretrain.learning_rate=0.01 evaluate.temperatures=100 sample.steps=40"
    succeeds(
        "train",
        folder / "a.yaml",
        "--out",
        folder / "run",
        "model.hidden.0.size=16",
        "pretrain.motif_decay=0.03",
        *shorter.split(),
    )
    return folder / "run"


def test_couplings_recover_the_planted_pairs_and_not_their_echo(run):
    couplings = dbn.load(run).couplings()
    assert couplings.index.tolist() == couplings.columns.tolist() == [*range(1, 13)]
    ranked = couplings.where(np.triu(np.ones((12, 12), bool), 1)).stack().sort_values(ascending=False)
    assert set(ranked.index[:4]) == CONTACTS
    # Sites 1 and 12 agree in two rows of three, but only through site 7.
    assert couplings.loc[1, 12] < 0.5 * ranked.iloc[3]


def test_the_run_beats_independent_sites_and_shows_its_work(run):
    results = dbn.load(run).results["evaluate"]
    scores = results["sequences"]
    assert results["log_likelihood"]["value"] > scores["independent_sites"] + 1.5
    assert scores["pair_correlation_r"] > 0.9
    assert scores["sample_distance"] == pytest.approx(scores["held_out_distance"], abs=0.25)
    assert {"logos.png", "contacts.png", "statistics.png"} <= {
        path.name for path in (run / "plots").iterdir()
    }
    assert len(read_table(run / "samples.fasta")) == 1000


def test_scores_keep_their_names_and_a_scan_agrees_with_them(run, tmp_path):
    succeeds("score", run, run.parent / "new.fa", "--out", tmp_path / "scores.csv")
    scores = pd.read_csv(tmp_path / "scores.csv", index_col="name")["score"]
    assert scores["seq 0"] > scores["seq 1"] + 2
    succeeds("score", run, run.parent / "new.fa", "--mutations", "--out", tmp_path / "scan.csv")
    scan = pd.read_csv(tmp_path / "scan.csv").set_index(["name", "site", "mutant"])
    assert len(scan) == (12 + 12 + 11) * 4
    assert scan.loc[("seq 0", 7, "A"), "change"] == pytest.approx(scores["seq 1"] - scores["seq 0"], abs=1e-6)
    fitted = dbn.load(run)
    for query in (
        "acguacuacgua",
        ["ACGTACTACGTA"],
        pd.Series(["ACGUACUACGUA"]),
        {"sequence": "ACGUACUACGUA"},
    ):
        assert fitted.score_samples(query) == pytest.approx([scores["seq 0"]])


def test_held_sites_steer_samples_and_cooling_sharpens_them(run, tmp_path):
    def paired(*options):
        succeeds(
            "sample", run, "-n", 400, "--given", "1=a", "--seed", 0, *options, "--out", tmp_path / "s.fasta"
        )
        drawn = read_table(tmp_path / "s.fasta")["sequence"]
        assert (drawn.str[0] == "A").all()
        return (drawn.str[6] == "U").mean()

    assert paired() == pytest.approx(0.81, abs=0.1)
    assert paired("--temperature", 0.5) > 0.93


def test_impute_fills_only_the_missing_letter(run, tmp_path):
    succeeds("impute", run, run.parent / "new.fa", "--out", tmp_path / "filled.fasta")
    expected = family(3).assign(sequence=["ACGUACUACGUA", "ACGUACAACGUA", "ACGUACUACGUA"])
    assert read_table(tmp_path / "filled.fasta").equals(expected)


def test_wrong_queries_are_explained(run, tmp_path):
    (tmp_path / "short.fa").write_text(">mine\nACGU\n")
    out = "--out", tmp_path / "out.csv"
    assert "('mine') has 4 sites, but the model has 12" in fails("score", run, tmp_path / "short.fa", *out)
    assert "--mutations" in fails("score", run, run.parent / "new.fa", "--explain", 2, *out)
    assert "Sites run from 1 to 12" in fails("sample", run, "--given", "13=A", *out)
    assert "temperature" in fails("sample", run, "--temperature", 2, *out)


def test_a_family_with_missing_letters_and_labels_resumes_exactly(tmp_path, monkeypatch):
    skip_the_report(monkeypatch)
    table = family(200)
    table["kind"] = (table["sequence"].str[0] < "G").astype(int)
    table.loc[::40, "sequence"] = "N" + table["sequence"].str[1:]
    table.to_csv(tmp_path / "family.csv", index=False)
    config = {
        "data": {"train": str(tmp_path / "family.csv"), "target": "kind", "reweight": 0.8},
        "model": {"hidden": [{"size": 6, "units": "drelu"}]},
        "stages": [{"pretrain": {"epochs": 4, "motif_decay": 0.1}}, {"finetune": {"epochs": 15}}],
    }
    fitted = dbn.train(config, out=tmp_path / "whole", quiet=True)
    break_off(config, tmp_path / "broken", 15)
    dbn.train(config, out=tmp_path / "broken", resume=True, quiet=True)
    assert_same_tensors(tmp_path / "whole", tmp_path / "broken")
    new = family(100, seed=1)["sequence"]
    assert (fitted.predict(new) == (new.str[0] < "G")).mean() > 0.9
    assert "log_likelihood" in fitted.evaluate(samples=False, **QUICK_EVALUATE["evaluate"])


@pytest.mark.parametrize("hidden", ["bernoulli", "drelu", {"units": "categorical", "categories": [2, 3]}])
def test_the_hidden_covariance_is_the_normalisers_curvature(hidden, generator):
    rbm, row = dbn.RBM(3, 5, hidden=hidden, generator=generator).double(), torch.ones(1, 3).double()
    model = rbm.undirected()
    expected = torch.autograd.functional.jacobian(model.hidden.mean, model.hidden_field(row)[0])
    torch.testing.assert_close(hidden_covariance(model, row).detach(), expected, atol=1e-5, rtol=0)


def test_a_tables_couplings_are_partial_correlations():
    random = np.random.default_rng(0)
    a, noise, more, alone = random.normal(size=(4, 2000))
    table = pd.DataFrame({"a": 100 * a, "b": a + noise, "c": -(a + noise + more), "alone": alone})
    table["word"] = np.where(
        random.random(2000) < 1 / (1 + np.exp(-2 * alone)), "up", random.choice(["x", "y"], 2000)
    )
    fitted = dbn.train(quick_table(table), quiet=True)
    couplings = fitted.couplings()
    assert couplings.loc["a", "b"] == pytest.approx(0.5, abs=0.06)
    assert couplings.loc["b", "c"] == pytest.approx(0.5**0.5, abs=0.06)
    assert (
        max(couplings.loc["a", "c"], couplings.loc["word", "b"]) < 0.1 < 0.3 < couplings.loc["word", "alone"]
    )
    with pytest.raises(DBNError, match="aligned sequences"):
        fitted.score_mutations(table)
    with pytest.raises(DBNError, match="single RBM"):
        fitted.sample(3, temperature=0.5)


def test_a_chain_of_bits_is_coupled_link_by_link():
    bits = (np.random.default_rng(0).random((3000, 6)) < [0.5, *[0.2] * 5]).cumsum(1) % 2
    couplings = dbn.train(
        {"data": {"train": bits}, "model": {"hidden": [24]}, "stages": ["pretrain"]}, quiet=True
    ).couplings()
    assert np.diag(couplings, 1).min() > 5 * np.triu(couplings, 2).max()


def test_the_onnx_file_takes_a_code_for_each_site(run, tmp_path, monkeypatch):
    monkeypatch.setattr("dbn.models.layer_pair._FILL_ITERATIONS", 1)
    fitted, codes = dbn.load(run), np.array([[0, 1, 2, 3, 4, np.nan] * 2, [3, 2, 1] * 4], np.float32)
    succeeds("export", run, "--out", tmp_path / "model.onnx")
    session = pytest.importorskip("onnxruntime").InferenceSession(tmp_path / "model.onnx")
    expected = fitted.transform(["ACGU-N" * 2, "UGC" * 4])
    np.testing.assert_allclose(session.run(None, {"inputs": codes})[0], expected, atol=1e-4)
