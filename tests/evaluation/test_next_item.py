import math
import tracemalloc
from dataclasses import asdict, replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from skipstream import Embeddings
from skipstream.errors import InputError
from skipstream.evaluation import evaluate, evaluate_next_item, find_gate_failure, holdout
from skipstream.storage.path import StoragePath
from skipstream.tables.manifest import Manifest
from skipstream.tables.model import Model, read_model
from skipstream.tables.table import Table, write_manifest_and_marker
from tests.support.models import build_holdout_counters, generate_random_vectors, write_model

WORDS = [f"item{index}" for index in range(60)]
VECTORS, CONTEXTS = (generate_random_vectors(len(WORDS), 4, seed) for seed in (0, 1))
VECTORS[5], CONTEXTS[6] = 0, 0
COUNTS = np.random.default_rng(0).integers(5, 20, len(WORDS))
TABLE = Embeddings(WORDS, VECTORS, COUNTS, contexts=CONTEXTS, popularity_weight=0.5)


def write_holdout(directory, groups):
    histories, targets = zip(*groups, strict=True)
    table = pa.table({"history": histories, "targets": targets})
    directory.mkdir(exist_ok=True)
    for index, part in enumerate([table[: len(table) // 2], table[len(table) // 2 :]]):
        pq.write_table(part, directory / f"part-{index}.parquet")
    return directory


def generate_groups(has_repeats, seed=0):
    rng, groups = np.random.default_rng(seed), []
    for _ in range(50):
        items = [f"item{index}" for index in rng.choice(70, rng.integers(1, 25), has_repeats)]
        split = rng.integers(len(items))
        groups.append((items[:split], items[split:]))
    return groups


def compute_reference_metrics(groups, score_item, top_k, exclude_seen):
    """Sort all candidates for every target."""
    candidates = [word for word, context in zip(WORDS, CONTEXTS, strict=True) if context.any()]
    vectors = {word: vector for word, vector in zip(WORDS, VECTORS, strict=True) if vector.any()}
    ranks, recommended = [], set()
    for history, targets in groups:
        for index, target in enumerate(targets):
            seen = history + targets[:index]
            query = [vectors[item] for item in seen if item in vectors][-5:]
            if query and target in candidates:
                allowed = [item for item in candidates if not (exclude_seen and item in seen)]
                mean = np.mean(query, axis=0, dtype=float)
                ranking = sorted(allowed, key=lambda item: -score_item(mean, WORDS.index(item)))
                ranks.append(ranking.index(target) + 1 if target in ranking else math.inf)
                recommended.update(ranking[:top_k])
    hit_count = sum(rank <= top_k for rank in ranks)
    return {
        "hit_rate": hit_count / len(ranks),
        "ndcg": np.mean([1 / math.log2(rank + 1) if rank <= top_k else 0 for rank in ranks]),
        "mrr": np.mean([1 / rank for rank in ranks]),
        "catalog_coverage": len(recommended) / len(candidates),
        "overall_hit_rate": hit_count / sum(len(targets) for _, targets in groups),
    }


@pytest.mark.parametrize("has_repeats", [False, True])
@pytest.mark.parametrize(("exclude_seen", "top_k"), [(None, 10), (True, 3), (False, 1), (True, 99)])
def test_metrics_equal_reference(tmp_path, monkeypatch, has_repeats, exclude_seen, top_k):
    monkeypatch.setattr(holdout, "_GROUPS_PER_BATCH", 7)
    for module in ("reader.top_k", "evaluation.next_item"):
        monkeypatch.setattr(f"skipstream.{module}.TILE_SIZE", 8)
    groups = generate_groups(has_repeats)
    result = evaluate_next_item(
        TABLE, write_holdout(tmp_path, groups), top_k=top_k, exclude_seen=exclude_seen
    )
    assert result.exclude_seen == (not has_repeats if exclude_seen is None else exclude_seen)
    for metrics, score_item in [
        (result.model, lambda query, row: query @ CONTEXTS[row] + 0.5 * math.log(COUNTS[row])),
        (result.popularity, lambda query, row: COUNTS[row]),
    ]:
        expected = compute_reference_metrics(groups, score_item, top_k, result.exclude_seen)
        assert asdict(metrics) == pytest.approx(expected)


@pytest.mark.parametrize("tile_size", [3, 1024])
def test_tied_items_rank_by_row_index(tmp_path, monkeypatch, tile_size):
    for module in ("reader.top_k", "evaluation.next_item"):
        monkeypatch.setattr(f"skipstream.{module}.TILE_SIZE", tile_size)
    table = Embeddings(WORDS, np.ones((60, 4)), contexts=np.full((60, 4), 0.1))
    groups = [(["item0"], [word]) for word in WORDS]
    result = evaluate_next_item(table, write_holdout(tmp_path, groups), exclude_seen=False)
    assert result.model == result.popularity
    assert result.model.mrr == pytest.approx(np.mean(1 / np.arange(1, 61)))


def test_unscored_targets_are_counted_and_fail_coverage_gate(tmp_path):
    groups = [(["item1"], ["new", "item1", "new"]), (["new"], ["item2"])]
    evaluation = evaluate(TABLE, holdout=write_holdout(tmp_path / "holdout", groups), top_k=60)
    result = evaluation.next_item
    counts = result.scored, result.total, result.unknown_targets, result.repeated_targets
    assert counts == (1, 4, 2, 2)
    assert (evaluation.score, result.model.overall_hit_rate) == (1, 0.25)
    assert "1 of 4 targets scored" in find_gate_failure(evaluation, min_coverage=0.5)


def test_non_finite_vector_fails_gate(tmp_path):
    contexts = CONTEXTS.copy()
    contexts[3, 1] = np.nan
    table = Embeddings(WORDS, VECTORS, contexts=contexts)
    evaluation = evaluate(table, holdout=write_holdout(tmp_path, generate_groups(False)))
    assert "NaN" in find_gate_failure(evaluation)
    assert evaluation.to_dict()["next_item"]["model"]["hit_rate"] is None


def test_memory_does_not_grow_with_holdout(tmp_path, monkeypatch):
    monkeypatch.setattr(holdout, "_GROUPS_PER_BATCH", 64)
    monkeypatch.setattr(pa, "cpu_count", lambda: 1)
    peaks = []
    for group_count in (1200, 4800):
        directory = write_holdout(tmp_path, [(WORDS * 3, ["item1"])] * group_count)
        tracemalloc.start()
        assert evaluate_next_item(TABLE, directory).scored == group_count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ([("a", "b")], "no column history"),
        ([([1.0], [2.0])], "no column history"),
        ([(["a", None], ["b"])], "null item"),
        ([(["a"], [])], "no targets"),
    ],
)
def test_malformed_holdout_is_rejected(tmp_path, groups, message):
    with pytest.raises(InputError, match="no Parquet file"):
        evaluate_next_item(TABLE, tmp_path)
    with pytest.raises(InputError, match=message):
        evaluate_next_item(TABLE, write_holdout(tmp_path, groups))


def test_holdout_of_other_tokens_is_rejected(tmp_path):
    output = StoragePath.parse(write_model(tmp_path, WORDS, VECTORS))
    model = read_model(output, lambda model: model)
    manifest = replace(model.embeddings.manifest, inputs={"tokens": "a"})
    model = Model(output, Table(manifest, model.embeddings.paths))
    holdout_manifest = Manifest(
        table="holdout",
        fingerprint="a",
        inputs={},
        settings={},
        files=[],
        counters=build_holdout_counters(),
    )
    write_manifest_and_marker(output / "holdout", holdout_manifest)
    assert holdout.open_model_holdout(model).manifest.fingerprint == "a"
    write_manifest_and_marker(output / "holdout", replace(holdout_manifest, fingerprint="b"))
    with pytest.raises(InputError, match="may have been trained on its events"):
        holdout.open_model_holdout(model)
