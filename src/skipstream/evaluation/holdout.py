"""Streaming reads of held-out events: one row per group, with its `history` and `targets`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from skipstream.errors import InputError
from skipstream.storage.parquet import open_parquet_reader
from skipstream.storage.path import AnyPath, StoragePath
from skipstream.tables.model import Model
from skipstream.tables.prepared_sources import find_input_table
from skipstream.tables.table import Table

HOLDOUT_TABLE = "holdout"
_COLUMNS = ["history", "targets"]
_GROUPS_PER_BATCH = 512
_READ_BUFFER_BYTES = 1 << 20


class GroupBatch(NamedTuple):
    """Consecutive groups. Group i is `codes[offsets[i]:offsets[i + 1]]`: history, then targets."""

    # The distinct items, which `codes` index.
    items: list[str]
    codes: NDArray[np.int64]
    offsets: NDArray[np.int64]
    # Both are parallel to `codes`. A repeat is an item that occurs earlier in its group.
    is_target: NDArray[np.bool_]
    is_repeat: NDArray[np.bool_]


@dataclass(frozen=True)
class Holdout:
    name: str
    paths: list[StoragePath]

    @classmethod
    def open(cls, source: AnyPath | Table) -> Holdout:
        """Open a table, or any directory of Parquet files that have its columns."""
        if isinstance(source, Table):
            source.verify_integrity()
            return cls(HOLDOUT_TABLE, source.paths)
        directory = StoragePath.parse(source)
        if table := Table.find(directory.parent, directory.name):
            table.verify_integrity()
            return cls(directory.name, table.paths)
        if directory.is_file():
            return cls(directory.name, [directory])
        names = sorted(directory.list_file_sizes(recursive=False))
        paths = [
            directory / name for name in names if name.endswith(".parquet") and name[0] not in "._"
        ]
        if not paths:
            raise InputError(
                f"{directory} contains no Parquet file; pass the holdout/ directory of a run with "
                "input.format=events and events.holdout >= 1"
            )
        return cls(directory.name, paths)

    def iter_batches(self) -> Iterator[GroupBatch]:
        for path in self.paths:
            options = {"buffer_size": _READ_BUFFER_BYTES, "pre_buffer": False}
            with open_parquet_reader(path, **options) as reader:
                _check_schema(path, reader.schema_arrow)
                for batch in reader.iter_batches(_GROUPS_PER_BATCH, columns=_COLUMNS):
                    yield _encode_batch(path, batch)


def open_model_holdout(model: Model) -> Table:
    """Return the `holdout/` of `model`, unless the model may have been trained on it."""
    if location := find_input_table(model.output, model.embeddings.manifest, HOLDOUT_TABLE):
        return location[1]
    table = Table.find(model.output, HOLDOUT_TABLE)
    if table is None and model.settings.get("events.holdout"):
        raise InputError(
            f"the {HOLDOUT_TABLE}/ of the model in {model.output} was moved, deleted or rebuilt; "
            "pass its new path to --holdout, or repeat the command that trained the model"
        )
    if table is None:
        raise InputError(
            f"{model.output} has no {HOLDOUT_TABLE}/; run with input.format=events and "
            "events.holdout >= 1, or pass --holdout DIR"
        )
    # `holdout/` has the fingerprint of the `tokens/` that was written with it.
    if table.manifest.fingerprint != model.embeddings.manifest.inputs.get("tokens"):
        raise InputError(
            f"{model.output / HOLDOUT_TABLE} is of another log or other settings than the model, "
            "which may have been trained on its events; `skipstream run` retrains the model"
        )
    return table


def _is_item_list(column_type: pa.DataType) -> bool:
    return isinstance(column_type, pa.ListType | pa.LargeListType) and not (
        pa.types.is_floating(column_type.value_type) or pa.types.is_nested(column_type.value_type)
    )


def _check_schema(path: StoragePath, schema: pa.Schema) -> None:
    for name in _COLUMNS:
        if name not in schema.names or not _is_item_list(schema.field(name).type):
            raise InputError(
                f"{path} has no column {name} that is a list of strings or integers; pass the "
                "holdout/ directory of a run, or Parquet files with the columns history and targets"
            )


def _encode_batch(path: StoragePath, batch: pa.RecordBatch) -> GroupBatch:
    columns = [batch[name] for name in _COLUMNS]
    values = pa.concat_arrays([column.flatten().cast(pa.large_string()) for column in columns])
    if values.null_count:
        raise InputError(f"{path} has a null item in history or targets; remove the null items")
    encoded = values.dictionary_encode()
    history_lengths, target_lengths = (
        pc.list_value_length(column).fill_null(0).to_numpy() for column in columns
    )
    groups = np.tile(np.arange(len(batch)), 2).repeat(np.append(history_lengths, target_lengths))
    order = groups.argsort(kind="stable")
    codes = encoded.indices.to_numpy().astype(np.int64)[order]
    _, first_indices = np.unique(groups[order] * len(values) + codes, return_index=True)
    is_repeat = np.ones(len(codes), np.bool_)
    is_repeat[first_indices] = False
    offsets = np.append(0, np.cumsum(history_lengths + target_lengths))
    is_target = order >= history_lengths.sum()
    return GroupBatch(encoded.dictionary.to_pylist(), codes, offsets, is_target, is_repeat)
