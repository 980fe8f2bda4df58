"""The data sets that are known by name."""

import gzip
import io
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dbn.data.dataset import Dataset
from dbn.errors import DBNError

IDX_FILES = {
    "train": ("train-images-idx3-ubyte", "train-labels-idx1-ubyte"),
    "test": ("t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte"),
}
# The address, and the SHA-256 of each file above once unpacked: mirrors compress the same bytes differently.
DOWNLOADS = {
    "mnist": (
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        (
            "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
            "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
            "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
            "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
        ),
    ),
    "fashion-mnist": (
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
        (
            "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
            "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
            "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
            "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
        ),
    ),
}
_RETRIES = 2


def digits() -> dict[str, Dataset]:
    """scikit-learn's 8×8 digits in 0..1. Every fifth image of each class is a test image."""
    from sklearn.datasets import load_digits

    bunch = load_digits()
    labels = pd.DataFrame({"label": bunch.target.astype(np.int64)})
    everything = Dataset((bunch.images / 16).astype(np.float32), labels)
    is_test = labels.groupby("label").cumcount().to_numpy() % 5 == 2
    return {"train": everything.subset(~is_test), "test": everything.subset(is_test)}


def download(name: str) -> Path:
    """The folder in the user's cache that holds the set's checked files."""
    import pooch

    def fetch_and_unpack(url: str, output: str, owner: Any) -> None:
        packed = io.BytesIO()
        pooch.HTTPDownloader(timeout=30)(url, packed, owner)
        try:
            Path(output).write_bytes(gzip.decompress(packed.getvalue()))
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError("The file is damaged.") from error  # Pooch tries again after a ValueError.

    address, checksums = DOWNLOADS[name]
    folder = Path(pooch.os_cache("dbn")) / name
    hashes = dict(zip(IDX_FILES["train"] + IDX_FILES["test"], checksums, strict=True))
    urls = {file: f"{address}{file}.gz" for file in hashes}
    source = pooch.Pooch(folder, address, hashes, urls, retry_if_failed=_RETRIES)
    for file, url in urls.items():
        try:
            source.fetch(file, downloader=fetch_and_unpack)
        except Exception as error:  # The network, the disk, gzip and the checksum each fail in their own way.
            cause = (
                "its checksum is wrong" if "SHA256" in str(error) else type(error.__cause__ or error).__name__
            )
            raise DBNError(
                f"Could not download {url} ({cause}). Try again, or put the four IDX files in a folder "
                f"named {name} and set the variable DBN_DATA to the folder above it."
            ) from error
    return folder
