"""The reader for CSV, TSV and edge lists."""

import csv
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice

from skipstream.errors import InputError
from skipstream.pipeline.sources.columns import build_missing_field_error, match_column
from skipstream.pipeline.sources.delimited_events import convert_event_row, read_event_blocks
from skipstream.pipeline.sources.delimited_layout import (
    DelimitedLayout,
    create_csv_reader,
    find_layout,
)
from skipstream.pipeline.sources.filters import get_filter_fields
from skipstream.pipeline.sources.partitions import INVALID_CHARACTER, PartitionReader
from skipstream.pipeline.sources.records import Record, build_long_record_error
from skipstream.pipeline.sources.values import ValueConverter

# The limits of the sample that determines the layout. They count no blank or comment lines.
_SAMPLE_LINES = 50
_SAMPLE_CHARACTERS = 1 << 20
# The limit on all lines of the sample.
_MAX_SAMPLE_LINES = 100_000


def read_delimited(reader: PartitionReader, default_delimiter: str | None) -> Iterator[Record]:
    """Yield one record per row of data. `default_delimiter` is None for an edge list."""
    lines = reader.iter_lines()
    sample = _read_sample(lines)
    try:
        layout = find_layout(reader.path, sample, default_delimiter, reader.settings)
    except InputError:
        if INVALID_CHARACTER in sample[0]:
            reader.report_invalid_bytes(1)
        raise
    if layout is None:
        if next(lines, None) is not None:
            raise InputError(
                f"{reader.path} has no row in its first {len(sample):,} lines; remove those lines"
            )
        return
    reader.stats.metadata_line_count += layout.title_line_count
    converter = ValueConverter(str(reader.path), reader.settings, reader.stats)
    filter_indices = _find_filter_indices(reader, layout)
    if converter.is_events:
        line_count = yield from read_event_blocks(reader, layout, filter_indices, converter)
        if line_count is None:
            return
        layout = replace(layout, skipped_line_count=line_count)
    remaining_lines = islice(chain(sample, lines), layout.skipped_line_count, None)
    row_reader = _RowReader(reader, layout, remaining_lines)
    first_index, last_index = layout.column_indices[0], layout.column_indices[-1]
    last_name = layout.header[-1] if layout.header and layout.field_count > 1 else None

    def is_row_kept(line_number: int, row: list[str]) -> bool:
        try:
            return converter.filter_record(
                [None if index is None else row[index] for index in filter_indices]
            )
        except ValueError as error:
            reader.report_bad_record(str(error), line_number)
            return False

    for line_number, row in row_reader.iter_rows():
        last_field = row[-1].strip()
        if not last_field and not any(map(str.strip, row)):
            converter.count_records(1, empty_count=1)
        elif len(row) != layout.field_count:
            reader.report_bad_record(
                f"{len(row)} fields, but the {'header' if layout.header else 'first row'} has "
                f"{layout.field_count}; check input.delimiter and input.quoting",
                line_number,
            )
        elif last_field == last_name and _is_repeated_header(row, layout.header):
            reader.stats.metadata_line_count += 1
        elif filter_indices and not is_row_kept(line_number, row):
            continue
        elif converter.is_events:
            yield from convert_event_row(row, layout, converter)
        elif converter.is_pairs:
            center, context = row[first_index].strip(), row[last_index].strip()
            if not (center.isdigit() and context.isdigit()):
                converter.inspect_written_pair(center, context)
            yield from converter.convert([center, context])
        else:
            try:
                content = converter.convert(row[first_index])
            except ValueError as error:
                reader.report_bad_record(str(error), line_number)
            else:
                yield from content


def _find_filter_indices(reader: PartitionReader, layout: DelimitedLayout) -> list[int | None]:
    """Return the column index of each field of input.filter, or None if it may be missing."""
    indices: list[int | None] = []
    header, index_names = layout.header or [], list(map(str, range(layout.field_count)))
    for field in get_filter_fields(reader.settings):
        matches = match_column(field, header)
        if len(matches) > 1:
            raise InputError(
                f"{reader.path} has more than one column {field!r}; rename the duplicates"
            )
        if matches or field in index_names:
            indices.append(header.index(matches[0]) if matches else int(field))
        elif reader.settings.max_missing_fraction < 1:
            raise build_missing_field_error(reader.path, field, header or index_names)
        else:
            indices.append(None)
    return indices


def _read_sample(lines: Iterator[str]) -> list[str]:
    sample = []
    line_count = character_count = 0
    for line in lines:
        sample.append(line)
        line_count += not line.isspace() and not line.startswith("#")
        character_count += len(line)
        if (
            line_count >= _SAMPLE_LINES
            or (character_count > _SAMPLE_CHARACTERS and line_count)
            or len(sample) >= _MAX_SAMPLE_LINES
        ):
            break
    return sample


def _is_repeated_header(row: list[str], header: list[str] | None) -> bool:
    """Return whether `row` is the header of a file that was appended to this one."""
    return [field.lstrip("\ufeff").strip() for field in row] == header


class _RowReader:
    """Parses the lines after the header, and detects quotes that swallow other rows."""

    def __init__(
        self, reader: PartitionReader, layout: DelimitedLayout, lines: Iterator[str]
    ) -> None:
        self._reader = reader
        self._layout = layout
        self._lines = lines
        self._line_number = layout.skipped_line_count
        # The lines of the row that is being parsed.
        self._row_lines: list[str] = []

    def _iter_lines(self) -> Iterator[str]:
        for line in self._lines:
            self._line_number += 1
            if line[0] == "#" and not self._row_lines and self._layout.is_comment(line):
                self._reader.stats.metadata_line_count += 1
            else:
                self._row_lines.append(line)
                yield line

    def iter_rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield (first line number, fields) for each row that is valid and not a blank line."""
        reader, row_lines = self._reader, self._row_lines
        csv_reader = create_csv_reader(
            self._iter_lines(), self._layout.delimiter, reader.settings, strict=True
        )
        multiline_count = ambiguous_count = first_ambiguous_line = 0
        while True:
            row_lines.clear()
            try:
                row = next(csv_reader, None)
            except csv.Error as error:
                self._report_syntax_error(str(error))
                continue
            if row is None:
                break
            line_number = self._line_number - len(row_lines) + 1
            if len(row_lines) > 1:
                multiline_count += 1
                if self._is_each_line_a_row():
                    ambiguous_count += 1
                    first_ambiguous_line = first_ambiguous_line or line_number
            if INVALID_CHARACTER in "".join(row_lines):
                reader.report_invalid_bytes(line_number)
            elif row:
                yield line_number, row
        # In a file that really has multiline fields, few of them resemble rows by coincidence.
        if ambiguous_count and 2 * ambiguous_count >= multiline_count:
            raise self._build_stray_quote_error(first_ambiguous_line)

    def _is_each_line_a_row(self) -> bool:
        """Return whether the lines of the current row would be valid rows without quoting."""
        delimiter, field_count = self._layout.delimiter, self._layout.field_count
        if field_count == 1 or self._reader.settings.quoting == "rfc4180":
            return False
        return all(
            line.count(delimiter) == field_count - 1
            # A comma or semicolon in prose is followed by a space.
            and (delimiter == "\t" or f"{delimiter} " not in line)
            for line in self._row_lines
            if not line.isspace()
        )

    def _build_stray_quote_error(self, line_number: int) -> InputError:
        return InputError(
            f"{self._reader.format_location(line_number)}: a quoted field spans lines that each "
            "look like a row; set input.quoting=none if quotes are literal characters, or "
            "input.quoting=rfc4180 if the lines are one field"
        )

    def _report_syntax_error(self, message: str) -> None:
        reader, is_multiline = self._reader, len(self._row_lines) > 1
        line_number = self._line_number - len(self._row_lines) + 1
        if "field limit" in message:
            raise build_long_record_error(reader.format_location(line_number), reader.settings)
        # Skipping either of these as one bad record would drop other records.
        if is_multiline and "end of data" in message:
            raise InputError(
                f"{reader.format_location(line_number)}: a quote is never closed; "
                "close it, or check input.quoting"
            )
        if is_multiline and self._is_each_line_a_row():
            raise self._build_stray_quote_error(line_number)
        cause = f"bad quoting ({message}); check input.quoting and input.delimiter"
        reader.report_bad_record(cause, line_number)
