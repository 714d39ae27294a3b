"""The commands that change an output directory, as Python functions.

All stages accept the same keywords, so one set of arguments can be passed to each. A stage that
runs alone inherits the settings of previous stages from their manifests.
"""

# Keeps annotations as strings, so that inspect.signature works without importing pyspark.
from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Unpack

from skipstream.errors import InputError
from skipstream.orchestration.commands import Summary, run_command
from skipstream.orchestration.options import StageOptions, expand_options, resolve_options
from skipstream.orchestration.rollback import RollbackResult, restore_previous_model
from skipstream.orchestration.stages.base import Corpus
from skipstream.orchestration.sweep.results import SweepResult
from skipstream.orchestration.tracking.report import CallbackError
from skipstream.storage.errors import translate_storage_error
from skipstream.storage.path import AnyPath, StoragePath


@expand_options
def run(
    input: Corpus | None = None, output: AnyPath | None = None, **options: Unpack[StageOptions]
) -> Summary:
    """Run every stage that is not up to date, from the corpus to embeddings/.

    Args:
        input: A file, directory or glob, a list of these, or a Spark DataFrame. Omit it if
            input.table is set.
        output: The output directory, local or remote. It is created if necessary.

    Returns:
        A `Summary` with the status, row count and counters of each stage.

    Raises:
        InputError: The input, a setting or the installation is invalid.
        GateError: The new model failed the gate or was rolled back, and is not published.
        DamagedError: A stored file is corrupt.
        DivergedError: Training produced values that are not finite.
        RetryableError: Storage or Spark failed, or another run has locked `output`.
    """
    return invoke_command("run", input, output, options)


@expand_options
def prepare(
    input: Corpus | None = None, output: AnyPath | None = None, **options: Unpack[StageOptions]
) -> Summary:
    """Run the Spark stages that are not up to date: all but training.

    `input`, `output`, the result and the exceptions are as for `run`.
    """
    return invoke_command("prepare", input, output, options)


@expand_options
def tokenize(
    input: Corpus | None = None, output: AnyPath | None = None, **options: Unpack[StageOptions]
) -> Summary:
    """Read the corpus and write tokens/.

    `input`, `output`, the result and the exceptions are as for `run`.
    """
    return invoke_command("tokenize", input, output, options)


@expand_options
def phrases(output: AnyPath, **options: Unpack[StageOptions]) -> Summary:
    """Find collocations and write phrases/ and phrased_tokens/. phrases.passes defaults to 1.

    `output` or `prepared` must contain tokens/. The result and the exceptions are as for `run`.
    """
    return invoke_command("phrases", None, output, options)


@expand_options
def vocab(output: AnyPath, **options: Unpack[StageOptions]) -> Summary:
    """Count phrased_tokens/ if it exists, or else tokens/, and write vocab/.

    `output` or `prepared` must contain tokens/. The result and the exceptions are as for `run`.
    """
    return invoke_command("vocab", None, output, options)


@expand_options
def pairs(output: AnyPath, **options: Unpack[StageOptions]) -> Summary:
    """Subsample the tokens, form windows and write pairs/.

    `output` or `prepared` must contain tokens/ and vocab/. The result and the exceptions are as
    for `run`.
    """
    return invoke_command("pairs", None, output, options)


@expand_options
def train(output: AnyPath, **options: Unpack[StageOptions]) -> Summary:
    """Train on pairs/, resuming from a checkpoint if there is one, and write embeddings/.

    `output` or `prepared` must contain vocab/ and pairs/. The result and the exceptions are as
    for `run`.
    """
    return invoke_command("train", None, output, options)


@expand_options
def sweep(
    input: Corpus | None = None,
    output: AnyPath | None = None,
    *,
    grid: Mapping[str, Iterable[Any]],
    similarity: AnyPath | Iterable[AnyPath] = (),
    analogies: AnyPath | Iterable[AnyPath] = (),
    next_item: bool = False,
    holdout: AnyPath | None = None,
    evaluation_options: Mapping[str, Any] | None = None,
    min_score: float | None = None,
    min_coverage: float | None = None,
    **options: Unpack[StageOptions],
) -> SweepResult:
    """Train and evaluate every combination of the values in `grid`, sharing common stages.

    Args:
        input: The corpus, as for `run`.
        output: The sweep's directory, local or remote. It is created if necessary.
        grid: The values to try, by dotted key or shorthand. They override all other settings.
        similarity: Word similarity files.
        analogies: Analogy files.
        next_item: Whether to predict the held-out events. Without this and any file, the gate's
            evaluation is used.
        holdout: Held-out events to predict instead of each trial's own.
        evaluation_options: Further keywords of `skipstream.evaluation.evaluate`, such as `top_k`.
        min_score: Reject a trial with a lower mean score.
        min_coverage: Reject a trial with a lower coverage of any file; 0.25 with `min_score`.

    Returns:
        The leaderboard, which is also written to `output` with the best trial's settings.

    Raises:
        InputError: An argument is invalid.
        GateError, DivergedError, InputError: No trial succeeded. The class is that of the first.
        DamagedError: A stored file is corrupt.
        RetryableError: Storage or Spark failed, or another sweep has locked `output`.
    """
    from skipstream.orchestration.sweep.command import run_sweep
    from skipstream.orchestration.sweep.scoring import TrialScorer

    scorer = TrialScorer(
        similarity_files=similarity,
        analogy_files=analogies,
        next_item=next_item,
        holdout=holdout,
        min_score=min_score,
        min_coverage=min_coverage,
        options=evaluation_options or {},
    )
    with _translate_errors():
        return run_sweep(input, _parse_output(output), grid, scorer, resolve_options(options))


def rollback(output: AnyPath) -> RollbackResult:
    """Publish the previous model again. Each call goes back by one more model.

    Args:
        output: The output directory, local or remote.

    Returns:
        The restored model's fingerprint and row count, and the path of the model that it replaced.

    Raises:
        InputError: `output` has no previous model.
        DamagedError: The previous model is corrupt. The published model is unchanged.
        RetryableError: Storage failed, or another run has locked `output`.
    """
    with _translate_errors():
        return restore_previous_model(_parse_output(output))


def invoke_command(
    command: str, corpus: Corpus | None, output: AnyPath | None, options: StageOptions
) -> Summary:
    """Run the stage command named `command`."""
    with _translate_errors():
        return run_command(command, corpus, _parse_output(output), *resolve_options(options))


def _parse_output(output: AnyPath | None) -> StoragePath:
    if output is None:
        raise InputError("output is missing; pass the output directory")
    return StoragePath.parse(output)


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except CallbackError as error:
        raise error.original from error.original.__cause__
    except OSError as error:
        raise translate_storage_error("storage failed", error) from error
