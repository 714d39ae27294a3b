"""Conversion of column values to records, which every format with columns shares."""

import ast
import json
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from skipstream.arrays import get_string_bytes
from skipstream.pipeline.sources.columns import EventInputSettings
from skipstream.pipeline.sources.filters import RecordFilter
from skipstream.pipeline.sources.nested_fields import MISSING, get_json_value, list_json_names
from skipstream.pipeline.sources.records import Record, RecordStats
from skipstream.settings import InputSettings

type Value = str | list[str | None] | None

# Appending a line break copies the text, which is avoided from this length on.
_MAX_COPIED_CHARACTERS = 1 << 24

# A list as JSON, Python or NumPy writes it. NumPy omits the commas.
_LIST_ITEM = re.compile(
    r"""'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+"|-?\d[\d.e+-]*+|None|null|nan|\.\.\."""
)
_SERIALIZED_LIST = re.compile(rf"\[\s*+(?:(?:{_LIST_ITEM.pattern})\s*+,?\s*+)*+\]")
_INTEGER = re.compile(r"-?\d+")
# An integer id after pandas or a spreadsheet has converted it to floating point.
_FLOAT_ID = re.compile(r"-?\d+\.0+|-?\d(\.\d+)?[Ee]\+\d+")

_SENTENCE_END = re.compile(r"[.!?…।؟][\"'”’)]?$")
# Scripts that use these have no spaces between words.
_IDEOGRAPHIC_STOPS = "。！？"
# A sentence contains at least one of these characters.
_SENTENCE_MARKERS = f" {_IDEOGRAPHIC_STOPS}"
# Without final punctuation, an item needs this many lowercase words to count as a sentence.
_MIN_SENTENCE_WORDS = 4


@lru_cache(maxsize=1 << 14)
def _is_sentence(item_start: str, item_end: str) -> bool:
    """Return whether an array item is prose, as opposed to an id such as "Bank of America"."""
    if item_end.endswith(tuple(_IDEOGRAPHIC_STOPS)):
        return len(item_start) > 2
    # Names capitalize their words, except short ones such as "of" and "the".
    words = item_start.split()
    lowercase_count = sum(word[0].isalpha() and not word[0].isupper() for word in words)
    if _SENTENCE_END.search(item_end):
        return len(words) > 1 and 3 * lowercase_count >= len(words)
    return lowercase_count >= _MIN_SENTENCE_WORDS and 3 * lowercase_count >= 2 * len(words)


def _parse_list(text: str) -> list[str | None]:
    """Return the items of a serialized list. Raises ValueError for other than strings and ints."""
    return [_parse_item(item) for item in _LIST_ITEM.findall(text)]


def _parse_item(item: str) -> str | None:
    if item in ("None", "null", "nan"):
        return None
    if _INTEGER.fullmatch(item):
        return item
    if item[0] not in "'\"":
        raise ValueError(f"tokens must be strings or integers, not {item[:60]}")
    if "\\" not in item:
        return item[1:-1]
    parsers: list[Callable[[str], str]] = [json.loads, ast.literal_eval]
    for parse in parsers:
        # Python only warns about an unknown escape sequence.
        with suppress(ValueError, SyntaxError), warnings.catch_warnings(action="error"):
            return parse(item).encode().decode()
    raise ValueError(f"the list item {item[:60]} has an invalid escape sequence")


class ValueConverter:
    """Converts the column values of one source to records, and updates the statistics.

    `convert` handles one value. A reader of Arrow batches calls `count_records` and an `inspect_`
    method instead, unless `needs_conversion` is true.
    """

    def __init__(self, source_name: str, settings: InputSettings, stats: RecordStats) -> None:
        self.settings = settings
        self.stats = stats
        self.source_stats = stats.get_source_stats(source_name)
        self.is_pairs = settings.format == "pairs"
        self.is_events = isinstance(settings, EventInputSettings)
        self._content = settings.content
        self.record_filter = RecordFilter(settings) if settings.filter else None

    def filter_record(self, values: Sequence[Any]) -> bool:
        """Return whether input.filter keeps the record whose fields have `values`, else count it.

        Raises ValueError, without counting the record, if a value has the wrong type.
        """
        assert self.record_filter is not None
        is_kept = self.record_filter.match_record(values)
        self._count_filtered_records(not is_kept)
        return is_kept

    def filter_object(self, record: Mapping[str, Any]) -> bool:
        """Like `filter_record`, for a record that has named fields but no schema."""
        assert self.record_filter is not None
        source_stats, values = self.source_stats, []
        self.inspect_field_names(record)
        for name in self.record_filter.fields:
            value = get_json_value(record, name, MISSING)
            if not source_stats.has_filter_field.get(name):
                source_stats.has_filter_field[name] = value is not MISSING
            values.append(None if value is MISSING else value)
        return self.filter_record(values)

    def inspect_field_names(self, record: Mapping[str, Any]) -> None:
        """Keep the nested names of the first such `record`, for an error about a missing one."""
        if not self.source_stats.first_record_fields:
            self.source_stats.first_record_fields = list_json_names(record, max_depth=3)[:100]

    def filter_columns(
        self, columns: Sequence[pa.Array], format_location: Callable[[int], str]
    ) -> NDArray[np.bool_]:
        """Like `filter_record`, for a batch. A row with a value of the wrong type is bad."""
        assert self.record_filter is not None
        previous_bad_count = self.stats.bad_record_count
        is_kept = self.record_filter.match_columns(
            columns, lambda row, cause: self.stats.report_bad_record(format_location(row), cause)
        )
        bad_count = self.stats.bad_record_count - previous_bad_count
        self._count_filtered_records(int(np.count_nonzero(~is_kept)) - bad_count)
        return is_kept

    def _count_filtered_records(self, count: int) -> None:
        self.stats.record_count += count
        self.stats.filtered_record_count += count
        self.source_stats.filtered_record_count += count

    def needs_conversion(self, is_text: bool) -> bool:
        """Return whether input.content can change values of text, or else of arrays."""
        content = self._content
        return not self.is_pairs and (content is not None if is_text else content == "text")

    def count_records(self, record_count: int, empty_count: int = 0) -> None:
        self.stats.record_count += record_count
        self.source_stats.record_count += record_count
        if empty_count:
            self.stats.empty_record_count += empty_count
            self.source_stats.empty_record_count += empty_count

    def convert(self, value: Value) -> Sequence[Record]:
        """Count `value` as one record, and return its content: nothing if it is empty.

        Raises ValueError, without counting the record, if it is a list of invalid items.
        """
        if self.is_pairs and isinstance(value, list):
            is_complete = all(value)
            self.count_records(1, not is_complete)
            return (value,) if is_complete else ()
        content = self._content
        if (
            isinstance(value, str)
            and value[:1] == "["
            and _SERIALIZED_LIST.fullmatch(value.strip())
        ):
            if content is None:
                self.source_stats.serialized_lists.add(value)
            else:
                value = _parse_list(value)
        if isinstance(value, list):
            if content != "text":
                return self._convert_sequence(value)
            value = "\n".join(filter(None, value))
        if not value or value.isspace():
            self.count_records(1, empty_count=1)
            return ()
        self.count_records(1)
        return (value + "\n",) if len(value) < _MAX_COPIED_CHARACTERS else (value, "\n")

    def convert_event(self, fields: list[str | None]) -> Sequence[Record]:
        """Count the group, item and time in `fields` as one record, and return it."""
        self.count_records(1, not all(fields))
        return (fields,)

    def convert_event_columns(self, columns: list[pa.Array]) -> pa.StructArray:
        """Like `convert_event`, for a batch. A missing value must be null."""
        is_complete = reduce(pc.and_, (column.is_valid() for column in columns))
        self.count_records(len(is_complete), is_complete.false_count)
        return pa.StructArray.from_arrays(columns, ["group", "item", "time"])

    def _convert_sequence(self, sequence: list[str | None]) -> Sequence[Record]:
        items: Any = sequence if all(sequence) else list(filter(None, sequence))
        self.count_records(1, not items)
        if not items:
            return ()
        if self._content is None:
            self.source_stats.item_count += len(items)
            if any(map("".join(items).__contains__, _SENTENCE_MARKERS)):
                self._count_sentences((item, 1) for item in items)
        return (sequence,)

    def inspect_written_pair(self, center: str, context: str) -> None:
        """Inspect the fields of a delimited file, which does not store their types."""
        if float_id := _FLOAT_ID.fullmatch(center) or _FLOAT_ID.fullmatch(context):
            self.source_stats.float_pairs.add(float_id[0])

    def inspect_written_ids(self, *columns: pa.StringArray) -> None:
        """Like `inspect_written_pair`, for a batch."""
        for ids in columns:
            # Every match has one of these characters, and searching for them is much faster.
            data = get_string_bytes(ids)[0].tobytes()
            if b"." not in data and b"+" not in data:
                continue
            ids = ids.filter(pc.invert(pc.ascii_is_decimal(ids)))
            float_ids = ids.filter(pc.match_substring_regex(ids, f"^({_FLOAT_ID.pattern})$"))
            if len(float_ids):
                self.source_stats.float_pairs.add(float_ids[0].as_py(), len(float_ids))
                return

    def inspect_texts(self, texts: pa.StringArray) -> None:
        for text in texts.filter(pc.starts_with(texts, "[")).to_pylist():
            if _SERIALIZED_LIST.fullmatch(text.strip()):
                self.source_stats.serialized_lists.add(text)

    def inspect_sequences(self, sequences: pa.ListArray) -> None:
        if self.is_pairs or self._content is not None:
            return
        items = sequences.flatten()
        self.source_stats.item_count += pc.sum(pc.greater(pc.binary_length(items), 0)).as_py()
        data = get_string_bytes(items)[0].tobytes()
        if any(marker.encode() in data for marker in _SENTENCE_MARKERS):
            distinct_items, counts = items.drop_null().value_counts().flatten()
            is_candidate = pc.match_substring_regex(distinct_items, f"[{_SENTENCE_MARKERS}]")
            candidates = (
                array.filter(is_candidate).to_pylist() for array in (distinct_items, counts)
            )
            self._count_sentences(zip(*candidates, strict=True))

    def _count_sentences(self, item_counts: Iterable[tuple[str, int]]) -> None:
        for item, count in item_counts:
            # The slices bound the size of the cache.
            if _is_sentence(item[:200], item.rstrip()[-2:]):
                self.source_stats.sentence_items.add(item, count)
