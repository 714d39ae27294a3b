"""Streaming decompression that reads every concatenated stream of a file, or raises an error."""

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Buffer, Callable, Iterator
from compression import zstd
from functools import partial
from typing import IO, Any

# What the decompressors raise for corrupt data, besides OSError. Truncation raises EOFError.
DECOMPRESSION_ERRORS = (lzma.LZMAError, zlib.error, zstd.ZstdError)

_CHUNK_BYTES = 1 << 16
# The largest window that zstd writes, with `--long=31`. Its default limit for reading is 27.
_ZSTD_OPTIONS: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 31}
_DECOMPRESSOR_FACTORIES: dict[str, Callable[[], Any]] = {
    "bz2": bz2.BZ2Decompressor,
    "xz": lzma.LZMADecompressor,
    "zstd": partial(zstd.ZstdDecompressor, options=_ZSTD_OPTIONS),
}


class _ChunkStream(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._remainder = memoryview(b"")
        self._truncation: EOFError | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        if self._truncation:
            raise self._truncation
        try:
            chunk = self._remainder or memoryview(next(self._chunks, b""))
        except EOFError as error:
            # A generator raises only once, but a caller may have suppressed the error.
            self._truncation = error
            raise
        target = memoryview(buffer)
        size = min(len(chunk), len(target))
        target[:size], self._remainder = chunk[:size], chunk[size:]
        return size


def open_chunks(chunks: Iterator[bytes], buffer_bytes: int = _CHUNK_BYTES) -> io.BufferedReader:
    """Return a stream of the concatenated `chunks`."""
    return io.BufferedReader(_ChunkStream(chunks), buffer_bytes)


def iter_decompressed(stream: IO[bytes], compression: str) -> Iterator[bytes]:
    """Yield the decompressed content of `stream` in chunks of bounded size."""
    if compression == "gzip":
        with gzip.GzipFile(fileobj=stream) as file:
            yield from iter(partial(file.read1, _CHUNK_BYTES), b"")
        return
    # LZMAFile and BZ2File silently stop at anything but a stream header, including padding.
    data = stream.read(_CHUNK_BYTES)
    while data:
        decompressor = _DECOMPRESSOR_FACTORIES[compression]()
        yield decompressor.decompress(data, _CHUNK_BYTES)
        while not decompressor.eof:
            data = stream.read(_CHUNK_BYTES) if decompressor.needs_input else b""
            if decompressor.needs_input and not data:
                raise EOFError("a compressed stream is truncated")
            yield decompressor.decompress(data, _CHUNK_BYTES)
        # NUL bytes may pad a stream.
        data = decompressor.unused_data.lstrip(b"\0")
        while not data and (chunk := stream.read(_CHUNK_BYTES)):
            data = chunk.lstrip(b"\0")
