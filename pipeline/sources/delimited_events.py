"""Conversion of the rows of a delimited event log, with Arrow's parser where it is equivalent."""

from collections.abc import Generator, Sequence
from contextlib import suppress
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from skipstream.pipeline.sources.delimited_layout import DelimitedLayout
from skipstream.pipeline.sources.filters import NULL_MARKERS
from skipstream.pipeline.sources.partitions import INVALID_CHARACTER, PartitionReader
from skipstream.pipeline.sources.records import Record
from skipstream.pipeline.sources.values import ValueConverter

_BLOCK_CHARACTERS = 1 << 21


def convert_event_row(
    row: list[str], layout: DelimitedLayout, converter: ValueConverter
) -> Sequence[Record]:
    group, item, time = (row[index].strip() for index in layout.column_indices)
    converter.inspect_written_pair(group, item)
    fields = [None if field in NULL_MARKERS else field for field in (group, item, time)]
    return converter.convert_event(fields)


def read_event_blocks(
    reader: PartitionReader,
    layout: DelimitedLayout,
    filter_indices: list[int | None],
    converter: ValueConverter,
) -> Generator[Record, None, int | None]:
    """Yield batches of events up to the first block of lines that needs the row-by-row reader.

    Returns the number of lines that precede that block, or None if the entire file was read.
    """
    line_count = layout.skipped_line_count
    max_length = min(reader.settings.max_record_bytes, 2 * _BLOCK_CHARACTERS)
    if reader.settings.quoting == "backslash":
        return line_count
    # The row-by-row reader reports a truncated archive, after the rows that precede the damage.
    with reader.open_text() as text, suppress(EOFError):
        for _ in islice(text, line_count):
            pass
        while block := text.read(max_length // 2):
            block += text.readline(max_length // 2)
            is_regular = len(block) < max_length - 1 and _has_regular_quotes(
                block, layout.delimiter, reader.settings.quoting
            )
            columns = _parse_block(block, layout, filter_indices) if is_regular else None
            if columns is None:
                return line_count
            if filter_indices:
                try:
                    is_kept = converter.filter_columns(columns[3:], _raise_mismatch)
                except _TypeMismatchError:
                    return line_count
                columns = [column.filter(is_kept) for column in columns[:3]]
            line_count += block.count("\n")
            converter.inspect_written_ids(*columns[:2])
            yield converter.convert_event_columns(columns)
        return None
    return line_count


class _TypeMismatchError(Exception):
    """A block has a value that input.filter cannot compare."""


def _raise_mismatch(row_index: int) -> str:
    """Leave the block to the row-by-row reader, which has the line number of `row_index`."""
    raise _TypeMismatchError


def _has_regular_quotes(block: str, delimiter: str, quoting: str) -> bool:
    """Return whether Arrow and the row-by-row reader interpret the quotes of `block` alike.

    They do if quotes only enclose entire fields without a line break, and are doubled within them.
    """
    if '"' not in block:
        return True
    separator = rf"\x{{{ord(delimiter):x}}}"
    field = rf'(?:"(?:[^"\r\n]|"")*"|[^"\r\n{separator}]*)'
    pattern = rf"^{field}(?:(?:{separator}|\r?\n){field})*$"
    return quoting != "none" and pc.match_substring_regex(block, pattern).as_py()


def _parse_block(
    block: str, layout: DelimitedLayout, filter_indices: list[int | None]
) -> list[pa.Array] | None:
    """Return the requested columns, followed by those at `filter_indices`.

    Returns None if `block` has anything but regular rows.
    """
    has_special_character = any(map(block.__contains__, f"\ufeff{INVALID_CHARACTER}"))
    has_comment = layout.header is None and "#" in block
    if has_special_character or has_comment or layout.delimiter == " ":
        return None
    names = list(map(str, range(layout.field_count)))
    indices = [*layout.column_indices, *filter_indices]
    requested_names = [names[index] for index in indices if index is not None]
    try:
        table = csv.read_csv(
            pa.py_buffer(block.encode()),
            csv.ReadOptions(use_threads=False, column_names=names),
            csv.ParseOptions(delimiter=layout.delimiter),
            csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), include_columns=requested_names
            ),
        )
    except ValueError:
        return None
    parsed = (pc.utf8_trim_whitespace(column.combine_chunks()) for column in table.columns)
    columns = [pa.nulls(len(table)) if index is None else next(parsed) for index in indices]
    # Files that were concatenated repeat their header.
    if layout.header and pc.equal(columns[2], layout.header[layout.column_indices[-1]]).true_count:
        return None
    columns[:3] = map(_replace_null_markers, columns[:3])
    return columns


def _replace_null_markers(values: pa.StringArray) -> pa.StringArray:
    min_length = pc.min(pc.binary_length(values)).as_py()
    if min_length is None or min_length > max(map(len, NULL_MARKERS)):
        return values
    return pc.if_else(pc.is_in(values, pa.array(list(NULL_MARKERS))), None, values)
