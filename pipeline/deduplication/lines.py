"""Splits records into lines, spools them in chunks, and hashes each line to 128 bits."""

import hashlib
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from skipstream.pipeline.sources.readers import RecordBatch, batch_records
from skipstream.pipeline.sources.splits import read_spool, write_spool
from skipstream.storage.parquet import open_parquet_reader, open_parquet_writer
from skipstream.storage.path import StoragePath
from skipstream.tables.staging import StagingDirectory

# Of shape (line count, 2): the first 128 bits of each line's SHA-256.
type Hashes = NDArray[np.uint64]

# A chunk ends with the batch that reaches this many lines.
MAX_CHUNK_LINES = 1 << 21
HASH_FILE_LABEL = "hashes"
_HASH_SCHEMA = pa.schema({"high": pa.uint64(), "low": pa.uint64()})
_LINES_PER_SLICE = 1 << 14
# UTF-8 never has this byte, so a sequence equals neither a line of text nor other sequences.
_ITEM_SEPARATOR = b"\xff"


@dataclass(frozen=True)
class HashFile:
    path: StoragePath
    line_count: int
    digest: str

    def read(self) -> Hashes:
        with open_parquet_reader(self.path) as file:
            return np.column_stack(
                [column.to_numpy() for column in file.read(use_threads=False).columns]
            )


@dataclass(frozen=True)
class LineChunk:
    """Consecutive lines of the corpus, without blank ones. A token sequence counts as a line."""

    spool_path: StoragePath
    byte_count: int
    hash_file: HashFile

    def read_lines(self, is_kept: NDArray[np.bool_]) -> Iterator[RecordBatch]:
        """Yield the lines that `is_kept` marks, in batches for the tokenizer."""

        def iter_records() -> Iterator[RecordBatch]:
            # No sentence continues from the previous chunk.
            yield "\n"
            offset = 0
            for batch in read_spool(self.spool_path):
                if isinstance(batch, str):
                    lines = batch.split("\n")
                    flags = is_kept[offset : (offset := offset + len(lines))]
                    yield (
                        batch if flags.all() else "\n".join(compress(lines, flags.tolist()))
                    ) + "\n"
                else:
                    yield batch.filter(is_kept[offset : (offset := offset + len(batch))])

        return batch_records(iter_records())


def write_chunks(
    batches: Iterable[RecordBatch],
    max_bytes: int | None,
    staging: StagingDirectory,
    hash_directory: StagingDirectory,
) -> list[LineChunk]:
    """Spool `batches` to `staging`, in chunks that end when they reach `max_bytes`."""
    line_batches = filter(lambda item: item[1], _iter_line_batches(batches))
    return [
        _write_chunk(
            chain([first], line_batches), max_bytes or sys.maxsize, staging, hash_directory
        )
        for first in line_batches
    ]


def _write_chunk(
    line_batches: Iterator[tuple[RecordBatch, list[bytes]]],
    max_bytes: int,
    staging: StagingDirectory,
    hash_directory: StagingDirectory,
) -> LineChunk:
    """Consume `line_batches` until they are exhausted or the chunk is full."""
    hash_arrays: list[Hashes] = []
    byte_count = 0

    def iter_batches() -> Iterator[RecordBatch]:
        nonlocal byte_count
        for batch, lines in line_batches:
            hash_arrays.append(_hash_lines(lines))
            byte_count += sum(map(len, lines)) + len(lines)
            yield batch
            if byte_count >= max_bytes or sum(map(len, hash_arrays)) >= MAX_CHUNK_LINES:
                return

    (spool_path,) = write_spool(iter_batches(), sys.maxsize, staging)
    hashes, path = np.concatenate(hash_arrays), hash_directory.create_unique_path(HASH_FILE_LABEL)
    with open_parquet_writer(
        path, _HASH_SCHEMA, use_dictionary=False, write_statistics=False
    ) as writer:
        writer.write_table(pa.table(list(hashes.T), schema=_HASH_SCHEMA))
    digest = hashlib.sha256(hashes.data).hexdigest()[:32]
    return LineChunk(spool_path, byte_count, HashFile(path, len(hashes), digest))


def _iter_line_batches(batches: Iterable[RecordBatch]) -> Iterator[tuple[RecordBatch, list[bytes]]]:
    """Yield each batch as complete lines without a final line break, and the bytes of each line."""
    # The start of a line that continues in the next batch. Every reader ends its last line.
    pending: list[str] = []
    for batch in batches:
        if not isinstance(batch, str):
            yield batch, _encode_sequences(batch)
            continue
        if stop := batch.rfind("\n") + 1:
            text, pending = "".join([*pending, batch[:stop]]), []
            lines = list(filter(None, map(bytes.strip, text.encode().splitlines())))
            yield b"\n".join(lines).decode(), lines
        pending.append(batch[stop:])


def _encode_sequences(sequences: pa.ListArray) -> list[bytes]:
    """Return each sequence as one string, without its null and empty items."""
    items = sequences.flatten().cast(pa.binary())
    is_token = pc.binary_length(items).fill_null(0).to_numpy() > 0
    stops = np.cumsum(pc.list_value_length(sequences).to_numpy())
    offsets = np.append(0, np.cumsum(is_token))[np.append(0, stops)]
    tokens = pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), items.filter(is_token))
    return [line + _ITEM_SEPARATOR for line in pc.binary_join(tokens, _ITEM_SEPARATOR).to_pylist()]


def _hash_lines(lines: list[bytes]) -> Hashes:
    hashes, sha256 = np.empty((len(lines), 2), np.uint64), hashlib.sha256
    for start in range(0, len(lines), _LINES_PER_SLICE):
        rows = slice(start, start + _LINES_PER_SLICE)
        digests = b"".join([sha256(line).digest() for line in lines[rows]])
        hashes[rows] = np.frombuffer(digests, "<u8").reshape(-1, 4)[:, :2]
    return hashes
