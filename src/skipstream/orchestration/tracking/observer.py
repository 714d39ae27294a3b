"""Connects the trainer's progress reports to the gate's evaluation and to the callbacks."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from skipstream.orchestration.fingerprints import StageSpec
from skipstream.orchestration.tracking.report import TrainingCallback, TrainingReport
from skipstream.orchestration.tracking.trackers import open_mlflow_tracker, open_tensorboard_tracker
from skipstream.settings import Settings
from skipstream.storage.metadata import compute_fingerprint
from skipstream.storage.path import StoragePath
from skipstream.tables.staging import TableOutput

if TYPE_CHECKING:
    from skipstream.evaluation import Evaluation
    from skipstream.trainer.monitor import SnapshotWriter

# Evaluates the trainer's output tables as the gate does.
type SnapshotEvaluator = Callable[[dict[str, TableOutput]], Evaluation]


def get_scores_by_name(evaluation: Evaluation) -> dict[str, float]:
    """Return the score of each file. A repeated file name gets a numeric suffix."""
    scores: dict[str, float] = {}
    for index, (result, score) in enumerate(
        zip(evaluation.results, evaluation.scores, strict=True)
    ):
        scores[f"{result.name}-{index + 1}" if result.name in scores else result.name] = score
    return scores


@dataclass(frozen=True)
class CallbackObserver:
    output: StoragePath
    callbacks: list[TrainingCallback]
    evaluate_snapshot: SnapshotEvaluator | None

    def observe_progress(self, *, write_snapshot: SnapshotWriter | None, **fields: Any) -> None:
        score, scores = None, {}
        if fields["is_epoch_end"] and write_snapshot and self.evaluate_snapshot:
            outputs = write_snapshot()
            evaluation = self.evaluate_snapshot(outputs)
            score, scores = evaluation.score, get_scores_by_name(evaluation)
            for output in outputs.values():
                for file in output.files:
                    file.path.delete()
        report = TrainingReport(output=self.output.uri, score=score, scores=scores, **fields)
        for callback in self.callbacks:
            callback(report)


@contextmanager
def open_observer(
    settings: Settings,
    output: StoragePath,
    spec: StageSpec,
    callback: TrainingCallback | None,
    evaluate_snapshot: SnapshotEvaluator | None,
) -> Iterator[CallbackObserver | None]:
    """Yield the observer of one training run, or None if nothing receives its reports."""
    tracking, run_name = settings.tracking, f"{output.name}-{spec.fingerprint[:8]}"
    trackers = []
    if tracking.tensorboard:
        trackers.append(open_tensorboard_tracker(tracking.tensorboard, run_name))
    if tracking.mlflow:
        training_id = compute_fingerprint(output.uri, spec.fingerprint)
        trackers.append(open_mlflow_tracker(tracking, run_name, training_id, spec.settings))
    with ExitStack() as stack:
        callbacks = [stack.enter_context(tracker) for tracker in trackers]
        if callback is not None:
            callbacks.append(callback)
        yield CallbackObserver(output, callbacks, evaluate_snapshot) if callbacks else None
