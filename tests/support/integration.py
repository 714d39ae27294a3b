"""Synthetic corpora, subprocess helpers and output comparisons for the integration tests."""

import hashlib
import itertools
import json
import os
import random
import re
import socket
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

from skipstream.storage.path import StoragePath

CHECKOUT = Path(__file__).parents[2]
# The `any_device` tests also run on GPU hosts that have no Spark.
SPARK_HOME = Path(spec.origin).parent if (spec := find_spec("pyspark")) else Path()
SPARK_ENVIRONMENT = {
    "SPARK_HOME": str(SPARK_HOME),
    "SPARK_LOCAL_IP": "127.0.0.1",
    "SPARK_SCALA_VERSION": "2.13",
    "SPARK_SUBMIT_OPTS": "-XX:TieredStopAtLevel=1",
}


def generate_sentences(count, seed=0):
    """Return `count` sentences of 12 words, each sampled from one of 10 topics of 30 words."""
    rng = random.Random(seed)
    topics = [[f"{letter}word{index}" for index in range(30)] for letter in "abcdefghij"]
    return [" ".join(rng.choices(rng.choice(topics), k=12)) for _ in range(count)]


def write_corpus(directory, file_count=3, line_count=400, seed=0):
    """Write `file_count` text files of `line_count` sentences each, and return `directory`."""
    directory.mkdir(parents=True, exist_ok=True)
    for index in range(file_count):
        text = "\n".join(generate_sentences(line_count, seed + index))
        (directory / f"part-{index}.txt").write_text(text + "\n")
    return directory


def hash_output_files(output, manifests=True):
    """Return the SHA-256 of each published file under `output`, by relative path.

    The counter reused_files is ignored. Without `manifests`, the result is independent of the
    corpus's path, so the shards of tokens/ are numbered.
    """
    directory = StoragePath.parse(output)
    shard_indices = itertools.count()
    hashes = {}
    for name in sorted(directory.list_file_sizes()):
        if name.startswith("_skipstream/") or (not manifests and name.endswith(".json")):
            continue
        content = (directory / name).read_bytes()
        if name == "tokens/_manifest.json":
            content = re.sub(rb'"reused_files": [0-9]+', b'"reused_files": 0', content)
        if not manifests and name.startswith("tokens/part-"):
            name = f"tokens/{next(shard_indices)}"
        hashes[name] = hashlib.sha256(content).hexdigest()
    return hashes


def get_executed_stages(summary):
    """Return the stages that ran, from a Summary or from a command that ran with --json."""
    summary = summary.to_dict() if hasattr(summary, "to_dict") else json.loads(summary.stdout)
    return [stage for stage, result in summary["stages"].items() if result["status"] == "made"]


def start_cli(*arguments, **options):
    """Start `skipstream ARGUMENTS` in a subprocess, and return its Popen."""
    command = [sys.executable, "-m", "skipstream", *map(str, arguments)]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options)


def run_spark_submit(*arguments, exit_code=0, environment=None, **options):
    """Run `spark-submit ARGUMENTS`, and assert that it exits with `exit_code`."""
    command = [SPARK_HOME / "bin/spark-submit", "--conf", "spark.ui.enabled=false", *arguments]
    environment = {
        **os.environ,
        **SPARK_ENVIRONMENT,
        "PYSPARK_PYTHON": sys.executable,
        **(environment or {}),
    }
    result = subprocess.run(
        command, capture_output=True, text=True, timeout=400, env=environment, **options
    )
    assert result.returncode == exit_code, result.stdout + result.stderr[-5000:]
    return result


def wait_until(condition, timeout_seconds=180):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, (
            f"the condition is still false after {timeout_seconds} s"
        )
        time.sleep(0.005)


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
