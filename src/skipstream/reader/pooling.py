"""Sums and means over groups of matrix rows, such as a text's words or a word's n-grams.

Group i consists of the row indices `rows[offsets[i]:offsets[i + 1]]`. An index of -1 stands for
an unknown item and is skipped.
"""

import numpy as np
from numpy.typing import NDArray

from skipstream.reader.top_k import Floats

# Bounds the temporary copy of the gathered rows, whatever the size of a group.
_ROWS_PER_CHUNK = 4096


def count_known_rows(rows: NDArray[np.integer], offsets: NDArray[np.integer]) -> NDArray[np.int64]:
    """Return the number of indices other than -1 in each group."""
    return np.diff(np.concatenate([[0], np.cumsum(rows >= 0)])[offsets])


def sum_row_groups(
    vectors: Floats, rows: NDArray[np.integer], offsets: NDArray[np.integer]
) -> Floats:
    """Return the sum of each group's rows of `vectors`, with shape (len(offsets) - 1, dim)."""
    group_ends = count_known_rows(rows, offsets).cumsum().tolist()
    known_rows = rows[rows >= 0]
    sums = np.zeros((len(group_ends), vectors.shape[1]), np.float32)
    ones = np.ones(_ROWS_PER_CHUNK, np.float32)
    for group_sum, group_start, group_end in zip(sums, [0, *group_ends], group_ends, strict=False):
        for start in range(group_start, group_end, _ROWS_PER_CHUNK):
            chunk = known_rows[start : min(start + _ROWS_PER_CHUNK, group_end)]
            group_sum += ones[: len(chunk)] @ vectors.take(chunk, axis=0)
    return sums


def average_row_groups(
    vectors: Floats,
    rows: NDArray[np.integer],
    offsets: NDArray[np.integer],
    divisors: NDArray[np.integer],
) -> Floats:
    """Return each group's sum divided by its entry in `divisors`. An empty group gives zeros."""
    means = sum_row_groups(vectors, rows, offsets)
    means /= np.maximum(divisors, 1)[:, None]
    return means
