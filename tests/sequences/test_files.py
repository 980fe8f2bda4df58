"""Alignments as people save them, their weights and their splits."""

import gzip

import numpy as np
import pandas as pd
import pytest

from dbn.data import DataSettings, fit_encoder, load_splits, read_table, write_table
from dbn.data.sequences import similarity
from dbn.errors import DBNError, DBNWarning

CLEAN = pd.DataFrame({"name": ["a", "b", "c"], "sequence": ["MKV-LAWDEFGH", "-RVQLAWDEFGH", "MKIQL--DEFGX"]})
FORMS = {
    "plain.fasta": ">a\nMKV-LAWDEFGH\n>b\n-RVQLAWDEFGH\n>c\nMKIQL--DEFGX",
    "wrapped.FA": "Top\r\n>>a\r\nMKV-LA\r\nWDEFGH\r\n\r\n> b\r\n-RVQL AWDEFGH*\r\n>c\r\nMKIQL--DEFGX\r\n",
    "lower.afa": "\ufeff>a\nmkv-lawdefgh\n>b\n-RVQLAWDEFGH\n>c\nmkiql--defgx\n",
    "dots.fasta": ">a\nMKV.LAWDEFGH\n>b\n.RVQLAWDEFGH\n>c\nMKIQL..DEFGX\n",
    "unnamed.txt": ">a\nMKV-LAWDEFGH\n>b\n-RVQLAWDEFGH\n>c\nMKIQL--DEFGX\n",
    "hmmer.a2m": ">a\nMK..V-LAWDEFGH.\n>b\n-RggVQLAWDEFGH.\n>c\nMKs.IQL--DEFGXk\n",
    "bare.a2m": ">a\nMK.V-LAWDEFGH\n>b\n-R.VQLAWDEFGH\n>c\nMK.IQL--DEFGX\n",
    "hhblits.a3m": "#1\n>ss_pred\nCCHHHHHHHHCC\n>a\nMKV-LAWDEFGH\n>b\n-RggVQLAWDEFGH\n>c\nMKsIQL--DEFGXk\n\0",
    "pfam.sto": "# STOCKHOLM 1.0\na MK..V-LA\nb -RggVQLA\nc MKs.IQL-\n\na WDEFGH\nb WDEFGH\nc -DEFGX\n//\n",
    "rfam.stk": "# STOCKHOLM 1.0\na MK-V-LAWDEFGH\nb -RGVQLAWDEFGH\nc MK-IQL--DEFGX\n#=GC RF "
    "xx.xxxxxxxxxx\n//\n",
}


def written(folder, name, text):
    (folder / name).write_bytes(text.encode())
    return folder / name


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_table(name, tmp_path):
    pd.testing.assert_frame_equal(read_table(written(tmp_path, name, FORMS[name])), CLEAN)


def test_insertions_in_plain_fasta_are_announced(tmp_path):
    with pytest.warns(DBNWarning, match="insertions"):
        assert read_table(written(tmp_path, "a.fasta", FORMS["hmmer.a2m"])).equals(CLEAN)


@pytest.mark.parametrize("name", ["out.fasta", "out.fa.gz", "out.csv"])
def test_what_is_written_reads_back(name, tmp_path):
    write_table(CLEAN, tmp_path / name)
    encoder = fit_encoder(table := read_table(tmp_path / name))
    assert encoder.decode(encoder.encode(table).tensor())["sequence"].equals(CLEAN["sequence"])
    assert table["name"].tolist() == ["a", "b", "c"]
    assert not name.endswith("gz") or gzip.decompress((tmp_path / name).read_bytes()).startswith(b">a\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            ">a\nMKV\n>odd one\nMKVL\n>c\nMRV\n",
            r"record 2 \('odd one'\) has 4 sites, but record 1 .* has 3.*aligning",
        ),
        (">a\nMKV\n>b\n>c\nMRV\n", r"record 2 \('b'\) is empty"),
        (">a\nMKV\n>b\nM7V\n", r"site 2 of record 2 \('b'\) is '7', an unknown letter"),
        (">a\nACGUACGUACGU\n>b\nACGUACGUACGE\n", "is 'E', which is an unknown letter in RNA"),
        (">a\nMKV\n", "family of one"),
        (">a\nMKV\n>b\nMKV\n", "family of one"),
        ("MKV\nMRV\n", "holds no sequence"),
        (f">a\n{'A' * 5001}\n", "the limit is 5,000"),
    ],
)
def test_bad_alignments_say_what_is_wrong(text, message, tmp_path):
    with pytest.raises(DBNError, match=message):
        fit_encoder(read_table(written(tmp_path, "bad.fasta", text)))


def test_the_alphabet_is_found_and_missing_letters_are_gaps():
    def encoder_of(*texts):
        return fit_encoder(pd.DataFrame({"Sequence": texts}))

    assert [encoder_of(*pair).alphabet for pair in (("ACGT", "ANG-"), ("ACGU", "acgn"), ("MKV", "NNV"))] == [
        "DNA",
        "RNA",
        "protein",
    ]
    rows = encoder_of("ACGU", "ACGA").encode(["T-NA"]).tensor().view(4, 5)
    assert rows[[0, 1, 3]].argmax(1).tolist() == [3, 4, 0]
    assert rows.isnan().all(1).tolist() == [False, False, True, False]
    with pytest.warns(DBNWarning, match="'B'.*missing"):
        assert encoder_of("MKV", "MRV").encode(["MBV"]).has_gaps
    assert encoder_of("MKV", "MRV").codes(["MggK.V", "mKv"]).tolist() == [[10, 8, 17]] * 2
    with pytest.warns(DBNWarning, match="'seq' may hold aligned sequences"):
        fit_encoder(pd.DataFrame({"seq": ["AC" * 10, "CA" * 10], "x": [1, 2]}))
    assert encoder_of("first", "second", "first").stored_as == "table"


@pytest.mark.parametrize("sites", [10, 300])
def test_weights_and_distances_match_the_definition(sites, monkeypatch):
    monkeypatch.setattr(similarity, "_COLUMNS", 16)
    monkeypatch.setattr(similarity, "_ROWS", 8)
    random = np.random.default_rng(0)
    codes = (random.random((70, sites)) < random.uniform(0, 0.15, (70, 1))).astype(np.uint8)[
        random.integers(70, size=90)
    ]
    distinct = np.unique(codes, axis=0)
    differences = (codes[:, None] != distinct).sum(2)
    expected = 1 / (differences <= sites // 10).sum(1) / (codes[:, None] == codes).all(2).sum(1)
    np.testing.assert_allclose(similarity.neighbour_weights(codes, 0.9), expected)
    np.testing.assert_array_equal(
        similarity.nearest_distances(codes, distinct[5:]), differences[:, 5:].min(1)
    )


def test_identical_sequences_stay_in_one_split_and_count_once():
    random = np.random.default_rng(0)
    distinct = ["".join(random.choice([*"ACGU"], 30)) for _ in range(100)]
    table = pd.DataFrame({"sequence": random.choice(distinct, 600)})
    splits = load_splits(DataSettings(train=table, test_fraction=0.2, reweight=0.9), seed=0)
    parts = splits.train, splits.valid, splits.test
    counts = [part.inputs["sequence"].nunique() for part in parts]
    assert sum(counts) == table["sequence"].nunique() and sum(map(len, parts)) == 600
    assert counts[2] == pytest.approx(20, abs=1)
    assert [part.weights.sum() for part in parts] == pytest.approx(counts)
    with pytest.raises(DBNError, match="aligned sequences"):
        load_splits(DataSettings(train=pd.DataFrame({"x": range(30)}), reweight=0.9), seed=0)


@pytest.mark.parametrize("seed", range(6))
def test_copies_take_no_class_out_of_training_and_no_unlabelled_row_into_a_test(seed):
    texts = ["".join(np.random.default_rng(row).choice([*"ACGU"], 30)) for row in range(40)]
    table = pd.DataFrame(
        {"sequence": [*texts, *texts, texts[0]], "y": [None] * 40 + ["a", "b"] * 20 + ["rare"]}
    )
    splits = load_splits(DataSettings(train=table, target="y", test_fraction=0.5), seed=seed)
    assert "rare" in splits.train.targets["y"].tolist()
    assert len(splits.test) >= 20 and splits.test.targets["y"].notna().all()
    assert not set(splits.test.inputs["sequence"]) & set(splits.train.inputs["sequence"])
