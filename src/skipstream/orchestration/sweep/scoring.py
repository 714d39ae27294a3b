"""Evaluates the model of a trial."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, Self

from skipstream.errors import InputError
from skipstream.evaluation import evaluate, find_gate_failure
from skipstream.evaluation.datasets import read_analogy_sections, read_similarity_dataset
from skipstream.evaluation.holdout import Holdout, open_model_holdout
from skipstream.evaluation.results import save_evaluation
from skipstream.orchestration.evaluation_arguments import (
    check_evaluation_arguments,
    choose_min_coverage,
)
from skipstream.orchestration.sweep.grid import Trial
from skipstream.orchestration.sweep.results import TrialResult
from skipstream.orchestration.tracking.observer import get_scores_by_name
from skipstream.reader.embeddings import Embeddings
from skipstream.settings import GateSettings
from skipstream.storage.path import AnyPath, StoragePath, to_path_list
from skipstream.tables.journal import read_timings
from skipstream.tables.model import Model
from skipstream.tables.table import Table

_OPTIONS = ("restrict_vocab", "word_columns", "score_column", "top_k", "exclude_seen")

type Paths = AnyPath | Iterable[AnyPath]


@dataclass(frozen=True)
class TrialScorer:
    similarity_files: Paths
    analogy_files: Paths
    next_item: bool
    holdout: AnyPath | None
    min_score: float | None
    min_coverage: float | None
    # Further keywords of `evaluate`.
    options: Mapping[str, Any]

    def apply_defaults(self, gate: GateSettings) -> Self:
        """Return a scorer that uses the evaluation of `gate` if this one has none."""
        similarity, analogies = map(to_path_list, (self.similarity_files, self.analogy_files))
        next_item = self.next_item or self.holdout is not None
        if not (similarity or analogies or next_item):
            similarity, analogies = list(gate.similarity), list(gate.analogies)
            next_item = gate.next_item
        return replace(
            self,
            similarity_files=similarity,
            analogy_files=analogies,
            next_item=next_item,
            min_coverage=choose_min_coverage(self.min_score, self.min_coverage),
        )

    def check_inputs(self, trials: Sequence[Trial]) -> None:
        """Raise InputError if the evaluation of one of `trials` is certain to fail."""
        if unknown_names := self.options.keys() - _OPTIONS:
            raise InputError(
                f"evaluation_options has the unknown key {min(unknown_names)}; "
                f"the keys are {', '.join(_OPTIONS)}"
            )
        has_files = bool(self.similarity_files or self.analogy_files)
        check_evaluation_arguments(has_files, self.next_item, self.options)
        columns = self.options.get("word_columns"), self.options.get("score_column")
        for path in to_path_list(self.similarity_files):
            read_similarity_dataset(StoragePath.parse(path), *columns)
        for path in to_path_list(self.analogy_files):
            read_analogy_sections(StoragePath.parse(path))
        if self.holdout is not None:
            next(Holdout.open(self.holdout).iter_batches(), None)
        elif self.next_item and not all(trial.settings.events.holdout for trial in trials):
            raise InputError(
                "--next-item requires held-out events; "
                "set input.format=events and events.holdout >= 1, or pass --holdout DIR"
            )

    def score_trial(self, trial: Trial, output: StoragePath) -> TrialResult:
        """Evaluate the model in `output`, and save the evaluation there for its report."""
        start_time = time.monotonic()
        model = Model(output, Table.open(output, "embeddings"))
        evaluation = evaluate(
            Embeddings.from_model(model, contexts=self.next_item),
            self.similarity_files,
            self.analogy_files,
            holdout=self.holdout or (open_model_holdout(model) if self.next_item else None),
            **self.options,
        )
        save_evaluation(model, evaluation)
        failure = find_gate_failure(
            evaluation, min_score=self.min_score, min_coverage=self.min_coverage
        )
        score = evaluation.to_dict()["score"]
        return TrialResult(
            output=output.uri,
            parameters=trial.parameters,
            status="rejected" if failure else "ok",
            error=failure,
            score=score,
            scores={} if score is None else get_scores_by_name(evaluation),
            coverage=fmean(result.coverage for result in evaluation.results),
            training_seconds=read_timings(output).get("train"),
            evaluation_seconds=round(time.monotonic() - start_time, 3),
        )
