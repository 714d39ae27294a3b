"""Runs one sweep: validates its arguments, locks its directory, and writes its results."""

import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from skipstream.errors import InputError
from skipstream.orchestration.gate import check_gate_files
from skipstream.orchestration.options import ResolvedOptions
from skipstream.orchestration.prepared import PreparedTables
from skipstream.orchestration.stages.base import Corpus
from skipstream.orchestration.stages.train import TrainStage
from skipstream.orchestration.sweep.execution import SweepRunner
from skipstream.orchestration.sweep.grid import Trial, expand_grid
from skipstream.orchestration.sweep.leaderboard import RESULT_FILES, write_result_files
from skipstream.orchestration.sweep.results import ERROR_BY_STATUS, SweepResult, rank_trials
from skipstream.orchestration.sweep.scoring import TrialScorer
from skipstream.orchestration.tracking.trackers import check_trackers
from skipstream.orchestration.workspace import Workspace
from skipstream.storage.metadata import StoredRecord, write_record
from skipstream.storage.path import StoragePath
from skipstream.tables.names import WORK_DIRECTORY

# Marks a directory in which a sweep may replace RESULT_FILES.
_MARKER_FILE = f"{WORK_DIRECTORY}/sweep.json"


def run_sweep(
    corpus: Corpus | None,
    output: StoragePath,
    grid: Mapping[str, Iterable[Any]],
    scorer: TrialScorer,
    options: ResolvedOptions,
) -> SweepResult:
    start_time = time.monotonic()
    prepared, overrides = None, options.overrides
    if options.prepared:
        prepared = PreparedTables(options.prepared, output)
        overrides = prepared.inherit_settings(overrides, has_input=corpus is not None)
        # The trials must not be trained on different versions of the corpus.
        prepared.use_table("tokens")
    trials = expand_grid(grid, overrides)
    scorer = scorer.apply_defaults(trials[0].settings.gate)
    scorer.check_inputs(trials)
    _check_trials(trials, corpus, prepared)
    _check_directory(output)

    runner = SweepRunner(corpus, output, prepared, scorer, options)
    with Workspace(output).acquire_lock():
        write_record(output / _MARKER_FILE, StoredRecord())
        is_hit_rate = not (scorer.similarity_files or scorer.analogy_files)
        results = rank_trials(runner.run_trials(trials), is_hit_rate)
        best = results[0]
        best_trial = next(trial for trial in trials if trial.parameters == best.parameters)
        write_result_files(output, results, best_trial if best.status == "ok" else None)
    if best.status != "ok":
        error_class = ERROR_BY_STATUS[best.status]
        raise error_class(f"no trial succeeded; with {best_trial.label}: {best.error}")
    seconds = round(time.monotonic() - start_time, 3)
    return SweepResult(output.uri, seconds, dict(runner.built_stages), results)


def _check_trials(
    trials: Sequence[Trial], corpus: Corpus | None, prepared: PreparedTables | None
) -> None:
    """Raise InputError now for what a stage would reject after other stages have run."""
    check_gate_files(trials[0].settings.gate)
    check_trackers(trials[0].settings.tracking)
    for trial in trials:
        TrainStage.check_corpus_command(trial.settings)
        if corpus is None and prepared and not prepared.is_other_catalog_table(trial.settings):
            prepared.check_token_settings(trial.settings)
        elif corpus is None and not trial.settings.input.table:
            raise InputError("the input is missing; pass --input or --prepared, or set input.table")


def _check_directory(directory: StoragePath) -> None:
    if directory.is_file() or (directory / _MARKER_FILE).is_file():
        return
    for name in RESULT_FILES:
        if (directory / name).is_file():
            raise InputError(
                f"{directory / name} is not a file that skipstream wrote; "
                "move it away, or choose another --output"
            )
