"""Reading a word2vec-format file into words and a matrix."""

import io
import logging

import numpy as np
import pyarrow as pa

from skipstream.errors import InputError
from skipstream.storage.decompression import DECOMPRESSION_ERRORS
from skipstream.storage.errors import is_storage_failure, translate_storage_error
from skipstream.storage.path import AnyPath, StoragePath
from skipstream.word2vec_format.containers import ForeignFormatError, open_content
from skipstream.word2vec_format.parsers import Floats, create_parser
from skipstream.word2vec_format.writing import unescape_word

log = logging.getLogger(__name__)

_VALUES_PER_BLOCK = 1 << 19
_UNICODE_ERROR_HANDLERS = ("strict", "replace", "ignore", "backslashreplace")
_FORMAT_REMEDY = "pass a valid file in word2vec's text or binary format"


def read_word2vec(
    path: AnyPath, *, limit: int | None = None, unicode_errors: str = "strict"
) -> tuple[pa.Array, Floats]:
    """Read a word2vec-format file. For a duplicate word, the first vector is kept.

    Args:
        path: A text or binary file, local or remote, optionally compressed. The header line is
            optional in a text file.
        limit: Stop after this many distinct words. The remaining rows are not validated.
        unicode_errors: The handler for a word that is not UTF-8, as in `bytes.decode`: "strict",
            "replace", "ignore" or "backslashreplace".

    Returns:
        The words as an Arrow string array, and a float32 array of shape (len(words), dim).

    Raises:
        InputError: An argument is invalid, the file is missing, malformed or in another format, a
            word is not UTF-8, or access is denied.
        RetryableError: Storage failed.
    """
    if limit is not None and limit < 1:
        raise InputError(f"limit={limit} must be >= 1")
    if unicode_errors not in _UNICODE_ERROR_HANDLERS:
        raise InputError(
            f"unicode_errors={unicode_errors!r} is not supported; "
            f"choose one of {', '.join(_UNICODE_ERROR_HANDLERS)}"
        )
    file = StoragePath.parse(path)
    if not file.is_file():
        raise InputError(f"{file}: no such file; check the path")
    try:
        with file.fs.open_input_stream(file.fs_path, compression=None) as source:
            words, vectors, row_count = _parse_stream(open_content(source), limit, unicode_errors)
    except (ForeignFormatError, InputError) as error:
        raise InputError(f"{file}: {error}") from None
    except (ValueError, OSError, EOFError, *DECOMPRESSION_ERRORS) as error:
        if isinstance(error, OSError) and is_storage_failure(error):
            raise translate_storage_error(f"could not read {file}", error) from error
        raise InputError(f"{file}: {error}; {_FORMAT_REMEDY}") from None
    if duplicate_count := row_count - len(words):
        log.warning(
            "%s has %d duplicate words; the first vector of each is kept", file, duplicate_count
        )
    return pa.array(words, pa.string()), vectors


def _parse_stream(
    stream: io.BufferedReader, limit: int | None, unicode_errors: str
) -> tuple[list[str], Floats, int]:
    """Return the distinct words of `stream`, their vectors and the number of rows read."""
    parser = create_parser(stream)
    block_size = max(1, _VALUES_PER_BLOCK // parser.dim)
    # A growing buffer avoids both an allocation sized by the untrusted header and a second copy.
    vector_buffer = bytearray()
    words: dict[str, None] = {}  # an ordered set
    row_count = 0
    while len(words) != limit and (
        block := parser.read_block(min(block_size, limit - len(words)) if limit else block_size)
    ):
        positions, encoded_words, vectors = block
        new_indices = []
        for index, encoded_word in enumerate(encoded_words):
            try:
                word = unescape_word(encoded_word.decode(errors=unicode_errors))
            except UnicodeDecodeError:
                location = f"{parser.position_unit} {positions[index]}"
                raise _build_encoding_error(location, encoded_word) from None
            if word not in words:
                words[word] = None
                new_indices.append(index)
        if not (is_finite := np.isfinite(vectors).all(axis=1)).all():
            index = int(is_finite.argmin())
            raise ValueError(
                f"{parser.position_unit} {positions[index]}: the vector of "
                f"{encoded_words[index].decode(errors='replace')!r} contains NaN or infinity"
            )
        vector_buffer += (
            vectors if len(new_indices) == len(vectors) else vectors[new_indices]
        ).data
        row_count += len(vectors)
    if len(words) != limit and parser.vocab_size not in (None, row_count):
        raise ValueError(
            f"the header declares {parser.vocab_size:,} words, but the file contains {row_count:,}"
        )
    if not words:
        raise ValueError("the file contains no vectors")
    return list(words), np.frombuffer(vector_buffer, np.float32).reshape(len(words), -1), row_count


def _build_encoding_error(location: str, word: bytes) -> InputError:
    return InputError(
        f"{location}: the word {word.decode(errors='replace')[:60]!r} is not UTF-8 (it has another "
        "encoding, or word2vec.c truncated it within a character); convert a text file to UTF-8, "
        "or pass unicode_errors='replace' to Embeddings.load"
    )
