"""The options and the table output that the model commands share."""

from collections.abc import Sequence

import click

from skipstream.errors import escape_control_characters

POSITIVE_INT = click.IntRange(min=1)
model_argument = click.argument("model_path", metavar="DIR")
top_option = click.option(
    "-n", "--top", "topn", type=POSITIVE_INT, default=10, show_default=True, help="Words to list."
)
labels_option = click.option(
    "--labels", "labels_path", metavar="FILE", help="A CSV or TSV file with the title of each id."
)
popularity_weight_option = click.option(
    "--popularity-weight",
    type=float,
    help="The weight of log(count) in the score.  [default: from the training settings]",
)
unicode_errors_option = click.option(
    "--unicode-errors",
    type=click.Choice(["strict", "replace", "ignore", "backslashreplace"]),
    default="strict",
    show_default=True,
    help="How to decode a word of a word2vec-format file that is not UTF-8.",
)


def print_table(rows: Sequence[Sequence[str]], left_aligned_count: int = 1) -> None:
    """Print `rows`, with the first `left_aligned_count` columns left-aligned and the rest right."""
    from rich.cells import cell_len

    rows = [[escape_control_characters(cell) for cell in row] for row in rows]
    column_widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = []
        for index, (cell, width) in enumerate(zip(row, column_widths, strict=True)):
            padding = " " * (width - cell_len(cell))
            cells.append(cell + padding if index < left_aligned_count else padding + cell)
        click.echo("  ".join(cells).rstrip())
