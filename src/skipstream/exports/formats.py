"""The export formats and their output files."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from skipstream.errors import InputError
from skipstream.exports.atomic_write import write_atomically
from skipstream.exports.delta import check_delta_target, write_delta
from skipstream.exports.moves import check_move_dependencies
from skipstream.exports.neighbors import NeighborOptions, write_neighbors
from skipstream.exports.top_k import SearchFunction
from skipstream.exports.writers import (
    ExportSource,
    require_trained_words,
    write_npy,
    write_projector,
    write_spark_ml,
    write_word2vec,
)
from skipstream.reader.frequency import has_fixed_ids, select_frequent_rows
from skipstream.storage.path import AnyPath, StoragePath
from skipstream.tables.model import Model, read_model

_ESTIMATED_BYTES_PER_WORD = 16


@dataclass(frozen=True)
class ExportResult:
    """What `export` wrote. The field names are keys of `skipstream export --json`.

    Attributes:
        files: The absolute path or URI of each file.
        words: The number of exported words.
        dim: The vector dimension.
        untrained_words: The number of words that were omitted because their vectors are zero.
    """

    files: list[str]
    words: int
    dim: int
    untrained_words: int = 0


@dataclass(frozen=True)
class _Format:
    # Called with the source and one temporary file per output file.
    write: Callable[..., None]
    # Relative to the target directory. If empty, the target itself is the only output file.
    file_names: tuple[str, ...] = ()
    # The size of one vector component, which is an estimate for the text formats.
    bytes_per_value: int = 4


_FORMATS = {
    "word2vec": _Format(partial(write_word2vec, binary=False), bytes_per_value=13),
    "word2vec-binary": _Format(partial(write_word2vec, binary=True)),
    "npy": _Format(write_npy, ("words.json", "vectors.npy")),
    "projector": _Format(write_projector, ("metadata.tsv", "vectors.tsv"), bytes_per_value=13),
    "spark-ml": _Format(write_spark_ml, ("data/part-00000.parquet", "metadata/part-00000")),
}
FORMAT_NAMES = (*_FORMATS, "delta", "neighbors")
# The formats in which a word's id is its row index.
_POSITIONAL_FORMATS = ("word2vec", "word2vec-binary", "npy")


def export(
    path: AnyPath,
    format: str,
    to: AnyPath,
    *,
    contexts: bool = False,
    unit_length: bool = False,
    limit: int | None = None,
    topn: int | None = None,
    score: str | None = None,
    popularity_weight: float | None = None,
    search: SearchFunction | None = None,
) -> ExportResult:
    """Write a model's float32 vectors in another tool's format, or each word's neighbors.

    Untrained words, whose vectors are zero, are omitted unless `contexts` is set. With
    vocab.fixed, the word2vec formats and "npy" keep them, so that each row index is the word's id.
    An existing file is replaced only if it is empty or an unmodified previous export.

    Args:
        path: The output directory of a run.
        format: "word2vec", "word2vec-binary", "npy", "projector", "spark-ml", "delta" or
            "neighbors".
        to: The target file for the word2vec formats and "neighbors", else the target directory.
            With "npy", a target `X.npy` writes `X.npy` and `X.words.json`.
        contexts: Whether to write the context vectors instead of the word vectors.
        unit_length: Whether to scale each vector to length 1.
        limit: The number of most frequent words to write. None writes all words.
        topn: For "neighbors": the number per word, up to 1,000. The default is 10.
        score: For "neighbors": "cosine" (the default), or "recommend" for the score of
            `Embeddings.recommend`.
        popularity_weight: For "recommend": the weight of log(count). The default is the model's.
        search: For "neighbors": the search function. The default uses NumPy.

    Returns:
        The written files, the word count and the dimension.

    Raises:
        InputError: An argument is invalid, `path` contains no model, `to` would overwrite another
            file or is inside a table, or the export exceeds the size limit of Spark.
        DamagedError: The model is incomplete or corrupt.
        RetryableError: Storage failed, or the model was replaced repeatedly during the export.
    """
    if format not in FORMAT_NAMES:
        raise InputError(f"unknown format {format!r}; choose one of {', '.join(FORMAT_NAMES)}")
    if limit is not None and limit < 1:
        raise InputError(f"limit={limit} must be >= 1; omit it to export all words")
    arguments = {
        "topn": topn,
        "score": score,
        "popularity_weight": popularity_weight,
        "search": search,
    }
    options: dict[str, Any] = {
        name: value for name, value in arguments.items() if value is not None
    }
    target = StoragePath.parse(to)
    if format == "neighbors":
        if contexts or unit_length:
            raise InputError("--contexts and --unit-length do not apply to neighbors; use --score")
        return _export_neighbors(path, target, limit, NeighborOptions(**options))
    if options:
        raise InputError(f"{', '.join(options)} does not apply to {format}; use --format neighbors")
    open_source = partial(
        _open_source, format=format, contexts=contexts, unit_length=unit_length, limit=limit
    )
    if format == "delta":
        return _export_delta(path, target, open_source)
    return _export_files(path, format, target, open_source)


def _open_source(
    model: Model, format: str, contexts: bool, unit_length: bool, limit: int | None
) -> ExportSource:
    table = model.open_auxiliary_table("contexts") if contexts else model.embeddings
    max_row_count = min(limit or table.row_count, table.row_count)
    is_selected = select_frequent_rows(model, limit)
    keeps_ids = has_fixed_ids(model) and format in _POSITIONAL_FORMATS and is_selected is None
    omits_zero_vectors = not (contexts or keeps_ids)
    untrained_count = model.embedding_counters.untrained_words if omits_zero_vectors else 0
    row_count = min(max_row_count, table.row_count - untrained_count)
    return ExportSource(
        table,
        model.dim,
        max_row_count,
        unit_length,
        omits_zero_vectors,
        row_count,
        is_selected=is_selected,
    )


def _export_files(
    path: AnyPath, format: str, target: StoragePath, open_source: Callable[[Model], ExportSource]
) -> ExportResult:
    files = _resolve_output_files(format, target)
    with write_atomically(files) as temporary_files:

        def write_model(model: Model) -> ExportResult:
            source = open_source(model)
            row_count = source.row_count
            bytes_per_row = model.dim * _FORMATS[format].bytes_per_value + _ESTIMATED_BYTES_PER_WORD
            check_move_dependencies(target, row_count * bytes_per_row)
            _FORMATS[format].write(source, *temporary_files)
            require_trained_words(model, source.row_count)
            if source.row_count != row_count:
                # The counter was not the number of zero vectors, so a header is wrong.
                _FORMATS[format].write(source, *temporary_files)
            uris = [file.uri for file in files]
            return ExportResult(uris, source.row_count, model.dim, source.omitted_row_count)

        return read_model(path, write_model)


def _export_delta(
    path: AnyPath, directory: StoragePath, open_source: Callable[[Model], ExportSource]
) -> ExportResult:
    def write_model(model: Model) -> ExportResult:
        source = open_source(model)
        write_delta(model, source, directory)
        return ExportResult([directory.uri], source.row_count, model.dim, source.omitted_row_count)

    check_delta_target(directory)
    return read_model(path, write_model)


def _export_neighbors(
    path: AnyPath, file: StoragePath, limit: int | None, options: NeighborOptions
) -> ExportResult:
    with write_atomically([file]) as [temporary_file]:

        def write_model(model: Model) -> ExportResult:
            row_count = (limit or model.embeddings.row_count) * options.topn
            check_move_dependencies(file, row_count * _ESTIMATED_BYTES_PER_WORD)
            word_count, untrained_count = write_neighbors(model, temporary_file, limit, options)
            require_trained_words(model, word_count)
            return ExportResult([file.uri], word_count, model.dim, untrained_count)

        return read_model(path, write_model)


def _resolve_output_files(format: str, target: StoragePath) -> list[StoragePath]:
    """Return the files that an export to `target` writes, in the order of the writer's paths."""
    if format == "npy" and target.name.endswith(".npy"):
        return [target.parent / f"{target.name.removesuffix('.npy')}.words.json", target]
    if target.name.lower().endswith((".gz", ".bz2", ".xz", ".zst")):
        raise InputError(f"{target}: exports are not compressed; remove the extension from --to")
    files = [target / name for name in _FORMATS[format].file_names] or [target]
    if format == "spark-ml":
        for file in files:
            _check_no_visible_siblings(file)
    return files


def _check_no_visible_siblings(file: StoragePath) -> None:
    if file.parent.is_file():  # write_atomically reports this case
        return
    for name in file.parent.list_entries():
        if name != file.name and not name.startswith("."):
            raise InputError(
                f"Spark would read {file.parent / name} as part of the model; choose another --to"
            )
