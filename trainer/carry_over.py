"""Selects the words of the initial model that stay in the table although the corpus lacks them."""

import logging
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from skipstream.settings import Settings, VocabSettings
from skipstream.trainer.pretrained import PretrainedModel

log = logging.getLogger(__name__)


class ResolvedVocabSettings(VocabSettings):
    """The vocab settings, together with the content of vocab.stop_words."""

    excluded_words: list[str]


class CarriedWords(NamedTuple):
    # Rows of the initial model: the most recently seen first, and among those the most frequent.
    row_ids: NDArray[np.intp]
    # Entry i is the number of `row_ids` that were absent from the last i + 1 retrains.
    counts_by_age: list[int]


def select_carried_words(
    initial_model: PretrainedModel | None, settings: Settings, vocab_size: int
) -> CarriedWords:
    """Return the absent words that train.max_absent_retrains and vocab.max_size leave room for.

    No stop word is carried over, and no word is appended to a fixed vocabulary.
    """
    if initial_model is None or not settings.train.keep_absent or settings.vocab.fixed:
        return CarriedWords(np.zeros(0, np.intp), [])
    ages, counts = initial_model.stored.ages + 1, initial_model.stored.counts
    absent_rows = initial_model.find_absent_rows()
    if isinstance(settings.vocab, ResolvedVocabSettings):
        stop_words = pa.array(settings.vocab.excluded_words, pa.string())
        is_stop_word = pc.is_in(initial_model.stored.words.take(absent_rows), stop_words)
        absent_rows = absent_rows[~is_stop_word.to_numpy(zero_copy_only=False)]
    # Rows that were already carried over have a count of 0; the stable sort keeps their order.
    row_ids = absent_rows[np.lexsort((-counts[absent_rows], ages[absent_rows]))]
    if (max_age := settings.train.max_absent_retrains) is not None:
        row_ids = row_ids[ages[row_ids] <= max_age]
    unexpired_count = len(row_ids)
    if (max_size := settings.vocab.max_size) is not None:
        row_ids = row_ids[: max(max_size - vocab_size, 0)]
    log.info(
        "train: %d words of train.init_from are absent: keeping %d, dropping %d past "
        "train.max_absent_retrains and %d past vocab.max_size",
        len(absent_rows),
        len(row_ids),
        len(absent_rows) - unexpired_count,
        unexpired_count - len(row_ids),
    )
    return CarriedWords(row_ids, np.bincount(ages[row_ids])[1:].tolist())
