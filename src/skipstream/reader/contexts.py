"""The context vectors, and the recommendation score that is computed from them.

    score(query, item) = mean(query's word vectors) · context(item) + weight * log(count(item))

With negatives drawn in proportion to count ** exponent, the dot product converges to
log P(item | query) - exponent * log(count) + constant (Levy and Goldberg 2014). With
weight = exponent, the score would therefore rank by P(item | query). A lower weight has a higher
hit rate in practice, because vectors that have not converged still encode popularity.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from skipstream.errors import DamagedError, InputError
from skipstream.linalg import find_nonzero_rows
from skipstream.reader.top_k import Candidates, Floats
from skipstream.tables.model import Model, get_vector_matrix, iter_vector_batches
from skipstream.tables.table import Table

# Fitted to the hit rates on a ratings log and a generated purchase log, at three exponents.
_WEIGHT_REDUCTION = 0.35


def get_popularity_weight(model: Model) -> float:
    """Return the default weight of log(count). A softmax is already an estimate of P(item)."""
    if model.settings.get("train.objective") == "softmax":
        return 0.0
    return max(float(model.settings["train.negative_exponent"]) - _WEIGHT_REDUCTION, 0.0)


def append_weight_column(queries: Floats, popularity_weight: float) -> Floats:
    """Return `queries` (n, dim) as rows (n, dim + 1) to multiply with `ContextTable.matrix`."""
    if not math.isfinite(popularity_weight):
        raise InputError(f"popularity_weight={popularity_weight} must be a finite number")
    extended = np.empty((len(queries), queries.shape[1] + 1), np.float32)
    extended[:, :-1], extended[:, -1] = queries, popularity_weight
    return extended


@dataclass(frozen=True)
class ContextTable:
    """Row i of `matrix` is the context vector of word i, followed by the log of its count."""

    matrix: Floats

    @classmethod
    def from_vectors(
        cls, vectors: ArrayLike, counts: NDArray[np.int64] | None, shape: tuple[int, ...]
    ) -> ContextTable:
        """Copy `vectors`, which must have `shape`. Without `counts`, every count is 1."""
        if np.shape(vectors) != shape:
            raise InputError(
                f"contexts has shape {np.shape(vectors)}, but vectors has shape {shape}; "
                "pass one context vector per word"
            )
        matrix = _allocate_matrix(
            np.ones(shape[0], np.int64) if counts is None else counts, shape[1]
        )
        matrix[:, :-1] = vectors
        return cls(matrix)

    @classmethod
    def read(cls, table: Table, counts: NDArray[np.int64], dim: int) -> ContextTable:
        """Read the first `len(counts)` rows of `table`."""
        matrix, offset = _allocate_matrix(counts, dim), 0
        for batch in iter_vector_batches(table, dim, ["vector"]):
            vectors = get_vector_matrix(batch)[: len(matrix) - offset]
            matrix[offset : offset + len(vectors), :-1] = vectors
            offset += len(vectors)
            if offset == len(matrix):
                break
        if offset < len(matrix):
            raise DamagedError(
                f"contexts/ has {offset:,} rows, but embeddings/ has {len(matrix):,}; "
                "`skipstream run --force` regenerates them"
            )
        return cls(matrix)

    @cached_property
    def is_trained(self) -> NDArray[np.bool_]:
        """A mask of the rows whose context vector is not zero. Only these are recommended."""
        return find_nonzero_rows(self.matrix[:, :-1])

    @cached_property
    def candidates(self) -> Candidates:
        return Candidates(self.matrix, np.flatnonzero(~self.is_trained))


def _allocate_matrix(counts: NDArray[np.int64], dim: int) -> Floats:
    matrix = np.empty((len(counts), dim + 1), np.float32)
    # A word that was carried over from a pretrained model has a count of 0.
    matrix[:, -1] = np.log(np.maximum(counts, 1))
    return matrix
