"""vocab.stop_words and vocab.fixed, from the corpus to the trained model and its readers."""

import json
import random
from collections import Counter

import numpy as np
import pyarrow.parquet as pq
import pytest

import skipstream
from skipstream import Embeddings, evaluation
from skipstream.diff import diff
from skipstream.errors import InputError
from skipstream.exports import export
from skipstream.orchestration.spark_scope import SparkScope
from skipstream.pipeline import counting
from skipstream.report.sections import render_sections
from skipstream.tables.model import read_model
from skipstream.trainer.negative_sampling import build_alias_table, sample_negative
from tests.support.in_process_spark import FAKE_SPARK
from tests.support.integration import get_executed_stages, write_corpus

TRAINING = {"train.dim": 8, "train.epochs": 1}


@pytest.fixture(scope="module", autouse=True)
def run_without_spark():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SparkScope, "get_session", lambda self: FAKE_SPARK)
        yield


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("corpus"))


@pytest.fixture(scope="module")
def word_counts(corpus):
    return Counter(word for path in corpus.iterdir() for word in path.read_text().split())


@pytest.fixture(scope="module")
def fixed_words(word_counts):
    return ["[PAD]", *random.Random(0).sample(sorted(word_counts), 200), "absent"]


def write_list(path, words):
    path.write_text("".join(f"{word}\n" for word in words))
    return path


@pytest.fixture(scope="module")
def fixed_model(corpus, fixed_words, tmp_path_factory):
    directory = tmp_path_factory.mktemp("fixed")
    settings = {**TRAINING, "vocab.fixed": write_list(directory / "words.txt", fixed_words)}
    skipstream.run(corpus, directory / "out", settings=settings)
    return directory / "out"


def read_words(table_directory):
    return pq.read_table(table_directory)["word"].to_pylist()


def test_stop_words_give_pairs_of_corpus_without_them(corpus, word_counts, tmp_path, monkeypatch):
    monkeypatch.setattr(counting, "TASK_BYTES", 1)
    stop_words = [word for word, _ in word_counts.most_common(40)]
    lines = [line for path in sorted(corpus.iterdir()) for line in path.read_text().splitlines()]
    cleaned = (" ".join(word for word in line.split() if word not in stop_words) for line in lines)
    settings = {**TRAINING, "vocab.max_size": 100, "pairs.dynamic_window": False}
    skipstream.prepare(write_list(tmp_path / "a.txt", cleaned), tmp_path / "a", settings=settings)
    settings["vocab.stop_words"] = write_list(tmp_path / "stop", map(str.upper, stop_words * 2))
    summary = skipstream.prepare(corpus, tmp_path / "b", settings=settings)
    for name in ("vocab", "pairs"):
        assert pq.read_table(tmp_path / "a" / name) == pq.read_table(tmp_path / "b" / name)
    expected_count = sum(map(word_counts.get, stop_words))
    assert summary.stages["vocab"].counters["stop_word_occurrences"] == expected_count


@pytest.mark.parametrize("key", ["vocab.stop_words", "vocab.fixed"])
def test_list_content_and_not_path_reruns_vocab(corpus, fixed_words, tmp_path, key):
    def run_with_list(name, words):
        settings = {**TRAINING, key: write_list(tmp_path / name, words)}
        return get_executed_stages(skipstream.run(corpus, tmp_path / "out", settings=settings))

    run_with_list("a.txt", fixed_words)
    assert run_with_list("b.txt", ["", *fixed_words]) == []
    assert run_with_list("b.txt", fixed_words[2:]) == ["vocab", "pairs", "train"]


@pytest.mark.parametrize("backend", ["cpu", "xla"])
def test_fixed_vocabulary_keeps_ids(corpus, word_counts, fixed_words, tmp_path, backend):
    stop_word = fixed_words[5]
    settings = {
        **TRAINING,
        "vocab.fixed": write_list(tmp_path / "fixed", fixed_words),
        "vocab.stop_words": write_list(tmp_path / "stop", [stop_word]),
        "vocab.min_count": 1000,
        "train.backend": backend,
        "train.negative_exponent": 0,
    }
    summary = skipstream.run(corpus, tmp_path / "out", settings=settings)
    table = Embeddings.load(tmp_path / "out")
    expected_counts = [word_counts[word] * (word != stop_word) for word in fixed_words]
    assert (table.words, table.counts.tolist()) == (fixed_words, expected_counts)
    np.testing.assert_array_equal(table.is_trained, table.counts > 0)
    np.testing.assert_array_equal(table.load_contexts().is_trained, table.counts > 0)
    assert summary.stages["vocab"].counters["absent_fixed_words"] == 3
    assert summary.stages["train"].counters["untrained_words"] == 3


@pytest.mark.parametrize("exponent", [-1, 0, 0.75])
def test_word_with_count_0_is_never_a_negative(exponent):
    table = build_alias_table(np.array([0, 5, 0, 1, 90]), exponent)
    samples = sample_negative(table, np.uint32([1, 2]), np.arange(10_000, dtype=np.uint32))
    assert set(samples.tolist()) == {1, 3, 4}


@pytest.mark.parametrize(
    ("words", "settings", "message"),
    [
        (["x", "y"], {}, "none of 300 distinct words is in vocab.fixed"),
        (["x", "y"], {"vocab.max_size": 1}, "2 words, more than vocab.max_size=1"),
    ],
)
def test_unusable_fixed_vocabulary_is_rejected(corpus, tmp_path, words, settings, message):
    settings = {**settings, "vocab.fixed": write_list(tmp_path / "fixed", words)}
    with pytest.raises(InputError, match=message):
        skipstream.prepare(corpus, tmp_path / "out", settings=settings)


def test_restricted_queries_equal_those_on_sorted_table(fixed_model, tmp_path):
    table = Embeddings.load(fixed_model)
    rows = sorted(range(len(table)), key=lambda row: -table.counts[row])
    reference = Embeddings([table.words[row] for row in rows], table.vectors[rows])
    words = reference.words[:100]
    expected = dict(reference.most_similar(words[0], restrict_vocab=50))
    assert dict(table.most_similar(words[0], restrict_vocab=50)) == pytest.approx(expected)
    neighbors, _ = table.most_similar_many(words[:2], restrict_vocab=50)
    assert dict(neighbors) == pytest.approx(expected, abs=1e-6)
    rng = random.Random(0)
    path = write_list(tmp_path / "questions", [" ".join(rng.sample(words, 4)) for _ in range(400)])
    results = [evaluation.analogies(t, path, restrict_vocab=50) for t in (table, reference)]
    assert results[0] == results[1] and results[0].scored


def test_limit_selects_most_frequent_words(fixed_model, tmp_path):
    table, limited = Embeddings.load(fixed_model), Embeddings.load(fixed_model, limit=20)
    rows = sorted(sorted(range(len(table)), key=lambda row: -table.counts[row])[:20])
    assert limited.words == [table.words[row] for row in rows]
    np.testing.assert_array_equal(limited.vectors, table.vectors[rows])
    np.testing.assert_allclose(limited.load_contexts().matrix, table.load_contexts().matrix[rows])
    export(fixed_model, "npy", tmp_path / "top.npy", limit=20)
    assert json.loads((tmp_path / "top.words.json").read_text()) == limited.words
    np.testing.assert_array_equal(np.load(tmp_path / "top.npy"), limited.vectors)


@pytest.mark.parametrize("format", ["word2vec", "word2vec-binary"])
def test_export_keeps_untrained_rows(fixed_model, fixed_words, tmp_path, format):
    export(fixed_model, format, tmp_path / "vectors")
    assert Embeddings.load(tmp_path / "vectors").words == fixed_words


def test_retrain_keeps_old_vectors_and_appends_nothing(corpus, fixed_model, fixed_words, tmp_path):
    old_word = fixed_words[1]
    settings = {**TRAINING, "train.init_from": fixed_model}
    (tmp_path / "a.txt").write_text((corpus / "part-0.txt").read_text().replace(f"{old_word}", "x"))
    # The same tokens and pair counts must not be mistaken for the same training.
    for words in (fixed_words[:100], fixed_words[99::-1]):
        settings["vocab.fixed"] = write_list(tmp_path / "fixed", words)
        skipstream.run(tmp_path / "a.txt", tmp_path / "out", settings=settings)
        table = Embeddings.load(tmp_path / "out")
        assert table.words == words
        assert table.counts[words.index(old_word)] == 0
        assert table.similarity(old_word, Embeddings.load(fixed_model)[old_word]) > 0.95


def test_retrain_does_not_carry_over_stop_words(corpus, fixed_model, fixed_words, tmp_path):
    stop_list = write_list(tmp_path / "stop", [fixed_words[1].upper()])
    settings = {**TRAINING, "train.init_from": fixed_model, "vocab.stop_words": stop_list}
    skipstream.run(corpus, tmp_path / "out", settings=settings, min_count=50)
    words = read_words(tmp_path / "out/embeddings")
    assert fixed_words[1] not in words and set(fixed_words[2:-1]) <= set(words)


def test_model_fixes_vocabulary_with_subwords(corpus, fixed_model, fixed_words, tmp_path):
    settings = {**TRAINING, "vocab.fixed": fixed_model, "train.subwords": True}
    skipstream.run(corpus, tmp_path / "out", settings=settings)
    assert read_words(tmp_path / "out/embeddings") == fixed_words


@pytest.mark.parametrize("score", ["cosine", "recommend"])
def test_neighbors_limit_selects_most_frequent_words(fixed_model, tmp_path, score):
    export(fixed_model, "neighbors", tmp_path / "a.parquet", limit=20, topn=1, score=score)
    table, rows = Embeddings.load(fixed_model, limit=20), pq.read_table(tmp_path / "a.parquet")
    search = table.most_similar if score == "cosine" else lambda word: table.recommend([word])
    assert rows["word"].to_pylist() == table.words
    assert rows["neighbor"].to_pylist() == [search(word)[0][0] for word in table.words]


def test_diff_and_report_order_words_by_count(fixed_model):
    table = Embeddings.load(fixed_model)
    added = diff(Embeddings(["other"], np.ones((1, 8))), table).added
    counts = [table.counts[table.id(word)] for word in added]
    assert counts == sorted(table.counts[table.counts > 0], reverse=True)
    html = read_model(fixed_model, lambda model: render_sections(model, []))
    assert f"<td>{added[0]}</td>" in html and "min count 1" in html


def test_moved_list_does_not_repeat_retrain(corpus, fixed_model, fixed_words, tmp_path):
    for name in ("a", "b"):
        path = write_list(tmp_path / name, fixed_words)
        settings = {**TRAINING, "train.init_from": fixed_model, "vocab.fixed": path}
        summary = skipstream.run(corpus, tmp_path / "out", settings=settings)
    assert get_executed_stages(summary) == []
