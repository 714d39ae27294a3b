from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_info

from skipstream.linalg import compute_inverse_norms
from skipstream.reader import nearest_neighbors, top_k

# Axis-aligned and zero vectors have cosines of exactly -1, 0 or 1, which produces ties.
AXIS_VECTORS = np.vstack([np.eye(3), -2 * np.eye(3), np.zeros(3)]).astype(np.float32)


@given(
    row_count=st.integers(1, 60),
    query_count=st.integers(1, 9),
    neighbor_count=st.integers(1, 70),
    tile_size=st.integers(1, 12),
    seed=st.integers(0),
)
def test_find_nearest_neighbors_matches_full_sort(
    row_count, query_count, neighbor_count, tile_size, seed
):
    rng = np.random.default_rng(seed)
    vectors, queries = rng.choice(AXIS_VECTORS, row_count), rng.choice(AXIS_VECTORS, query_count)
    excluded_rows = [rng.integers(0, row_count + 2, 2).tolist() for _ in queries]
    untrained_rows = np.flatnonzero(~vectors.any(axis=1))
    inverse_norms = compute_inverse_norms(vectors)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(top_k, "TILE_SIZE", tile_size)
        results = nearest_neighbors.find_nearest_neighbors(
            vectors, inverse_norms, queries, neighbor_count, excluded_rows, untrained_rows
        )
    for query, excluded, (rows, cosines) in zip(queries, excluded_rows, results, strict=True):
        all_cosines = np.sign(vectors @ query)
        ranking = np.argsort(-all_cosines, kind="stable")
        expected_rows = [row for row in ranking if row not in [*excluded, *untrained_rows]][
            :neighbor_count
        ]
        assert rows == expected_rows
        assert cosines == all_cosines[expected_rows].tolist()
        assert (rows, cosines) == nearest_neighbors.find_query_neighbors(
            vectors, inverse_norms, query, neighbor_count, excluded, untrained_rows
        )


@pytest.mark.parametrize("neighbor_count", [1, 10, 500, 5002, 9000])
def test_find_query_neighbors_matches_full_sort_of_large_table(neighbor_count):
    vectors = np.random.default_rng(0).standard_normal((5003, 8), np.float32)
    inverse_norms, query = compute_inverse_norms(vectors), np.eye(8, dtype=np.float32)[0]
    ranking = np.argsort(-vectors[:, 0] * inverse_norms, kind="stable").tolist()
    rows, _ = nearest_neighbors.find_query_neighbors(
        vectors, inverse_norms, query, neighbor_count, ranking[:1], np.array(ranking[1:2])
    )
    assert rows == ranking[2:][:neighbor_count]


def test_row_that_is_not_finite_displaces_no_neighbor():
    vectors = np.array([[np.nan], [3], [2], [1]], np.float32)
    [(rows, _)] = top_k.Candidates(vectors).search(np.ones((1, 1), np.float32), 2, [[]])
    assert rows == [1, 2]


def test_concurrent_searches_restore_the_blas_thread_limit(monkeypatch):
    monkeypatch.setattr(top_k, "TILE_SIZE", 4)
    vectors, expected_limits = np.eye(32, dtype=np.float32), threadpool_info()
    search = top_k.Candidates(vectors).search
    with ThreadPoolExecutor(4) as executor:
        batches = list(executor.map(lambda _: search(vectors, 1, [[]] * 32), range(12)))
    assert batches == [[([row], [1]) for row in range(32)]] * 12
    assert threadpool_info() == expected_limits
