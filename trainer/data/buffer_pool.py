"""Reuse of large allocations, which avoids a page fault for every page of every buffer."""

import weakref
from collections import deque
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

# Returns an uninitialized, writable, contiguous array of the specified number of bytes.
type Allocator = Callable[[int], NDArray[np.uint8]]

_CACHE_LINE_BYTES = 64


def allocate_bytes(byte_count: int) -> NDArray[np.uint8]:
    """Return uninitialized memory that starts on a cache line."""
    memory = np.empty(byte_count + _CACHE_LINE_BYTES, np.uint8)
    offset = -memory.ctypes.data % _CACHE_LINE_BYTES
    return memory[offset : offset + byte_count]


class BufferPool:
    """A thread-safe allocator that reuses a block once no view of it is alive, in any thread."""

    def __init__(self, allocate_block: Allocator = allocate_bytes) -> None:
        self._allocate_block = allocate_block
        self._free_blocks: deque[NDArray[np.uint8]] = deque()

    def allocate(self, byte_count: int) -> NDArray[np.uint8]:
        try:
            block = self._free_blocks.pop()
        except IndexError:
            block = None
        if block is None or len(block) < byte_count:
            # A block that is too small is freed. The margin makes that rare.
            block = self._allocate_block(byte_count + byte_count // 8)
        # A view of `block` would refer to the memory's owner. Views of an array that wraps a
        # memoryview refer to that array, so it lives exactly as long as the last of them.
        array = np.frombuffer(memoryview(block), np.uint8, byte_count)
        weakref.finalize(array, self._free_blocks.append, block).atexit = False
        return array

    def free_unused_blocks(self) -> None:
        self._free_blocks.clear()
