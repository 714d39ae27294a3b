"""The results of a sweep. Field names are also the keys that `--json` prints."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from skipstream.errors import DivergedError, GateError, InputError, SkipstreamError

type TrialStatus = Literal["ok", "low_coverage", "rejected", "diverged", "failed"]

# These errors end one trial, with the first matching status. Any other error ends the sweep.
ERROR_BY_STATUS: dict[TrialStatus, type[SkipstreamError]] = {
    "rejected": GateError,
    "low_coverage": GateError,
    "diverged": DivergedError,
    "failed": InputError,
}

# Scores are not comparable if one covers less than this fraction of what another covers.
_MIN_RELATIVE_COVERAGE = 0.5


@dataclass(frozen=True)
class TrialResult:
    """The outcome of one combination of settings.

    Attributes:
        output: The absolute path or URI of the trial's output directory.
        parameters: The value of each key of the grid, by dotted key.
        status: "ok", or the reason for which the trial cannot be the best.
        error: The message for a status other than "ok".
        score: The mean score; None if the trial has no model.
        scores: The score of each evaluation file, by name.
        coverage: The mean scored fraction of the evaluation files.
        training_seconds: The duration of the train stage, in whichever command ran it.
        evaluation_seconds: The duration of loading and scoring the model.
    """

    output: str
    parameters: dict[str, Any]
    status: TrialStatus
    error: str | None = None
    score: float | None = None
    scores: dict[str, float] = field(default_factory=dict)
    coverage: float | None = None
    training_seconds: float | None = None
    evaluation_seconds: float | None = None


@dataclass(frozen=True)
class SweepResult:
    """The result of a sweep.

    Attributes:
        output: The absolute path or URI of the sweep's directory.
        seconds: The elapsed time of the command.
        built_stages: The number of times that this command built each stage, by name.
        trials: The leaderboard, best first.
    """

    output: str
    seconds: float
    built_stages: dict[str, int]
    trials: list[TrialResult]

    @property
    def best(self) -> TrialResult:
        return self.trials[0]

    def to_dict(self) -> dict[str, Any]:
        return {"status": "ok", "best": asdict(self.best), **asdict(self)}


def rank_trials(results: Iterable[TrialResult], is_hit_rate: bool = False) -> list[TrialResult]:
    """Sort `results` by descending score, with the status "ok" first. Ties keep their order.

    If the score `is_hit_rate`, unscored targets count as misses. Otherwise the smallest vocabulary,
    which has only the easiest targets, would rank first.
    """
    results = list(results)
    max_coverage = max((r.coverage or 0 for r in results if r.status == "ok"), default=0)
    for index, result in enumerate(results):
        coverage = result.coverage or 0
        is_comparable = coverage > 0 and coverage >= _MIN_RELATIVE_COVERAGE * max_coverage
        if result.status != "ok" or is_comparable:
            continue
        if max_coverage:
            error = f"coverage {coverage:.3f} is less than half of the highest, {max_coverage:.3f}"
        else:
            error = "coverage is 0; pass evaluation files whose words are in the vocabulary"
        results[index] = replace(result, status="low_coverage", error=error)

    def get_sort_key(result: TrialResult) -> tuple[bool, bool, float]:
        weight = (result.coverage or 0) if is_hit_rate else 1
        return result.status != "ok", result.score is None, -round(weight * (result.score or 0), 12)

    return sorted(results, key=get_sort_key)
