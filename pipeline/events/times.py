"""Conversion of epoch numbers, timestamps and ISO 8601 text to exact, comparable times.

A time is a whole number and a fraction in billionths. Dates become seconds since 1970 in UTC. A
number keeps its value, so the order of events never depends on a guess at its unit.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from skipstream.errors import InputError

FRACTION_SCALE = 10**9

_UNITS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
# Seconds since 1970 have this many digits from 1973 to 2286.
_SECOND_DIGITS = (9, 10)
_UNIT_BY_DIGITS = {
    digit_count + 3 * index: unit
    for index, unit in enumerate(_UNITS_PER_SECOND)
    for digit_count in _SECOND_DIGITS
}
_POWERS_OF_TEN = 10 ** np.arange(19)

_ISO_DATE = r"\d{4}-\d\d-\d\d"
_ISO_TIME = r"[T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)?"
# Arrow parses the text that matches a pattern as its type. The first match applies.
_ISO_TYPES_BY_PATTERN = {
    rf"^{_ISO_DATE}({_ISO_TIME})?$": pa.timestamp("ns"),
    rf"^{_ISO_DATE}{_ISO_TIME}(Z|[+-]\d\d(:?\d\d)?)$": pa.timestamp("ns", "UTC"),
}
_TYPES_BY_PATTERN = {
    r"^-?\d{1,19}$": pa.int64(),
    r"^-?\d+(\.\d*)?([Ee][+-]?\d+)?$": pa.float64(),
    **_ISO_TYPES_BY_PATTERN,
}
# Spreadsheets in some locales write 2020/3/4 9:00, which is not ambiguous.
_YEAR_FIRST_DATE = re.compile(r"(\d{4})/(\d\d?)/(\d\d?)(?: (\d\d?)(:.*))?")
_AMBIGUOUS_DATE = re.compile(r"\d\d?([/.-])\d\d?\1\d{2,4}\b")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Times(NamedTuple):
    whole: NDArray[np.int64]
    fraction: NDArray[np.int32]
    # False for a null, and for an invalid value.
    is_valid: NDArray[np.bool_]


def parse_times(values: pa.Array, source: str, report_invalid: Callable[[str], None]) -> Times:
    """Convert a time column of `source`. Call `report_invalid` with the cause for each bad value.

    Raises InputError for a column of another type, and for a date such as 03/04/2020.
    """
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    data_type = values.type
    if pa.types.is_date(data_type):
        return _split_times(values.cast(pa.timestamp("ms")))
    if pa.types.is_timestamp(data_type) or pa.types.is_signed_integer(data_type):
        return _split_times(values)
    if pa.types.is_floating(data_type):
        return _split_times(values.cast(pa.float64()))
    text_types = ("string", "large_string", "binary", "decimal", "uint", "null")
    if str(data_type).startswith(text_types):
        with suppress(pa.ArrowInvalid):
            values = values.cast(pa.string())
    if not pa.types.is_string(values.type):
        raise InputError(
            f"{source}: events.time_column holds {data_type} values; "
            "cast it to numbers, timestamps or ISO 8601 text"
        )
    return _parse_text(values, source, report_invalid)


def _split_times(values: pa.Array) -> Times:
    """Convert signed integers, 64-bit floats or timestamps."""
    is_valid = values.is_valid().to_numpy(zero_copy_only=False)
    if pa.types.is_floating(values.type):
        numbers = values.to_numpy(zero_copy_only=False)
        is_valid = np.abs(numbers) < 2.0**63  # False for NaN, which is also how a null is read
        floors, rests = np.divmod(np.where(is_valid, numbers, 0), 1)
        return Times(floors.astype(np.int64), (rests * FRACTION_SCALE).astype(np.int32), is_valid)
    whole = values.cast(pa.int64()).fill_null(0).to_numpy()
    if not pa.types.is_timestamp(values.type):
        return Times(whole, np.zeros(len(whole), np.int32), is_valid)
    scale = _UNITS_PER_SECOND[values.type.unit]
    whole, remainder = np.divmod(whole, scale)
    return Times(whole, (remainder * (FRACTION_SCALE // scale)).astype(np.int32), is_valid)


def _parse_text(texts: pa.StringArray, source: str, report_invalid: Callable[[str], None]) -> Times:
    if uniform_type := _guess_uniform_type(texts):
        with suppress(pa.ArrowInvalid):
            return _split_times(texts.cast(uniform_type))
    # BigQuery ends a timestamp with " UTC", and Snowflake puts a space before the offset.
    texts = pc.utf8_trim_whitespace(texts)
    for old, new in ((" UTC", "Z"), (" +", "+"), (" -", "-")):
        texts = pc.replace_substring(texts, old, new)
    count = len(texts)
    times = Times(np.zeros(count, np.int64), np.zeros(count, np.int32), np.zeros(count, bool))
    rows = np.flatnonzero(pc.binary_length(texts).fill_null(0).to_numpy())
    for pattern, data_type in _TYPES_BY_PATTERN.items():
        is_match = pc.match_substring_regex(texts.take(rows), pattern)
        matching_rows = rows[is_match.to_numpy(zero_copy_only=False)]
        _cast_rows(texts, matching_rows, data_type, times)
        rows = rows[~times.is_valid[rows]]
    for row, text in zip(rows.tolist(), texts.take(rows).to_pylist(), strict=True):
        if _AMBIGUOUS_DATE.match(text):
            raise InputError(
                f"{source}: the date {text[:60]!r} is ambiguous, because its format does not say "
                "which number is the day; write times as ISO 8601, such as 2020-03-04T10:00:00Z"
            )
        try:
            time = datetime.fromisoformat(_convert_year_first_date(text))
        except ValueError:
            report_invalid(f"the time {text[:60]!r} is neither a number nor an ISO 8601 date")
            continue
        elapsed = time.replace(tzinfo=time.tzinfo or UTC) - _EPOCH
        times.whole[row] = elapsed // timedelta(seconds=1)
        times.fraction[row], times.is_valid[row] = 1000 * elapsed.microseconds, True
    return times


def _guess_uniform_type(texts: pa.StringArray) -> pa.DataType | None:
    """Return the type to which all `texts` can probably be cast. Most logs have a single format."""
    if pc.all(pc.ascii_is_decimal(texts)).as_py():
        return pa.int64()
    first_text = pc.first(texts).as_py() or ""
    matches = (item for item in _ISO_TYPES_BY_PATTERN.items() if re.match(item[0], first_text))
    return next((data_type for _, data_type in matches), None)


def _convert_year_first_date(text: str) -> str:
    if match := _YEAR_FIRST_DATE.fullmatch(text):
        return "{}-{:0>2}-{:0>2}T{:0>2}{}".format(*match.groups(""))
    return text


def _cast_rows(texts: pa.Array, rows: NDArray[np.intp], data_type: pa.DataType, out: Times) -> None:
    """Store the times of those `rows` that Arrow can parse, isolating the others by bisection."""
    try:
        times = _split_times(texts.take(rows).cast(data_type))
    except pa.ArrowInvalid:
        for half in np.array_split(rows, 2) if len(rows) > 1 else ():
            _cast_rows(texts, half, data_type, out)
    else:
        out.whole[rows], out.fraction[rows], out.is_valid[rows] = times


@dataclass
class TimeScale:
    """The magnitudes of the times in a log, which show their unit."""

    # The least and the greatest time that has a number of digits, by that number.
    ranges: dict[int, tuple[int, int]] = field(default_factory=dict)

    @classmethod
    def from_times(cls, whole: NDArray[np.int64]) -> TimeScale:
        digit_counts = np.searchsorted(_POWERS_OF_TEN, whole, "right")
        scale = cls()
        for digit_count in np.flatnonzero(np.bincount(digit_counts)).tolist():
            selected = whole[digit_counts == digit_count]
            scale.ranges[digit_count] = (int(selected.min()), int(selected.max()))
        return scale

    def merge(self, other: TimeScale) -> None:
        for digit_count, bounds in other.ranges.items():
            values = (*bounds, *self.ranges.get(digit_count, ()))
            self.ranges[digit_count] = (min(values), max(values))

    def check_single_unit(self, source: str) -> None:
        """Raise InputError if the times are epoch numbers of two units, which sort incorrectly."""
        examples = {
            _UNIT_BY_DIGITS.get(digit_count): maximum
            for digit_count, (_, maximum) in sorted(self.ranges.items())
            if digit_count >= _SECOND_DIGITS[0]
        }
        # Values between the units show a counter that grows through them.
        if len(examples) > 1 and None not in examples:
            described = " and ".join(f"{time} ({unit})" for unit, time in examples.items())
            raise InputError(
                f"{source}: events.time_column mixes units of time since 1970, such as "
                f"{described}; convert the times to one unit"
            )

    def get_units_per_second(self, source: str) -> int:
        """Return the unit of the times, or raise InputError if their magnitude does not show it."""
        digit_count = max(self.ranges)
        minimum, maximum = self.ranges[digit_count]
        is_compact_date = len(self.ranges) == 1 and 1900_01_01 <= minimum <= maximum <= 2100_12_31
        unit = _UNIT_BY_DIGITS.get(max(digit_count, _SECOND_DIGITS[0]))
        if unit is None or is_compact_date:
            raise InputError(
                f"{source}: events.session_gap is in seconds, but the unit of times such as "
                f"{maximum} is ambiguous; write them as ISO 8601 or as seconds since 1970"
            )
        return _UNITS_PER_SECOND[unit]
