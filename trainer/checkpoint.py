"""Checkpoints: the embedding table in part files, and an index file that commits them.

Each part is a range of complete rows, so any backend and any device count can resume from it.
No random state is saved, because randomness is a function of the seed and the position.
"""

import io
import zlib
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated

import numpy as np
from numpy.lib import format as npy_format
from pydantic import AfterValidator, Field, FiniteFloat

from skipstream.errors import DamagedError
from skipstream.storage.metadata import RelativePath, StoredRecord, read_record, write_record
from skipstream.storage.path import StoragePath
from skipstream.trainer.backend import Backend
from skipstream.trainer.layout import Layout, Rows, check_finite
from skipstream.trainer.parallel import run_in_order
from skipstream.trainer.schedule import Position

INDEX_FILE = "checkpoint.json"
_STEP_DIRECTORY_PREFIX = "step-"

type _Fraction = Annotated[float, Field(ge=0, le=1)]


def _validate_position(position: Position) -> Position:
    if min(position) < 0:
        raise ValueError("must not be negative")
    return position


@dataclass
class Progress:
    """The training loop's state. The field names are keys in the index file."""

    tiles_per_step: Annotated[int, Field(gt=0, le=16384)]
    position: Annotated[Position, AfterValidator(_validate_position)] = field(
        default_factory=Position
    )
    steps: Annotated[int, Field(ge=0)] = 0  # the number of completed steps
    done: _Fraction = 0.0  # the fraction of all pairs that is trained
    # (fraction complete, loss per pair)
    loss_curve: list[tuple[_Fraction, FiniteFloat]] = field(default_factory=list)


@dataclass(frozen=True)
class CheckpointPart:
    name: RelativePath  # relative to the checkpoint directory
    crc32: int


class CheckpointIndex(StoredRecord):
    fingerprint: str
    progress: Progress
    parts: list[CheckpointPart]  # in row order


@dataclass(frozen=True)
class CheckpointStore:
    """Reads and writes the files in `directory`. Any thread may call the methods."""

    directory: StoragePath
    fingerprint: str
    layout: Layout

    @property
    def _index_path(self) -> StoragePath:
        return self.directory / INDEX_FILE

    def write_part(self, step_count: int, part_index: int, rows: Rows) -> int:
        """Write `rows` durably in the NumPy format, and return the CRC-32 of the file."""
        rows = np.ascontiguousarray(check_finite(rows))
        header = io.BytesIO()  # np.save would copy the rows while holding the GIL
        npy_format.write_array_header_1_0(header, npy_format.header_data_from_array_1_0(rows))
        path = self.directory / _format_part_name(step_count, part_index)
        with path.create(durable=True) as stream:
            stream.write(header.getbuffer())
            stream.write(rows.data)
        return zlib.crc32(rows.data, zlib.crc32(header.getbuffer()))

    def commit_checkpoint(self, progress: Progress, checksums: list[int]) -> None:
        """Write the index for the parts with `checksums`, then delete all other checkpoints."""
        parts = [
            CheckpointPart(_format_part_name(progress.steps, part_index), checksum)
            for part_index, checksum in enumerate(checksums)
        ]
        index = CheckpointIndex(fingerprint=self.fingerprint, progress=progress, parts=parts)
        write_record(self._index_path, index)
        step_directory = f"{_STEP_DIRECTORY_PREFIX}{progress.steps}"
        for name in self.directory.list_entries():
            if name.startswith(_STEP_DIRECTORY_PREFIX) and name != step_directory:
                (self.directory / name).delete_directory()

    def read_index(self) -> CheckpointIndex | None:
        """Return the index of the latest checkpoint, or None if there is no checkpoint."""
        if not self._index_path.is_file():
            return None
        index = read_record(self._index_path, CheckpointIndex)
        if index.fingerprint != self.fingerprint:
            raise self._build_corruption_error(self._index_path, "it has another fingerprint")
        return index

    def restore_table(self, index: CheckpointIndex, backend: Backend, thread_count: int) -> None:
        """Verify the parts that `index` lists and write their rows to `backend`."""
        restored_row_count, expected_row_count = 0, self.layout.row_count
        tasks = (partial(self._read_part, part) for part in index.parts)
        for rows in run_in_order(tasks, thread_count):
            first_row, restored_row_count = restored_row_count, restored_row_count + len(rows)
            if restored_row_count > expected_row_count:
                break
            backend.write_rows(first_row, rows)
        if restored_row_count != expected_row_count:
            reason = f"its parts do not have {expected_row_count:,} rows in total"
            raise self._build_corruption_error(self._index_path, reason)

    def _read_part(self, part: CheckpointPart) -> Rows:
        path = self.directory / part.name
        if not path.is_file():
            raise self._build_corruption_error(path, "the file is missing")
        with path.open() as file:
            content = memoryview(file.read_buffer())
        if zlib.crc32(content) != part.crc32:
            raise self._build_corruption_error(path, "its checksum differs from the index")
        try:
            return _parse_rows(content, self.layout.dim)
        except ValueError as error:
            raise self._build_corruption_error(path, str(error)) from None

    def _build_corruption_error(self, path: StoragePath, reason: str) -> DamagedError:
        return DamagedError(
            f"{path} is corrupt ({reason}); restore it, or delete {self.directory} "
            "to train from the start"
        )


def _format_part_name(step_count: int, part_index: int) -> str:
    return f"{_STEP_DIRECTORY_PREFIX}{step_count}/part-{part_index:05d}.npy"


def _parse_rows(content: memoryview, dim: int) -> Rows:
    """Return a view of the rows in the NumPy file `content`, or raise ValueError.

    np.load would copy the rows, and would allocate whatever shape the header states.
    """
    header = io.BytesIO(content[:4096])
    try:
        npy_format.read_magic(header)
        shape, is_fortran_order, dtype = npy_format.read_array_header_1_0(header)
    except Exception:  # NumPy parses the header as Python source, which fails in many ways
        raise ValueError("it has no valid NumPy header") from None
    if dtype != np.float32 or shape[1:] != (dim,) or shape[0] <= 0 or is_fortran_order:
        raise ValueError(f"expected rows of {dim} float32 values, found {dtype} of shape {shape}")
    rows = np.frombuffer(content[header.tell() :], np.float32).reshape(shape)
    if not np.isfinite(rows).all():
        raise ValueError("it contains NaN or infinite values")
    return rows
