"""The vocab stage: tasks count, prune and sort words; the driver does a streaming merge."""

import hashlib
import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skipstream.arrays import ceil_div, get_string_bytes
from skipstream.errors import DamagedError, InputError
from skipstream.pipeline import counting
from skipstream.pipeline.count_cache import CountCache, count_words, write_counts
from skipstream.pipeline.token_table import TokenStream
from skipstream.pipeline.word_selection import WordSelection
from skipstream.settings import Settings
from skipstream.storage.metadata import compute_fingerprint
from skipstream.storage.parquet import open_parquet_reader, open_parquet_writer
from skipstream.storage.path import StoragePath
from skipstream.tables import schemas
from skipstream.tables.counters import VocabCounters
from skipstream.tables.manifest import format_shard_name
from skipstream.tables.staging import ShardFile, StagingDirectory, TableOutput
from skipstream.tables.table import Table

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

log = logging.getLogger(__name__)

_SORT_KEYS = [("count", "descending"), ("word", "ascending")]
# Approximate limits on the rows in the driver's memory: from all partitions, and from each one.
_MERGE_ROW_COUNT, _MAX_ROW_GROUP_SIZE = 1 << 21, 1 << 14
_READER_THREAD_COUNT = 16
# Constant, so that the bytes of vocab/ do not depend on the number of partitions.
_VOCAB_ROW_GROUP_SIZE = 1 << 18
# Word ids are int32.
_MAX_VOCAB_SIZE = (1 << 31) - 1


@dataclass(frozen=True)
class _SortedPartition:
    """A Parquet file of one partition's words after pruning, sorted by `_SORT_KEYS`."""

    path: StoragePath
    row_group_count: int
    # Before pruning.
    distinct_word_count: int
    # The counts before pruning, if a cache stores them.
    totals: ShardFile | None
    stop_word_occurrences: int

    def read_row_group(self, group_index: int) -> pa.Table:
        with open_parquet_reader(self.path) as file:
            return file.read_row_group(group_index, use_threads=False)


def count_vocab(
    spark: SparkSession,
    tokens: Table,
    settings: Settings,
    staging: StagingDirectory,
    cache: CountCache | None = None,
    selection: WordSelection | None = None,
) -> TableOutput:
    """Run the vocab stage with the normalized `selection`. Raise InputError if no word is left."""
    stream, options = TokenStream.from_table(tokens), settings.vocab
    min_count = 1 if options.fixed else options.min_count
    output = build_vocab(spark, stream, min_count, options.max_size, staging, cache, selection)
    counters = VocabCounters.from_dict(output.counters)
    if not counters.kept_words:
        words = f"{counters.distinct_words:,} distinct words"
        if counters.stop_word_occurrences:
            words += ", other than vocab.stop_words,"
        raise InputError(
            f"the vocabulary is empty: none of {words} is in vocab.fixed={options.fixed}; "
            "write one word per line, spelled as in the corpus"
            if options.fixed
            else f"the vocabulary is empty: none of {words} "
            f"occurs vocab.min_count={min_count} times; lower --min-count"
        )
    if counters.stop_word_occurrences:
        log.info(f"vocab: dropped {counters.stop_word_occurrences:,} occurrences of stop words")
    elif options.stop_words:
        log.warning(f"vocab: no word of vocab.stop_words={options.stop_words} is in the corpus")
    if options.fixed:
        log.info(
            f"vocab: {counters.size - counters.absent_fixed_words:,} of the {counters.size:,} "
            f"words of vocab.fixed occur, and cover {counters.kept_words / counters.words:.1%} "
            "of the corpus"
        )
    return output


def build_vocab(
    spark: SparkSession,
    stream: TokenStream,
    min_count: int,
    max_size: int | None,
    staging: StagingDirectory,
    cache: CountCache | None = None,
    selection: WordSelection | None = None,
) -> TableOutput:
    """Write the `max_size` most frequent words that occur at least `min_count` times.

    Shards whose counts are in `cache` are not read, and `cache` receives the new counts. If
    `selection` has fixed words, the table consists of exactly those, in their order.
    """
    stores_totals = cache is not None
    selection = selection or WordSelection()
    stop_word_path = _stage_words(selection.stop_words, staging)
    fixed_word_path = _stage_words(selection.fixed_words, staging)

    def count_partitions(source: TokenStream) -> list[_SortedPartition]:
        _, partition_count = counting.plan_counting(source)
        row_group_size = min(max(_MERGE_ROW_COUNT // partition_count, 1), _MAX_ROW_GROUP_SIZE)

        def write_partition(counts: pa.Table) -> _SortedPartition:
            # A word that occurred only in removed shards has count 0.
            counts = counts.filter(pc.greater(counts["count"], 0))
            totals = write_counts(counts, staging) if stores_totals else None
            is_kept, stop_word_occurrences = pc.greater_equal(counts["count"], min_count), 0
            if stop_word_path:
                is_stop_word = _match_words(counts, stop_word_path)
                is_kept = pc.and_not(is_kept, is_stop_word)
                stop_word_occurrences = pc.sum(counts["count"].filter(is_stop_word)).as_py() or 0
            if fixed_word_path:
                is_kept = pc.and_(is_kept, _match_words(counts, fixed_word_path))
            pruned = counts.filter(is_kept).combine_chunks()
            pruned = pruned.take(pc.sort_indices(pruned, _SORT_KEYS)[:max_size])
            path = staging.create_unique_path("counts")
            with open_parquet_writer(path, pruned.schema) as writer:
                writer.write_table(pruned, row_group_size)
            row_group_count = ceil_div(len(pruned), row_group_size)
            return _SortedPartition(
                path, row_group_count, len(counts), totals, stop_word_occurrences
            )

        return counting.count_keys(spark, source, count_words, write_partition, staging)

    source = cache.substitute_counts(stream) if cache else stream
    try:
        partitions = count_partitions(source)
    except DamagedError:
        if source == stream:
            raise
        # A count file may be corrupt. If a token shard is, this raises the error again.
        partitions = count_partitions(stream)
    if cache:
        cache.store_totals(
            stream, [partition.totals for partition in partitions if partition.totals]
        )
    size_limit = min(max_size or _MAX_VOCAB_SIZE, _MAX_VOCAB_SIZE)
    rows = _merge_partitions(partitions)
    # Fingerprints hash the counters, so these are set only if their setting is.
    selection_counters = {}
    if stop_word_path:
        selection_counters["stop_word_occurrences"] = sum(
            partition.stop_word_occurrences for partition in partitions
        )
    if selection.fixed_words:
        table = _arrange_counts(rows, selection.fixed_words)
        selection_counters["absent_fixed_words"] = int(np.sum(table["count"].to_numpy() == 0))
        rows = iter([table])
    file, kept_word_count, digest = _write_vocab(rows, size_limit, staging)
    counters = VocabCounters(
        distinct_words=sum(partition.distinct_word_count for partition in partitions),
        words=stream.word_count,
        kept_words=kept_word_count,
        size=file.shard.rows,
        digest=digest,
        **selection_counters,
    )
    return TableOutput([file], counters.to_dict())


def _stage_words(words: list[str] | None, staging: StagingDirectory) -> StoragePath | None:
    """Write `words` to a file, which keeps a long list out of the tasks' closures."""
    if words is None:
        return None
    path, table = (
        staging.create_unique_path("words"),
        pa.table({"word": pa.array(words, pa.string())}),
    )
    with open_parquet_writer(path, table.schema) as writer:
        writer.write_table(table)
    return path


def _match_words(counts: pa.Table, word_path: StoragePath) -> pa.ChunkedArray:
    with open_parquet_reader(word_path) as file:
        return pc.is_in(counts["word"], file.read(use_threads=False)["word"].combine_chunks())


def _arrange_counts(tables: Iterator[pa.Table], words: list[str]) -> pa.Table:
    """Return one row per item of `words`, with its count in `tables` or else 0."""
    word_array = pa.array(words, pa.string())
    counts = np.zeros(len(words), np.int64)
    if found_tables := list(tables):
        found = pa.concat_tables(found_tables)
        counts[pc.index_in(found["word"], word_array).to_numpy()] = found["count"].to_numpy()
    return pa.table({"word": word_array, "count": counts})


def _merge_partitions(partitions: list[_SortedPartition]) -> Iterator[pa.Table]:
    """Yield the rows of all `partitions` in sorted order, reading one row group of each at a time.

    Words are hash-partitioned, so the partitions have similar count distributions and few rows
    remain pending between iterations.
    """
    pending: list[pa.Table] = []
    # Threads hide the latency of an object store. On a local disk they would only cost memory.
    thread_count = 1 if partitions[0].path.is_local else _READER_THREAD_COUNT
    with ThreadPoolExecutor(thread_count) as executor:
        for group_index in range(max(partition.row_group_count for partition in partitions)):
            partitions = [
                partition for partition in partitions if group_index < partition.row_group_count
            ]
            read_row_group = partial(_SortedPartition.read_row_group, group_index=group_index)
            row_groups = list(executor.map(read_row_group, partitions))
            rows = pa.concat_tables(row_groups + pending).combine_chunks()
            order = pc.sort_indices(rows, _SORT_KEYS)
            # An unread row sorts after the last row read from its partition, so the order is final
            # up to and including the first such last row.
            precedes_unread_rows = np.zeros(len(rows), bool)
            last_row_indices = np.cumsum(list(map(len, row_groups))) - 1
            precedes_unread_rows[last_row_indices] = [
                group_index + 1 < partition.row_group_count for partition in partitions
            ]
            stop_indices = np.flatnonzero(precedes_unread_rows[order.to_numpy()])
            final_row_count = stop_indices[0] + 1 if len(stop_indices) else len(rows)
            yield rows.take(order[:final_row_count])
            pending = [rows.take(order[final_row_count:])]


def _rebatch_rows(tables: Iterator[pa.Table], max_size: int) -> Iterator[pa.Table]:
    """Yield the first `max_size` rows of `tables` in batches of `_VOCAB_ROW_GROUP_SIZE` rows."""
    buffer: list[pa.Table] = []
    for table in tables:
        buffer.append(table[:max_size])
        max_size -= len(buffer[-1])
        while sum(map(len, buffer)) >= _VOCAB_ROW_GROUP_SIZE:
            rows = pa.concat_tables(buffer)
            yield rows[:_VOCAB_ROW_GROUP_SIZE]
            buffer = [rows[_VOCAB_ROW_GROUP_SIZE:]]
        if not max_size:
            break
    if any(map(len, buffer)):
        yield pa.concat_tables(buffer)


def _write_vocab(
    tables: Iterator[pa.Table], max_size: int, staging: StagingDirectory
) -> tuple[ShardFile, int, str]:
    """Write up to `max_size` rows of `tables`; return the shard, its total count and its digest."""
    path, vocab_size, kept_word_count = staging.create_unique_path("vocab"), 0, 0
    # Text, word lengths and counts are hashed separately, so that the digest does not depend on
    # how the rows are divided among `tables`.
    hashers = [hashlib.sha256() for _ in range(3)]
    with open_parquet_writer(path, schemas.VOCAB) as writer:
        for table in _rebatch_rows(tables, max_size):
            words, counts = (column.combine_chunks() for column in table.columns)
            ids = np.arange(vocab_size, vocab_size + len(words), dtype=np.int32)
            writer.write_table(pa.table([ids, words, counts], schema=schemas.VOCAB))
            vocab_size += len(words)
            kept_word_count += pc.sum(counts).as_py()
            text, offsets = get_string_bytes(words)
            arrays = (text, np.diff(offsets), counts.to_numpy())
            for hasher, array in zip(hashers, arrays, strict=True):
                hasher.update(array.data)
    digest = compute_fingerprint(*(hasher.hexdigest() for hasher in hashers))
    return ShardFile.from_path(path, format_shard_name(0), vocab_size), kept_word_count, digest
