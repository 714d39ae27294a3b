"""The archive of scripts/pack and the Airflow DAG, on a standalone cluster."""

import json
import os
import platform
import random
import shutil
import subprocess
import sys
import tarfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.support.cluster import (
    build_submit_options,
    create_path_without_python,
    pack_environment,
    start_standalone_cluster,
)
from tests.support.integration import (
    CHECKOUT,
    SPARK_ENVIRONMENT,
    SPARK_HOME,
    hash_output_files,
    write_corpus,
)

pytestmark = pytest.mark.slow

AIRFLOW_VENV = Path(os.environ.get("SKIPSTREAM_AIRFLOW_VENV", CHECKOUT / ".venv-airflow"))
# The programs that scripts/pack runs on a host without conda.
PACK_PROGRAMS = "bash cat chmod dirname gzip ln mkdir mktemp mv readlink rm tar uname"
# Triggers a run without a logical date, as `airflow dags trigger` and the REST API can.
MANUAL_TRIGGER_SOURCE = """
import json, sys
from skipstream_daily import prepare
run = prepare.dag.test(logical_date=None, run_conf=json.loads(sys.argv[1]))
assert run.logical_date is None and run.state == "success", run
"""


@pytest.fixture(scope="module")
def packed_environment(tmp_path_factory):
    with pack_environment(tmp_path_factory.mktemp("packed"), "--train") as directory:
        yield directory


def run_process(*command, environment, expected_code=0, **options):
    """Return the merged stdout and stderr of `command`, which must exit with `expected_code`."""
    result = subprocess.run(
        command,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=900,
        **options,
    )
    assert result.returncode == expected_code, result.stdout[-10_000:]
    return result.stdout


def install_spark(version, directory):
    """Install pyspark `version` into `directory`, and return its SPARK_HOME."""
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
    subprocess.run([*command, "--target", directory, f"pyspark=={version}"], check=True)
    return directory / "pyspark"


def test_packed_interpreter_uses_only_paths_that_exist(packed_environment):
    source = """
import ssl, sys, zoneinfo
assert ssl.get_default_verify_paths().cafile and ssl.create_default_context().get_ca_certs()
zoneinfo.ZoneInfo("Europe/Paris")
print(sys.prefix)
"""
    environment = {"PATH": "", "PYTHONHOME": "/nonexistent"}
    output = run_process(packed_environment / "bin/python", "-c", source, environment=environment)
    assert Path(output.strip()) == packed_environment / "python"
    assert not (packed_environment / "site/pyspark").exists()
    for path in packed_environment.rglob("*"):
        if path.is_symlink():
            assert path.resolve().is_relative_to(packed_environment), path


def test_pack_without_conda_installs_interpreter_with_uv(
    packed_environment, finished_output, tmp_path
):
    # uv installs from a local list of downloads, whose one entry is the packed interpreter.
    with tarfile.open(tmp_path / "python.tar.gz", "w:gz", compresslevel=0) as archive:
        archive.add(packed_environment / "python", "python")
    major, minor, patch = map(int, platform.python_version_tuple())
    download = {"name": "cpython", "major": major, "minor": minor, "patch": patch}
    download |= {"arch": {"family": platform.machine()}, "os": "linux", "libc": "gnu"}
    download["url"] = (tmp_path / "python.tar.gz").as_uri()
    (tmp_path / "downloads.json").write_text(json.dumps({"cpython": download}))
    variables = {
        "PATH": create_path_without_python(tmp_path / "bin", PACK_PROGRAMS),
        "SKIPSTREAM_PYTHON": sys.executable,
        "UV_PYTHON_DOWNLOADS_JSON_URL": str(tmp_path / "downloads.json"),
    }
    with pack_environment(tmp_path, **variables) as directory:
        command = [directory / "bin/skipstream", "similar", finished_output, "aword1"]
        assert "aword" in run_process(*command, environment={"PATH": variables["PATH"]})
        assert not (directory / "site/jax").exists()


@pytest.mark.parametrize("spark_version", ["4.0.*", "installed"])
def test_archive_runs_on_cluster_without_python(
    spark_version, packed_environment, corpus, finished_output, tmp_path
):
    is_installed = spark_version == "installed"
    spark_home = SPARK_HOME if is_installed else install_spark(spark_version, tmp_path / "spark")
    environment = {name: os.environ[name] for name in ("JAVA_HOME",) if name in os.environ}
    environment |= SPARK_ENVIRONMENT | {
        "HOME": str(tmp_path),
        "PATH": create_path_without_python(tmp_path / "driver-bin"),
        "SPARK_HOME": str(spark_home),
    }
    conf = {
        "archives": f"{packed_environment}.tar.gz#env",
        "pyspark.python": "env/bin/python",
        "pyspark.driver.python": packed_environment / "bin/python",
        "ui.enabled": "false",
    }
    output = tmp_path / "out"
    with start_standalone_cluster(tmp_path, spark_home) as master_url:
        command = [spark_home / "bin/spark-submit", *build_submit_options(master_url, conf)]
        command += [packed_environment / "jobs/run.py", "--input", corpus, "--output", output]
        run_process(*command, environment=environment, cwd=tmp_path)
    expected_hashes = hash_output_files(finished_output, manifests=False)
    assert hash_output_files(output, manifests=False) == expected_hashes
    command = [packed_environment / "bin/skipstream", "similar", output, "aword1"]
    assert "aword" in run_process(*command, environment=environment)
    shutil.rmtree(tmp_path / "spark", ignore_errors=True)


def write_mismatched_corpus(directory):
    """Write a corpus that groups the words of `write_corpus` by their index instead of by topic."""
    rng = random.Random(0)
    groups = [
        [f"{letter}word{(index + shift) % 30}" for shift, letter in enumerate("abcdefghij")]
        for index in range(30)
    ]
    directory.mkdir(parents=True)
    lines = (" ".join(rng.choices(rng.choice(groups), k=12)) for _ in range(1200))
    (directory / "part-0.txt").write_text("\n".join(lines))


def test_airflow_dag_retrains_daily_and_rejects_bad_day(packed_environment, run_cli, tmp_path):
    output = tmp_path / "out"
    yesterday = f"{datetime.now(UTC) - timedelta(days=1):%F}"
    write_corpus(tmp_path / "corpus/2026-03-01")
    write_mismatched_corpus(tmp_path / "corpus/2026-03-02")
    write_corpus(tmp_path / "corpus" / yesterday, seed=10)
    # UTC midnight may pass during the test.
    write_corpus(tmp_path / "corpus" / f"{datetime.now(UTC) + timedelta(hours=1):%F}", seed=10)
    lines = [
        f"aword{index}\t{topic}word{index + 1}\t{int(topic == 'a')}"
        for index in range(20)
        for topic in "ab"
    ]
    (tmp_path / "pairs.tsv").write_text("\n".join(lines))
    paths = {"corpus": "corpus", "output": "out", "similarity": "pairs.tsv"}
    conf = json.dumps(
        {key: str(tmp_path / name) for key, name in paths.items()} | {"min_score": 0.8}
    )
    (tmp_path / "spark-defaults.conf").write_text(
        "spark.driver.host 127.0.0.1\nspark.ui.enabled false\nspark.cores.max 1\n"
        "spark.executor.extraJavaOptions -XX:TieredStopAtLevel=1\n"
    )

    def find_latest_date():
        return Path(run_cli("latest", output).stdout.strip()).name

    with start_standalone_cluster(tmp_path) as master_url:
        environment = os.environ | SPARK_ENVIRONMENT
        environment |= {
            "AIRFLOW_CONN_SPARK_DEFAULT": json.dumps({"conn_type": "spark", "host": master_url}),
            "AIRFLOW_HOME": str(tmp_path / "airflow"),
            "AIRFLOW__METRICS__OTEL_ON": "false",
            "AIRFLOW__TRACES__OTEL_ON": "false",
            "SCARF_ANALYTICS": "false",
            "SKIPSTREAM_ENVIRONMENT": str(packed_environment),
            "SPARK_CONF_DIR": str(tmp_path),
        }
        script = CHECKOUT / "scripts/airflow"
        run_process(script, "2026-03-01", "--conf", conf, environment=environment)
        first_hashes = hash_output_files(output / "2026-03-01")
        assert find_latest_date() == "2026-03-01"

        log = run_process(
            script, "2026-03-02", "--conf", conf, environment=environment, expected_code=1
        )
        assert "AirflowFailException" in log and "lower gate.min_score" in log
        assert not (output / "2026-03-02/embeddings").exists()
        assert find_latest_date() == "2026-03-01"

        dag_directory = str(CHECKOUT / "conf/airflow")
        environment |= {
            "AIRFLOW__CORE__DAGS_FOLDER": dag_directory,
            "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
            "PATH": os.pathsep.join([str(packed_environment / "bin"), str(SPARK_HOME / "bin")])
            + os.pathsep
            + os.environ["PATH"],
            "SKIPSTREAM_JOBS": str(CHECKOUT / "jobs"),
            "SKIPSTREAM_RETRIES": "0",
        }
        start_time = datetime.now(UTC)
        command = [AIRFLOW_VENV / "bin/python", "-c", MANUAL_TRIGGER_SOURCE, conf]
        run_process(*command, environment=environment, cwd=dag_directory)

    trigger_times = (start_time, datetime.now(UTC))
    assert find_latest_date() in {f"{time - timedelta(days=1):%F}" for time in trigger_times}
    manifest = json.loads((output / find_latest_date() / "embeddings/_manifest.json").read_text())
    assert str(output / "2026-03-01") in json.dumps(manifest["settings"])
    assert hash_output_files(output / "2026-03-01") == first_hashes
