"""Tokenizes the first occurrence of each line.

One Spark job reads, spools and hashes the lines, `compute_line_masks` selects those to keep, and a
last job tokenizes them. A file group's tokens depend only on its content and its masks.
"""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from typing import TYPE_CHECKING, NamedTuple

from skipstream.errors import DamagedError, RetryableError
from skipstream.pipeline.deduplication.first_occurrences import LineMask, compute_line_masks
from skipstream.pipeline.deduplication.hash_cache import LineHashCache
from skipstream.pipeline.deduplication.lines import HashFile, LineChunk, write_chunks
from skipstream.pipeline.sources.dataframes import map_dataframe
from skipstream.pipeline.sources.readers import batch_records
from skipstream.pipeline.sources.records import RecordStats
from skipstream.pipeline.sources.splits import Split, SplitPlan, estimate_cost, read_split
from skipstream.pipeline.spark.tasks import group_by_size, run_tasks
from skipstream.pipeline.token_cache import FileGroup, TaskResult
from skipstream.pipeline.token_writing import write_tokens
from skipstream.settings import Settings
from skipstream.storage.metadata import compute_fingerprint
from skipstream.storage.path import StoragePath
from skipstream.tables.staging import StagingDirectory

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

_DATAFRAME_CHUNK_BYTES = 32 << 20
_MAX_CONCURRENT_DELETIONS = 16


class _SpooledLines(NamedTuple):
    """The result of reading a split, a DataFrame partition or a file group."""

    chunks: list[LineChunk]
    stats: list[RecordStats]

    @classmethod
    def concatenate(cls, parts: Iterable[_SpooledLines]) -> _SpooledLines:
        result = cls([], [])
        for part in parts:
            result.chunks.extend(part.chunks)
            result.stats.extend(part.stats)
        return result

    @property
    def hash_files(self) -> list[HashFile]:
        return [chunk.hash_file for chunk in self.chunks]


def tokenize_unique_rows(
    dataframe: DataFrame, settings: Settings, staging: StagingDirectory
) -> list[TaskResult]:
    """Tokenize the distinct lines of `dataframe`, which is evaluated once, in partition order."""
    spark, chunk_bytes = dataframe.sparkSession, _DATAFRAME_CHUNK_BYTES
    partitions = map_dataframe(
        dataframe,
        lambda records, stats: _SpooledLines(
            write_chunks(batch_records(records), chunk_bytes, staging, staging), [stats]
        ),
        settings,
        staging,
    )
    lines = _SpooledLines.concatenate(partitions)
    masks = compute_line_masks(spark, lines.hash_files, staging)
    (results,) = _tokenize_lines(spark, [lines], masks, chunk_bytes // 4, settings, staging)
    return results


class FileDeduplicator:
    """Deduplicates file groups. Call `compute_masks`, and then `tokenize_groups`."""

    def __init__(
        self,
        spark: SparkSession,
        groups: list[FileGroup],
        split_bytes: int,
        settings: Settings,
        staging: StagingDirectory,
        cache: LineHashCache | None,
    ) -> None:
        self._spark, self._groups, self._split_bytes = spark, groups, split_bytes
        self._settings, self._staging, self._cache = settings, staging, cache
        # By group index. A group whose hashes were cached is not spooled.
        self._spooled: dict[int, _SpooledLines] = {}
        self._hash_files: list[list[HashFile]] = []
        self._masks: list[list[LineMask]] = []

    def compute_masks(self, keys: Sequence[str]) -> list[str]:
        """Return the cache key of each group's tokens, given the `keys` of the groups' files."""
        entries = self._cache.read_entries() if self._cache else {}
        try:
            self._compute_masks(keys, entries)
        except DamagedError:
            if not entries:
                raise
            # A cached hash file may be corrupt.
            self._compute_masks(keys, {})
        return [
            compute_fingerprint(key, [mask.digest for mask in masks])
            for key, masks in zip(keys, self._masks, strict=True)
        ]

    def tokenize_groups(self, indices: list[int]) -> list[list[TaskResult]]:
        """Return the results of the groups at `indices`."""
        self._spool_groups(indices, self._staging)
        for index in indices:
            digests = [file.digest for file in self._spooled[index].hash_files]
            if digests != [file.digest for file in self._hash_files[index]]:
                assert self._cache is not None
                self._cache.replace_entries({})
                raise RetryableError(
                    f"{self._groups[index].files[0].path} or a file after it changed while it was "
                    "being read; run again when it is no longer being written"
                )
        return _tokenize_lines(
            self._spark,
            [self._spooled[index] for index in indices],
            [mask for index in indices for mask in self._masks[index]],
            self._split_bytes,
            self._settings,
            self._staging,
        )

    def _compute_masks(self, keys: Sequence[str], entries: dict[str, list[HashFile]]) -> None:
        new_indices = [index for index, key in enumerate(keys) if key not in entries]
        self._spool_groups(new_indices, self._cache.directory if self._cache else self._staging)
        self._hash_files = [
            entries[key] if key in entries else self._spooled[index].hash_files
            for index, key in enumerate(keys)
        ]
        hash_files = list(chain.from_iterable(self._hash_files))
        masks = iter(compute_line_masks(self._spark, hash_files, self._staging))
        self._masks = [list(islice(masks, len(files))) for files in self._hash_files]
        if self._cache:
            self._cache.replace_entries(dict(zip(keys, self._hash_files, strict=True)))

    def _spool_groups(self, indices: list[int], hash_directory: StagingDirectory) -> None:
        """Read those of the groups at `indices` that are not spooled yet."""
        # The closure is sent to every task, so it must not capture `self`.
        settings, staging, split_bytes = self._settings, self._staging, self._split_bytes

        def spool_split(split: Split) -> _SpooledLines:
            stats = RecordStats(settings.input.max_bad_records)
            is_large = SplitPlan(split_bytes, []).needs_spooling(split)
            batches = read_split(split, settings, stats)
            chunks = write_chunks(
                batches, split_bytes if is_large else None, staging, hash_directory
            )
            return _SpooledLines(chunks, [stats])

        splits_by_group = {
            index: SplitPlan.from_files(self._groups[index].files, settings, split_bytes).splits
            for index in indices
            if index not in self._spooled
        }
        splits = chain.from_iterable(splits_by_group.values())
        tasks = group_by_size(splits, lambda split: sum(map(estimate_cost, split)), split_bytes)
        task_results = run_tasks(
            self._spark, lambda task: list(map(spool_split, task)), tasks, staging
        )
        results = chain.from_iterable(task_results)
        for index, group_splits in splits_by_group.items():
            self._spooled[index] = _SpooledLines.concatenate(islice(results, len(group_splits)))


def _tokenize_lines(
    spark: SparkSession,
    groups: list[_SpooledLines],
    masks: list[LineMask],
    task_bytes: int,
    settings: Settings,
    staging: StagingDirectory,
) -> list[list[TaskResult]]:
    """Return the results of each of `groups`, and delete their spools. Each chunk has a mask."""

    def tokenize_chunk(chunk: LineChunk, mask: LineMask) -> TaskResult:
        stats = RecordStats(max_bad_records=0, duplicate_line_count=mask.duplicate_count)
        has_lines = mask.duplicate_count < mask.line_count
        return write_tokens(
            chunk.read_lines(mask.read()) if has_lines else [], settings, stats, staging
        )

    chunks = [chunk for group in groups for chunk in group.chunks]
    tasks = group_by_size(
        zip(chunks, masks, strict=True), lambda item: item[0].byte_count, task_bytes
    )
    task_results = run_tasks(
        spark, lambda task: [tokenize_chunk(*item) for item in task], tasks, staging
    )
    with ThreadPoolExecutor(_MAX_CONCURRENT_DELETIONS) as executor:
        list(executor.map(StoragePath.delete, (chunk.spool_path for chunk in chunks)))
    results = chain.from_iterable(task_results)
    return [
        [*(TaskResult([], stats, "") for stats in group.stats), *islice(results, len(group.chunks))]
        for group in groups
    ]
