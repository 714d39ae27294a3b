"""`transform` for a table that is too large to copy to each Python worker."""

from collections.abc import Callable, Iterator

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.ml.functions import array_to_vector, vector_to_array
from pyspark.ml.stat import Summarizer
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import BinaryType, StructType

from skipstream.arrays import ceil_div
from skipstream.pipeline.ml.documents import DocumentTokens, build_list_array, tokenize_column
from skipstream.pipeline.ml.model_store import ModelStore
from skipstream.pipeline.ml.shards import (
    BLOCK_SCHEMA,
    PARTIAL_MEAN_SCHEMA,
    Batches,
    ShardLayout,
    sum_partial_means,
)
from skipstream.pipeline.ml.transform import VectorReturnType, add_vector_column
from skipstream.pipeline.spark.executor_environment import map_in_arrow
from skipstream.pipeline.spark.session import query_default_parallelism
from skipstream.reader.subwords import NgramSettings
from skipstream.text.ngrams import hash_ngrams

# Temporary columns that are joined to the user's DataFrame.
_DOCUMENT_KEY, _MEAN = "_skipstream_key", "_skipstream_mean"
_MEAN_SCHEMA = StructType().add("key", BinaryType()).add("mean", VectorReturnType())
_BYTES_PER_SHARD = 128 << 20
_MIN_SHARD_COUNT = 8


def embed_with_joins(
    dataset: DataFrame,
    documents: Column,
    output_column: str,
    store: ModelStore,
    trust_tokenizer: bool,
) -> DataFrame:
    """Add `output_column` without loading the entire table on any machine. Row order changes.

    The table is sharded by word hash. Each shard computes a partial mean per document, and the
    partial means are summed. That shuffles at most one vector per document and shard, whereas a
    join on the word would shuffle one per token.
    """
    spark = dataset.sparkSession
    shard_count = max(_MIN_SHARD_COUNT, ceil_div(store.byte_count, _BYTES_PER_SHARD))
    layout = ShardLayout(shard_count, ceil_div(query_default_parallelism(spark), shard_count))
    # The key is a content hash, because a row number could differ between two reads of `dataset`.
    document_key = F.unhex(F.sha2(F.to_json(F.array(documents)), 256))
    keyed_documents = dataset.where(documents.isNotNull()).select(
        document_key.alias("key"), documents.alias("text")
    )
    preprocessor = store.shared_preprocessor
    preprocessor.add_to_session(spark)

    def tokenize(column: pa.Array) -> DocumentTokens:
        return tokenize_column(column, preprocessor.value, trust_tokenizer)

    def split_documents(batches: Batches) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            keys = batch["key"].unique()
            texts = batch["text"].take(pc.index_in(keys, batch["key"]))
            yield from layout.split_documents(keys, tokenize(texts))

    vector_blocks = store.map_table(spark, "embeddings", layout.split_vectors, BLOCK_SCHEMA)
    if store.model.embedding_counters.subwords:
        unknown_words = _find_unknown_words(keyed_documents.select("text"), tokenize, store)
        subword_vectors = _compose_subword_vectors(unknown_words, store)
        vector_blocks = vector_blocks.union(
            map_in_arrow(subword_vectors, layout.split_vectors, BLOCK_SCHEMA)
        )
    fragment_blocks = map_in_arrow(keyed_documents, split_documents, BLOCK_SCHEMA)
    means = _compute_means(vector_blocks, fragment_blocks, layout).toDF(_DOCUMENT_KEY, _MEAN)

    zero_vector = array_to_vector(F.array_repeat(F.lit(0.0), store.model.dim))
    vector = F.when(documents.isNotNull(), F.coalesce(_MEAN, zero_vector))
    # As a column, the key is computed once; as a join condition, also by the sort and the merge.
    joined = dataset.withColumn(_DOCUMENT_KEY, document_key).join(
        _prevent_broadcast(means), _DOCUMENT_KEY, "left_outer"
    )
    result = add_vector_column(joined, output_column, vector, store.model.dim)
    return result.drop(_DOCUMENT_KEY, _MEAN)


def _compute_means(
    vector_blocks: DataFrame, fragment_blocks: DataFrame, layout: ShardLayout
) -> DataFrame:
    """Return `key` and `mean` for each document that has a token in a shard with vectors."""
    last_group = F.col("group") + 2 * (layout.replica_count - 1)
    replica_groups = F.explode(F.sequence("group", last_group, F.lit(2)))
    blocks = (
        vector_blocks.select(replica_groups.alias("group"), "block")
        .union(fragment_blocks)
        .repartition(2 * layout.shard_count * layout.replica_count, F.shiftright("group", 1))
        .sortWithinPartitions("group")
    )
    partial_means = (
        map_in_arrow(blocks, layout.compute_partial_means, PARTIAL_MEAN_SCHEMA)
        .repartition("key")
        .sortWithinPartitions("key", "shard")
    )
    return map_in_arrow(partial_means, sum_partial_means, _MEAN_SCHEMA)


def _find_unknown_words(
    documents: DataFrame, tokenize: Callable[[pa.Array], DocumentTokens], store: ModelStore
) -> DataFrame:
    """Return each distinct `word` of the column `text` that is not in the vocabulary."""

    def list_words(batches: Batches) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            yield pa.record_batch({"word": tokenize(batch["text"]).tokens.words.cast(pa.string())})

    def select_words(batches: Batches) -> Iterator[pa.RecordBatch]:
        return (batch.select(["word"]) for batch in batches)

    vocabulary = store.map_table(documents.sparkSession, "embeddings", select_words, "word string")
    words = map_in_arrow(documents, list_words, "word string").distinct()
    return words.join(_prevent_broadcast(vocabulary), "word", "left_anti")


def _compose_subword_vectors(unknown_words: DataFrame, store: ModelStore) -> DataFrame:
    """Return `word` and `vector` for each of `unknown_words` that has a trained n-gram."""
    ngram_settings = NgramSettings.from_model(store.model)

    def compute_buckets(batches: Batches) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            offsets, buckets = hash_ngrams(batch["word"].cast(pa.string()), *ngram_settings)
            yield batch.append_column("buckets", build_list_array(offsets, pa.array(buckets)))

    subword_vectors = store.create_dataframe(unknown_words.sparkSession, "subwords")
    mean = vector_to_array(Summarizer.mean(array_to_vector(F.col("vector"))), "float32")
    return (
        map_in_arrow(unknown_words, compute_buckets, "word string, buckets array<int>")
        .select("word", F.explode("buckets").alias("bucket"))
        .join(_prevent_broadcast(subword_vectors), "bucket", "inner")
        .groupBy("word")
        .agg(mean.alias("vector"))
    )


def _prevent_broadcast(dataframe: DataFrame) -> DataFrame:
    """Force a sort-merge join. Spark underestimates data derived from a short `spark.range`."""
    return dataframe.hint("merge")
