"""A Spark Connect server on loopback. pyspark allows one kind of session per process."""

import os
import subprocess
import sys
import textwrap
from contextlib import contextmanager

from tests.support.integration import (
    CHECKOUT,
    SPARK_ENVIRONMENT,
    SPARK_HOME,
    find_free_port,
    is_listening,
    wait_until,
)


@contextmanager
def start_connect_server(directory):
    """Yield the URL of a server whose working directory is `directory`."""
    port = find_free_port()
    conf = {
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": port,
        "spark.driver.host": "127.0.0.1",
        "spark.sql.shuffle.partitions": 2,
        "spark.ui.enabled": "false",
    }
    command = [SPARK_HOME / "bin/spark-submit", "--master", "local[2]"]
    command += ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer"]
    for key, value in conf.items():
        command += ["--conf", f"{key}={value}"]
    environment = {**os.environ, **SPARK_ENVIRONMENT, "PYSPARK_PYTHON": sys.executable}
    log_path = directory / "server.log"
    with log_path.open("w") as log_file:
        server = subprocess.Popen(
            command, cwd=directory, env=environment, stdout=log_file, stderr=subprocess.STDOUT
        )
    try:
        wait_until(lambda: is_listening(port) or server.poll() is not None)
        assert server.poll() is None, log_path.read_text()
        yield f"sc://127.0.0.1:{port}"
    finally:
        server.terminate()
        server.wait()


def run_connect_client(url, script):
    """Run `script` in a new process, in which `spark` is a session on the server at `url`."""
    preamble = (
        "from pyspark.sql import SparkSession\n"
        f"spark = SparkSession.builder.remote({url!r}).getOrCreate()\n"
    )
    command = [sys.executable, "-c", preamble + textwrap.dedent(script)]
    result = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr[-8000:]
