"""Identification of a file's format from the start of its content."""

import re
from html.parser import HTMLParser

from skipstream.errors import InputError
from skipstream.pipeline.sources.columns import has_multiple_columns
from skipstream.pipeline.sources.event_detection import EVENT_LOG_REMEDY, is_event_log
from skipstream.pipeline.sources.json_formats import is_json_prefix
from skipstream.pipeline.sources.partitions import PartitionReader

# Matched against decoded text, in which invalid bytes are NUL. Each group is named for its
# format; `archive` matches tar, zip, gzip, bzip2, xz and zstd.
_FORMAT_SIGNATURES = re.compile(
    r"""(?P<parquet>PAR1[\x15\x19])|(?P<wet>WARC/\d)
    |(?P<archive>(?s:.{250,257})ustar\ *\0|PK\x03\x04|\x1f\0\x08|BZh\d1AY&SY|\x007zXZ|\(\0/\0)
    |\s*+(?:(?P<wikiextractor><doc\ id=)|(?P<jsonl>(?:\[\s*)?\{\s*"[^"\n]*"\s*:))""",
    re.VERBOSE,
)
# An array of objects or arrays, an indented value, or an empty array and nothing else.
_JSON_DOCUMENT_START = re.compile(r"\s*+(?:\[\s*[\[{]|[\[{][ \t]*\n|\[\s*\]\s*\Z)")

_GIT_LFS_POINTER_START = b"version https://git-lfs.github.com/spec/"
# The Git LFS specification limits the size of a pointer.
_MAX_POINTER_BYTES = 1024

_MARKUP_DECLARATION = re.compile(r"\s*+<(\?xml\s|!doctype\s|html[\s>])", re.IGNORECASE)
_MIN_MARKUP_FRACTION = 0.2


def detect_format(reader: PartitionReader, declared_format: str | None) -> str:
    """Return the key of the reader for the file, whose name or input.format may declare a format.

    Raises InputError if the file is a placeholder or is in a format that cannot be read.
    """
    _reject_placeholder(reader, declared_format)
    file_format = declared_format or _detect_content_format(reader)
    # wikiextractor writes JSON Lines with its --json option.
    if file_format == "wikiextractor" and reader.head.lstrip().startswith('{"'):
        file_format = "jsonl"
    if file_format == "jsonl" and _JSON_DOCUMENT_START.match(reader.head):
        return "json_document"
    if not has_multiple_columns(reader.settings):
        if reader.settings.filter and file_format in ("text", "wikiextractor") and reader.head:
            raise InputError(
                f"{reader.path} is in the format {file_format}, which has no fields for "
                "input.filter; remove it from --input, or set input.format"
            )
        if file_format == "text" and reader.settings.content is None and is_event_log(reader.head):
            raise InputError(
                f"{reader.path} looks like an event log, whose ids and times would become words; "
                f"{EVENT_LOG_REMEDY}, or set input.content=text to read it as text"
            )
        return file_format
    if file_format in ("wet", "wikiextractor"):
        raise InputError(
            f"{reader.path}: {reader.settings.format or 'events'} must be in a Parquet, JSON, "
            f"CSV, TSV or edge list file, not {file_format}; convert it or change input.format"
        )
    return "edge_list" if file_format == "text" else file_format


def _reject_placeholder(reader: PartitionReader, declared_format: str | None) -> None:
    file = reader.partition.file
    if not file.size and (file.compression or declared_format == "parquet"):
        raise InputError(
            f"{file.path} has 0 bytes, which no valid {file.compression or 'Parquet'} file has; "
            "write it again or remove it from the corpus"
        )
    content = reader.file.read_at(file.size, 0) if file.size <= _MAX_POINTER_BYTES else b""
    if content.startswith(_GIT_LFS_POINTER_START):
        raise InputError(
            f"{file.path} is a Git LFS pointer, not the file's content; run `git lfs pull`"
        )


def _detect_content_format(reader: PartitionReader) -> str:
    head = reader.head
    if match := _FORMAT_SIGNATURES.match(head):
        if match.lastgroup == "archive":
            raise InputError(
                f"{reader.path} is an archive; extract it, or if it is one compressed file, "
                "add the extension .gz, .bz2, .zst or .xz"
            )
        return str(match.lastgroup)
    if _is_json_arrays(head):
        return "jsonl"
    # Markdown may embed HTML.
    is_markdown = "md" in reader.path.name.lower().split(".")[1:]
    if _MARKUP_DECLARATION.match(head) or (not is_markdown and _is_markup(head)):
        raise InputError(
            f"{reader.path} is HTML or XML markup, whose tag names would become words; extract "
            "the text (from a MediaWiki dump, with wikiextractor), or set input.format=text"
        )
    return "text"


def _is_json_arrays(head: str) -> bool:
    """Return whether `head` is JSON, possibly with bad records, and not prose such as "[1] See"."""
    if not head.lstrip().startswith("["):
        return False
    lines = [line for line in head.split("\n") if line.strip()]
    array_count = sum(line.lstrip()[0] == "[" and is_json_prefix(line) for line in lines)
    return 2 * array_count > len(lines) or is_json_prefix(head)


class _ElementCounter(HTMLParser):
    """Counts the tags that prose does not have: end tags, and start tags with attributes."""

    def __init__(self) -> None:
        super().__init__()
        self.tag_count = 0
        self.text_length = 0

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.tag_count += any(value is not None for _, value in attrs)

    def handle_endtag(self, tag: str) -> None:
        # Language modeling corpora enclose sentences in <s> and </s>.
        self.tag_count += tag != "s"

    def handle_data(self, data: str) -> None:
        self.text_length += len(data)


def _is_markup(head: str) -> bool:
    if "<" not in head:
        return False
    counter = _ElementCounter()
    counter.feed(head)
    counter.close()
    if head.lstrip().startswith("<"):
        return counter.tag_count > 0
    # Prose may mention a few tags.
    return counter.tag_count > 2 and 1 - counter.text_length / len(head) > _MIN_MARKUP_FRACTION
