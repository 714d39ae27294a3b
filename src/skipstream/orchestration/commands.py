"""Runs one command: resolves its settings, locks the output, and runs and publishes its stages."""

import pkgutil
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, replace
from itertools import groupby
from typing import TYPE_CHECKING, Any

from skipstream.errors import InputError
from skipstream.orchestration.prepared import (
    OverlayDirectory,
    PreparedTableChangedError,
    PreparedTables,
)
from skipstream.orchestration.registry import COMMANDS, StageDefinition
from skipstream.orchestration.runner import StageResult, StageRunner
from skipstream.orchestration.spark_scope import SparkScope
from skipstream.orchestration.stages.base import Corpus, Stage, StageContext
from skipstream.orchestration.stages.prepared_tokens import PreparedTokensStage
from skipstream.orchestration.stages.train import TrainStage
from skipstream.orchestration.tracking.report import TrainingCallback
from skipstream.orchestration.workspace import Workspace
from skipstream.settings import build_settings
from skipstream.storage.path import StoragePath
from skipstream.tables.journal import check_ownership
from skipstream.tables.table import Table

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


@dataclass(frozen=True)
class Summary:
    """The result of a command. `--json` prints `to_dict()`.

    Attributes:
        output: The absolute path or URI of the output directory.
        seconds: The elapsed time of the command.
        stages: The outcome of each stage, by name, in execution order.
    """

    output: str
    seconds: float
    stages: dict[str, StageResult]

    def to_dict(self) -> dict[str, Any]:
        return {"status": "ok", **asdict(self)}


def run_command(
    command: str,
    corpus: Corpus | None,
    output: StoragePath,
    overrides: Mapping[str, Any],
    force: bool = False,
    spark: SparkSession | SparkScope | None = None,
    verbose: bool = False,
    prepared: StoragePath | None = None,
    callback: TrainingCallback | None = None,
) -> Summary:
    """Run `command`, a key of `COMMANDS`, with the settings that `overrides` has by dotted key."""
    start_time = time.monotonic()
    definition = COMMANDS[command]
    prepared_tables = PreparedTables(prepared, output) if prepared else None
    if prepared_tables and definition.reads_corpus:
        overrides = prepared_tables.inherit_settings(overrides, has_input=corpus is not None)
    settings = build_settings(overrides)
    workspace = Workspace(output, prepared_tables)
    shutdown_executor = ThreadPoolExecutor(1)
    session = getattr(corpus, "sparkSession", spark)  # A DataFrame is bound to its own session.
    spark_scope = SparkScope(session, settings.spark, verbose, shutdown_executor)
    spark_scope.start_session_on_yarn(any(stage.uses_spark for stage in definition.stages))
    context = StageContext(settings, corpus, workspace, spark_scope, force, callback)

    if definition.reads_corpus:
        # Stages validate their arguments on creation, before anything is written.
        stages = _create_corpus_stages(definition.stages, context)
        with _lock_output(context, shutdown_executor):
            results = _run_stages(stages, context, {})
    elif not prepared and not output.is_directory():
        raise InputError(f"{output}: no such directory; `skipstream run` creates it")
    elif command == "train" and settings.train.process_id > 0:
        # Only process 0 locks the output and publishes.
        tables, settings = TrainStage.open_inputs(
            OverlayDirectory(output, prepared_tables), overrides
        )
        stage = TrainStage(definition.stages[0], replace(context, settings=settings))
        stage.resolve_settings(tables)
        stage.run_secondary_process(tables)
        results = {}
    else:
        with _lock_output(context, shutdown_executor):
            results = _run_single_stage(definition.stages[0], context, overrides)
    return Summary(output.uri, round(time.monotonic() - start_time, 3), results)


@contextmanager
def _lock_output(context: StageContext, shutdown_executor: Executor) -> Iterator[None]:
    """Hold the lock until Spark has stopped, so that no task writes after the final cleanup."""
    workspace, prepared = context.workspace, context.workspace.prepared
    with workspace.acquire_lock(), shutdown_executor:
        try:
            with prepared.translate_errors() if prepared else nullcontext():
                yield
        except PreparedTableChangedError:
            # A checkpoint may have been trained on pairs that its fingerprint does not describe.
            workspace.get_checkpoint_root(context.settings.train.checkpoint_dir).delete_directory()
            raise


def _load_stage_class(definition: StageDefinition) -> type[Stage]:
    return pkgutil.resolve_name(f"{__package__}.stages.{definition.implementation}")


def _create_corpus_stages(
    definitions: Sequence[StageDefinition], context: StageContext
) -> list[Stage]:
    # These checks come first because creating the tokenize stage lists the corpus.
    for definition in definitions:
        _load_stage_class(definition).check_corpus_command(context.settings)
    stage_classes = list(map(_load_stage_class, definitions))
    prepared, settings = context.workspace.prepared, context.settings
    if context.corpus is None and prepared and not prepared.is_other_catalog_table(settings):
        prepared.check_token_settings(settings)
        stage_classes[0] = PreparedTokensStage
    return [
        stage_class(definition, context)
        for stage_class, definition in zip(stage_classes, definitions, strict=True)
    ]


def _run_single_stage(
    definition: StageDefinition, context: StageContext, overrides: Mapping[str, Any]
) -> dict[str, StageResult]:
    stage_class = _load_stage_class(definition)
    directory = OverlayDirectory(context.workspace.output, context.workspace.prepared)
    tables, settings = stage_class.open_inputs(directory, overrides)
    context = replace(context, settings=settings)
    return _run_stages([stage_class(definition, context)], context, tables)


def _run_stages(
    stages: Sequence[Stage], context: StageContext, inputs: Mapping[str, Table]
) -> dict[str, StageResult]:
    """Run `stages`. Consecutive Spark stages replace published tables only if all succeed.

    If the gate may reject the model, they also wait for that, so that a rejection changes nothing.
    """
    for stage in stages:
        for name in stage.definition.get_enabled_table_names(context.settings):
            check_ownership(context.workspace.output / name)
    runner = StageRunner(context.workspace, context.force, inputs)
    for _, grouped_stages in groupby(stages, lambda stage: stage.definition.uses_spark):
        group = list(grouped_stages)
        with context.spark_scope:
            for stage in group:
                with context.spark_scope.track_stage(stage.definition.name):
                    stage.resolve_settings(runner.tables)
                    stage.run(runner)
                runner.publish_if_first_run(stage.definition)
        later_stages = stages[stages.index(group[-1]) + 1 :]
        for stage in later_stages:
            stage.resolve_settings(runner.tables)
        if not any(stage.may_reject_result(runner) for stage in later_stages):
            runner.publish()
        for stage in group:
            stage.clean_up(runner)
    return runner.results
