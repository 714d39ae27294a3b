"""The cosine similarity queries of `Embeddings`."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from skipstream.errors import InputError
from skipstream.linalg import (
    compute_inverse_norms,
    normalize_rows,
    normalize_vector,
)
from skipstream.reader.arguments import (
    Term,
    Terms,
    Word,
    is_word,
    require_positive,
    to_list,
    to_term_list,
    validate_query_vector,
)
from skipstream.reader.lookup import VectorLookup
from skipstream.reader.nearest_neighbors import (
    Floats,
    SearchResult,
    find_nearest_neighbors,
    find_query_neighbors,
)

# (word, score) pairs, by descending score.
type Neighbors = list[tuple[str, float]]


class SimilarityQueries(VectorLookup):
    def similarity(self, first: Term, second: Term) -> float:
        """Return the cosine similarity of two words or vectors.

        Args:
            first: A word, or a vector of shape (dim,).
            second: A word, or a vector of shape (dim,).

        Returns:
            A value from -1 to 1. It is 0 if either vector is zero.

        Raises:
            UnknownWordError: A word has no vector.
            InputError: A vector has the wrong shape or is not finite.
        """
        vectors, _ = self._resolve_terms([first, second])
        first_vector, second_vector = normalize_rows(vectors)
        return float(np.clip(first_vector @ second_vector, -1, 1))

    def most_similar(
        self,
        positive: Terms = (),
        negative: Terms = (),
        topn: int = 10,
        *,
        restrict_vocab: int | None = None,
    ) -> Neighbors:
        """Return the words with the highest cosine to `sum(positive) - sum(negative)`.

        The vector of a word is normalized before the sum. A vector argument is not.

        Args:
            positive: A word, a vector of shape (dim,), or a list of words and vectors.
            negative: The terms to subtract, in the same forms as `positive`.
            topn: The maximum number of words to return.
            restrict_vocab: Search only this many of the most frequent words.

        Returns:
            (word, cosine) pairs by descending cosine, without the words of the query. The list is
            empty if the query vector is zero.

        Raises:
            UnknownWordError: A word has no vector.
            InputError: There are no terms, a vector has the wrong shape or is not finite, or
                `topn` or `restrict_vocab` is < 1.
        """
        require_positive(topn=topn, restrict_vocab=restrict_vocab)
        positive_terms = to_term_list(positive, self.dim)
        negative_terms = to_term_list(negative, self.dim)
        if not positive_terms and not negative_terms:
            raise InputError("positive and negative are empty; pass at least one word or vector")
        vectors, rows = self._resolve_terms(positive_terms + negative_terms)
        query = (
            vectors[0] if len(positive_terms) == 1 else vectors[: len(positive_terms)].sum(axis=0)
        )
        if negative_terms:
            query = query - vectors[len(positive_terms) :].sum(axis=0)
        row_count, excluded_rows = self._restrict_rows(restrict_vocab)
        result = find_query_neighbors(
            self.vectors[:row_count],
            self._inverse_norms[:row_count],
            query,
            topn,
            [row for row in rows if row is not None],
            excluded_rows,
        )
        return self._to_neighbors(query, result)

    def most_similar_many(
        self, queries: Iterable[Term], topn: int = 10, *, restrict_vocab: int | None = None
    ) -> list[Neighbors]:
        """Return the neighbors of each query. Batching makes this faster than a loop.

        Args:
            queries: Words and vectors of shape (dim,), or a matrix of shape (n, dim).
            topn: The maximum number of words per query.
            restrict_vocab: Search only this many of the most frequent words.

        Returns:
            For each query, the result of `most_similar(query)`.

        Raises:
            UnknownWordError: A word has no vector.
            InputError: A vector has the wrong shape or is not finite, or `topn` or
                `restrict_vocab` is < 1.
        """
        require_positive(topn=topn, restrict_vocab=restrict_vocab)
        vectors, rows = self._resolve_terms(to_list(queries))
        row_count, excluded_rows = self._restrict_rows(restrict_vocab)
        results = find_nearest_neighbors(
            self.vectors[:row_count],
            self._inverse_norms[:row_count],
            vectors,
            topn,
            [[] if row is None else [row] for row in rows],
            excluded_rows,
        )
        return list(map(self._to_neighbors, vectors, results, strict=True))

    def analogy(
        self, a: Word, b: Word, c: Word, topn: int = 10, *, restrict_vocab: int | None = None
    ) -> Neighbors:
        """Return the words nearest to `b - a + c`, which complete "a is to b as c is to ...".

        Args:
            a: The first word of the example pair, such as "man".
            b: The second word of the example pair, such as "king".
            c: The first word of the incomplete pair, such as "woman".
            topn: The maximum number of words to return.
            restrict_vocab: Search only this many of the most frequent words.

        Returns:
            (word, cosine) pairs by descending cosine, without `a`, `b` and `c`.

        Raises:
            UnknownWordError: A word has no vector.
            InputError: `topn` or `restrict_vocab` is < 1.
        """
        return self.most_similar([b, c], [a], topn, restrict_vocab=restrict_vocab)

    def _restrict_rows(self, word_count: int | None) -> tuple[int | None, NDArray[np.intp]]:
        """Return the number of leading rows to search, and the ascending rows to exclude."""
        if word_count is None or self._is_sorted_by_count:
            return word_count, self._untrained_rows
        is_excluded = ~self.is_trained
        is_excluded[self.rows_by_frequency[word_count:]] = True
        return None, np.flatnonzero(is_excluded)

    @cached_property
    def _is_sorted_by_count(self) -> bool:
        return self.counts is None or bool(np.all(self.counts[:-1] >= self.counts[1:]))

    def _resolve_terms(self, terms: list[Term]) -> tuple[Floats, list[int | None]]:
        """Return each term's vector, normalized if it is a word, and its row index or None."""
        vectors = np.empty((len(terms), self.dim), np.float32)
        rows = [self.id(term) if is_word(term) else None for term in terms]
        unknown_indices = []
        for index, (term, row) in enumerate(zip(terms, rows, strict=True)):
            if row is not None:
                vectors[index] = normalize_vector(self.vectors[row])
            elif is_word(term):
                unknown_indices.append(index)
            else:
                vectors[index] = validate_query_vector(term, self.dim)
        if unknown_indices:
            vectors[unknown_indices] = normalize_rows(self[[terms[i] for i in unknown_indices]])
        return vectors, rows

    @cached_property
    def _inverse_norms(self) -> Floats:
        return compute_inverse_norms(self.vectors)

    def _to_neighbors(self, query: Floats, result: SearchResult) -> Neighbors:
        # The cosine is undefined for a zero query, such as a text with no known word.
        if not np.count_nonzero(query):
            return []
        return [(self.words[row], cosine) for row, cosine in zip(*result, strict=True)]
