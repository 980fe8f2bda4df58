"""Windows as the power in each band of frequencies, which does not depend on where a vibration starts."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd

from dbn.data.cells import is_numeric
from dbn.data.dataset import Dataset, dense_rows
from dbn.data.series.windows import series_name, windowed
from dbn.data.settings import DataSettings
from dbn.errors import DBNError

_SHORTEST, _USUAL_BANDS, _CHUNK_VALUES = 8, 128, 2**20


def _log_powers(windows: pd.DataFrame, most_bands: int) -> np.ndarray:
    """Gaps count as silence, and a window that is mostly gaps has no spectrum."""
    values = windows.to_numpy(float, na_value=np.nan)
    seen, size = ~np.isnan(values), values.shape[1]
    means = np.nansum(values, 1, keepdims=True) / seen.sum(1, keepdims=True).clip(1)
    taper = np.hanning(size + 2)[1:-1] * seen
    powers = np.abs(np.fft.rfft(np.nan_to_num(values - means) * taper)[:, 1:]) ** 2
    edges = np.linspace(0, size // 2, min(most_bands, size // 2) + 1).astype(int)
    bands = (
        np.add.reduceat(powers, edges[:-1], 1)
        / np.diff(edges)
        / np.square(taper).sum(1, keepdims=True).clip(1e-9)
    )
    # The logarithm would otherwise make more of the chance dips in the noise than of the peaks above it.
    floor = np.median(bands, 1, keepdims=True) + 1e-10 * bands.max(1, keepdims=True) + 1e-30
    return np.where(seen.mean(1, keepdims=True) > 0.5, np.log10(bands + floor), np.nan)


def _as_spectra(dataset: Dataset, most_bands: int, are_windows: bool) -> Dataset:
    """Columns `NAME[f1]` and so on. Unless these `are_windows`, the numbers in each row are one signal."""
    table = dataset.inputs
    table = table if isinstance(table, pd.DataFrame) else pd.DataFrame(dense_rows(table, slice(None)))
    signals, others = defaultdict(list), []
    for place, (name, column) in enumerate(table.items()):
        if is_numeric(column):
            signals[series_name(str(name)) if are_windows else "signal"].append(place)
        elif not are_windows or str(name).endswith("[t]"):
            others.append(place)
    if (size := min(map(len, signals.values()), default=0)) < _SHORTEST:
        raise DBNError(
            f"data.spectrum needs signals of at least {_SHORTEST} numbers, but these have {size}. If each "
            "row is one moment, cut them by data.window."
        )
    parts, step = [], max(1, _CHUNK_VALUES // size)
    for name, places in signals.items():
        chunks = (table.iloc[start : start + step, places] for start in range(0, len(table), step))
        bands = np.concatenate([_log_powers(chunk, most_bands) for chunk in chunks])
        parts.append(pd.DataFrame(bands, table.index, [f"{name}[f{k + 1}]" for k in range(bands.shape[1])]))
    return replace(dataset, inputs=pd.concat([*parts, table.iloc[:, others]], axis=1))


def windows_and_spectra(dataset: Dataset, settings: DataSettings, *, forecast: bool = False) -> Dataset:
    """The rows that data.window and data.spectrum make, if either is set."""
    if settings.window:
        dataset = windowed(dataset, settings.window, forecast=forecast, settings=settings)
    bands = _USUAL_BANDS if settings.spectrum is True else settings.spectrum
    return _as_spectra(dataset, bands, bool(settings.window)) if bands else dataset
