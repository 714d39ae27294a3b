"""One writer per export format. Each streams the table in batches, so memory use is constant."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from skipstream.arrays import to_numpy_view
from skipstream.errors import InputError
from skipstream.exports.atomic_write import TemporaryFile
from skipstream.linalg import find_nonzero_rows, normalize_rows
from skipstream.storage.parquet import open_parquet_writer
from skipstream.tables.model import Model, get_vector_matrix, iter_vector_batches
from skipstream.tables.table import Table
from skipstream.word2vec_format import encode_rows, escape_word, format_decimal_rows

# Spark's Word2VecModel stores all its vectors in one Java array.
_SPARK_MAX_VALUES = 2**31 - 1
# A character that starts a formula or a quoted field. A spreadsheet may also start a cell after a
# comma or a semicolon.
_CELL_PREFIX = re.compile(r'(?<![^,;])[-+=@"]')

# Words, their counts, and their vectors of shape (len(words), dim).
type Batch = tuple[list[str], NDArray[np.int64], NDArray[np.float32]]


@dataclass
class ExportSource:
    """The rows of a table of vectors that an export writes."""

    table: Table
    dim: int
    limit: int
    unit_length: bool
    omits_zero_vectors: bool
    # The expected number of rows, for headers. `iter_batches` sets it to the actual number.
    row_count: int
    omitted_row_count: int = 0
    # A mask of the rows that may be written. None selects all.
    is_selected: NDArray[np.bool_] | None = None

    def iter_batches(self) -> Iterator[Batch]:
        """Yield the columns of `iter_record_batches`."""
        for batch in self.iter_record_batches():
            yield batch["word"].to_pylist(), to_numpy_view(batch["count"]), get_vector_matrix(batch)

    def iter_record_batches(self) -> Iterator[pa.RecordBatch]:
        """Yield non-empty batches, with at most `limit` rows in total."""
        row_count = omitted_row_count = offset = 0
        for batch in iter_vector_batches(self.table, self.dim, ["id", "word", "count", "vector"]):
            if self.is_selected is not None:
                offset += len(batch)
                if not (batch := batch.filter(self.is_selected[offset - len(batch) : offset])):
                    continue
            is_trained = find_nonzero_rows(get_vector_matrix(batch))
            if self.omits_zero_vectors and not is_trained.all():
                indices = np.flatnonzero(is_trained)[: self.limit - row_count]
                is_last = row_count + len(indices) == self.limit < self.table.row_count
                omitted_row_count += int(indices[-1] + 1 if is_last else len(batch)) - len(indices)
                batch = batch.take(indices)
            if batch := batch.slice(0, self.limit - row_count):
                if self.unit_length:
                    column = _to_vector_column(normalize_rows(get_vector_matrix(batch)))
                    batch = batch.drop_columns("vector").append_column("vector", column)
                yield batch
            row_count += len(batch)
            if row_count == self.limit:
                break
        self.row_count, self.omitted_row_count = row_count, omitted_row_count


def require_trained_words(model: Model, word_count: int) -> None:
    if not word_count:
        raise InputError(f"{model.output} has no trained word; train on a larger corpus")


def _to_vector_column(vectors: NDArray[np.float32]) -> pa.FixedSizeListArray:
    return pa.FixedSizeListArray.from_arrays(pa.array(vectors.ravel()), vectors.shape[1])


def _escape_label(word: str) -> str:
    """Return `word` as one cell of text for TensorBoard, a CSV parser and a spreadsheet.

    TensorBoard does not parse quoted fields, so the characters are escaped instead.
    """
    return _CELL_PREFIX.sub(lambda match: f"\\u{ord(match[0]):04x}", escape_word(word))


def write_word2vec(source: ExportSource, file: TemporaryFile, binary: bool) -> None:
    with file.create() as stream:
        stream.write(f"{source.row_count} {source.dim}\n".encode())
        for words, _, vectors in source.iter_batches():
            stream.write(encode_rows(words, vectors, binary))


def write_npy(source: ExportSource, words_file: TemporaryFile, vectors_file: TemporaryFile) -> None:
    with (
        words_file.create() as words_stream,
        vectors_file.create() as vectors_stream,
    ):
        header = {"descr": "<f4", "fortran_order": False, "shape": (source.row_count, source.dim)}
        np.lib.format.write_array_header_1_0(vectors_stream, header)
        prefix = "["
        for words, _, vectors in source.iter_batches():
            json_items = json.dumps(words, ensure_ascii=False, separators=(",\n", ":"))[1:-1]
            words_stream.write(f"{prefix}\n{json_items}".encode())
            vectors_stream.write(vectors.astype("<f4", copy=False).tobytes())
            prefix = ","
        words_stream.write(b"\n]\n")


def write_projector(
    source: ExportSource, metadata_file: TemporaryFile, vectors_file: TemporaryFile
) -> None:
    with (
        metadata_file.create() as metadata_stream,
        vectors_file.create() as vectors_stream,
    ):
        metadata_stream.write(b"word\tcount\n")
        for words, counts, vectors in source.iter_batches():
            labels = zip(map(_escape_label, words), counts.tolist(), strict=True)
            metadata_stream.write("".join(f"{word}\t{count}\n" for word, count in labels).encode())
            rows = format_decimal_rows(vectors, "\t")
            vectors_stream.write("".join(f"{row}\n" for row in rows).encode())


def write_spark_ml(
    source: ExportSource, data_file: TemporaryFile, metadata_file: TemporaryFile
) -> None:
    if source.row_count * source.dim > _SPARK_MAX_VALUES:
        raise InputError(
            f"Spark's Word2VecModel stores at most {_SPARK_MAX_VALUES // source.dim:,} words of "
            f"dimension {source.dim}, but the export has {source.row_count:,}; "
            "use --limit, or skipstream.pipeline.ml.Word2VecModel"
        )
    schema = pa.schema({"word": pa.string(), "vector": pa.list_(pa.float32())})
    with open_parquet_writer(data_file.path, schema, durable=True) as writer:
        for words, _, vectors in source.iter_batches():
            column = _to_vector_column(vectors)
            writer.write_table(pa.table([words, column], schema=schema))
    metadata = {
        "class": "org.apache.spark.ml.feature.Word2VecModel",
        "timestamp": 0,
        "sparkVersion": "3.5.0",
        "uid": f"w2v_{source.table.manifest.fingerprint[:12]}",
        "paramMap": {"vectorSize": source.dim},
        "defaultParamMap": {},
    }
    with metadata_file.create() as stream:
        stream.write(json.dumps(metadata).encode() + b"\n")
