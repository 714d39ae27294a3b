"""Reads the records of a Spark DataFrame, with one task per partition."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

import pyarrow as pa

from skipstream.pipeline.sources.columnar_formats import read_column_records
from skipstream.pipeline.sources.nested_fields import convert_spark_fields, find_field_paths
from skipstream.pipeline.sources.records import Record, RecordStats
from skipstream.pipeline.sources.values import ValueConverter
from skipstream.pipeline.spark.executor_environment import map_in_arrow
from skipstream.pipeline.spark.session import translate_spark_errors
from skipstream.pipeline.spark.tasks import TaskErrorHandler, unwrap_results
from skipstream.settings import Settings
from skipstream.tables.staging import StagingDirectory

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

DATAFRAME_NAME = "the DataFrame"


def map_dataframe[Result](
    dataframe: DataFrame,
    task: Callable[[Iterator[Record], RecordStats], Result],
    settings: Settings,
    staging: StagingDirectory,
) -> list[Result]:
    """Return the result of `task` for the records and the statistics of each partition."""
    from pyspark.sql.functions import lit

    fields = convert_spark_fields(dataframe.schema.jsonValue())
    paths = find_field_paths(DATAFRAME_NAME, fields, settings.input)
    error_handler = TaskErrorHandler.from_staging(staging)

    def map_partition(arrow_batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        from pyspark import TaskContext

        context = TaskContext.get()
        partition_id = context.partitionId() if context else 0
        stats = RecordStats(settings.input.max_bad_records)
        records = _read_dataframe_rows(arrow_batches, partition_id, settings, stats)
        for result in error_handler.run(lambda: [task(records, stats)]):
            yield pa.record_batch({"result": [pickle.dumps(result)]})

    with translate_spark_errors():
        selected = dataframe.select(
            [path.format_for_spark() if path else lit(None).cast("string") for path in paths]
        )
        # mapInArrow does not accept a column with a dot in its name.
        selected = selected.toDF(*(f"column_{index}" for index in range(len(paths))))
        result_rows = map_in_arrow(selected, map_partition, "result binary").collect()
    return unwrap_results([pickle.loads(row.result) for row in result_rows])


def _read_dataframe_rows(
    arrow_batches: Iterable[pa.RecordBatch],
    partition_id: int,
    settings: Settings,
    stats: RecordStats,
) -> Iterator[Record]:
    converter = ValueConverter(DATAFRAME_NAME, settings.input, stats)
    first_row_number = 1

    def format_location(row_index: int) -> str:
        return f"{DATAFRAME_NAME}, partition {partition_id}, row {first_row_number + row_index}"

    # No sentence continues from the previous partition.
    yield "\n"
    for batch in arrow_batches:
        yield from read_column_records(batch.columns, format_location, converter)
        first_row_number += len(batch)
