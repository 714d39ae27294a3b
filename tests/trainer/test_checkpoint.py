import io
import json
import logging
import signal
import zlib

import numpy as np
import pytest

from skipstream.errors import DamagedError, InputError, RetryableError
from skipstream.tables.table import Table
from tests.support.trainer import XLA_OPTIONS, read_matrix, run_trainer


@pytest.fixture
def run_until_sigterm(topic_tables, tmp_path, spy_on_batches):
    """A function that trains into `tmp_path`, raising SIGTERM after `stop_batch_count` batches."""

    def run_interrupted(stop_batch_count, **options):
        def raise_sigterm(_, batch_count):
            if batch_count == stop_batch_count:
                signal.raise_signal(signal.SIGTERM)

        with spy_on_batches(raise_sigterm), pytest.raises(RetryableError, match="SIGTERM"):
            run_trainer(topic_tables, tmp_path, **options)

    return run_interrupted


@pytest.mark.parametrize("options", [{}, {"subwords": True}, XLA_OPTIONS], ids=str)
def test_resume_after_sigterm_gives_identical_output(
    topic_tables, tmp_path, run_until_sigterm, options
):
    expected = Table.open(run_trainer(topic_tables, tmp_path / "expected", **options), "embeddings")
    for batch_count in (1, 23):
        run_until_sigterm(batch_count, **options)
    assert len(list(tmp_path.glob("checkpoints/step-*"))) == 1
    resumed = Table.open(run_trainer(topic_tables, tmp_path, threads=1, **options), "embeddings")
    assert resumed.paths[0].read_bytes() == expected.paths[0].read_bytes()
    assert resumed.manifest.counters == expected.manifest.counters


@pytest.mark.parametrize("options", [{}, XLA_OPTIONS], ids=str)
def test_sigterm_in_last_batch_is_not_lost(
    topic_tables, tmp_path, run_until_sigterm, spy_on_batches, options
):
    with spy_on_batches() as batches:
        expected_output = run_trainer(topic_tables, tmp_path / "expected", **options)
    run_until_sigterm(len(batches), **options)
    resumed = Table.open(run_trainer(topic_tables, tmp_path, **options), "embeddings")
    expected = Table.open(expected_output, "embeddings")
    assert resumed.paths[0].read_bytes() == expected.paths[0].read_bytes()
    assert resumed.manifest.counters == expected.manifest.counters


@pytest.mark.parametrize("options", [{"devices": 2}, {"backend": "cpu"}], ids=str)
def test_checkpoint_from_four_devices_resumes_on_other_hardware(
    topic_tables, tmp_path, run_until_sigterm, options, caplog
):
    run_until_sigterm(30, backend="xla", devices=4, dim=10)
    caplog.set_level(logging.INFO, "skipstream")
    resumed = read_matrix(run_trainer(topic_tables, tmp_path, dim=10, **options))
    assert "resuming from a checkpoint" in caplog.text
    expected = read_matrix(run_trainer(topic_tables, tmp_path, dim=10))
    np.testing.assert_allclose(resumed, expected, atol=1e-3)


@pytest.mark.any_device
@pytest.mark.parametrize(
    ("first_backend", "second_backend"), [("xla", "xla"), ("xla", "cpu"), ("cpu", "xla")]
)
def test_resume_on_any_backend_trains_only_remaining_batches(
    topic_tables, tmp_path, run_until_sigterm, spy_on_batches, first_backend, second_backend
):
    options = {"devices": 1, "tiles_per_step": 8}
    run_until_sigterm(30, backend=first_backend, **options)
    with spy_on_batches() as resumed_batches:
        resumed = run_trainer(topic_tables, tmp_path, backend=second_backend, **options)
    with spy_on_batches() as all_batches:
        expected = run_trainer(topic_tables, tmp_path / "expected", backend="cpu", **options)
    assert len(resumed_batches) == len(all_batches) - 30
    np.testing.assert_allclose(read_matrix(resumed), read_matrix(expected), atol=1e-2)


def test_resume_reports_corrupt_part_path(topic_tables, tmp_path, run_until_sigterm):
    run_until_sigterm(30)
    [part_path] = tmp_path.glob("checkpoints/*/*.npy")
    content = part_path.read_bytes()
    part_path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    with pytest.raises(DamagedError, match=str(part_path)):
        run_trainer(topic_tables, tmp_path)


@pytest.mark.parametrize(
    ("overrides", "error_class", "message"),
    [
        ({"format_version": 2}, InputError, "has format version 2"),
        ({"fingerprint": "other"}, DamagedError, "is corrupt"),
        ({"progress": {"steps": 3}}, DamagedError, "is corrupt"),
        ({"parts": []}, DamagedError, "is corrupt"),
        ({"parts": [{"crc32": 0}]}, DamagedError, "is corrupt"),
        ({"progress": {"tiles_per_step": 0}}, DamagedError, "is corrupt"),
        ({"progress": {"tiles_per_step": 1, "position": [-1, 0]}}, DamagedError, "is corrupt"),
    ],
)
def test_resume_rejects_invalid_index(
    topic_tables, tmp_path, run_until_sigterm, overrides, error_class, message
):
    run_until_sigterm(1)
    index_path = tmp_path / "checkpoints/checkpoint.json"
    index_path.write_text(json.dumps(json.loads(index_path.read_text()) | overrides))
    with pytest.raises(error_class, match=f"checkpoint.json {message}"):
        run_trainer(topic_tables, tmp_path)


def replace_parts(directory, name, content, copy_count=1):
    """Make the index under `directory` list `name`, with the checksum of `content`."""
    index_path = directory / "checkpoints/checkpoint.json"
    parts = [{"name": name, "crc32": zlib.crc32(content)}] * copy_count
    index_path.write_text(json.dumps(json.loads(index_path.read_text()) | {"parts": parts}))


def serialize_array(values):
    buffer = io.BytesIO()
    np.save(buffer, values)
    return buffer.getvalue()


VALID_PART = serialize_array(np.ones((192, 24), np.float32))


@pytest.mark.parametrize("name", ["../outside.npy", "step-1/../../outside.npy", "{}/outside.npy"])
def test_resume_rejects_part_outside_directory(topic_tables, tmp_path, run_until_sigterm, name):
    run_until_sigterm(1)
    (tmp_path / "outside.npy").write_bytes(VALID_PART)
    replace_parts(tmp_path, name.format(tmp_path), VALID_PART)
    with pytest.raises(DamagedError, match="not a relative path inside its directory"):
        run_trainer(topic_tables, tmp_path)


INVALID_PARTS = {
    "float64": serialize_array(np.ones((192, 24))),
    "int32": serialize_array(np.ones((192, 24), np.int32)),
    "big_endian": serialize_array(np.ones((192, 24), ">f4")),
    "pickle": serialize_array(np.full((192, 24), None)),
    "one_column": serialize_array(np.ones((192, 1), np.float32)),
    "one_dimension": serialize_array(np.ones(192, np.float32)),
    "scalar": serialize_array(np.float32(1)),
    "column_major": serialize_array(np.ones((192, 24), np.float32, order="F")),
    "nan": serialize_array(np.full((192, 24), np.nan, np.float32)),
    "huge_shape": VALID_PART.replace(b"(192, 24), }" + b" " * 9, b"(192000000000, 24), }"),
    "unclosed_header": VALID_PART.replace(b"}", b" ", 1),
    "truncated": VALID_PART[:-4],
    "text": b"not a NumPy file",
    "empty": b"",
}


@pytest.mark.parametrize("case", INVALID_PARTS)
def test_resume_rejects_invalid_part_with_valid_checksum(
    topic_tables, tmp_path, run_until_sigterm, case
):
    run_until_sigterm(1)
    (tmp_path / "checkpoints/part.npy").write_bytes(INVALID_PARTS[case])
    replace_parts(tmp_path, "part.npy", INVALID_PARTS[case])
    with pytest.raises(DamagedError, match=r"part\.npy is corrupt"):
        run_trainer(topic_tables, tmp_path)


def test_resume_rejects_parts_with_too_many_rows(topic_tables, tmp_path, run_until_sigterm):
    run_until_sigterm(1)
    (tmp_path / "checkpoints/part.npy").write_bytes(VALID_PART)
    replace_parts(tmp_path, "part.npy", VALID_PART, copy_count=2)
    with pytest.raises(DamagedError, match="do not have 192 rows"):
        run_trainer(topic_tables, tmp_path)
