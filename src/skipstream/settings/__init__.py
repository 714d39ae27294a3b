"""All settings, with their defaults and validation. See docs/reference/settings.md."""

from skipstream.settings.keys import (
    ADDED_KEYS,
    SHORTHANDS,
    build_settings,
    remove_added_defaults,
    validate_keys,
)
from skipstream.settings.sections import (
    EventSettings,
    GateSettings,
    InputFormat,
    InputSettings,
    PairSettings,
    PhraseSettings,
    PublishSettings,
    Settings,
    SparkSettings,
    TokenizeSettings,
    TrackingSettings,
    TrainSettings,
    VocabSettings,
    flatten_settings,
)

__all__ = [
    "ADDED_KEYS",
    "SHORTHANDS",
    "EventSettings",
    "GateSettings",
    "InputFormat",
    "InputSettings",
    "PairSettings",
    "PhraseSettings",
    "PublishSettings",
    "Settings",
    "SparkSettings",
    "TokenizeSettings",
    "TrackingSettings",
    "TrainSettings",
    "VocabSettings",
    "build_settings",
    "flatten_settings",
    "remove_added_defaults",
    "validate_keys",
]
