"""`input.table`, and the Delta versions that the manifest records."""

import json
import os
import shutil
from types import SimpleNamespace

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

import skipstream
from skipstream.errors import InputError
from skipstream.pipeline.sources import catalog
from tests.support.integration import CHECKOUT, get_executed_stages, run_spark_submit

CREATE_TABLE_SCRIPT = """
from pyspark.sql import SparkSession
SparkSession.builder.getOrCreate().sql(
    "CREATE TABLE trees USING parquet AS VALUES ('oak elm'), ('ash yew fir') AS data(text)"
)
"""


def read_counters(output):
    return json.loads((output / "tokens/_manifest.json").read_text())["counters"]


@pytest.mark.parametrize(
    ("corpus_path", "table_name", "message"),
    [
        ("corpus.txt", "trees", "both an input and input.table=trees"),
        (None, None, "pass --input, or set input.table"),
        (None, "trees; DROP TABLE trees", "input.table"),
    ],
)
def test_invalid_input_arguments_write_nothing(tmp_path, corpus_path, table_name, message):
    with pytest.raises(InputError, match=message):
        skipstream.tokenize(corpus_path, tmp_path / "out", settings={"input.table": table_name})
    assert not (tmp_path / "out").exists()


def test_view_is_read_on_every_run(spark, tmp_path):
    arguments = {"output": tmp_path, "settings": {"input.table": "tree_view"}, "spark": spark}
    with pytest.raises(InputError, match="tree_view: no such table"):
        skipstream.tokenize(**arguments)
    for text in ("oak elm", "oak elm ash"):
        spark.sql(f"CREATE OR REPLACE TEMPORARY VIEW tree_view AS SELECT '{text}' AS text")
        skipstream.tokenize(**arguments)
        assert read_counters(tmp_path)["words"] == len(text.split())


def test_delta_directory_records_the_version_that_was_read(spark, tmp_path):
    table, output = tmp_path / "table", tmp_path / "out"
    for version in range(2):
        write_deltalake(table, pa.table({"text": ["oak elm"]}), mode="append")
        assert get_executed_stages(skipstream.tokenize(table, output, spark=spark)) == ["tokenize"]
        assert read_counters(output)["delta_versions"] == {str(table): version}
    assert get_executed_stages(skipstream.tokenize(table, output, spark=spark)) == []


class DeltaConnectorStub:
    """Wraps a session, and answers from a table's log what needs Delta's JVM connector."""

    def __init__(self, spark, table_path):
        self.spark, self.table_path = spark, table_path
        self.is_readable = True
        self.before_read = lambda: None
        self.read = SimpleNamespace(option=self.select_version)

    def sql(self, statement):
        table = DeltaTable(self.table_path)
        rows = {
            "DESCRIBE DETAIL trees": [{"id": table.metadata().id}],
            "DESCRIBE HISTORY trees LIMIT 1": list(table.history(1)),
        }.get(statement)
        if rows is None:
            return self.spark.sql(statement).replace("parquet", "delta")
        return SimpleNamespace(collect=lambda: rows)

    def select_version(self, key, version):
        assert key == "versionAsOf"
        self.before_read()
        dataframe = self.spark.read.parquet(*DeltaTable(self.table_path, version).file_uris())
        if not self.is_readable:
            dataframe = dataframe.selectExpr("string(raise_error('the table was read')) AS text")
        return SimpleNamespace(table=lambda name: dataframe)


@pytest.fixture
def delta_connector(spark, tmp_path, monkeypatch):
    spark.sql(f"CREATE TABLE trees (text string) USING parquet LOCATION '{tmp_path / 'table'}'")
    connector = DeltaConnectorStub(spark, tmp_path / "table")
    open_table = catalog.open_catalog_table
    monkeypatch.setattr(catalog, "open_catalog_table", lambda _, name: open_table(connector, name))
    yield connector
    spark.sql("DROP TABLE trees")


def test_delta_catalog_table_is_read_once_per_version(spark, delta_connector, tmp_path):
    def append_text(text):
        write_deltalake(delta_connector.table_path, pa.table({"text": [text]}), mode="append")

    def tokenize_table(is_readable=True):
        """Return the word count and the version that the manifest records."""
        delta_connector.is_readable = is_readable
        skipstream.tokenize(output=tmp_path / "out", settings={"input.table": "trees"}, spark=spark)
        counters = read_counters(tmp_path / "out")
        return counters["words"], counters["delta_versions"]["trees"]

    append_text("oak")
    assert tokenize_table() == (1, 0)
    assert tokenize_table(is_readable=False) == (1, 0)

    # A commit between the lookup of the version and the read belongs to the next run.
    append_text("elm")
    delta_connector.before_read = lambda: append_text("ash")
    assert tokenize_table() == (2, 1)
    delta_connector.before_read = lambda: None
    assert tokenize_table() == (3, 2)

    # A recreated table is read although it has the same version.
    shutil.rmtree(delta_connector.table_path)
    for _ in range(3):
        append_text("yew fir")
    assert tokenize_table() == (6, 2)


@pytest.mark.slow
def test_table_in_hive_metastore_is_read_by_later_sessions(tmp_path, run_cli):
    (tmp_path / "spark-defaults.conf").write_text(
        "spark.sql.catalogImplementation hive\n"
        f"spark.sql.warehouse.dir {tmp_path}/warehouse\n"
        f"spark.hadoop.javax.jdo.option.ConnectionURL jdbc:derby:{tmp_path}/metastore;create=true\n"
    )
    environment = {"SPARK_CONF_DIR": str(tmp_path)}
    (tmp_path / "create.py").write_text(CREATE_TABLE_SCRIPT)
    run_spark_submit("create.py", environment=environment, cwd=tmp_path)
    arguments = ["--set=input.table=default.trees", "--output"]
    run_cli("tokenize", *arguments, "cli", env=os.environ | environment, cwd=tmp_path)
    job = CHECKOUT / "jobs/tokenize.py"
    run_spark_submit(job, *arguments, "submit", environment=environment, cwd=tmp_path)
    assert read_counters(tmp_path / "cli")["words"] == 5
    assert read_counters(tmp_path / "submit") == read_counters(tmp_path / "cli")
