import gzip
import random
from collections import Counter
from itertools import permutations

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skipstream.errors import InputError
from skipstream.pipeline.events import sequences, sorting, stage
from skipstream.pipeline.events.hashing import hash_strings
from skipstream.pipeline.events.spool import EVENT_SCHEMA
from skipstream.pipeline.sources import delimited_events
from skipstream.storage.path import StoragePath
from skipstream.tables.staging import StagingDirectory
from tests.support.events import convert_log, read_sequences, split_log, write_log
from tests.support.pipeline import StageHarness, read_sentences

START_TIME = 1_600_000_000


def generate_rows(row_count=600, seed=0):
    """Return a log without ties, in random order, in which one group has half of the events."""
    generator = random.Random(seed)
    return [
        (generator.choice([0, generator.randrange(30)]), generator.randrange(50), START_TIME + time)
        for time in generator.sample(range(10 * row_count), row_count)
    ]


def shrink_limits(monkeypatch, chunk_rows=17):
    """Make a small log use several partitions, runs and chunks."""
    monkeypatch.setattr(stage, "PARTITION_BYTES", 4000)
    monkeypatch.setattr(stage, "_BLOCK_ROWS", 23)
    monkeypatch.setattr(sorting, "RUN_BYTES", 1500)
    monkeypatch.setattr(sorting, "RUN_BATCH_ROWS", 11)
    monkeypatch.setattr(sorting, "CHUNK_ROWS", chunk_rows)
    monkeypatch.setattr(sequences, "MAX_HISTORY_LENGTH", 12)


def read_holdout(tables):
    rows = tables["holdout"].read().to_pylist() if "holdout" in tables else []
    return sorted((row["history"], row["targets"]) for row in rows)


def read_shard_bytes(table):
    return [path.read_bytes() for path in table.paths]


@pytest.mark.parametrize("extension", ["csv", "tsv", "txt", "jsonl", "json", "parquet"])
def test_every_format_matches_reference(tmp_path, extension):
    rows = generate_rows()
    path = write_log(tmp_path / f"log.{extension}", rows)
    tables = convert_log(path, events__session_gap=300, events__holdout=3)
    actual = sorted(read_sentences(tables["tokens"])), read_holdout(tables)
    assert actual == split_log(rows, session_gap=300, holdout_count=3)


def test_delta_table_matches_reference(tmp_path):
    deltalake = pytest.importorskip("deltalake")
    rows = generate_rows()
    for version_rows in (generate_rows(seed=1), rows):
        table = pq.read_table(write_log(tmp_path / "log.parquet", version_rows))
        deltalake.write_deltalake(tmp_path / "delta", table, mode="overwrite")
    assert read_sequences(tmp_path / "delta") == split_log(rows)[0]


@given(
    row_count=st.integers(60, 300),
    chunk_rows=st.integers(1, 80),
    holdout_count=st.integers(0, 5),
    session_gap=st.none() | st.integers(0, 100),
    is_validation=st.booleans(),
)
def test_partitions_runs_and_chunks_match_reference(
    tmp_path_factory, row_count, chunk_rows, holdout_count, session_gap, is_validation
):
    rows = generate_rows(row_count, seed=row_count)
    path = write_log(tmp_path_factory.mktemp("log") / "log.csv", rows)
    with pytest.MonkeyPatch.context() as monkeypatch:
        shrink_limits(monkeypatch, chunk_rows)
        tables = convert_log(
            path,
            events__session_gap=session_gap,
            events__holdout=holdout_count,
            events__validation=is_validation,
        )
    expected = split_log(
        rows, session_gap, holdout_count, max_history_length=12, is_validation=is_validation
    )
    assert (sorted(read_sentences(tables["tokens"])), read_holdout(tables)) == expected
    counters, lengths = tables["tokens"].manifest.counters, Counter(row[0] for row in rows)
    assert counters["sentences"] == len(expected[0])
    assert counters["events"]["groups"] == len(lengths)
    assert counters["events"]["largest_group"] == max(lengths.values())


def test_output_is_independent_of_row_order_files_and_formats(tmp_path, monkeypatch):
    shrink_limits(monkeypatch)
    rows = [(group, item, time // 500) for group, item, time in generate_rows()]
    expected = convert_log(write_log(tmp_path / "all.csv", rows), events__holdout=2)
    rows.sort()
    paths = [
        write_log(tmp_path / name, rows[index::3])
        for index, name in enumerate(["a.parquet", "b.jsonl", "c.tsv"])
    ]
    actual = convert_log(*paths, events__holdout=2, input__split_bytes=1000)
    assert len(expected["tokens"].paths) > 1
    assert (
        actual["tokens"].manifest.counters["digest"]
        == expected["tokens"].manifest.counters["digest"]
    )
    for name, table in expected.items():
        assert read_shard_bytes(actual[name]) == read_shard_bytes(table)


def test_ties_are_ordered_uniformly_and_by_seed(tmp_path):
    rows = [(group, item, START_TIME) for group in range(3000) for item in "abc"]
    path = write_log(tmp_path / "log.csv", rows)
    first, second = (read_sentences(convert_log(path, seed=seed)["tokens"]) for seed in (0, 1))
    counts = Counter(map(tuple, first))
    assert [counts[order] for order in permutations("abc")] == pytest.approx([500] * 6, abs=80)
    assert sum(map(list.__eq__, first, second, strict=True)) == pytest.approx(500, abs=80)


def test_held_out_items_change_the_digest_but_not_the_tokens(tmp_path):
    results = []
    for last_item in ("a", "b"):
        rows = [*((1, time % 3, time) for time in range(9)), (1, last_item, 9)]
        path = write_log(tmp_path / f"{last_item}.csv", rows)
        results.append(convert_log(path, events__holdout=1)["tokens"])
    assert read_shard_bytes(results[0]) == read_shard_bytes(results[1])
    assert results[0].manifest.counters["digest"] != results[1].manifest.counters["digest"]


def test_holdout_without_a_long_group_is_rejected(tmp_path):
    path = write_log(tmp_path / "log.csv", [(1, time, time) for time in range(7)])
    with pytest.raises(InputError, match="at least 8 events, but the largest has 7"):
        convert_log(path, events__holdout=2)


def test_sorting_one_large_group_holds_only_a_part_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(sorting, "RUN_BYTES", 1 << 20)
    monkeypatch.setattr(sorting, "RUN_BATCH_ROWS", 1 << 11)
    monkeypatch.setattr(sorting, "CHUNK_ROWS", 1 << 13)
    batch_count, batch_size = 100, 10_000
    # The batches interleave, so that every run contributes to every chunk.
    batches = (
        pa.record_batch(
            [[0] * batch_size, times, [0] * batch_size, pa.array(times).cast(pa.string())],
            schema=EVENT_SCHEMA,
        )
        for times in (np.arange(batch_size) * batch_count + index for index in range(batch_count))
    )
    staging = StagingDirectory(StoragePath.parse(tmp_path))
    initial_bytes, peak_bytes, row_count = pa.total_allocated_bytes(), 0, 0
    for chunk in sorting.sort_events(batches, 0, staging):
        expected = np.arange(row_count, row_count + len(chunk))
        np.testing.assert_array_equal(chunk["item"].cast(pa.int64()), expected)
        row_count += len(chunk)
        peak_bytes = max(peak_bytes, pa.total_allocated_bytes() - initial_bytes)
    assert row_count == batch_count * batch_size
    assert peak_bytes < 10 * row_count  # An event takes about 38 bytes.
    assert not list(tmp_path.iterdir())


def test_dominant_group_is_kept_and_reported(tmp_path, caplog):
    rows = [("bot", time % 7, time) for time in range(12_000)]
    tables = convert_log(write_log(tmp_path / "log.csv", rows), events__holdout=1)
    assert (read_sentences(tables["tokens"]), read_holdout(tables)) == split_log(rows, None, 1)
    assert "one group has 12,000 of 12,000 events" in caplog.text


@pytest.mark.parametrize("extension", ["csv", "jsonl", "parquet"])
def test_null_fields_are_counted(tmp_path, caplog, extension):
    rows = [("u", "a", 1), (None, "b", 2), ("u", None, 3), ("u", "", 4), (None, "c", None)]
    path = write_log(tmp_path / f"log.{extension}", [*rows, ("u", "d", 5)])
    tokens = convert_log(path)["tokens"]
    assert read_sentences(tokens) == [["a", "d"]]
    assert tokens.manifest.counters["records"] == 6
    assert "2 have no group, 2 no item and 1 no time" in caplog.text


@pytest.mark.parametrize(
    "irregular_lines",
    [
        '"u","x",100\n',
        "user,item,timestamp\nu,x,100\n",
        "\ufeffuser,item,timestamp\r\nu,x,100\r\n",
        "\n  \n u , x , 100 \n",
        "\\N,y,99\nu,NULL,99\nu,x,100\n",
        '"u",y,NA\nu,x,100\n',
        "n/a,y,99\nu,#N/A,99\nN/A,y,99\nu,x,100\n",
        '"n/a",y,99\nu,#N/A,99\nN/A,y,99\nu,x,100\n',
    ],
)
def test_irregular_csv_lines_after_regular_blocks(tmp_path, monkeypatch, irregular_lines):
    monkeypatch.setattr(delimited_events, "_BLOCK_CHARACTERS", 64)
    lines = "".join(f"u,{time},{time}\n" for time in range(100))
    path = tmp_path / "log.csv.gz"
    path.write_bytes(
        gzip.compress(f"user,item,timestamp\n{lines}{irregular_lines}u,z,101".encode())
    )
    assert read_sequences(path) == [[*map(str, range(100)), "x", "z"]]


def test_bad_csv_row_is_reported_with_its_line(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited_events, "_BLOCK_CHARACTERS", 64)
    path = write_log(tmp_path / "log.csv", generate_rows(100))
    path.write_text(path.read_text() + "1,2\n")
    with pytest.raises(InputError, match=r"log\.csv, line 102: 2 fields"):
        convert_log(path)


def test_headerless_log_is_read_by_index(tmp_path):
    (tmp_path / "u.data").write_text("1\t20\t5\t200\n1\t10\t3\t100\n")
    columns = {"events__group_column": 0, "events__item_column": 1, "events__time_column": 3}
    assert read_sequences(tmp_path / "u.data", **columns) == [["10", "20"]]


@pytest.mark.parametrize(
    ("name", "rows", "settings", "message"),
    [
        ("a.csv", [(1, 2, 3)], {"events__item_column": "sku"}, "Set events.item_column"),
        ("a.jsonl", [(1, 2, 3)], {"events__time_column": "at"}, "Set events.time_column"),
        ("a.csv", [(1, "2.0", 3)], {}, "ids are written as floating-point numbers"),
        ("a.parquet", [(1, 2.5, 3)], {}, "holds double values"),
        ("a.parquet", [(1, 2, True)], {}, "events.time_column holds bool values"),
        ("a.jsonl", [(1, [2], 3)], {}, "line 1: ids must be strings or integers"),
        ("a.csv", [(1, 2, None)], {}, "is empty in all 1 records"),
        ("a.csv", [], {}, "the log is empty"),
    ],
)
def test_invalid_log_is_rejected(tmp_path, name, rows, settings, message):
    with pytest.raises(InputError, match=message):
        convert_log(write_log(tmp_path / name, rows), **settings)


@pytest.mark.parametrize(
    ("name", "input_format"),
    [("a.txt", None), ("a.csv", None), ("a.csv", "text"), ("a.jsonl", None), ("a.parquet", None)],
)
def test_log_read_as_text_points_to_the_events_format(tmp_path, name, input_format):
    path = write_log(tmp_path / name, generate_rows(20))
    with pytest.raises(InputError, match=r"input\.format=events"):
        StageHarness(tmp_path, input__format=input_format).tokenize(path)


@pytest.mark.parametrize(
    ("line", "settings"),
    [
        ("1600000000,anna,see you soon", {}),
        ("1600000000 1600000001 1600000002", {}),
        ("1600000000,anna,hello", {"input__content": "text"}),
    ],
)
def test_other_lines_with_times_are_read_as_text(tmp_path, line, settings):
    (tmp_path / "a.txt").write_text(f"{line}\n" * 20)
    assert (
        len(read_sentences(StageHarness(tmp_path, **settings).tokenize(tmp_path / "a.txt"))) == 20
    )


@given(st.lists(st.text("a\0é", max_size=20), unique=True, min_size=1))
def test_string_hashes_are_distinct_and_independent_of_the_batch(strings):
    array = pa.array(strings)
    hashes = hash_strings(array).tolist()
    assert len(set(hashes)) == len(strings)
    assert hashes == [hash_strings(array[index : index + 1])[0] for index in range(len(strings))]
