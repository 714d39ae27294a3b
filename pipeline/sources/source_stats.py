"""Checks on the records of an entire file or DataFrame, which no single record can decide.

The statistics are sums and unions, so the result does not depend on the division into tasks.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import chain

from skipstream.errors import InputError
from skipstream.pipeline.sources.columns import (
    build_missing_column_error,
    build_missing_field_error,
    format_names,
    get_requested_columns,
)
from skipstream.settings import InputSettings

# Bounds the memory for files whose JSON keys are data.
_MAX_COLLECTED_KEYS = 1000


@dataclass
class Matches:
    """The number of values that match a pattern, and the first of them."""

    count: int = 0
    example: str = ""

    def add(self, example: str, count: int = 1) -> None:
        self.count += count
        self.example = self.example or example[:60]

    def is_majority(self, total_count: int) -> bool:
        return self.count > 0 and 2 * self.count >= total_count


@dataclass
class SourceStats:
    """Statistics of the column values in one file or DataFrame."""

    # The records that input.filter kept.
    record_count: int = 0
    empty_record_count: int = 0
    filtered_record_count: int = 0
    # Non-empty items of arrays.
    item_count: int = 0
    sentence_items: Matches = field(default_factory=Matches)
    serialized_lists: Matches = field(default_factory=Matches)
    float_pairs: Matches = field(default_factory=Matches)
    # The keys of the JSON objects that have the requested columns.
    complete_keys: set[str] = field(default_factory=set)
    # The number of other JSON objects, by their keys.
    incomplete_counts: Counter[tuple[str, ...]] = field(default_factory=Counter)
    # In a format without a schema: whether any record has each field of input.filter, and the
    # fields of the first record.
    has_filter_field: dict[str, bool] = field(default_factory=dict)
    first_record_fields: list[str] = field(default_factory=list)

    def add_object(self, keys: Collection[str], has_columns: bool) -> None:
        if has_columns:
            if len(self.complete_keys) < _MAX_COLLECTED_KEYS:
                self.complete_keys.update(keys)
            return
        key_tuple = tuple(keys)
        counts = self.incomplete_counts
        is_known = key_tuple in counts or len(counts) < _MAX_COLLECTED_KEYS
        counts[key_tuple if is_known else ("...",)] += 1

    def merge(self, other: SourceStats) -> None:
        self.record_count += other.record_count
        self.empty_record_count += other.empty_record_count
        self.item_count += other.item_count
        self.sentence_items.add(other.sentence_items.example, other.sentence_items.count)
        self.serialized_lists.add(other.serialized_lists.example, other.serialized_lists.count)
        self.float_pairs.add(other.float_pairs.example, other.float_pairs.count)
        self.complete_keys |= other.complete_keys
        self.incomplete_counts += other.incomplete_counts
        self.filtered_record_count += other.filtered_record_count
        self.first_record_fields = self.first_record_fields or other.first_record_fields
        for name, is_found in other.has_filter_field.items():
            self.has_filter_field[name] = is_found or self.has_filter_field.get(name, False)

    def validate(self, source_name: str, settings: InputSettings) -> None:
        """Raise InputError if the records show that the source was read with the wrong settings."""
        if settings.max_missing_fraction < 1:
            for name, is_found in self.has_filter_field.items():
                if not is_found:
                    raise build_missing_field_error(source_name, name, self.first_record_fields)
            self._validate_keys(source_name, settings)
            if 0 < self.record_count == self.empty_record_count and not self.filtered_record_count:
                columns = get_requested_columns(settings)
                raise InputError(
                    f"{source_name}: column {' or '.join(map(repr, columns.values()))} is empty in "
                    f"all {self.record_count:,} records; check {next(iter(columns))}, remove "
                    "the file, or set input.max_missing_fraction=1 to accept it"
                )
        if settings.content is None:
            self._validate_content(source_name)

    def _validate_keys(self, source_name: str, settings: InputSettings) -> None:
        columns = get_requested_columns(settings)
        found_keys = dict.fromkeys(chain.from_iterable(self.incomplete_counts))
        if self.incomplete_counts.total() == self.record_count > 0 and not self.complete_keys:
            for setting, column in columns.items():
                if column not in found_keys:
                    names = found_keys | dict.fromkeys(self.first_record_fields)
                    raise build_missing_column_error(source_name, column, names, setting)
        # Spark omits null fields, so an object that only lacks the column has lost no text. One
        # with a key that no complete object has probably holds the text under that key.
        other_keys = found_keys.keys() - self.complete_keys
        missing_count = sum(
            count for keys, count in self.incomplete_counts.items() if other_keys.intersection(keys)
        )
        if missing_count > settings.max_missing_fraction * self.record_count:
            raise InputError(
                f"{source_name}: {missing_count:,} of {self.record_count:,} records lack the key "
                f"{' or '.join(map(repr, columns.values()))}; keys found in them: "
                f"{format_names(found_keys)}. Rename the keys, set {next(iter(columns))}, or "
                f"raise input.max_missing_fraction={settings.max_missing_fraction} to skip them"
            )

    def _validate_content(self, source_name: str) -> None:
        non_empty_count = self.record_count - self.empty_record_count
        if self.sentence_items.is_majority(self.item_count):
            raise InputError(
                f"{source_name}: the arrays hold sentences, such as "
                f"{self.sentence_items.example!r}; set input.content=text to split each item "
                "into words, or input.content=tokens to keep each item as one token"
            )
        if self.serialized_lists.is_majority(non_empty_count):
            raise InputError(
                f"{source_name}: the column holds lists written as strings, such as "
                f"{self.serialized_lists.example!r}; set input.content=tokens to keep each item as "
                "one token, or input.content=text to split each item into words"
            )
        if self.float_pairs.is_majority(non_empty_count):
            raise InputError(
                f"{source_name}: ids are written as floating-point numbers, such as "
                f"{self.float_pairs.example!r}, and may have lost precision; write them as "
                "integers, or set input.content=tokens to keep them as written"
            )
