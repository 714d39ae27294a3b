"""Word similarity and analogy metrics, with the same scoring rules as gensim."""

import math
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from skipstream.errors import InputError
from skipstream.evaluation.columns import ColumnSelector
from skipstream.evaluation.datasets import read_analogy_sections, read_similarity_dataset
from skipstream.evaluation.next_item import DEFAULT_TOP_K, evaluate_next_item
from skipstream.evaluation.results import AnalogyResult, Evaluation, SimilarityResult
from skipstream.linalg import normalize_rows
from skipstream.reader.arguments import require_positive
from skipstream.reader.embeddings import Embeddings
from skipstream.storage.path import AnyPath, StoragePath, to_path_list
from skipstream.tables.table import Table

# The default of `restrict_vocab`.
DEFAULT_RESTRICT_VOCAB = 30_000
_MAX_COSINES_PER_BATCH = 1 << 24

# For each of a question's four words, the ids of its case variants, most frequent first.
type EncodedQuestion = list[list[int]]


def evaluate(
    embeddings: Embeddings,
    similarity_files: AnyPath | Iterable[AnyPath] = (),
    analogy_files: AnyPath | Iterable[AnyPath] = (),
    restrict_vocab: int = DEFAULT_RESTRICT_VOCAB,
    *,
    word_columns: Sequence[ColumnSelector] | None = None,
    score_column: ColumnSelector | None = None,
    holdout: AnyPath | Table | None = None,
    top_k: int = DEFAULT_TOP_K,
    exclude_seen: bool | None = None,
) -> Evaluation:
    """Score `embeddings` on similarity files, analogy files and held-out events.

    Args:
        embeddings: The vectors to score.
        similarity_files: A path or paths to pass to `similarity`.
        analogy_files: A path or paths to pass to `analogies`.
        restrict_vocab: The number of most frequent words that analogies use.
        word_columns: Passed to `similarity`.
        score_column: Passed to `similarity`.
        holdout: The held-out events to pass to `evaluate_next_item`. None skips that evaluation.
        top_k: Passed to `evaluate_next_item`.
        exclude_seen: Passed to `evaluate_next_item`.

    Returns:
        One result per file, in argument order, and their mean as `score`.

    Raises:
        InputError: No file is given, or one is missing, malformed, ambiguous, not UTF-8 or larger
            than 64 MB.
    """
    similarity_files, analogy_files = to_path_list(similarity_files), to_path_list(analogy_files)
    if not similarity_files and not analogy_files and holdout is None:
        raise InputError(
            "similarity_files and analogy_files are empty and holdout is None; "
            "pass at least one path"
        )
    return Evaluation(
        [
            similarity(embeddings, file, word_columns=word_columns, score_column=score_column)
            for file in similarity_files
        ],
        [analogies(embeddings, file, restrict_vocab=restrict_vocab) for file in analogy_files],
        None
        if holdout is None
        else evaluate_next_item(embeddings, holdout, top_k=top_k, exclude_seen=exclude_seen),
    )


def similarity(
    embeddings: Embeddings,
    path: AnyPath,
    *,
    compose: bool = True,
    word_columns: Sequence[ColumnSelector] | None = None,
    score_column: ColumnSelector | None = None,
) -> SimilarityResult:
    """Compute the Spearman correlation between cosine similarities and a file's scores.

    Words are matched case-insensitively, to their most frequent case variant. A pair is skipped
    if either word has no vector or a zero vector, which marks an untrained word.

    Args:
        embeddings: The vectors to score.
        path: A local or remote file with two words and a score on each line.
        compose: Whether a model with subwords computes vectors for out-of-vocabulary words from
            their n-grams.
        word_columns: The two word columns, each a header name or a 1-based number. By default they
            are identified by the header, or else by the content.
        score_column: The score column, likewise.

    Returns:
        The correlation, the numbers of scored and total pairs, and the columns that were read.

    Raises:
        InputError: The file is missing, malformed, ambiguous, not UTF-8 or larger than 64 MB.
    """
    file = StoragePath.parse(path)
    dataset = read_similarity_dataset(file, word_columns, score_column)
    pairs = dataset.pairs
    words = [word for pair in pairs for word in (pair.first_word, pair.second_word)]
    vocabulary = [embeddings.words[word_id] for word_id in embeddings.list_trained_rows().tolist()]
    variant_ids = _find_case_variants(vocabulary, set(words))
    vectors, has_vector = embeddings.lookup(
        vocabulary[variant_ids[word][0]] if variant_ids[word] else word for word in words
    )
    if not compose:
        has_vector &= [bool(variant_ids[word]) or word in embeddings for word in words]
    is_scored = has_vector[0::2] & has_vector[1::2]
    unit_vectors = normalize_rows(vectors)
    cosines = np.vecdot(unit_vectors[0::2], unit_vectors[1::2])
    reference_scores = np.array([pair.score for pair in pairs])
    return SimilarityResult(
        name=file.name,
        spearman=_compute_spearman(reference_scores[is_scored], cosines[is_scored]),
        scored=int(is_scored.sum()),
        total=len(pairs),
        columns=dataset.columns,
    )


def analogies(
    embeddings: Embeddings, path: AnyPath, *, restrict_vocab: int = DEFAULT_RESTRICT_VOCAB
) -> AnalogyResult:
    """Compute 3CosAdd accuracy on a file of analogy questions.

    A question `a b c d` is correct if `d` is the word nearest to `b - a + c`, excluding those
    three. Words are matched case-insensitively. A word with a zero vector is out of vocabulary.

    Args:
        embeddings: The vectors to score.
        path: A local or remote file with four words on each line. `: name` starts a section.
        restrict_vocab: The number of most frequent words to search. A question that contains any
            other word is skipped.

    Returns:
        The numbers of correct, scored and total questions, for the file and for each section.

    Raises:
        InputError: The file is missing, malformed, not UTF-8 or larger than 64 MB.
    """
    require_positive(restrict_vocab=restrict_vocab)
    file = StoragePath.parse(path)
    sections = read_analogy_sections(file)
    words = {word for questions in sections.values() for question in questions for word in question}
    trained_ids = embeddings.list_trained_rows()[:restrict_vocab]
    variant_ids = _find_case_variants([embeddings.words[word_id] for word_id in trained_ids], words)
    unit_vectors = normalize_rows(embeddings.vectors[trained_ids])
    results = []
    for name, questions in sections.items():
        encoded = ([variant_ids[word] for word in question] for question in questions)
        in_vocabulary = [question for question in encoded if all(question)]
        correct_count = _count_correct_answers(unit_vectors, in_vocabulary)
        results.append(AnalogyResult(name, correct_count, len(in_vocabulary), len(questions)))
    return AnalogyResult(
        name=file.name,
        correct=sum(result.correct for result in results),
        scored=sum(result.scored for result in results),
        total=sum(result.total for result in results),
        sections=tuple(results),
    )


def _count_correct_answers(
    unit_vectors: NDArray[np.float32], questions: list[EncodedQuestion]
) -> int:
    """Count the questions that 3CosAdd answers correctly.

    Thousands of questions use the same few dozen query words. Each query word's cosines with the
    vocabulary are therefore computed once, and a question only sums three of those rows.
    """
    vocab_size = len(unit_vectors)
    query_ids = list(dict.fromkeys(ids[0] for question in questions for ids in question[:3]))
    if len(query_ids) * vocab_size > _MAX_COSINES_PER_BATCH and len(questions) > 1:
        middle = len(questions) // 2
        batches = questions[:middle], questions[middle:]
        return sum(_count_correct_answers(unit_vectors, batch) for batch in batches)
    cosines = dict(zip(query_ids, unit_vectors[query_ids] @ unit_vectors.T, strict=True))
    correct_count, cached_pair = 0, None
    offset, scores = np.empty((2, vocab_size), np.float32)
    for a_ids, b_ids, c_ids, answer_ids in questions:
        if cached_pair != (a_ids, b_ids):
            cached_pair = a_ids, b_ids
            np.subtract(cosines[b_ids[0]], cosines[a_ids[0]], out=offset)
        np.add(offset, cosines[c_ids[0]], out=scores)
        for excluded_id in a_ids + b_ids + c_ids:
            scores[excluded_id] = -np.inf
        predicted_id = int(scores.argmax())
        correct_count += predicted_id in answer_ids and scores[predicted_id] > -np.inf
    return int(correct_count)


def _find_case_variants(vocabulary: list[str], words: set[str]) -> dict[str, list[int]]:
    """Map each of `words` to the ascending ids of its case-insensitive matches in `vocabulary`."""
    ids_by_folded_word: dict[str, list[int]] = {_fold_case(word): [] for word in words}
    for word_id, folded_word in enumerate(map(_fold_case, vocabulary)):
        if folded_word in ids_by_folded_word:
            ids_by_folded_word[folded_word].append(word_id)
    return {word: ids_by_folded_word[_fold_case(word)] for word in words}


def _fold_case(word: str) -> str:
    return unicodedata.normalize("NFC", word).upper()


def _compute_spearman(x: NDArray[np.floating], y: NDArray[np.floating]) -> float:
    """Return the rank correlation of `x` and `y`: 0 if it is undefined, NaN if `y` has a NaN."""
    if np.isnan(y).any():  # Ranking would turn NaN into an ordinary value.
        return math.nan
    if len(x) < 2 or np.ptp(x) == 0 or np.ptp(y) == 0:
        return 0.0
    return float(np.corrcoef(_compute_ranks(x), _compute_ranks(y))[0, 1])


def _compute_ranks(values: NDArray[np.floating]) -> NDArray[np.float64]:
    """Return the 1-based rank of each value. Ties get the mean of their ranks."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((np.cumsum(counts) - (counts - 1) / 2)[inverse])
