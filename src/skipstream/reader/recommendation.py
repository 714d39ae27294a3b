"""The recommendation queries of `Embeddings`. `reader.contexts` defines the score."""

from collections.abc import Iterable, Sequence
from itertools import batched, chain

import numpy as np

from skipstream.errors import DamagedError, InputError, RetryableError
from skipstream.reader.arguments import Word, require_positive, to_list
from skipstream.reader.contexts import ContextTable, append_weight_column
from skipstream.reader.dot_products import compute_dot_products
from skipstream.reader.lookup import VectorLookup
from skipstream.reader.nearest_neighbors import select_top_scores
from skipstream.reader.pooling import average_row_groups, count_known_rows
from skipstream.reader.similarity import Neighbors
from skipstream.tables.model import Model

type Items = Word | Iterable[Word]

# Bounds the copy of the query items' vectors, and is enough for one tile per thread.
_QUERIES_PER_BATCH = 1 << 14


class RecommendationQueries(VectorLookup):
    def recommend(self, items: Items, topn: int = 10, exclude: Items | None = None) -> Neighbors:
        """Return the items that are most likely to occur with `items`.

        An item's score is the dot product of its context vector with the mean word vector of
        `items`, plus `popularity_weight` times the logarithm of its count.

        Args:
            items: An item or a list of items. Those without a vector are omitted from the mean.
            topn: The maximum number of items to return.
            exclude: The items to omit from the result. The default is `items`; `[]` omits none.

        Returns:
            (item, score) pairs by descending score.

        Raises:
            UnknownWordError: None of `items` has a vector.
            InputError: `items` is empty, `topn` is < 1, or there are no context vectors.
            RetryableError: The model was replaced before its context vectors were read.
        """
        query = to_list(items)
        if not query:
            raise InputError("items is empty; pass at least one item")
        require_positive(topn=topn)
        candidates = self.load_contexts().candidates
        vectors, has_vector = self.lookup(query)
        if not (known_count := np.count_nonzero(has_vector)):
            self[query]  # raises UnknownWordError
        mean = vectors.sum(axis=0, keepdims=True) / np.float32(known_count)
        [query_vector] = append_weight_column(mean, self.popularity_weight)
        result = select_top_scores(
            compute_dot_products(candidates.matrix, query_vector),
            topn,
            self._find_known_rows(query if exclude is None else to_list(exclude)),
            candidates.excluded_rows,
        )
        return [(self.words[row], score) for row, score in zip(*result, strict=True)]

    def recommend_many(
        self, queries: Iterable[Items], topn: int = 10, exclude: Iterable[Items] | None = None
    ) -> list[Neighbors]:
        """Return the recommendations for each query. Batching makes this faster than a loop.

        Args:
            queries: For each query, an item or a list of items.
            topn: The maximum number of items per query.
            exclude: For each query, the items to omit. The default is `queries`.

        Returns:
            For each query, the result of `recommend`, or `[]` if none of its items has a vector.

        Raises:
            InputError: `exclude` and `queries` differ in length, `topn` is < 1, or there are no
                context vectors.
            RetryableError: The model was replaced before its context vectors were read.
        """
        require_positive(topn=topn)
        item_lists = list(map(to_list, to_list(queries)))
        excluded_lists = item_lists if exclude is None else list(map(to_list, to_list(exclude)))
        if len(excluded_lists) != len(item_lists):
            raise InputError(
                f"len(exclude)={len(excluded_lists)} differs from len(queries)={len(item_lists)}; "
                "pass one list of items to exclude per query"
            )
        results = []
        pairs = zip(item_lists, excluded_lists, strict=True)
        for batch in batched(pairs, _QUERIES_PER_BATCH, strict=False):
            batch_items, batch_exclusions = zip(*batch, strict=True)
            results += self._recommend_batch(batch_items, batch_exclusions, topn)
        return results

    def load_contexts(self) -> ContextTable:
        """Return the context vectors. The first call reads them, unless `load` did."""
        if self._context_source is None:
            raise InputError(
                "recommendations need context vectors, which a word2vec-format file lacks; use "
                "the --output directory of a run, or pass contexts= to Embeddings"
            )
        if isinstance(self._context_source, Model):
            self._context_source = self._read_contexts(self._context_source)
        return self._context_source

    def _read_contexts(self, model: Model) -> ContextTable:
        assert self.counts is not None
        try:
            table = model.open_auxiliary_table("contexts")
            contexts = ContextTable.read(table, self.counts, self.dim)
            if model.staged_tables is not None or model.is_current():
                return contexts
        except DamagedError, FileNotFoundError:
            if model.is_current():
                raise
        raise RetryableError(
            f"{model.output} was replaced after it was loaded, so its context vectors are of "
            "another training run; load it again with contexts=True"
        )

    def _recommend_batch(
        self, item_lists: Sequence[list[Word]], excluded_lists: Sequence[list[Word]], topn: int
    ) -> list[Neighbors]:
        candidates = self.load_contexts().candidates
        vectors, has_vector = self.lookup(chain.from_iterable(item_lists))
        rows = np.where(has_vector, np.arange(len(vectors)), -1)
        offsets = np.cumsum([0, *map(len, item_lists)])
        known_counts = count_known_rows(rows, offsets)
        means = average_row_groups(vectors, rows, offsets, known_counts)
        queries = append_weight_column(means, self.popularity_weight)
        results = candidates.search(queries, topn, list(map(self._find_known_rows, excluded_lists)))
        get_word = self.words.__getitem__
        return [
            list(zip(map(get_word, rows), scores, strict=True)) if known_count else []
            for (rows, scores), known_count in zip(results, known_counts.tolist(), strict=True)
        ]

    def _find_known_rows(self, items: list[Word]) -> list[int]:
        return [row for row in self.find_rows(items) if row >= 0]
