"""Run the Spark stages on a corpus with millions of distinct tokens, and report peak memory.

    python benchmarks/distinct.py [--millions 20] [--min-count 5] [--phrases 0]

Half of the tokens occur once, and half are sampled from 50,000 frequent words. The JVM has Spark's
default heap of 1 GB. Linux only, because memory use is read from /proc.
"""

import argparse
import os
import re
import tempfile
from pathlib import Path

import numpy as np
import psutil

import skipstream
from skipstream.pipeline.spark.session import open_spark_session
from skipstream.tables.counters import VocabCounters


def write_corpus(directory: Path, distinct_millions: int) -> None:
    rng = np.random.default_rng(0)
    for file_index in range(10 * distinct_millions):
        rare_ids = range(file_index * 100_000, (file_index + 1) * 100_000)
        frequent_ids = rng.integers(50_000, size=len(rare_ids)).tolist()
        generate_word_pairs = (
            f"item{rare_id:x} w{frequent_id}" + ("\n" if rare_id % 10 == 9 else " ")
            for rare_id, frequent_id in zip(rare_ids, frequent_ids, strict=True)
        )
        (directory / f"{file_index:04}.txt").write_text("".join(generate_word_pairs))


def read_peak_megabytes(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) // 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millions", type=int, default=20, help="millions of distinct tokens")
    parser.add_argument("--min-count", type=int, default=5)
    parser.add_argument("--phrases", type=int, default=0, help="the value of phrases.passes")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp_directory, open_spark_session() as spark:
        corpus = Path(temp_directory) / "corpus"
        corpus.mkdir()
        write_corpus(corpus, arguments.millions)
        stages = skipstream.prepare(
            corpus,
            Path(temp_directory) / "out",
            min_count=arguments.min_count,
            epochs=1,
            settings={"phrases.passes": arguments.phrases},
        ).stages
        counters = VocabCounters.from_dict(stages["vocab"].counters)
        print(f"{counters.distinct_words:,} distinct tokens, {counters.size:,} kept")
        print(", ".join(f"{name} {stage.seconds:.1f} s" for name, stage in stages.items()))

        java = spark.sparkContext._jvm.java.lang
        # The name of the runtime is "pid@host".
        runtime_name = java.management.ManagementFactory.getRuntimeMXBean().getName()
        jvm = psutil.Process(int(runtime_name.partition("@")[0]))
        jvm_peak = read_peak_megabytes(jvm.pid)
        max_heap = java.Runtime.getRuntime().maxMemory() >> 20
        worker_pids = [process.pid for process in jvm.children(recursive=True)]
        driver_peak = read_peak_megabytes(os.getpid())
        print(f"peak MB: Python driver {driver_peak}, JVM {jvm_peak} (heap {max_heap})")
        print(f"peak MB of a worker: {max(map(read_peak_megabytes, worker_pids))}")


if __name__ == "__main__":
    main()
