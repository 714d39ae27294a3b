"""input.deduplicate, compared with a corpus that was deduplicated in memory."""

import itertools
import json
import random
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import skipstream
from skipstream.errors import InputError
from skipstream.orchestration.spark_scope import SparkScope
from skipstream.pipeline.deduplication import first_occurrences, lines
from skipstream.pipeline.deduplication import stage as deduplication_stage
from skipstream.pipeline.deduplication.hash_cache import CACHE_DIRECTORY
from skipstream.pipeline.sources import readers
from skipstream.pipeline.tokenize import tokenize_dataframe
from skipstream.settings import build_settings
from skipstream.storage.path import StoragePath
from skipstream.tables.table import Table
from tests.support.connect import run_connect_client, start_connect_server
from tests.support.corpus_files import (
    FILES,
    SENTENCES,
    compress_bytes,
    get_token_counters,
    serialize_column,
    tokenize_content,
)
from tests.support.faults import run_until_killed
from tests.support.in_process_spark import FAKE_SPARK
from tests.support.integration import hash_output_files
from tests.support.pipeline import StageHarness, open_staged_table, read_sentences

SETTINGS = {"input.deduplicate": True, "tokenize.mode": "whitespace", "vocab.min_count": 1}


def list_unique_sentences(documents):
    stripped = [line.strip(" ") for document in documents for line in document.splitlines()]
    return [line.split() for line in dict.fromkeys(stripped) if line]


def generate_lines(rng, count):
    return [f"line {rng.randrange(rng.choice([3, 60, 10**6]))} end" for _ in range(count)]


@pytest.fixture
def fake_spark(monkeypatch):
    monkeypatch.setattr(SparkScope, "get_session", lambda self: FAKE_SPARK)


@pytest.mark.parametrize("file_name", FILES)
def test_every_format_keeps_first_occurrences(tmp_path, file_name):
    tokens = tokenize_content(tmp_path, file_name, FILES[file_name], input__deduplicate=True)
    assert read_sentences(tokens) == SENTENCES[:5]
    assert get_token_counters(tokens).duplicate_lines == 19 * 4


@settings(max_examples=30)
@given(
    files=st.lists(
        st.tuples(
            st.sampled_from(["txt", "txt.bz2", "txt.gz", "jsonl", "parquet"]),
            st.lists(st.text("aAé \n\r", max_size=14).map("x {}".format), min_size=1, max_size=25),
        ),
        min_size=1,
        max_size=4,
    ),
    split_bytes=st.sampled_from([17, 90, 1 << 20]),
    task_lines=st.sampled_from([3, 20, 1 << 22]),
    batch_characters=st.sampled_from([4, 1 << 23]),
)
def test_result_is_independent_of_partitioning(
    tmp_path_factory, files, split_bytes, task_lines, batch_characters
):
    directory = tmp_path_factory.mktemp("corpus")
    paths = [directory / f"{index}.{extension}" for index, (extension, _) in enumerate(files)]
    for path, (extension, documents) in zip(paths, files, strict=True):
        file_format, _, compression = extension.partition(".")
        content = serialize_column(file_format, documents)
        content = content.encode() if isinstance(content, str) else content
        path.write_bytes(compress_bytes(content, compression) if compression else content)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(first_occurrences, "TASK_LINES", task_lines)
        patch.setattr(lines, "MAX_CHUNK_LINES", task_lines)
        patch.setattr(readers, "BATCH_CHARACTERS", batch_characters)
        tokens = StageHarness(directory, input__split_bytes=split_bytes, **SETTINGS).tokenize(
            *paths
        )
    documents = [document for _, documents in files for document in documents]
    expected = list_unique_sentences(documents)
    line_count = sum(bool(line.strip()) for line in "\n".join(documents).splitlines())
    counters = get_token_counters(tokens)
    assert read_sentences(tokens) == expected
    assert (counters.sentences, counters.duplicate_lines) == (
        len(expected),
        line_count - len(expected),
    )


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2), st.integers(0, 2**63)), min_size=1))
def test_select_first_entries_compares_all_128_bits(entries):
    expected = {(high, low): position for high, low, position in sorted(entries, reverse=True)}
    result = first_occurrences.select_first_entries(np.array(entries, np.uint64)).tolist()
    assert result == sorted([*key, position] for key, position in expected.items())


@pytest.mark.parametrize("extension", ["jsonl", "parquet"])
def test_sequences_are_compared_by_their_tokens(tmp_path, extension):
    sequences = [["a", "b"], ["ab"], ["a", None, "", "b"], ["a b"], ["b", "a"], ["ab"]]
    content = serialize_column(extension, sequences)
    tokens = tokenize_content(tmp_path, f"a.{extension}", content, **SETTINGS)
    assert read_sentences(tokens) == [["a", "b"], ["ab"], ["a b"], ["b", "a"]]
    assert get_token_counters(tokens).pretokenized


def test_filtered_record_is_no_first_occurrence(tmp_path):
    records = [{"text": "a b", "keep": False}, {"text": "c\na b", "keep": True}]
    content = "\n".join(map(json.dumps, records))
    tokens = tokenize_content(tmp_path, "a.jsonl", content, input__filter="keep = true", **SETTINGS)
    assert read_sentences(tokens) == [["c"], ["a", "b"]]


def test_unusable_input_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"line 2: a record is longer than input.max_record_bytes"):
        tokenize_content(
            tmp_path, "a.txt", "a\n" + "b " * 5000, input__max_record_bytes=1024, **SETTINGS
        )
    with pytest.raises(InputError, match="the corpus is empty"):
        tokenize_content(tmp_path, "a.txt", "\n \n", **SETTINGS)
    with pytest.raises(InputError, match=r"set input.deduplicate=false"):
        build_settings({"input.format": "pairs", **SETTINGS})


def test_spark_shuffle_deduplicates_files_and_dataframe(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(first_occurrences, "TASK_LINES", 300)
    documents = generate_lines(random.Random(0), 600)
    (tmp_path / "a.txt").write_text("\n".join(documents))
    harness = StageHarness(tmp_path, spark, input__split_bytes=3000, **SETTINGS)
    assert read_sentences(harness.tokenize(tmp_path / "a.txt")) == list_unique_sentences(documents)
    dataframe = spark.createDataFrame([((text,),) for text in documents], "doc struct<text:string>")
    harness = StageHarness(tmp_path, spark, input__column="doc.text", **SETTINGS)
    output = tokenize_dataframe(dataframe, harness.settings, harness.staging)
    assert read_sentences(open_staged_table(output)) == list_unique_sentences(documents)


@pytest.mark.slow
def test_spark_connect_writes_same_tables(spark, tmp_path):
    pytest.importorskip("grpc_status")
    texts = generate_lines(random.Random(0), 600)
    path, output = tmp_path / "a.jsonl", tmp_path / "connect"
    path.write_text(
        "\n".join(json.dumps({"doc": {"text": text, "n": len(text)}}) for text in texts)
    )
    overrides = SETTINGS | {
        "input.column": "doc.text",
        "input.filter": "doc.n > 10",
        "input.split_bytes": 15_000,
        "train.epochs": 1,
    }
    skipstream.prepare(path, tmp_path / "classic", settings=overrides, spark=spark)
    script = f"""
        import skipstream
        from skipstream.pipeline.deduplication import first_occurrences

        first_occurrences.TASK_LINES = 200
        skipstream.prepare({str(path)!r}, {str(output)!r}, settings={overrides!r})
        dataframe = spark.read.json({str(path)!r})
        skipstream.prepare(dataframe, {str(tmp_path / "dataframe")!r}, settings={overrides!r})
    """
    (tmp_path / "server").mkdir()
    with start_connect_server(tmp_path / "server") as url:
        run_connect_client(url, script)
    assert hash_output_files(output) == hash_output_files(tmp_path / "classic")
    tokens = Table.open(StoragePath.parse(tmp_path / "dataframe"), "tokens")
    assert read_sentences(tokens) == list_unique_sentences(text for text in texts if len(text) > 10)


def prepare(corpus, output, **overrides):
    summary = skipstream.prepare(corpus, output, settings=SETTINGS | overrides, epochs=1)
    return summary.stages["tokenize"].counters


def write_days(corpus, days):
    """Write files that share a header. Each also repeats a line of the previous day."""
    corpus.mkdir(exist_ok=True)
    for day in days:
        (corpus / f"{day}.txt").write_text(f"the header\nnews of {day}\nnews of {day - 1}\n")
    return corpus


@pytest.mark.usefixtures("fake_spark")
@pytest.mark.parametrize("seed", range(3))
def test_random_history_matches_run_from_scratch(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(first_occurrences, "TASK_LINES", [30, 1 << 22][seed % 2])
    rng, corpus, reused_count = random.Random(seed), tmp_path / "corpus", 0
    corpus.mkdir()
    for step in range(7):
        for _ in range(rng.randint(1, 2) if step else 6):
            paths = sorted(corpus.iterdir())
            action = rng.choice(["add", "copy", "edit", "remove"]) if len(paths) > 3 else "add"
            path = corpus / f"{rng.randrange(1000)}.txt"
            if action == "remove":
                rng.choice(paths).unlink()
            elif action == "copy":
                path.write_text(rng.choice(paths).read_text())
            else:
                path = rng.choice(paths) if action == "edit" else path
                path.write_text("\n".join(generate_lines(rng, 12)))
        reused_count += prepare(corpus, tmp_path / "out")["reused_files"]
        shutil.rmtree(tmp_path / "scratch", ignore_errors=True)
        prepare(corpus, tmp_path / "scratch")
        assert hash_output_files(tmp_path / "out") == hash_output_files(tmp_path / "scratch")
        tokens = Table.open(StoragePath.parse(tmp_path / "out"), "tokens")
        documents = [path.read_text() for path in sorted(corpus.iterdir())]
        assert read_sentences(tokens) == list_unique_sentences(documents)
    assert reused_count > 6


@pytest.mark.usefixtures("fake_spark")
def test_only_affected_files_are_read_again(tmp_path, storage_root, monkeypatch):
    corpus, output = write_days(tmp_path / "corpus", range(1, 5)), StoragePath.parse(storage_root)
    prepare(corpus, output)
    read_names, read_split = [], deduplication_stage.read_split

    def record_split(split, *arguments):
        read_names.append(split[0].file.path.name)
        return read_split(split, *arguments)

    monkeypatch.setattr(deduplication_stage, "read_split", record_split)
    assert prepare(write_days(corpus, [5]), output)["reused_files"] == 4
    (corpus / "1.txt").unlink()
    counters = prepare(corpus, output)
    assert (read_names, counters["reused_files"]) == (["5.txt", "2.txt"], 3)
    assert counters["duplicate_lines"] == 6
    assert len((output / CACHE_DIRECTORY).list_file_sizes()) == 5
    prepare(corpus, output, **{"input.deduplicate": False})
    assert not (output / CACHE_DIRECTORY).list_file_sizes()


@pytest.mark.usefixtures("fake_spark")
@pytest.mark.parametrize("pattern", ["index.json", "hashes.*"])
@pytest.mark.parametrize("damage", ["delete", "truncate", "overwrite"])
def test_damaged_hash_cache_is_rebuilt(tmp_path, pattern, damage):
    corpus = write_days(tmp_path / "corpus", range(3))
    prepare(corpus, tmp_path / "out")
    path = next((tmp_path / "out" / CACHE_DIRECTORY).glob(pattern))
    content = path.read_bytes()
    path.unlink()
    if damage != "delete":
        path.write_bytes(
            content[:40] + (b"\xff" * 8 + content[48:] if damage == "overwrite" else b"")
        )
    assert prepare(write_days(corpus, [3]), tmp_path / "out")["reused_files"] == 3
    prepare(corpus, tmp_path / "scratch")
    assert hash_output_files(tmp_path / "out") == hash_output_files(tmp_path / "scratch")


@pytest.mark.slow
@pytest.mark.usefixtures("fake_spark")
def test_update_recovers_from_kill_at_every_storage_operation(tmp_path):
    corpus, output = write_days(tmp_path / "corpus", range(3)), tmp_path / "killed"
    prepare(corpus, tmp_path / "out")
    (write_days(corpus, [3]) / "0.txt").unlink()
    prepare(corpus, tmp_path / "scratch")
    for operation_count in itertools.count():
        shutil.rmtree(output, ignore_errors=True)
        shutil.copytree(tmp_path / "out", output)
        was_killed = run_until_killed(lambda: prepare(corpus, output), operation_count)
        prepare(corpus, output)
        assert hash_output_files(output) == hash_output_files(tmp_path / "scratch")
        if not was_killed:
            break
    assert operation_count > 20
