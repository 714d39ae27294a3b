"""The NumPy search of the neighbors export.

If the queries are also the candidates, one tile of scores serves both its rows and its columns,
which halves the products.
"""

from collections.abc import Callable, Iterator

from skipstream.reader.top_k import (
    TILE_SIZE,
    Candidates,
    Floats,
    TopK,
    TopKAccumulator,
    map_in_threads,
)

# (queries, candidates, k) -> each query's k <= len(candidates) highest dot products, in blocks.
# They are in descending order, and ties go to the lower index. All values must be finite.
type SearchFunction = Callable[[Floats, Floats, int], Iterator[TopK]]

# The symmetric search keeps 8 bytes per result until it ends, and at most as many again pending.
_MAX_SYMMETRIC_RESULT_COUNT = 1 << 25


def search_on_cpu(queries: Floats, candidates: Floats, k: int) -> Iterator[TopK]:
    """A `SearchFunction` that runs on at most `pa.cpu_count()` threads."""
    blocks = [queries[start : start + TILE_SIZE] for start in range(0, len(queries), TILE_SIZE)]
    if queries is candidates and len(queries) * k <= _MAX_SYMMETRIC_RESULT_COUNT:
        return _search_symmetric(Candidates(candidates), blocks, k)
    return map_in_threads(lambda block: Candidates(candidates).search_block(block, k), blocks)


def _search_symmetric(candidates: Candidates, blocks: list[Floats], k: int) -> Iterator[TopK]:
    def add_diagonal_tile(index: int) -> TopKAccumulator:
        accumulator = TopKAccumulator(len(blocks[index]), k)
        accumulator.add_tile(blocks[index] @ blocks[index].T, index * TILE_SIZE)
        return accumulator

    def add_upper_tiles(index: int) -> TopKAccumulator:
        """Add each tile to the right of the diagonal to the accumulators of both its blocks."""
        first_row = index * TILE_SIZE
        for start, scores in candidates.iter_tiles(blocks[index], first_row=first_row + TILE_SIZE):
            accumulators[index].add_tile(scores, start)
            accumulators[start // TILE_SIZE].add_tile(scores, first_row, query_axis=1)
        return accumulators[index]

    accumulators = list(map_in_threads(add_diagonal_tile, range(len(blocks))))
    # A block is complete when it and all earlier blocks have been processed.
    for accumulator in map_in_threads(add_upper_tiles, range(len(blocks))):
        yield accumulator.get_results()
