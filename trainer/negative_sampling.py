"""Samples negatives in proportion to count^exponent, by Walker's alias method.

Sampling is counter-based, so every backend gets the same negatives from the same key.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from skipstream.arrays import ceil_div
from skipstream.trainer.jit import compile_entry_point

_UINT32_MASK = np.uint32(0xFFFFFFFF)  # Numba widens products to 64 bits; NumPy and JAX do not


def count_shared_negatives(negatives_per_pair: int) -> int:
    """Return the number of negatives that all pairs of a tile share. Too few reduce accuracy."""
    return 4 * min(3 + 2 * ceil_div(negatives_per_pair, 5), 24)


def build_alias_table(counts: NDArray[np.int64], exponent: float) -> NDArray[np.uint32]:
    """Return rows of (threshold, alias) for the distribution `counts ** exponent`.

    The row count is a power of two, so that masking a hash selects a row uniformly. A word with
    a count of 0 is never sampled, even if `exponent` is not positive.
    """
    weights = np.zeros(1 << (len(counts) - 1).bit_length())
    weights[: len(counts)] = np.maximum(counts, 1).astype(np.float64) ** exponent * (counts > 0)
    weights *= len(weights) / weights.sum()
    table = np.zeros((len(weights), 2), np.uint32)
    _fill_alias_table(weights, np.flatnonzero(weights < 1), np.flatnonzero(weights >= 1), table)
    return table


@compile_entry_point
def _fill_alias_table(weights: Any, small_rows: Any, large_rows: Any, table: Any) -> None:
    """Give each row with a weight below 1 a large row as its alias (Vose's algorithm).

    The large row supplies the deficit. If its weight then drops below 1, it is processed next.
    """
    for row in range(len(weights)):
        table[row, 1] = row if weights[row] > 0 else 0
    large_index = 0
    for row in small_rows:
        while large_index < len(large_rows):
            table[row, 0], table[row, 1] = weights[row] * 2.0**32, large_rows[large_index]
            weights[large_rows[large_index]] -= 1 - weights[row]
            if weights[large_rows[large_index]] >= 1:
                break
            row = large_rows[large_index]
            large_index += 1


@register_jitable
def _hash_uint32(value: Any) -> Any:
    """Apply MurmurHash3's 32-bit finalizer to `value`."""
    value &= _UINT32_MASK
    value = (value ^ value >> np.uint32(16)) * np.uint32(0x85EBCA6B) & _UINT32_MASK
    value = (value ^ value >> np.uint32(13)) * np.uint32(0xC2B2AE35) & _UINT32_MASK
    return value ^ value >> np.uint32(16)


@register_jitable
def sample_negative(alias_table: Any, random_key: Any, sample_index: Any) -> Any:
    """Return the word id of negative `sample_index` in the step with `random_key` (two uint32).

    It uses only uint32 arithmetic, so the same code runs in Numba, NumPy and JAX.
    """
    counter = sample_index * np.uint32(0x9E3779B9)
    row = _hash_uint32(random_key[0] + counter) & np.uint32(len(alias_table) - 1)
    is_accepted = _hash_uint32(random_key[1] + counter) < alias_table[row, 0]
    # Branch-free form of `row if is_accepted else alias`.
    return alias_table[row, 1] ^ (alias_table[row, 1] ^ row) * is_accepted
