"""Selection of the most frequent words. With vocab.fixed, they are not a table's first rows."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from skipstream.arrays import to_numpy_view
from skipstream.tables.model import Model, get_vector_matrix, iter_vector_batches
from skipstream.tables.table import Table


def has_fixed_ids(model: Model) -> bool:
    return bool(model.settings.get("vocab.fixed"))


def sort_rows_by_count(counts: NDArray[np.int64]) -> NDArray[np.intp]:
    """Return the row indices by descending count, and among equal counts in ascending order."""
    return np.argsort(-counts, kind="stable")


def select_frequent_rows(model: Model, limit: int | None) -> NDArray[np.bool_] | None:
    """Return a mask of the `limit` most frequent words, or None if they are the first rows."""
    if limit is None or limit >= model.embeddings.row_count or not has_fixed_ids(model):
        return None
    counts = to_numpy_view(model.embeddings.read(["count"])["count"].combine_chunks())
    is_selected = np.zeros(len(counts), bool)
    is_selected[sort_rows_by_count(counts)[:limit]] = True
    return is_selected


def read_selected_vectors(
    table: Table, dim: int, columns: list[str], is_selected: NDArray[np.bool_]
) -> tuple[pa.Table, NDArray[np.float32]]:
    """Like `read_vectors`, for the rows that the mask `is_selected` marks."""
    vectors = np.empty((np.count_nonzero(is_selected), dim), np.float32)
    column_batches = []
    input_offset = output_offset = 0
    for batch in iter_vector_batches(table, dim, [*columns, "vector"]):
        selected = batch.filter(is_selected[input_offset : input_offset + len(batch)])
        if len(selected):
            vectors[output_offset : output_offset + len(selected)] = get_vector_matrix(selected)
        column_batches.append(selected.select(columns))
        input_offset, output_offset = input_offset + len(batch), output_offset + len(selected)
    return pa.Table.from_batches(column_batches), vectors
