"""An in-memory embedding table, and its loading from a model or a word2vec-format file."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress

from skipstream.arrays import to_numpy_view
from skipstream.errors import DamagedError, InputError
from skipstream.reader.arguments import (
    Word,
    require_positive,
)
from skipstream.reader.contexts import ContextTable, get_popularity_weight
from skipstream.reader.documents import DocumentQueries
from skipstream.reader.frequency import read_selected_vectors, select_frequent_rows
from skipstream.reader.preprocessing import TextPreprocessor, UnknownWordError
from skipstream.reader.recommendation import RecommendationQueries
from skipstream.reader.similarity import Neighbors, SimilarityQueries
from skipstream.reader.subwords import SubwordTable
from skipstream.storage.path import AnyPath, StoragePath
from skipstream.tables.model import Model, read_model, read_vectors
from skipstream.word2vec_format import read_word2vec

__all__ = ["Embeddings", "Neighbors", "UnknownWordError"]


class Embeddings(SimilarityQueries, RecommendationQueries, DocumentQueries):
    """A vocabulary and its vectors: `vectors[i]` belongs to `words[i]`.

    Use `Embeddings.load` for a stored model, and the constructor for a matrix in memory. Methods
    look a word up as written, then normalized like a corpus token. If the model has subwords, an
    out-of-vocabulary word gets the mean of its trained n-gram vectors.

    An integer is the item id with those decimal digits, never a row index. A word whose vector is
    zero is untrained: it keeps its row, but every method treats it as out of vocabulary.

    Args:
        words: Distinct words or item ids. Without `counts`, the most frequent come first.
        vectors: A matrix of shape (len(words), dim). It is converted to float32.
        counts: The corpus frequency of each word, of shape (len(words),).
        preprocessor: The tokenizer and phrases. By default, text is only split at whitespace.
        subwords: The n-gram table for out-of-vocabulary words.
        contexts: The context vectors for `recommend`, with the shape of `vectors`.
        popularity_weight: The weight of log(count) in the score of `recommend`.

    Attributes:
        words: The vocabulary, as a list of strings.
        vectors: A float32 array of shape (len(words), dim), read-only for a loaded model.
        counts: An int64 array of shape (len(words),), or None if the counts are unknown.
        is_trained: A boolean array of shape (len(words),) that is False for the zero rows.
        popularity_weight: As above, and assignable. `load` derives it from the training settings.

    Raises:
        InputError: `words` has a duplicate, or `vectors` does not have one row per word.
    """

    @classmethod
    def load(
        cls,
        path: AnyPath,
        *,
        limit: int | None = None,
        subwords: bool | Sequence[Word] = True,
        trust_tokenizer: bool = False,
        unicode_errors: str = "strict",
        contexts: bool = False,
    ) -> Embeddings:
        """Load a model into memory. The load restarts if a retrain replaces the model meanwhile.

        Args:
            path: A run's output directory or a word2vec-format file, local or remote.
            limit: Load only this many of the most frequent words.
            subwords: Whether to read the n-gram table. With a list of words, it is read only if
                one of them is out of vocabulary.
            trust_tokenizer: Allow `embed` and `tokenize` to import and call the custom tokenizer
                (`module:function`) that the model's manifest names.
            unicode_errors: The handler for a word in a word2vec-format file that is not UTF-8:
                "strict", "replace", "ignore" or "backslashreplace".
            contexts: Read the context vectors now. By default the first `recommend` reads them,
                and fails if the model has been replaced since the load.

        Returns:
            The loaded table.

        Raises:
            InputError: `path` is not a finished model or a valid file, or `limit` < 1.
            DamagedError: A file of the model is missing or corrupt.
            RetryableError: Storage failed, or the model was replaced during every attempt.
        """
        require_positive(limit=limit)
        source = StoragePath.parse(path)
        if not source.is_file():
            return read_model(
                source,
                lambda model: cls.from_model(model, limit, subwords, trust_tokenizer, contexts),
            )
        if source.name.endswith(".parquet"):
            raise InputError(
                f"{source} is one shard of a table; pass the --output directory of a run"
            )
        return cls(*read_word2vec(source, limit=limit, unicode_errors=unicode_errors))

    @classmethod
    def from_model(
        cls,
        model: Model,
        limit: int | None = None,
        subwords: bool | Sequence[Word] = True,
        trust_tokenizer: bool = False,
        contexts: bool = False,
    ) -> Embeddings:
        """Read the tables of an opened `model`. The other arguments are those of `load`."""
        is_selected, names = select_frequent_rows(model, limit), ["word", "count"]
        if is_selected is None:
            columns, vectors = read_vectors(model.embeddings, model.dim, names, limit)
        else:
            columns, vectors = read_selected_vectors(
                model.embeddings, model.dim, names, is_selected
            )
        vectors.flags.writeable = False  # a write would invalidate the cached norms
        counts = to_numpy_view(columns["count"].combine_chunks())
        preprocessor = TextPreprocessor.from_model(model, trust_tokenizer)
        embeddings = cls(columns["word"], vectors, counts, preprocessor=preprocessor)
        if subwords is True or any(word not in embeddings for word in subwords or ()):
            embeddings.subwords = SubwordTable.from_model(model)
        embeddings.popularity_weight = get_popularity_weight(model)
        embeddings._context_source = model
        if is_selected is not None:
            # A deferred read would return the first rows. It still reports a missing table.
            table = None
            with nullcontext() if contexts else suppress(DamagedError):
                table = model.open_auxiliary_table("contexts")
            if table is not None:
                _, matrix = read_selected_vectors(table, model.dim, [], is_selected)
                embeddings._context_source = ContextTable.from_vectors(
                    matrix, counts, vectors.shape
                )
        elif contexts:
            table = model.open_auxiliary_table("contexts")
            embeddings._context_source = ContextTable.read(table, counts, model.dim)
        return embeddings
