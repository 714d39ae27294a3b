"""Running Python tasks on Spark, which only schedules, retries and shuffles them."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from skipstream.errors import InputError, RetryableError, SkipstreamError
from skipstream.pipeline.spark.executor_environment import map_in_arrow
from skipstream.pipeline.spark.session import translate_spark_errors
from skipstream.storage.path import StoragePath
from skipstream.tables.staging import StagingDirectory

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

# Tasks exchange pickled values. `key` selects the shuffle partition, and is otherwise null.
_RECORD_SCHEMA = "key long, value binary"
_ARROW_RECORD_SCHEMA = pa.schema({"key": pa.int64(), "value": pa.binary()})
# The probability that no candidate key hashes to a given partition is exp(-64).
_CANDIDATE_KEYS_PER_PARTITION = 64


def group_by_size[Item](
    items: Iterable[Item], get_size: Callable[[Item], int], max_size: int
) -> list[list[Item]]:
    """Group consecutive `items` up to a total of `max_size`. A larger item forms its own group."""
    groups: list[list[Item]] = []
    group_size = 0
    for item in items:
        group_size += get_size(item)
        if not groups or group_size > max_size:
            groups.append([])
            group_size = get_size(item)
        groups[-1].append(item)
    return groups


@dataclass(frozen=True)
class TaskErrorHandler:
    """Returns a task's non-retryable error as a value, so that Spark neither retries nor wraps it.

    The driver raises the error with `unwrap_results`.
    """

    # Created by the first task that fails. Tasks that start afterwards skip their work.
    failure_marker: StoragePath

    @classmethod
    def from_staging(cls, staging: StagingDirectory) -> TaskErrorHandler:
        return cls(staging.create_unique_path("failed"))

    def run[Result](
        self, task: Callable[[], Iterable[Result]]
    ) -> Iterator[Result | SkipstreamError]:
        """Yield the results of `task()`, then its error, if any. RetryableError propagates."""
        if self.failure_marker.is_file():
            yield _TaskSkippedError(
                "a task failed, and its executor was lost before it reported the error; "
                "run the command again"
            )
            return
        try:
            yield from task()
        except RetryableError:
            raise
        except SkipstreamError as error:
            with self.failure_marker.create():
                pass
            yield error


class _TaskSkippedError(RetryableError):
    """The result of a task that found the failure marker. Raised only if no other error arrived."""


def unwrap_results(results: list[Any]) -> list[Any]:
    """Return `results` from `TaskErrorHandler.run`, or raise the first task error among them."""
    errors = [result for result in results if isinstance(result, SkipstreamError)]
    if errors:
        raise min(errors, key=lambda error: isinstance(error, _TaskSkippedError))
    return results


def run_tasks[Item, Result](
    spark: SparkSession,
    task: Callable[[Item], Result],
    items: Sequence[Item],
    staging: StagingDirectory,
) -> list[Result]:
    """Return `[task(item) for item in items]`, computed as one Spark job with a task per item."""
    if not items:
        return []
    error_handler = TaskErrorHandler.from_staging(staging)

    def run_task(item: Item) -> Iterator[pa.RecordBatch]:
        return map(_encode_record, error_handler.run(lambda: [task(item)]))

    with translate_spark_errors():
        return _collect_results(_map_items(spark, run_task, items, staging))


def run_shuffle[Item, Result](
    spark: SparkSession,
    map_item: Callable[[Item], Iterable[tuple[int, Any]]],
    reduce_partition: Callable[[Iterator[Any]], Result],
    items: Sequence[Item],
    partition_count: int,
    staging: StagingDirectory,
) -> list[Result]:
    """Run a map-reduce job, and return the result of `reduce_partition` for each partition.

    `map_item` yields (partition index, value) pairs. `reduce_partition` receives the values of one
    partition, in arbitrary order.
    """
    error_handler = TaskErrorHandler.from_staging(staging)
    with translate_spark_errors():
        # Errors of map tasks reach the driver through an additional partition.
        *keys, error_key = _query_partition_keys(spark, partition_count + 1)

        def run_map_task(item: Item) -> Iterator[pa.RecordBatch]:
            for result in error_handler.run(lambda: map_item(item)):
                if isinstance(result, SkipstreamError):
                    yield _encode_record(result, error_key)
                else:
                    yield _encode_record(result[1], keys[result[0]])

        def run_reduce_task(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            from pyspark import TaskContext

            context = TaskContext.get()
            assert context is not None
            if context.partitionId() == partition_count:
                yield from batches
                return
            values = _decode_values(batches)
            yield from map(_encode_record, error_handler.run(lambda: [reduce_partition(values)]))

        mapped = _map_items(spark, run_map_task, items, staging, error_key)
        shuffled = mapped.repartition(partition_count + 1, "key")
        return _collect_results(map_in_arrow(shuffled, run_reduce_task, _RECORD_SCHEMA))


def _map_items[Item](
    spark: SparkSession,
    run_task: Callable[[Item], Iterable[pa.RecordBatch]],
    items: Sequence[Item],
    staging: StagingDirectory,
    error_key: int | None = None,
) -> DataFrame:
    """Return the records that `run_task` yields, with one partition per item."""
    # In the closure, every task would receive and unpickle every item. From a file, it reads one.
    items_path = staging.create_unique_path("items")
    with items_path.create() as stream, pa.ipc.new_file(stream, _ARROW_RECORD_SCHEMA) as writer:
        for item in items:
            writer.write_batch(_encode_record(item))

    def run_partition(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for index in chain.from_iterable(batch["id"].to_pylist() for batch in batches):
            try:
                with items_path.open() as file:
                    (item,) = _decode_values([pa.ipc.open_file(file).get_batch(index)])
            except FileNotFoundError:
                error = InputError(
                    f"an executor cannot find {items_path}; "
                    "set --output to storage that this process and all executors share"
                )
                yield _encode_record(error, error_key)
                return
            yield from run_task(item)

    indices = spark.range(len(items), numPartitions=len(items))
    return map_in_arrow(indices, run_partition, _RECORD_SCHEMA)


def _query_partition_keys(spark: SparkSession, partition_count: int) -> list[int]:
    """Return, for each partition index, a key that `DataFrame.repartition` sends there."""
    candidates = spark.range(_CANDIDATE_KEYS_PER_PARTITION * partition_count)
    hashes = np.array([row[0] for row in candidates.selectExpr("hash(id)").collect()])
    _, keys = np.unique(hashes % partition_count, return_index=True)
    return list(map(int, keys))


def _encode_record(value: object, key: int | None = None) -> pa.RecordBatch:
    return pa.record_batch([[key], [pickle.dumps(value)]], schema=_ARROW_RECORD_SCHEMA)


def _decode_values(batches: Iterable[pa.RecordBatch]) -> Iterator[Any]:
    return (pickle.loads(value.as_buffer()) for batch in batches for value in batch["value"])


def _collect_results(records: DataFrame) -> list[Any]:
    return unwrap_results([pickle.loads(value) for _, value in records.collect()])
