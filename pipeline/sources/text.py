"""Readers for formats without columns: plain text, wikiextractor output and WET archives."""

import re
from collections.abc import Iterator

from skipstream.errors import InputError, require_extra
from skipstream.pipeline.sources import boundaries
from skipstream.pipeline.sources.partitions import (
    DECODE_ERROR_HANDLER,
    INVALID_CHARACTER,
    PartitionReader,
)
from skipstream.pipeline.sources.records import INVALID_BYTES_MESSAGE, build_long_record_error
from skipstream.pipeline.sources.values import ValueConverter

_CHUNK_CHARACTERS = 1 << 20
_EMPTY_LINE = re.compile(r"\n(?=\n)")
_DOC_START_TAG = re.compile(r"\ufeff?<doc id=.*>\s*$")


def read_text(reader: PartitionReader) -> Iterator[str]:
    """Yield plain text in chunks that end between words, so that a line can have any length.

    With input.deduplicate, lines are compared whole, so chunks end only at line breaks.
    """
    reader.align_range(
        boundaries.LINE_BOUNDARY_PATTERNS
        if reader.settings.deduplicate
        else boundaries.WORD_BOUNDARY_PATTERNS
    )
    if reader.start >= reader.stop:
        return
    last_character = "\n" if reader.is_at_line_start() else " "
    yield last_character
    reader.position = 1
    for chunk in _iter_chunks(reader):
        line_count, skipped_count = chunk.count("\n"), 0
        empty_count = len(_EMPTY_LINE.findall(last_character + chunk))
        last_character = chunk[-1]
        if INVALID_CHARACTER in chunk:
            lines = []
            for line_number, line in enumerate(chunk.split("\n"), reader.position):
                if INVALID_CHARACTER in line:
                    reader.report_invalid_bytes(line_number)
                    skipped_count += 1
                lines.append("\n" if INVALID_CHARACTER in line else line)
            chunk = "\n".join(lines)
        reader.stats.count_records(line_count - skipped_count, empty_count)
        reader.position += line_count
        yield chunk
    if reader.reaches_end_of_file and last_character != "\n":
        reader.stats.count_records(1)
        yield "\n"


def _iter_chunks(reader: PartitionReader) -> Iterator[str]:
    max_length = reader.settings.max_record_bytes
    # The text after the last boundary.
    pending: list[str] = []
    with reader.open_text() as text:
        while chunk := text.read(min(_CHUNK_CHARACTERS, max_length)):
            boundary: int | None = chunk.rfind("\n") + 1
            if not boundary and not reader.settings.deduplicate:
                boundary = boundaries.find_boundary(chunk, 0)
            if boundary:
                yield "".join([*pending, chunk[:boundary]])
                pending = []
            pending.append(chunk[boundary:])
            if not boundary and sum(map(len, pending)) > max_length:
                raise build_long_record_error(reader.format_location(), reader.settings)
    if remainder := "".join(pending):
        yield remainder


def unescape_wikiextractor(text: str) -> str:
    """Decode the only three character references that wikiextractor writes."""
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def read_wikiextractor(reader: PartitionReader) -> Iterator[str]:
    """Yield the unescaped lines of each <doc> element. One element counts as one record."""
    reader.align_range(boundaries.LINE_BOUNDARY_PATTERNS)
    in_document = False
    for line in reader.iter_lines():
        if INVALID_CHARACTER in line:
            reader.report_invalid_bytes()
        elif _DOC_START_TAG.match(line):
            reader.stats.count_records(1)
            in_document = True
        elif line.rstrip() == "</doc>":
            in_document = False
        else:
            yield unescape_wikiextractor(line)
    yield "\n"
    if in_document and reader.reaches_end_of_file:
        reader.report_bad_record("the file is truncated: its last <doc> is never closed")


def read_wet(reader: PartitionReader) -> Iterator[str]:
    """Yield the page text of Common Crawl's conversion records, which is always UTF-8."""
    # A file that is detected as WET only by its content may have been partitioned. The format is
    # sequential, so the first partition reads the entire file.
    if reader.partition.index:
        return
    require_extra("executor", "warcio")
    from warcio.archiveiterator import WARCIterator
    from warcio.exceptions import ArchiveLoadFailed

    reader.position_unit = "record"
    converter = ValueConverter(str(reader.path), reader.settings, reader.stats)

    def is_page_kept(headers: list[tuple[str, str]]) -> bool:
        try:
            return not converter.record_filter or converter.filter_object(dict(headers))
        except ValueError as error:
            reader.report_bad_record(str(error))
            return False

    with reader.open_bytes() as stream:
        records = WARCIterator(stream, no_record_parse=True)
        records.INC_RECORD = ""  # Suppress warcio's warning on stderr; err_count is checked below.
        try:
            for record in records:
                reader.position += 1
                if record.rec_type == "response":
                    raise InputError(f"{reader.path} is a WARC of raw pages; use the WET files")
                length = record.rec_headers.get_header("Content-Length", "")
                if length.isdecimal() and int(length) > reader.settings.max_record_bytes:
                    raise build_long_record_error(reader.format_location(), reader.settings)
                body = record.raw_stream.read() if length.isdecimal() else b""
                previous_error_count = records.err_count
                records.read_to_end()
                if str(len(body)) != length or records.err_count > previous_error_count:
                    reader.report_bad_record(
                        "the record is truncated, or its Content-Length is wrong"
                    )
                elif record.rec_type == "conversion" and is_page_kept(record.rec_headers.headers):
                    yield from _decode_page(reader, body)
        except ArchiveLoadFailed as error:
            location = reader.format_location(reader.position + 1)
            cause = " ".join(str(error).split())[:100]
            raise InputError(f"{location}: not WET: {cause}; check input.format") from None
        # warcio treats the EOFError of a truncated archive as the end of the file. Reading again
        # raises it here.
        stream.read(1)


def _decode_page(reader: PartitionReader, body: bytes) -> Iterator[str]:
    text = body.decode("utf-8", DECODE_ERROR_HANDLER)
    if INVALID_CHARACTER in text:
        reader.report_bad_record(INVALID_BYTES_MESSAGE.format(encoding="utf-8"))
    else:
        reader.stats.count_records(1, empty_count=not text.strip())
        yield text + "\n"
