"""Run `skipstream prepare` with a pool of forked processes instead of Spark.

    python benchmarks/prepare_locally.py --input CORPUS --output DIR [flags of `prepare`]

The tables equal Spark's. It serves benchmarks on GPU hosts, which often have no Java.
"""

import multiprocessing
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from skipstream.jobs.cli import main
from skipstream.orchestration.spark_scope import SparkScope
from skipstream.pipeline.spark import tasks

# Workers inherit the job by forking, so closures need not be pickled.
_job: tuple[Callable[[Any], Any], Sequence[Any]]


def _run_task(index: int) -> Any:
    task, items = _job
    return task(items[index])


def run_tasks(_spark: object, task: Callable[[Any], Any], items: Sequence[Any], _: object) -> list:
    global _job
    _job = task, items
    with multiprocessing.get_context("fork").Pool() as pool:
        return pool.map(_run_task, range(len(items)), chunksize=1)


def run_shuffle(
    spark: object,
    map_item: Callable[[Any], Iterable[tuple[int, Any]]],
    reduce_partition: Callable[[Iterator[Any]], Any],
    items: Sequence[Any],
    partition_count: int,
    staging: object,
) -> list:
    partitions = defaultdict(list)
    for entries in run_tasks(spark, lambda item: list(map_item(item)), items, staging):
        for partition, value in entries:
            partitions[partition].append(value)
    values = [iter(partitions[partition]) for partition in range(partition_count)]
    return run_tasks(spark, reduce_partition, values, staging)


if __name__ == "__main__":
    tasks.run_tasks, tasks.run_shuffle = run_tasks, run_shuffle
    SparkScope.get_session = lambda _: object()
    main(["prepare", *sys.argv[1:]])
