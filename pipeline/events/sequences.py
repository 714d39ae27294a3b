"""Divides sorted events into training sequences and held-out targets."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from skipstream.pipeline.events.times import FRACTION_SCALE
from skipstream.tables import schemas
from skipstream.text.tokens import Tokens

MAX_HISTORY_LENGTH = 10_000
# A group has targets only if it has this multiple of events.holdout in events.
MIN_LENGTH_FACTOR = 4


@dataclass(frozen=True)
class SequenceChunk:
    tokens: Tokens
    # Rows of holdout/.
    holdout: pa.Table
    # The lengths of the groups that end in this chunk.
    group_lengths: NDArray[np.int64]


def build_sequences(
    chunks: Iterable[pa.RecordBatch],
    session_gap: float | None,
    holdout_count: int,
    is_validation: bool,
) -> Iterator[SequenceChunk]:
    """Convert sorted `chunks`, across which a group may continue.

    `session_gap` is in the unit of the times. With `is_validation`, the events that would be the
    targets are discarded, and the targets are the `holdout_count` events before them.
    """
    removed_count = 2 * holdout_count if is_validation else holdout_count
    # This many of a group's last events determine its row of holdout/.
    tail_length = max(MAX_HISTORY_LENGTH + removed_count, MIN_LENGTH_FACTOR * holdout_count)
    tail: list[pa.RecordBatch] = []
    # The events that precede `tail` in its group.
    converted_count = 0
    for chunk, next_chunk in pairwise(chain(chunks, [None])):
        events = pa.concat_batches([*tail, chunk])
        groups = events["group"].to_numpy()
        stops = np.append(np.flatnonzero(groups[1:] != groups[:-1]) + 1, len(events))
        starts = np.append(0, stops[:-1])
        group_lengths = stops - starts
        group_lengths[0] += converted_count
        tail_start, converted_count = len(events), 0
        if next_chunk is not None:
            # The last group may continue, so its last events are converted with the next chunk.
            tail_start = max(int(starts[-1]), len(events) - tail_length)
            converted_count = int(group_lengths[-1]) - (len(events) - tail_start)
            starts, stops, group_lengths = starts[:-1], stops[:-1], group_lengths[:-1]
        tail = [events[tail_start:]]

        has_targets = (group_lengths >= MIN_LENGTH_FACTOR * holdout_count) & (holdout_count > 0)
        training_stops = stops - removed_count * has_targets
        target_starts = training_stops[has_targets]
        removed_rows = (target_starts[:, None] + np.arange(removed_count)).ravel()
        is_training = np.arange(len(events)) < tail_start
        is_training[removed_rows] = False
        ends_sequence = _find_pauses(events, session_gap)
        ends_sequence[training_stops - 1] = True

        items = events["item"]
        sequence_stops = np.flatnonzero(ends_sequence[is_training]) + 1
        history_starts = np.maximum(starts[has_targets], target_starts - MAX_HISTORY_LENGTH)
        holdout_columns = [
            _take_ranges(items, history_starts, target_starts),
            _take_ranges(items, target_starts, target_starts + holdout_count),
        ]
        yield SequenceChunk(
            Tokens.from_sentences(items.filter(is_training), np.diff(sequence_stops, prepend=0)),
            pa.table(holdout_columns, schema=schemas.HOLDOUT),
            group_lengths,
        )


def _find_pauses(events: pa.RecordBatch, session_gap: float | None) -> NDArray[np.bool_]:
    """Return whether each event is followed by a pause longer than `session_gap`."""
    is_before_pause = np.zeros(len(events), bool)
    if session_gap is not None:
        # Within a group, times ascend, so the unsigned difference cannot overflow.
        whole_pauses = np.diff(events["time"].to_numpy().view(np.uint64))
        pauses = whole_pauses + np.diff(events["fraction"].to_numpy()) / FRACTION_SCALE
        is_before_pause[:-1] = pauses > session_gap
    return is_before_pause


def _take_ranges(
    values: pa.Array, starts: NDArray[np.integer], stops: NDArray[np.integer]
) -> pa.ListArray:
    """Return the list `values[start:stop]` for each start and stop."""
    offsets = np.append(0, np.cumsum(stops - starts))
    rows = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], stops - starts)
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), values.take(rows))
