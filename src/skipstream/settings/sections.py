"""The sections of the settings, with their defaults and constraints."""

import os
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    PositiveInt,
    model_validator,
)

from skipstream.settings.fields import (
    Delimiter,
    Encoding,
    OptionalFilter,
    SettingsSection,
    TableName,
    Uri,
    Uris,
)

InputFormat = Literal[
    "text", "jsonl", "parquet", "csv", "tsv", "wet", "wikiextractor", "pairs", "events"
]


class InputSettings(SettingsSection):
    table: TableName | None = None
    format: InputFormat | None = None
    column: str = "text"
    center_column: str = "center"
    context_column: str = "context"
    filter: OptionalFilter = None
    deduplicate: bool = False
    encoding: Encoding = "utf-8"
    delimiter: Delimiter | None = None
    quoting: Literal["double", "rfc4180", "backslash", "none"] = "double"
    header: bool | None = None
    content: Literal["tokens", "text"] | None = None
    max_missing_fraction: float = Field(default=0.1, ge=0, le=1)
    max_bad_records: int = Field(default=0, ge=0)
    max_record_bytes: int = Field(default=256 << 20, ge=1024, le=1 << 30)
    split_bytes: PositiveInt | None = None


class EventSettings(SettingsSection):
    group_column: str = "user"
    item_column: str = "item"
    time_column: str = "timestamp"
    session_gap: Annotated[float, Field(ge=0)] | None = None
    holdout: int = Field(default=0, ge=0, le=10_000)
    validation: bool = False

    @model_validator(mode="after")
    def _check_distinct_columns(self) -> Self:
        columns = [self.group_column, self.item_column, self.time_column]
        if len(set(columns)) < len(columns):
            raise ValueError(
                "events.group_column, events.item_column and events.time_column must differ, "
                f"but are {columns}"
            )
        return self


class TokenizeSettings(SettingsSection):
    mode: str = Field(default="words", pattern=r"^(words|whitespace|[\w.]+:[\w.]+)$")
    lowercase: bool | None = None
    language: str | None = Field(default=None, pattern=r"^[A-Za-z]{2,3}([-_][A-Za-z0-9]+)*$")
    max_token_length: PositiveInt = 1000


class PhraseSettings(SettingsSection):
    passes: int = Field(default=0, ge=0, le=8)
    scoring: Literal["mikolov", "npmi"] = "mikolov"
    threshold: float | None = None
    min_count: PositiveInt = 5

    @model_validator(mode="after")
    def _check_threshold_range(self) -> Self:
        if self.scoring == "npmi" and not -1 <= (self.threshold or 0) <= 1:
            raise ValueError(
                f"phrases.threshold={self.threshold} must be between -1 and 1 "
                "with phrases.scoring=npmi"
            )
        return self


class VocabSettings(SettingsSection):
    min_count: PositiveInt = 5
    max_size: PositiveInt | None = None
    stop_words: Uri | None = None
    fixed: Uri | None = None


class PairSettings(SettingsSection):
    window: int = Field(default=5, gt=0, le=1000)
    dynamic_window: bool = True
    subsample: Annotated[float, Field(ge=0, le=1)] | Literal["auto"] = "auto"
    draws: PositiveInt | None = None
    layout: Literal["flat", "compact"] = "flat"


class TrainSettings(SettingsSection):
    dim: int = Field(default=128, gt=0, le=8192)
    negatives: int = Field(default=5, gt=0, le=100)
    epochs: PositiveInt = 5
    rate: Annotated[float, Field(gt=0)] | None = None
    negative_exponent: float = Field(default=0.75, ge=-4, le=4)
    objective: Literal["negative_sampling", "softmax"] = "negative_sampling"
    backend: Literal["auto", "xla", "cpu"] = "auto"
    threads: PositiveInt | None = None
    devices: PositiveInt | None = None
    tiles_per_step: Annotated[int, Field(gt=0, le=16384)] | None = None
    checkpoint_seconds: float = Field(default=600, ge=0)
    checkpoint_dir: Uri | None = None
    init_from: Uri | None = None
    keep_absent: bool = True
    max_absent_retrains: PositiveInt | None = None
    old_share: float = Field(default=0.5, ge=0, lt=1)
    align_to: Uri | None = None
    subwords: bool = False
    min_ngram: PositiveInt = 3
    max_ngram: int = Field(default=6, gt=0, le=16)
    buckets: int = Field(default=2_000_000, gt=0, le=1 << 28)
    coordinator: str | None = None
    processes: PositiveInt = 1
    process_id: int = Field(default=0, ge=0)

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.min_ngram > self.max_ngram:
            raise ValueError(
                f"train.min_ngram={self.min_ngram} must be <= train.max_ngram={self.max_ngram}"
            )
        if self.process_id >= self.processes:
            raise ValueError(
                f"train.process_id={self.process_id} must be < train.processes={self.processes}"
            )
        if self.processes > 1 and not self.coordinator:
            raise ValueError(
                f"train.processes={self.processes} requires train.coordinator; "
                "set it to the host:port of process 0"
            )
        if self.backend == "cpu" and self.needs_xla:
            raise ValueError(
                "train.backend=cpu does not support train.objective=softmax, train.devices > 1 "
                "or train.processes > 1; set train.backend=xla"
            )
        return self

    @property
    def needs_xla(self) -> bool:
        return self.objective == "softmax" or self.processes > 1 or (self.devices or 1) > 1


class GateSettings(SettingsSection):
    similarity: Uris = ()
    analogies: Uris = ()
    next_item: bool = False
    min_score: float | None = None
    min_coverage: float = Field(default=0.25, ge=0, le=1)
    min_corpus_fraction: float = Field(default=0.1, ge=0, le=1)

    @property
    def has_evaluation(self) -> bool:
        return bool(self.similarity or self.analogies or self.next_item)

    @model_validator(mode="after")
    def _check_evaluation_files(self) -> Self:
        if self.min_score is not None and not self.has_evaluation:
            raise ValueError(
                f"gate.min_score={self.min_score} requires evaluation files; "
                "set gate.similarity or gate.analogies, or gate.next_item for events"
            )
        return self


class PublishSettings(SettingsSection):
    keep_previous: int = Field(default=1, ge=0, le=100)


class TrackingSettings(SettingsSection):
    tensorboard: Uri | None = None
    # The URI may hold a password, so it is never logged or stored.
    mlflow: str | None = Field(default=None, repr=False)
    mlflow_experiment: str = Field(default="skipstream", min_length=1)


class SparkSettings(SettingsSection):
    master: str | None = None
    # The URL may hold a token, so it is never logged or stored.
    remote: str | None = Field(default=None, repr=False)


class Settings(SettingsSection):
    seed: int = Field(default=0, ge=0, lt=1 << 63)
    input: InputSettings = InputSettings()
    events: EventSettings = EventSettings()
    tokenize: TokenizeSettings = TokenizeSettings()
    phrases: PhraseSettings = PhraseSettings()
    vocab: VocabSettings = VocabSettings()
    pairs: PairSettings = PairSettings()
    train: TrainSettings = TrainSettings()
    gate: GateSettings = GateSettings()
    publish: PublishSettings = PublishSettings()
    tracking: TrackingSettings = TrackingSettings()
    spark: SparkSettings = SparkSettings()

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.input.format != "events" and self.events != EventSettings():
            raise ValueError("the events.* settings apply to a log; set input.format=events")
        if self.input.deduplicate and self.input.format in ("pairs", "events"):
            raise ValueError(
                f"input.deduplicate removes lines of text, but input.format={self.input.format}, "
                "whose repeated rows are frequencies; set input.deduplicate=false"
            )
        if self.input.format == "pairs" and self.phrases.passes:
            raise ValueError(
                f"phrases.passes={self.phrases.passes} requires sentences, but input.format=pairs; "
                "set phrases.passes=0"
            )
        return self

    @property
    def draw_count(self) -> int:
        """The number of epochs of pairs that are written. Training cycles through them."""
        return min(self.pairs.draws or self.train.epochs, self.train.epochs)

    def to_flat_dict(self) -> dict[str, Any]:
        """Return every setting by dotted key, such as `train.dim`."""
        return dict(flatten_settings(self.model_dump()))


def flatten_settings(nested: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield (dotted key, value) for each leaf of `nested`, with paths converted to strings."""
    for key, value in nested.items():
        # YAML parses a section without entries, such as `train:`, as None.
        is_empty_section = value is None and not prefix and key in Settings.model_fields
        if isinstance(value, Mapping):
            yield from flatten_settings(value, f"{prefix}{key}.")
        elif not is_empty_section:
            yield f"{prefix}{key}", os.fspath(value) if isinstance(value, os.PathLike) else value
