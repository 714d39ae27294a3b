"""The stages on a Spark Connect server, with classic Spark as the reference."""

import os
import random

import pytest

import skipstream
from skipstream.pipeline import counting
from skipstream.pipeline.events import stage as event_stage
from skipstream.pipeline.ml import Word2Vec
from tests.support.connect import run_connect_client, start_connect_server
from tests.support.events import write_log
from tests.support.integration import hash_output_files

pytest.importorskip("grpc_status")
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server_url(tmp_path_factory):
    with start_connect_server(tmp_path_factory.mktemp("server")) as url:
        yield url


def test_command_line_writes_same_files(server_url, run_cli, corpus, finished_output, tmp_path):
    # Without Java, the command cannot fall back to an embedded session.
    environment = {**os.environ, "JAVA_HOME": str(tmp_path)}
    remote = f"--set=spark.remote={server_url}"
    run_cli("run", "--input", corpus, "--output", tmp_path, remote, env=environment)
    assert hash_output_files(tmp_path) == hash_output_files(finished_output)


def test_shuffle_and_phrases_write_same_files(server_url, spark, corpus, tmp_path, monkeypatch):
    settings = {"phrases.passes": 1}
    monkeypatch.setattr(counting, "TASK_BYTES", 1)
    dataframe = spark.read.text(str(corpus)).selectExpr("value text")
    skipstream.prepare(dataframe, tmp_path / "classic", settings=settings)
    script = f"""
        import skipstream
        from skipstream.pipeline import counting

        counting.TASK_BYTES = 1
        dataframe = spark.read.text({str(corpus)!r}).selectExpr("value text")
        skipstream.prepare(dataframe, {str(tmp_path / "connect")!r}, settings={settings!r})
    """
    run_connect_client(server_url, script)
    assert hash_output_files(tmp_path / "connect") == hash_output_files(tmp_path / "classic")


@pytest.mark.parametrize("input_type", ["file", "dataframe"])
def test_event_log_writes_same_files(server_url, spark, tmp_path, monkeypatch, input_type):
    generator = random.Random(0)
    rows = [
        (f"user{generator.randrange(80)}", f"item{generator.randrange(30)}", 1_600_000_000 + time)
        for time in generator.choices(range(100_000), k=3000)
    ]
    log_path = str(write_log(tmp_path / "log.parquet", rows))
    settings = {"input.format": "events", "events.holdout": 2, "events.session_gap": 10_000}
    monkeypatch.setattr(event_stage, "PARTITION_BYTES", 20_000)
    log = log_path if input_type == "file" else spark.read.parquet(log_path).repartition(3)
    skipstream.prepare(log, tmp_path / "classic", settings=settings)
    script = f"""
        import skipstream
        from skipstream.pipeline.events import stage

        stage.PARTITION_BYTES = 20_000
        log = {log_path!r}
        if {input_type == "dataframe"}:
            log = spark.read.parquet(log).repartition(3)
        skipstream.prepare(log, {str(tmp_path / "connect")!r}, settings={settings!r})
    """
    run_connect_client(server_url, script)
    expected_hashes = hash_output_files(tmp_path / "classic")
    assert sum(name.startswith("tokens/part-") for name in expected_hashes) > 1
    assert hash_output_files(tmp_path / "connect") == expected_hashes


def test_active_session_reports_task_errors(server_url, tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "a"}\noops')
    script = f"""
        import pytest
        import skipstream
        from skipstream.errors import InputError, RetryableError
        from skipstream.pipeline.spark.tasks import run_tasks
        from tests.support.pipeline import StageHarness

        with pytest.raises(InputError, match="a.jsonl, line 2"):
            skipstream.tokenize({str(tmp_path / "a.jsonl")!r}, {str(tmp_path / "out")!r})
        staging = StageHarness({str(tmp_path)!r}).staging
        with pytest.raises(RetryableError, match=r"^Spark failed: ZeroDivisionError[^\\n]*$"):
            run_tasks(spark, lambda item: 1 / item, [0], staging)
    """
    run_connect_client(server_url, script)


def test_fit_trains_same_vectors(server_url, spark, corpus, tmp_path):
    estimator = Word2Vec(vectorSize=8, inputCol="value")
    estimator.save(str(tmp_path / "estimator"))
    estimator.fit(spark.read.text(str(corpus))).save(str(tmp_path / "classic"))
    script = f"""
        from skipstream.pipeline.ml import Word2Vec

        estimator = Word2Vec.load({str(tmp_path / "estimator")!r})
        estimator.write().overwrite().save({str(tmp_path / "estimator")!r})
        estimator.fit(spark.read.text({str(corpus)!r})).save({str(tmp_path / "connect")!r})
    """
    run_connect_client(server_url, script)
    actual = hash_output_files(tmp_path / "connect/embeddings", manifests=False)
    assert actual == hash_output_files(tmp_path / "classic/embeddings", manifests=False)


def test_stage_reports_progress_and_unsuitable_executor(server_url, corpus, tmp_path):
    script = f"""
        import logging, os, time
        import pytest
        import skipstream
        from skipstream.errors import InputError
        from skipstream.pipeline.spark import progress

        release_path = {str(tmp_path / "release")!r}

        def block_last_task(batches):
            deadline = time.monotonic() + 100
            for batch in batches:
                while batch["id"][0].as_py() == 2 and not os.path.exists(release_path):
                    assert time.monotonic() < deadline
                    time.sleep(0.01)
                yield batch

        def release_last_task(record):
            if record.getMessage().startswith("pairs: 2 of 3 tasks done, 1 running"):
                open(release_path, "w").close()

        progress._LOG_INTERVAL_SECONDS = 0.05
        progress.log.setLevel(logging.INFO)
        progress.log.addFilter(release_last_task)
        with progress.track_spark_jobs(spark, "pairs"):
            assert spark.getTags() == {{"skipstream-pairs"}}
            spark.range(3, numPartitions=3).mapInArrow(block_last_task, "id long").collect()
        assert os.path.exists(release_path) and not spark.getTags()

        spark.conf.set("spark.sql.execution.pyspark.python", "missing/python")
        with pytest.raises(InputError, match="missing/python.*spark.sql.execution.pyspark.python"):
            skipstream.tokenize({str(corpus)!r}, {str(tmp_path / "out")!r})
    """
    run_connect_client(server_url, script)
