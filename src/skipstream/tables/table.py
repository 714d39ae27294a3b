"""A finished table: its Parquet files and its manifest."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import pyarrow as pa
from pydantic import Field, model_validator

from skipstream.errors import DamagedError, InputError
from skipstream.storage.metadata import StoredRecord, read_record, write_record
from skipstream.storage.parquet import open_parquet_reader
from skipstream.storage.path import StoragePath
from skipstream.tables.manifest import MANIFEST_FILE, SUCCESS_FILE, Manifest
from skipstream.tables.names import (
    JOURNAL_FILE,
    SHARD_PATTERN,
    WORK_DIRECTORY,
    ModelDirectory,
    RecordFile,
    ShardName,
    StagingFile,
    TablePath,
    UnpublishedShard,
)


def find_foreign_shard_name(manifest: Manifest) -> str | None:
    """Return a file name in `manifest` that skipstream never gives to a shard, or None."""
    names = (shard.name for shard in manifest.files)
    return next((name for name in names if not SHARD_PATTERN.fullmatch(name)), None)


def is_reused_shard(relative_path: str) -> bool:
    """Return whether this file of an unpublished table is also a shard of the published table."""
    return not relative_path.startswith(f"{WORK_DIRECTORY}/")


class TableRecord(StoredRecord):
    """The stored form of a `Table` that is not published."""

    manifest: Manifest
    # Relative to the output directory, so that the directory can be moved.
    files: list[UnpublishedShard]

    @model_validator(mode="after")
    def _check_shards(self) -> Self:
        if name := find_foreign_shard_name(self.manifest):
            raise ValueError(f"{name[:200]!r} is not a shard name")
        if len(self.files) != len(self.manifest.files):
            raise ValueError("files and manifest.files have different lengths")
        for shard, name in zip(self.manifest.files, self.files, strict=True):
            if is_reused_shard(name) and name != f"{self.manifest.table}/{shard.name}":
                raise ValueError(f"{name[:200]!r} is a published shard under another name")
        return self


class TableChange(StoredRecord):
    """One journal entry: the replacement or removal of a table."""

    # The table to install, or None to remove the table.
    new: TableRecord | None
    # The shard names of the previously published table.
    old: list[ShardName]
    # The manifest of that table, if the table is kept in `Journal.archive_directory`.
    archived: Manifest | None = None

    @model_validator(mode="after")
    def _check_archived_shards(self) -> Self:
        if self.archived and [shard.name for shard in self.archived.files] != self.old:
            raise ValueError("archived.files and old have different names")
        return self


class Journal(StoredRecord):
    """The content of JOURNAL_FILE. `tables.journal` writes and applies it."""

    # By table directory, in publication order.
    tables: dict[TablePath, TableChange]
    # The duration of each stage that is being published.
    seconds: dict[str, float]
    # The directory that receives the replaced model.
    archive_directory: ModelDirectory | None = None
    # The staged file to move to each path.
    records: dict[RecordFile, StagingFile] = Field(default_factory=dict)
    # Deleted after all other steps.
    obsolete_directories: list[ModelDirectory] = Field(default_factory=list)
    is_rollback: bool = False


@dataclass(frozen=True)
class Table:
    manifest: Manifest
    # The current path of each of `manifest.files`, in the table's directory or in staging.
    paths: list[StoragePath]

    @classmethod
    def find(cls, output: StoragePath, name: str) -> Table | None:
        """Return the finished table `name` under `output`, or None if there is none."""
        pending_tables = _find_pending_tables(output)
        if name in pending_tables:
            return pending_tables[name]
        directory = output / name
        manifest = Manifest.read(directory)
        if manifest is None or not (directory / SUCCESS_FILE).is_file():
            return None
        return cls(manifest, [directory / shard.name for shard in manifest.files])

    @classmethod
    def open(cls, output: StoragePath, name: str) -> Table:
        """Return the finished table `name` under `output`, or raise InputError."""
        table = cls.find(output, name)
        if table is None:
            raise InputError(f"{output} has no finished {name}/; `skipstream run` creates it")
        return table

    @classmethod
    def find_intact(cls, output: StoragePath, name: str) -> Table | None:
        """Like `find`, but also return None if a file is missing or has the wrong size."""
        table = cls.find(output, name)
        return None if table is None or table.find_integrity_error() else table

    def to_record(self, output: StoragePath) -> TableRecord:
        relative_paths = [get_relative_path(path, output) for path in self.paths]
        return TableRecord(manifest=self.manifest, files=relative_paths)

    @classmethod
    def from_record(cls, record: TableRecord, output: StoragePath) -> Table:
        return cls(record.manifest, [output / relative_path for relative_path in record.files])

    @property
    def row_count(self) -> int:
        return sum(shard.rows for shard in self.manifest.files)

    def get_file_sizes(self) -> list[int | None]:
        """Return the current size in bytes of each of `paths`, or None for a missing file."""
        directories = {path.parent for path in self.paths}
        listings = {directory: directory.list_file_sizes() for directory in directories}
        return [listings[path.parent].get(path.name) for path in self.paths]

    def find_integrity_error(self) -> str | None:
        """Describe the first file that is missing or has the wrong size, or return None."""
        sizes = self.get_file_sizes()
        for shard, path, size in zip(self.manifest.files, self.paths, sizes, strict=True):
            if size is None:
                return f"{path} is missing"
            if size != shard.bytes:
                return f"{path} has {size:,} bytes, not the {shard.bytes:,} that were written"
        return None

    def verify_integrity(self) -> None:
        """Raise DamagedError if a file is missing or its size differs from the manifest's."""
        if integrity_error := self.find_integrity_error():
            raise DamagedError(f"{integrity_error}; `skipstream run` regenerates it")

    def iter_row_groups(self, columns: list[str] | None = None) -> Iterator[pa.Table]:
        for path in self.paths:
            with open_parquet_reader(path) as reader:
                for row_group_index in range(reader.num_row_groups):
                    yield reader.read_row_group(row_group_index, columns)

    def read(self, columns: list[str] | None = None) -> pa.Table:
        """Read `columns` (default: all) of every shard into memory."""
        shard_tables = []
        for path in self.paths:
            with open_parquet_reader(path) as reader:
                shard_tables.append(reader.read(columns))
        return pa.concat_tables(shard_tables)


def get_relative_path(path: StoragePath, output: StoragePath) -> str:
    return path.key.removeprefix(f"{output.key.rstrip('/')}/")


def write_manifest_and_marker(directory: StoragePath, manifest: Manifest) -> None:
    """Mark the files in `directory` as a finished table. No journal protects this write."""
    write_record(directory / MANIFEST_FILE, manifest)
    (directory / SUCCESS_FILE).write_bytes(b"")


def read_journal(output: StoragePath) -> Journal:
    """Read the journal of `output`. Raises FileNotFoundError if no publication is in progress."""
    return read_record(output / JOURNAL_FILE, Journal)


def _find_pending_tables(output: StoragePath) -> dict[str, Table | None]:
    """Return the new tables of a partly applied journal, by name; None marks a removed table.

    Reading through the journal gives readers either all the old tables or all the new ones.
    """
    try:
        journal = read_journal(output)
    except OSError, DamagedError:
        # There is no journal, or this reader has permission for the tables only.
        return {}
    tables: dict[str, Table | None] = {}
    for name, change in journal.tables.items():
        if change.new is None:
            tables[name] = None
            continue
        staged_table = Table.from_record(change.new, output)
        sizes = staged_table.get_file_sizes()
        # Without a file to move, a finished change cannot be told from one that has not started.
        has_moves = not all(map(is_reused_shard, change.new.files))
        is_unmoved = has_moves and None not in sizes
        if not tables and is_unmoved and (output / name / SUCCESS_FILE).is_file():
            # Changes are applied in order and the first has not started, so none has.
            return {}
        manifest = staged_table.manifest
        # A file that is missing from staging has already been moved to the table's directory.
        paths = [
            output / name / shard.name if size is None else staged_path
            for shard, staged_path, size in zip(
                manifest.files, staged_table.paths, sizes, strict=True
            )
        ]
        tables[name] = Table(manifest, paths)
    return tables
