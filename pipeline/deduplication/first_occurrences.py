"""Finds the first occurrence of each line hash, and marks it in a bit mask per chunk.

A line's position is its index in the corpus. One shuffle finds the lowest position of each hash,
and a second returns those positions to the ranges of chunks that they are in. A map task emits each
hash once, so a line that occurs a billion times does not enlarge any partition.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from skipstream.pipeline.counting import group_rows_by_partition
from skipstream.pipeline.deduplication.lines import HashFile
from skipstream.pipeline.spark.tasks import group_by_size, run_shuffle
from skipstream.storage.parquet import open_parquet_reader, open_parquet_writer
from skipstream.storage.path import StoragePath
from skipstream.tables.staging import StagingDirectory

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

# Of shape (n, 3): the two halves of a hash, and a position.
type _Entries = NDArray[np.uint64]

# The lines per task. A corpus that fits in one task is processed by the driver.
TASK_LINES = 1 << 22
_MAX_FILES_PER_TASK = 256
# The limit on the rows in one record of a shuffle.
_BLOCK_ROWS = 1 << 16


@dataclass(frozen=True)
class LineMask:
    """The lines of one chunk that are kept."""

    # A Parquet file with one row of packed bits per chunk.
    path: StoragePath
    row_index: int
    line_count: int
    duplicate_count: int
    digest: str

    def read(self) -> NDArray[np.bool_]:
        if not self.duplicate_count:
            return np.ones(self.line_count, bool)
        with open_parquet_reader(self.path) as file:
            bits = file.read(use_threads=False)["bits"][self.row_index].as_py()
        return np.unpackbits(np.frombuffer(bits, np.uint8), count=self.line_count).view(bool)


@dataclass(frozen=True)
class _ChunkRange:
    index: int
    first_position: int
    hash_files: list[HashFile]

    def find_first_entries(self) -> _Entries:
        hashes = np.concatenate([file.read() for file in self.hash_files])
        positions = np.arange(len(hashes), dtype=np.uint64) + np.uint64(self.first_position)
        return select_first_entries(np.column_stack([hashes, positions]))

    def write_masks(
        self, kept_positions: Iterable[NDArray[np.uint64]], staging: StagingDirectory
    ) -> list[LineMask]:
        stops = np.cumsum([file.line_count for file in self.hash_files])
        is_kept = np.zeros(stops[-1], bool)
        for positions in kept_positions:
            is_kept[positions - np.uint64(self.first_position)] = True
        path, rows, masks = staging.create_unique_path("masks"), [], []
        for row_index, flags in enumerate(np.split(is_kept, stops[:-1])):
            rows.append(np.packbits(flags).tobytes())
            digest = hashlib.sha256(rows[-1]).hexdigest()[:32]
            masks.append(LineMask(path, row_index, len(flags), int(np.sum(~flags)), digest))
        table = pa.table({"bits": rows})
        with open_parquet_writer(path, table.schema, write_statistics=False) as writer:
            writer.write_table(table)
        return masks


def select_first_entries(entries: _Entries) -> _Entries:
    """Return one entry per distinct hash, with the lowest of its positions."""
    if not len(entries):
        return entries
    # Sorting by one half is several times faster, and suffices unless two hashes share that half.
    entries = entries.take(np.argsort(entries[:, 0]), axis=0)
    is_new_high, is_new_low = (entries[1:, half] != entries[:-1, half] for half in (0, 1))
    if np.any(is_new_low & ~is_new_high):
        entries = entries.take(np.lexsort((entries[:, 1], entries[:, 0])), axis=0)
        is_new_low = entries[1:, 1] != entries[:-1, 1]
    starts = np.flatnonzero(np.append(True, is_new_high | is_new_low))
    first_entries = entries.take(starts, axis=0)
    first_entries[:, 2] = np.minimum.reduceat(entries[:, 2], starts)
    return first_entries


def compute_line_masks(
    spark: SparkSession, hash_files: Sequence[HashFile], staging: StagingDirectory
) -> list[LineMask]:
    """Return the mask of each of `hash_files`, which are in corpus order."""
    ranges: list[_ChunkRange] = []
    position = 0
    min_size = TASK_LINES // _MAX_FILES_PER_TASK
    for files in group_by_size(hash_files, lambda file: max(file.line_count, min_size), TASK_LINES):
        ranges.append(_ChunkRange(len(ranges), position, files))
        position += sum(file.line_count for file in files)
    if len(ranges) <= 1:
        return (
            ranges[0].write_masks([ranges[0].find_first_entries()[:, 2]], staging) if ranges else []
        )
    job = _ShuffleJob(np.array([item.first_position for item in ranges], np.uint64), staging)
    paths = run_shuffle(spark, job.map_hashes, job.reduce_hashes, ranges, len(ranges), staging)
    # The ranges pass through the shuffle too, so that no closure holds all of them.
    items: list[StoragePath | list[_ChunkRange]] = [ranges, *paths]
    masks = run_shuffle(spark, job.map_positions, job.reduce_positions, items, len(ranges), staging)
    return list(chain.from_iterable(masks))


@dataclass(frozen=True)
class _ShuffleJob:
    """The tasks of both shuffles. Each has as many partitions as there are ranges."""

    first_positions: NDArray[np.uint64]
    staging: StagingDirectory

    def map_hashes(self, chunk_range: _ChunkRange) -> Iterator[tuple[int, _Entries]]:
        entries, partition_count = chunk_range.find_first_entries(), len(self.first_positions)
        partition_ids = entries[:, 1] % np.uint64(partition_count)
        for partition, rows in enumerate(group_rows_by_partition(partition_ids, partition_count)):
            # The first range sends even an empty block, so that no partition is without one.
            for start in range(0, len(rows) or int(not chunk_range.index), _BLOCK_ROWS):
                yield partition, entries.take(rows[start : start + _BLOCK_ROWS], axis=0)

    def reduce_hashes(self, blocks: Iterator[_Entries]) -> StoragePath:
        """Write the ascending positions of the first occurrences in one partition."""
        positions = np.sort(select_first_entries(np.concatenate(list(blocks)))[:, 2])
        path, table = (
            self.staging.create_unique_path("positions"),
            pa.table({"position": positions}),
        )
        with open_parquet_writer(path, table.schema, use_dictionary=False) as writer:
            writer.write_table(table)
        return path

    def map_positions(
        self, item: StoragePath | list[_ChunkRange]
    ) -> Iterator[tuple[int, _ChunkRange | NDArray[np.uint64]]]:
        if isinstance(item, list):
            yield from enumerate(item)
            return
        with open_parquet_reader(item) as file:
            positions = file.read(use_threads=False)["position"].to_numpy()
        parts = np.split(positions, np.searchsorted(positions, self.first_positions[1:]))
        for partition, part in enumerate(parts):
            for start in range(0, len(part), _BLOCK_ROWS):
                yield partition, part[start : start + _BLOCK_ROWS]

    def reduce_positions(
        self, values: Iterator[_ChunkRange | NDArray[np.uint64]]
    ) -> list[LineMask]:
        received = list(values)
        (chunk_range,) = (value for value in received if isinstance(value, _ChunkRange))
        positions = (value for value in received if isinstance(value, np.ndarray))
        return chunk_range.write_masks(positions, self.staging)
