"""Lookup of the requested columns among those of a file or DataFrame."""

from collections.abc import Iterable
from itertools import islice

from skipstream.errors import InputError
from skipstream.pipeline.sources.event_detection import EVENT_LOG_REMEDY, has_time_column
from skipstream.settings import InputSettings


class EventInputSettings(InputSettings):
    """The input settings of an event log, whose format is determined for each file."""

    # The names of the group, item and time columns, keyed by the setting that specifies each.
    event_columns: dict[str, str]


def get_requested_columns(settings: InputSettings) -> dict[str, str]:
    """Return the names of the columns to read, keyed by the setting that specifies each."""
    if isinstance(settings, EventInputSettings):
        return settings.event_columns
    if settings.format == "pairs":
        return {
            "input.center_column": settings.center_column,
            "input.context_column": settings.context_column,
        }
    return {"input.column": settings.column}


def has_multiple_columns(settings: InputSettings) -> bool:
    """Return whether a record is a pair or an event, and so must be in a format with columns."""
    return len(get_requested_columns(settings)) > 1


def match_column(requested: str, available: list[str]) -> list[str]:
    """Return the names that equal `requested`, or else, as in SQL, those that differ in case."""
    matches = [name for name in available if name == requested]
    return matches or [name for name in available if name.lower() == requested.lower()]


def find_columns(
    source: object, available: list[str], settings: InputSettings, hint: str = ""
) -> list[str]:
    """Return the requested column names as they are spelled in `available`.

    `source` names the input in error messages, and `hint` is appended to the one for a missing
    column.
    """
    names = []
    for setting, requested in get_requested_columns(settings).items():
        matches = match_column(requested, available)
        if len(matches) > 1:
            raise InputError(
                f"{source} has more than one column {requested!r}; rename the duplicates"
            )
        if not matches:
            raise build_missing_column_error(source, requested, available, setting, hint)
        names += matches
    return names


def build_missing_column_error(
    source: object, requested: str, available: Iterable[str], setting: str, hint: str = ""
) -> InputError:
    names = format_names(available)
    if setting == "input.column" and has_time_column(names):
        hint += f". If each row is an event, {EVENT_LOG_REMEDY}"
    return InputError(
        f"{source} has no column {requested!r}; columns found: {names}. Set {setting}{hint}"
    )


def build_missing_field_error(source: object, field: str, available: Iterable[str]) -> InputError:
    return InputError(
        f"{source} has no field {field!r}; fields found: {format_names(available)}. Correct "
        "input.filter, or set input.max_missing_fraction=1 to read a missing field as null"
    )


def format_names(names: Iterable[str]) -> str:
    return ", ".join(repr(name[:60]) for name in islice(names, 40)) or "none"
