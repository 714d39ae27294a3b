"""Exact top-k search by dot product for many queries, in NumPy.

Scores are computed in cache-sized tiles. Each query has a threshold, a lower bound on its k-th
best score, so that only a few scores of a tile are examined again.
"""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

type Floats = NDArray[np.float32]
type Indices = NDArray[np.int64]
# The candidate rows and scores of consecutive queries, each of shape (query_count, k).
type TopK = tuple[NDArray[np.integer], Floats]
# The rows and scores of one query's best candidates, by descending score.
type SearchResult = tuple[list[int], list[float]]

# A tile has at most this many queries, and the square of this many scores.
TILE_SIZE = 1024
# Greater than the score of an excluded row, which is -inf.
MIN_THRESHOLD = np.finfo(np.float32).min
_MAX_THREAD_COUNT = 16
_INDEX_MASK = np.int64(0xFFFF_FFFF)
_EMPTY_KEY = np.iinfo(np.int64).min
# The BLAS thread limit is global, so two threads must not set and restore it concurrently.
_blas_limit_lock = threading.RLock()


class Exclusions(NamedTuple):
    """Parallel arrays: query `query_indices[i]` must not return `rows[i]`. `rows` is ascending."""

    query_indices: Indices
    rows: Indices

    @classmethod
    def from_ragged(cls, rows: Indices, row_counts: Sequence[int] | Indices) -> Exclusions:
        """Convert the concatenated `rows` of all queries, of which query i has `row_counts[i]`."""
        order = rows.argsort()
        return cls(np.arange(len(row_counts)).repeat(row_counts)[order], rows[order])


_NO_EXCLUSIONS = Exclusions(np.empty(0, np.int64), np.empty(0, np.int64))


@dataclass(frozen=True)
class Candidates:
    """The rows to search. Row i has the score `scales[i] * (matrix[i] @ query)`."""

    matrix: Floats
    # Ascending. No query returns these.
    excluded_rows: Indices = field(default_factory=lambda: _NO_EXCLUSIONS.rows)
    scales: Floats | None = None

    def iter_tiles(
        self, queries: Floats, exclusions: Exclusions = _NO_EXCLUSIONS, first_row: int = 0
    ) -> Iterator[tuple[int, Floats]]:
        """Yield each tile's first row and its scores (query_count, row_count), in one buffer."""
        width = max(min(TILE_SIZE**2 // len(queries), len(self.matrix)), 1)
        buffer = np.empty(len(queries) * width, np.float32)
        for start in range(first_row, len(self.matrix), width):
            vectors = self.matrix[start : start + width]
            stop = start + len(vectors)
            scores = buffer[: len(queries) * len(vectors)].reshape(len(queries), len(vectors))
            # The scales are applied to the smaller of `vectors` and `scores`.
            if self.scales is not None and vectors.size < scores.size:
                np.matmul(queries, (vectors * self.scales[start:stop, None]).T, out=scores)
            else:
                np.matmul(queries, vectors.T, out=scores)
                if self.scales is not None:
                    scores *= self.scales[start:stop]
            in_tile = find_range(self.excluded_rows, start, stop)
            scores[:, self.excluded_rows[in_tile] - start] = -np.inf
            in_tile = find_range(exclusions.rows, start, stop)
            scores[exclusions.query_indices[in_tile], exclusions.rows[in_tile] - start] = -np.inf
            yield start, scores

    def search_block(
        self, queries: Floats, k: int, exclusions: Exclusions = _NO_EXCLUSIONS
    ) -> TopK:
        """Return the top `k` of at most TILE_SIZE `queries`, as `TopKAccumulator` does."""
        accumulator = TopKAccumulator(len(queries), k)
        for start, scores in self.iter_tiles(queries, exclusions):
            accumulator.add_tile(scores, start)
        return accumulator.get_results()

    def search(
        self, queries: Floats, k: int, excluded_rows: Sequence[Sequence[int]]
    ) -> list[SearchResult]:
        """Return the `k` best rows for each query i, other than `excluded_rows[i]`."""
        k = max(min(k, len(self.matrix)), 1)

        def search_from(start: int) -> TopK:
            row_lists = excluded_rows[start : start + TILE_SIZE]
            rows = np.fromiter(chain.from_iterable(row_lists), np.int64)
            exclusions = Exclusions.from_ragged(rows, list(map(len, row_lists)))
            return self.search_block(queries[start : start + TILE_SIZE], k, exclusions)

        results: list[SearchResult] = []
        for rows, scores in map_in_threads(search_from, range(0, len(queries), TILE_SIZE)):
            if rows.min() >= 0:
                results += zip(rows.tolist(), scores.tolist(), strict=True)
            else:
                results += [
                    (query_rows[query_rows >= 0].tolist(), query_scores[query_rows >= 0].tolist())
                    for query_rows, query_scores in zip(rows, scores, strict=True)
                ]
        return results


def find_range(values: Indices, start: int, stop: int) -> slice:
    """Return the slice of the ascending `values` that are in `range(start, stop)`."""
    return slice(values.searchsorted(start), values.searchsorted(stop))


def map_in_threads[A, R](function: Callable[[A], R], arguments: Iterable[A]) -> Iterator[R]:
    """Yield the results in order, from at most `pa.cpu_count()` threads with one BLAS thread each.

    Unlike threads inside BLAS, these also select from their tiles in parallel.
    """
    arguments = iter(arguments)
    leading_arguments = list(islice(arguments, 2))
    arguments = chain(leading_arguments, arguments)
    # After the main thread has returned, an executor accepts no tasks.
    if len(leading_arguments) < 2 or not threading.main_thread().is_alive():
        yield from map(function, arguments)
        return
    from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

    thread_count = min(pa.cpu_count(), _MAX_THREAD_COUNT)
    with (
        _blas_limit_lock,
        threadpool_limits(1, "blas"),
        ThreadPoolExecutor(thread_count, "skipstream-top-k") as executor,
    ):
        yield from executor.map(function, arguments, buffersize=2 * thread_count)


class TopKAccumulator:
    """The best candidates so far of at most TILE_SIZE queries. `add_tile` is thread-safe."""

    def __init__(self, query_count: int, k: int) -> None:
        self._thresholds = np.full(query_count, MIN_THRESHOLD)
        # Ascending within each row. See `_encode_keys`.
        self._keys = np.full((query_count, k), _EMPTY_KEY)
        self._pending: list[tuple[NDArray[np.int16], Indices]] = []
        self._pending_count = 0
        self._is_empty = True
        self._lock = threading.Lock()

    def add_tile(self, scores: Floats, first_row: int, query_axis: int = 0) -> None:
        """Add the scores that reach their query's threshold. Queries lie along `query_axis`."""
        if self._is_empty:
            self._initialize_thresholds(scores.T if query_axis else scores)
        thresholds = self._thresholds if query_axis else self._thresholds[:, None]
        hits = np.flatnonzero(scores >= thresholds)
        indices = np.divmod(hits, scores.shape[1])
        keys = _encode_keys(scores.ravel()[hits], indices[1 - query_axis] + first_row)
        with self._lock:
            self._pending.append((indices[query_axis].astype(np.int16), keys))
            self._pending_count += len(keys)
            if 2 * self._pending_count > self._keys.size:
                self._merge_pending()

    def get_results(self) -> TopK:
        """Return the results by descending score, with ties going to the lower row.

        A query with fewer than k candidates is padded with the row -1 and the score NaN.
        """
        self._merge_pending()
        keys = self._keys[:, ::-1]
        return np.where(keys == _EMPTY_KEY, -1, ~keys & _INDEX_MASK), _decode_scores(keys)

    def _initialize_thresholds(self, scores: Floats) -> None:
        self._is_empty, k = False, self._keys.shape[1]
        if scores.shape[1] >= k:
            # The negation makes NaN, which is sorted last, the lowest score.
            sample = -scores[:, : max(TILE_SIZE, k)]
            sample.partition(k - 1, axis=1)
            self._thresholds = np.fmax(self._thresholds, -sample[:, k - 1])

    def _merge_pending(self) -> None:
        if not self._pending:
            return
        query_indices, keys = map(np.concatenate, zip(*self._pending, strict=True))
        self._pending, self._pending_count = [], 0
        query_count, k = self._keys.shape
        counts = np.bincount(query_indices, minlength=query_count)
        merged = np.full((query_count, k + counts.max()), _EMPTY_KEY)
        merged[:, :k] = self._keys
        is_pending = np.arange(counts.max()) < counts[:, None]
        merged[:, k:][is_pending] = keys[query_indices.argsort(kind="stable")]
        merged.sort(axis=1)
        self._keys = merged[:, -k:].copy()
        # An empty key decodes to NaN, which `fmax` ignores.
        self._thresholds = np.fmax(self._thresholds, _decode_scores(self._keys[:, 0]))


def _encode_keys(scores: Floats, rows: Indices) -> Indices:
    """Return integers that order by score, and then by descending row."""
    bits = (scores + np.float32(0)).view(np.int32)  # The addition turns -0.0 into 0.0.
    return _flip_negative_magnitudes(bits).astype(np.int64) << 32 | ~rows & _INDEX_MASK


def _decode_scores(keys: Indices) -> Floats:
    return _flip_negative_magnitudes((keys >> 32).astype(np.int32)).view(np.float32)


def _flip_negative_magnitudes(bits: NDArray[np.int32]) -> NDArray[np.int32]:
    """Convert the bits of floats to integers with the same order, or back."""
    return bits ^ (bits >> 31 & np.int32(0x7FFF_FFFF))
