"""Opens and validates the tables and settings that a stage inherits when it runs alone."""

from collections.abc import Mapping
from typing import Any

from skipstream.errors import InputError
from skipstream.orchestration.prepared import OverlayDirectory, remove_unknown_keys
from skipstream.settings import Settings, build_settings
from skipstream.tables.table import Table

# pairs/ records these, but the trainer also uses them and accepts different values.
_OVERRIDABLE_SETTINGS = {"seed", "train.epochs"}


def open_verified_table(directory: OverlayDirectory, name: str) -> Table:
    table = directory.find_table(name)
    if table is None:
        raise InputError(f"{directory} has no finished {name}/; `skipstream run` creates it")
    table.verify_integrity()
    return table


def check_derived_from(
    table: Table, parent: Table, directory: OverlayDirectory, command: str
) -> None:
    """Raise InputError unless `table` was built from `parent`. `command` rebuilds `table`."""
    if table.manifest.inputs.get(parent.manifest.table) != parent.manifest.fingerprint:
        raise InputError(
            f"{directory / table.manifest.table} was not built from the current "
            f"{parent.manifest.table}/; run `skipstream {command}` first"
        )


def inherit_settings(
    overrides: Mapping[str, Any], parent: Table, directory: OverlayDirectory
) -> Settings:
    """Return the settings in the manifest of `parent`, updated with `overrides`.

    Raises:
        InputError: An override conflicts with a setting that `parent` was built with.
    """
    inherited = remove_unknown_keys(parent.manifest.settings)
    settings = build_settings({**inherited, **overrides})
    for key, value in settings.to_flat_dict().items():
        is_fixed = key in inherited and key not in _OVERRIDABLE_SETTINGS
        if key in overrides and is_fixed and inherited[key] != value:
            raise InputError(
                f"{key}={value} conflicts with {directory / parent.manifest.table}, which was "
                f"built with {key}={inherited[key]}; `skipstream run` reruns the affected stages"
            )
    return settings
