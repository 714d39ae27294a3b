"""Times `recommend` against FAISS's exact index, and next-item evaluation, on random vectors.

python benchmarks/serving.py [--items 20000] [--dim 64] [--queries 50000] [--users 1000000]
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import faiss
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measuring import measure_skipstream, print_row

from skipstream import Embeddings

sys.path.append(str(Path(__file__).resolve().parents[1]))
from tests.support.models import generate_random_vectors, write_model

_QUERY_LENGTH, _HISTORY_LENGTH, _TOP_K = 5, 20, 10


def generate_item_lists(words: list[str], list_count: int, length: int) -> pa.ListArray:
    """Return lists of Zipf-distributed `words`."""
    rows = len(words) ** np.random.default_rng(length).random(list_count * length) - 1
    offsets = np.arange(list_count + 1, dtype=np.int32) * length
    return pa.ListArray.from_arrays(offsets, pa.array(words).take(rows.astype(np.int64)))


def recommend_with_faiss(embeddings: Embeddings, queries: list[list[str]]) -> list[list[tuple]]:
    """Return the result of `recommend_many`, as an application would compute it with FAISS."""
    contexts, words = embeddings.load_contexts().matrix, embeddings.words
    row_by_word = {word: row for row, word in enumerate(words)}
    query_rows = [[row_by_word[item] for item in query] for query in queries]
    means = embeddings.vectors[query_rows].mean(axis=1)
    extended_means = np.insert(means, embeddings.dim, embeddings.popularity_weight, axis=1)
    all_scores, all_rows = faiss.knn(
        extended_means, contexts, _TOP_K + _QUERY_LENGTH, faiss.METRIC_INNER_PRODUCT
    )
    results = zip(all_rows.tolist(), all_scores.tolist(), query_rows, strict=True)
    return [
        [(words[row], x) for row, x in zip(rows, scores, strict=True) if row not in query][:_TOP_K]
        for rows, scores, query in results
    ]


def compare_batches(model: str, queries: list[list[str]]) -> None:
    embeddings, rankings = Embeddings.load(model, contexts=True), []
    functions = {"recommend_many": Embeddings.recommend_many, "FAISS": recommend_with_faiss}
    for label, recommend in functions.items():
        start_time = time.perf_counter()
        results = recommend(embeddings, queries)
        print_row(label, f"{time.perf_counter() - start_time:.2f} s")
        rankings.append([[item for item, _ in result] for result in results])
        del results
    print_row("same lists", f"{np.mean(list(map(list.__eq__, *rankings, strict=True))):.2%}")


def time_command(label: str, *arguments: object) -> None:
    measurement = measure_skipstream(*arguments)
    print_row(label, f"{measurement.seconds:.2f} s", f"{measurement.peak_gb:.2f} GB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=20_000)
    parser.add_argument("--dim", type=int, default=64)
    parser.add_argument("--queries", type=int, default=50_000)
    parser.add_argument("--users", type=int, default=1_000_000)
    options = parser.parse_args()
    words = [f"item{row}" for row in range(options.items)]
    queries = generate_item_lists(words, options.queries, _QUERY_LENGTH).to_pylist()
    with tempfile.TemporaryDirectory() as directory:
        vectors = generate_random_vectors(options.items, options.dim)
        model = write_model(f"{directory}/model", words, vectors)
        compare_batches(model, queries)

        query_path, holdout_path = Path(directory) / "queries.csv", Path(directory) / "holdout"
        query_path.write_text("".join(f"{','.join(query)}\n" for query in queries))
        time_command("recommend ITEM", "recommend", model, *queries[0])
        time_command("recommend --queries", "recommend", model, "--queries", query_path)
        time_command("with --json", "recommend", model, "--queries", query_path, "--json")
        holdout = {
            "history": generate_item_lists(words, options.users, _HISTORY_LENGTH),
            "targets": generate_item_lists(words, options.users, 1),
        }
        pq.write_table(pa.table(holdout), holdout_path)
        time_command("evaluate", "evaluate", model, "--holdout", holdout_path)


if __name__ == "__main__":
    main()
