"""input.filter and nested fields, which must mean the same in every format."""

import csv
import io
import json
import re
from datetime import UTC, date, datetime

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from hypothesis import given, settings
from hypothesis import strategies as st
from warcio.warcwriter import BufferWARCWriter

from skipstream.errors import InputError
from skipstream.orchestration.config_file import read_config
from skipstream.pipeline.events.stage import tokenize_event_files
from skipstream.pipeline.sources.listing import list_inputs
from skipstream.pipeline.tokenize import tokenize_dataframe
from skipstream.settings import build_settings
from skipstream.storage.path import StoragePath
from tests.support.corpus_files import build_parquet, get_token_counters, tokenize_content
from tests.support.pipeline import StageHarness, open_staged_table, read_sentences

EXTENSIONS = ["jsonl", "json", "parquet", "csv"]
RECORDS = [
    {
        "doc": {"body": f"page{index}", "html": "<p>"},
        "language": ["en", "de", "no", None][index % 4],
        "meta": None
        if index % 7 == 6
        else {
            "score": [0.9, 0.25, None, 1.0, 0.65][index % 5],
            "year": 1998 + index % 6,
            "is_spam": [True, False, None][index % 3],
        },
    }
    for index in range(60)
]
TABLE = pa.Table.from_pylist(RECORDS)
NESTED_TEXT = {"input.column": "doc.body"}


def serialize_table(table, extension):
    if extension == "parquet":
        return build_parquet(**{name: table[name] for name in table.column_names})
    if extension == "json":
        return json.dumps(table.to_pylist(), indent=1)
    if extension == "jsonl":
        return "".join(json.dumps(record) + "\n" for record in table.to_pylist())
    output, flat_table = io.StringIO(), table.flatten()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerows([flat_table.column_names, *(row.values() for row in flat_table.to_pylist())])
    return output.getvalue()


def tokenize_table(directory, extension, table, expression, **overrides):
    content = serialize_table(table, extension)
    return tokenize_content(
        directory, f"a.{extension}", content, input__filter=expression, **overrides
    )


def list_words(tokens):
    return [word for sentence in read_sentences(tokens) for word in sentence]


def select_with_duckdb(expression):
    connection = duckdb.connect().register("records", TABLE)
    rows = connection.sql(f"SELECT doc.body FROM records WHERE {expression}").fetchall()
    return [body for (body,) in rows]


COMPARISONS = st.one_of(
    st.builds(
        "{0[0]} {1} {0[1]}".format,
        st.sampled_from(
            [("language", "'en'"), ("meta.score", 0.9), ("meta.score", 1), ("meta.year", 2000)]
        ),
        st.sampled_from(["=", "==", "!=", "<>", "<", "<=", ">", ">="]),
    ),
    st.sampled_from(
        [
            "language in ('en', 'no')",
            "language NOT IN ('de')",
            "meta.year in (1999, 2003)",
            "meta.year = '2001'",
            "meta.is_spam = false",
            "meta.is_spam != true",
            "meta.score is null",
            "language is not null",
        ]
    ),
)
EXPRESSIONS = st.recursive(
    COMPARISONS,
    lambda operands: st.one_of(
        st.builds("not {}".format, operands),
        st.builds("({})".format, operands),
        st.builds("{} {} {}".format, operands, st.sampled_from(["and", "OR"]), operands),
    ),
    max_leaves=5,
)


@settings(max_examples=40)
@given(expression=EXPRESSIONS)
def test_filter_matches_duckdb_in_every_format(tmp_path_factory, expression):
    expected, directory = select_with_duckdb(expression), tmp_path_factory.mktemp("filter")
    for extension in EXTENSIONS:
        if not expected:
            with pytest.raises(InputError, match="keeps no text of the 60 records"):
                tokenize_table(directory, extension, TABLE, expression, **NESTED_TEXT)
            continue
        tokens = tokenize_table(
            directory, extension, TABLE, expression, input__split_bytes=3000, **NESTED_TEXT
        )
        counters = get_token_counters(tokens)
        assert list_words(tokens) == expected
        assert (counters.records, counters.filtered_records) == (60, 60 - len(expected))


def test_delta_table_and_dataframe_match_duckdb(spark, tmp_path):
    expression = "language in ('en', 'de') and meta.score >= 0.65"
    harness = StageHarness(tmp_path, input__filter=expression, **NESTED_TEXT)
    write_deltalake(tmp_path / "delta", TABLE)
    assert list_words(harness.tokenize(tmp_path / "delta")) == select_with_duckdb(expression)
    pq.write_table(TABLE, tmp_path / "a.parquet")
    dataframe = spark.read.parquet(str(tmp_path / "a.parquet")).selectExpr(
        "doc", "language", "map('score', meta.score) AS meta"
    )
    output = tokenize_dataframe(dataframe, harness.settings, harness.staging)
    assert list_words(open_staged_table(output)) == select_with_duckdb(expression)


def test_delta_partition_column_is_rejected(tmp_path):
    write_deltalake(tmp_path / "delta", TABLE, partition_by="language")
    harness = StageHarness(tmp_path, input__filter="language = en", **NESTED_TEXT)
    with pytest.raises(InputError, match=r"is a partition column.*DataFrame"):
        harness.tokenize(tmp_path / "delta")


@pytest.mark.parametrize("extension", ["jsonl", "parquet"])
def test_name_with_dot_takes_precedence(tmp_path, extension):
    table = pa.Table.from_pylist([{"a.b": "flat", "a": {"b": "nested", "c.d": {"e": "deep"}}}])
    for column, expected in [("a.b", "flat"), ("a.c.d.e", "deep")]:
        tokens = tokenize_table(tmp_path, extension, table, None, input__column=column)
        assert list_words(tokens) == [expected]


def test_parquet_reads_only_needed_columns(tmp_path):
    content = bytearray(serialize_table(TABLE, "parquet"))
    group = pq.ParquetFile(pa.py_buffer(bytes(content))).metadata.row_group(0)
    for column in map(group.column, range(group.num_columns)):
        if column.path_in_schema not in ("doc.body", "meta.year"):
            start, size = (
                column.dictionary_page_offset or column.data_page_offset,
                column.total_compressed_size,
            )
            content[start : start + size] = b"\xff" * size
    tokens = tokenize_content(
        tmp_path, "a.parquet", bytes(content), input__filter="Meta.Year = 1999", **NESTED_TEXT
    )
    assert list_words(tokens) == select_with_duckdb("meta.year = 1999")


@pytest.mark.parametrize(
    ("values", "expression"),
    [
        (pa.array([0.9, 0.8, float("nan")], pa.float32()), "value >= 0.9"),
        (pa.array([2**62 + 1, 2**62, None]), f"value = {2**62 + 1}"),
        (pa.array(["0.90", "0.89", None]).cast(pa.decimal128(3, 2)), "value = 0.9"),
        (pa.array(["zh-Hans", "zh", None]).dictionary_encode(), "value=zh-Hans"),
        (pa.array([b"it's", b"its", b"\xff"]), "`value` in ['it''s']"),
        (
            pa.array(["2027-01-01T01:00-02:00", "2027-01-01 02:00", "NULL"]),
            "value > 2027-01-01T02:00",
        ),
        (pa.array(["cafe\u0301", "Café", None]), "value = café"),
        (pa.array(["inf", "-Infinity", "NaN"]), "value > 5"),
        (pa.array([" 7 ", "NA", ""]), "value > 5"),
        (pa.array([date(2027, 1, 2), date(2026, 12, 31), None]), "value >= 2027-01-01"),
        (
            pa.array([datetime(2027, 1, 1, hour, tzinfo=UTC) for hour in (5, 6, 7)]).cast(
                pa.timestamp("ns", "Asia/Tokyo")
            ),
            "value < 2027-01-01T07:00+01:00",
        ),
        (
            pa.array([[("k", "x")], [("j", "x")], None], pa.map_(pa.string(), pa.string())),
            "value.k = x",
        ),
        (pa.array([{"k": 1}, None, None]), "value is not null and value.k = 1 and text != b"),
    ],
)
def test_filter_reads_parquet_types(tmp_path, values, expression):
    table = pa.table({"text": ["a", "b", "c"], "value": values})
    assert list_words(tokenize_table(tmp_path, "parquet", table, expression)) == ["a"]


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_missing_field_is_an_error_unless_allowed(tmp_path, extension):
    with pytest.raises(InputError, match=r"a\.\w+ has no field 'meta.scor'; .*'meta.score'"):
        tokenize_table(tmp_path, extension, TABLE, "meta.scor is null", **NESTED_TEXT)
    with pytest.raises(InputError, match=r"has no column 'doc.bdy'; .*'doc.body'"):
        tokenize_table(tmp_path, extension, TABLE, "language = en", input__column="doc.bdy")
    with pytest.raises(InputError, match=r"has no column 'text'; .*'doc.body'"):
        tokenize_table(tmp_path, extension, TABLE, None)
    tokens = tokenize_table(
        tmp_path, extension, TABLE, "x is null", input__max_missing_fraction=1, **NESTED_TEXT
    )
    assert len(list_words(tokens)) == 60


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_value_of_wrong_type_is_a_bad_record(tmp_path, extension):
    table = pa.table({"text": ["a", "b", "c"], "score": ["1", "0", "high"]})
    message = r"[34]: input.filter compares score with a number, but its value is 'high'"
    with pytest.raises(InputError, match=message):
        tokenize_table(tmp_path, extension, table, "text = a and score > 0.5")
    tokens = tokenize_table(tmp_path, extension, table, "score > 0.5", input__max_bad_records=1)
    counters = get_token_counters(tokens)
    assert (counters.records, counters.filtered_records, counters.bad_records) == (2, 1, 1)


@pytest.mark.parametrize("value", ["15/03/2024", "2024/03/15", "45366"])
def test_date_in_other_notation_is_not_compared_as_text(tmp_path, value):
    table = pa.table({"text": ["a"], "date": [value]})
    with pytest.raises(InputError, match=r"line 2: input.filter compares date with an ISO 8601"):
        tokenize_table(tmp_path, "csv", table, "date >= 2024-02-01")


def test_file_without_kept_text_is_valid(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"k": 1, "text": "a"}\n{"k": 2, "image": "b"}\n')
    (tmp_path / "b.jsonl").write_text('{"k": 1}\n{"k": 2, "text": "c"}\n')
    (tmp_path / "c.jsonl").write_text('{"k": 2, "text": "d"}\n')
    tokens = StageHarness(tmp_path, input__filter="k = 1").tokenize(tmp_path / "*.jsonl")
    assert list_words(tokens) == ["a"]


def test_filter_reads_warc_headers_and_column_indices(tmp_path):
    writer = BufferWARCWriter(gzip=False)
    for text, language in [(b"one", "eng"), (b"zwei", "deu")]:
        headers = {"WARC-Identified-Content-Language": language}
        writer.write_record(
            writer.create_warc_record(
                "urn:a", "conversion", io.BytesIO(text), warc_headers_dict=headers
            )
        )
    expression = "WARC-Identified-Content-Language = eng"
    tokens = tokenize_content(tmp_path, "a.wet", writer.get_contents(), input__filter=expression)
    assert list_words(tokens) == ["one"]
    overrides = {"input.column": 1, "input.filter": "0 = de"}
    tokens = tokenize_content(tmp_path, "a.tsv", "en\tone\nde\tzwei\n", **overrides)
    assert list_words(tokens) == ["zwei"]
    with pytest.raises(InputError, match="format text, which has no fields"):
        tokenize_content(tmp_path, "a.txt", "one\n", input__filter="language = en")


@pytest.mark.parametrize("extension", EXTENSIONS)
@pytest.mark.parametrize("last_rating", ["2", "bad"])
def test_filter_applies_to_event_log(tmp_path, extension, last_rating):
    items = [{"id": name} for name in "abcd"]
    ratings = ["5", "1", "4", last_rating]
    table = pa.table({"user": [1] * 4, "item": items, "timestamp": [4, 3, 2, 1], "rating": ratings})
    path, content = tmp_path / f"a.{extension}", serialize_table(table, extension)
    path.write_bytes(content if extension == "parquet" else content.encode())
    harness = StageHarness(
        tmp_path,
        input__format="events",
        input__filter="rating >= 4 and user = 1",
        input__max_bad_records=1,
        events__item_column="item.id",
    )
    inputs = list_inputs([path], harness.settings, harness.output)
    outputs = tokenize_event_files(harness.spark, inputs, harness.settings, harness.staging)
    tokens = open_staged_table(outputs["tokens"])
    counters = get_token_counters(tokens)
    assert list_words(tokens) == ["c", "a"]
    assert (counters.filtered_records, counters.bad_records) == (
        (2, 0) if last_rating == "2" else (1, 1)
    )


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("language", "found the end, expected =, !="),
        ("language = New York", "found 'York', expected `and` or `or`; quote"),
        ("a = 1 && b = 2", "found '&', expected `and`"),
        ("a = 'en", "expected a value"),
        ("a = null", "`is null`"),
        ("a in (1, en)", "has a number and a string"),
        ("a in (1", "expected `)`"),
        ("__import__('os').system('true')", "found '(', expected ="),
        ("(" * 5000, "nested more than 32 levels"),
        (["a = 1) or (b = 2"], "found ')'"),
        ([{"a": 1}], "must be an expression"),
    ],
    ids=range(11),
)
def test_invalid_expression_names_cause(expression, message):
    with pytest.raises(InputError, match=f"^input.filter=.*{re.escape(message)}"):
        build_settings({"input.filter": expression})


def test_yaml_list_requires_all_expressions(tmp_path):
    path = StoragePath.parse(tmp_path / "a.yaml")
    path.write_bytes(b"input:\n  filter:\n    - a = no or a = en\n    - b >= 0.5\n")
    assert build_settings(read_config(path)).input.filter == "(a = no or a = en) and (b >= 0.5)"
    path.write_bytes(b"input:\n  filter:\n    language: en\n")
    with pytest.raises(InputError, match=r"line 3: input.filter is a mapping; write an expression"):
        read_config(path)
