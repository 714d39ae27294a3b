"""The `evaluate` command."""

import logging
from typing import TYPE_CHECKING, Any

import click

from skipstream.errors import GateError, InputError, SkipstreamError, escape_control_characters
from skipstream.jobs.model_options import (
    POSITIVE_INT,
    print_table,
    unicode_errors_option,
)
from skipstream.jobs.terminal import json_option, print_json, report_errors

if TYPE_CHECKING:
    from skipstream.evaluation import Evaluation
    from skipstream.reader.embeddings import Embeddings
    from skipstream.tables.model import Model
    from skipstream.tables.table import Table

log = logging.getLogger(__name__)


@click.command("evaluate")
@click.argument("model_paths", metavar="DIR...", nargs=-1, required=True)
@click.option(
    "--similarity",
    "similarity_files",
    multiple=True,
    metavar="FILE",
    help="A file with two words and a score per line.",
)
@click.option(
    "--analogies",
    "analogy_files",
    multiple=True,
    metavar="FILE",
    help="A file with four words per line.",
)
@click.option(
    "--word-columns",
    nargs=2,
    metavar="COLUMN COLUMN",
    help="The word columns of the similarity files, by header name or 1-based number.",
)
@click.option("--score-column", metavar="COLUMN", help="Their score column, likewise.")
@click.option(
    "--among",
    type=POSITIVE_INT,
    help="Use this many of the most frequent words for analogies.  [default: 30000]",
)
@click.option("--next-item", is_flag=True, help="Predict the held-out events in DIR/holdout.")
@click.option(
    "--holdout", "holdout_path", metavar="DIR", help="Predict these held-out events instead."
)
@click.option("-k", "--top-k", type=POSITIVE_INT, help="The K of HR@K and NDCG@K.  [default: 10]")
@click.option(
    "--exclude-seen/--include-seen",
    default=None,
    help="Whether to exclude a group's earlier items from its recommendations.  "
    "[default: exclude them if fewer than 1% of targets are repeats]",
)
@click.option(
    "--min-score", type=click.FloatRange(-1, 1), help="Exit with code 3 if the mean score is lower."
)
@click.option(
    "--min-coverage",
    type=click.FloatRange(0, 1),
    help="Exit with code 3 if the scored fraction of any file is lower.  "
    "[default: 0.25 with --min-score]",
)
@unicode_errors_option
@json_option
def run_evaluate(
    model_paths: tuple[str, ...],
    among: int | None,
    next_item: bool,
    holdout_path: str | None,
    top_k: int | None,
    min_score: float | None,
    min_coverage: float | None,
    unicode_errors: str,
    as_json: bool,
    **options: Any,
) -> None:
    """Score one model, or compare several. Both file options may be repeated."""
    from skipstream.evaluation import DEFAULT_RESTRICT_VOCAB, find_gate_failure
    from skipstream.evaluation.next_item import DEFAULT_TOP_K
    from skipstream.orchestration.evaluation_arguments import (
        check_evaluation_arguments,
        choose_min_coverage,
    )

    next_item = next_item or holdout_path is not None
    has_files = bool(options["similarity_files"] or options["analogy_files"])
    check_evaluation_arguments(has_files, next_item, options | {"top_k": top_k})
    options |= {"restrict_vocab": among or DEFAULT_RESTRICT_VOCAB, "top_k": top_k or DEFAULT_TOP_K}
    min_coverage = choose_min_coverage(min_score, min_coverage)

    evaluations, statuses, failures = [], [], []
    for path in model_paths:
        evaluation = _evaluate_model(path, next_item, holdout_path, unicode_errors, options)
        failure = find_gate_failure(evaluation, min_score=min_score, min_coverage=min_coverage)
        if failure:
            failures.append(failure if len(model_paths) == 1 else f"{path}: {failure}")
        evaluations.append((path, evaluation))
        statuses.append(_build_status([failure] if failure else []) | evaluation.to_dict())
    status = _build_status(failures)
    if not as_json:
        _print_evaluations(evaluations)
    elif len(model_paths) == 1:
        print_json(statuses[0])
    else:
        models = [{"model": path} | item for path, item in zip(model_paths, statuses, strict=True)]
        print_json(status | {"models": models})
    if failures:
        # Handled here, because the top-level handler would print a second JSON object.
        with report_errors():
            raise GateError(status["error"])


def _build_status(failures: list[str]) -> dict[str, Any]:
    if not failures:
        return {"status": "ok"}
    remedy = "check the corpus and the settings, or lower --min-score or --min-coverage"
    error = "; ".join([*failures, remedy])
    return {"status": "failed", "error": error, "exit_code": GateError.exit_code}


def _evaluate_model(
    path: str,
    next_item: bool,
    holdout_path: str | None,
    unicode_errors: str,
    options: dict[str, Any],
) -> Evaluation:
    """Evaluate the model at `path`, and save the result there. `options` go to `evaluate`."""
    from skipstream.evaluation import evaluate
    from skipstream.evaluation.holdout import open_model_holdout
    from skipstream.evaluation.results import compute_vector_digest, write_evaluation_record
    from skipstream.reader.embeddings import Embeddings
    from skipstream.storage.path import StoragePath
    from skipstream.tables.model import read_model

    if StoragePath.parse(path).is_file():
        if next_item:
            raise InputError(
                f"{path} is a file, which has no context vectors; --next-item needs the --output "
                "directory of a run"
            )
        return evaluate(Embeddings.load(path, unicode_errors=unicode_errors), **options)

    def load_model(model: Model) -> tuple[Model, str | Table | None, str, Embeddings]:
        holdout = (holdout_path or open_model_holdout(model)) if next_item else None
        # The digest comes first, so that a concurrent retrain cannot inherit these scores.
        digest = compute_vector_digest(model)
        return model, holdout, digest, Embeddings.from_model(model, contexts=next_item)

    model, holdout, digest, embeddings = read_model(path, load_model)
    evaluation = evaluate(embeddings, holdout=holdout, **options)
    try:
        write_evaluation_record(model, evaluation, digest)
    except (SkipstreamError, OSError) as error:  # the output directory may be read-only
        log.warning("could not save the evaluation, so the report will omit it: %s", error)
    return evaluation


def _print_evaluations(evaluations: list[tuple[str, Evaluation]]) -> None:
    from skipstream.evaluation import formatting

    first = evaluations[0][1]
    notes = formatting.format_columns(first)
    for path, evaluation in evaluations:
        prefix = f"{path}, " if len(evaluations) > 1 else ""
        notes += [prefix + line for line in formatting.format_next_item_protocol(evaluation)]
    for line in [*notes, ""] if notes else []:
        click.echo(escape_control_characters(line))
    if len(evaluations) > 1:
        print_table(formatting.format_comparison_table(evaluations))
        return
    blank_row = [""] * 4
    rows = [row for table in formatting.format_result_tables(first) for row in [*table, blank_row]]
    print_table([*rows, ["mean", f"{first.score:.3f}", "", ""]])
