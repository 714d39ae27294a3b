"""The examples of docs/guides/crawls.md, on files in the layouts of the tools that it names."""

import gzip
import io
import json
import shlex
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from warcio.warcwriter import BufferWARCWriter

from skipstream.jobs.cli import main
from tests.test_docs import read_code_blocks

PAGE = "\n".join(f"The king {'queen ' * count}" for count in range(1, 7))
# Each corpus has this page too, in a record that its filter removes.
REJECTED_PAGE = PAGE.replace("king", "spam")


def write_file(name, content):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)


def write_json_lines(name, *records):
    write_file(name, "".join(json.dumps(record) + "\n" for record in records).encode())


def write_corpora():
    write_json_lines(
        "datatrove/00000.jsonl.gz",
        *(
            {"text": text, "id": "0", "metadata": {"language": "en", "language_score": score}}
            for text, score in [(PAGE, 0.97), (REJECTED_PAGE, 0.7), (PAGE, 0.9)]
        ),
    )
    write_json_lines(
        "ccnet/en_head_0000.json.gz",
        {"raw_content": PAGE, "title": "A", "language": "en", "perplexity": 255.1},
        {"raw_content": REJECTED_PAGE, "title": "B", "language": "en", "perplexity": 900.0},
    )
    write_json_lines("trafilatura/a.json", {"text": PAGE, "hostname": "news.example"})
    write_json_lines("trafilatura/b.json", {"text": REJECTED_PAGE, "hostname": "ads.example"})
    Path("fineweb").mkdir()
    dates = ["2024-02-20T21:30:00Z", "2021-10-15T21:20:12Z"]
    columns = {"text": [PAGE, REJECTED_PAGE], "date": dates, "language_score": [0.95, 0.95]}
    pq.write_table(pa.table(columns), "fineweb/000_00000.parquet")
    writer = BufferWARCWriter(gzip=False)
    for text, languages in [(PAGE, "eng"), (REJECTED_PAGE, "eng,deu")]:
        headers, payload = (
            {"WARC-Identified-Content-Language": languages},
            io.BytesIO(text.encode()),
        )
        writer.write_record(
            writer.create_warc_record("urn:a", "conversion", payload, warc_headers_dict=headers)
        )
    write_file("wet/a.warc.wet.gz", writer.get_contents())


def read_counts(output):
    vocab = pq.read_table(f"{output}/vocab").to_pydict()
    return dict(zip(vocab["word"], vocab["count"], strict=True))


def test_examples_keep_only_selected_text(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_corpora()
    Path("crawl.yaml").write_text(*read_code_blocks("crawls", "yaml"))
    Path("stop_words.txt").write_text("The\n")
    Path("words.txt").write_text("[PAD]\nking\nspam\nqueen\n")
    first_example, tool_examples, fixed_example = read_code_blocks("crawls", "sh")

    main(shlex.split(first_example)[1:])
    assert read_counts("out") == {"queen": 21, "king": 6}
    expected_counts = {"queen": 21, "king": 6, "the": 6}
    for line in tool_examples.splitlines():
        main(shlex.split(line)[1:])
        assert read_counts("out") == expected_counts
    (code,) = read_code_blocks("crawls", "python")
    scope = {"spark": spark}
    # The JVM has its own working directory.
    exec(code.replace('"fineweb"', repr(str(tmp_path / "fineweb"))), scope)
    assert scope["summary"].stages["tokenize"].counters["filtered_records"] == 1
    assert read_counts("out") == expected_counts
    for line in fixed_example.splitlines():
        main(shlex.split(line)[1:])
    assert np.load("table.npy").any(axis=1).tolist() == [False, True, False, True]
