"""Reads the word lists and models that vocab.stop_words and vocab.fixed refer to."""

import csv
import io
import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from skipstream.errors import InputError
from skipstream.storage.decompression import DECOMPRESSION_ERRORS
from skipstream.storage.errors import is_storage_failure, translate_storage_error
from skipstream.storage.path import StoragePath
from skipstream.tables.model import Model, read_model
from skipstream.tables.table import Table
from skipstream.word2vec_format import read_word2vec
from skipstream.word2vec_format.containers import ForeignFormatError, open_content

MAX_LIST_BYTES = 512 << 20
_LIST_REMEDY = "pass a UTF-8 text file with one word per line"
# The header of a word2vec file before binary data, or a row with at least two decimal values.
_VECTOR_FILE_START = re.compile(
    rb"\s*\d+ \d+ *\r?\n(?s:.{0,4096}?)[\x00-\x08\x0e-\x1f]"
    rb"|(?:[^\n]*\n)?\S+(?:[ \t]+-?\d+\.\d+(?:[eE][-+]?\d+)?){2}"
)
# "# 12" is the count of the word "#".
_COMMENT = re.compile(r"#[ \t]+(?!\d+$)")
# Without a quoted field, a quote in a tab-separated file is a word.
_QUOTED_TSV_FIELD = re.compile(r'^"[^"\t\r\n]+"\t', re.MULTILINE)
_INTEGER = re.compile(r"[0-9]{1,18}")
_WORD_COLUMN_NAMES = ("word", "words", "token", "term", "item")


class _Row(NamedTuple):
    line_number: int
    fields: list[str]


def read_word_list(setting: str, path: StoragePath, keeps_ids: bool) -> list[str]:
    """Return the words of the list, word2vec file or output directory at `path`, as written.

    With `keeps_ids`, the index of each word is its id, so a duplicate is an error.

    Raises:
        InputError: `path` is missing, malformed or ambiguous. The message starts with `setting`.
    """
    try:
        return _read_file(path, keeps_ids) if path.is_file() else _read_directory(path)
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        message = f"line {line_number} is not UTF-8; save the file as UTF-8"
    except ForeignFormatError as error:
        message = f"{str(error).partition(';')[0]}; {_LIST_REMEDY}, or a model"
    except (OSError, EOFError, csv.Error, *DECOMPRESSION_ERRORS) as error:
        if isinstance(error, OSError) and is_storage_failure(error):
            raise translate_storage_error(f"could not read {path}", error) from error
        message = f"{error}; {_LIST_REMEDY}"
    except InputError as error:
        message = str(error).removeprefix(f"{path}: ")
    raise InputError(f"{setting}: {path}: {message}")


def _read_directory(path: StoragePath) -> list[str]:
    def read_words(model: Model) -> list[str]:
        return list(model.embeddings.read(["word"])["word"].to_pylist())

    output = path.parent if path.name in ("embeddings", "vocab") else path
    for directory in (path, output):
        if (directory / "embeddings").is_directory() and directory / "vocab" != path:
            return read_model(directory, read_words)
        if vocab := Table.find(directory, "vocab"):
            return list(vocab.read(["word"])["word"].to_pylist())
    raise InputError("no such file, and no directory with embeddings/ or vocab/; check the path")


def _read_file(path: StoragePath, keeps_ids: bool) -> list[str]:
    with path.fs.open_input_stream(path.fs_path, compression=None) as source:
        stream = open_content(source)
        if _VECTOR_FILE_START.match(stream.peek()):
            return list(read_word2vec(path)[0].to_pylist())
        content = stream.read(MAX_LIST_BYTES + 1)
    if len(content) > MAX_LIST_BYTES:
        raise InputError(f"the list exceeds the limit of {MAX_LIST_BYTES >> 20} MB; shorten it")
    if b"\0" in content:
        raise InputError(f"the file contains NUL bytes; {_LIST_REMEDY}")
    extensions = path.name.lower().split(".")[1:]
    if "json" in extensions:
        return _select_words(_parse_json(content.decode(), keeps_ids), keeps_ids, "item")
    text = content.decode()
    is_tsv = "tsv" in extensions
    if "csv" in extensions or (is_tsv and ("\t" not in text or _QUOTED_TSV_FIELD.search(text))):
        rows = _parse_csv(text)
    else:
        rows = _parse_lines(text)
    return _select_words(_remove_header(rows), keeps_ids, "line")


def _parse_json(text: str, keeps_ids: bool) -> list[_Row]:
    """Parse an array of words, or an object of the id of each word."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"not valid JSON ({error}); correct the file") from None
    if isinstance(value, dict) and all(type(number) is int for number in value.values()):
        value = _sort_by_id(list(value), list(value.values())) if keeps_ids else list(value)
    if not isinstance(value, list) or not all(
        type(word) in (str, int) and word != "" for word in value
    ):
        raise InputError('write the JSON as ["word", ...] or as {"word": id, ...}')
    return [_Row(index, [str(word)]) for index, word in enumerate(value, 1)]


def _iter_lines(text: str) -> io.StringIO:
    """Split at CR and LF only: other Unicode separators occur as entries of vocabularies."""
    return io.StringIO(text, newline=None)


def _parse_csv(text: str) -> list[_Row]:
    text = re.sub(r"\Asep=.(?=[\r\n])", "", text)
    lines = ["\n" if _COMMENT.match(line) else line for line in _iter_lines(text)]
    first_line = next((line for line in lines if line.strip()), "")
    reader = csv.reader(lines, delimiter=max(",;\t", key=first_line.count), strict=True)
    rows = [_Row(reader.line_num, [field.strip(" \t") for field in fields]) for fields in reader]
    for _, fields in rows:
        while fields and not fields[-1]:
            fields.pop()
    rows = [row for row in rows if row.fields]
    has_column_name = bool(rows) and ",".join(rows[0].fields).lower() in _WORD_COLUMN_NAMES
    return rows[1:] if has_column_name else rows


def _parse_lines(text: str) -> list[_Row]:
    """Split the lines at tabs, or else before a number that all but the first line end with."""
    lines = [(index, line.strip(" \t\n")) for index, line in enumerate(_iter_lines(text), 1)]
    lines = [(index, line) for index, line in lines if line and not _COMMENT.match(line)]
    if any("\t" in line for _, line in lines):
        return [_Row(index, re.split(r" *\t *", line)) for index, line in lines]
    rows = [
        _Row(index, [part.rstrip(" ") for part in line.rsplit(" ", 1)]) for index, line in lines
    ]
    numbered_count = sum(len(row.fields) == 2 and _is_integer(row.fields[1]) for row in rows)
    # In a list of titles, only some end with a number.
    if numbered_count >= max(min(len(rows) - 1, 0.9 * len(rows)), 1 + (len(rows) > 1)):
        return rows
    return [_Row(index, [line]) for index, line in lines]


def _is_integer(field: str) -> bool:
    return bool(_INTEGER.fullmatch(field))


def _remove_header(rows: list[_Row]) -> list[_Row]:
    """Return `rows` without a header, and with only the word and id columns that it names."""
    if len(rows) < 2:
        return rows
    header = [field.lower() for field in rows[0].fields]
    if len(header) == 1 and len(rows[1].fields) == 3 and _is_integer(header[0]):
        # gensim's Dictionary.save_as_text writes the document count, then id, word and count.
        header = ["id", "word", "count"]
    elif len(header) == 1 or any(map(_is_integer, header)):
        return rows
    word_index = next((i for i, name in enumerate(header) if name in _WORD_COLUMN_NAMES), None)
    if word_index is None:
        return rows[1:] if _is_integer(rows[1].fields[-1]) else rows
    indices = [word_index, *(index for index, name in enumerate(header) if name == "id")]
    for line_number, fields in rows[1:]:
        if len(fields) <= max(indices) or not fields[word_index]:
            raise InputError(f"line {line_number} lacks a field of the header; correct the line")
    return [_Row(row.line_number, [row.fields[index] for index in indices]) for row in rows[1:]]


def _select_words(rows: list[_Row], keeps_ids: bool, position_unit: str) -> list[str]:
    has_numbers = any(len(row.fields) > 1 for row in rows)
    for position, fields in rows if has_numbers else ():
        if len(fields) != 2 or not fields[0] or not _is_integer(fields[1]):
            raise InputError(
                f"line {position} is not a word followed by a count or an id; write either that "
                "or only a word on every line"
            )
    words = [row.fields[0] for row in rows]
    if not keeps_ids:
        return words
    if not words:
        raise InputError("the list has no words; add them, or unset vocab.fixed")
    first_positions: dict[str, int] = {}
    for position, (word, *_) in rows:
        if first_positions.setdefault(word, position) != position:
            raise InputError(
                f"{position_unit} {position} repeats {word[:60]!r} from {position_unit} "
                f"{first_positions[word]}, so it has two ids; remove or rename one of them"
            )
    numbers = [int(row.fields[1]) for row in rows] if has_numbers else []
    return _sort_by_id(words, numbers) if _are_ids(numbers) else words


def _are_ids(numbers: Sequence[int]) -> bool:
    """Return whether `numbers` are ids, which are distinct and dense, as opposed to counts."""
    if len(numbers) < 2 or len(set(numbers)) < len(numbers) or max(numbers) >= 2 * len(numbers):
        return False
    return min(numbers) == 0 or list(numbers) != sorted(numbers, reverse=True)


def _sort_by_id(words: list[str], ids: list[int]) -> list[str]:
    if missing_ids := set(range(len(ids))).difference(ids):
        raise InputError(
            f"no word has the id {min(missing_ids)}, but ids must be consecutive from 0; add a "
            "placeholder word for each unused id, or remove the numbers to use the line order"
        )
    return [word for _, word in sorted(zip(ids, words, strict=True))]
