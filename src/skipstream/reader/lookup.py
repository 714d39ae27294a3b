"""The vocabulary and vectors of `Embeddings`, and lookup by word."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from skipstream.errors import InputError
from skipstream.linalg import (
    find_nonzero_rows,
)
from skipstream.reader.arguments import (
    Word,
    is_word,
    to_list,
    to_word,
)
from skipstream.reader.contexts import ContextTable
from skipstream.reader.frequency import sort_rows_by_count
from skipstream.reader.nearest_neighbors import (
    Floats,
)
from skipstream.reader.preprocessing import TextPreprocessor, UnknownWordError
from skipstream.reader.subwords import SubwordTable
from skipstream.tables.model import Model


class VectorLookup:
    """The base class of the queries of `Embeddings`, which documents the arguments."""

    def __init__(
        self,
        words: Iterable[Word] | pa.Array,
        vectors: ArrayLike,
        counts: ArrayLike | None = None,
        *,
        preprocessor: TextPreprocessor | None = None,
        subwords: SubwordTable | None = None,
        contexts: ArrayLike | None = None,
        popularity_weight: float = 0.0,
    ) -> None:
        self.words: list[str] = list(map(to_word, to_list(words)))
        self.vectors: Floats = np.ascontiguousarray(vectors, np.float32)
        self.counts = None if counts is None else np.asarray(counts, np.int64)
        self.preprocessor = preprocessor or TextPreprocessor()
        self.subwords = subwords
        vocab_size = len(self.words)
        if self.vectors.ndim != 2 or len(self.vectors) != vocab_size:
            raise InputError(
                f"vectors has shape {self.vectors.shape}, but len(words)={vocab_size}; "
                "pass a matrix with one row per word"
            )
        self._row_by_word = dict(zip(self.words, range(vocab_size), strict=True))
        if len(self._row_by_word) < vocab_size:
            [(duplicate, _)] = Counter(self.words).most_common(1)
            raise InputError(f"words contains {duplicate!r} more than once; remove the duplicates")
        self.is_trained = find_nonzero_rows(self.vectors)
        self._untrained_rows = np.flatnonzero(~self.is_trained)
        self._untrained_words = {self.words[row]: int(row) for row in self._untrained_rows}
        for word in self._untrained_words:
            del self._row_by_word[word]
        self.popularity_weight = popularity_weight
        self._context_source: ContextTable | Model | None = None
        if contexts is not None:
            self._context_source = ContextTable.from_vectors(
                contexts, self.counts, self.vectors.shape
            )

    @property
    def dim(self) -> int:
        """The number of components of each vector."""
        return int(self.vectors.shape[1])

    @cached_property
    def rows_by_frequency(self) -> NDArray[np.intp]:
        """All row indices by descending count, or in ascending order if `counts` is None."""
        return np.arange(len(self)) if self.counts is None else sort_rows_by_count(self.counts)

    def list_trained_rows(self) -> NDArray[np.intp]:
        """Return the row indices of the trained words, most frequent first."""
        return self.rows_by_frequency[self.is_trained[self.rows_by_frequency]]

    def __len__(self) -> int:
        return len(self.words)

    def __iter__(self) -> Iterator[str]:
        return iter(self.words)

    def __contains__(self, word: object) -> bool:
        """Return whether `word` has a trained row. Subword vectors do not count."""
        return is_word(word) and self.id(word) is not None

    def __repr__(self) -> str:
        return f"<Embeddings: {len(self):,} words, dim {self.dim}>"

    def id(self, word: Word) -> int | None:
        """Return the row index of a word.

        Args:
            word: A word, phrase or item id.

        Returns:
            The index into `words` and `vectors`, or None if `word` is out of vocabulary or
            untrained.

        Raises:
            TypeError: `word` is neither a string nor an integer.
        """
        word = to_word(word)
        row = self._row_by_word.get(word)
        if row is not None or word in self._untrained_words:
            return row
        return self._row_by_word.get(self.preprocessor.normalize_word(word))

    def find_rows(self, words: Iterable[Word]) -> list[int]:
        """Return the row index of each word, even an untrained one; -1 if it has no row."""
        return [
            self._untrained_words.get(word, -1) if (row := self.id(word)) is None else row
            for word in map(to_word, words)
        ]

    def __getitem__(self, words: Word | Iterable[Word]) -> Floats:
        """Return a copy of the vector of one word, or of the vectors of several.

        Args:
            words: A word, or an iterable of n words.

        Returns:
            A float32 array of shape (dim,) for a word, or (n, dim) for an iterable.

        Raises:
            UnknownWordError: A word has no vector.
        """
        if is_word(words):
            row = self.id(words)
            return self[[words]][0] if row is None else self.vectors[row].copy()
        word_list = to_list(words)
        vectors, has_vector = self.lookup(word_list)
        if not has_vector.all():
            word = to_word(word_list[has_vector.argmin()])
            forms = {word, self.preprocessor.normalize_word(word)}
            raise UnknownWordError(
                word, self._row_by_word, bool(forms & self._untrained_words.keys())
            )
        return vectors

    def lookup(self, words: Word | Iterable[Word]) -> tuple[Floats, NDArray[np.bool_]]:
        """Return the vectors of `words`, with zeros for a word that has no vector.

        Args:
            words: An iterable of n words. A single string or integer counts as one word.

        Returns:
            A float32 array of shape (n, dim), and a boolean array of shape (n,) that is True for
            the words that have a vector.

        Raises:
            TypeError: A word is neither a string nor an integer.
        """
        strings = list(map(to_word, to_list(words)))
        rows = np.array(
            [-1 if (row := self.id(word)) is None else row for word in strings], np.int64
        )
        normalize_word = self.preprocessor.normalize_word
        unknown_words = [normalize_word(strings[index]) for index in np.flatnonzero(rows < 0)]
        return self._gather_vectors(rows, unknown_words)

    def _gather_vectors(
        self, rows: NDArray[np.int64], unknown_words: list[str]
    ) -> tuple[Floats, NDArray[np.bool_]]:
        """Return the vectors at `rows` and a mask of those that exist.

        The i-th -1 in `rows` stands for `unknown_words[i]`, which gets a subword vector or zeros.
        """
        vectors, is_unknown = self.vectors.take(rows, axis=0), rows < 0
        has_vector = ~is_unknown
        if unknown_words and self.subwords is not None:
            subword_vectors, has_ngrams = self.subwords.compose_vectors(unknown_words)
            vectors[is_unknown], has_vector[is_unknown] = subword_vectors, has_ngrams
        else:
            vectors[is_unknown] = 0
        return vectors, has_vector
