"""Read-only access to the tables of another output directory, for `--prepared`.

No lock is taken there. Instead, a run verifies that the tables it used have not changed before it
stages or publishes anything.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from skipstream.errors import DamagedError, InputError, RetryableError
from skipstream.orchestration.registry import COMMANDS
from skipstream.settings import Settings, build_settings
from skipstream.storage.path import StoragePath
from skipstream.tables.prepared_sources import (
    find_input_table,
    list_prepared_sources,
    record_prepared_source,
)
from skipstream.tables.table import Table

_STAGES = COMMANDS["prepare"].stages
_TABLE_NAMES = [name for stage in _STAGES for name in stage.table_names]
_REQUIRED_TABLE_NAMES = ("tokens", "vocab", "pairs")


class PreparedTableChangedError(RetryableError):
    """A prepared table was replaced or deleted while a run was using it."""


class _Snapshot(NamedTuple):
    directory: StoragePath
    table: Table
    version: object


def _read_version(table: Table | None) -> object:
    """Return a value that changes with the content of `table`, even if its fingerprint does not."""
    if table is None:
        return None
    listings = {parent: parent.list_entries() for parent in {path.parent for path in table.paths}}
    infos = [listings[path.parent].get(path.name) for path in table.paths]
    # A run may update the settings in a manifest without changing the table.
    manifest = replace(table.manifest, settings={})
    return manifest, [info and (info.size, info.mtime_ns) for info in infos]


class PreparedTables:
    """The tables of the Spark stages in `directory`, including those that it took from others."""

    def __init__(self, directory: StoragePath, output: StoragePath) -> None:
        if directory.resolve() == output.resolve():
            raise InputError(f"--prepared and --output are both {output}; choose another --output")
        self.directory, self._output = directory, output
        self._snapshots = {
            name: _Snapshot(source, table, _read_version(table))
            for name, (source, table) in _locate_tables(directory).items()
        }
        if not self._snapshots:
            raise InputError(
                f"--prepared: {directory} has no finished tokens/, vocab/ or pairs/; "
                "pass the --output directory of `skipstream prepare` or `skipstream run`"
            )
        self._used_names: set[str] = set()

    def get_path(self, name: str) -> StoragePath:
        snapshot = self._snapshots.get(name)
        return (snapshot.directory if snapshot else self.directory) / name

    def get_table(self, name: str) -> Table | None:
        return self._snapshots[name].table if name in self._snapshots else None

    def use_table(self, name: str) -> Table | None:
        """Return the table `name`, if there is one, and include it in `verify_unchanged`."""
        if table := self.get_table(name):
            self._used_names.add(name)
        return table

    def use_all_tables(self) -> None:
        self._used_names.update(self._snapshots)

    def use_matching_tables(self, names: Iterable[str], fingerprint: str) -> dict[str, Table]:
        """Return the tables `names` if all have `fingerprint`, and otherwise an empty dict."""
        tables = {}
        for name in names:
            table = self.get_table(name)
            if table is None or table.manifest.fingerprint != fingerprint:
                return {}
            tables[name] = table
        self._used_names.update(tables)
        for table in tables.values():
            if integrity_error := table.find_integrity_error():
                raise DamagedError(
                    f"{integrity_error}; `skipstream prepare --output {self.directory}` "
                    "regenerates it"
                )
        return tables

    def record_sources(self) -> None:
        """Record the location of the used tables in the output, whose lock the caller holds."""
        names = [name for name in _TABLE_NAMES if name in self._used_names]
        for directory in dict.fromkeys(self._snapshots[name].directory for name in names):
            record_prepared_source(self._output, directory)

    def inherit_settings(self, overrides: Mapping[str, Any], has_input: bool) -> dict[str, Any]:
        """Return the settings of the prepared tables, updated with `overrides`, by dotted key."""
        inherited: dict[str, Any] = {}
        fingerprints: dict[str, str] = {}
        for stage in _STAGES:
            if table := self.get_table(stage.main_table_name):
                manifest = table.manifest
                # A table is stale if an upstream stage has since been run alone.
                if all(manifest.inputs.get(k, value) == value for k, value in fingerprints.items()):
                    inherited |= manifest.settings
                fingerprints[manifest.table] = manifest.fingerprint
        if has_input:
            inherited.pop("input.table", None)
        return remove_unknown_keys(inherited) | dict(overrides)

    def is_other_catalog_table(self, settings: Settings) -> bool:
        """Return whether input.table is set, and the prepared tokens are not from that table."""
        tokens = self.get_table("tokens")
        stored_name = tokens.manifest.settings.get("input.table") if tokens else None
        return settings.input.table not in (None, stored_name)

    def check_token_settings(self, settings: Settings) -> None:
        """Raise InputError unless there are tokens, and they were built with `settings`."""
        tokens = self.get_table("tokens")
        if tokens is None:
            raise InputError(
                f"--prepared: {self.directory} has no finished tokens/, or those that it used "
                "have moved or changed; pass --input, or use `skipstream train`, which reads no "
                "tokens"
            )
        stored = build_settings(remove_unknown_keys(tokens.manifest.settings)).to_flat_dict()
        for key, value in settings.to_flat_dict().items():
            if _STAGES[0].depends_on_setting(key) and value != stored[key]:
                raise InputError(
                    f"{key}={value} conflicts with {self.get_path('tokens')}, which was built "
                    f"with {key}={stored[key]}; pass --input to tokenize the corpus again"
                )

    def verify_unchanged(self) -> None:
        """Raise PreparedTableChangedError if a used table differs from its snapshot."""
        for name in sorted(self._used_names):
            directory, _, version = self._snapshots[name]
            if _read_version(Table.find(directory, name)) != version:
                raise PreparedTableChangedError(
                    f"the prepared table {directory / name} changed during this run, so the "
                    "unfinished work was discarded; run the command again when nothing is writing "
                    f"to {directory}"
                )

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Report a failure as PreparedTableChangedError if a used table has changed."""
        try:
            yield
        except PreparedTableChangedError:
            raise
        except Exception:
            self.verify_unchanged()
            raise


def remove_unknown_keys(settings: Mapping[str, Any]) -> dict[str, Any]:
    known_keys = Settings().to_flat_dict()
    return {key: value for key, value in settings.items() if key in known_keys}


def _locate_tables(directory: StoragePath) -> dict[str, tuple[StoragePath, Table]]:
    """Return the tables in `directory`, and the inputs of the first one, with their directories."""
    tables = {
        name: (directory, table) for name in _TABLE_NAMES if (table := Table.find(directory, name))
    }
    own_tables = [table for _, table in tables.values()]
    if first_table := own_tables[0] if own_tables else Table.find(directory, "embeddings"):
        for name in _TABLE_NAMES:
            if name not in tables and (
                location := find_input_table(directory, first_table.manifest, name)
            ):
                tables[name] = location
    return tables


@dataclass(frozen=True)
class OverlayDirectory:
    """The inputs of a stage that runs alone: the tables in `output`, or else the prepared ones."""

    output: StoragePath
    prepared: PreparedTables | None = None

    def find_table(self, name: str) -> Table | None:
        table = Table.find(self.output, name)
        if table is not None:
            return table
        if self.prepared:
            return self.prepared.use_table(name)
        if name in _REQUIRED_TABLE_NAMES and (sources := list_prepared_sources(self.output)):
            raise InputError(
                f"{self.output} has no finished {name}/, and was built with the tables of "
                f"{sources[0]}; pass that directory to --prepared"
            )
        return None

    def __truediv__(self, name: str) -> StoragePath:
        if self.prepared and Table.find(self.output, name) is None:
            return self.prepared.get_path(name)
        return self.output / name

    def __str__(self) -> str:
        return str(self.prepared.directory if self.prepared else self.output)
