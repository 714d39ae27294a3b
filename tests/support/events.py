"""Helpers that write event logs and convert them in the test process."""

import json
from itertools import groupby
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from skipstream.pipeline.events.source_settings import build_source_settings
from skipstream.pipeline.events.stage import tokenize_event_files
from skipstream.pipeline.sources.listing import list_inputs
from tests.support.pipeline import StageHarness, open_staged_table, read_sentences

COLUMNS = ("user", "item", "timestamp")


def write_log(path, rows):
    """Write (group, item, time) rows in the format that the extension of `path` implies."""
    path = Path(path)
    records = [dict(zip(COLUMNS, row, strict=True)) for row in rows]
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(records), path)
    elif path.suffix == ".jsonl":
        path.write_text("".join(f"{json.dumps(record)}\n" for record in records))
    elif path.suffix == ".json":
        path.write_text(json.dumps(records, indent=1))
    else:
        delimiter = "," if path.suffix == ".csv" else "\t"
        lines = [["" if field is None else str(field) for field in row] for row in [COLUMNS, *rows]]
        path.write_text("".join(f"{delimiter.join(line)}\n" for line in lines))
    return path


def convert_log(*paths, **settings):
    """Return the tables of the log in `paths`, by name. In setting names, `__` is a dot."""
    harness = StageHarness(Path(paths[0]).parent, input__format="events", **settings)
    inputs = list_inputs(paths, build_source_settings(harness.settings), harness.output)
    outputs = tokenize_event_files(harness.spark, inputs, harness.settings, harness.staging)
    return {name: open_staged_table(output) for name, output in outputs.items()}


def read_sequences(*paths, **settings):
    return sorted(read_sentences(convert_log(*paths, **settings)["tokens"]))


def split_log(
    rows, session_gap=None, holdout_count=0, max_history_length=10_000, is_validation=False
):
    """The reference: return the sorted sequences and (history, targets) of a log without ties."""
    sequences, holdout = [], []
    ordered_rows = sorted(rows, key=lambda row: (row[0], row[2]))
    for _, group_rows in groupby(ordered_rows, lambda row: row[0]):
        events = [(str(item), time) for _, item, time in group_rows]
        if holdout_count and len(events) >= 4 * holdout_count:
            if is_validation:
                events = events[:-holdout_count]
            items = [item for item, _ in events]
            holdout.append((items[:-holdout_count][-max_history_length:], items[-holdout_count:]))
            events = events[:-holdout_count]
        for index, (item, time) in enumerate(events):
            if not index or (session_gap is not None and time - events[index - 1][1] > session_gap):
                sequences.append([])
            sequences[-1].append(item)
    return sorted(sequences), sorted(holdout)
