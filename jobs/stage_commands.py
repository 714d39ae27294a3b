"""The commands that change an output directory: those in the registry, and `rollback`."""

import signal
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

import click

from skipstream.errors import InputError, escape_control_characters
from skipstream.jobs.terminal import configure_logging, json_option, print_json
from skipstream.orchestration import registry

if TYPE_CHECKING:
    from skipstream.orchestration.options import StageOptions

_SHORTHAND_HELP = {
    "--dim": "Length of the vectors (128).",
    "--window": "Maximum distance from a word to its context (5).",
    "--negatives": "Negative samples per pair (5).",
    "--min-count": "Drop words seen fewer times than this (5).",
    "--subsample": "Threshold for dropping frequent words; 0 disables it (auto).",
    "--epochs": "Passes over the corpus (5).",
    "--seed": "Random seed (0).",
}


class StageCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Expand `--input a b`, as a shell glob produces it, to `--input a --input b`."""
        expanded: list[str] = []
        for argument in args:
            previous = expanded[-1] if expanded else ""
            follows_path = expanded[-2:-1] == ["--input"] or previous.startswith("--input=")
            if follows_path and not argument.startswith("-"):
                expanded.append("--input")
            expanded.append(argument)
        return super().parse_args(ctx, expanded)


def _parse_assignment(text: str) -> tuple[str, str | None]:
    """Split `key=value`. The value stays a string, so that `input.column=no` is not a boolean."""
    key, separator, value = text.partition("=")
    if not separator:
        raise InputError(f"--set {key}: expected section.key=value")
    return key.strip(), None if value in ("null", "") else value


def parse_stage_arguments(
    assignments: Sequence[str], lacks_input: bool, options: dict[str, Any]
) -> StageOptions:
    """Return the keywords of a stage function, and set up logging and signals for running it."""
    settings = dict(map(_parse_assignment, assignments))
    may_name_table = "input.table" in settings or options["config"]
    if lacks_input and not may_name_table and options["prepared"] is None:
        raise click.UsageError("Missing option '--input'.")
    configure_logging(options["verbose"])
    # Raise KeyboardInterrupt on SIGTERM, so that Spark stops and the lock is released.
    # The trainer installs its own handler.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    return cast("StageOptions", options | {"settings": settings})


def add_stage_options(function: Callable[..., None], reads_corpus: bool) -> None:
    options = [
        # A scheduler may pass the same arguments to every stage, so all accept --input.
        click.option(
            "--input",
            "inputs",
            metavar="PATH...",
            multiple=True,
            hidden=not reads_corpus,
            help="Files, directories or globs, local or remote.",
        ),
        click.option("--output", metavar="DIR", required=True, help="The output directory."),
        click.option(
            "--prepared",
            metavar="DIR",
            help="Reuse the tables of this output directory, without writing to it.",
        ),
        *(click.option(flag, metavar="N", help=text) for flag, text in _SHORTHAND_HELP.items()),
        click.option("--config", metavar="FILE", help="A YAML file of settings."),
        click.option(
            "--set",
            "assignments",
            metavar="KEY=VALUE",
            multiple=True,
            help="Any setting, such as vocab.max_size=100000.",
        ),
        click.option(
            "--force",
            is_flag=True,
            help="Rerun stages that are up to date, and skip the corpus size check.",
        ),
        click.option("--verbose", is_flag=True, help="Show Spark's own log."),
        json_option,
    ]
    for option in reversed(options):
        option(function)


def _build_command(definition: registry.CommandDefinition) -> click.Command:
    def run_stages(
        output: str,
        assignments: tuple[str, ...],
        as_json: bool,
        inputs: tuple[str, ...] = (),
        **options: Any,
    ) -> None:
        from skipstream.api import invoke_command

        lacks_input = definition.reads_corpus and not inputs
        keywords = parse_stage_arguments(assignments, lacks_input, options)
        summary = invoke_command(definition.name, inputs or None, output, keywords)
        if as_json:
            print_json(summary.to_dict())

    add_stage_options(run_stages, definition.reads_corpus)
    return click.command(definition.name, StageCommand, help=definition.help)(run_stages)


@click.command("rollback")
@click.argument("output", metavar="DIR")
@json_option
def run_rollback(output: str, as_json: bool) -> None:
    """Publish the previous model again."""
    from skipstream.api import rollback

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    result = rollback(output)
    if as_json:
        print_json(result.to_dict())
        return
    message = f"restored a model of {result.rows:,} words in {result.output}"
    if result.rolled_back:
        message += f"; the model that it replaced is in {result.rolled_back}"
    click.echo(escape_control_characters(message))


COMMANDS = [*map(_build_command, registry.COMMANDS.values()), run_rollback]
