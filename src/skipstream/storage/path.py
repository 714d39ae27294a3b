"""One path type for local disks, S3, Google Cloud Storage, Azure and HDFS."""

import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from pyarrow.fs import FileType

from skipstream.errors import InputError
from skipstream.storage.azure import AzureBackend
from skipstream.storage.backends import Backend, HdfsBackend, LocalBackend, escape_undecodable_bytes
from skipstream.storage.errors import translate_storage_error
from skipstream.storage.fencing import find_fence
from skipstream.storage.object_stores import GcsBackend, ObjectStoreBackend, S3Backend

BACKENDS: tuple[type[Backend], ...] = (
    LocalBackend,
    S3Backend,
    GcsBackend,
    AzureBackend,
    HdfsBackend,
)
_BACKEND_BY_SCHEME = {scheme: backend for backend in BACKENDS for scheme in backend.schemes}
# As in Hadoop, the authority is optional: `hdfs:/data` is on the default name node.
_URI_PATTERN = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]*):(?://([^/]*)|(?=/))(.*)", re.DOTALL)
_COPY_BUFFER_BYTES = 8 << 20


@cache
def get_backend(scheme: str, authority: str) -> Backend:
    """Return this process's backend. It is not part of a path, so no credentials are pickled."""
    return _BACKEND_BY_SCHEME[scheme or "file"](authority)


@dataclass(frozen=True, order=True)
class StoragePath:
    """The path of a file or directory, local or remote."""

    # "s3", "gs", "abfss", "hdfs", or "" for the local filesystem.
    scheme: str
    # The bucket, the Azure container and account, or the HDFS name node.
    authority: str
    # The absolute path within the bucket or filesystem.
    key: str

    @classmethod
    def parse(cls, path: str | os.PathLike[str] | StoragePath) -> StoragePath:
        """Parse a local path or a URI. Raises InputError if it is empty or unsupported."""
        if isinstance(path, StoragePath):
            return path
        text = os.fspath(path)
        if not text:
            raise InputError("a path is empty; pass a local path or an s3, gs, abfss or hdfs URI")
        match = _URI_PATTERN.fullmatch(text)
        if match is None:
            return cls("", "", os.path.abspath(os.path.expanduser(text)))
        scheme, authority, key = match[1].lower(), match[2] or "", match[3]
        if scheme == "file":
            if authority.lower() not in ("", "localhost"):
                raise InputError(
                    f"file://{authority.rpartition('@')[2]} names a host; "
                    "for a local path, write file:/// followed by the absolute path"
                )
            return cls.parse(unquote(key, errors="surrogateescape"))
        if scheme not in _BACKEND_BY_SCHEME:
            mount_hint = " (DBFS is mounted at /dbfs)" if scheme == "dbfs" else ""
            raise InputError(
                f"{scheme}:// is not supported; use a local path{mount_hint}, s3, gs, abfss or hdfs"
            )
        backend_class = _BACKEND_BY_SCHEME[scheme]
        authority = backend_class.parse_authority(authority, key)
        return cls(backend_class.schemes[0], authority, re.sub("/+", "/", key).rstrip("/"))

    @property
    def uri(self) -> str:
        return f"{self.scheme}://{self.authority}{self.key}" if self.scheme else self.key

    def __str__(self) -> str:
        return escape_undecodable_bytes(self.uri)

    def __truediv__(self, name: str) -> StoragePath:
        return StoragePath(self.scheme, self.authority, f"{self.key.rstrip('/')}/{name}")

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def parent(self) -> StoragePath:
        return StoragePath(self.scheme, self.authority, self.key.rpartition("/")[0])

    @property
    def is_local(self) -> bool:
        return not self.scheme

    @property
    def is_object_store(self) -> bool:
        return issubclass(_BACKEND_BY_SCHEME[self.scheme or "file"], ObjectStoreBackend)

    @property
    def backend(self) -> Backend:
        return get_backend(self.scheme, self.authority)

    @property
    def fs(self) -> Any:
        return self.backend.filesystem

    @property
    def fs_path(self) -> str:
        """This path in the form that the methods of `fs` accept."""
        return _BACKEND_BY_SCHEME[self.scheme or "file"].get_filesystem_path(
            self.authority, self.key
        )

    def resolve(self) -> StoragePath:
        """Return this path with symbolic links resolved. Remote paths are returned unchanged."""
        return StoragePath("", "", self.backend.resolve(self.fs_path)) if self.is_local else self

    def get_info(self) -> Any:
        """Return the `pyarrow.fs.FileInfo` of this path."""
        return self.backend.get_info(self.fs_path)

    def get_change_marker(self) -> str:
        """Return a value that detects a rewrite that size and mtime miss: ctime or the ETag."""
        return self.backend.get_change_marker(self.fs_path)

    def is_file(self) -> bool:
        return bool(self.get_info().is_file)

    def is_directory(self) -> bool:
        return bool(self.get_info().type == FileType.Directory)

    def list_entries(self, recursive: bool = False) -> dict[str, Any]:
        """Return the FileInfo of each entry by relative path; {} if the directory is missing."""
        list_directory = self.backend.list_descendants if recursive else self.backend.list_children
        entries: dict[str, Any] = {}
        for name, info in list_directory(self.fs_path):
            if info.is_file or name not in entries:
                entries[name] = info
        return entries

    def list_file_sizes(self, recursive: bool = True) -> dict[str, int]:
        """Return the size in bytes of each file, by relative path."""
        list_files = self.backend.list_descendants if recursive else self.backend.list_files
        return {name: info.size for name, info in list_files(self.fs_path) if info.is_file}

    def open(self) -> Any:
        """Open this file for random-access reading."""
        return self.backend.open(self.fs_path)

    def read_bytes(self) -> bytes:
        with self.open() as file:
            return bytes(file.read())

    def create_directory(self) -> None:
        """Create this directory and its parents. Object stores need no directories."""
        if not self.is_object_store:
            self.fs.create_dir(self.fs_path)

    @contextmanager
    def create(self, durable: bool = False) -> Iterator[Any]:
        """Yield an output stream to this file. With `durable`, fsync a local file afterwards.

        A failure leaves a partial file, so callers write to a staging path or use `replace`.
        """
        try:
            self._check_fence()
            self.parent.create_directory()
            with self.fs.open_output_stream(self.fs_path, compression=None) as stream:
                yield stream
            if durable and self.is_local:
                with open(self.fs_path, "rb") as written_file:
                    os.fsync(written_file.fileno())
        except OSError as error:
            raise translate_storage_error(f"could not write {self}", error) from error

    @contextmanager
    def replace(self) -> Iterator[Any]:
        """Yield a stream to a temporary file that replaces this file if the block succeeds."""
        fence = find_fence(self)
        temporary_directory = fence.temporary_directory if fence else self.parent
        temporary_path = temporary_directory / f".{self.name}.{uuid.uuid4().hex}"
        try:
            with temporary_path.create(durable=True) as stream:
                yield stream
            temporary_path.move_to(self)
        except BaseException:
            with suppress(OSError):
                temporary_path.delete()
            raise

    def write_bytes(self, data: bytes) -> None:
        """Write `data` atomically: readers see either the old content or the new."""
        can_write_directly = self.backend.has_atomic_uploads and find_fence(self) is None
        with self.create() if can_write_directly else self.replace() as stream:
            stream.write(pa.py_buffer(data))

    def copy_to(self, target: StoragePath, durable: bool = False) -> None:
        """Copy this file to `target`, which may be on another filesystem."""
        with self.open() as source, target.create(durable) as stream:
            shutil.copyfileobj(source, stream, _COPY_BUFFER_BYTES)

    def is_within(self, directory: StoragePath) -> bool:
        """Return whether this path is `directory` or inside it, ignoring symbolic links."""
        return f"{self.uri}/".startswith(f"{directory.uri.rstrip('/')}/")

    def move_to(self, target: StoragePath) -> None:
        """Move this file to `target` on the same storage system, overwriting `target`."""
        target._check_fence()
        target.parent.create_directory()
        if self.is_local:  # `target` may be on another disk, through a symbolic link.
            shutil.move(self.fs_path, target.fs_path)
            return
        if self.scheme == "hdfs":  # An HDFS rename fails if the target exists.
            target.delete()
        try:
            self.backend.move_file(self.fs_path, target.fs_path)
        except OSError:
            target._check_fence()  # A run that takes over the lease deletes this run's files.
            raise

    def delete(self) -> None:
        """Delete this file, if it exists."""
        self._check_fence()
        try:
            self.fs.delete_file(self.fs_path)
        except FileNotFoundError:
            pass
        except OSError:
            if self.is_file():  # Some filesystems raise a plain OSError for a missing file.
                raise

    def delete_directory(self) -> None:
        """Delete this directory and its contents, if it exists."""
        # On Google Cloud Storage, Arrow also deletes a marker object that is usually missing.
        with suppress(FileNotFoundError):
            if self.is_directory():
                self._check_fence()
                self.fs.delete_dir(self.fs_path)

    def _check_fence(self) -> None:
        """Raise RetryableError if this path is under a lease that this process has lost."""
        if fence := find_fence(self):
            fence.check_lease()


type AnyPath = str | os.PathLike[str] | StoragePath


def to_path_list(paths: AnyPath | Iterable[AnyPath]) -> list[AnyPath]:
    return [paths] if isinstance(paths, str | os.PathLike | StoragePath) else list(paths)
