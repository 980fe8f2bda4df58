import gzip
import hashlib
import struct
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pandas as pd
import pooch
import pytest
from PIL import Image
from pydantic import ValidationError
from scipy import sparse

from dbn.data import DataSettings, fit_target, load_splits, named, read_dataset
from dbn.errors import DBNError

IMAGES = np.random.default_rng(0).integers(0, 256, (12, 4, 5), dtype=np.uint8)
LABELS = np.arange(12, dtype=np.uint8) % 3


@pytest.fixture(autouse=True)
def no_shared_data(monkeypatch):
    monkeypatch.delenv("DBN_DATA", raising=False)


def load(train, **settings):
    return load_splits(DataSettings(train=train, **settings), seed=0)


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def write_idx_set(folder):
    folder.mkdir()
    contents = [idx(IMAGES), idx(LABELS), idx(IMAGES[:3]), idx(LABELS[:3])]
    for name, content in zip(named.IDX_FILES["train"] + named.IDX_FILES["test"], contents, strict=True):
        (folder / f"{name}.gz").write_bytes(gzip.compress(content))
    return [hashlib.sha256(content).hexdigest() for content in contents]


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    folder = tmp_path / "mirror"
    checksums = write_idx_set(folder)
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setattr(named, "DOWNLOADS", {"mnist": (f"http://127.0.0.1:{server.server_port}/", checksums)})
    monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / "cache")
    monkeypatch.setattr("pooch.core.time.sleep", lambda _: None)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield folder
    server.shutdown()
    server.server_close()


def test_a_download_is_cached(mirror):
    first = load("mnist")
    for file in mirror.iterdir():
        file.unlink()
    for splits in (first, load("mnist")):
        np.testing.assert_array_equal(splits.train.inputs, IMAGES)
        assert splits.test.targets["label"].tolist() == [0, 1, 2]


def test_a_download_that_breaks_off_is_tried_again(mirror, monkeypatch):
    images = mirror / "train-images-idx3-ubyte.gz"
    whole = images.read_bytes()
    images.write_bytes(whole[:20])
    monkeypatch.setattr("pooch.core.time.sleep", lambda _: images.write_bytes(whole))
    np.testing.assert_array_equal(load("mnist").train.inputs, IMAGES)


def test_a_wrong_or_failed_download_is_not_kept(mirror, tmp_path):
    images = mirror / "train-images-idx3-ubyte.gz"
    images.write_bytes(gzip.compress(idx(IMAGES[::-1])))
    with pytest.raises(DBNError, match="checksum is wrong"):
        load("mnist")
    images.unlink()
    with pytest.raises(DBNError, match="DBN_DATA"):
        load("mnist")
    assert not list((tmp_path / "cache" / "mnist").iterdir())


def test_names_are_found_under_dbn_data(tmp_path, monkeypatch):
    monkeypatch.setattr(named, "DOWNLOADS", {})
    monkeypatch.setenv("DBN_DATA", str(tmp_path))
    write_idx_set(tmp_path / "fashion-mnist")
    assert len(read_dataset("fashion-mnist", DataSettings())) == 3
    (tmp_path / "density" / "toy").mkdir(parents=True)
    for split, rows in [("train", 4), ("valid", 3), ("test", 2)]:
        (tmp_path / "density" / "toy" / f"{split}.csv.gz").write_bytes(gzip.compress(b"0,1,1\n" * rows))
    splits = load_splits(DataSettings(train="toy").relative_to(tmp_path / "configs"), seed=0)
    assert [len(part) for part in (splits.train, splits.valid, splits.test)] == [4, 3, 2]


def test_digits_has_a_fixed_stratified_test_split():
    splits, other = load("digits"), load_splits(DataSettings(train="digits"), seed=1)
    assert len(splits.train) + len(splits.valid) + len(splits.test) == 1797
    assert splits.test.targets["label"].value_counts().between(35, 37).all()
    assert (splits.train.inputs.shape[1:], splits.train.inputs.max()) == ((8, 8), 1)
    np.testing.assert_array_equal(splits.test.inputs, other.test.inputs)
    assert not np.array_equal(splits.valid.inputs, other.valid.inputs)


def test_array_files_with_their_labels(tmp_path):
    np.save(tmp_path / "x.npy", IMAGES)
    (tmp_path / "x.idx").write_bytes(idx(IMAGES))
    np.savetxt(tmp_path / "y.csv", LABELS, fmt="%d")
    np.savez(tmp_path / "pair.npz", X=IMAGES, y=LABELS)
    np.savez(tmp_path / "splits.npz", x_train=IMAGES, y_train=LABELS, x_test=IMAGES[:2], y_test=LABELS[:2])
    pairs = [{"inputs": name, "labels": "y.csv"} for name in ("x.npy", "x.idx")]
    for source in [*pairs, "pair.npz", "splits.npz"]:
        splits = load_splits(DataSettings(train=source).relative_to(tmp_path), seed=0)
        np.testing.assert_array_equal(splits.train.inputs, IMAGES)
        assert splits.train.targets["label"].tolist() == LABELS.tolist()
    assert len(splits.test) == 2
    assert isinstance(load(tmp_path / "x.npy").train.inputs, np.memmap)


def test_a_sparse_file_stays_sparse(tmp_path):
    sparse.save_npz(tmp_path / "s.npz", sparse.eye(5, format="coo"))
    assert load(tmp_path / "s.npz").train.inputs.nnz == 5


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.idx", "x.idx.gz"])
def test_missing_and_truncated_files(tmp_path, name):
    path = tmp_path / name
    with pytest.raises(DBNError, match="does not exist"):
        load(path)
    np.save(tmp_path / "x.npy", IMAGES)
    np.savez(tmp_path / "x.npz", IMAGES)
    (tmp_path / "x.idx").write_bytes(idx(IMAGES))
    (tmp_path / "x.idx.gz").write_bytes(gzip.compress(idx(IMAGES)))
    for length in (len(path.read_bytes()) - 20, 6, 0):
        path.write_bytes(path.read_bytes()[:length])
        with pytest.raises(DBNError, match="truncated"):
            load(path)


def test_pickles_and_huge_headers_are_refused(tmp_path):
    np.save(tmp_path / "x.npy", np.array([{}], dtype=object))
    np.savez(tmp_path / "x.npz", np.array([{}], dtype=object))
    for name in ("x.npy", "x.npz"):
        with pytest.raises(DBNError, match="never loaded"):
            load(tmp_path / name)
    (tmp_path / "x.idx").write_bytes(struct.pack(">HBBII", 0, 8, 2, 2**30, 2**30))
    with pytest.raises(DBNError, match="limit"):
        load(tmp_path / "x.idx")


def test_nan_in_an_array_file_needs_consent(tmp_path):
    np.save(tmp_path / "x.npy", [[1.0, 2.0], [np.nan, 3.0]])
    with pytest.raises(DBNError, match=r"row 2.*data\.missing"):
        load(tmp_path / "x.npy")
    assert len(load(tmp_path / "x.npy", missing="allow").train) == 2


def test_a_folder_of_images_is_labelled_by_subfolder(tmp_path):
    for position, label in enumerate(["bus", "bus", "train"]):
        (tmp_path / label).mkdir(exist_ok=True)
        Image.fromarray(IMAGES[position]).save(tmp_path / label / f"{position}.png")
    train = load(tmp_path).train
    np.testing.assert_array_equal(train.inputs, IMAGES[:3])
    assert train.targets["label"].tolist() == ["bus", "bus", "train"]
    Image.new("RGB", (5, 4), "red").save(tmp_path / "bus" / "red.png")
    assert load(tmp_path).train.inputs.shape == (4, 4, 5, 3)
    Image.new("L", (9, 9)).save(tmp_path / "train" / "big.png")
    with pytest.raises(DBNError, match=r"big\.png is 9×9"):
        load(tmp_path)


def test_targets_by_name_or_position(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("size,Kind\n1.5,3\n2.5,\n3.5,7\n")
    for target in ("Kind", "kind", 1, -1):
        train = load(path, target=target).train
        assert list(train.inputs) == ["size"]
        assert fit_target(train.targets).classes.dtype == np.int64
    with pytest.raises(DBNError, match="Did you mean 'size'"):
        load(path, target="sise")
    assert read_dataset(path, DataSettings(target="price")).targets is None


def test_separate_sources_replace_the_held_out_splits(tmp_path):
    table = pd.DataFrame({"a": range(100), "y": [0, 1] * 50})
    table.to_csv(tmp_path / "t.csv", index=False)
    table[:7].to_csv(tmp_path / "v.csv", index=False)
    splits = load(tmp_path / "t.csv", valid=tmp_path / "v.csv", unlabeled=tmp_path / "v.csv", target="y")
    assert (len(splits.train), len(splits.valid), splits.unlabeled.targets) == (100, 7, None)
    assert list(splits.unlabeled.inputs) == ["a"]


@pytest.mark.parametrize(
    "bad", [{"encoding": "hex"}, {"separator": '"'}, {"valid_fraction": 0.5, "test_fraction": 0.5}]
)
def test_bad_settings_are_refused(bad):
    with pytest.raises(ValidationError):
        DataSettings(**bad)
