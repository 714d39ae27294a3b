"""The checks and defaults that the arguments of `evaluate` and `sweep` have in common."""

from collections.abc import Mapping
from typing import Any

from skipstream.errors import InputError
from skipstream.settings import GateSettings


def check_evaluation_arguments(
    has_files: bool, next_item: bool, options: Mapping[str, Any]
) -> None:
    """Raise InputError if nothing is evaluated, or if one of `options` would have no effect."""
    if not has_files and not next_item:
        raise InputError(
            "no evaluation file; pass at least one --similarity FILE or --analogies FILE, "
            "or --next-item"
        )
    if not next_item and any(options.get(name) is not None for name in ("top_k", "exclude_seen")):
        raise InputError("--top-k, --exclude-seen and --include-seen require --next-item")


def choose_min_coverage(min_score: float | None, min_coverage: float | None) -> float | None:
    """Return `min_coverage`. With `min_score`, it defaults to that of the gate."""
    if min_score is not None and min_coverage is None:
        return GateSettings().min_coverage
    return min_coverage
