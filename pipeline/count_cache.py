"""The word counts of earlier runs, so that the vocab stage reads only new token shards.

The cache has one invariant: the rows of its count files add up to the counts of the token shards
that it lists. Those shards' names identify their content, so the cache stays valid whichever table
is published, and needs no journal. Deleting it is safe.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from skipstream.errors import DamagedError
from skipstream.pipeline import counting
from skipstream.pipeline.spark.tasks import run_tasks
from skipstream.pipeline.token_cache import find_intact_shards
from skipstream.pipeline.token_table import TokenStream
from skipstream.storage.metadata import StoredRecord, read_record, write_record
from skipstream.storage.parquet import open_parquet_writer
from skipstream.storage.path import StoragePath
from skipstream.tables.manifest import Shard
from skipstream.tables.names import TOKEN_SHARD_PATTERN, WORK_DIRECTORY
from skipstream.tables.staging import ShardFile, StagingDirectory
from skipstream.tables.table import Table
from skipstream.text.tokens import SENTENCE_END_CODE

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

CACHE_DIRECTORY = f"{WORK_DIRECTORY}/counts"
_RECORD_NAME = "index.json"
_COUNT_FILE_PATTERN = re.compile(r"totals\.[0-9a-f]+")


class _CacheRecord(StoredRecord):
    token_shards: list[Shard] = Field(default_factory=list)
    # Parquet files of (word, count). The counts of removed shards are negative.
    count_files: list[Shard] = Field(default_factory=list)


class CountCache:
    """The counts stored in `output`. The caller holds the lock of `output`."""

    def __init__(self, output: StoragePath, force: bool = False) -> None:
        self._output = output
        self._directory = output / CACHE_DIRECTORY
        self._record = _CacheRecord() if force else self._read_record()

    @classmethod
    def find(cls, output: StoragePath, tokens: Table, force: bool) -> Self | None:
        """Return the cache, or None unless the shard names of `tokens` identify their content."""
        names = (shard.name for shard in tokens.manifest.files)
        return cls(output, force) if all(map(TOKEN_SHARD_PATTERN.fullmatch, names)) else None

    def substitute_counts(self, stream: TokenStream) -> TokenStream:
        """Return `stream` with count files instead of the shards that they cover."""
        counted_shards = set(self._record.token_shards)
        if not counted_shards <= {file.shard for file in stream.files}:
            return stream
        new_files = [file for file in stream.files if file.shard not in counted_shards]
        count_files = [
            ShardFile(self._directory / shard.name, shard) for shard in self._record.count_files
        ]
        return TokenStream.from_files(count_files + new_files)

    def store_totals(self, stream: TokenStream, count_files: Sequence[ShardFile]) -> None:
        """Replace the cache with the staged `count_files`, which have the counts of `stream`."""
        self._replace_record([file.shard for file in stream.files], [], count_files)

    def subtract_removed_shards(
        self, spark: SparkSession, new_files: Sequence[ShardFile], staging: StagingDirectory
    ) -> None:
        """Subtract the published shards that are not in `new_files`, before they are deleted."""
        new_shards = {file.shard for file in new_files}
        kept = [shard for shard in self._record.token_shards if shard in new_shards]
        removed = [shard for shard in self._record.token_shards if shard not in new_shards]
        # Counting the kept shards again is cheaper if they are the smaller part.
        if not 0 < sum(shard.rows for shard in removed) <= sum(shard.rows for shard in kept):
            return
        paths = find_intact_shards(self._output)
        if not all(shard in paths for shard in removed):
            return
        stream = TokenStream.from_files([ShardFile(paths[shard], shard) for shard in removed])

        def write_negated_counts(shard_range: range) -> ShardFile:
            counts = counting.compute_totals(count_words(stream, shard_range))
            return write_counts(counts.set_column(1, "count", pc.negate(counts["count"])), staging)

        shard_ranges, _ = counting.plan_counting(stream)
        # If a removed shard is corrupt, the vocab stage counts the new table from scratch.
        with suppress(DamagedError):
            count_files = run_tasks(spark, write_negated_counts, shard_ranges, staging)
            self._replace_record(kept, self._record.count_files, count_files)

    def _replace_record(
        self, token_shards: list[Shard], kept_files: list[Shard], staged_files: Sequence[ShardFile]
    ) -> None:
        for file in staged_files:
            file.path.move_to(self._directory / file.shard.name)
        count_files = kept_files + [file.shard for file in staged_files]
        self._record = _CacheRecord(token_shards=token_shards, count_files=count_files)
        write_record(self._directory / _RECORD_NAME, self._record)
        referenced_names = {_RECORD_NAME, *(shard.name for shard in count_files)}
        for name in self._directory.list_file_sizes().keys() - referenced_names:
            (self._directory / name).delete()

    def _read_record(self) -> _CacheRecord:
        """Return the stored record, or an empty one if it or one of its files is damaged."""
        try:
            record = read_record(self._directory / _RECORD_NAME, _CacheRecord)
        except FileNotFoundError, DamagedError:
            return _CacheRecord()
        sizes = self._directory.list_file_sizes()
        is_intact = all(
            _COUNT_FILE_PATTERN.fullmatch(shard.name) and sizes.get(shard.name) == shard.bytes
            for shard in record.count_files
        )
        return record if is_intact else _CacheRecord()


def write_counts(counts: pa.Table, staging: StagingDirectory) -> ShardFile:
    """Write the (word, count) table `counts` to a count file in `staging`."""
    path = staging.create_unique_path("totals")
    with open_parquet_writer(path, counts.schema, write_statistics=False) as writer:
        writer.write_table(counts)
    return ShardFile.from_path(path, path.name, len(counts))


def count_words(stream: TokenStream, shard_range: range) -> Iterator[pa.Table]:
    """Yield (word, count) tables for the token shards and count files in `shard_range`."""
    for index in shard_range:
        file = stream.files[index]
        if _COUNT_FILE_PATTERN.fullmatch(file.shard.name):
            yield from counting.read_batches([file.path])
            continue
        for block in stream.iter_blocks(range(index, index + 1)):
            counts = block.count_words()
            counts[SENTENCE_END_CODE] = 0
            codes = np.flatnonzero(counts)
            yield pa.table({"word": block.words.take(codes), "count": counts[codes]})
