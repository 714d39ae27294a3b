"""The commands that query a model: `similar`, `analogy` and `recommend`."""

import csv
import json
import logging
from collections.abc import Iterator, Sequence
from itertools import batched
from typing import TYPE_CHECKING, Any, TextIO

import click

from skipstream.errors import InputError, escape_control_characters
from skipstream.jobs.model_options import (
    POSITIVE_INT,
    labels_option,
    model_argument,
    popularity_weight_option,
    print_table,
    top_option,
    unicode_errors_option,
)
from skipstream.jobs.terminal import json_option, print_json

if TYPE_CHECKING:
    from skipstream.reader.embeddings import Embeddings, Neighbors

log = logging.getLogger(__name__)

_QUERIES_PER_BATCH = 1 << 14
_OBJECTS_PER_WRITE = 256

_among_option = click.option(
    "--among", type=POSITIVE_INT, help="Search only this many of the most frequent words."
)


def _load_embeddings(model_path: str, words: Sequence[str], **options: Any) -> Embeddings:
    """Load a model. Its subword table, which can be large, is read only if `words` need it."""
    from skipstream.reader.embeddings import Embeddings

    embeddings = Embeddings.load(model_path, subwords=words, **options)
    for word in words:
        if word not in embeddings and embeddings.lookup(word)[1].all():
            log.info("%s is not in the vocabulary; its vector is built from subwords", word)
    return embeddings


def _read_labels(labels_path: str | None, embeddings: Embeddings) -> dict[str, str] | None:
    from skipstream.reader.labels import read_model_labels

    return None if labels_path is None else read_model_labels(labels_path, embeddings)


def _to_json_objects(
    neighbors: Neighbors, keys: tuple[str, str], labels: dict[str, str] | None
) -> list[dict[str, Any]]:
    """Return one object per neighbor, with `keys` for its word and score, and any label."""
    word_key, score_key = keys
    objects: list[dict[str, Any]] = [{word_key: word, score_key: x} for word, x in neighbors]
    if labels is not None:
        for neighbor in objects:
            neighbor["label"] = labels.get(neighbor[word_key])
    return objects


def _print_scores(neighbors: Neighbors, labels: dict[str, str] | None) -> None:
    if labels is None:
        print_table([(word, f"{score:.3f}") for word, score in neighbors])
    else:
        rows = [(word, labels.get(word, ""), f"{score:.3f}") for word, score in neighbors]
        print_table(rows, left_aligned_count=2)


def _print_neighbors(neighbors: Neighbors, labels: dict[str, str] | None, as_json: bool) -> None:
    if as_json:
        print_json({"neighbours": _to_json_objects(neighbors, ("word", "cosine"), labels)})
    else:
        _print_scores(neighbors, labels)


@click.command("similar")
@model_argument
@click.argument("words", metavar="WORD...", nargs=-1, required=True)
@click.option("--minus", multiple=True, metavar="WORD", help="Subtract this word; may be repeated.")
@top_option
@_among_option
@labels_option
@unicode_errors_option
@json_option
def run_similar(
    model_path: str,
    words: list[str],
    minus: list[str],
    topn: int,
    among: int | None,
    labels_path: str | None,
    unicode_errors: str,
    as_json: bool,
) -> None:
    """List the words nearest to WORD, or to the sum of several words."""
    embeddings = _load_embeddings(model_path, [*words, *minus], unicode_errors=unicode_errors)
    labels = _read_labels(labels_path, embeddings)
    _print_neighbors(
        embeddings.most_similar(words, minus, topn, restrict_vocab=among), labels, as_json
    )


@click.command("analogy")
@model_argument
@click.argument("words", metavar="A B C", nargs=3)
@top_option
@_among_option
@labels_option
@unicode_errors_option
@json_option
def run_analogy(
    model_path: str,
    words: tuple[str, str, str],
    topn: int,
    among: int | None,
    labels_path: str | None,
    unicode_errors: str,
    as_json: bool,
) -> None:
    """List the words nearest to B - A + C. For example: man king woman."""
    embeddings = _load_embeddings(model_path, words, unicode_errors=unicode_errors)
    labels = _read_labels(labels_path, embeddings)
    _print_neighbors(embeddings.analogy(*words, topn, restrict_vocab=among), labels, as_json)


@click.command("recommend")
@model_argument
@click.argument("items", metavar="ITEM...", nargs=-1)
@click.option(
    "--queries",
    "queries_file",
    type=click.File(encoding="utf-8-sig"),
    help="Instead of ITEM: a file with one query per line, as comma-separated items; - is stdin.",
)
@click.option("--exclude", multiple=True, metavar="ITEM", help="Omit this item; may be repeated.")
@click.option("--include-query", is_flag=True, help="Allow the query's own items in the result.")
@popularity_weight_option
@top_option
@labels_option
@json_option
def run_recommend(
    model_path: str,
    items: tuple[str, ...],
    queries_file: TextIO | None,
    exclude: tuple[str, ...],
    include_query: bool,
    popularity_weight: float | None,
    topn: int,
    labels_path: str | None,
    as_json: bool,
) -> None:
    """List the items that are most likely to occur with ITEM, or with several items."""
    if bool(items) == (queries_file is not None):
        raise InputError("pass either at least one ITEM or --queries FILE")
    queries = [list(items)] if queries_file is None else _read_queries(queries_file)
    distinct_items = list(dict.fromkeys(item for query in queries for item in query))
    embeddings = _load_embeddings(model_path, distinct_items, contexts=True)
    if popularity_weight is not None:
        embeddings.popularity_weight = popularity_weight
    labels = _read_labels(labels_path, embeddings)
    _check_items(embeddings, distinct_items)

    def iter_results() -> Iterator[tuple[list[str], Neighbors]]:
        for batch in batched(queries, _QUERIES_PER_BATCH, strict=False):
            exclusions = [[*exclude, *([] if include_query else query)] for query in batch]
            yield from zip(batch, embeddings.recommend_many(batch, topn, exclusions), strict=True)

    objects = (
        {"items": query, "recommendations": _to_json_objects(result, ("item", "score"), labels)}
        for query, result in iter_results()
    )
    if not as_json:
        for query, result in iter_results():
            if not items:
                click.echo(escape_control_characters(f"{','.join(query)}:"))
            _print_scores(result, labels)
    elif items:
        print_json(next(objects))
    else:
        _stream_json_results(objects)


def _stream_json_results(objects: Iterator[dict[str, Any]]) -> None:
    """Print `{"results": [...]}` for at least one object, without holding all in memory."""
    prefix = '{"results": ['
    for batch in batched(objects, _OBJECTS_PER_WRITE, strict=False):
        click.echo(prefix + json.dumps(batch, allow_nan=False)[1:-1], nl=False)
        prefix = ", "
    click.echo("]}")


def _read_queries(file: TextIO) -> list[list[str]]:
    """Return one query per line. A blank line is an empty query, so results align with lines."""
    try:
        rows = csv.reader(file, skipinitialspace=True, strict=True)
        queries = [[item for cell in row if (item := cell.strip())] for row in rows]
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"{file.name}: {error}; save it as CSV in UTF-8") from None
    if not any(queries):
        raise InputError(f"{file.name} has no query; write comma-separated items on each line")
    return queries


def _check_items(embeddings: Embeddings, items: list[str]) -> None:
    """Warn about the items that have no vector, or raise UnknownWordError if none has one."""
    _, has_vector = embeddings.lookup(items)
    if not has_vector.any():
        embeddings[items[0]]
    if not has_vector.all():
        log.warning(
            "ignoring %s of %s query items, which are not in the vocabulary, such as %r",
            f"{(~has_vector).sum():,}",
            f"{len(items):,}",
            items[has_vector.argmin()],
        )
