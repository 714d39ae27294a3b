"""Expansion of input paths into corpus files. No corpus file is read, and Spark is not used."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial

from pyarrow.fs import FileInfo, FileType

from skipstream.errors import InputError
from skipstream.pipeline.sources.delta import DELTA_LOG_DIRECTORY
from skipstream.pipeline.sources.file_names import (
    DOCUMENTATION_FILE,
    FORMAT_BY_EXTENSION,
    HADOOP_METADATA_FILE,
    has_corpus_extension,
    parse_extensions,
)
from skipstream.pipeline.sources.table_formats import TableResolver
from skipstream.settings import Settings
from skipstream.storage.backends import escape_undecodable_bytes
from skipstream.storage.errors import translate_storage_error
from skipstream.storage.metadata import compute_fingerprint
from skipstream.storage.path import AnyPath, StoragePath
from skipstream.storage.tree import (
    Entry,
    EntryKind,
    FileTree,
    GlobPattern,
    has_wildcard,
    is_hidden_name,
)
from skipstream.tables.manifest import MANIFEST_FILE
from skipstream.tables.names import WORK_DIRECTORY

_MAX_CONCURRENT_REMOTE_REQUESTS = 32

# The values of `SkippedFile.reason`. A directory with one of the first two passes it to its files.
_HIDDEN = "hidden name"
_OTHER_OUTPUT = "output of another run"
_DOCUMENTATION = "documentation file"
_UNKNOWN_EXTENSION = "unrecognized extension"
_SPECIAL_FILE = "not a regular file"
_LINK_CYCLE = "symbolic link cycle"
_NOT_IN_SNAPSHOT = "not in the Delta table's current snapshot"


@dataclass(frozen=True, slots=True)
class InputFile:
    path: StoragePath
    size: int
    mtime_ns: int

    @property
    def compression(self) -> str | None:
        return parse_extensions(self.path.name)[1]

    def get_declared_format(self, settings: Settings) -> str | None:
        """Return the format from input.format or the extension, or None if it must be detected."""
        if settings.input.format not in (None, "pairs"):
            return settings.input.format
        return FORMAT_BY_EXTENSION.get(parse_extensions(self.path.name)[0])


@dataclass(frozen=True, slots=True)
class SkippedFile:
    path: StoragePath
    # A short phrase that is the same for all files of one kind, such as "hidden name".
    reason: str


@dataclass(frozen=True)
class InputListing:
    # Sorted by URI.
    files: list[InputFile]
    # A hash of the URI, size and modification time of each file.
    fingerprint: str
    # The files under the input that are not read, sorted by URI.
    skipped_files: list[SkippedFile]
    # The snapshot version that `files` belong to, by the URI of each Delta table.
    delta_versions: dict[str, int] = field(default_factory=dict)

    @cached_property
    def change_fingerprint(self) -> str:
        """A hash of `fingerprint` and each file's change marker, computed on first access."""
        paths = [file.path for file in self.files]
        if all(path.is_local for path in paths):
            return compute_fingerprint(self.fingerprint, list(map(_get_change_marker, paths)))
        with ThreadPoolExecutor(_MAX_CONCURRENT_REMOTE_REQUESTS) as pool:
            return compute_fingerprint(self.fingerprint, list(pool.map(_get_change_marker, paths)))


def _get_change_marker(path: StoragePath) -> str:
    try:
        return path.get_change_marker()
    except OSError as error:
        raise translate_storage_error(f"could not read {path}", error) from error


def list_inputs(paths: Sequence[AnyPath], settings: Settings, output: StoragePath) -> InputListing:
    """List the corpus files at `paths`, which are files, directories or glob patterns.

    Files under the `output` directory are excluded, unless a path names a user's file there. A
    Delta table contributes the files of its current snapshot.

    Raises:
        InputError: A path has no files, an entry or a table cannot be read, or none of the files
            is a corpus file.
        RetryableError: The storage failed.
    """
    input_paths = list(map(StoragePath.parse, paths))
    builder = _ListingBuilder(settings, output.resolve())
    for input_path in input_paths:
        try:
            builder.add_path(input_path)
        except OSError as error:
            raise translate_storage_error(f"could not list {input_path}", error) from error
    listing = builder.build()
    if not listing.files:
        remedy = _suggest_remedy(listing)
        raise InputError(f"no corpus files in {', '.join(map(str, input_paths))}; {remedy}")
    return listing


class _ListingBuilder:
    def __init__(self, settings: Settings, output: StoragePath) -> None:
        self._settings = settings
        self._output = output
        self._tree = FileTree()
        self._tables = TableResolver(self._tree, settings.input)
        # Both are keyed by real path, so that a file with several links is listed once.
        self._files: dict[StoragePath, InputFile] = {}
        self._skipped_files: dict[StoragePath, SkippedFile] = {}

    def build(self) -> InputListing:
        files = sorted(self._files.values(), key=lambda file: file.path.uri)
        skipped_files = [
            file for real_path, file in self._skipped_files.items() if real_path not in self._files
        ]
        return InputListing(
            files,
            compute_fingerprint([(file.path.uri, file.size, file.mtime_ns) for file in files]),
            sorted(skipped_files, key=lambda file: file.path.uri),
            self._tables.get_delta_versions(),
        )

    def add_path(self, input_path: StoragePath) -> None:
        info = _get_input_info(input_path)
        exists = info.type != FileType.NotFound or (
            input_path.is_local and os.path.islink(input_path.fs_path)
        )
        pattern = None if exists else GlobPattern.parse(input_path)
        matches = [Entry.from_info(input_path, info)] if exists else []
        search_root = pattern.root if pattern else input_path
        may_read_output = _is_user_path_in_output(input_path, self._output)
        has_files = False
        tables = set()
        for match in pattern.expand(self._tree) if pattern else matches:
            for entry, skip_reason in self._scan_match(match, pattern):
                if entry.real_path.is_within(self._output) and not may_read_output:
                    continue
                has_files |= entry.kind != EntryKind.DIRECTORY
                if entry.path != input_path and HADOOP_METADATA_FILE.fullmatch(entry.path.name):
                    continue
                if skip_reason not in (_HIDDEN, _OTHER_OUTPUT):
                    _check_access(entry)
                    if table := self._tables.find_table(entry, search_root):
                        tables.add(table)
                        skip_reason = None if table.contains(entry) else _NOT_IN_SNAPSHOT
                self._add_entry(entry, skip_reason)
        if not has_files:
            raise InputError(f"{input_path}: {_explain_empty_path(input_path, self._output)}")
        # The log decides which files are read: a commit may be newer than the directory listing.
        for table in sorted(tables, key=lambda table: table.root):
            for path in filter(partial(_is_included, input_path, pattern), table.iter_paths()):
                table.check_readable(path)
                if path.resolve() not in self._files:
                    self._add_entry(table.get_entry(path), None)

    def _scan_match(
        self, match: Entry, pattern: GlobPattern | None
    ) -> Iterator[tuple[Entry, str | None]]:
        """Yield `match` and each entry below it, with the reason to skip it or None.

        A file that the input names or matches is always a corpus file; only directory scans filter.
        """
        if match.kind == EntryKind.SPECIAL_FILE:
            raise InputError(
                f"{match.path} is not a regular file, and Spark tasks cannot read from a pipe; "
                "write the corpus to a file"
            )
        if match.kind != EntryKind.DIRECTORY:
            yield match, _LINK_CYCLE if match.kind == EntryKind.LINK_CYCLE else None
            return
        name = match.path.name
        is_hidden = pattern and is_hidden_name(name) and pattern.components[-1][0] != name[0]
        skip_reason = _HIDDEN if is_hidden else None
        self._tree.list_children(match.path, prefetch=True)
        yield match, skip_reason
        yield from self._tree.walk(match.path, skip_reason, self._find_skip_reason)

    def _find_skip_reason(self, directory_reason: str | None, entry: Entry) -> str | None:
        name = entry.path.name
        if directory_reason or is_hidden_name(name):
            return directory_reason or _HIDDEN
        match entry.kind:
            case EntryKind.DIRECTORY:
                with suppress(PermissionError):  # The traversal reports the directory.
                    if self._tree.has_subdirectory(entry.path, WORK_DIRECTORY):
                        return _OTHER_OUTPUT
            case EntryKind.SPECIAL_FILE:
                return _SPECIAL_FILE
            case EntryKind.LINK_CYCLE:
                return _LINK_CYCLE
            case EntryKind.FILE if DOCUMENTATION_FILE.fullmatch(name):
                return _DOCUMENTATION
            case EntryKind.FILE if self._settings.input.format in (None, "pairs"):
                return None if has_corpus_extension(name) else _UNKNOWN_EXTENSION
        return None

    def _add_entry(self, entry: Entry, skip_reason: str | None) -> None:
        if entry.kind == EntryKind.DIRECTORY:
            return
        if skip_reason is None:
            if entry.path.is_object_store and "//" in entry.path.key:
                raise InputError(f"{entry.path} cannot be read, as its key has '//'; rename it")
            file = InputFile(entry.path, entry.info.size, entry.info.mtime_ns or 0)
            self._files.setdefault(entry.real_path, file)
        elif f"/{DELTA_LOG_DIRECTORY}/" not in entry.path.key:
            self._skipped_files.setdefault(entry.real_path, SkippedFile(entry.path, skip_reason))


def _is_included(input_path: StoragePath, pattern: GlobPattern | None, path: StoragePath) -> bool:
    """Return whether `pattern`, or `input_path` if it is not a pattern, includes `path`."""
    if pattern:
        return pattern.includes(path)
    return path.is_within(input_path) or path.is_within(input_path.resolve())


def _get_input_info(path: StoragePath) -> FileInfo:
    info = path.get_info()
    # Some tools mark a directory with an empty object whose key has no trailing slash.
    if path.is_object_store and info.is_file and not info.size and path.list_entries():
        return FileInfo(info.path, FileType.Directory)
    return info


def _check_access(entry: Entry) -> None:
    if entry.kind == EntryKind.BROKEN_LINK:
        target = escape_undecodable_bytes(os.readlink(entry.path.fs_path))
        raise InputError(
            f"{entry.path} is a broken symbolic link to {target}; "
            "restore its target or delete the link"
        )
    if entry.kind == EntryKind.UNREADABLE_DIRECTORY:
        raise InputError(
            f"{entry.path} cannot be listed: permission denied; "
            "grant read access, or pass a glob that excludes it"
        )


def _suggest_remedy(listing: InputListing) -> str:
    for uri, version in listing.delta_versions.items():
        return f"version {version} of the Delta table {uri} has no data files there; check --input"
    for file in listing.skipped_files:
        return f"{file.path} was skipped ({file.reason}); pass it to --input, or set input.format"
    return "check --input"


def _explain_empty_path(path: StoragePath, output: StoragePath) -> str:
    if path.resolve().is_within(output) and not _is_user_path_in_output(path, output):
        return "the output directory is never read as corpus; choose a different --output"
    if path.is_directory():
        return "the directory contains no files"
    return "no file matches" if has_wildcard(path.key) else "no such file or directory"


def _is_user_path_in_output(path: StoragePath, output: StoragePath) -> bool:
    """Return whether `path` is below `output` but outside its tables and its work directory."""
    path = path.resolve()
    if path == output or not path.is_within(output):
        return False
    top_level_name = path.key[len(output.key) :].strip("/").partition("/")[0]
    return not (
        top_level_name == WORK_DIRECTORY
        or has_wildcard(top_level_name)
        or (output / top_level_name / MANIFEST_FILE).is_file()
    )
