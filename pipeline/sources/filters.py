"""Evaluation of input.filter, on one record or on a batch of Arrow columns.

Both use the same test of one value, so a filter has the same meaning in every format. A delimited
file stores no types, so the constant decides how a value is read.
"""

import operator
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date
from decimal import Decimal
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from skipstream.settings import InputSettings
from skipstream.settings.filter_syntax import (
    NUMBER,
    Comparison,
    Condition,
    Junction,
    Negation,
    get_constant_kind,
    iter_comparisons,
    parse_filter,
    parse_number,
    parse_time,
)

# The text that databases, R, pandas and spreadsheets write for a missing value.
NULL_MARKERS = frozenset(["", "\\N", "NULL", "null", "NA", "N/A", "n/a", "#N/A", "NaN"])

# SQL's three truth values, in the order that makes `and` a minimum and `or` a maximum.
_FALSE, _UNKNOWN, _TRUE = range(3)
_MISMATCH = -1
_ORDER_OPERATORS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def get_filter_fields(settings: InputSettings) -> list[str]:
    """Return the distinct fields that input.filter refers to."""
    if settings.filter is None:
        return []
    return list(
        dict.fromkeys(item.field for item in iter_comparisons(parse_filter(settings.filter)))
    )


class _ValueTest:
    """One comparison of a filter."""

    def __init__(self, comparison: Comparison, field_index: int) -> None:
        self.field_index = field_index
        self._comparison = comparison
        self._kind = comparison.constants and get_constant_kind(comparison.constants[0])
        self._constants = frozenset(comparison.constants)

    def evaluate(self, value: Any) -> int:
        """Return the truth value for `value`. Raises ValueError if it has another type."""
        if isinstance(value, bytes):
            value = value.decode(errors="replace")
        if isinstance(value, str):
            value = value.strip()
        is_null = value is None or value == "" or value != value
        if not self._kind:
            return _TRUE if is_null else _FALSE
        if is_null or (self._kind != "string" and isinstance(value, str) and value in NULL_MARKERS):
            return _UNKNOWN
        value = self._convert(value)
        if self._comparison.operator == "in":
            is_true = value in self._constants
        else:
            is_true = _ORDER_OPERATORS[self._comparison.operator](value, *self._constants)
        return _TRUE if is_true else _FALSE

    def _convert(self, value: Any) -> Any:
        """Return `value` as the kind of the constants."""
        match self._kind, value:
            case "string", str():
                return unicodedata.normalize("NFC", value)
            case "string", int() if not isinstance(value, bool):
                return str(value)
            case "number", int() | float() if not isinstance(value, bool):
                return value
            case "number", str() | Decimal() if NUMBER.fullmatch(str(value)):
                return parse_number(str(value))
            case "number", str() if value.lower().removeprefix("-") in ("inf", "infinity"):
                return float(value)
            case "boolean", bool() | str() if str(value).lower() in ("true", "false"):
                return str(value).lower() == "true"
            case "time", str() | int() | date():
                with suppress(ValueError):
                    return parse_time(str(value))
        kind = "an ISO 8601 time" if self._kind == "time" else f"a {self._kind}"
        raise ValueError(
            f"input.filter compares {self._comparison.field} with {kind}, but its value is "
            f"{repr(value)[:60]}; correct the filter or the record"
        )


class RecordFilter:
    """The parsed input.filter. Its methods take one value or column per item of `fields`.

    Every comparison is evaluated, so a value of the wrong type is found whatever the others are.
    """

    def __init__(self, settings: InputSettings) -> None:
        assert settings.filter is not None
        self.fields = get_filter_fields(settings)
        self._condition = parse_filter(settings.filter)
        self._tests = [
            _ValueTest(comparison, self.fields.index(comparison.field))
            for comparison in iter_comparisons(self._condition)
        ]

    def match_record(self, values: Sequence[Any]) -> bool:
        """Return whether a record is kept. Raises ValueError for a value of the wrong type."""
        results = (test.evaluate(values[test.field_index]) for test in self._tests)
        return bool(_combine_results(self._condition, results.__next__, min, max) == _TRUE)

    def match_columns(
        self, columns: Sequence[pa.Array], report_mismatch: Callable[[int, str], None]
    ) -> NDArray[np.bool_]:
        """Return a mask of the kept rows. `report_mismatch` gets each invalid row and its cause."""
        encoded_columns = list(map(_encode_column, columns))
        results = []
        for test in self._tests:
            values, indices = encoded_columns[test.field_index]
            results.append(np.array([_try_test(test, value) for value in values], np.int8)[indices])
        is_invalid = np.min(results, axis=0) == _MISMATCH
        for row_index in np.flatnonzero(is_invalid).tolist():
            try:
                self.match_record(
                    [values[indices[row_index]] for values, indices in encoded_columns]
                )
            except ValueError as error:
                report_mismatch(row_index, str(error))
        result = _combine_results(self._condition, iter(results).__next__, np.minimum, np.maximum)
        return np.asarray((result == _TRUE) & ~is_invalid)


def _try_test(test: _ValueTest, value: Any) -> int:
    try:
        return test.evaluate(value)
    except ValueError:
        return _MISMATCH


def _combine_results(
    condition: Condition,
    get_next_result: Callable[[], Any],
    minimum: Callable[[Any, Any], Any],
    maximum: Callable[[Any, Any], Any],
) -> Any:
    """Return the truth value of `condition`, from those of its comparisons in order."""
    match condition:
        case Negation(operand):
            return _TRUE - _combine_results(operand, get_next_result, minimum, maximum)
        case Junction(junction_operator, operands):
            results = [
                _combine_results(item, get_next_result, minimum, maximum) for item in operands
            ]
            return reduce(minimum if junction_operator == "and" else maximum, results)
    return get_next_result()


def _encode_column(column: pa.Array) -> tuple[list[Any], NDArray[np.integer]]:
    """Return the distinct values of `column`, and the index among them of each row's value."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    data_type = column.type
    if (
        pa.types.is_nested(data_type)
        or pa.types.is_null(data_type)
        or isinstance(data_type, pa.BaseExtensionType)
    ):
        return column.to_pylist(), np.arange(len(column))
    if pa.types.is_floating(data_type) and data_type != pa.float64():
        # Through its shortest decimal form, the float32 nearest to 0.9 equals the constant 0.9.
        column = column.cast(pa.string()).cast(pa.float64())
    elif pa.types.is_timestamp(data_type):
        column = column.cast(pa.timestamp("us"), safe=False)
    encoded = column.dictionary_encode(null_encoding="encode")
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
