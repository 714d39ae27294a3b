"""All-or-nothing writes of exported files that never overwrite a user's file.

A hidden checksum file next to the exported files records their SHA-256 digests. A later export
replaces an existing file only if it is empty or its digest is recorded there.
"""

import hashlib
import os
import re
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from skipstream.errors import DamagedError, InputError, RetryableError
from skipstream.exports.hashing_stream import HashingStream
from skipstream.exports.moves import move_file, prepare_move
from skipstream.storage.metadata import StoredRecord, read_record, write_record
from skipstream.storage.path import StoragePath
from skipstream.tables.manifest import Manifest

# Group 1 is the name of the target file.
_TEMPORARY_NAME = re.compile(r"\.(.*)\.[0-9a-f]{32}\.partial", re.DOTALL)
# On an object store, each read is a separate request.
_READ_BUFFER_BYTES = 4 << 20


class _IncompleteRenameError(RetryableError):
    """One file of two was replaced. The temporary file of the other is kept."""


class ChecksumRecord(StoredRecord):
    """The content of the checksum file."""

    sha256: list[str]


@dataclass
class TemporaryFile:
    """The file to which an export is written before it is renamed."""

    path: StoragePath
    # The SHA-256 of the content, if `create` wrote it.
    digest: str | None = None

    @contextmanager
    def create(self) -> Iterator[HashingStream]:
        """Yield a stream that replaces the content. Hashing it saves reading the file again."""
        with self.path.create(durable=True) as sink, HashingStream(sink, self._sync) as stream:
            yield stream
        self.digest = stream.digest.hexdigest()

    def _sync(self) -> None:
        if self.path.is_local:
            with open(self.path.fs_path, "rb") as file:
                os.fsync(file.fileno())


@contextmanager
def write_atomically(files: list[StoragePath]) -> Iterator[list[TemporaryFile]]:
    """Yield a temporary file for each of `files`, and rename them all if the block succeeds.

    `files` is one file, or two that are usable only together.
    """
    last_file = files[-1]
    checksum_file = last_file.parent / f".{last_file.name}.skipstream"
    for file in files:
        _check_target(file, checksum_file)
        _delete_stale_temporary_files(file)
    temporary_files = [TemporaryFile(_create_temporary_path(file)) for file in files]
    try:
        # The existing files are hashed during the block, and again only if they change.
        versions = list(map(_get_version, files))
        with ThreadPoolExecutor(1) as executor:
            verification = executor.submit(_verify_existing_files, files, checksum_file)
            yield temporary_files
        if versions == list(map(_get_version, files)):
            old_digests = verification.result()
        else:
            old_digests = _verify_existing_files(files, checksum_file)
        # Recording both old and new digests lets a retry succeed after a crash between renames.
        new_digests = [file.digest or _compute_digest(file.path) for file in temporary_files]
        write_record(checksum_file, ChecksumRecord(sha256=old_digests + new_digests))
        _replace_files([file.path for file in temporary_files], files)
    except _IncompleteRenameError:
        raise
    except BaseException:
        for temporary_file in temporary_files:
            with suppress(OSError):
                temporary_file.path.delete()
        raise


def _create_temporary_path(file: StoragePath) -> StoragePath:
    return file.parent / f".{file.name}.{uuid.uuid4().hex}.partial"


def _replace_files(sources: list[StoragePath], targets: list[StoragePath]) -> None:
    """Move one or two `sources` to `targets`, never leaving new words next to old vectors.

    Of two files, the smaller is absent while the larger is replaced, and is restored if that fails.
    """
    if len(targets) == 1:
        move_file(sources[0], targets[0])
        return
    moves = sorted(zip(sources, targets, strict=True), key=lambda move: move[0].get_info().size)
    (small_source, small_target), large_move = moves
    backup = _create_temporary_path(small_target)
    with prepare_move(*large_move) as commit_large_move:
        if small_target.is_file():
            move_file(small_target, backup)
        old_version = _get_version(large_move[1])
        try:
            commit_large_move()
        except BaseException:
            # A request can fail after it has taken effect.
            if _get_version(large_move[1]) == old_version and backup.is_file():
                move_file(backup, small_target)
            raise
    try:
        move_file(small_source, small_target)
    except OSError as error:
        raise _IncompleteRenameError(
            f"{large_move[1]} was replaced, but {small_target} could not be written ({error}); "
            f"export again, or rename {small_source.name} to {small_target.name}"
        ) from error
    backup.delete()


def check_outside_table(file: StoragePath) -> None:
    """Raise InputError if `file` is in a table's directory, where it would break Parquet reads."""
    directory = file.resolve()
    while (directory := directory.parent).key:
        # An ancestor directory may be unreadable, or contain another program's manifest.
        with suppress(OSError, DamagedError):
            if Manifest.read(directory):
                raise InputError(f"{file} is inside the table {directory}; choose another --to")


def _check_target(file: StoragePath, checksum_file: StoragePath) -> None:
    """Raise InputError if `file` cannot be an export, as far as its metadata shows."""
    check_outside_table(file)
    if file.is_directory():
        raise InputError(f"{file} is a directory; --to must name a file for this format")
    for ancestor in (file.parent, file.parent.parent):
        if ancestor.is_local and ancestor.is_file():
            raise InputError(f"{ancestor} is a file, not a directory; choose another --to")
    if file.get_info().size and not checksum_file.is_file():
        raise _build_overwrite_error(file)


def _get_version(file: StoragePath) -> tuple[object, ...]:
    """Return metadata that changes when `file` is created, written or replaced."""
    info = file.get_info()
    # Unlike the modification time, the change time of a local file cannot be set back.
    change_time = file.get_change_marker() if file.is_local and info.is_file else None
    return info.type, info.size, info.mtime_ns, change_time


def _verify_existing_files(files: list[StoragePath], checksum_file: StoragePath) -> list[str]:
    """Return the digests of the non-empty `files`, or raise InputError if one is not recorded."""
    recorded_digests = (
        read_record(checksum_file, ChecksumRecord).sha256 if checksum_file.is_file() else []
    )
    digests = {file: _compute_digest(file) for file in files if file.get_info().size}
    for file, digest in digests.items():
        if digest not in recorded_digests:
            raise _build_overwrite_error(file)
    return list(digests.values())


def _build_overwrite_error(file: StoragePath) -> InputError:
    return InputError(
        f"{file} exists and is not an unmodified skipstream export; "
        "delete it or choose another --to"
    )


def _delete_stale_temporary_files(file: StoragePath) -> None:
    """Delete the temporary files that a killed export to `file` left."""
    for name in file.parent.list_file_sizes(recursive=False):
        if (match := _TEMPORARY_NAME.fullmatch(name)) and match[1] == file.name:
            (file.parent / name).delete()


def _compute_digest(file: StoragePath) -> str:
    digest = hashlib.sha256()
    with file.open() as stream:
        while chunk := stream.read_buffer(_READ_BUFFER_BYTES):
            digest.update(chunk)
    return digest.hexdigest()
