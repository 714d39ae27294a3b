"""The interface of a training callback."""

from collections.abc import Callable
from dataclasses import dataclass

from skipstream.errors import InputError


@dataclass(frozen=True)
class TrainingReport:
    """The state of training after a batch.

    Attributes:
        output: The absolute path or URI of the output directory.
        epoch: The 1-based number of the epoch that the batch belongs to.
        is_epoch_end: Whether the batch is the last of that epoch.
        fraction_complete: The fraction of all epochs' pairs that has been trained.
        pair_count: The number of those pairs.
        loss: The latest estimate of the loss per pair.
        learning_rate: The learning rate of the last step.
        pairs_per_second: The speed since the previous report, excluding the time of reporting.
        score: At the end of an epoch, the gate's mean score if it has an evaluation; else None.
        scores: The gate's score for each evaluation file, by name. Empty if `score` is None.
    """

    output: str
    epoch: int
    is_epoch_end: bool
    fraction_complete: float
    pair_count: int
    loss: float
    learning_rate: float
    pairs_per_second: float
    score: float | None
    scores: dict[str, float]

    def to_metrics(self) -> dict[str, float]:
        """Return the values that are sent to TensorBoard and MLflow, by metric name."""
        metrics = {
            "train/loss": self.loss,
            "train/learning_rate": self.learning_rate,
            "train/pairs_per_second": self.pairs_per_second,
        }
        if self.score is not None:
            metrics["gate/score"] = self.score
        return metrics | {f"gate/scores/{name}": score for name, score in self.scores.items()}


type TrainingCallback = Callable[[TrainingReport], object]


class CallbackError(Exception):
    """Carries a callback's exception past the handlers for storage errors and failed trials."""

    def __init__(self, original: Exception) -> None:
        super().__init__(original)
        self.original = original


def wrap_user_callback(callback: TrainingCallback) -> TrainingCallback:
    """Return a function that calls `callback`, and raises its exceptions as CallbackError."""
    if not callable(callback):
        raise InputError(f"callback={callback!r} is not callable; pass a function of one argument")

    def call_callback(report: TrainingReport) -> None:
        try:
            callback(report)
        except Exception as error:
            raise CallbackError(error) from None

    return call_callback
