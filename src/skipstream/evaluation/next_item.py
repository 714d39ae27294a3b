"""Next-item metrics: the rank of each held-out event among all recommendable items."""

import math
from collections import Counter
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from skipstream.errors import InputError
from skipstream.evaluation.holdout import GroupBatch, Holdout
from skipstream.evaluation.ranking import PopularityRanker, Ranking, TargetBlock, rank_by_model
from skipstream.evaluation.results import NextItemResult, RankingMetrics
from skipstream.reader.arguments import require_positive
from skipstream.reader.embeddings import Embeddings
from skipstream.reader.top_k import TILE_SIZE, map_in_threads
from skipstream.storage.path import AnyPath
from skipstream.tables.table import Table

DEFAULT_TOP_K = 10
_QUERY_LENGTH = 5
# A smaller fraction of repeated targets is attributed to duplicate rows in the log.
_MIN_REPEAT_FRACTION = 0.01


class _MetricSums:
    """The running sums of one ranking method."""

    def __init__(self, is_candidate: NDArray[np.bool_], top_k: int) -> None:
        self._top_k, self._candidate_count = top_k, int(is_candidate.sum())
        self._is_recommended = np.zeros_like(is_candidate)
        self.target_count, self._hit_count, self._gain_sum, self._reciprocal_sum = 0, 0, 0.0, 0.0

    def add_ranking(self, ranking: Ranking) -> None:
        hit_ranks = ranking.ranks[ranking.ranks <= self._top_k]
        self.target_count += len(ranking.ranks)
        self._hit_count += len(hit_ranks)
        self._gain_sum += float(np.sum(1 / np.log2(1 + hit_ranks)))
        self._reciprocal_sum += float(np.sum(1 / ranking.ranks))
        self._is_recommended[ranking.top_rows] = True

    def compute_metrics(self, total_count: int) -> RankingMetrics:
        divisor = max(self.target_count, 1)
        return RankingMetrics(
            hit_rate=self._hit_count / divisor,
            ndcg=self._gain_sum / divisor,
            mrr=self._reciprocal_sum / divisor,
            catalog_coverage=int(self._is_recommended.sum()) / max(self._candidate_count, 1),
            overall_hit_rate=self._hit_count / total_count,
        )


def evaluate_next_item(
    embeddings: Embeddings,
    holdout: AnyPath | Table,
    *,
    top_k: int = DEFAULT_TOP_K,
    exclude_seen: bool | None = None,
) -> NextItemResult:
    """Rank each held-out event by the score of `Embeddings.recommend`, and by popularity.

    A target's query is the last 5 in-vocabulary items before it, including earlier targets. A
    target is unscored if it is out of vocabulary or has no query. Ties go to the lower row index.

    Args:
        embeddings: The model, which must have context vectors.
        holdout: A run's `holdout/`, or other Parquet with the list columns `history` and `targets`.
        top_k: The length of each recommendation list.
        exclude_seen: Whether to exclude the earlier items of a group, which makes a repeated
            target a miss. By default they are excluded if fewer than 1% of targets are repeats.

    Returns:
        The metrics of both rankings, and the numbers of scored and unscored targets.

    Raises:
        InputError: `holdout` is missing, malformed or empty, `top_k` is < 1, or `embeddings` has
            no context vectors.
    """
    require_positive(top_k=top_k)
    events, contexts = Holdout.open(holdout), embeddings.load_contexts()
    if exclude_seen is None:
        exclude_seen = not _has_repeats(events)
    is_finite = all(
        math.isfinite(np.vecdot(matrix, matrix).max(initial=0))
        for matrix in (embeddings.vectors, contexts.matrix)
    )
    # The last element is for row -1, an unknown item.
    has_vector, is_candidate = (np.append(x.is_trained, False) for x in (embeddings, contexts))
    baseline = PopularityRanker(embeddings.counts, contexts.is_trained)
    counts: Counter[str] = Counter()

    def iter_blocks() -> Iterator[TargetBlock]:
        for batch in events.iter_batches():
            rows = np.array(embeddings.find_rows(batch.items), np.int64)[batch.codes]
            counts.update(
                total=int(np.count_nonzero(batch.is_target)),
                unknown=int(np.count_nonzero(batch.is_target & ~is_candidate[rows])),
                repeated=int(np.count_nonzero(batch.is_target & batch.is_repeat)),
            )
            yield from _split_batch(batch, rows, has_vector[rows], is_candidate[rows], exclude_seen)

    def rank_block(block: TargetBlock) -> tuple[Ranking | None, Ranking]:
        model_ranking = rank_by_model(embeddings, block, top_k) if is_finite else None
        return model_ranking, baseline.rank_targets(block, top_k)

    model_sums, popularity_sums = (_MetricSums(contexts.is_trained, top_k) for _ in range(2))
    for model_ranking, popularity_ranking in map_in_threads(rank_block, iter_blocks()):
        popularity_sums.add_ranking(popularity_ranking)
        if model_ranking is not None:
            model_sums.add_ranking(model_ranking)
    if not (total_count := counts["total"]):
        raise InputError(
            f"{events.name} has no targets; lower events.holdout, or use a log with longer groups"
        )
    return NextItemResult(
        name=events.name,
        top_k=top_k,
        model=model_sums.compute_metrics(total_count)
        if is_finite
        else RankingMetrics(*[math.nan] * 5),
        popularity=popularity_sums.compute_metrics(total_count),
        scored=popularity_sums.target_count,
        total=total_count,
        unknown_targets=counts["unknown"],
        repeated_targets=counts["repeated"],
        exclude_seen=exclude_seen,
    )


def _has_repeats(events: Holdout) -> bool:
    target_count = repeat_count = 0
    for batch in events.iter_batches():
        target_count += int(np.count_nonzero(batch.is_target))
        repeat_count += int(np.count_nonzero(batch.is_target & batch.is_repeat))
    return repeat_count >= _MIN_REPEAT_FRACTION * target_count


def _split_batch(
    batch: GroupBatch,
    rows: NDArray[np.int64],
    has_vector: NDArray[np.bool_],
    is_candidate: NDArray[np.bool_],
    exclude_seen: bool,
) -> Iterator[TargetBlock]:
    """Yield the targets that can be scored. The three arrays are parallel to `batch.codes`."""
    is_exclusion = is_candidate & ~batch.is_repeat & exclude_seen
    query_rows, excluded_rows = rows[has_vector], rows[is_exclusion]
    # Element i is the number of such items before index i.
    query_counts, exclusion_counts = (np.append(0, x.cumsum()) for x in (has_vector, is_exclusion))
    group_starts = batch.offsets[:-1].repeat(np.diff(batch.offsets))
    has_query = query_counts[:-1] > query_counts[group_starts]
    target_indices = np.flatnonzero(batch.is_target & is_candidate & has_query)
    for start in range(0, len(target_indices), TILE_SIZE):
        indices = target_indices[start : start + TILE_SIZE]
        query_indices = query_counts[indices, None] + np.arange(-_QUERY_LENGTH, 0)
        is_in_group = query_indices >= query_counts[group_starts[indices], None]
        yield TargetBlock(
            rows=rows[indices],
            query_rows=np.where(is_in_group, query_rows.take(query_indices, mode="clip"), -1),
            seen_rows=excluded_rows,
            seen_starts=exclusion_counts[group_starts[indices]],
            seen_stops=exclusion_counts[indices],
            is_excluded=batch.is_repeat[indices] & exclude_seen,
        )
