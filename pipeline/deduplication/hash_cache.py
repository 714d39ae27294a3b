"""The line hashes of earlier runs, so that unchanged files are not read again.

An entry depends only on the file group that its key identifies, so the cache stays valid whichever
table is published, and needs no journal. Deleting it is safe.
"""

import re
from collections.abc import Mapping
from typing import Annotated

from pydantic import BaseModel, Field

from skipstream.errors import DamagedError
from skipstream.pipeline.deduplication.lines import HASH_FILE_LABEL, HashFile
from skipstream.storage.metadata import StoredRecord, read_record, write_record
from skipstream.storage.path import StoragePath
from skipstream.tables.names import WORK_DIRECTORY
from skipstream.tables.staging import StagingDirectory

CACHE_DIRECTORY = f"{WORK_DIRECTORY}/line_hashes"
_RECORD_NAME = "index.json"
_HASH_FILE_PATTERN = re.compile(rf"{HASH_FILE_LABEL}\.[0-9a-f]+")


class _FileRecord(BaseModel):
    name: Annotated[str, Field(pattern=f"^{_HASH_FILE_PATTERN.pattern}$")]
    line_count: int
    digest: str


class _CacheRecord(StoredRecord):
    # By group key.
    groups: dict[str, list[_FileRecord]]


class LineHashCache:
    """The hashes stored in `output`. The caller holds the lock of `output`."""

    def __init__(self, output: StoragePath, force: bool) -> None:
        # Tasks write here directly. A file is garbage until the record refers to it.
        self.directory = StagingDirectory(output / CACHE_DIRECTORY)
        self._force = force

    def read_entries(self) -> dict[str, list[HashFile]]:
        """Return the hash files of each group, by its key."""
        directory = self.directory.directory
        try:
            groups = (
                {} if self._force else read_record(directory / _RECORD_NAME, _CacheRecord).groups
            )
        except FileNotFoundError, DamagedError:
            return {}
        names = directory.list_file_sizes().keys()
        return {
            key: [HashFile(directory / file.name, file.line_count, file.digest) for file in files]
            for key, files in groups.items()
            if all(file.name in names for file in files)
        }

    def replace_entries(self, entries: Mapping[str, list[HashFile]]) -> None:
        """Store `entries`, and delete all other hash files."""
        directory = self.directory.directory
        groups = {
            key: [
                _FileRecord(name=file.path.name, line_count=file.line_count, digest=file.digest)
                for file in files
            ]
            for key, files in entries.items()
        }
        if groups:
            write_record(directory / _RECORD_NAME, _CacheRecord(groups=groups))
        referenced_names = {file.name for files in groups.values() for file in files}
        for name in directory.list_file_sizes().keys() - referenced_names:
            if _HASH_FILE_PATTERN.fullmatch(name) or (name == _RECORD_NAME and not groups):
                (directory / name).delete()
