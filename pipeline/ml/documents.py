"""Tokenizes and embeds an Arrow column of documents, in a Python worker.

As in Spark's own model, a document's mean is over all its tokens: a null token, an empty token and
a word with no vector count as zeros.
"""

import sys
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyspark import cloudpickle

from skipstream.reader.nearest_neighbors import Floats
from skipstream.reader.pooling import average_row_groups
from skipstream.reader.preprocessing import TextPreprocessor
from skipstream.reader.subwords import SubwordTable
from skipstream.tables.model import Model, read_vectors
from skipstream.text.phrase_merging import merge_phrases
from skipstream.text.tokens import SENTENCE_END_CODE, Tokens

# Importing this module would import its package and pyspark.ml, which takes each worker up to 1 s.
cloudpickle.register_pickle_by_value(sys.modules[__name__])

# The value of VectorUDT's `type` field for a dense vector.
_DENSE_VECTOR_TYPE = 1


class DocumentTokens(NamedTuple):
    # Document i consists of `tokens.codes[offsets[i]:offsets[i + 1]]`.
    tokens: Tokens
    offsets: NDArray[np.int64]
    # The divisor of each mean. It includes the null and empty tokens, which `tokens` omits.
    token_counts: NDArray[np.int64]


def tokenize_column(
    documents: pa.Array, preprocessor: TextPreprocessor, trust_tokenizer: bool
) -> DocumentTokens:
    """Return the tokens of `documents`, strings or lists of strings, with phrases merged."""
    if not pa.types.is_nested(documents.type):
        preprocessor = replace(preprocessor, trust_tokenizer=trust_tokenizer)
        tokens, offsets = preprocessor.tokenize_documents(documents.to_pylist())
        return DocumentTokens(tokens, offsets, np.diff(offsets))
    # Each list is one sentence. No Python object is created per token.
    token_counts = pc.list_value_length(documents).fill_null(0).to_numpy().astype(np.int64)
    tokens = Tokens.from_sentences(documents.flatten(), token_counts)
    offsets = _compute_sentence_offsets(tokens)
    if preprocessor.phrases is not None:
        tokens = merge_phrases(tokens, preprocessor.phrases)
        unmerged_offsets, offsets = offsets, _compute_sentence_offsets(tokens)
        token_counts -= np.diff(unmerged_offsets - offsets)
    codes = tokens.codes[tokens.codes != SENTENCE_END_CODE]
    return DocumentTokens(Tokens(tokens.words, codes), offsets, token_counts)


def _compute_sentence_offsets(tokens: Tokens) -> NDArray[np.int64]:
    """Return the offsets that the sentences have once the sentence ends are removed."""
    end_indices = np.flatnonzero(tokens.codes == SENTENCE_END_CODE)
    return np.append(0, end_indices - np.arange(len(end_indices)))


@dataclass(frozen=True)
class DocumentEmbedder:
    """An entire model as arrays, which unpickle faster than the word index of `Embeddings`."""

    words: pa.Array
    vectors: Floats
    subwords: SubwordTable | None
    preprocessor: TextPreprocessor

    @classmethod
    def from_model(cls, model: Model) -> DocumentEmbedder:
        columns, vectors = read_vectors(model.embeddings, model.dim, ["word"])
        words = columns["word"].combine_chunks()
        return cls(
            words, vectors, SubwordTable.from_model(model), TextPreprocessor.from_model(model)
        )

    def embed(self, documents: pa.Array, trust_tokenizer: bool) -> Floats:
        """Return the mean vector of each of `documents`. A null document gives zeros."""
        tokens, offsets, token_counts = tokenize_column(
            documents, self.preprocessor, trust_tokenizer
        )
        rows = pc.index_in(tokens.words, self.words).fill_null(-1).to_numpy()
        if self.subwords is None:
            return average_row_groups(self.vectors, rows.take(tokens.codes), offsets, token_counts)
        vectors, is_unknown = self.vectors.take(rows, axis=0), rows < 0
        unknown_words = tokens.words.filter(is_unknown).to_pylist()
        vectors[is_unknown], _ = self.subwords.compose_vectors(unknown_words)
        return average_row_groups(vectors, tokens.codes, offsets, token_counts)


def build_dense_vectors(matrix: Floats, is_null: pa.BooleanArray | None = None) -> pa.StructArray:
    """Return the rows of `matrix` in VectorUDT's storage layout, which the JVM need not convert."""
    row_count, dim = matrix.shape
    values = pa.array(matrix.ravel().astype(np.float64))
    fields = {
        "type": pa.array(np.full(row_count, _DENSE_VECTOR_TYPE, np.int8)),
        "size": pa.nulls(row_count, pa.int32()),
        "indices": pa.nulls(row_count, pa.list_(pa.int32())),
        "values": build_list_array(np.arange(row_count + 1) * dim, values),
    }
    return pa.StructArray.from_arrays(fields.values(), list(fields), mask=is_null)


def build_list_array(offsets: np.ndarray, values: pa.Array) -> pa.ListArray:
    return pa.ListArray.from_arrays(offsets.astype(np.int32), values)
