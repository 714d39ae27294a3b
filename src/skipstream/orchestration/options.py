"""The keywords that the stage functions and `sweep` have in common."""

# Keeps annotations as strings, so that inspect.signature works without importing pyspark.
from __future__ import annotations

import difflib
import functools
import inspect
from annotationlib import Format, get_annotations
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypedDict

from skipstream.orchestration.overrides import merge_overrides
from skipstream.orchestration.tracking.report import TrainingCallback, wrap_user_callback
from skipstream.settings import SHORTHANDS
from skipstream.storage.path import AnyPath, StoragePath

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


class StageOptions(TypedDict, total=False):
    """Keyword Args:
    config: A YAML file of settings.
    settings: A nested or dotted mapping of settings, which overrides `config`. The next seven
        keywords override `settings` unless they are None.
    dim: The length of the vectors (train.dim).
    window: The maximum distance from a word to its context (pairs.window).
    negatives: The number of negative samples per pair (train.negatives).
    min_count: The minimum count of a word in the vocabulary (vocab.min_count).
    subsample: The threshold for dropping frequent words; 0 disables it (pairs.subsample).
    epochs: The number of passes over the corpus (train.epochs).
    seed: The random seed (seed).
    spark: The session of the Spark stages; by default the active one, or else a temporary one.
        A DataFrame always uses its own session.
    force: Rerun stages that are up to date. In training, also ignore any checkpoint, skip the
        check of gate.min_corpus_fraction, and allow a model that was rolled back.
    verbose: Show the log of a Spark session that skipstream starts.
    prepared: Another output directory, whose tables are reused and never written. With it,
        `input` is optional.
    callback: Receives a `TrainingReport` after every 2% of training, minute and epoch. An
        exception that it raises stops the command and reaches the caller unchanged.
    """

    config: AnyPath | None
    settings: Mapping[str, Any] | None
    dim: int | None
    window: int | None
    negatives: int | None
    min_count: int | None
    subsample: float | Literal["auto"] | None
    epochs: int | None
    seed: int | None
    spark: SparkSession | None
    force: bool
    verbose: bool
    prepared: AnyPath | None
    callback: TrainingCallback | None


class ResolvedOptions(NamedTuple):
    """`StageOptions` as the trailing arguments of `run_command`."""

    # The settings that were given, by dotted key.
    overrides: dict[str, Any]
    force: bool
    spark: SparkSession | None
    verbose: bool
    prepared: StoragePath | None
    callback: TrainingCallback | None


def resolve_options(options: StageOptions) -> ResolvedOptions:
    shorthands = {name: options.get(name) for name in SHORTHANDS}
    prepared, callback = options.get("prepared"), options.get("callback")
    return ResolvedOptions(
        overrides=merge_overrides(options.get("config"), options.get("settings"), shorthands),
        force=options.get("force", False),
        spark=options.get("spark"),
        verbose=options.get("verbose", False),
        prepared=None if prepared is None else StoragePath.parse(prepared),
        callback=None if callback is None else wrap_user_callback(callback),
    )


def expand_options[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Make `**options: Unpack[StageOptions]` behave like explicit keywords at run time.

    They then appear in the signature and the docstring, and any other keyword is a TypeError.
    """
    signature = inspect.signature(function)
    *parameters, _ = signature.parameters.values()
    parameters += [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=False if annotation == "bool" else None,
            annotation=annotation,
        )
        for name, annotation in get_annotations(StageOptions, format=Format.STRING).items()
    ]
    names = [parameter.name for parameter in parameters]

    @functools.wraps(function)
    def call_with_valid_keywords(*arguments: P.args, **keywords: P.kwargs) -> R:
        for name in keywords:
            if name not in names:
                matches = difflib.get_close_matches(name, names, n=1)
                raise TypeError(
                    f"{function.__name__}() got an unexpected keyword argument {name!r}"
                    + "".join(f". Did you mean {match!r}?" for match in matches)
                )
        return function(*arguments, **keywords)

    vars(call_with_valid_keywords)["__signature__"] = signature.replace(parameters=parameters)
    if function.__doc__ and StageOptions.__doc__:  # `python -OO` removes docstrings.
        keyword_section = StageOptions.__doc__.strip().replace("\n", "\n    ")
        call_with_valid_keywords.__doc__ = f"{function.__doc__}\n{keyword_section}\n"
    return call_with_valid_keywords
