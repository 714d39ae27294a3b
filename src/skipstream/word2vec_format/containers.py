"""Decompression of a vector file, and recognition of the formats that are mistaken for one."""

import codecs
import io
import re

import pyarrow as pa

from skipstream.storage.decompression import iter_decompressed, open_chunks

BUFFER_BYTES = 1 << 20

# Arrow's codec for each signature.
_CODEC_BY_SIGNATURE = {rb"\x1f\x8b": "gzip", rb"BZh[1-9]1AY&SY": "bz2", rb"\x04\x22\x4d\x18": "lz4"}
# Arrow lacks xz, and zstd's long windows. pzstd starts a file with a skippable frame.
_COMPRESSION_BY_SIGNATURE = {rb"\xfd7zXZ\x00": "xz", rb"\x28\xb5\x2f\xfd|\x50\x2a\x4d\x18": "zstd"}

_EXTRACT_REMEDY = "extract it and pass the vector file"
_DESCRIPTION_BY_SIGNATURE = {
    rb"PK\x03\x04": f"a zip archive; {_EXTRACT_REMEDY}",
    rb"7z\xbc\xaf\x27\x1c": f"a 7z archive; {_EXTRACT_REMEDY}",
    rb"(?s).{257}ustar(\x0000|  \x00)": f"a tar archive; {_EXTRACT_REMEDY}",
    rb"\x80[\x02-\x05]": "a Python pickle, as gensim's save() writes, which can run code when it "
    "is loaded; if you trust it, load it with gensim and call save_word2vec_format()",
    rb"\xba\x16\x4f\x2f": "a fastText model; pass its .vec file, or convert it with gensim's "
    "load_facebook_vectors() and save_word2vec_format()",
    rb"\x93NUMPY": "a NumPy array without words; use Embeddings(words, numpy.load(path))",
    rb"PAR1\x15": "a Parquet file; pass the --output directory of a run",
    rb"version https://git-lfs": "a Git LFS pointer; run `git lfs pull`",
    rb"(?i)\s*<(!doctype html|html[^>]*>\s*<)": "an HTML page; download the vector file again",
}


class ForeignFormatError(ValueError):
    """The file has another known format. The message names it, and ends with the remedy."""


def open_content(source: pa.NativeFile) -> io.BufferedReader:
    """Return the decompressed content of `source`, without a byte-order mark.

    Raises ForeignFormatError if the content is in another known format.
    """
    stream = _decompress(io.BufferedReader(source, BUFFER_BYTES))
    prefix = stream.peek()
    for signature, description in _DESCRIPTION_BY_SIGNATURE.items():
        if re.match(signature, prefix):
            raise ForeignFormatError(f"the file is {description}")
    if prefix.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        transcoded = pa.transcoding_input_stream(pa.PythonFile(stream, "r"), "utf-16", "utf-8")
        return io.BufferedReader(transcoded, BUFFER_BYTES)
    if prefix.startswith(codecs.BOM_UTF8):
        stream.read(len(codecs.BOM_UTF8))
    return stream


def _decompress(stream: io.BufferedReader) -> io.BufferedReader:
    prefix = stream.peek()
    for signature, compression in _COMPRESSION_BY_SIGNATURE.items():
        if re.match(signature, prefix):
            return open_chunks(iter_decompressed(stream, compression), BUFFER_BYTES)
    for signature, codec in _CODEC_BY_SIGNATURE.items():
        if re.match(signature, prefix):
            return io.BufferedReader(pa.CompressedInputStream(stream, codec), BUFFER_BYTES)
    return stream
