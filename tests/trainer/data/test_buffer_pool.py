import weakref

import numpy as np

from skipstream.trainer.data.buffer_pool import BufferPool


def test_block_is_reused_only_after_its_last_view_is_released():
    pool = BufferPool()
    array = pool.allocate(1024)
    address, view = array.ctypes.data, memoryview(array.view(np.uint32).reshape(4, -1)[1:][1])
    assert address % 64 == 0
    del array
    other_array = pool.allocate(1024)
    assert other_array.ctypes.data != address
    del view
    assert pool.allocate(1000).ctypes.data == address


def test_block_that_is_too_small_is_replaced():
    pool = BufferPool()
    assert [len(pool.allocate(size)) for size in (100, 5000, 10)] == [100, 5000, 10]


def test_free_unused_blocks_keeps_blocks_in_use():
    blocks = []

    def allocate_block(byte_count):
        blocks.append(weakref.ref(block := np.empty(byte_count, np.uint8)))
        return block

    pool = BufferPool(allocate_block)
    arrays = [pool.allocate(100), pool.allocate(100)]
    del arrays[0]
    pool.free_unused_blocks()
    assert [block() is None for block in blocks] == [True, False]
