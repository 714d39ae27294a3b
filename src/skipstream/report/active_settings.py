"""The settings that affected a model, with derived values resolved."""

from fnmatch import fnmatchcase
from typing import Any

from skipstream.tables.model import Model


def get_active_settings(model: Model) -> dict[str, Any]:
    """Return the settings of `model` by dotted key, without unset and inactive ones."""
    upstream = model.counters.get("upstream", {})
    pair_counters = upstream.get("pairs", {})
    settings = dict(model.settings)
    derived_values = {
        "tokenize.lowercase": settings.get("tokenize.mode") == "words",
        "pairs.subsample": pair_counters.get("subsample"),
        "pairs.draws": pair_counters.get("draws"),
        "train.rate": model.counters.get("learning_rate", "auto"),  # Release 0.1.0 recorded none.
        "train.tiles_per_step": model.embedding_counters.tiles_per_step,
    }
    for key, value in derived_values.items():
        if value is not None and settings.get(key) in (None, "auto"):
            settings[key] = value
    inactive_patterns = _find_inactive_patterns(settings, model.embedding_counters.pretokenized)
    return {
        key: value
        for key, value in settings.items()
        if value is not None and not any(fnmatchcase(key, pattern) for pattern in inactive_patterns)
    }


def _find_inactive_patterns(settings: dict[str, Any], is_pretokenized: bool) -> list[str]:
    """Return glob patterns for the keys that have no effect given the other `settings`."""
    input_format = settings.get("input.format")
    has_pairs = input_format == "pairs"
    is_inactive = {
        "input.center_column input.context_column": not has_pairs,
        "input.column": input_format in ("events", "pairs", "text", "wet", "wikiextractor"),
        "input.deduplicate": not settings.get("input.deduplicate"),
        "events.*": input_format != "events",
        "events.validation": not settings.get("events.holdout"),
        "input.delimiter input.quoting": input_format
        not in (None, "csv", "tsv", "pairs", "events"),
        "input.encoding": input_format == "parquet",
        "tokenize.mode tokenize.lowercase tokenize.language": has_pairs or is_pretokenized,
        "phrases.*": not settings.get("phrases.passes"),
        "vocab.min_count vocab.max_size train.keep_absent train.max_absent_retrains": bool(
            settings.get("vocab.fixed")
        ),
        "vocab.word_list_digest": True,
        "pairs.window pairs.dynamic_window": has_pairs,
        "train.negatives train.negative_exponent": settings.get("train.objective") == "softmax",
        "train.keep_absent train.old_share train.max_absent_retrains": (
            not settings.get("train.init_from")
        ),
        "train.max_absent_retrains": not settings.get("train.keep_absent"),
        "train.subwords train.*_ngram train.buckets": not settings.get("train.subwords"),
    }
    return [key for keys, applies in is_inactive.items() if applies for key in keys.split()]
