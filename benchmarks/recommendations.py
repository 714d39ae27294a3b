"""Measures next-item HR@10 with the defaults for a log, and after a sweep on a validation split.

Usage: python benchmarks/recommendations.py [RATINGS.csv] [--seeds 5] [--no-grid]

RATINGS.csv is a MovieLens ratings file. Without it, a shop log with repeat purchases is generated.
A target that is not in the vocabulary counts as a miss.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from measuring import print_row
from pyarrow import csv
from shop_log import generate_shop_log

import skipstream
from skipstream import evaluation
from skipstream.pipeline.spark.session import open_spark_session

_BASE_SETTINGS = {"input.format": "events", "events.holdout": 10}
_TEXT_DEFAULTS = {
    "pairs.subsample": "auto",
    "train.dim": 128,
    "train.epochs": 5,
    "train.rate": None,
    "train.negative_exponent": 0.75,
}
_GRID = {
    "pairs.window": [10],
    "train.dim": [256],
    "train.rate": [0.025, 0.04],
    "train.negatives": [5, 15],
    "train.tiles_per_step": [32, 256],
}


def choose_settings(log_path: Path, seed: int) -> dict[str, Any]:
    """Return the point of _GRID with the highest hit rate on the validation split."""
    settings = _BASE_SETTINGS | {"events.validation": True}
    with tempfile.TemporaryDirectory() as output:
        result = skipstream.sweep(
            log_path, output, grid=_GRID, next_item=True, settings=settings, seed=seed
        )
    print(f"seed {seed}: best on validation: {result.best.parameters}", flush=True)
    return result.best.parameters


def measure_hit_rates(log_path: Path, settings: dict[str, Any], seed: int) -> tuple[float, float]:
    """Return the HR@10 of the model and of the popularity baseline on the test split."""
    with tempfile.TemporaryDirectory() as output:
        skipstream.run(log_path, output, settings=_BASE_SETTINGS | settings, seed=seed)
        embeddings = skipstream.Embeddings.load(output)
        result = evaluation.evaluate_next_item(embeddings, Path(output) / "holdout")
    return result.model.overall_hit_rate, result.popularity.overall_hit_rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ratings", nargs="?")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--grid", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    if options.ratings:
        log = csv.read_csv(options.ratings).rename_columns({"userId": "user", "movieId": "item"})
    else:
        log = generate_shop_log(user_count=2000, item_count=2000, seed=1)

    seeds = range(options.seeds)
    with tempfile.TemporaryDirectory() as directory, open_spark_session():
        log_path = Path(directory) / "log.parquet"
        pq.write_table(log, log_path)
        settings_by_seed = {
            "defaults for a log": [{}] * len(seeds),
            "defaults for text": [_TEXT_DEFAULTS] * len(seeds),
        }
        if options.grid:
            settings_by_seed["after a sweep"] = [choose_settings(log_path, seed) for seed in seeds]
        print_row("settings", "HR@10", "standard deviation", "range", "popularity")
        print_row(*["---"] * 5)
        for label, settings in settings_by_seed.items():
            hit_rates = [measure_hit_rates(log_path, settings[seed], seed) for seed in seeds]
            model, baseline = np.transpose(hit_rates)
            figures = f"{model.mean():.4f}", f"{model.std():.4f}"
            limits = f"{model.min():.4f} to {model.max():.4f}"
            print_row(label, *figures, limits, f"{baseline.mean():.4f}")


if __name__ == "__main__":
    main()
