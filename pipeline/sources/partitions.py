"""File partitions, the unit of reading, and access to their bytes, text and lines."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any

from skipstream.errors import RetryableError
from skipstream.pipeline.sources import boundaries
from skipstream.pipeline.sources.listing import InputFile
from skipstream.pipeline.sources.records import (
    INVALID_BYTES_MESSAGE,
    RecordStats,
    build_long_record_error,
)
from skipstream.settings import InputSettings
from skipstream.storage.decompression import iter_decompressed, open_chunks

# Undecodable bytes are replaced with NUL, which is invalid in text too, so one search finds both.
INVALID_CHARACTER = "\0"
DECODE_ERROR_HANDLER = "skipstream.mark_invalid"
codecs.register_error(DECODE_ERROR_HANDLER, lambda error: (INVALID_CHARACTER, error.end))  # type: ignore[attr-defined]

# The length of the start of a file that identifies its format.
HEAD_BYTES = 16 << 10
# Each read from an object store is a request, so reads are large.
READ_BUFFER_BYTES = 4 << 20
# An absolute line number requires counting the lines before the partition. Beyond this offset,
# line numbers are relative to the start of the partition instead.
_MAX_LINE_COUNT_OFFSET = 1 << 30


@dataclass(frozen=True, slots=True)
class FilePartition:
    """Partition `index` of a file that is divided into `partition_count` of about equal size."""

    file: InputFile
    index: int = 0
    partition_count: int = 1

    @property
    def is_last(self) -> bool:
        return self.index == self.partition_count - 1

    def compute_range(self, total: int) -> tuple[int, int]:
        """Return this partition's (start, stop) within `total` bytes or rows."""
        count = self.partition_count
        return total * self.index // count, total * (self.index + 1) // count


class PartitionReader:
    """An open partition, which tracks the current position for error messages.

    Attributes:
        start, stop: The byte range to read: the entire file until `align_range` is called.
        position: The number of the current line, row or record, counted from 1 at `start`.
        position_unit: "line", "row" or "record".
    """

    def __init__(
        self, partition: FilePartition, file: Any, settings: InputSettings, stats: RecordStats
    ) -> None:
        if file.size() != partition.file.size:
            raise RetryableError(
                f"{partition.file.path} changed while it was being read; "
                "run again when it is no longer being written"
            )
        self.partition = partition
        self.file = file
        self.settings = settings
        self.stats = stats
        self.path = partition.file.path
        self.start, self.stop = 0, partition.file.size
        self.position, self.position_unit = 0, "line"

    @property
    def reaches_end_of_file(self) -> bool:
        return self.stop == self.partition.file.size

    @property
    def has_absolute_positions(self) -> bool:
        return self.start <= _MAX_LINE_COUNT_OFFSET

    def format_location(self, position: int | None = None) -> str:
        """Return text such as "a.csv, line 3" for `position`, by default the current one."""
        position = max(self.position if position is None else position, 1)
        if not self.has_absolute_positions:
            return f"{self.path}, {self.position_unit} {position} after byte {self.start}"
        return f"{self.path}, {self.position_unit} {self._preceding_line_count + position}"

    @cached_property
    def _preceding_line_count(self) -> int:
        with io.TextIOWrapper(self._open_range(0, self.start), "latin-1") as text:
            return sum(chunk.count("\n") for chunk in iter(lambda: text.read(1 << 20), ""))

    def report_bad_record(self, cause: str, position: int | None = None) -> None:
        self.stats.report_bad_record(self.format_location(position), cause)

    def report_invalid_bytes(self, position: int | None = None) -> None:
        cause = INVALID_BYTES_MESSAGE.format(encoding=self.settings.encoding)
        self.report_bad_record(f"{cause}; if the file is text, set input.encoding", position)

    def align_range(self, patterns: list[re.Pattern[bytes]]) -> None:
        """Set `start` and `stop` to this partition's range, each advanced to the next boundary.

        `patterns` match boundaries, in order of preference. Adjacent partitions find the same
        boundary, so every byte is read exactly once.
        """
        start, stop = self.partition.compute_range(self.partition.file.size)
        if start:
            max_start = stop + boundaries.SEARCH_WINDOW
            self.start = self._find_boundary(start, max_start, patterns)
            # A record that spans this entire partition belongs to a preceding partition.
            if self.start > max_start:
                self.start = self.stop = 0
                return
        if not self.partition.is_last:
            # UTF-8 has up to 4 bytes per character, and the limit counts characters in text.
            max_stop = stop + 4 * self.settings.max_record_bytes
            self.stop = self._find_boundary(stop, max_stop, patterns)

    def _find_boundary(
        self, offset: int, max_offset: int, patterns: list[re.Pattern[bytes]]
    ) -> int:
        """Return the end of a match after `offset`, or the file size if none is found."""
        file_size = self.partition.file.size
        while offset < min(max_offset, file_size):
            # Windows overlap by 2 bytes, so that a 3-byte separator is never split between two.
            window_size = min(boundaries.SEARCH_WINDOW + 2, file_size - offset)
            window = self.file.read_at(window_size, offset)
            for pattern in patterns:
                if match := pattern.search(window):
                    end = offset + match.end()
                    is_crlf = match[0] == b"\r" and self.file.read_at(1, end) == b"\n"
                    return int(end + is_crlf)
            # After the first window, accept any boundary.
            offset, patterns = offset + boundaries.SEARCH_WINDOW, patterns[-1:]
        return file_size

    def is_at_line_start(self) -> bool:
        return not self.start or self.file.read_at(1, self.start - 1) in b"\r\n"

    def _open_range(self, start: int, stop: int, buffer_size: int = READ_BUFFER_BYTES) -> Any:
        size = max(stop - start, 0)
        return io.BufferedReader(self.file.get_stream(start, size), min(size + 1, buffer_size))

    @contextmanager
    def open_bytes(self, buffer_size: int = READ_BUFFER_BYTES) -> Iterator[IO[bytes]]:
        """Open the byte range, decompressing it if the file is compressed."""
        compression = self.partition.file.compression
        with self._open_range(self.start, self.stop, buffer_size) as stream:
            yield open_chunks(iter_decompressed(stream, compression)) if compression else stream

    @property
    def _encoding(self) -> str:
        return "utf-8-sig" if self.settings.encoding == "utf-8" else self.settings.encoding

    @contextmanager
    def open_text(self) -> Iterator[IO[str]]:
        """Open the byte range as text, without a byte-order mark and with universal newlines."""
        with self.open_bytes() as stream:
            yield io.TextIOWrapper(stream, self._encoding, DECODE_ERROR_HANDLER)

    @cached_property
    def head(self) -> str:
        """The text of the first HEAD_BYTES of the file. Read it before calling `align_range`."""
        data = b""
        # The format's reader reports truncation, after the records that precede it.
        with self.open_bytes(4 * HEAD_BYTES) as stream, suppress(EOFError):
            while len(data) < HEAD_BYTES and (chunk := stream.read1(HEAD_BYTES - len(data))):  # type: ignore[attr-defined]
                data += chunk
        decoder = codecs.getincrementaldecoder(self._encoding)(DECODE_ERROR_HANDLER)
        return io.IncrementalNewlineDecoder(decoder, translate=True).decode(data)

    def iter_lines(self) -> Iterator[str]:
        """Yield each line and advance `position`. A line over the record limit is an error."""
        max_length = self.settings.max_record_bytes
        with self.open_text() as text:
            while line := text.readline(max_length + 1):
                self.position += 1
                if len(line) > max_length:
                    raise build_long_record_error(self.format_location(), self.settings)
                yield line
