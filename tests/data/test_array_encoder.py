import json
import pickle
import tracemalloc

import numpy as np
import pytest
import torch
from scipy import sparse

from dbn.data import DataSettings, dataset, encoder_from_dict, fit_encoder
from dbn.data.encoders import fitting
from dbn.errors import DBNError, DBNWarning

pytestmark = pytest.mark.filterwarnings("error")
RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("values", "visible", "family"),
    [
        (RANDOM.integers(0, 256, (9, 4, 5), dtype=np.uint8), "auto", "bernoulli"),
        (RANDOM.integers(0, 256, (9, 784), dtype=np.uint8), "auto", "bernoulli"),
        (RANDOM.integers(0, 17, (9, 4, 5)).astype(float), "auto", "bernoulli"),
        (RANDOM.random((9, 4)) < 0.5, "auto", "bernoulli"),
        (RANDOM.normal(1e6, 2, (9, 4, 5, 3)), "auto", "gaussian"),
        (RANDOM.normal(5, 2, (9, 4)), "auto", "gaussian"),
        (RANDOM.random((9, 4)), "gaussian", "gaussian"),
        (RANDOM.exponential(9, (9, 4, 2)), "relu", "relu"),
        (RANDOM.integers(0, 2, (9, 4)), "spin", "spin"),
        (RANDOM.integers(0, 6, (9, 4)), "binomial", "binomial"),
        (RANDOM.integers(0, 6, (9, 4)), "multinomial", "multinomial"),
    ],
)
def test_arrays_come_back_in_their_shape_and_units(values, visible, family):
    encoder = pickle.loads(pickle.dumps(fit_encoder(values, visible=visible)))
    encoder = encoder_from_dict(json.loads(json.dumps(encoder.to_dict(), allow_nan=False)))
    encoded = encoder.encode(values).tensor()
    assert [(block["units"], block["size"]) for block in encoder.units] == [(family, values[0].size)]
    assert encoder.image_shape == (values.shape[1:] if values.ndim > 2 else None)
    assert encoded.dtype == torch.float32
    assert encoded.abs().max() <= (1 if family in ("bernoulli", "spin") else 6)
    np.testing.assert_allclose(encoder.decode(encoded), values, rtol=0, atol=1e-4)


def test_images_share_one_scaling_and_its_jacobian():
    images = np.random.default_rng(1).normal(3, 2, (30, 2, 2)) * [1, 10]
    images[0, 0, 0] = np.nan
    encoder = fit_encoder(images)
    expected = (images - np.nanmean(images)) / np.nanstd(images)
    np.testing.assert_allclose(encoder.encode(images).tensor(), expected.reshape(30, 4), atol=1e-6)
    np.testing.assert_allclose(
        encoder.log_jacobian(images)[:2], -np.log(np.nanstd(images)) * np.array([3, 4])
    )
    filled = encoder.fill(images, torch.zeros(30, 4))
    np.testing.assert_allclose(filled, np.nan_to_num(images, nan=np.nanmean(images)))


def test_new_rows_are_clipped_or_refused():
    values = np.random.default_rng(2).random((20, 2, 2))
    encoder = fit_encoder(values)
    with pytest.warns(DBNWarning, match="clipped"):
        assert encoder.encode(values * 1.2).tensor().max() == 1
    assert encoder.encode(values.reshape(20, 4)).width == 4
    for bad, message in [
        (values * 255, "Scale the new rows"),
        (values * np.inf, "inf"),
        (values[:, 0], "shape"),
    ]:
        with pytest.raises(DBNError, match=message):
            encoder.encode(bad)
    with pytest.raises(DBNError, match=r"need values in 0\.\.1"):
        fit_encoder(values, visible="bernoulli").encode(values * 1.2)


@pytest.mark.parametrize(("visible", "sign"), [("auto", 1), ("multinomial", 1), ("auto", -1)])
def test_a_wide_sparse_matrix_is_never_dense(visible, sign):
    random = np.random.default_rng(3)
    places = (random.integers(0, 1000, 20_000), random.integers(0, 20_000, 20_000))
    counts = sparse.coo_matrix((sign * random.integers(1, 9, 20_000), places), shape=(1000, 20_000))
    tracemalloc.start()
    encoder = fit_encoder(counts, visible=visible)
    batch = encoder.encode(counts).take(torch.tensor([5, 2]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8e6
    raw = counts.tocsr()[[5, 2]].toarray()
    np.testing.assert_allclose(encoder.decode(batch), raw, rtol=1e-6)
    assert batch.abs().max() == (raw.max() if visible == "multinomial" else 1)


@pytest.mark.parametrize("columns", [{}, {1: "categorical"}])
def test_a_memory_map_encodes_like_the_array(tmp_path, monkeypatch, columns):
    monkeypatch.setattr(dataset, "_CHUNK_VALUES", 100)
    monkeypatch.setattr(fitting, "_SAMPLE_VALUES", 100)
    values = np.random.default_rng(4).normal(5, [1, 1, 30], (3000, 3))
    values[:, 1], values[-1, 0] = np.arange(3000) % 4, np.nan
    np.save(tmp_path / "x.npy", values)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    encoder = fit_encoder(mapped, settings=DataSettings(columns=columns))
    lazy, eager = encoder.encode(mapped), encoder.encode(values)
    assert lazy.has_gaps
    torch.testing.assert_close(lazy.tensor(), eager.tensor(), equal_nan=True, rtol=0, atol=0)
    np.testing.assert_allclose(encoder.log_jacobian(mapped), encoder.log_jacobian(values))
