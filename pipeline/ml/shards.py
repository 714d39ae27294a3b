"""The tasks of `transform` for a table that is sharded by word hash. They run in Python workers.

Spark's cost is per row and per array element, so vectors and tokens are shuffled as pickled blocks.
A block's `group` identifies one replica of one shard. The replica's vectors have an even `group`
and its fragments the next, so that sorting by `group` puts the vectors first.
"""

import pickle
import sys
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count, groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyspark import cloudpickle

from skipstream.pipeline.ml.documents import DocumentTokens, build_dense_vectors
from skipstream.reader.nearest_neighbors import Floats
from skipstream.reader.pooling import average_row_groups, sum_row_groups

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # See documents.py.

BLOCK_SCHEMA = "group long, block binary"
PARTIAL_MEAN_SCHEMA = "key binary, shard int, partial_mean binary"

type Batches = Iterable[pa.RecordBatch]


class _Fragments(NamedTuple):
    """The tokens of several documents that hash to one shard. It is pickled as a plain tuple."""

    keys: pa.Array
    # Of the entire documents.
    token_counts: NDArray[np.int64]
    # Document i has the tokens `words[codes[offsets[i]:offsets[i + 1]]]`.
    offsets: NDArray[np.int64]
    codes: NDArray[np.int32]
    words: list[str]


@dataclass(frozen=True)
class ShardLayout:
    shard_count: int
    # Each replica of a shard is a task that receives the fragments of some of the documents.
    replica_count: int

    def split_vectors(self, batches: Batches) -> Iterator[pa.RecordBatch]:
        """Yield blocks of `word` and `vector`, each with the group of its shard's first replica."""
        for batch in filter(len, batches):
            vectors = batch["vector"].flatten().to_numpy().reshape(len(batch), -1)
            for shard, rows in _group_indices(self._compute_shards(batch["word"])):
                block = batch["word"].take(rows).to_pylist(), vectors[rows]
                yield _encode_block(2 * shard * self.replica_count, block)

    def split_documents(
        self, keys: pa.Array, documents: DocumentTokens
    ) -> Iterator[pa.RecordBatch]:
        """Yield one block of fragments for each replica that has a token of `documents`."""
        tokens, offsets, token_counts = documents
        # The replica depends only on the key, as a retried task may get its rows in another order.
        replicas = _compute_hashes(keys) % self.replica_count
        token_documents = np.repeat(np.arange(len(keys)), np.diff(offsets))
        token_shards = self._compute_shards(tokens.words)[tokens.codes]
        token_replicas = token_shards * self.replica_count + replicas[token_documents]
        for replica, indices in _group_indices(token_replicas):
            document_indices, starts = np.unique(token_documents[indices], return_index=True)
            word_indices, codes = np.unique(tokens.codes[indices], return_inverse=True)
            fragments = _Fragments(
                keys.take(document_indices),
                token_counts[document_indices],
                np.append(starts, len(indices)),
                codes.astype(np.int32),
                tokens.words.take(word_indices).to_pylist(),
            )
            yield _encode_block(2 * replica + 1, tuple(fragments))

    def compute_partial_means(self, batches: Batches) -> Iterator[pa.RecordBatch]:
        """Yield the partial means of one partition, whose blocks are sorted by `group`."""
        records = (record for batch in batches for record in zip(*batch.columns, strict=True))
        vector_group = None
        for group, group_records in groupby(records, key=lambda record: record[0].as_py()):
            blocks = (pickle.loads(block.as_buffer()) for _, block in group_records)
            if group % 2 == 0:
                vector_group, (row_by_word, vectors) = group, _merge_vector_blocks(blocks)
            elif vector_group == group - 1:  # Otherwise the shard of these fragments is empty.
                shard = group // 2 // self.replica_count
                for block in blocks:
                    yield _embed_fragments(_Fragments(*block), shard, row_by_word, vectors)

    def _compute_shards(self, words: pa.Array) -> NDArray[np.int64]:
        return _compute_hashes(words) % self.shard_count


def sum_partial_means(batches: Batches) -> Iterator[pa.RecordBatch]:
    """Yield the mean of each document of one partition, which is sorted by `key` and `shard`."""
    remainder: list[pa.RecordBatch] = []
    for batch in filter(len, batches):
        rows = pa.concat_batches([*remainder, batch])
        # Equal documents in different batches have the same key, and so repeat a partial mean.
        rows = rows.filter(_mark_run_starts(rows["key"]) | _mark_run_starts(rows["shard"]))
        last_start = int(np.flatnonzero(_mark_run_starts(rows["key"]))[-1])
        remainder = [rows[last_start:]]  # The next batch may continue the last document.
        if last_start:
            yield _sum_by_key(rows[:last_start])
    yield from map(_sum_by_key, remainder)


def _sum_by_key(rows: pa.RecordBatch) -> pa.RecordBatch:
    starts = np.flatnonzero(_mark_run_starts(rows["key"]))
    values = np.frombuffer(b"".join(rows["partial_mean"].to_pylist()), np.float32)
    means = sum_row_groups(
        values.reshape(len(rows), -1), np.arange(len(rows)), np.append(starts, len(rows))
    )
    return pa.record_batch({"key": rows["key"].take(starts), "mean": build_dense_vectors(means)})


def _merge_vector_blocks(
    blocks: Iterable[tuple[list[str], Floats]],
) -> tuple[dict[str, int], Floats]:
    """Return a shard's row index by word, and its vectors."""
    word_lists, matrices = zip(*blocks, strict=True)
    words = (word for word_list in word_lists for word in word_list)
    return dict(zip(words, count(), strict=False)), np.concatenate(matrices)


def _embed_fragments(
    fragments: _Fragments, shard: int, row_by_word: dict[str, int], vectors: Floats
) -> pa.RecordBatch:
    rows = np.array([row_by_word.get(word, -1) for word in fragments.words])
    means = average_row_groups(
        vectors, rows[fragments.codes], fragments.offsets, fragments.token_counts
    )
    encoded_means = pa.Array.from_buffers(
        pa.binary(means[0].nbytes), len(means), [None, pa.py_buffer(means)]
    )
    return pa.record_batch(
        {
            "key": fragments.keys,
            "shard": np.full(len(means), shard, np.int32),
            "partial_mean": encoded_means.cast(pa.binary()),
        }
    )


def _compute_hashes(values: pa.Array) -> NDArray[np.int64]:
    return np.fromiter(map(zlib.crc32, values.cast(pa.large_binary()).to_pylist()), np.int64)


def _group_indices(labels: NDArray[np.int64]) -> Iterator[tuple[int, NDArray[np.intp]]]:
    """Return each distinct value of `labels` with its indices, in ascending order."""
    order = np.argsort(labels, kind="stable")
    starts = np.flatnonzero(np.diff(labels[order], prepend=-1))
    return zip(labels[order[starts]].tolist(), np.split(order, starts[1:]), strict=False)


def _mark_run_starts(values: pa.Array) -> NDArray[np.bool_]:
    """Return whether each of `values` differs from its predecessor. The first one does."""
    return np.append(True, pc.not_equal(values[1:], values[:-1]).to_numpy(zero_copy_only=False))


def _encode_block(group: int, block: Any) -> pa.RecordBatch:
    return pa.record_batch({"group": [group], "block": [pickle.dumps(block)]})
