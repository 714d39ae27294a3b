"""The `sweep` command."""

import csv
from collections.abc import Sequence
from typing import Any

import click

from skipstream.errors import InputError, escape_control_characters
from skipstream.jobs.evaluate_command import run_evaluate
from skipstream.jobs.model_options import print_table
from skipstream.jobs.stage_commands import StageCommand, add_stage_options, parse_stage_arguments
from skipstream.jobs.terminal import print_json

# For the options of `evaluate`, the keyword of `sweep` or else of its `evaluation_options`.
_SWEEP_KEYWORDS = {
    "similarity_files": "similarity",
    "analogy_files": "analogies",
    "next_item": "next_item",
    "holdout_path": "holdout",
    "min_score": "min_score",
    "min_coverage": "min_coverage",
}
_EVALUATION_KEYWORDS = {
    "among": "restrict_vocab",
    "word_columns": "word_columns",
    "score_column": "score_column",
    "top_k": "top_k",
    "exclude_seen": "exclude_seen",
}


def parse_grid(entries: Sequence[str]) -> dict[str, list[str | None]]:
    """Split each `KEY=A,B`. The values of a repeated key are joined."""
    grid: dict[str, list[str | None]] = {}
    for entry in entries:
        key, _, text = entry.partition("=")
        # A value with a comma is written in double quotes.
        rows = csv.reader(text.splitlines(), skipinitialspace=True)
        values = [value.strip() for row in rows for value in row]
        if not key.strip() or not values or not all(values):
            raise InputError(f"--grid {entry}: the key or a value is missing; write KEY=A,B")
        grid.setdefault(key.strip().replace("-", "_"), []).extend(
            None if value == "null" else value for value in values
        )
    return grid


def run_sweep(
    grid_entries: tuple[str, ...],
    assignments: tuple[str, ...],
    inputs: tuple[str, ...],
    as_json: bool,
    **options: Any,
) -> None:
    """Train and evaluate every combination of settings, and rank the models."""
    from skipstream.api import sweep
    from skipstream.orchestration.sweep.leaderboard import BEST_SETTINGS_FILE, format_leaderboard

    keywords = {keyword: options.pop(name) for name, keyword in _SWEEP_KEYWORDS.items()}
    keywords["evaluation_options"] = {
        keyword: value
        for name, keyword in _EVALUATION_KEYWORDS.items()
        if (value := options.pop(name)) is not None
    }
    keywords |= parse_stage_arguments(assignments, not inputs, options)
    result = sweep(inputs or None, grid=parse_grid(grid_entries), **keywords)
    if as_json:
        print_json(result.to_dict())
        return
    print_table(format_leaderboard(result.trials), left_aligned_count=2)
    click.echo()
    click.echo(escape_control_characters(f"best model: {result.best.output}"))
    click.echo(escape_control_characters(f"its settings: {result.output}/{BEST_SETTINGS_FILE}"))


def _build_command() -> click.Command:
    add_stage_options(run_sweep, reads_corpus=True)
    grid_option = click.Option(
        ["--grid", "grid_entries"],
        metavar="KEY=A,B",
        multiple=True,
        required=True,
        help="A setting and the values to try. Repeat it for each setting.",
    )
    names = _SWEEP_KEYWORDS | _EVALUATION_KEYWORDS
    parameters = [grid_option, *(option for option in run_evaluate.params if option.name in names)]
    return click.command("sweep", StageCommand, params=parameters)(run_sweep)


COMMAND = _build_command()
