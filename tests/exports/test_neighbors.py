import numpy as np
import pyarrow.parquet as pq
import pytest

from skipstream import Embeddings
from skipstream.errors import DamagedError, InputError
from skipstream.exports import export, top_k
from skipstream.jobs.cli import main
from skipstream.trainer.xla import top_k as device_top_k
from tests.support.models import generate_random_vectors, write_model

WORDS = [f"w{index}" for index in range(150)]
VECTORS = generate_random_vectors(len(WORDS), 8)
VECTORS[[3, 149]] = 0


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    for package in ("reader", "exports"):
        monkeypatch.setattr(f"skipstream.{package}.top_k.TILE_SIZE", 32)
    monkeypatch.setattr(device_top_k, "_QUERIES_PER_BLOCK", 64)
    monkeypatch.setattr(device_top_k, "_CANDIDATES_PER_BLOCK", 64)


def read_neighbors(file):
    neighbors = {}
    for row in pq.read_table(file).to_pylist():
        items = neighbors.setdefault(row["word"], [])
        items.append((row["neighbor"], pytest.approx(row["score"], abs=1e-4)))
        assert row["rank"] == len(items)
    return neighbors


@pytest.mark.parametrize("search", [top_k.search_on_cpu, device_top_k.search_on_device])
@pytest.mark.parametrize("is_symmetric", [False, True])
@pytest.mark.parametrize(("row_count", "k"), [(1, 1), (64, 1), (131, 7), (131, 131)])
def test_search_equals_full_sort_with_ties(search, is_symmetric, row_count, k):
    # Small integers have exact products, and many ties.
    candidates = generate_random_vectors(row_count, 3).round() + 0
    queries = candidates if is_symmetric else generate_random_vectors(70, 3, seed=1).round()
    indices, scores = map(np.concatenate, zip(*search(queries, candidates, k), strict=True))
    products = queries @ candidates.T
    expected_indices = (-products).argsort(axis=1, kind="stable")[:, :k]
    np.testing.assert_array_equal(indices, expected_indices)
    np.testing.assert_array_equal(scores, np.take_along_axis(products, expected_indices, 1))


@pytest.mark.parametrize("backend", ["auto", "xla"])
@pytest.mark.parametrize("score", ["cosine", "recommend"])
def test_export_equals_single_queries(tmp_path, monkeypatch, backend, score):
    monkeypatch.setattr(device_top_k, "get_memory_per_device", lambda devices: 5000)
    model, file = write_model(tmp_path / "out", WORDS, VECTORS, shard_count=2), tmp_path / "top"
    options = f"--format neighbors -n 5 --score {score} --backend {backend}"
    main(["export", str(model), "--to", str(file), *options.split()])
    table = Embeddings.load(model)
    query = table.most_similar if score == "cosine" else table.recommend
    assert {word: query(word, topn=5) for word in WORDS if word in table} == read_neighbors(file)


def test_cosine_neighbors_equal_faiss(tmp_path):
    import faiss

    vectors = generate_random_vectors(len(WORDS), 16)
    export(write_model(tmp_path / "out", WORDS, vectors), "neighbors", tmp_path / "top", topn=20)
    faiss.normalize_L2(vectors)
    _, indices = faiss.knn(vectors, vectors, 21, faiss.METRIC_INNER_PRODUCT)
    neighbors = pq.read_table(tmp_path / "top")["neighbor"].to_pylist()
    assert neighbors == [WORDS[index] for index in indices[:, 1:].ravel()]


@pytest.mark.parametrize("score", ["cosine", "recommend"])
def test_limit_restricts_words_and_neighbors(tmp_path, score):
    model = write_model(tmp_path / "out", WORDS, VECTORS, untrained_words=2)
    result = export(model, "neighbors", tmp_path / "top", limit=4, score=score)
    assert (result.words, result.untrained_words) == (4, 1)
    words = {"w0", "w1", "w2", "w4"}
    neighbors = {word: set(dict(items)) for word, items in read_neighbors(tmp_path / "top").items()}
    assert neighbors == {word: words - {word} for word in words}


@pytest.mark.parametrize(
    ("format", "options"),
    [
        ("neighbors", {"topn": 1001}),
        ("neighbors", {"contexts": True}),
        ("neighbors", {"popularity_weight": 1}),
        ("npy", {"topn": 5}),
    ],
)
def test_inapplicable_options_are_rejected(tmp_path, format, options):
    with pytest.raises(InputError, match=next(iter(options))):
        export(tmp_path, format, tmp_path / "top", **options)


def test_non_finite_vector_is_rejected(tmp_path):
    write_model(tmp_path / "out", ["a", "b"], np.float32([[1, np.inf], [1, 0]]))
    with pytest.raises(DamagedError, match="not finite"):
        export(tmp_path / "out", "neighbors", tmp_path / "top")
    assert not (tmp_path / "top").exists()
