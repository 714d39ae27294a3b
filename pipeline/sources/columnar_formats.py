"""Readers for Arrow columns, which come from Parquet files and from DataFrames."""

from collections.abc import Callable, Iterator
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from skipstream.arrays import ceil_div, get_string_bytes
from skipstream.errors import InputError
from skipstream.pipeline.sources.json_formats import decode_json, validate_json_value
from skipstream.pipeline.sources.nested_fields import convert_arrow_fields, find_field_paths
from skipstream.pipeline.sources.partitions import PartitionReader
from skipstream.pipeline.sources.records import (
    INVALID_BYTES_MESSAGE,
    Record,
    build_long_record_error,
)
from skipstream.pipeline.sources.values import ValueConverter

_BATCH_BYTES = 4 << 20
_MAX_BATCH_ROWS = 1 << 16
_UUID_BYTES = 16
# Every partition that overlaps a row group decodes it from its first row, so their number is
# limited.
_MAX_PARTITIONS_PER_ROW_GROUP = 16


def read_parquet(reader: PartitionReader) -> Iterator[Record]:
    """Yield the records in this partition's range of rows."""
    if reader.partition.file.compression and reader.file.read_at(4, 0) != b"PAR1":
        raise InputError(f"{reader.path}: Parquet cannot be read inside an archive; decompress it")
    reader.position_unit = "row"
    file = pq.ParquetFile(
        reader.file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
    )
    paths = find_field_paths(reader.path, convert_arrow_fields(file.schema_arrow), reader.settings)
    # Arrow reads only the named fields of a struct.
    columns = list(dict.fromkeys(".".join(path.names) for path in paths if path))
    partition_start, partition_stop = reader.partition.compute_range(file.metadata.num_rows)
    converter = ValueConverter(str(reader.path), reader.settings, reader.stats)
    group_offset = 0
    for group_index in range(file.num_row_groups):
        group = file.metadata.row_group(group_index)
        start = _align_row_index(partition_start - group_offset, group.num_rows)
        stop = _align_row_index(partition_stop - group_offset, group.num_rows)
        if start < stop:
            batch_size = _BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1)
            batch_size = min(max(batch_size, 1), _MAX_BATCH_ROWS)
            batch_offset = 0
            for batch in file.iter_batches(batch_size, [group_index], columns, use_threads=False):
                first_row = max(start - batch_offset, 0)
                reader.position = group_offset + batch_offset + first_row + 1
                if first_row < len(batch):
                    rows = batch[first_row : stop - batch_offset]
                    yield from read_column_records(
                        [
                            path.extract_values(rows) if path else pa.nulls(len(rows))
                            for path in paths
                        ],
                        lambda row_index: reader.format_location(reader.position + row_index),
                        converter,
                    )
                batch_offset += len(batch)
                if batch_offset >= stop:
                    break
        group_offset += group.num_rows


def _align_row_index(row_index: int, row_count: int) -> int:
    """Round `row_index` up to an allowed partition boundary in a group of `row_count` rows."""
    alignment = ceil_div(row_count, _MAX_PARTITIONS_PER_ROW_GROUP) or 1
    return min(max(ceil_div(row_index, alignment) * alignment, 0), row_count)


def read_column_records(
    columns: list[pa.Array],
    format_location: Callable[[int], str],
    converter: ValueConverter,
) -> Iterator[Record]:
    """Yield the valid, non-empty rows of one batch, if possible as one text or list array.

    `columns` is one column of text or token arrays, the center and context columns of pairs, or
    the group, item and time columns of events, followed by the fields of input.filter.
    `format_location` maps a row index in the batch to its location in error messages.
    """
    if converter.record_filter is None:
        yield from _convert_columns(columns, format_location, converter)
        return
    column_count = len(columns) - len(converter.record_filter.fields)
    is_kept = converter.filter_columns(columns[column_count:], format_location)
    if len(kept_rows := np.flatnonzero(is_kept)):
        yield from _convert_columns(
            [column.filter(is_kept) for column in columns[:column_count]],
            lambda row_index: format_location(int(kept_rows[row_index])),
            converter,
        )


def _convert_columns(
    columns: list[pa.Array], format_location: Callable[[int], str], converter: ValueConverter
) -> Iterator[Record]:
    if converter.is_events:
        yield _convert_event_columns(columns, format_location, converter)
        return
    settings, stats = converter.settings, converter.stats
    column, row_count = columns[0], len(columns[0])
    is_pairs = settings.format == "pairs"
    is_list = hasattr(column, "value_lengths")
    is_json = isinstance(column.type, pa.JsonType) and not is_pairs
    # Flatten every layout to `values`, of which row i has `lengths[i]` consecutive ones.
    if is_pairs:
        concatenated = pa.concat_arrays(
            [_cast_ids(array, format_location, "strings or integers") for array in columns]
        )
        # Interleave the centers and the contexts.
        values = concatenated.take(np.arange(2 * row_count).reshape(2, -1).T.ravel())
        lengths = np.full(row_count, 2)
    elif is_list:
        values = _cast_ids(column.flatten(), format_location, "arrays of strings or integers")
        lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    else:
        text = column.storage if is_json else column
        values = _cast_to_binary(text, format_location, "text, or arrays of strings or integers")
        lengths = np.ones(row_count, np.int64)

    offsets = np.concatenate([[0], np.cumsum(lengths)])
    value_sizes = pc.binary_length(values).fill_null(0).to_numpy()
    row_sizes = np.diff(np.concatenate([[0], np.cumsum(value_sizes)])[offsets])
    if row_count and row_sizes.max() > settings.max_record_bytes:
        raise build_long_record_error(format_location(int(row_sizes.argmax())), settings)
    strings, invalid_indices = _decode_utf8(values)
    bad_row_indices = np.unique(np.searchsorted(offsets, invalid_indices, "right") - 1)
    for row_index in bad_row_indices:
        cause = INVALID_BYTES_MESSAGE.format(encoding="utf-8")
        stats.report_bad_record(format_location(int(row_index)), cause)
    is_valid = np.ones(row_count, bool)
    is_valid[bad_row_indices] = False
    is_text = not (is_list or is_pairs)
    rows = strings if is_text else pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), strings)

    if is_json or converter.needs_conversion(is_text):
        for row_index in np.flatnonzero(is_valid).tolist():
            value = rows[row_index].as_py()
            try:
                records = converter.convert(
                    _parse_json_cell(value, converter) if is_json else value
                )
            except ValueError as error:
                stats.report_bad_record(format_location(row_index), str(error))
            else:
                yield from records
        return

    is_empty = value_sizes.reshape(-1, 2).min(axis=1) == 0 if is_pairs else row_sizes == 0
    if is_text:
        is_empty |= pc.utf8_is_space(strings).fill_null(False).to_numpy(zero_copy_only=False)
    rows = rows.filter(is_valid & ~is_empty)
    converter.count_records(int(is_valid.sum()), empty_count=int((is_valid & is_empty).sum()))
    if not len(rows):
        return
    if is_text:
        converter.inspect_texts(rows)
        lines = pc.binary_join_element_wise(rows, "", "\n")
        yield str(get_string_bytes(lines)[0].data, "utf-8")
    else:
        converter.inspect_sequences(rows)
        yield rows


def _convert_event_columns(
    columns: list[pa.Array], format_location: Callable[[int], str], converter: ValueConverter
) -> pa.StructArray:
    """Return the valid rows, with the ids as strings and the times in their own type."""
    *id_columns, times = columns
    ids, bad_row_indices = [], set()
    for column in id_columns:
        strings, invalid_indices = _decode_utf8(
            _cast_ids(column, format_location, "strings or integers")
        )
        ids.append(strings)
        bad_row_indices.update(invalid_indices)
    is_valid = np.ones(len(times), bool)
    for row_index in sorted(bad_row_indices):
        cause = INVALID_BYTES_MESSAGE.format(encoding="utf-8")
        converter.stats.report_bad_record(format_location(row_index), cause)
        is_valid[row_index] = False
    return converter.convert_event_columns([column.filter(is_valid) for column in (*ids, times)])


def _parse_json_cell(cell: str | None, converter: ValueConverter) -> Any:
    """Return the text or token array in a value of a JSON column. Raises ValueError."""
    value = decode_json(cell) if cell else None
    if isinstance(value, dict):
        # input.column names the Parquet column, so an object may use the default key instead.
        value = value.get(converter.settings.column, value.get("text", value))
    validate_json_value(value, is_pairs=False)
    return value


def _cast_ids(
    values: pa.Array, format_location: Callable[[int], str], expected_types: str
) -> pa.BinaryArray:
    """Like `_cast_to_binary`, but write binary ids as text."""
    if isinstance(values.type, pa.UuidType):
        values = values.storage
    if pa.types.is_fixed_size_binary(values.type):
        return _map_distinct(values, _format_binary_id)
    # Spark has no fixed-size binary type, and old writers store strings as binary.
    if pa.types.is_binary(values.type) or pa.types.is_large_binary(values.type):
        lengths = pc.min_max(pc.binary_length(values)).as_py()
        if lengths["min"] == lengths["max"] == _UUID_BYTES:
            return _map_distinct(values, _format_unless_text)
    return _cast_to_binary(values, format_location, expected_types)


def _map_distinct(values: pa.Array, function: Callable[[bytes], str]) -> pa.BinaryArray:
    encoded = values.dictionary_encode()
    results = pa.array(map(function, encoded.dictionary.to_pylist()), pa.binary())
    return results.take(encoded.indices)


def _format_binary_id(value: bytes) -> str:
    return str(UUID(bytes=value)) if len(value) == _UUID_BYTES else value.hex()


def _format_unless_text(value: bytes) -> str:
    text = value.decode(errors="surrogateescape")
    return text if text.isprintable() else _format_binary_id(value)


def _cast_to_binary(
    values: pa.Array, format_location: Callable[[int], str], expected_types: str
) -> pa.BinaryArray:
    """Cast strings to bytes and integers to their decimal digits. Other types are an error."""
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    data_type = values.type
    if pa.types.is_struct(data_type) or pa.types.is_map(data_type):
        raise InputError(
            f"{format_location(0)}: the column holds {data_type} values; "
            "select a nested field with a dotted name, such as meta.body"
        )
    if pa.types.is_integer(data_type) or (pa.types.is_decimal(data_type) and data_type.scale == 0):
        values = values.cast(pa.string())
    elif not str(data_type).removeprefix("large_").startswith(("string", "binary", "null")):
        raise InputError(
            f"{format_location(0)}: the column holds {data_type} values; "
            f"cast it to {expected_types}"
        )
    return values.cast(pa.binary())


def _decode_utf8(values: pa.BinaryArray) -> tuple[pa.StringArray, list[int]]:
    """Return `values` as strings, and the indices of invalid values, which are set to null."""
    try:
        return values.cast(pa.string()), []
    except pa.ArrowInvalid:
        pass
    strings, invalid_indices = values.to_pylist(), []
    for index, value in enumerate(strings):
        try:
            strings[index] = value and value.decode()
        except UnicodeDecodeError:
            strings[index] = None
            invalid_indices.append(index)
    return pa.array(strings, pa.string()), invalid_indices
