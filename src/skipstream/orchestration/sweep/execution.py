"""Runs the stages of a sweep's trials.

Each distinct Spark stage has its own output directory, `prepared/STAGE-ID`, and reads its inputs
from that of the previous stage, as with `--prepared`. Each trial trains in `trials/ID`. All are
ordinary output directories, so a sweep resumes exactly as a single command does.
"""

import logging
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

from skipstream.errors import InputError, SkipstreamError
from skipstream.orchestration.commands import Summary, run_command
from skipstream.orchestration.options import ResolvedOptions
from skipstream.orchestration.prepared import PreparedTables
from skipstream.orchestration.registry import COMMANDS
from skipstream.orchestration.spark_scope import SparkScope
from skipstream.orchestration.stages.base import Corpus
from skipstream.orchestration.sweep.grid import Trial
from skipstream.orchestration.sweep.results import ERROR_BY_STATUS, TrialResult
from skipstream.orchestration.sweep.scoring import TrialScorer
from skipstream.storage.path import StoragePath

log = logging.getLogger(__name__)


@dataclass
class SweepRunner:
    corpus: Corpus | None
    output: StoragePath
    prepared: PreparedTables | None
    scorer: TrialScorer
    options: ResolvedOptions
    built_stages: Counter[str] = field(default_factory=Counter)
    # By stage id, the tables that the next stage reads, or the stage's error.
    _outcomes: dict[str, PreparedTables | InputError] = field(default_factory=dict)

    def run_trials(self, trials: Sequence[Trial]) -> list[TrialResult]:
        """Prepare all `trials` in one Spark session, and then train and evaluate each."""
        session = getattr(self.corpus, "sparkSession", self.options.spark)
        spark_settings, results = trials[0].settings.spark, []
        with ThreadPoolExecutor(1) as executor:
            with SparkScope(session, spark_settings, self.options.verbose, executor) as scope:
                scope.start_session_on_yarn(uses_spark=True)
                sources = [self._prepare_trial(trial, scope) for trial in trials]
            for number, (trial, source) in enumerate(zip(trials, sources, strict=True), 1):
                log.info("sweep: trial %d of %d: %s", number, len(trials), trial.label)
                results.append(result := self._run_trial(trial, source))
                if result.error:
                    log.warning("sweep: trial %d %s: %s", number, result.status, result.error)
                else:
                    log.info("sweep: trial %d scores %.4f", number, result.score)
        return results

    def _prepare_trial(self, trial: Trial, scope: SparkScope) -> PreparedTables | InputError:
        source = self.prepared
        for name, stage_id in trial.stage_ids.items():
            if not COMMANDS[name].stages[0].uses_spark:
                continue
            if stage_id not in self._outcomes:
                try:
                    self._outcomes[stage_id] = self._run_spark_stage(name, trial, source, scope)
                except InputError as error:
                    if COMMANDS[name].reads_corpus:
                        raise
                    self._outcomes[stage_id] = error
            if isinstance(outcome := self._outcomes[stage_id], InputError):
                return outcome
            source = outcome
        assert source is not None
        return source

    def _run_spark_stage(
        self, name: str, trial: Trial, source: PreparedTables | None, scope: SparkScope
    ) -> PreparedTables:
        """Run the stage `name`, and return a snapshot of its tables and of their inputs."""
        directory = self.output / f"prepared/{name}-{trial.stage_ids[name]}"
        corpus = self.corpus if COMMANDS[name].reads_corpus else None
        # Unlike `pairs`, `prepare` accepts any settings that result in the same upstream tables.
        command = "prepare" if name == "pairs" else name
        with _require_unchanged(source):
            summary = self._run_command(command, corpus, trial, directory, source, scope)
            if source and StoragePath.parse(summary.stages[name].table).parent != directory:
                source.use_table(COMMANDS[name].stages[0].main_table_name)
                return source
            tables = PreparedTables(directory, self.output)
        tables.use_all_tables()
        return tables

    def _run_trial(self, trial: Trial, source: PreparedTables | InputError) -> TrialResult:
        directory = self.output / f"trials/{trial.stage_ids['train']}"
        try:
            if isinstance(source, InputError):
                raise source
            with _require_unchanged(source):
                # `run` instead of `train`, for the same reason as `prepare` instead of `pairs`.
                self._run_command("run", None, trial, directory, source, None)
                return self.scorer.score_trial(trial, directory)
        except SkipstreamError as error:
            for status, error_class in ERROR_BY_STATUS.items():
                if isinstance(error, error_class):
                    return TrialResult(directory.uri, trial.parameters, status, str(error))
            raise

    def _run_command(
        self,
        command: str,
        corpus: Corpus | None,
        trial: Trial,
        directory: StoragePath,
        source: PreparedTables | None,
        scope: SparkScope | None,
    ) -> Summary:
        summary = run_command(
            command,
            corpus,
            directory,
            # Otherwise the vocab stage would use any phrases that `source` has.
            {"phrases.passes": trial.settings.phrases.passes} | trial.overrides,
            force=self.options.force,
            spark=scope or self.options.spark,
            verbose=self.options.verbose,
            prepared=source.directory if source else None,
            callback=self.options.callback,
        )
        for name, result in summary.stages.items():
            self.built_stages[name] += result.status == "made"
        return summary


def _require_unchanged(tables: PreparedTables | None) -> AbstractContextManager[None]:
    """Stop the sweep if `tables` have changed, instead of failing one trial after another."""
    if tables is None:
        return nullcontext()
    tables.verify_unchanged()
    return tables.translate_errors()
