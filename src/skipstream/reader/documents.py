"""The methods of `Embeddings` that tokenize and embed documents."""

from collections.abc import Iterable, Sequence
from itertools import batched

import numpy as np

from skipstream.reader.arguments import Word, is_word, to_list
from skipstream.reader.lookup import VectorLookup
from skipstream.reader.pooling import average_row_groups, count_known_rows
from skipstream.reader.preprocessing import Document
from skipstream.reader.top_k import Floats

_DOCUMENTS_PER_BATCH = 8192


class DocumentQueries(VectorLookup):
    def tokenize(self, text: str) -> list[str]:
        """Split text with the tokenizer settings and phrases of the training run.

        Args:
            text: Raw text, of any number of sentences.

        Returns:
            The tokens in order, including those that have no vector.

        Raises:
            InputError: The model has a custom tokenizer and `trust_tokenizer` was not set.
        """
        tokens, _ = self.preprocessor.tokenize_documents([text])
        return list(tokens.words.take(tokens.codes).to_pylist())

    def embed(self, texts: Word | Iterable[Document], *, count_unknown: bool = False) -> Floats:
        """Return the mean word vector of one text, or of each of several documents.

        Args:
            texts: A string, or an iterable of n documents: strings, lists of tokens or item ids,
                or None. An integer is a document of that one id.
            count_unknown: Count a word with no vector as zeros, as Spark's Word2VecModel does.
                By default it is omitted from the mean.

        Returns:
            A float32 array of shape (dim,) for a string, or (n, dim) for an iterable. A document
            in which no word has a vector gives zeros.

        Raises:
            InputError: A string needs the model's custom tokenizer and `trust_tokenizer` was not
                set.
        """
        if is_word(texts):
            return np.asarray(self.embed([texts], count_unknown=count_unknown)[0])
        documents = to_list(texts)
        means = np.empty((len(documents), self.dim), np.float32)
        for batch_index, batch in enumerate(batched(documents, _DOCUMENTS_PER_BATCH, strict=False)):
            start = batch_index * _DOCUMENTS_PER_BATCH
            means[start : start + len(batch)] = self._embed_batch(batch, count_unknown)
        return means

    def _embed_batch(self, documents: Sequence[Document], count_unknown: bool) -> Floats:
        tokens, offsets = self.preprocessor.tokenize_documents(documents)
        words = tokens.words.to_pylist()
        rows = np.array([self._row_by_word.get(word, -1) for word in words], np.int64)
        unknown_words = [words[index] for index in np.flatnonzero(rows < 0)]
        vectors, has_vector = self._gather_vectors(rows, unknown_words)
        token_rows = np.where(has_vector[tokens.codes], tokens.codes, -1)
        token_counts = np.diff(offsets) if count_unknown else count_known_rows(token_rows, offsets)
        return average_row_groups(vectors, token_rows, offsets, token_counts)
