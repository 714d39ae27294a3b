"""Ranks blocks of held-out targets by the recommendation score and by popularity."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skipstream.reader.contexts import append_weight_column
from skipstream.reader.embeddings import Embeddings
from skipstream.reader.top_k import Exclusions, Floats, Indices, TopKAccumulator


@dataclass(frozen=True)
class TargetBlock:
    """Targets and their queries. Every array but `seen_rows` has one element or row per target."""

    rows: Indices
    # The items of each query, padded with -1.
    query_rows: Indices
    # The ranking for target i omits `seen_rows[seen_starts[i]:seen_stops[i]]`, which are distinct.
    seen_rows: Indices
    seen_starts: Indices
    seen_stops: Indices
    # Whether the target is among those rows.
    is_excluded: NDArray[np.bool_]

    @cached_property
    def exclusions(self) -> Exclusions:
        counts = self.seen_stops - self.seen_starts
        indices = np.arange(counts.sum()) + np.repeat(self.seen_stops - counts.cumsum(), counts)
        return Exclusions.from_ragged(self.seen_rows[indices], counts)


class Ranking(NamedTuple):
    # The 1-based rank of each target. It is infinite for an excluded one.
    ranks: NDArray[np.float64]
    # The rows that are in the top k of some target.
    top_rows: NDArray[np.integer]


def rank_by_model(embeddings: Embeddings, block: TargetBlock, top_k: int) -> Ranking:
    """Rank by the score of `Embeddings.recommend`. Ties go to the lower row index."""
    is_item = block.query_rows[..., None] >= 0
    means = embeddings.vectors[block.query_rows].mean(axis=1, where=is_item)
    queries = append_weight_column(means, embeddings.popularity_weight)
    candidates = embeddings.load_contexts().candidates
    # A matrix product rounds as the tiles do, so that equal vectors have equal scores.
    target_scores = (queries @ candidates.matrix[block.rows].T).diagonal()
    accumulator = TopKAccumulator(len(queries), min(top_k, len(candidates.matrix)))
    ranks = np.ones(len(queries))
    for start, scores in candidates.iter_tiles(queries, block.exclusions):
        accumulator.add_tile(scores, start)
        ranks += _count_preceding_columns(scores, block.rows - start, target_scores)
    ranks[block.is_excluded] = np.inf
    top_rows, _ = accumulator.get_results()
    return Ranking(ranks, top_rows[top_rows >= 0])


def _count_preceding_columns(scores: Floats, columns: Indices, target_scores: Floats) -> Indices:
    """Count the scores of each row that rank before its target, whose column may be outside."""
    width = scores.shape[1]
    # To exceed the next lower float is to exceed or equal the target's score.
    bounds = np.where(columns >= width, np.nextafter(target_scores, -np.inf), target_scores)
    is_preceding = scores > bounds[:, None]
    inside = np.flatnonzero((columns >= 0) & (columns < width))
    is_preceding[inside, columns[inside]] = False
    # Counting packed bits is several times faster than `count_nonzero` along an axis.
    counts = np.bitwise_count(np.packbits(is_preceding, axis=1)).sum(axis=1, dtype=np.int64)
    ties = np.flatnonzero(scores[inside] == target_scores[inside, None])
    tie_indices, tie_columns = np.divmod(ties, width)
    tie_rows = inside[tie_indices]
    return counts + np.bincount(tie_rows[tie_columns < columns[tie_rows]], minlength=len(counts))


class PopularityRanker:
    """Ranks the candidates by descending count, or without counts by row index."""

    def __init__(self, counts: Indices | None, is_candidate: NDArray[np.bool_]) -> None:
        rows = np.flatnonzero(is_candidate)
        self._rows = rows if counts is None else rows[(-counts[rows]).argsort(kind="stable")]
        # The inverse of `_rows`.
        self._indices = np.zeros(len(is_candidate), np.int64)
        self._indices[self._rows] = np.arange(len(rows))

    def rank_targets(self, block: TargetBlock, top_k: int) -> Ranking:
        query_indices, excluded_rows = block.exclusions
        indices, excluded_indices = self._indices[block.rows], self._indices[excluded_rows]
        is_preceding = excluded_indices < indices[query_indices]
        ranks = 1 + indices - np.bincount(query_indices[is_preceding], minlength=len(indices))
        prefix = self._rows[: top_k + np.max(block.seen_stops - block.seen_starts)]
        is_allowed = np.ones((len(indices), len(prefix)), np.bool_)
        in_prefix = excluded_indices < len(prefix)
        is_allowed[query_indices[in_prefix], excluded_indices[in_prefix]] = False
        is_top = is_allowed & (is_allowed.cumsum(axis=1, dtype=np.int32) <= top_k)
        return Ranking(np.where(block.is_excluded, np.inf, ranks), prefix[is_top.any(axis=0)])
