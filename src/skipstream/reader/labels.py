"""Labels files: a title for each item id, to display beside or instead of the id."""

import csv
import io
import re
from collections import Counter
from collections.abc import Container, Iterator
from itertools import chain, islice

from skipstream.errors import InputError
from skipstream.reader.embeddings import Embeddings
from skipstream.reader.text_files import read_text_bytes
from skipstream.storage.path import AnyPath, StoragePath

_DELIMITERS = "\t,;|"
_SAMPLE_ROW_COUNT = 200
_MAX_HEADER_ROW_INDEX = 10
# The values of this many rows decide between columns with eligible names.
_COMPARED_ROW_COUNT = 10_000
_MAX_FILE_BYTES = 1 << 30
# In order of preference.
_TITLE_NAMES = ("title", "label", "name", "description")
_ID_NAMES = ("id", "item", "word", "sku", "code", "key", "product")


def read_labels(path: AnyPath, vocabulary: Container[str] | None = None) -> dict[str, str]:
    """Read a UTF-8 file of delimited text, optionally compressed, with an id and a title per row.

    A header can name the two columns. Without one, they are the first two.

    Args:
        path: A local or remote file.
        vocabulary: The known ids, such as an `Embeddings`. They select among several id columns.

    Returns:
        The title of each id. Rows with an empty id or title are omitted.

    Raises:
        InputError: The file is missing, malformed, not UTF-8 or larger than 1 GB, or an id has
            two titles.
    """
    file = StoragePath.parse(path)
    data = read_text_bytes(
        file, _MAX_FILE_BYTES, "a labels file; keep only the id and title columns"
    )
    try:
        delimiter = max(_DELIMITERS, key=lambda delimiter: _count_split_rows(data, delimiter))
        labels = _collect_labels(file, _iter_rows(data, delimiter, strict=True), vocabulary)
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text; save it as CSV in UTF-8") from None
    except csv.Error as error:
        raise InputError(f"{file}: {error}; quote each title that contains a quote") from None
    if not labels:
        raise InputError(
            f"{file} has no row with an id and a title; separate the two with a comma or a tab"
        )
    return labels


def read_model_labels(path: AnyPath, embeddings: Embeddings) -> dict[str, str]:
    """Return the titles in the labels file `path` by word of `embeddings`; one must match."""
    all_labels = read_labels(path, embeddings)
    labels: dict[str, str] = {}
    for (item, title), row in zip(
        all_labels.items(), embeddings.find_rows(all_labels), strict=True
    ):
        # An exact match takes precedence over a match after normalization.
        if row >= 0 and (embeddings.words[row] == item or embeddings.words[row] not in labels):
            labels[embeddings.words[row]] = title
    if not labels and len(embeddings):
        raise InputError(
            f"no id in {path} is in the vocabulary: the file has {next(iter(all_labels))!r}, and "
            f"the model has {embeddings.words[0]!r}; name the columns id and title, and write "
            "the ids as in the training data"
        )
    return labels


def _iter_rows(data: bytes, delimiter: str, strict: bool) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the cells of each row that is neither empty nor a comment."""
    lines = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    for cells in reader:
        if any(cells) and not cells[0].startswith("# "):
            yield reader.line_num, [cell.strip() for cell in cells]


def _count_split_rows(data: bytes, delimiter: str) -> int:
    """Return the number of leading rows that have the most common number of cells, if >= 2."""
    widths = Counter(
        len(cells) for _, cells in islice(_iter_rows(data, delimiter, False), _SAMPLE_ROW_COUNT)
    )
    return max((count for width, count in widths.items() if width >= 2), default=0)


def _collect_labels(
    file: StoragePath, rows: Iterator[tuple[int, list[str]]], vocabulary: Container[str] | None
) -> dict[str, str]:
    leading_rows = list(islice(rows, _COMPARED_ROW_COUNT))
    for index, (_, header) in enumerate(leading_rows[: _MAX_HEADER_ROW_INDEX + 1]):
        if _find_columns(header, _ID_NAMES) and _find_columns(header, _TITLE_NAMES):
            leading_rows, column_count = leading_rows[index + 1 :], len(header)
            sample = [cells for _, cells in leading_rows]
            id_index, title_index = _choose_columns(header, sample, vocabulary)
            break
    else:
        id_index, title_index = 0, 1
        column_count = min((len(cells) for _, cells in leading_rows if len(cells) >= 2), default=2)
    labels: dict[str, str] = {}
    for line_number, cells in chain(leading_rows, rows):
        if any(cells[column_count:]):
            raise InputError(
                f"{file}, line {line_number} has {len(cells)} columns instead of {column_count}; "
                "quote each title that contains the delimiter"
            )
        if len(cells) > max(id_index, title_index) and cells[id_index] and cells[title_index]:
            item, title = cells[id_index], cells[title_index]
            if labels.setdefault(item, title) != title:
                raise InputError(
                    f"{file}, line {line_number}: id {item!r} has the titles {labels[item]!r} and "
                    f"{title!r}; keep one row per id, and name the columns id and title"
                )
    return labels


def _find_columns(header: list[str], suffixes: tuple[str, ...]) -> list[int]:
    """Return the columns whose names end in one of `suffixes`, with exact matches first."""
    names = [re.sub(r"[\W_]", "", cell).lower() for cell in header]
    return [
        index
        for is_match in (str.__eq__, str.endswith)
        for suffix in suffixes
        for index, name in enumerate(names)
        if is_match(name, suffix)
    ]


def _choose_columns(
    header: list[str], rows: list[list[str]], vocabulary: Container[str] | None
) -> tuple[int, int]:
    """Return the indices of the id and title columns.

    A catalog can have several of each, such as `category_name` and `product_name`. Those of the
    item have the most distinct values.
    """
    values = [
        {cells[index] for cells in rows if index < len(cells)} - {""}
        for index in range(len(header))
    ]
    title_indices = _find_columns(header, _TITLE_NAMES)
    # Items may share a title, so a few more values do not outweigh the preferred name.
    max_count = max(len(values[index]) for index in title_indices)
    title_index = next(index for index in title_indices if 2 * len(values[index]) >= max_count)

    def count_ids(index: int) -> int:
        return sum(vocabulary is None or value in vocabulary for value in values[index])

    id_index = max(_find_columns(header, _ID_NAMES), key=count_ids)
    if not count_ids(id_index):
        id_index = max([id_index, *range(len(header))], key=count_ids)
    return id_index, title_index
