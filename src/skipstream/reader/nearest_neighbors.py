"""Exact nearest-neighbor search by cosine, without a normalized copy of the table."""

from collections.abc import Sequence

import numpy as np

from skipstream.linalg import normalize_rows, normalize_vector
from skipstream.reader.dot_products import compute_dot_products
from skipstream.reader.top_k import (
    MIN_THRESHOLD,
    Candidates,
    Floats,
    Indices,
    SearchResult,
    find_range,
)

__all__ = [
    "Floats",
    "SearchResult",
    "find_nearest_neighbors",
    "find_query_neighbors",
    "select_top_scores",
]

# For one query, the threshold is computed from the maxima of groups of at most this many rows.
_MAX_GROUP_SIZE = 64
# Fewer scores are partitioned faster than they are grouped.
_MIN_GROUPED_SCORE_COUNT = 4096


def find_nearest_neighbors(
    vectors: Floats,
    inverse_norms: Floats,
    queries: Floats,
    neighbor_count: int,
    excluded_rows: Sequence[Sequence[int]],
    untrained_rows: Indices,
) -> list[SearchResult]:
    """Return the rows of `vectors` with the highest cosine to each query, and those cosines.

    Query i omits `excluded_rows[i]`, and every query omits the ascending `untrained_rows`. Ties go
    to the lower row index.
    """
    candidates = Candidates(vectors, untrained_rows, inverse_norms)
    results = candidates.search(normalize_rows(queries), neighbor_count, excluded_rows)
    return list(map(_clip_cosines, results))


def find_query_neighbors(
    vectors: Floats,
    inverse_norms: Floats,
    query: Floats,
    neighbor_count: int,
    excluded_rows: Sequence[int],
    untrained_rows: Indices,
) -> SearchResult:
    """Return the result of `find_nearest_neighbors` for one `query`, of shape (dim,).

    One score per row fits in memory, so this needs no tiles.
    """
    scores = compute_dot_products(vectors, normalize_vector(query))
    scores *= inverse_norms
    return _clip_cosines(select_top_scores(scores, neighbor_count, excluded_rows, untrained_rows))


def select_top_scores(
    scores: Floats, k: int, excluded_rows: Sequence[int], untrained_rows: Indices
) -> SearchResult:
    """Return the `k` best rows of `scores`, which is overwritten at the rows to omit."""
    for row in excluded_rows:
        if row < len(scores):
            scores[row] = -np.inf
    if len(untrained_rows):
        scores[untrained_rows[find_range(untrained_rows, 0, len(scores))]] = -np.inf
    rows = (scores >= _compute_threshold(scores, k)).nonzero()[0]
    rows = rows[(-scores[rows]).argsort(kind="stable")[:k]]
    return rows.tolist(), scores[rows].tolist()


def _compute_threshold(scores: Floats, k: int) -> np.float32:
    """Return a lower bound on the `k`-th best score.

    The k-th largest maximum of disjoint groups is such a bound. It is nearly tight if there are
    many more than k groups, and the maxima take a fraction of the time of partitioning all scores.
    """
    if len(scores) <= k:
        return MIN_THRESHOLD
    if len(scores) >= _MIN_GROUPED_SCORE_COUNT:
        group_size = min(_MAX_GROUP_SIZE, 1 + len(scores) // (32 * k))
        group_count = len(scores) // group_size
        scores = np.fmax.reduce(scores[: group_size * group_count].reshape(group_size, group_count))
    maxima = np.fmax(scores, MIN_THRESHOLD)
    maxima.partition(-k)
    return np.float32(maxima[-k])


def _clip_cosines(result: SearchResult) -> SearchResult:
    """Remove the rounding errors that exceed the range of a cosine."""
    rows, cosines = result
    if cosines and (cosines[0] > 1 or cosines[-1] < -1):
        return rows, np.clip(cosines, -1, 1).tolist()
    return result
