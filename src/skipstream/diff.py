"""Comparison of two models: vocabulary changes and vector drift."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from skipstream.linalg import fit_procrustes_rotation, normalize_rows
from skipstream.reader.embeddings import Embeddings

DEFAULT_COMPARED_WORD_COUNT = 10_000
# A rotation fitted to fewer words per dimension overfits, and hides real drift.
_MIN_WORDS_PER_DIMENSION = 2
_NEIGHBOR_COUNT = 3


@dataclass(frozen=True)
class MovedWord:
    """A word whose vector changed. The field names are keys of `skipstream diff --json`.

    Attributes:
        word: The word.
        cosine: The cosine between its old and new vector, after alignment if that was possible.
        old_neighbours: Its three nearest words in the old model.
        new_neighbours: Its three nearest words in the new model.
    """

    word: str
    cosine: float
    old_neighbours: list[str]
    new_neighbours: list[str]


@dataclass(frozen=True)
class Diff:
    """The differences between two models. The field names are keys of `skipstream diff --json`.

    Attributes:
        added: The words that are only in the new model, most frequent first.
        lost: The words that are only in the old model, most frequent first.
        carried_over: The words that are in both models but absent from the new corpus.
        shared: The number of words in both models, excluding `carried_over`.
        compared: The number of shared words whose vectors were compared.
        median_cosine: The median cosine between a word's old and new vector as stored. Near 1,
            an index built on the old model is still valid. None if the dimensions differ or no
            word was compared.
        median_aligned_cosine: The same after an orthogonal Procrustes alignment of the new model
            to the old, which measures semantic change only. None if `compared` is less than twice
            the larger dimension.
        moved: The compared words with the lowest cosines, in ascending order of cosine.
    """

    added: list[str]
    lost: list[str]
    carried_over: list[str]
    shared: int
    compared: int
    median_cosine: float | None
    median_aligned_cosine: float | None
    moved: list[MovedWord]


def diff(
    old: Embeddings, new: Embeddings, topn: int = 20, among: int = DEFAULT_COMPARED_WORD_COUNT
) -> Diff:
    """Compare the vocabularies and the vectors of two models.

    An untrained word, whose vector is zero, counts as absent from its model.

    Args:
        old: The baseline model.
        new: The model to compare with it. Its dimension may differ.
        topn: The maximum length of `Diff.moved`.
        among: The number of shared words whose vectors are compared. Those most frequent in `new`
            are selected.

    Returns:
        The added, lost and carried-over words in full, and the drift of the compared vectors.
    """
    old, new = _select_trained_words(old), _select_trained_words(new)
    # After the pops below, only the lost words remain in `unmatched_old_ids`.
    unmatched_old_ids = {word: word_id for word_id, word in enumerate(old.words)}
    new_to_old_ids = np.array([unmatched_old_ids.pop(word, -1) for word in new.words], np.int64)
    is_in_old = new_to_old_ids >= 0
    is_absent = np.zeros(len(new), bool) if new.counts is None else new.counts == 0
    shared_ids = np.flatnonzero(is_in_old & ~is_absent)
    compared_ids = shared_ids[:among]

    stored_cosines, aligned_cosines = _compute_cosines(
        old.vectors[new_to_old_ids[compared_ids]], new.vectors[compared_ids]
    )
    cosines = aligned_cosines if len(aligned_cosines) else stored_cosines
    moved_indices = np.argsort(cosines, kind="stable")[:topn]
    moved_words = [new.words[word_id] for word_id in compared_ids[moved_indices]]
    moved_fields = zip(
        moved_words,
        cosines[moved_indices].tolist(),
        _find_neighbor_words(old, moved_words),
        _find_neighbor_words(new, moved_words),
        strict=True,
    )
    return Diff(
        added=[new.words[word_id] for word_id in np.flatnonzero(~is_in_old)],
        lost=list(unmatched_old_ids),
        carried_over=[new.words[word_id] for word_id in np.flatnonzero(is_in_old & is_absent)],
        shared=len(shared_ids),
        compared=len(compared_ids),
        median_cosine=_compute_median(stored_cosines),
        median_aligned_cosine=_compute_median(aligned_cosines),
        moved=[MovedWord(*fields) for fields in moved_fields],
    )


def _select_trained_words(embeddings: Embeddings) -> Embeddings:
    """Return the trained words, most frequent first. They are copied only if that changes a row."""
    ids = embeddings.list_trained_rows()
    if np.array_equal(ids, np.arange(len(embeddings))):
        return embeddings
    return Embeddings(
        [embeddings.words[word_id] for word_id in ids],
        embeddings.vectors[ids],
        None if embeddings.counts is None else embeddings.counts[ids],
    )


def _compute_cosines(
    old_vectors: NDArray[np.float32], new_vectors: NDArray[np.float32]
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return the row-wise cosines as stored and after alignment; each is empty if undefined."""
    (word_count, old_dim), new_dim = old_vectors.shape, new_vectors.shape[1]
    # Zero-padding the narrower matrix lets a rotation align models of different dimensions.
    dim = max(old_dim, new_dim)
    old_vectors = np.pad(normalize_rows(old_vectors), ((0, 0), (0, dim - old_dim)))
    new_vectors = np.pad(normalize_rows(new_vectors), ((0, 0), (0, dim - new_dim)))
    stored_cosines = aligned_cosines = np.zeros(0, np.float32)
    if old_dim == new_dim:
        stored_cosines = np.vecdot(old_vectors, new_vectors).clip(-1, 1)
    if word_count >= _MIN_WORDS_PER_DIMENSION * dim:
        rotation = fit_procrustes_rotation(new_vectors, old_vectors)
        aligned_cosines = np.vecdot(old_vectors, new_vectors @ rotation).clip(-1, 1)
    return stored_cosines, aligned_cosines


def _compute_median(cosines: NDArray[np.float32]) -> float | None:
    return float(np.median(cosines)) if len(cosines) else None


def _find_neighbor_words(embeddings: Embeddings, words: list[str]) -> list[list[str]]:
    return [
        [word for word, _ in neighbors]
        for neighbors in embeddings.most_similar_many(words, _NEIGHBOR_COUNT)
    ]
