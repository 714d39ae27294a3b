from compression import zstd

import pytest

from tests.support.corpus_files import compress_bytes, tokenize_content
from tests.support.pipeline import read_sentences


@pytest.mark.parametrize("extension", ["gz", "bz2", "zst", "xz"])
@pytest.mark.parametrize("padding_bytes", [4, 70_000])
def test_streams_after_padding_are_read(tmp_path, extension, padding_bytes):
    streams = (compress_bytes(line, extension) for line in (b"oak\n", b"", b"elm\n"))
    content = b"".join(stream + bytes(padding_bytes) for stream in streams)
    assert read_sentences(tokenize_content(tmp_path, f"a.{extension}", content)) == [
        ["oak"],
        ["elm"],
    ]


def test_zstd_with_largest_window_is_read(tmp_path):
    content = bytearray(
        zstd.ZstdCompressor().compress(b"oak elm\n", zstd.ZstdCompressor.FLUSH_BLOCK)
    )
    # Byte 5 is the window descriptor. An empty last block ends the frame.
    content[5] = (31 - 10) << 3
    content += b"\x01\0\0"
    with pytest.raises(zstd.ZstdError, match="too much memory"):
        zstd.decompress(content)
    assert read_sentences(tokenize_content(tmp_path, "a.zst", content)) == [["oak", "elm"]]
