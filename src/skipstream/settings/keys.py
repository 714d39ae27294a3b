"""Settings by dotted key: shorthands, validation of overrides, and fingerprint defaults."""

import difflib
from collections.abc import Mapping
from typing import Any

from pydantic import (
    ValidationError,
)

from skipstream.errors import InputError
from skipstream.settings.sections import EventSettings, Settings, flatten_settings

# Settings added after release 0.1.0 that affect a table. While one has its default value, it is
# left out of fingerprints, so that tables stored before it existed stay up to date.
ADDED_KEYS = (
    "input.table",
    "input.filter",
    "input.deduplicate",
    "input.header",
    "input.content",
    "input.max_missing_fraction",
    *(f"events.{name}" for name in EventSettings.model_fields),
    "tokenize.language",
    "vocab.stop_words",
    "vocab.fixed",
    "pairs.layout",
    "train.max_absent_retrains",
)


def remove_added_defaults(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the flat `settings` without those ADDED_KEYS that have their default value."""
    defaults = Settings().to_flat_dict()
    return {
        key: value
        for key, value in settings.items()
        if key not in ADDED_KEYS or value != defaults[key]
    }


# The dotted key of each setting that has its own command-line flag and Python keyword.
SHORTHANDS = {
    "dim": "train.dim",
    "window": "pairs.window",
    "negatives": "train.negatives",
    "min_count": "vocab.min_count",
    "subsample": "pairs.subsample",
    "epochs": "train.epochs",
    "seed": "seed",
}


def validate_keys(overrides: Mapping[str, Any], error_prefix: str = "") -> dict[str, Any]:
    """Return `overrides`, whose keys may be nested, dotted or shorthands, by dotted key.

    Raises InputError, with a message that starts with `error_prefix`, for an unknown key.
    """
    valid_keys = list(Settings().to_flat_dict())
    flat = {SHORTHANDS.get(key, key): value for key, value in flatten_settings(overrides)}
    for key in flat:
        if key.startswith("input.filter."):
            raise InputError(
                f"{error_prefix}input.filter is a mapping; write an expression such as "
                "`language = en`, or a list of them"
            )
        if key not in valid_keys:
            nearest_key = _find_nearest_key(key, valid_keys)
            raise InputError(f"{error_prefix}unknown setting {key}; the nearest is {nearest_key}")
    return flat


def _find_nearest_key(key: str, valid_keys: list[str]) -> str:
    """Return the valid key most similar to `key`, preferring the same name in another section."""
    name = key.rpartition(".")[2]
    same_name_keys = [valid_key for valid_key in valid_keys if valid_key.rpartition(".")[2] == name]
    candidates = same_name_keys or [*valid_keys, *SHORTHANDS]
    [match] = difflib.get_close_matches(key, candidates, n=1, cutoff=0)
    return SHORTHANDS.get(match, match)


def build_settings(overrides: Mapping[str, Any]) -> Settings:
    """Return the defaults with `overrides`, by dotted key, applied.

    Raises InputError for the first invalid value.
    """
    nested: dict[str, Any] = {}
    for key, value in overrides.items():
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    try:
        return Settings.model_validate(nested)
    except ValidationError as error:
        first_error = error.errors()[0]
        key = ".".join(map(str, first_error["loc"][:2]))
        reason = first_error["msg"].removeprefix("Value error, ")
        if key == "tokenize.mode":
            reason = "must be words, whitespace or module:function"
        # A cross-field error has no single key; its reason already names the values.
        message = f"{key}={overrides[key]!r}: {reason}" if key in overrides else reason
        raise InputError(message) from None
