"""Access to the tables of a `Word2VecModel`, from the driver and from executors."""

import heapq
import shutil
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

import pyarrow as pa
from pyspark import cloudpickle
from pyspark.sql import DataFrame, SparkSession

from skipstream.errors import InputError
from skipstream.pipeline.ml.documents import DocumentEmbedder
from skipstream.pipeline.spark.executor_environment import map_in_arrow
from skipstream.pipeline.spark.session import query_default_parallelism
from skipstream.pipeline.spark.shared_values import SharedValue
from skipstream.reader.arguments import Term
from skipstream.reader.embeddings import Embeddings, Neighbors
from skipstream.reader.nearest_neighbors import Floats
from skipstream.reader.preprocessing import TextPreprocessor, UnknownWordError
from skipstream.storage.parquet import open_parquet_reader
from skipstream.storage.path import AnyPath, StoragePath
from skipstream.tables.model import Model, get_vector_matrix, iter_vector_batches, read_model
from skipstream.tables.table import Table, write_manifest_and_marker

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # See documents.py.

# The name and Spark type of each vector table's key column.
_KEY_COLUMN_BY_TABLE = {"embeddings": ("word", "string"), "subwords": ("bucket", "int")}
_BYTES_PER_TASK = 128 << 20
_ROWS_PER_BATCH = 4096
# For a large model, spelling suggestions come from this many of the most frequent words.
_SUGGESTION_VOCAB_SIZE = 50_000


class ModelStore:
    """The tables of one trained model.

    A model of at most `max_driver_bytes` is copied to the driver's disk, so its source directory
    may then change or be deleted. A larger model is read from `path` on demand.
    """

    def __init__(self, path: AnyPath, max_driver_bytes: int) -> None:
        self.model, self.byte_count = read_model(path, lambda model: (model, _count_bytes(model)))
        self.is_on_driver = self.byte_count <= max_driver_bytes
        self._local_copy: Model | None = None
        if self.is_on_driver:
            self.model = self.ensure_local_copy()

    def ensure_local_copy(self) -> Model:
        """Return a copy on the driver's disk, which can be saved after the source is deleted."""
        if self._local_copy is None:
            directory = tempfile.mkdtemp(prefix="skipstream-model-")
            weakref.finalize(self, shutil.rmtree, directory, ignore_errors=True)
            target = StoragePath.parse(directory)
            read_model(self.model.output, lambda model: _copy_tables(model, target))
            self._local_copy = read_model(target, lambda model: model)
        return self._local_copy

    def save_tables(self, output: StoragePath) -> None:
        _read_same_model(self._local_copy or self.model, lambda model: _copy_tables(model, output))

    def depends_on_directory(self, directory: StoragePath) -> bool:
        """Return whether deleting `directory` would delete the only copy of the tables."""
        return self._local_copy is None and self.model.output.resolve().is_within(directory)

    @cached_property
    def preprocessor(self) -> TextPreprocessor:
        """The model's tokenizer and phrases. It does not trust a custom tokenizer."""
        return _read_same_model(self.model, TextPreprocessor.from_model)

    @cached_property
    def embeddings(self) -> Embeddings:
        """The entire model, loaded into the driver's memory on first access."""
        return _read_same_model(self.model, Embeddings.from_model)

    @cached_property
    def shared_preprocessor(self) -> SharedValue[TextPreprocessor]:
        return SharedValue.from_value(self.preprocessor)

    @cached_property
    def shared_embedder(self) -> SharedValue[DocumentEmbedder]:
        return SharedValue.from_value(_read_same_model(self.model, DocumentEmbedder.from_model))

    def create_dataframe(self, spark: SparkSession, table_name: str = "embeddings") -> DataFrame:
        """Return a table as the columns `word` (`bucket` for "subwords") and `vector`."""
        key_column, key_type = _KEY_COLUMN_BY_TABLE[table_name]
        schema = f"{key_column} {key_type}, vector array<float>"
        if not self.is_on_driver:
            return self.map_table(spark, table_name, iter, schema)
        table = _open_tables(self.model)[table_name].read([key_column, "vector"])
        return spark.createDataFrame(_cast_vectors_to_lists(table), schema)

    def map_table(
        self,
        spark: SparkSession,
        table_name: str,
        function: Callable[[Iterable[pa.RecordBatch]], Iterator[pa.RecordBatch]],
        schema: str,
    ) -> DataFrame:
        """As `mapInArrow` on `create_dataframe`, but a large table does not pass through a JVM."""
        if self.is_on_driver:
            return map_in_arrow(self.create_dataframe(spark, table_name), function, schema)
        model = self.model  # so that `read_partitions` does not pickle `self`
        task_count = max(query_default_parallelism(spark), self.byte_count // _BYTES_PER_TASK)

        def read_partitions(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in batches:
                for index in batch["id"].to_pylist():
                    yield from function(_read_partition(model, table_name, index, task_count))

        # Reading through skipstream's storage layer needs no Hadoop jars for S3 or GCS.
        task_indices = spark.range(task_count, numPartitions=task_count)
        return map_in_arrow(task_indices, read_partitions, schema)

    def find_neighbors(self, query: Term, neighbor_count: int) -> Neighbors:
        """Return the nearest neighbors of a word or vector. A large table is streamed."""
        if self.is_on_driver:
            return self.embeddings.most_similar(query, topn=neighbor_count)
        return _read_same_model(
            self.model, lambda model: _scan_for_neighbors(model, query, neighbor_count)
        )


def _open_tables(model: Model) -> dict[str, Table]:
    """Return the tables that queries need. `embeddings` is last: it marks a copy as finished."""
    tables = {
        "subwords": model.open_subwords_table(),
        "embedding_phrases": model.open_phrases_table(),
        "embeddings": model.embeddings,
    }
    return {name: table for name, table in tables.items() if table is not None}


def _count_bytes(model: Model) -> int:
    tables = _open_tables(model).values()
    return sum(shard.bytes for table in tables for shard in table.manifest.files)


def _copy_tables(model: Model, output: StoragePath) -> None:
    for name, table in _open_tables(model).items():
        for shard, path in zip(table.manifest.files, table.paths, strict=True):
            path.copy_to(output / name / shard.name, durable=True)
        write_manifest_and_marker(output / name, table.manifest)


def _read_same_model[T](model: Model, read: Callable[[Model], T]) -> T:
    """Reopen `model` and call `read` on it. Raise InputError if its fingerprint has changed."""

    def verify_and_read(current: Model) -> T:
        if current.embeddings.manifest.fingerprint != model.embeddings.manifest.fingerprint:
            raise InputError(f"{model.output} was retrained while in use; reload the model")
        return read(current)

    return read_model(model.output, verify_and_read)


def _cast_vectors_to_lists(table: pa.Table) -> pa.Table:
    """Convert `vector` from fixed-size lists to the variable-size lists of Spark's arrays."""
    return table.set_column(1, "vector", table["vector"].cast(pa.list_(pa.float32())))


def _read_partition(
    model: Model, table_name: str, task_index: int, task_count: int
) -> Iterator[pa.RecordBatch]:
    """Yield every `task_count`-th row group of each shard, starting at `task_index`."""
    key_column, _ = _KEY_COLUMN_BY_TABLE[table_name]
    for path in _read_same_model(model, _open_tables)[table_name].paths:
        with open_parquet_reader(path) as file:
            for group_index in range(task_index, file.num_row_groups, task_count):
                row_group = file.read_row_group(group_index, [key_column, "vector"])
                yield from _cast_vectors_to_lists(row_group).to_batches(_ROWS_PER_BATCH)
    _read_same_model(model, _open_tables)  # fail if the model was retrained during the read


def _iter_embedding_chunks(model: Model) -> Iterator[Embeddings]:
    for batch in iter_vector_batches(model.embeddings, model.dim):
        yield Embeddings(batch["word"], get_vector_matrix(batch))


def _scan_for_neighbors(model: Model, query: Term, neighbor_count: int) -> Neighbors:
    """Return the nearest neighbors of `query`, with one chunk of the table in memory at a time."""
    excluded_word = None
    if isinstance(query, str):
        excluded_word, query = _scan_for_word(model, query)
    best: Neighbors = []
    for chunk in _iter_embedding_chunks(model):
        neighbors = chunk.most_similar(query, topn=neighbor_count + 1)
        candidates = [(word, cosine) for word, cosine in neighbors if word != excluded_word]
        best = heapq.nlargest(neighbor_count, best + candidates, key=lambda neighbor: neighbor[1])
    return best


def _scan_for_word(model: Model, word: str) -> tuple[str | None, Floats]:
    """Return the vocabulary's form of `word` and its vector, or None and its subword vector."""
    normalized_word = TextPreprocessor.from_model(model).normalize_word(word)
    is_untrained = False
    for candidate in dict.fromkeys([word, normalized_word]):
        for chunk in _iter_embedding_chunks(model):
            if candidate in chunk:
                return candidate, chunk[candidate]
            is_untrained = is_untrained or candidate in chunk.words
        if is_untrained:
            break
    most_frequent = Embeddings.from_model(model, limit=_SUGGESTION_VOCAB_SIZE)
    vectors, has_vector = most_frequent.lookup(word)
    if not has_vector[0]:
        raise UnknownWordError(word, most_frequent.words, is_untrained)
    return None, vectors[0]
