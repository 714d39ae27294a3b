"""Converts the trained embedding table to the output tables, one block of rows at a time."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from skipstream.arrays import to_arrow_array, to_numpy_view
from skipstream.linalg import fit_procrustes_rotation
from skipstream.tables import schemas
from skipstream.tables.staging import ShardFile, StagingDirectory
from skipstream.trainer.backend import Backend, PendingRows, submit_read
from skipstream.trainer.layout import Layout, Rows, check_finite, shift_range, to_indices
from skipstream.trainer.parallel import run_in_order
from skipstream.trainer.pretrained import MatchedRows, PretrainedModel
from skipstream.trainer.table_writer import EncodedBlock, TableWriter, encode_block

# A rotation is fitted on the most frequent shared words, whose vectors have the least noise.
_MAX_ANCHOR_COUNT = 10_000

# Runs on any thread, and returns a table's name and its next block.
type _BlockTask = Callable[[], tuple[str, EncodedBlock]]


@dataclass
class ModelWriter:
    backend: Backend
    layout: Layout
    # For each row of the table, whether it still has its random initial values.
    is_untrained: NDArray[np.bool]
    vocabulary: pa.Table
    # The model that the table was initialized from, and the weight of its vectors in the output.
    initial_model: PretrainedModel | None
    initial_weight: float
    # The rows of `initial_model` to append to the vocabulary.
    carried_rows: NDArray[np.intp]
    # The model into whose coordinate system the output is rotated.
    alignment_target: PretrainedModel | None

    def __post_init__(self) -> None:
        """Fit the rotations. All tables get the same one, which preserves dot products."""
        target, initial_model = self.alignment_target, self.initial_model
        self._trained_rotation = None if target is None else self._fit_rotation(target)
        self._initial_rotation = None
        if initial_model is not None and initial_model is not target:
            self._initial_rotation = _rotate_rows(
                self._fit_rotation(initial_model).T, self._trained_rotation
            )

    def write_tables(
        self, staging: StagingDirectory | None, thread_count: int
    ) -> dict[str, list[ShardFile]]:
        """Write the output tables to `staging`, and return their files by table name.

        Reading rows is a collective operation, so every process must construct a writer and call
        this method. A process that passes `staging=None` writes nothing.
        """
        if staging is None:
            for _ in self._iter_tasks():
                pass
            return {}
        writers: dict[str, TableWriter] = {}
        with ExitStack() as stack:
            for name, block in run_in_order(self._iter_tasks(), thread_count):
                if name not in writers:
                    writers[name] = stack.enter_context(TableWriter(staging, name))
                writers[name].write_block(block)
        return {name: writer.files for name, writer in writers.items()}

    def find_untrained_words(self) -> NDArray[np.intp]:
        """Return the ids of the words that have no trained row, and so get a zero vector."""
        word_ids = np.flatnonzero(self.is_untrained[: self.layout.vocab_size])
        return word_ids[self._count_trained_subwords(word_ids) == 0]

    @cached_property
    def _word_schema(self) -> pa.Schema:
        return schemas.build_embeddings_schema(self.layout.dim)

    def _fit_rotation(self, target: PretrainedModel) -> Rows:
        is_anchor = target.find_trained_words() & ~self.is_untrained[: self.layout.vocab_size]
        anchor_ids = np.flatnonzero(is_anchor)
        counts = to_numpy_view(self.vocabulary["count"].combine_chunks())[anchor_ids]
        anchor_ids = anchor_ids[np.argsort(-counts, kind="stable")[:_MAX_ANCHOR_COUNT]]
        trained = self.layout.compute_center_vectors(self.backend.read_rows, anchor_ids)
        return fit_procrustes_rotation(
            check_finite(trained), target.match_centers(anchor_ids).vectors
        )

    def _iter_tasks(self) -> Iterator[_BlockTask]:
        """Submit the reads for each block, and yield the task that does the rest."""
        layout, read_range = self.layout, partial(submit_read, self.backend)
        for block in layout.iter_blocks(layout.vocab_size):
            yield partial(self._encode_centers, block, self._submit_center_read(block))
            context_rows = read_range(shift_range(block, layout.first_context_row))
            yield partial(self._encode_contexts, block, context_rows)
        for block in layout.iter_blocks(len(self.carried_rows)):
            yield partial(self._encode_carried_words, "embeddings", block)
            yield partial(self._encode_carried_words, "contexts", block)
        if layout.buckets is not None:
            # If every word is too short for an n-gram, an empty block still creates the table.
            for block in list(layout.iter_ngram_blocks()) or [range(0)]:
                yield partial(self._encode_ngrams, block, read_range(block))

    def _submit_center_read(self, block: range) -> PendingRows:
        """Start reading center vectors. An untrained word gets the mean of its trained n-grams."""
        layout, word_ids = self.layout, to_indices(block)
        if layout.subword_index is None:
            return submit_read(self.backend, block)

        def read_trained_rows(row_ids: NDArray[np.integer]) -> Rows:
            return self.backend.read_rows(row_ids) * ~self.is_untrained[row_ids, None]

        vectors = layout.compute_center_vectors(self.backend.read_rows, word_ids)
        untrained_ids = word_ids[self.is_untrained[word_ids]]
        trained_counts = self._count_trained_subwords(untrained_ids)
        scales = layout.count_subwords(untrained_ids) / trained_counts.clip(min=1)
        partial_means = layout.compute_center_vectors(read_trained_rows, untrained_ids)
        vectors[untrained_ids - block.start] = scales[:, None] * partial_means
        return lambda: vectors

    def _count_trained_subwords(self, word_ids: NDArray[np.integer]) -> NDArray[np.int64]:
        is_trained = ~self.is_untrained[self.layout.list_subword_rows(word_ids)]
        counts = self.layout.count_subwords(word_ids)
        return np.add.reduceat(is_trained, counts.cumsum() - counts, dtype=np.int64)

    def _encode_centers(self, block: range, pending_rows: PendingRows) -> tuple[str, EncodedBlock]:
        word_ids, model = to_indices(block), self.initial_model
        vectors = self._blend_rows(pending_rows(), model.match_centers(word_ids) if model else None)
        vectors[self._count_trained_subwords(word_ids) == 0] = 0
        return "embeddings", self._encode_words(block, vectors)

    def _encode_contexts(self, block: range, pending_rows: PendingRows) -> tuple[str, EncodedBlock]:
        model = self.initial_model
        initial = model.match_contexts(to_indices(block)) if model else None
        return "contexts", self._encode_words(block, self._blend_rows(pending_rows(), initial))

    def _encode_words(self, block: range, vectors: Rows) -> EncodedBlock:
        columns = self.vocabulary.slice(block.start, len(block)).columns
        return encode_block(self._word_schema, columns, vectors)

    def _encode_ngrams(self, block: range, pending_rows: PendingRows) -> tuple[str, EncodedBlock]:
        """Encode the trained n-gram rows. Readers ignore an n-gram whose bucket has no row."""
        layout, model = self.layout, self.initial_model
        is_trained = ~self.is_untrained[block.start : block.stop]
        assert layout.buckets is not None
        buckets = layout.buckets[to_indices(block)[is_trained] - layout.first_ngram_row]
        initial = model.match_ngrams(buckets) if model else None
        vectors = self._blend_rows(pending_rows()[is_trained], initial)
        schema = schemas.build_subwords_schema(layout.dim)
        return "subwords", encode_block(schema, [to_arrow_array(buckets)], vectors)

    def _encode_carried_words(self, table_name: str, block: range) -> tuple[str, EncodedBlock]:
        """Encode a block of `carried_rows`, with new ids and a count of 0."""
        assert self.initial_model is not None
        stored, row_ids = self.initial_model.stored, self.carried_rows[block.start : block.stop]
        word_ids = to_indices(shift_range(block, self.layout.vocab_size)).astype(np.int32)
        counts = np.zeros(len(block), np.int64)
        columns = [to_arrow_array(word_ids), stored.words.take(row_ids), to_arrow_array(counts)]
        matrix = stored.centers if table_name == "embeddings" else stored.contexts
        if matrix is None:
            vectors = np.zeros((len(block), self.layout.dim), np.float32)
        else:
            vectors = _rotate_rows(matrix[row_ids], self._initial_rotation)
        return table_name, encode_block(self._word_schema, columns, vectors)

    def _blend_rows(self, trained: Rows, initial: MatchedRows | None) -> Rows:
        # The weighted mean of a row's initial and trained values varies less between runs than
        # the trained value, and scores higher.
        rows = _rotate_rows(trained, self._trained_rotation)
        if initial:
            difference = _rotate_rows(initial.vectors, self._initial_rotation) - rows[initial.mask]
            rows[initial.mask] += self.initial_weight * difference
        return rows


def _rotate_rows(rows: Rows, rotation: Rows | None) -> Rows:
    return rows if rotation is None else rows @ rotation
