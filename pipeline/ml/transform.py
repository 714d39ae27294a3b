"""The input and output columns of `transform`, and its UDF for a table that fits in a worker."""

from typing import Any

import pyarrow as pa
from pyspark.ml.functions import array_to_vector
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, IntegralType, StringType, StructType

from skipstream.errors import InputError
from skipstream.pipeline.ml.documents import build_dense_vectors
from skipstream.pipeline.ml.model_store import ModelStore
from skipstream.pipeline.spark.executor_environment import add_version_check
from skipstream.reader.nearest_neighbors import Floats


class VectorReturnType(VectorUDT):
    """A VectorUDT to the JVM. A worker unpickles only its struct, without importing pyspark.ml."""

    def __reduce__(self) -> tuple[Any, ...]:
        return StructType, (self.sqlType().fields,)


def get_document_column(dataset: DataFrame, column_name: str) -> Column:
    """Return the column as a string or an array of strings. Integer ids are cast to strings."""
    data_type = dataset.select(column_name).schema[0].dataType
    if isinstance(data_type, StringType):
        return F.col(column_name)
    if isinstance(data_type, ArrayType) and isinstance(
        data_type.elementType, StringType | IntegralType
    ):
        return F.col(column_name).cast("array<string>")
    raise InputError(
        f"column {column_name} has type {data_type.simpleString()}; "
        "set inputCol to a column of strings, or of arrays of strings or integers"
    )


def has_column(dataset: DataFrame, column_name: str) -> bool:
    """Return whether `dataset` has `column_name`, under the session's case sensitivity."""
    if str(dataset.sparkSession.conf.get("spark.sql.caseSensitive")).lower() == "true":
        return column_name in dataset.columns
    return column_name.lower() in map(str.lower, dataset.columns)


def add_vector_column(dataset: DataFrame, column_name: str, vector: Column, dim: int) -> DataFrame:
    # Without the vector size in the metadata, VectorAssembler runs a job to determine it.
    metadata = {"ml_attr": {"num_attrs": dim}}
    return dataset.select("*", vector.alias(column_name, metadata=metadata))


def embed_with_broadcast(
    dataset: DataFrame,
    documents: Column,
    output_column: str,
    store: ModelStore,
    trust_tokenizer: bool,
) -> DataFrame:
    """Add `output_column` using a copy of the table in each Python worker, with no shuffle."""
    embedder = store.shared_embedder
    embedder.add_to_session(dataset.sparkSession)

    @add_version_check
    def embed_column(column: pa.Array) -> Floats:
        return embedder.value.embed(column, trust_tokenizer)

    def compute_vectors(column: pa.Array) -> pa.Array:
        return build_dense_vectors(embed_column(column), column.is_null())

    def compute_arrays(series):  # type: ignore[no-untyped-def]  # Spark interprets type hints
        column = pa.chunked_array(pa.array(series, from_pandas=True)).combine_chunks()
        return type(series)(list(embed_column(column)))

    if hasattr(F, "arrow_udf"):
        udf = F.arrow_udf(compute_vectors, VectorReturnType())  # type: ignore[call-overload]
        vector = udf(documents)
    else:  # Spark 4.0 has only pandas UDFs, which convert their result row by row
        udf = F.pandas_udf(compute_arrays, "array<float>")  # type: ignore[call-overload]
        vector = F.when(documents.isNotNull(), array_to_vector(udf(documents)))
    return add_vector_column(dataset, output_column, vector, store.model.dim)
