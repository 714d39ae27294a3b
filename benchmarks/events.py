"""Measures the throughput and peak memory of preparing generated event logs.

Usage: python benchmarks/events.py [--events 10000000 50000000] [--format csv] [--bot-fraction 0.2]

With --text, ids are strings and times are ISO 8601 text, all of which a CSV file quotes.
"""

import argparse
import json
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from measuring import ProcessMeasurement, measure_skipstream, print_row
from pyarrow import csv

_EVENTS_PER_FILE = 2_500_000
_EVENTS_PER_USER = 50
_ITEM_COUNT = 200_000


def convert_to_text(columns: dict[str, np.ndarray]) -> dict[str, pa.Array]:
    def format_values(prefix: str, values: pa.Array, suffix: str = "") -> pa.Array:
        return pc.binary_join_element_wise(prefix, values.cast(pa.string()), suffix, "")

    return {
        "user": format_values("customer-", pa.array(columns["user"])),
        "item": format_values("SKU ", pa.array(columns["item"])),
        "timestamp": format_values("", pa.array(columns["timestamp"], pa.timestamp("s")), "+01:00"),
    }


def write_log(
    directory: Path, event_count: int, file_format: str, bot_fraction: float, is_text: bool
) -> None:
    """Write events in random order, with Zipf-distributed items. User 0 is the bot."""
    generator = np.random.default_rng(0)
    directory.mkdir()
    for start in range(0, event_count, _EVENTS_PER_FILE):
        size = min(_EVENTS_PER_FILE, event_count - start)
        users = generator.integers(1, event_count // _EVENTS_PER_USER, size)
        columns = {
            "user": np.where(generator.random(size) < bot_fraction, 0, users),
            "item": (_ITEM_COUNT ** generator.random(size)).astype(np.int64),
            "timestamp": generator.integers(1_600_000_000, 1_700_000_000, size),
        }
        if is_text:
            columns = convert_to_text(columns)
        write_table = csv.write_csv if file_format == "csv" else pq.write_table
        write_table(pa.table(columns), directory / f"{start}.{file_format}")


def measure_prepare(log_directory: Path, output: Path) -> tuple[ProcessMeasurement, float]:
    """Run `prepare`, and also return the peak memory of any of Spark's Python workers, in GB."""
    peak_bytes, is_finished = 0, threading.Event()

    def sample_workers() -> None:
        nonlocal peak_bytes
        while not is_finished.wait(0.2):
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    if "daemon" in " ".join(process.cmdline()[1:3]):
                        peak_bytes = max(peak_bytes, process.memory_info().rss)

    threading.Thread(target=sample_workers, daemon=True).start()
    arguments = ["--input", log_directory, "--output", output, "--set", "input.format=events"]
    measurement = measure_skipstream("prepare", *arguments, "--json")
    is_finished.set()
    return measurement, peak_bytes / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, nargs="+", default=[10_000_000, 50_000_000])
    parser.add_argument("--format", choices=["parquet", "csv"], default="parquet")
    parser.add_argument("--bot-fraction", type=float, default=0)
    parser.add_argument("--text", action="store_true")
    options = parser.parse_args()
    stage_names = ["tokenize", "vocab", "pairs"]
    header = ["events", *stage_names, "total", "M events/s", "driver GB", "JVM GB", "worker GB"]
    print_row(*header)
    print_row(*["---"] * len(header))
    for event_count in options.events:
        with tempfile.TemporaryDirectory() as directory:
            log_directory = Path(directory) / "log"
            write_log(
                log_directory, event_count, options.format, options.bot_fraction, options.text
            )
            measurement, worker_gb = measure_prepare(log_directory, Path(directory) / "out")
        stages = json.loads(measurement.stdout)["stages"]
        seconds = [*(stages[name]["seconds"] for name in stage_names), measurement.seconds]
        print_row(
            f"{event_count:,}",
            *(f"{value:.1f} s" for value in seconds),
            f"{event_count / measurement.seconds / 1e6:.2f}",
            *(f"{gb:.2f}" for gb in (measurement.peak_gb, measurement.jvm_peak_gb, worker_gb)),
        )


if __name__ == "__main__":
    main()
