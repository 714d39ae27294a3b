"""Reads pair shards and converts them to shuffled tiles, prefetching on a thread pool."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, Future
from functools import lru_cache
from itertools import accumulate, islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skipstream.arrays import ceil_div
from skipstream.tables.counters import PairCounters
from skipstream.tables.table import Table
from skipstream.trainer.data.buffer_pool import Allocator, BufferPool, allocate_bytes
from skipstream.trainer.data.shard_reader import ShardReader, build_mismatch_error
from skipstream.trainer.data.shuffle import (
    MAX_INTERLEAVED_SHARDS,
    TILE_ORDER_STREAM,
    RowGroup,
    ShuffleBuffer,
    create_generator,
)
from skipstream.trainer.data.tiles import MASKS, SLOTS, Tiles, allocate_tiles
from skipstream.trainer.jit import compile_entry_point
from skipstream.trainer.process_group import ProcessGroup

# Hosts exchange arrays of this fixed length, so that the all-gather is compiled only once.
_GATHER_CHUNK_LENGTH = 1 << 13


class ShuffledTiles(NamedTuple):
    """The tiles of one shuffle buffer, in training order."""

    buffer: ShuffleBuffer
    tile_count: int  # excludes the empty tiles that pad the last step
    tiles: Tiles  # [step, tile, 3, SLOTS]
    random_keys: NDArray[np.uint32]  # [step, 2]


# A buffer, and the tasks that read this process's row groups, by index into `row_groups`.
type _PendingDecoding = tuple[ShuffleBuffer, dict[int, Future[Tiles]]]
# A buffer that is being shuffled, and the `_scatter_tiles` task of each of its row groups.
type _PendingShuffle = tuple[ShuffledTiles, list[Future[int]]]


class TileLoader:
    """Keeps three shuffle buffers in memory: one being decoded, one shuffled and one trained.

    The calling thread only submits and awaits tasks; all work per tile runs on `executor`.
    """

    def __init__(
        self,
        pairs: Table,
        vocab_size: int,
        executor: Executor,
        process_group: ProcessGroup,
        allocate: Allocator = allocate_bytes,
    ) -> None:
        """`allocate` provides the memory of `ShuffledTiles.tiles`, and runs on the calling thread.

        That memory is reused for a later buffer once no view of the tiles is alive.
        """
        self._pairs, self._vocab_size = pairs, vocab_size
        self._executor, self._process_group = executor, process_group
        self._row_group_pool, self._shuffle_pool = BufferPool(), BufferPool(allocate)
        layout = PairCounters.from_dict(pairs.manifest.counters).layout
        self._open_shard = lru_cache(2 * MAX_INTERLEAVED_SHARDS)(
            lambda index: ShardReader(pairs.paths[index], pairs.manifest.files[index], layout)
        )

    def iter_shuffled_tiles(
        self, buffers: Iterable[ShuffleBuffer], seed: int, tiles_per_step: int
    ) -> Iterator[ShuffledTiles]:
        """Yield the tiles of each of `buffers`. Every process gets the same tiles."""

        def submit_shuffle(decoding: _PendingDecoding) -> Future[_PendingShuffle]:
            tiles_by_group = self._gather_tiles(*decoding)
            step_count = ceil_div(sum(map(len, tiles_by_group)), tiles_per_step)
            output = allocate_tiles(step_count * tiles_per_step, self._shuffle_pool.allocate)
            output = output.reshape(step_count, tiles_per_step, 3, SLOTS)
            return self._executor.submit(
                self._start_shuffle, decoding[0], tiles_by_group, seed, output
            )

        # Unlike a generator's loop variable, `map` keeps no reference that would delay reuse.
        decoding = map(self._submit_decoding, buffers)
        shuffling = map(submit_shuffle, _prefetch_one(decoding))
        yield from map(self._finish_shuffle, _prefetch_one(shuffling))

    def free_unused_memory(self) -> None:
        self._row_group_pool.free_unused_blocks()
        self._shuffle_pool.free_unused_blocks()

    def read_tiles(self, row_group: RowGroup) -> Tiles:
        reader = self._open_shard(row_group.shard_index)
        return reader.read_tiles(row_group, self._row_group_pool.allocate)

    def _submit_decoding(self, buffer: ShuffleBuffer) -> _PendingDecoding:
        return buffer, {
            index: self._executor.submit(self.read_tiles, row_group)
            for index, row_group in enumerate(buffer.row_groups)
            if self._process_group.owns_item(row_group.shard_index)
        }

    def _gather_tiles(
        self, buffer: ShuffleBuffer, futures: dict[int, Future[Tiles]]
    ) -> list[Tiles]:
        """Return the tiles of each row group in `buffer`, including those other processes read."""
        process_group = self._process_group
        local_tiles = [future.result() for future in futures.values()]
        if process_group.size == 1:
            return local_tiles
        local_counts = np.zeros(_GATHER_CHUNK_LENGTH, np.int32)
        local_counts[list(futures)] = [len(tiles) for tiles in local_tiles]
        # [rank, row group]: the tile count, or 0 if another process read the row group.
        counts = process_group.all_gather(local_counts)[:, : len(buffer.row_groups)]
        chunk_count = ceil_div(int(counts.sum(1).max()), _GATHER_CHUNK_LENGTH)
        chunks = np.zeros((chunk_count, _GATHER_CHUNK_LENGTH, 3, SLOTS), np.uint32)
        if local_tiles:
            np.concatenate(local_tiles, out=chunks.reshape(-1, 3, SLOTS)[: local_counts.sum()])
        all_tiles = np.concatenate([process_group.all_gather(chunk) for chunk in chunks], axis=1)
        ends, owner_ranks = counts.cumsum(1), counts.argmax(0)
        return [
            all_tiles[rank, ends[rank, index] - counts[rank, index] : ends[rank, index]]
            for index, rank in enumerate(owner_ranks)
        ]

    def _start_shuffle(
        self, buffer: ShuffleBuffer, tiles_by_group: list[Tiles], seed: int, output: Tiles
    ) -> _PendingShuffle:
        """Draw a permutation, and start copying the tiles to `output`, [step, tile, 3, SLOTS].

        Each row group is a separate task, because one thread is too slow to saturate a GPU.
        """
        generator = create_generator(seed, TILE_ORDER_STREAM, buffer.buffer_index)
        offsets = list(accumulate(map(len, tiles_by_group), initial=0))
        tile_count = offsets[-1]
        permutation = generator.permutation(tile_count)
        random_keys = generator.integers(1 << 32, size=(len(output), 2), dtype=np.uint32)
        flat_output = output.reshape(-1, 3 * SLOTS)
        flat_output[tile_count:] = 0
        futures = [
            self._executor.submit(
                _scatter_tiles, tiles.reshape(-1, 3 * SLOTS), permutation[offset:], flat_output
            )
            for tiles, offset in zip(tiles_by_group, offsets, strict=False)
        ]
        return ShuffledTiles(buffer, tile_count, output, random_keys), futures

    def _finish_shuffle(self, future: Future[_PendingShuffle]) -> ShuffledTiles:
        shuffled, max_id_futures = future.result()
        for row_group, max_id in zip(shuffled.buffer.row_groups, max_id_futures, strict=True):
            # Neither backend checks bounds when it indexes the table.
            if max_id.result() >= self._vocab_size:
                raise build_mismatch_error(self._pairs.paths[row_group.shard_index])
        return shuffled


def _prefetch_one[T](items: Iterable[T]) -> Iterator[T]:
    """Yield each of `items` only after the next one has been requested from the iterator."""
    iterator = iter(items)
    pending = deque(islice(iterator, 1))
    while pending:
        pending.extend(islice(iterator, 1))
        yield pending.popleft()


@compile_entry_point
def _scatter_tiles(tiles: Any, output_indices: Any, output: Any) -> int:
    """Copy the flattened `tiles` to `output[output_indices]`, and return their largest word id."""
    max_word_id = np.uint32(0)
    for index in range(len(tiles)):
        source, destination = tiles[index], output[output_indices[index]]
        for column in range(3 * SLOTS):
            destination[column] = source[column]
        for column in range(MASKS * SLOTS):  # the center and context ids precede the masks
            max_word_id = max(max_word_id, source[column])
    return int(max_word_id)
