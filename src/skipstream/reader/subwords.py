"""Vectors for out-of-vocabulary words, computed from the n-gram table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from skipstream.arrays import to_numpy_view
from skipstream.linalg import find_nonzero_rows
from skipstream.reader.pooling import average_row_groups, count_known_rows
from skipstream.reader.top_k import Floats
from skipstream.tables.model import Model, read_vectors
from skipstream.text.ngrams import find_bucket_rows, hash_ngrams


class NgramSettings(NamedTuple):
    """The arguments of `hash_ngrams` that a model was trained with."""

    min_length: int
    max_length: int
    bucket_count: int

    @classmethod
    def from_model(cls, model: Model) -> NgramSettings:
        settings = model.settings
        return cls(
            settings["train.min_ngram"], settings["train.max_ngram"], settings["train.buckets"]
        )


@dataclass(frozen=True)
class SubwordTable:
    """The trained n-gram vectors: `vectors[i]` belongs to the hash bucket `buckets[i]`."""

    # Ascending. A bucket that no vocabulary word hashes to was never trained and is not stored.
    buckets: NDArray[np.int32]
    vectors: Floats
    ngram_settings: NgramSettings

    @classmethod
    def from_model(cls, model: Model) -> SubwordTable | None:
        """Read the n-gram table of `model`, or return None if it is absent or empty."""
        table = model.open_subwords_table()
        if table is None or not table.row_count:
            return None
        columns, vectors = read_vectors(table, model.dim, ["bucket"])
        buckets = to_numpy_view(columns["bucket"].combine_chunks())
        return cls(buckets, vectors, NgramSettings.from_model(model))

    def compose_vectors(self, words: Sequence[str]) -> tuple[Floats, NDArray[np.bool_]]:
        """Return the mean of each word's trained n-grams, and a mask of the words that have any."""
        offsets, buckets = hash_ngrams(pa.array(words, pa.string()), *self.ngram_settings)
        rows = find_bucket_rows(self.buckets, buckets)
        ngram_counts = count_known_rows(rows, offsets)
        means = average_row_groups(self.vectors, rows, offsets, ngram_counts)
        return means, find_nonzero_rows(means)
