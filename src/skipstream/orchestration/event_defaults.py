"""Defaults for `input.format=events`, which follow from the size of the log.

They were chosen on validation data; see docs/guides/recommendations.md.
"""

import logging
from collections.abc import Mapping
from typing import Any

from skipstream.orchestration.registry import StageDefinition
from skipstream.settings import Settings
from skipstream.storage.path import StoragePath
from skipstream.tables.counters import EmbeddingCounters, VocabCounters
from skipstream.tables.table import Table

log = logging.getLogger(__name__)

# Training continues until the mean item has been a center this many times.
_OCCURRENCES_PER_ITEM = 600
_MIN_EPOCHS, _MAX_EPOCHS = 5, 30
# At the rate for text, the vectors overfit the few events of each item.
_RATE, _MAX_RATE = 0.025, 0.08
# From this many events, pairs/ is large enough for its size to matter.
_LARGE_EVENT_COUNT = 10_000_000
_LARGE_LOG_DRAWS = 2


def choose_event_defaults(
    event_count: int, item_count: int, explicit_epochs: int | None = None
) -> dict[str, Any]:
    """Return the defaults, by dotted key, for `event_count` events of `item_count` items."""
    epochs = round(_OCCURRENCES_PER_ITEM * item_count / event_count)
    epochs = min(max(epochs, _MIN_EPOCHS), _MAX_EPOCHS)
    # A higher rate compensates for fewer epochs.
    rate = _RATE * max(epochs / (explicit_epochs or epochs), 1)
    defaults: dict[str, Any] = {
        # Subsampling would lower the recommendation scores of the most popular items.
        "pairs.subsample": 0.0,
        "train.dim": 32 if item_count < 1000 else 64 if item_count < 100_000 else 128,
        "train.epochs": epochs,
        "train.rate": round(min(rate, _MAX_RATE), 4),
        "train.negative_exponent": 0.4,
    }
    if event_count >= _LARGE_EVENT_COUNT:
        defaults |= {"pairs.layout": "compact", "pairs.draws": _LARGE_LOG_DRAWS}
    return defaults


def apply_event_defaults(
    settings: Settings, stage: StageDefinition, tables: Mapping[str, Table]
) -> Settings:
    """Return `settings` with the defaults for a log instead of those that were not set.

    `tables` are the upstream tables of `stage`. Before vocab/ exists, nothing changes.
    """
    if settings.input.format != "events" or "vocab" not in tables:
        return settings
    vocab = VocabCounters.from_dict(tables["vocab"].manifest.counters)
    explicit_epochs = settings.train.epochs if "epochs" in settings.train.model_fields_set else None
    defaults = choose_event_defaults(vocab.kept_words, vocab.size, explicit_epochs)
    # The dimension must not change when a retrained log grows past a threshold.
    if pretrained_dim := _read_pretrained_dim(settings):
        defaults["train.dim"] = pretrained_dim
    descriptions = []
    for key, value in defaults.items():
        section_name, _, name = key.partition(".")
        section = getattr(settings, section_name)
        if name not in section.model_fields_set:
            section = section.model_copy(update={name: value})
            settings = settings.model_copy(update={section_name: section})
            if stage.depends_on_setting(key):
                descriptions.append(f"{key}={value}")
    if descriptions:
        log.info(
            f"{stage.name}: defaults for {vocab.kept_words:,} events of {vocab.size:,} items: "
            + ", ".join(descriptions)
        )
    return settings


def _read_pretrained_dim(settings: Settings) -> int | None:
    """Return the dimension of the skipstream model that training starts from or aligns to."""
    if not (source := settings.train.init_from or settings.train.align_to):
        return None
    path = StoragePath.parse(source)
    if path.is_file():
        return None
    table = Table.find(path.parent if path.name == "embeddings" else path, "embeddings")
    return EmbeddingCounters.from_dict(table.manifest.counters).dim if table else None
