"""Event logs through the commands: defaults, reruns, DataFrames and the guide."""

import logging
import random
import re
import shutil
from contextlib import nullcontext
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import skipstream
from skipstream.errors import InputError
from skipstream.orchestration.event_defaults import choose_event_defaults
from skipstream.pipeline.events import stage
from skipstream.report.page import write_report
from skipstream.storage.path import StoragePath
from skipstream.tables.table import Table
from tests.support.events import split_log, write_log
from tests.support.pipeline import FAKE_SPARK, read_sentences
from tests.test_docs import read_code_blocks, run_examples

CATEGORIES = [
    ["tent", "stove", *(f"camping{index}" for index in range(8))],
    *([f"{name}{index}" for index in range(10)] for name in ("kitchen", "garden", "books")),
]
SETTINGS = {"input.format": "events", "events.holdout": 2}


def generate_rows():
    """Return a log without ties in which each customer buys from one category."""
    generator = random.Random(0)
    rows = []
    for time in generator.sample(range(1_600_000_000, 1_700_000_000), 4000):
        customer = generator.randrange(160)
        rows.append((f"c{customer}", generator.choice(CATEGORIES[customer % 4]), time))
    return rows


@pytest.fixture
def log_path(tmp_path):
    return write_log(tmp_path / "log.csv", generate_rows())


def run_stages(command, log_path, overrides=None):
    """Run `command` on the log, and return the status of each stage."""
    summary = command(
        log_path, log_path.parent / "out", settings=SETTINGS | (overrides or {}), spark=FAKE_SPARK
    )
    return {name: result.status for name, result in summary.stages.items()}


def open_table(output, name):
    return Table.open(StoragePath.parse(output), name)


def get_trained_values(output):
    settings = open_table(output, "embeddings").manifest.settings
    return [settings[f"train.{name}"] for name in ("dim", "epochs", "negative_exponent")]


@pytest.mark.parametrize(
    ("event_count", "item_count", "dim", "epochs", "draws"),
    [(5000, 500, 32, 30, None), (90_000, 3000, 64, 20, None), (10**9, 10**6, 128, 5, 2)],
)
def test_defaults_follow_the_size_of_the_log(event_count, item_count, dim, epochs, draws):
    defaults = choose_event_defaults(event_count, item_count)
    actual = [defaults.get(key) for key in ("train.dim", "train.epochs", "pairs.draws")]
    assert actual == [dim, epochs, draws]


@pytest.mark.parametrize(("epochs", "rate"), [(None, 0.025), (40, 0.025), (10, 0.05), (1, 0.08)])
def test_default_rate_rises_with_fewer_epochs(epochs, rate):
    assert choose_event_defaults(90_000, 3000, epochs)["train.rate"] == rate


def test_rate_and_subsampling_of_text_can_be_restored(log_path):
    run_stages(skipstream.run, log_path, {"train.rate": None, "pairs.subsample": "auto"})
    manifest = open_table(log_path.parent / "out", "embeddings").manifest
    assert (manifest.counters["learning_rate"], manifest.settings["pairs.subsample"]) == (
        0.08,
        "auto",
    )


def test_stages_that_run_alone_log_and_record_the_defaults_of_run(log_path, caplog):
    output = log_path.parent / "out"
    run_stages(skipstream.tokenize, log_path)
    with caplog.at_level(logging.INFO, "skipstream"):
        skipstream.vocab(output, spark=FAKE_SPARK)
        skipstream.pairs(output, spark=FAKE_SPARK)
        skipstream.train(output)
    assert get_trained_values(output) == [32, 7, 0.4]
    assert "items: pairs.subsample=0.0, train.epochs=7" in caplog.text
    assert "items: train.dim=32, train.rate=0.025, train.negative_exponent=0.4" in caplog.text
    assert set(run_stages(skipstream.run, log_path).values()) == {"skipped"}


def test_explicit_text_defaults_apply_and_a_retrain_keeps_the_dimension(log_path):
    output = log_path.parent / "out"
    overrides = {"train.dim": 128, "train.epochs": 5, "train.negative_exponent": 0.75}
    run_stages(skipstream.run, log_path, overrides)
    assert get_trained_values(output) == [128, 5, 0.75]
    run_stages(skipstream.run, log_path, {"train.init_from": str(output)})
    assert get_trained_values(output) == [128, 7, 0.4]


def test_reruns_follow_the_seed_and_the_holdout(log_path):
    holdout_directory = log_path.parent / "out" / "holdout"

    def tokenize(overrides=None):
        return run_stages(skipstream.tokenize, log_path, overrides)["tokenize"]

    assert [tokenize(), tokenize()] == ["made", "skipped"]
    write_log(log_path, sorted(generate_rows()))
    assert tokenize() == "skipped"
    shutil.rmtree(holdout_directory)
    assert tokenize() == "made"
    assert pq.read_table(holdout_directory).num_rows == 160
    assert tokenize({"seed": 1}) == "made"
    assert tokenize({"events.holdout": 0}) == "made"
    assert not holdout_directory.exists()


@pytest.mark.parametrize("is_validation", [False, True])
def test_last_events_affect_neither_counts_nor_pairs(log_path, is_validation):
    rows, shard_bytes = sorted(generate_rows(), key=lambda row: (row[0], row[2])), []
    for replacement in ("tent", "new"):
        for _, group_rows in groupby(range(len(rows)), lambda index: rows[index][0]):
            indices = list(group_rows)
            assert len(indices) >= 8
            for index in indices[-4 if is_validation else -2 :]:
                rows[index] = (rows[index][0], replacement, rows[index][2])
        write_log(log_path, rows)
        run_stages(skipstream.prepare, log_path, {"events.validation": is_validation})
        tables = [open_table(log_path.parent / "out", name) for name in ("vocab", "pairs")]
        shard_bytes.append([path.read_bytes() for table in tables for path in table.paths])
        holdout = open_table(log_path.parent / "out", "holdout").read()
        assert holdout["targets"].to_pylist() == [[replacement] * 2] * 160
    assert shard_bytes[0] == shard_bytes[1]


def test_report_counts_the_events(log_path):
    write_log(log_path, [*generate_rows(), ("c1", None, 1_600_000_000)])
    run_stages(skipstream.run, log_path)
    page = write_report(log_path.parent / "out").read_bytes().decode()
    text = " ".join(re.sub("<[^>]*>", " ", page).split())
    assert "groups 160 sequences 160 held-out events 320 training events 3,680" in text
    assert "1 events without an item skipped" in text


def test_sweep_counts_unscored_targets_as_misses(log_path):
    # Only the vocabulary with min_count=1 has the rare targets, and it hits some of them.
    rare_rows = [("c0", f"rare{index}", index) for index in range(30)]
    rare_rows += [(f"c{index}", f"rare{index}", 1_800_000_000) for index in range(30)]
    write_log(log_path, [*generate_rows(), *rare_rows])
    result = skipstream.sweep(
        log_path,
        log_path.parent / "search",
        grid={"min_count": [5, 1]},
        next_item=True,
        evaluation_options={"top_k": 25},
        settings=SETTINGS,
        spark=FAKE_SPARK,
    )
    first, second = result.trials
    assert first.parameters == {"vocab.min_count": 1}
    assert first.score < second.score


def test_event_settings_require_the_events_format(log_path):
    with pytest.raises(InputError, match=r"set input\.format=events"):
        run_stages(skipstream.tokenize, log_path, {"input.format": "csv"})


def test_dataframe_is_shuffled_on_spark(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(stage, "PARTITION_BYTES", 50_000)
    rows = generate_rows()
    records = [(user, item, datetime.fromtimestamp(time, UTC)) for user, item, time in rows]
    dataframe = spark.createDataFrame([*records, ("c1", None, None)], ["user", "item", "timestamp"])
    skipstream.tokenize(dataframe, tmp_path, settings=SETTINGS | {"events.session_gap": 5e6})
    tokens, holdout = open_table(tmp_path, "tokens"), open_table(tmp_path, "holdout")
    holdout_rows = sorted(tuple(row.values()) for row in holdout.read().to_pylist())
    assert (sorted(read_sentences(tokens)), holdout_rows) == split_log(rows, 5e6, 2)
    assert len(tokens.paths) > 1
    assert tokens.manifest.counters["events"]["null_times"] == 1


@pytest.mark.usefixtures("spark")
def test_guide_goes_from_log_to_neighbors_table(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (log_start,) = read_code_blocks("recommendations", "text")
    lines = [
        f"{customer},{item},{datetime.fromtimestamp(time, UTC).isoformat()}\n"
        for customer, item, time in generate_rows()
    ]
    Path("events.csv").write_text(log_start + "".join(lines))
    Path("events.yaml").write_text(*read_code_blocks("recommendations", "yaml"))
    titles = "".join(f"{item},The {item}\n" for item in CATEGORIES[0])
    Path("products.csv").write_text(f"id,title\n{titles}")
    (scope,) = run_examples("recommendations")
    stdout = capsys.readouterr().out
    assert stdout.count("popularity") == 2
    assert "validation: true" in Path("search/best.yaml").read_text()
    assert open_table(tmp_path / "out", "tokens").manifest.counters["words"] == 4003
    assert "The camping" in stdout
    assert [item[:-1] for item, _ in scope["recommended"]] == ["camping"] * 5
    category_by_item = {item: category for category in CATEGORIES for item in category}
    neighbors = pq.read_table("neighbors.parquet").to_pylist()
    assert len(neighbors) == 5 * len(category_by_item)
    assert all(row["neighbor"] in category_by_item[row["word"]] for row in neighbors)


@pytest.fixture(autouse=True)
def disable_job_tracking(monkeypatch):
    """FAKE_SPARK has no SparkContext to report progress."""
    monkeypatch.setattr(
        "skipstream.pipeline.spark.progress.track_spark_jobs", lambda *_: nullcontext()
    )
