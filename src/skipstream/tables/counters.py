"""The typed counters of each table's manifest.

A manifest stores counters as plain JSON, and fingerprints hash that JSON. A counter that was not
set is therefore not written, and a counter added later needs a default for older manifests.
"""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict


class Counters(BaseModel):
    """Base class of the counters of one table. The field names are the JSON keys."""

    model_config = ConfigDict(frozen=True, extra="ignore", defer_build=True)

    @classmethod
    def from_dict(cls, counters: Mapping[str, Any]) -> Self:
        return cls.model_validate(counters)

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_unset=True)


class EventCounters(Counters):
    """Counters of an event log: those of `holdout/`, and `events` in those of `tokens/`."""

    # The complete events, including those that are held out.
    events: int
    groups: int
    # The event count of the largest group.
    largest_group: int
    # Skipped rows. One that lacks several fields counts for each.
    null_groups: int
    null_items: int
    null_times: int
    holdout_groups: int
    holdout_events: int


class TokenCounters(Counters):
    input_files: int
    input_bytes: int
    # Files under the input paths that are not corpus files.
    skipped_files: int = 0
    # Input files that were not tokenized again. Downstream manifests omit this counter.
    reused_files: int = 0
    # A hash of the tokens. Release 0.1.0 wrote it only for DataFrame input.
    digest: str | None = None
    records: int
    empty_records: int
    # The empty records that are JSON objects without the requested column.
    missing_records: int = 0
    # The records that input.filter did not keep.
    filtered_records: int = 0
    # The lines that input.deduplicate removed.
    duplicate_lines: int = 0
    # Title, comment and repeated header lines of delimited files.
    metadata_lines: int = 0
    bad_records: int
    long_tokens: int
    sentences: int
    words: int
    skipped_records: list[str]
    # Whether every record was an array of tokens, so that no text was split.
    pretokenized: bool
    # The version of the word splitting rules. Readers split text with the same version.
    tokenizer_version: int = 1
    events: EventCounters | None = None
    # The version that was read of each Delta table, by its URI or its name in the catalog.
    delta_versions: dict[str, int] = {}


class PhraseCounters(Counters):
    """Counters of `phrases/`, `phrased_tokens/` and `embedding_phrases/`; one item per pass."""

    phrases: list[int]
    joined: list[int]
    words: int | None = None


class VocabCounters(Counters):
    distinct_words: int
    words: int
    kept_words: int
    size: int
    digest: str
    # The occurrences of the words in vocab.stop_words.
    stop_word_occurrences: int = 0
    # The words of vocab.fixed that have a count of 0.
    absent_fixed_words: int = 0


class PairCounters(Counters):
    """Counters of `pairs/`. Lists have one item per draw (one written epoch of pairs)."""

    subsample: float
    draws: int
    sampled_words: list[int]
    pairs: list[int]
    vocab_digest: str
    layout: Literal["flat", "compact"] = "flat"


class EmbeddingCounters(Counters):
    pairs: int | None = None
    steps: int | None = None
    tiles_per_step: int | None = None
    learning_rate: float | None = None
    dim: int
    subwords: bool = False
    # (fraction complete, loss per pair)
    loss_curve: list[tuple[float, float]] = []
    pretokenized: bool = False
    phrases: bool = False
    # Words of the vocabulary that were the center of no pair. Their vectors are zero.
    untrained_words: int = 0
    # Entry i counts the carried-over rows that were absent from the last i + 1 retrains. The rows
    # are stored in that order.
    absent_words: list[int] = []


COUNTERS_BY_TABLE: dict[str, type[Counters]] = {
    "tokens": TokenCounters,
    "holdout": EventCounters,
    "phrases": PhraseCounters,
    "phrased_tokens": PhraseCounters,
    "embedding_phrases": PhraseCounters,
    "vocab": VocabCounters,
    "pairs": PairCounters,
    "embeddings": EmbeddingCounters,
}
