"""Matches the entries of vocab.stop_words and vocab.fixed to the tokens of a corpus."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from skipstream.errors import InputError
from skipstream.pipeline.word_lists import read_word_list
from skipstream.settings import Settings, VocabSettings
from skipstream.storage.metadata import compute_fingerprint
from skipstream.storage.path import StoragePath
from skipstream.tables.counters import TokenCounters
from skipstream.text.phrase_merging import PHRASE_SEPARATOR
from skipstream.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class WordSelection:
    """The stop words, and the fixed vocabulary in id order. Each is None if it is not set."""

    stop_words: list[str] | None = None
    fixed_words: list[str] | None = None

    @classmethod
    def read(cls, settings: VocabSettings) -> Self:
        """Return the entries as they are written. Raises InputError for an unusable list."""
        stop_words = fixed_words = None
        if settings.stop_words:
            path = StoragePath.parse(settings.stop_words)
            stop_words = sorted(set(read_word_list("vocab.stop_words", path, keeps_ids=False)))
        if settings.fixed:
            path = StoragePath.parse(settings.fixed)
            fixed_words = read_word_list("vocab.fixed", path, keeps_ids=True)
            if settings.max_size and len(fixed_words) > settings.max_size:
                raise InputError(
                    f"vocab.fixed: {path} has {len(fixed_words):,} words, more than "
                    f"vocab.max_size={settings.max_size}; shorten it or unset vocab.max_size"
                )
        return cls(stop_words, fixed_words)

    def compute_fingerprint(self) -> str:
        return compute_fingerprint(self.stop_words, self.fixed_words)

    def normalize(self, settings: Settings, token_counters: Mapping[str, Any]) -> WordSelection:
        """Return the entries spelled as the tokens of tokens/, which has `token_counters`."""
        counters = TokenCounters.from_dict(token_counters)
        if counters.pretokenized:
            return self
        tokenizer = Tokenizer.from_settings(settings.to_flat_dict(), counters.tokenizer_version)

        def normalize_entry(entry: str) -> str:
            word = tokenizer.normalize_word(entry)
            # No token starts with punctuation, so a placeholder such as [PAD] keeps its case.
            if not word or (tokenizer.mode == "words" and not word[0].isalnum()):
                return entry
            return (settings.phrases.passes and PHRASE_SEPARATOR.join(word.split())) or word

        stop_words = fixed_words = None
        if self.stop_words is not None:
            words = set(map(normalize_entry, self.stop_words))
            if tokenizer.mode == "words":
                # The token of an abbreviation has no final period.
                words |= {word.removesuffix(".") for word in words}
            if not tokenizer.is_custom and 2 * sum(" " in word for word in words) > len(words):
                raise InputError(
                    f"vocab.stop_words: most lines of {settings.vocab.stop_words} contain a space, "
                    "which no token does; write one word per line"
                )
            stop_words = sorted(words)
        if self.fixed_words is not None:
            tokens = list(map(normalize_entry, self.fixed_words))
            fixed_words = _resolve_collisions(self.fixed_words, tokens)
        return WordSelection(stop_words, fixed_words)


def _resolve_collisions(entries: list[str], tokens: list[str]) -> list[str]:
    """Return the token of each entry, or the entry itself if another entry has that token.

    An entry that is already spelled as the token takes precedence, and otherwise the first one.
    """
    used_words = set(entries)
    words, unmatched_entries = [], []
    for entry, token in zip(entries, tokens, strict=True):
        if token != entry and token in used_words:
            unmatched_entries.append(entry)
        words.append(entry if token in used_words else token)
        used_words.add(token)
    if unmatched_entries:
        log.warning(
            "vocab: %d words of vocab.fixed, such as %r, differ from another one only in case or "
            "Unicode form, and stay untrained; tokenize.lowercase=false distinguishes case",
            len(unmatched_entries),
            unmatched_entries[0],
        )
    return words
