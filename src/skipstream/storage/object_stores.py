"""The base class of object store backends, and those for S3 and Google Cloud Storage."""

import logging
import os
import re
import threading
from abc import abstractmethod
from datetime import timedelta
from functools import cached_property
from typing import Any

from pyarrow import fs as arrow_fs
from pyarrow.fs import FileInfo, FileSelector, FileType

from skipstream.errors import InputError
from skipstream.storage.backends import Backend, Listing
from skipstream.storage.errors import is_permanent_error
from skipstream.storage.request_monitor import MonitoredFileSystem, RequestMonitor

log = logging.getLogger(__name__)

S3_MAX_ATTEMPTS = 8
# Arrow appends this to the error if the response has an x-amz-bucket-region header.
_BUCKET_REGION_PATTERN = re.compile(r"the bucket is located in '([\w-]+)'")


class ObjectStoreBackend(Backend):
    """A bucket. A directory exists if it is a prefix of a key, with or without a marker object."""

    has_atomic_uploads = True

    def __init__(self, authority: str) -> None:
        super().__init__(authority)
        self._creation_lock = threading.Lock()
        self._filesystems: dict[bool, Any] = {}
        self._monitor = RequestMonitor(self._format_uri, probe=self.get_info)

    @classmethod
    def parse_authority(cls, authority: str, key: str) -> str:
        scheme = cls.schemes[0]
        if not authority:
            raise InputError(f"a {scheme}: path has no bucket; write it as {scheme}://bucket/key")
        # A slash in a secret key ends the authority before the "@", so ":" is rejected too.
        if "@" in authority or ":" in authority:
            raise InputError(
                f"{scheme}:// paths must not contain credentials or a port; "
                "set them in the environment"
            )
        return authority

    @classmethod
    def get_filesystem_path(cls, authority: str, key: str) -> str:
        return authority + key

    def _format_uri(self, path: str) -> str:
        return f"{self.schemes[0]}://{self.authority}/{path.partition('/')[2]}".rstrip("/")

    @abstractmethod
    def create_filesystem(self, should_retry: bool) -> Any:
        """Return a new Arrow filesystem, which retries transient failures if `should_retry`."""

    @property
    def filesystem(self) -> Any:
        return self._get_filesystem(should_retry=True)

    def _get_filesystem(self, should_retry: bool) -> Any:
        # Creating an S3 client holds the GIL until the requests of all other threads have ended,
        # so both clients are created before the first request.
        with self._creation_lock:
            if not self._filesystems:
                with self._monitor.track_request("connect to", ""):
                    self._filesystems = {
                        flag: MonitoredFileSystem(self.create_filesystem(flag), self._monitor)
                        for flag in (False, True)
                    }
        return self._filesystems[should_retry]

    @property
    def is_anonymous(self) -> bool:
        buckets = os.environ.get("SKIPSTREAM_ANONYMOUS_BUCKETS", "")
        return self.authority in buckets.replace(",", " ").split()

    def get_info(self, path: str) -> FileInfo:
        # The first attempt has no retries, so that the cause of an outage is logged at once.
        try:
            return self._get_filesystem(should_retry=False).get_file_info(path)
        except OSError as error:
            if is_permanent_error(error):
                raise
            log.warning("retrying a failed request to %s: %s", self._format_uri(path), error)
        return self.filesystem.get_file_info(path)

    def list_children(self, directory: str) -> Listing:
        if self.has_shallow_listing:
            return _remove_directory_markers(self._list_keys(directory, recursive=False))
        return [(name, info) for name, info in self.list_descendants(directory) if "/" not in name]

    def list_files(self, directory: str) -> Listing:
        return [entry for entry in self._list_keys(directory, recursive=False) if entry[1].is_file]

    def list_descendants(self, directory: str) -> Listing:
        listing = self._list_keys(directory, recursive=True)
        directory_names = {name for name, info in listing if not info.is_file}
        implicit_directories = []
        for name, _ in listing:
            while (name := name.rpartition("/")[0].rstrip("/")) and name not in directory_names:
                directory_names.add(name)
                info = FileInfo(f"{directory}/{name}", FileType.Directory)
                implicit_directories.append((name, info))
        return _remove_directory_markers(listing + implicit_directories)

    def read_etag(self, path: str) -> str:
        """Return the change marker of a store whose mtime has a resolution of one second."""
        with self.open(path) as file:  # Arrow's listings omit the ETag.
            return str(file.metadata().get("ETag", b"").decode())

    def _list_keys(self, directory: str, recursive: bool) -> Listing:
        selector = FileSelector(directory, allow_not_found=True, recursive=recursive)
        return [
            (name, info)
            for info in self.filesystem.get_file_info(selector)
            if (name := info.path[len(directory) + 1 :].rstrip("/"))
        ]


def _remove_directory_markers(listing: Listing) -> Listing:
    """Remove each empty object that has the name of a directory, which some tools create."""
    directory_names = {name for name, info in listing if not info.is_file}
    return [
        (name, info)
        for name, info in listing
        if not info.is_file or info.size or name not in directory_names
    ]


class S3Backend(ObjectStoreBackend):
    schemes = ("s3", "s3a", "s3n")

    def create_filesystem(self, should_retry: bool) -> Any:
        return self._create_client(self.region, S3_MAX_ATTEMPTS if should_retry else 1)

    @cached_property
    def region(self) -> str:
        """The bucket's region, which may differ from the one in the environment."""
        region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        if not region and not get_s3_endpoint():
            return str(arrow_fs.resolve_s3_region(self.authority))
        region = region or "us-east-1"
        try:
            self._create_client(region, max_attempts=2).get_file_info(self.authority)
        except OSError as error:  # The next request reports any other cause.
            if match := _BUCKET_REGION_PATTERN.search(str(error)):
                return match[1]
        return region

    def _create_client(self, region: str, max_attempts: int) -> Any:
        return arrow_fs.S3FileSystem(
            anonymous=self.is_anonymous,
            endpoint_override=get_s3_endpoint(),
            region=region,
            retry_strategy=arrow_fs.AwsStandardS3RetryStrategy(max_attempts=max_attempts),
        )

    def get_change_marker(self, path: str) -> str:
        return self.read_etag(path)


def get_s3_endpoint() -> str | None:
    return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")


class GcsBackend(ObjectStoreBackend):
    """Needs no change marker: the server sets mtime, with a resolution of one millisecond."""

    schemes = ("gs", "gcs")
    # Arrow's non-recursive listing omits subdirectories.
    has_shallow_listing = False

    def create_filesystem(self, should_retry: bool) -> Any:
        options: dict[str, Any] = {"anonymous": self.is_anonymous}
        protocol, _, emulator_host = os.environ.get("STORAGE_EMULATOR_HOST", "").rpartition("://")
        if emulator_host:
            options.update(
                anonymous=True, scheme=protocol or "http", endpoint_override=emulator_host
            )
        if not should_retry:
            options["retry_time_limit"] = timedelta(seconds=1)
        return arrow_fs.GcsFileSystem(**options)
