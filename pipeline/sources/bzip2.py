"""Reading one partition of a bzip2 file, whose blocks can be decompressed independently.

A stream is a 4-byte header, blocks, and a trailer. Each block and the trailer start with a 48-bit
magic number at any bit offset, followed by a 32-bit CRC. A partition owns the blocks that start
in its byte range, and reads into the following blocks to finish its last record.
"""

import bz2
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from typing import IO, Any

from skipstream.pipeline.sources import boundaries
from skipstream.pipeline.sources.partitions import READ_BUFFER_BYTES, PartitionReader
from skipstream.storage.decompression import open_chunks

_BLOCK_MAGIC = 0x314159265359
_TRAILER_MAGIC = 0x177245385090
_MAGIC_BITS = 48
_CRC_BITS = 32
# A magic number overlaps at most this many bytes.
_MAGIC_SPAN_BYTES = 7
_SCAN_BYTES = 1 << 20
# A block of 900,000 symbols with codes of up to 20 bits is smaller than this.
_MAX_BLOCK_BYTES = 3 << 20
_STREAM_SEPARATOR = re.compile(rb"\0*BZh[1-9]")


def _find_markers(data: bytes) -> list[tuple[int, int]]:
    """Return each (bit offset, magic number) that starts before the last 6 bytes, in order."""
    markers = []
    for magic in (_BLOCK_MAGIC, _TRAILER_MAGIC):
        for shift in range(8):
            # The five middle bytes do not depend on the adjacent bits.
            middle = (magic << (8 - shift)).to_bytes(_MAGIC_SPAN_BYTES)[1:-1]
            index = 0
            while (index := data.find(middle, index + 1, -1)) > 0:
                offset = 8 * (index - 1) + shift
                if _get_bits(data, offset, offset + _MAGIC_BITS) == magic:
                    markers.append((offset, magic))
    return sorted(markers)


def _get_bits(data: bytes | bytearray, start: int, stop: int) -> int:
    value = int.from_bytes(data[start // 8 : (stop + 7) // 8])
    return (value >> (-stop % 8)) & ((1 << (stop - start)) - 1)


class _BlockScanner:
    """Finds and decompresses the blocks of `file` that start at or after byte `start`."""

    def __init__(self, file: Any, start: int) -> None:
        self._file = file
        self._buffer = bytearray()
        # The file offset of the buffer, in bytes.
        self._buffer_offset = start

    def _iter_markers(self) -> Iterator[tuple[int, int]]:
        """Yield (bit offset in the file, magic number), and extend the buffer to include each."""
        offset, overlap = self._buffer_offset, b""
        while offset < self._file.size():
            chunk = self._file.read_at(min(_SCAN_BYTES, self._file.size() - offset), offset)
            self._buffer += chunk
            data = overlap + chunk
            for bit_offset, magic in _find_markers(data):
                yield 8 * (offset - len(overlap)) + bit_offset, magic
            offset, overlap = offset + len(chunk), data[1 - _MAGIC_SPAN_BYTES :]
            if len(self._buffer) > _MAX_BLOCK_BYTES + _SCAN_BYTES:
                raise OSError("no valid bzip2 block follows")

    def _decompress(self, start: int, stop: int) -> bytes | None:
        """Return the content of the block between two bit offsets, or None if it is invalid."""
        start, stop = start - 8 * self._buffer_offset, stop - 8 * self._buffer_offset
        # Build a stream of this one block, whose CRC is then that of the stream too.
        crc = _get_bits(self._buffer, start + _MAGIC_BITS, start + _MAGIC_BITS + _CRC_BITS)
        trailer_bits = _MAGIC_BITS + _CRC_BITS
        bits = _get_bits(self._buffer, start, stop) << trailer_bits
        bits |= _TRAILER_MAGIC << _CRC_BITS | crc
        bit_count = stop - start + trailer_bits
        stream = b"BZh9" + (bits << (-bit_count % 8)).to_bytes((bit_count + 7) // 8)
        with suppress(OSError, ValueError):
            return bz2.decompress(stream)
        return None

    def iter_blocks(self) -> Iterator[tuple[int, bytes]]:
        """Yield (byte offset, content) for each block up to the end of the file.

        Compressed data can contain a magic number by chance, so a block ends at the first marker
        at which it is valid. Before the first valid block nothing is reported, because the
        preceding partition reads that far.
        """
        # The bit offsets at which the current block may start.
        starts: list[int] = []
        # The byte offset at which the previous stream ends, while no block follows it.
        stream_end = None if self._buffer_offset else 0
        is_synchronized = not self._buffer_offset
        for offset, magic in self._iter_markers():
            if stream_end is not None:
                separator = self._buffer[stream_end - self._buffer_offset :]
                length = offset // 8 - stream_end
                if offset % 8 or not _STREAM_SEPARATOR.fullmatch(separator, 0, length):
                    raise OSError("invalid bzip2 stream header")
            else:
                for start in starts:
                    if (content := self._decompress(start, offset)) is not None:
                        yield start // 8, content
                        is_synchronized = True
                        break
                else:
                    if not is_synchronized and magic == _BLOCK_MAGIC:
                        starts = [*starts[-1:], offset]
                    continue
            del self._buffer[: offset // 8 - self._buffer_offset]
            self._buffer_offset = offset // 8
            starts, stream_end = [offset], None
            if magic == _TRAILER_MAGIC:
                stream_end = (offset + _MAGIC_BITS + _CRC_BITS + 7) // 8
        if is_synchronized:
            self._check_end(stream_end)

    def _check_end(self, stream_end: int | None) -> None:
        # The buffer starts with the last valid marker.
        if stream_end is None and len(_find_markers(bytes(self._buffer))) > 1:
            raise OSError("invalid bzip2 block")
        if stream_end is None or stream_end > self._file.size():
            raise EOFError("the file ends within a compressed stream")
        if self._buffer[stream_end - self._buffer_offset :].strip(b"\0"):
            raise OSError("invalid data after the last bzip2 stream")


def _find_boundary(block: bytes, patterns: list[re.Pattern[bytes]]) -> int | None:
    """Return the offset of a boundary in `block`, before its end, or None if there is none."""
    for pattern in patterns:
        stop = len(block) if pattern is patterns[-1] else boundaries.SEARCH_WINDOW
        if match := pattern.search(block, 0, min(stop, len(block) - 1)):
            end = match.end() + (block[match.start() : match.end() + 1] == b"\r\n")
            if end < len(block):
                return end
    return None


class Bzip2PartitionReader(PartitionReader):
    """Reads the entire file, or after `align_range` the records that start in one partition."""

    _chunks: Iterator[bytes] | None = None
    _starts_line = True
    _is_exhausted = False

    @property
    def reaches_end_of_file(self) -> bool:
        return self._is_exhausted

    @property
    def has_absolute_positions(self) -> bool:
        return not self.start

    def is_at_line_start(self) -> bool:
        return self._starts_line

    def align_range(self, patterns: list[re.Pattern[bytes]]) -> None:
        self.start, self.stop = self.partition.compute_range(self.partition.file.size)
        blocks = _BlockScanner(self.file, self.start).iter_blocks()
        if not self.partition.index:
            self._chunks = self._iter_chunks(blocks, patterns)
            return
        # Up to the first boundary, the preceding partition reads the data and reports truncation.
        with suppress(EOFError):
            for offset, block in blocks:
                if offset >= self.stop:
                    break
                if boundary := _find_boundary(block, patterns):
                    self._starts_line = block[boundary - 1] in b"\r\n"
                    self._chunks = chain([block[boundary:]], self._iter_chunks(blocks, patterns))
                    return
        self._chunks, self.stop = iter([]), self.start

    def _iter_chunks(
        self, blocks: Iterator[tuple[int, bytes]], patterns: list[re.Pattern[bytes]]
    ) -> Iterator[bytes]:
        for offset, block in blocks:
            if offset >= self.stop and (boundary := _find_boundary(block, patterns)):
                yield block[:boundary]
                return
            yield block
        self._is_exhausted = True

    @contextmanager
    def open_bytes(self, buffer_size: int = READ_BUFFER_BYTES) -> Iterator[IO[bytes]]:
        if self._chunks is None:
            with super().open_bytes(buffer_size) as stream:
                yield stream
        else:
            yield open_chunks(self._chunks)
