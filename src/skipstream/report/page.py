"""Writes the HTML report of a model."""

from collections.abc import Sequence

from skipstream.errors import InputError
from skipstream.exports.atomic_write import check_outside_table
from skipstream.report.document import SIGNATURE, render_document
from skipstream.report.sections import render_sections
from skipstream.storage.path import AnyPath, StoragePath
from skipstream.tables.model import Model, read_model


def write_report(
    path: AnyPath,
    to: AnyPath | None = None,
    words: Sequence[str] = (),
    labels: AnyPath | None = None,
) -> StoragePath:
    """Write the HTML report of a run. Only an empty file or a previous report is replaced.

    Args:
        path: The output directory of a run.
        to: The target file. The default is `report.html` in the output directory.
        words: The words whose neighbors are listed. The default is a sample across frequencies.
        labels: A labels file, whose titles are shown instead of the ids.

    Returns:
        The path of the written file.

    Raises:
        InputError: `path` contains no model, one of `words` has no vector, or the target is a
            directory, another file or inside a table.
        DamagedError: The model is incomplete or corrupt.
    """
    output_directory, page = read_model(
        path, lambda model: (model.output, _render_page(model, words, labels))
    )
    file = StoragePath.parse(to) if to else output_directory / "report.html"
    _check_replaceable(file)
    file.write_bytes(page.encode())
    return file


def _check_replaceable(file: StoragePath) -> None:
    check_outside_table(file)
    if file.is_directory():
        raise InputError(f"{file} is a directory; --to must name a file")
    if file.is_file():
        with file.open() as stream:
            if stream.read(len(SIGNATURE)) not in (SIGNATURE.encode(), b""):
                raise InputError(
                    f"{file} exists and is not a skipstream report; move it or choose another --to"
                )


def _render_page(model: Model, words: Sequence[str], labels_path: AnyPath | None) -> str:
    summary = f"{model.embeddings.row_count:,} words in {model.dim} dimensions"
    pair_count = model.embedding_counters.pairs
    if pair_count is not None:
        summary += f", trained on {pair_count:,} pairs"
    if untrained_count := model.embedding_counters.untrained_words:
        summary += f"; {untrained_count:,} words are untrained"
    sections = render_sections(model, words, labels_path)
    return render_document(f"skipstream: {model.output.name}", summary, sections)
