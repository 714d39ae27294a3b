"""The record of the directories whose tables an output has used through `--prepared`."""

import posixpath
from dataclasses import replace

from pydantic import Field

from skipstream.storage.metadata import StoredRecord, read_record, write_record
from skipstream.storage.path import StoragePath
from skipstream.tables.manifest import Manifest
from skipstream.tables.names import WORK_DIRECTORY
from skipstream.tables.table import Table

_RECORD_FILE = f"{WORK_DIRECTORY}/prepared.json"
# A secondary table has the fingerprint of its stage's main table, which `Manifest.inputs` lists.
_MAIN_TABLE_NAMES = {"holdout": "tokens", "phrases": "phrased_tokens"}


class PreparedSources(StoredRecord):
    # URIs, most recently added first. Older ones stay, because a rollback can restore their models.
    directories: list[str]
    # Those on the output's storage, relative to it, for when they are moved together.
    relative_directories: list[str] = Field(default_factory=list)


def _read_sources(output: StoragePath) -> PreparedSources:
    try:
        return read_record(output / _RECORD_FILE, PreparedSources)
    except FileNotFoundError:
        return PreparedSources(directories=[])


def list_prepared_sources(output: StoragePath) -> list[StoragePath]:
    """Return the directories that may contain the tables that `output` has used."""
    record = _read_sources(output)
    directories = [
        replace(output, key=posixpath.normpath(f"{output.key}/{relative_path}").rstrip("/"))
        for relative_path in record.relative_directories
    ]
    return list(dict.fromkeys([*directories, *map(StoragePath.parse, record.directories)]))


def record_prepared_source(output: StoragePath, source: StoragePath) -> None:
    """Record that `output` uses a table of `source`. The caller holds the lock of `output`."""
    record = _read_sources(output)
    relative_paths = record.relative_directories
    if (source.scheme, source.authority) == (output.scheme, output.authority):
        relative_path = posixpath.relpath(f"{source.key}/", f"{output.key}/")
        relative_paths = _prepend_if_absent(relative_path, relative_paths)
    new_record = PreparedSources(
        directories=_prepend_if_absent(source.uri, record.directories),
        relative_directories=relative_paths,
    )
    if new_record != record:
        write_record(output / _RECORD_FILE, new_record)


def _prepend_if_absent(item: str, items: list[str]) -> list[str]:
    return items if item in items else [item, *items]


def find_input_table(
    output: StoragePath, manifest: Manifest, name: str
) -> tuple[StoragePath, Table] | None:
    """Return the table `name` that `manifest` was built from, and the directory that contains it.

    `output` is searched first, and then its recorded sources.
    """
    if fingerprint := manifest.inputs.get(_MAIN_TABLE_NAMES.get(name, name)):
        for directory in (output, *list_prepared_sources(output)):
            table = Table.find(directory, name)
            if table is not None and table.manifest.fingerprint == fingerprint:
                return directory, table
    return None
