"""The product of a large matrix and one vector, whose speed is bound by memory reads.

BLAS reads a row-major matrix as one sequential stream per thread, which keeps too few reads in
flight to use a core's memory bandwidth. Reading several distant row ranges in turn gives the
hardware prefetcher one stream for each.
"""

import os
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache

import numpy as np
import pyarrow as pa

from skipstream.arrays import ceil_div
from skipstream.reader.top_k import Floats

# A smaller matrix stays in the CPU cache, where one BLAS call is as fast.
_MIN_INTERLEAVED_BYTES = 24 << 20
# Each BLAS call gets one row of every stream. Short rows need more streams to amortize the call,
# and with the shortest its overhead exceeds the gain.
_STREAM_COUNT, _SHORT_ROW_STREAM_COUNT = 8, 16
_MAX_SHORT_ROW_DIM = 96
_MIN_INTERLEAVED_DIM = 48
_BYTES_PER_BLOCK = 4 << 20
# NumPy releases the GIL only in a call with more than 500 elements of output.
_MIN_ROWS_PER_BLOCK = 1024
_MAX_THREAD_COUNT = 16


def compute_dot_products(matrix: Floats, vector: Floats) -> Floats:
    """Return `matrix @ vector` for a C-contiguous `matrix`, on at most `pa.cpu_count()` threads."""
    row_count, dim = matrix.shape
    if matrix.nbytes < _MIN_INTERLEAVED_BYTES or dim < _MIN_INTERLEAVED_DIM:
        return np.asarray(matrix.dot(vector))
    products = np.empty(row_count, np.float32)
    rows_per_block = max(_BYTES_PER_BLOCK // matrix[0].nbytes, _MIN_ROWS_PER_BLOCK)
    thread_count = min(pa.cpu_count(), _MAX_THREAD_COUNT, ceil_div(row_count, rows_per_block))
    # Every thread gets the same number of blocks, unless another process delays it.
    block_count = thread_count * ceil_div(row_count, rows_per_block * thread_count)
    stream_count = _SHORT_ROW_STREAM_COUNT if dim <= _MAX_SHORT_ROW_DIM else _STREAM_COUNT
    # An odd stream length keeps the streams in different cache sets.
    block_size = stream_count * (ceil_div(row_count, block_count * stream_count) | 1)
    pending_starts = deque(range(0, row_count, block_size))

    def multiply_pending_blocks() -> None:
        while True:
            try:
                start = pending_starts.popleft()
            except IndexError:
                return
            rows = slice(start, start + block_size)
            _multiply_interleaved(matrix[rows], vector, products[rows], stream_count)

    futures = []
    # After the main thread has returned, an executor accepts no tasks.
    with suppress(RuntimeError):
        for _ in range(thread_count - 1):
            futures.append(_get_executor(os.getpid()).submit(multiply_pending_blocks))
    multiply_pending_blocks()
    for future in futures:
        if not future.cancel():
            future.result()
    return products


@cache
def _get_executor(process_id: int) -> ThreadPoolExecutor:
    """Return the executor of this process. A forked child does not inherit its parent's threads."""
    return ThreadPoolExecutor(_MAX_THREAD_COUNT - 1, "skipstream-search")


def _multiply_interleaved(
    block: Floats, vector: Floats, products: Floats, stream_count: int
) -> None:
    """Write `block @ vector` to `products`, with one row of every stream in each BLAS call."""
    stream_length, tail_length = divmod(len(block), stream_count)
    stop = len(block) - tail_length
    streams = block[:stop].reshape(stream_count, stream_length, len(vector))
    outputs = products[:stop].reshape(stream_count, stream_length)
    np.matmul(streams.transpose(1, 0, 2), vector, out=outputs.T)
    if tail_length:
        np.matmul(block[stop:], vector, out=products[stop:])
