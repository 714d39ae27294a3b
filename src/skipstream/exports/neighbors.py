"""The neighbors export: the top k of every word, by cosine or by the recommendation score."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from skipstream.arrays import to_numpy_view
from skipstream.errors import DamagedError, InputError
from skipstream.exports.atomic_write import TemporaryFile
from skipstream.exports.top_k import SearchFunction, search_on_cpu
from skipstream.linalg import compute_inverse_norms, find_nonzero_rows
from skipstream.reader.contexts import ContextTable, append_weight_column, get_popularity_weight
from skipstream.reader.frequency import read_selected_vectors, select_frequent_rows
from skipstream.reader.top_k import Floats
from skipstream.storage.parquet import open_parquet_writer
from skipstream.tables.model import Model, read_vectors

SCHEMA = pa.schema(
    {"word": pa.string(), "rank": pa.int32(), "neighbor": pa.string(), "score": pa.float32()}
)
MAX_NEIGHBOR_COUNT = 1000
_MIN_ROWS_PER_GROUP = 1 << 18


@dataclass(frozen=True)
class NeighborOptions:
    """The arguments of `export` that only the neighbors format takes."""

    topn: int = 10
    score: str = "cosine"
    popularity_weight: float | None = None
    search: SearchFunction = search_on_cpu

    def __post_init__(self) -> None:
        if not 1 <= self.topn <= MAX_NEIGHBOR_COUNT:
            raise InputError(f"topn={self.topn} must be from 1 to {MAX_NEIGHBOR_COUNT:,}")
        if self.score not in ("cosine", "recommend"):
            raise InputError(f"unknown score {self.score!r}; choose cosine or recommend")
        if self.popularity_weight is not None and self.score == "cosine":
            raise InputError("popularity_weight does not affect a cosine; pass --score recommend")


def write_neighbors(
    model: Model, file: TemporaryFile, limit: int | None, options: NeighborOptions
) -> tuple[int, int]:
    """Write the neighbors, and return the numbers of written and of untrained words."""
    untrained_count = model.embedding_counters.untrained_words
    is_selected, names = select_frequent_rows(model, limit), ["word", "count"]
    if is_selected is None:
        row_limit = limit and limit + untrained_count
        columns, vectors = read_vectors(model.embeddings, model.dim, names, row_limit)
    else:
        columns, vectors = read_selected_vectors(model.embeddings, model.dim, names, is_selected)
    query_rows = np.flatnonzero(find_nonzero_rows(vectors))[:limit]
    if not len(query_rows):
        return 0, len(vectors)
    row_count = int(query_rows[-1]) + 1 if len(query_rows) == limit else len(vectors)
    queries = _select_rows(model, vectors, query_rows)
    del vectors
    if options.score == "cosine":
        queries *= compute_inverse_norms(queries)[:, None]
        candidates, candidate_rows = queries, query_rows
    else:
        weight = options.popularity_weight
        queries = append_weight_column(
            queries, get_popularity_weight(model) if weight is None else weight
        )
        counts = to_numpy_view(columns["count"].combine_chunks())[:row_count]
        table = model.open_auxiliary_table("contexts")
        if is_selected is None:
            contexts = ContextTable.read(table, counts, model.dim)
        else:
            _, matrix = read_selected_vectors(table, model.dim, [], is_selected)
            contexts = ContextTable.from_vectors(matrix, counts, matrix.shape)
        candidate_rows = np.flatnonzero(contexts.is_trained)
        candidates = _select_rows(model, contexts.matrix, candidate_rows)
        del contexts

    words = columns["word"].cast(pa.large_string()).combine_chunks()
    # One more than `topn`, because a word can be among its own results.
    k = min(options.topn + 1, len(candidates))
    with open_parquet_writer(
        file.path, SCHEMA, durable=True, use_dictionary=["word", "rank"]
    ) as writer:
        start, pending = 0, []
        for indices, scores in options.search(queries, candidates, k) if k else ():
            rows = query_rows[start : start + len(indices)]
            start += len(indices)
            if options.score == "cosine":
                scores = scores.clip(-1, 1)
            pending.append(_build_table(words, rows, candidate_rows[indices], scores, options.topn))
            if start == len(queries) or sum(map(len, pending)) >= _MIN_ROWS_PER_GROUP:
                writer.write_table(pa.concat_tables(pending))
                pending = []
    return len(query_rows), row_count - len(query_rows)


def _select_rows(model: Model, matrix: Floats, rows: NDArray[np.int64]) -> Floats:
    """Return `matrix[rows]` for ascending `rows`, which is a view if they are a prefix."""
    if not np.isfinite(np.vecdot(matrix, matrix)).all():
        raise DamagedError(
            f"{model.output} has a vector that is not finite; `skipstream run --force` retrains it"
        )
    return matrix[: len(rows)] if not len(rows) or rows[-1] < len(rows) else matrix[rows]


def _build_table(
    words: pa.Array,
    rows: NDArray[np.int64],
    neighbor_rows: NDArray[np.int64],
    scores: Floats,
    neighbor_count: int,
) -> pa.Table:
    """Return the first `neighbor_count` neighbors of each of `rows`, other than the row itself."""
    is_other = neighbor_rows != rows[:, None]
    ranks = is_other.cumsum(axis=1)
    is_kept = is_other & (ranks <= neighbor_count)
    columns = [
        words.take(rows.repeat(is_kept.sum(axis=1))),
        ranks[is_kept],
        words.take(neighbor_rows[is_kept]),
        scores[is_kept],
    ]
    return pa.table(columns, names=SCHEMA.names).cast(SCHEMA)
