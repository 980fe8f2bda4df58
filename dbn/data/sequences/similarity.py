"""How alike the sequences of an alignment are, from their (sequences, sites) codes."""

from collections.abc import Iterator

import numpy as np

from dbn.errors import DBNError

MOST_REWEIGHTED = 200_000
_ROWS, _COLUMNS = 64, 4096


def first_twins(codes: np.ndarray) -> np.ndarray:
    """For each sequence, the position of the first that is identical to it."""
    firsts: dict[bytes, int] = {}
    return np.array([firsts.setdefault(row.tobytes(), place) for place, row in enumerate(codes)])


def _matches(rows: np.ndarray, others: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """The number of equal sites in each pair, a block at a time, so that all work stays in the cache."""
    kind = np.uint8 if rows.shape[1] < 256 else np.uint16
    for left in range(0, len(others), _COLUMNS):
        by_site = np.ascontiguousarray(others[left : left + _COLUMNS].T)
        for top in range(0, len(rows), _ROWS):
            part = rows[top : top + _ROWS]
            counts = np.zeros((len(part), by_site.shape[1]), kind)
            for own, theirs in zip(part.T, by_site, strict=True):
                counts += (own[:, None] == theirs).view(np.uint8)
            yield slice(top, top + len(part)), counts


def neighbour_weights(codes: np.ndarray, identity: float) -> np.ndarray:
    """1 / the number of distinct sequences with this share of equal sites or more. Copies share a weight."""
    firsts, owners, copies = np.unique(first_twins(codes), return_inverse=True, return_counts=True)
    if len(firsts) > MOST_REWEIGHTED:
        raise DBNError(
            f"data.reweight compares every pair, so it takes at most {MOST_REWEIGHTED:,} distinct sequences, "
            f"not {len(firsts):,}. Set data.max_rows, or remove that key."
        )
    distinct, neighbours = codes[firsts], np.zeros(len(firsts))
    least = int(np.ceil(identity * codes.shape[1] - 1e-9))
    for start in range(0, len(distinct), _COLUMNS):
        # Each pair of blocks is compared once, and counts for both.
        block = distinct[start : start + _COLUMNS]
        for rows, counts in _matches(distinct[: start + _COLUMNS], block):
            near, others = np.divmod(np.flatnonzero(counts >= least), len(block))
            neighbours[rows] += np.bincount(near, minlength=len(counts))
            if rows.start < start:
                neighbours[start : start + _COLUMNS] += np.bincount(others, minlength=len(block))
    return (1 / (neighbours * copies))[owners]


def nearest_distances(codes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each sequence, the number of sites at which the nearest of the others differs."""
    best = np.zeros(len(codes), np.int64)
    for rows, counts in _matches(codes, others):
        best[rows] = np.maximum(best[rows], counts.max(1))
    return codes.shape[1] - best
