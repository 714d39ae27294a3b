"""Resolution of a Delta table to the Parquet files of its current snapshot."""

import json
import logging
import re
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

import pyarrow as pa

from skipstream.errors import InputError, require_extra
from skipstream.pipeline.sources.nested_fields import convert_spark_fields, find_field_paths
from skipstream.settings import InputSettings
from skipstream.storage.metadata import validate_relative_path
from skipstream.storage.path import StoragePath
from skipstream.storage.tree import Entry

if TYPE_CHECKING:
    from deltalake import DeltaTable

log = logging.getLogger(__name__)

DELTA_LOG_DIRECTORY = "_delta_log"
DATAFRAME_REMEDY = "use the DataFrame API: load the table with Spark, and pass it to skipstream.run"

_LAST_CHECKPOINT_FILE = "_last_checkpoint"
_VERSIONED_LOG_FILE = re.compile(r"(\d{20})\.(json|checkpoint\.[^/]*)")
_MAX_CONCURRENT_COPIES = 16
# The reader features that do not change how text is read from a data file, or that are checked for
# each column or file.
_SUPPORTED_READER_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantShredding",
    "variantType",
}


@dataclass(frozen=True, eq=False)
class DeltaSnapshot:
    root: StoragePath
    version: int
    # Whether each data file has a deletion vector, by path relative to `root`.
    has_deletion_vector: dict[str, bool]

    @classmethod
    def load(cls, root: StoragePath, settings: InputSettings) -> DeltaSnapshot:
        """Read the latest snapshot of the table at `root`.

        deltalake reads a local copy of the log. That pins the version, and all storage access uses
        the same clients and credentials as for other files.

        Raises:
            InputError: The log is corrupt, or the data files alone do not give the input columns.
        """
        require_extra("spark", "deltalake")
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaError

        with tempfile.TemporaryDirectory(prefix="skipstream-delta-") as directory:
            _copy_log(root, StoragePath.parse(directory))
            try:
                table = DeltaTable(directory)
                _check_reader_features(root, table)
                _check_columns(root, table, settings)
                snapshot = cls(root, table.version(), _list_data_files(root, table))
            except (DeltaError, OSError, ValueError) as error:
                cause = " ".join(str(error).replace(directory, str(root)).split())
                raise InputError(
                    f"{root}: the Delta log cannot be read ({cause}); "
                    f"repair the table, or {DATAFRAME_REMEDY}"
                ) from None
        log.info("using version %d of the Delta table %s", snapshot.version, root)
        return snapshot

    def iter_paths(self) -> Iterator[StoragePath]:
        return (self.root / name for name in self.has_deletion_vector)

    def contains(self, entry: Entry) -> bool:
        return entry.info.is_file and any(
            self._get_relative_path(path) in self.has_deletion_vector
            for path in (entry.path, entry.real_path)
        )

    def check_readable(self, path: StoragePath) -> None:
        """Raise InputError if the data file `path` holds rows that the snapshot has deleted."""
        if self.has_deletion_vector.get(self._get_relative_path(path)):
            raise InputError(
                f"{self.root}: the Delta table has a deletion vector for {path.name}, which is "
                f"not supported; run REORG TABLE ... APPLY (PURGE), or {DATAFRAME_REMEDY}"
            )

    def get_entry(self, path: StoragePath) -> Entry:
        """Return the entry of the data file `path`, or raise InputError if it is missing."""
        info = path.get_info()
        if not info.is_file:
            raise InputError(
                f"{path} is in version {self.version} of the Delta table, but is missing; "
                "restore it, or run FSCK REPAIR TABLE"
            )
        return Entry.from_info(path, info)

    def _get_relative_path(self, path: StoragePath) -> str:
        return path.key.removeprefix(f"{self.root.key.rstrip('/')}/")


def _copy_log(root: StoragePath, target_root: StoragePath) -> None:
    """Copy the last checkpoint and the later commits of the table at `root`."""
    source, target = root / DELTA_LOG_DIRECTORY, target_root / DELTA_LOG_DIRECTORY
    first_version = 0
    # The file is only a hint, so without it the entire log is copied.
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        first_version = int(json.loads((source / _LAST_CHECKPOINT_FILE).read_bytes())["version"])
    names = [
        name
        for name in source.list_file_sizes()
        if re.fullmatch(r"_sidecars/[^/]+\.parquet", name)
        or ((match := _VERSIONED_LOG_FILE.fullmatch(name)) and int(match[1]) >= first_version)
    ]
    with ThreadPoolExecutor(_MAX_CONCURRENT_COPIES) as pool:
        list(pool.map(lambda name: (source / name).copy_to(target / name), names))


def _check_reader_features(root: StoragePath, table: DeltaTable) -> None:
    features = {name.removesuffix("-preview") for name in table.protocol().reader_features or []}
    if unsupported := features - _SUPPORTED_READER_FEATURES:
        raise InputError(
            f"{root}: the Delta table feature {min(unsupported)} is not supported; "
            f"{DATAFRAME_REMEDY}"
        )


def _check_columns(root: StoragePath, table: DeltaTable, settings: InputSettings) -> None:
    """Raise InputError unless the data files store each input column under its own name."""
    fields = {field.name: field for field in table.schema().fields}
    schema_fields = convert_spark_fields(json.loads(table.schema().to_json()))
    for path in filter(None, find_field_paths(f"the Delta table {root}", schema_fields, settings)):
        name = path.names[0]
        if name in table.metadata().partition_columns:
            cause = "is a partition column"
        elif fields[name].metadata.get("delta.columnMapping.physicalName", name) != name:
            cause = "uses column mapping"
        else:
            continue
        raise InputError(
            f"{root}: column {name!r} of the Delta table {cause}, which is not supported; "
            f"{DATAFRAME_REMEDY}"
        )


def _list_data_files(root: StoragePath, table: DeltaTable) -> dict[str, bool]:
    """Return whether each data file has a deletion vector, by path relative to `root`."""
    actions = pa.table(table.get_add_actions())
    if not actions.num_rows:
        return {}
    if "deletion_vector" in actions.column_names:
        flags = actions["deletion_vector"].is_valid().to_pylist()
    else:
        flags = [False] * actions.num_rows
    names = [_parse_data_path(root, uri) for uri in actions["path"].to_pylist()]
    return dict(zip(names, flags, strict=True))


def _parse_data_path(root: StoragePath, uri: str) -> str:
    """Return the relative path for `uri`, a percent-encoded path in the log of the table `root`."""
    name = unquote(uri)
    with suppress(ValueError):
        if urlsplit(uri).scheme or uri.startswith("/"):
            path = StoragePath.parse(uri if uri.startswith("file:") else name)
            name = path.uri.removeprefix(f"{root.uri}/") if path.is_within(root) else ""
        return validate_relative_path(name)
    raise InputError(
        f"{root}: the Delta table refers to a file outside its directory, as a shallow clone "
        f"does; {DATAFRAME_REMEDY}"
    )
