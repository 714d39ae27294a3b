"""Readers for JSON Lines, and for JSON documents whose records do not end at line breaks."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

from skipstream.errors import InputError, require_extra
from skipstream.pipeline.sources import boundaries
from skipstream.pipeline.sources.columns import get_requested_columns
from skipstream.pipeline.sources.nested_fields import get_json_value, list_json_names
from skipstream.pipeline.sources.partitions import INVALID_CHARACTER, PartitionReader
from skipstream.pipeline.sources.records import (
    INVALID_BYTES_MESSAGE,
    Record,
    build_long_record_error,
)
from skipstream.pipeline.sources.text import unescape_wikiextractor
from skipstream.pipeline.sources.values import ValueConverter

# Integers are kept as strings, so that ids of any size are preserved exactly.
_JSON_DECODER = json.JSONDecoder(parse_int=str)
_TOKEN_TYPES = {str, type(None)}

_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
# Group 1 is a surrogate without its other half. The other alternatives skip valid escapes.
_ESCAPE = re.compile(
    r"\\(?:\\|u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(u[dD][89a-fA-F][0-9a-fA-F]{2}))"
)
_ESCAPE_CHARACTERS = "\\u0123456789abcdefABCDEF"

_WIKIEXTRACTOR_FILE_NAME = re.compile(r"wiki_\d+(\..*)?")
_CHUNK_CHARACTERS = 1 << 16
_MAX_DEPTH = 1000


def _replace_lone_surrogates(json_text: str) -> str:
    """Replace each escaped half of a surrogate pair, which UTF-8 cannot encode, with U+FFFD."""
    if "\\u" not in json_text or not _SURROGATE_ESCAPE.search(json_text):
        return json_text
    return _ESCAPE.sub(lambda match: r"\ufffd" if match[1] else match[0], json_text)


def decode_json(text: str) -> Any:
    """Return the JSON value in `text`, with integers as strings. Raises ValueError."""
    try:
        return _JSON_DECODER.decode(_replace_lone_surrogates(text))
    except json.JSONDecodeError as error:
        raise ValueError(f"not valid JSON ({error.msg}, column {error.pos + 1})") from None
    except RecursionError:
        raise ValueError("the JSON value is nested too deeply") from None


def _import_ijson() -> Any:
    require_extra("executor", "ijson")
    import ijson  # type: ignore[import-untyped]

    return ijson


def is_json_prefix(text: str) -> bool:
    """Return whether `text` is the start of a sequence of JSON values."""
    ijson = _import_ijson()
    with suppress(ijson.JSONError, ValueError):
        parser = ijson.basic_parse_coro(ijson.sendable_list(), multiple_values=True)
        parser.send(_replace_lone_surrogates(text).encode())
        return True
    return False


def validate_json_value(value: Any, is_pairs: bool) -> None:
    """Raise ValueError unless `value` is null, text or an array of tokens."""
    if isinstance(value, list):
        if not _TOKEN_TYPES.issuperset(map(type, value)):
            if any(isinstance(item, dict) for item in value):
                raise ValueError("an array of objects, where an array of tokens is expected")
            raise ValueError("tokens must be strings or integers")
        if is_pairs and len(value) != 2:
            raise ValueError(f"a pair has two tokens, not {len(value)}")
    elif not isinstance(value, str | None):
        raise ValueError("input.column must hold text or an array of tokens")


class _JsonRecordConverter:
    """Converts a JSON record: an object with the requested columns, or an array of tokens."""

    def __init__(self, reader: PartitionReader) -> None:
        self._converter = ValueConverter(str(reader.path), reader.settings, reader.stats)
        self._columns = list(get_requested_columns(reader.settings).values())
        self._nesting_depth = max(column.count(".") for column in self._columns)
        self._is_wikiextractor_file = reader.settings.format == "wikiextractor" or bool(
            _WIKIEXTRACTOR_FILE_NAME.fullmatch(reader.path.name)
        )

    def convert(self, record: Any) -> Sequence[Record]:
        """Count `record` and return its content. Raises ValueError if it is a bad record."""
        converter = self._converter
        if isinstance(record, list) and not converter.is_events:
            validate_json_value(record, converter.is_pairs)
            is_kept = not converter.record_filter or converter.filter_object({})
            return converter.convert(record) if is_kept else ()
        if not isinstance(record, dict):
            raise ValueError(
                "an event must be an object"
                if converter.is_events
                else "a record must be an object or an array of tokens"
            )
        keys: Collection[str] = record
        if self._nesting_depth:
            keys = list_json_names(record, self._nesting_depth)
            values = [get_json_value(record, column) for column in self._columns]
        else:
            values = list(map(record.get, self._columns))
        has_columns = all(map(keys.__contains__, self._columns))
        if converter.record_filter and not converter.filter_object(record):
            # It shows which keys are normal, but its own text is not missed.
            if has_columns:
                converter.source_stats.add_object(keys, has_columns)
            return ()
        if converter.is_events:
            content = self._convert_event(*values)
        else:
            value = values if converter.is_pairs else values[0]
            validate_json_value(value, converter.is_pairs)
            if isinstance(value, str) and "title" in record and self._is_wikiextractor(record):
                value = unescape_wikiextractor(value)
            content = converter.convert(value)
        converter.source_stats.add_object(keys, has_columns)
        if not has_columns:
            converter.stats.missing_record_count += 1
            converter.inspect_field_names(record)
        return content

    def _convert_event(self, group: Any, item: Any, time: Any) -> Sequence[Record]:
        fields = [group, item, str(time) if isinstance(time, float | Decimal) else time]
        if not _TOKEN_TYPES.issuperset(map(type, fields)):
            raise ValueError("ids must be strings or integers, and a time a string or a number")
        return self._converter.convert_event(fields)

    def _is_wikiextractor(self, record: dict[str, Any]) -> bool:
        return (
            self._is_wikiextractor_file or "revid" in record or "?curid=" in str(record.get("url"))
        )


def read_json_lines(reader: PartitionReader) -> Iterator[Record]:
    """Yield the content of one record per line."""
    reader.align_range(boundaries.LINE_BOUNDARY_PATTERNS)
    converter = _JsonRecordConverter(reader)
    for line in reader.iter_lines():
        if INVALID_CHARACTER in line:
            reader.report_invalid_bytes()
        elif not line.isspace():
            try:
                content = converter.convert(decode_json(line.lstrip("\ufeff")))
            except ValueError as error:
                reader.report_bad_record(str(error))
            else:
                yield from content


def read_json_document(reader: PartitionReader) -> Iterator[Record]:
    """Yield the content of each top-level object, and of each item of a top-level array."""
    # The format is sequential, so the first partition reads the entire file.
    if reader.partition.index:
        return
    ijson = _import_ijson()
    reader.position_unit = "record"
    converter = _JsonRecordConverter(reader)
    try:
        for record in _iter_document_records(reader):
            reader.position += 1
            try:
                content = converter.convert(record)
            except ValueError as error:
                reader.report_bad_record(str(error))
            else:
                yield from content
    except (ijson.JSONError, ValueError) as error:
        # The parser cannot resume, so the number of records that would be lost is unknown.
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"{reader.format_location(reader.position + 1)}: not valid JSON ({cause}); "
            "correct the file"
        ) from None


def _iter_document_records(reader: PartitionReader) -> Iterator[Any]:
    """Yield each record of the document, holding only one in memory.

    `ijson.items` is not used, because its memory is quadratic in the nesting depth.
    """
    ijson = _import_ijson()
    max_length = reader.settings.max_record_bytes
    events = ijson.sendable_list()
    parser = ijson.basic_parse_coro(events, multiple_values=True)
    builder, depth, in_top_level_array = ijson.ObjectBuilder(), 0, False
    # The characters read since the last chunk that completed a record.
    record_length = 0
    # An escape sequence at the end of a chunk is held back until it is complete.
    remainder = ""
    with reader.open_text() as text:
        while True:
            # The parser rescans an incomplete string, so chunks grow with the record.
            chunk_size = min(max(record_length // 2, _CHUNK_CHARACTERS), max_length // 2)
            chunk = text.read(chunk_size)
            if INVALID_CHARACTER in chunk:
                cause = INVALID_BYTES_MESSAGE.format(encoding=reader.settings.encoding)
                raise InputError(f"{reader.path}: {cause}; set input.encoding")
            record_length += len(chunk)
            complete = remainder + chunk
            split_index = len(complete.rstrip(_ESCAPE_CHARACTERS) if chunk else complete)
            complete, remainder = complete[:split_index], complete[split_index:]
            syntax_error = None
            try:
                if complete:
                    parser.send(_replace_lone_surrogates(complete).encode())
                if not chunk:
                    parser.close()
            except ijson.JSONError as error:
                # The records before the error give its position.
                syntax_error = error
            for event, value in events:
                if not depth and event == ("end_array" if in_top_level_array else "start_array"):
                    in_top_level_array = not in_top_level_array
                    continue
                builder.event(event, str(value) if type(value) is int else value)
                if event in ("start_map", "start_array"):
                    depth += 1
                    if depth > _MAX_DEPTH:
                        raise ValueError(f"nested more than {_MAX_DEPTH} levels deep")
                elif event in ("end_map", "end_array"):
                    depth -= 1
                if not depth:
                    yield builder.value
                    builder, record_length = ijson.ObjectBuilder(), 0
            events.clear()
            if syntax_error:
                raise syntax_error
            if not chunk:
                return
            if record_length > max_length:
                location = reader.format_location(reader.position + 1)
                raise build_long_record_error(location, reader.settings)
