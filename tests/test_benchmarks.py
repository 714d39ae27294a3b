"""The benchmarks that run on GPU hosts, where a failure is expensive to find."""

import subprocess
import sys

import skipstream
from tests.support.integration import CHECKOUT, hash_output_files, write_corpus


def test_prepare_locally_writes_same_tables_as_spark(spark, tmp_path):
    corpus = write_corpus(tmp_path / "corpus")
    script = CHECKOUT / "benchmarks" / "prepare_locally.py"
    command = [sys.executable, script, "--input", corpus, "--output", tmp_path / "local"]
    subprocess.run(command, check=True)
    skipstream.prepare(corpus, tmp_path / "spark", spark=spark)
    expected = hash_output_files(tmp_path / "spark")
    assert any(name.startswith("pairs/") for name in expected)
    assert hash_output_files(tmp_path / "local") == expected
