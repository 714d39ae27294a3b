"""Converts an event log to tokens/ and holdout/.

A first Spark job spools and counts the events. A second one shuffles them by group, and sorts and
writes each partition. The partition count follows from the valid events alone, so the output does
not depend on the order of rows or on their division into files.
"""

import hashlib
import logging
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from skipstream.arrays import ceil_div, get_string_bytes
from skipstream.errors import InputError
from skipstream.pipeline.counting import group_rows_by_partition
from skipstream.pipeline.events.sequences import MIN_LENGTH_FACTOR, build_sequences
from skipstream.pipeline.events.sorting import sort_events
from skipstream.pipeline.events.source_settings import build_source_settings
from skipstream.pipeline.events.spool import (
    EVENT_SCHEMA,
    SPOOL_FILE_BYTES,
    Spool,
    read_batches,
    write_spool,
)
from skipstream.pipeline.sources.listing import InputListing
from skipstream.pipeline.sources.readers import read_partition
from skipstream.pipeline.sources.records import RecordStats
from skipstream.pipeline.sources.splits import Split, SplitPlan
from skipstream.pipeline.spark.tasks import group_by_size, run_shuffle, run_tasks
from skipstream.pipeline.token_cache import TaskResult
from skipstream.pipeline.token_table import UNNAMED_SHARD, TokenWriter, assign_shard_names
from skipstream.pipeline.tokenize import (
    DATAFRAME_NAME,
    describe_inputs,
    map_dataframe,
    merge_results,
)
from skipstream.settings import EventSettings, Settings
from skipstream.storage.metadata import compute_fingerprint
from skipstream.storage.parquet import open_parquet_writer
from skipstream.storage.path import StoragePath
from skipstream.tables import schemas
from skipstream.tables.counters import EventCounters
from skipstream.tables.staging import ShardFile, StagingDirectory, TableOutput
from skipstream.text.tokens import Tokens

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

log = logging.getLogger(__name__)

# The mean size of a partition. It is below `sorting.RUN_BYTES`, so that few need a merge.
PARTITION_BYTES = 40 << 20
# The limit on the events in one record of the shuffle.
_BLOCK_ROWS = 1 << 16
# A group with more than this fraction of a log's events is reported, if it is also this long.
_DOMINANT_FRACTION = 0.05
_DOMINANT_LENGTH = 10_000


def tokenize_event_files(
    spark: SparkSession, inputs: InputListing, settings: Settings, staging: StagingDirectory
) -> dict[str, TableOutput]:
    """Write the tables of the log in `inputs` to `staging`, and return them by name."""
    source_settings = build_source_settings(settings)

    def spool_split(split: Split) -> Spool:
        stats = RecordStats(settings.input.max_bad_records)
        sources = (
            (str(partition.file.path), read_partition(partition, source_settings, stats))
            for partition in split
        )
        return write_spool(sources, stats, settings.tokenize.max_token_length, staging)

    splits = SplitPlan.from_files(inputs.files, source_settings).splits
    spools = run_tasks(spark, spool_split, splits, staging)
    return _write_tables(spark, spools, *describe_inputs(inputs), settings, staging)


def tokenize_event_dataframe(
    dataframe: DataFrame, settings: Settings, staging: StagingDirectory
) -> dict[str, TableOutput]:
    """Like `tokenize_event_files`. `dataframe` is evaluated once."""
    spools = map_dataframe(
        dataframe,
        lambda records, stats: write_spool(
            [(DATAFRAME_NAME, records)], stats, settings.tokenize.max_token_length, staging
        ),
        build_source_settings(settings),
        staging,
    )
    input_counters = {"input_files": 0, "input_bytes": 0}
    return _write_tables(
        dataframe.sparkSession, spools, DATAFRAME_NAME, input_counters, settings, staging
    )


def _write_tables(
    spark: SparkSession,
    spools: list[Spool],
    source_name: str,
    input_counters: dict[str, Any],
    settings: Settings,
    staging: StagingDirectory,
) -> dict[str, TableOutput]:
    spool = _merge_spools(spools, source_name, settings)
    session_gap = settings.events.session_gap
    if session_gap is not None:
        session_gap *= spool.time_scale.get_units_per_second(source_name)
    partition_count = ceil_div(spool.byte_count, PARTITION_BYTES)
    job = _SequenceJob(partition_count, settings.seed, session_gap, settings.events, staging)
    file_groups = group_by_size(spool.files, lambda file: file[1], SPOOL_FILE_BYTES)
    path_groups = [[path for path, _ in files] for files in file_groups]
    if partition_count == 1:
        results = run_tasks(spark, job.write_files, [[path for path, _ in spool.files]], staging)
    else:
        results = run_shuffle(
            spark, job.map_files, job.write_blocks, path_groups, partition_count, staging
        )
    for path, _ in spool.files:
        path.delete()

    holdout_files = assign_shard_names(file for result in results for file in result.holdout_files)
    holdout_group_count = sum(file.shard.rows for file in holdout_files)
    counters = EventCounters(
        events=spool.event_count,
        groups=sum(result.group_count for result in results),
        largest_group=max(result.max_group_length for result in results),
        null_groups=spool.null_counts["group"],
        null_items=spool.null_counts["item"],
        null_times=spool.null_counts["time"],
        holdout_groups=holdout_group_count,
        holdout_events=holdout_group_count * settings.events.holdout,
    )
    _check_groups(counters, source_name, settings)
    task_results = [result.tokens for result in results]
    tokens = merge_results(
        task_results, spool.stats, source_name, settings, events=counters, **input_counters
    )
    _log_counters(counters, settings.events.validation)
    if not settings.events.holdout:
        return {"tokens": tokens}
    return {"tokens": tokens, "holdout": TableOutput(holdout_files, counters.to_dict())}


def _merge_spools(spools: list[Spool], source_name: str, settings: Settings) -> Spool:
    """Merge the results of the first job, and reject a log that is not worth shuffling."""
    spool = Spool(RecordStats(settings.input.max_bad_records))
    for task_spool in spools:
        spool.merge(task_spool)
    stats = spool.stats
    for name in list(stats.sources):
        stats.validate_source(name, build_source_settings(settings).input)
    if not spool.event_count:
        stats.validate_filter(source_name, settings.input)
        raise InputError(
            f"the log is empty: no complete event in {source_name} ({stats.record_count:,} "
            f"records, {stats.bad_record_count:,} bad); check --input and the events.* columns"
        )
    spool.time_scale.check_single_unit(source_name)
    return spool


def _check_groups(counters: EventCounters, source_name: str, settings: Settings) -> None:
    options = settings.events
    if options.holdout and not counters.holdout_groups:
        raise InputError(
            f"{source_name}: events.holdout={options.holdout} needs a group of at least "
            f"{MIN_LENGTH_FACTOR * options.holdout:,} events, but the largest has "
            f"{counters.largest_group:,}; lower events.holdout"
        )


def _log_counters(counters: EventCounters, is_validation: bool) -> None:
    summary = f"ordered {counters.events:,} events in {counters.groups:,} groups"
    if counters.holdout_groups:
        summary += f", and held out {counters.holdout_events:,} from {counters.holdout_groups:,}"
        if is_validation:
            summary += f" for validation; discarded the {counters.holdout_events:,} that follow"
    log.info(summary)
    if counters.null_groups or counters.null_items or counters.null_times:
        log.warning(
            f"skipped events with a null field: {counters.null_groups:,} have no group, "
            f"{counters.null_items:,} no item and {counters.null_times:,} no time"
        )
    if counters.largest_group > max(_DOMINANT_FRACTION * counters.events, _DOMINANT_LENGTH):
        log.warning(
            f"one group has {counters.largest_group:,} of {counters.events:,} events, and all of "
            "them are used; if it is a bot or a placeholder id, remove it from the log"
        )


@dataclass
class _PartitionResult:
    tokens: TaskResult
    holdout_files: list[ShardFile]
    group_count: int
    max_group_length: int


@dataclass(frozen=True)
class _SequenceJob:
    partition_count: int
    seed: int
    # In the unit of the times.
    session_gap: float | None
    options: EventSettings
    staging: StagingDirectory

    def map_files(self, paths: list[StoragePath]) -> Iterator[tuple[int, bytes]]:
        """Yield the events of spool files as serialized batches, each with its partition."""
        events = pa.concat_batches([batch for path in paths for batch in read_batches(path)])
        # Partitions are ranges of the hash, so the order of groups is the same for any count.
        partition_ids = (events["group"].to_numpy() >> 32) * self.partition_count >> 32
        rows_by_partition = group_rows_by_partition(partition_ids, self.partition_count)
        for partition, rows in enumerate(rows_by_partition):
            for start in range(0, len(rows), _BLOCK_ROWS):
                block = events.take(rows[start : start + _BLOCK_ROWS])
                yield partition, block.serialize().to_pybytes()

    def write_blocks(self, blocks: Iterable[bytes]) -> _PartitionResult:
        buffers = map(pa.py_buffer, blocks)
        return self._write(pa.ipc.read_record_batch(buffer, EVENT_SCHEMA) for buffer in buffers)

    def write_files(self, paths: list[StoragePath]) -> _PartitionResult:
        """Write a log that has a single partition, without a Spark shuffle."""
        return self._write(batch for path in paths for batch in read_batches(path))

    def _write(self, batches: Iterable[pa.RecordBatch]) -> _PartitionResult:
        chunks = sort_events(batches, self.seed, self.staging)
        token_writer, holdout_writer = TokenWriter(self.staging), _HoldoutWriter(self.staging)
        group_count = max_group_length = 0

        def iter_tokens() -> Iterator[Tokens]:
            nonlocal group_count, max_group_length
            holdout_options = self.options.holdout, self.options.validation
            for chunk in build_sequences(chunks, self.session_gap, *holdout_options):
                holdout_writer.write(chunk.holdout)
                group_count += len(chunk.group_lengths)
                max_group_length = int(np.max(chunk.group_lengths, initial=max_group_length))
                yield chunk.tokens

        with holdout_writer:
            token_writer.write(iter_tokens())
        stats = RecordStats(max_bad_records=0, sentence_count=int(token_writer.sentence_count))
        # The digest is a DataFrame's only fingerprint, so it must cover the held-out events too.
        digest = compute_fingerprint(token_writer.digest, holdout_writer.hasher.hexdigest())
        tokens = TaskResult(token_writer.files, stats, digest)
        return _PartitionResult(tokens, holdout_writer.get_files(), group_count, max_group_length)


class _HoldoutWriter(ExitStack):
    """Writes one shard of holdout/, or none if there are no rows."""

    def __init__(self, staging: StagingDirectory) -> None:
        super().__init__()
        self.hasher = hashlib.sha256()
        self._path = staging.create_unique_path("holdout")
        self._row_count = 0

    def write(self, rows: pa.Table) -> None:
        if not len(rows):
            return
        if not self._row_count:
            self._writer = self.enter_context(open_parquet_writer(self._path, schemas.HOLDOUT))
        self._writer.write_table(rows)
        self._row_count += len(rows)
        for array in get_string_bytes(rows["targets"].combine_chunks().flatten()):
            self.hasher.update(array.data)

    def get_files(self) -> list[ShardFile]:
        if not self._row_count:
            return []
        return [ShardFile.from_path(self._path, UNNAMED_SHARD, self._row_count)]
