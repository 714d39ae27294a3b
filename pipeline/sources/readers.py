"""Dispatch to the format readers, and batching of records for the tokenizer."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa

from skipstream.errors import InputError
from skipstream.pipeline.sources import boundaries
from skipstream.pipeline.sources.bzip2 import Bzip2PartitionReader
from skipstream.pipeline.sources.columnar_formats import read_parquet
from skipstream.pipeline.sources.delimited import read_delimited
from skipstream.pipeline.sources.detection import detect_format
from skipstream.pipeline.sources.json_formats import read_json_document, read_json_lines
from skipstream.pipeline.sources.partitions import FilePartition, PartitionReader
from skipstream.pipeline.sources.records import Record, RecordStats
from skipstream.pipeline.sources.text import read_text, read_wet, read_wikiextractor
from skipstream.settings import Settings
from skipstream.storage.decompression import DECOMPRESSION_ERRORS
from skipstream.storage.errors import is_storage_failure, translate_storage_error

# Text, which may end within a sentence, or an array of complete token sequences.
type RecordBatch = str | pa.ListArray

# The word rules run once per distinct word in a batch, so larger batches are faster.
BATCH_CHARACTERS = 1 << 23
_BATCH_TOKENS = 1 << 19

_READERS_BY_FORMAT: dict[str, Callable[[PartitionReader], Iterator[Record]]] = {
    "text": read_text,
    "jsonl": read_json_lines,
    "json_document": read_json_document,
    "parquet": read_parquet,
    "csv": partial(read_delimited, default_delimiter=","),
    "tsv": partial(read_delimited, default_delimiter="\t"),
    "edge_list": partial(read_delimited, default_delimiter=None),
    "wet": read_wet,
    "wikiextractor": read_wikiextractor,
}


def read_partition(
    partition: FilePartition, settings: Settings, stats: RecordStats
) -> Iterator[Record]:
    """Yield the records of `partition`, and count them in `stats`."""
    path = partition.file.path
    try:
        file = path.open()
    except FileNotFoundError:
        raise InputError(f"{path}: no such file; restore it or remove it from --input") from None
    except OSError as error:
        raise translate_storage_error(f"could not read {path}", error) from error
    with file:
        is_split_bzip2 = partition.file.compression == "bz2" and partition.partition_count > 1
        reader_class = Bzip2PartitionReader if is_split_bzip2 else PartitionReader
        reader = reader_class(partition, file, settings.input, stats)
        try:
            file_format = detect_format(reader, partition.file.get_declared_format(settings))
            if partition.file.size:
                yield from _READERS_BY_FORMAT[file_format](reader)
        except UnicodeError as error:
            raise InputError(f"{path}: {error}; check input.encoding") from None
        except (OSError, EOFError, pa.ArrowException, *DECOMPRESSION_ERRORS) as error:
            if is_storage_failure(error):
                os_error = error if isinstance(error, OSError) else OSError(error)
                raise translate_storage_error(f"could not read {path}", os_error) from error
            if not isinstance(error, EOFError):
                raise InputError(
                    f"{reader.format_location()}: the file is corrupt ({error}); "
                    "replace it or remove it from the corpus"
                ) from None
            reader.report_bad_record("the archive is truncated after this")
            yield "\n"
    # The driver validates a partitioned file, after it has merged the counts of all tasks.
    if partition.partition_count == 1:
        stats.validate_source(str(path), settings.input)


def batch_records(records: Iterable[Record]) -> Iterator[RecordBatch]:
    """Join short records and split long text into batches, for speed within bounded memory."""
    buffer: list[Any] = []
    buffer_size = 0
    for record in chain.from_iterable(map(_split_long_text, records)):
        if buffer and type(record) is not type(buffer[0]):
            yield _flush_buffer(buffer)
            buffer_size = 0
        if isinstance(record, pa.Array):
            yield record
            continue
        buffer.append(record)
        buffer_size += len(record)
        if buffer_size >= (BATCH_CHARACTERS if isinstance(record, str) else _BATCH_TOKENS):
            yield _flush_buffer(buffer)
            buffer_size = 0
    if buffer:
        yield _flush_buffer(buffer)


def _split_long_text(record: Record) -> Iterator[Record]:
    """Yield text over BATCH_CHARACTERS in chunks, and any other record unchanged."""
    start, chunk_size = 0, BATCH_CHARACTERS // 2
    while isinstance(record, str) and len(record) - start > 2 * chunk_size:
        stop = boundaries.find_boundary(record, start + chunk_size) or len(record)
        yield record[start:stop]
        start = stop
    yield record[start:] if start else record


def _flush_buffer(buffer: list[Any]) -> RecordBatch:
    """Return the records in `buffer` as one batch, and clear it."""
    is_text = isinstance(buffer[0], str)
    batch = "".join(buffer) if is_text else pa.array(buffer, pa.list_(pa.string()))
    buffer.clear()
    return batch
