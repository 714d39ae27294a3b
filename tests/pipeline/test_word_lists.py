"""Word lists as other tools write them, and their matching to tokens."""

import gzip
import re

import numpy as np
import pytest
from gensim.corpora import Dictionary

from skipstream.errors import InputError
from skipstream.pipeline.word_lists import read_word_list
from skipstream.pipeline.word_selection import WordSelection
from skipstream.settings import build_settings
from skipstream.storage.path import StoragePath
from tests.support.corpus_files import tokenize_content
from tests.support.models import build_keyed_vectors, generate_random_vectors, write_model

WORDS = ["the", "Café", "#", "12", "1,000"]


def read_list(path, content=None, keeps_ids=True):
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_word_list("vocab.fixed", StoragePath.parse(path), keeps_ids)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "the\nCafé\n#\n12\n1,000"),
        ("a.txt", "\ufeff# a comment\r\n the \r\n\r\nCafé\t\r\n#\r\n12\r\n1,000\r\n\r\n"),
        ("a.txt", "the\rCafé\r#\r12\r1,000\r".encode("utf-16")),
        ("a.txt.gz", gzip.compress("\n".join(WORDS).encode())),
        ("counts.txt", "the 5\nCafé 4\n# 3\n12 2\n1,000 1\n"),
        ("unsorted.txt", "word count\nthe 5\nCafé  40\n# 5\n12 200\n1,000 1\n"),
        ("ids.txt", "1,000 4\n12 3\n# 2\nCafé 1\nthe 0\n"),
        ("a.tsv", "word\tcount\nthe\t1\nCafé\t2\n#\t3\n12\t4\n1,000\t5\n"),
        ("a.tsv", '"word"\t"n"\n"the"\t"9"\n"Café"\t"9"\n"#"\t"9"\n"12"\t"9"\n"1,000"\t"9"\n'),
        ("a.tsv", "word;count\nthe;9\nCafé;9\n#;9\n12;9\n1,000;9\n"),
        ("a.tsv", "# Exported\nthe\t9\nCafé\t9\n#\t9\n12\t9\n1,000\t9\n"),
        ("a.csv", '# Exported; today\nWord\nthe\nCafé\n#\n12\n"1,000"\n'),
        ("a.csv", 'the\nCafé\n#\n12\n"1,000"\n'),
        ("a.csv", "sep=;\nID;Word;count\n1;Café;9\n0;the;9\n2;#;9\n;;\n3;12;9\n4;1,000;9\n"),
        ("a.json", '["the", "Café", "#", 12, "1,000"]'),
        ("a.json", '{"Café": 1, "the": 0, "#": 2, "1,000": 4, "12": 3}'),
    ],
)
def test_read_word_list_returns_words_in_id_order(tmp_path, name, content):
    assert read_list(tmp_path / name, content) == WORDS


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("write_header", [False, True])
def test_read_word_list_reads_gensim_vectors_and_vocabulary(tmp_path, binary, write_header):
    vectors = build_keyed_vectors(WORDS, generate_random_vectors(len(WORDS), 8))
    for index, word in enumerate(WORDS):
        vectors.set_vecattr(word, "count", 100 - index)
    paths = tmp_path / "vectors", tmp_path / "vocab"
    vectors.save_word2vec_format(*map(str, paths), binary, write_header=write_header or binary)
    assert list(map(read_list, paths)) == [WORDS, WORDS]


def test_read_word_list_reads_gensim_dictionary(tmp_path):
    dictionary = Dictionary([["the"], ["zebra"], ["ant", "the"]])
    dictionary.save_as_text(str(tmp_path / "dictionary.txt"))
    assert read_list(tmp_path / "dictionary.txt") == [dictionary[index] for index in range(3)]


def test_read_word_list_reads_output_directory(tmp_path):
    write_model(tmp_path, WORDS, np.ones((len(WORDS), 2), np.float32))
    assert read_list(tmp_path) == read_list(tmp_path / "embeddings") == WORDS


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("Alien\nAlien 3\nApollo 13\nHeat\n", ["Alien", "Alien 3", "Apollo 13", "Heat"]),
        ("1042 77\n7 50\n", ["1042", "7"]),
        ("a\n\u2028\n\u3000\nb\n", ["a", "\u2028", "\u3000", "b"]),
    ],
)
def test_read_word_list_keeps_unusual_entries(tmp_path, content, expected):
    assert read_list(tmp_path / "a.txt", content) == expected


def test_read_word_list_reads_remote_file(s3_directory):
    path = StoragePath.parse(s3_directory) / "words.txt"
    path.write_bytes(b"b\na\n")
    assert read_word_list("vocab.fixed", path, True) == ["b", "a"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", None, "no such file"),
        ("a.txt", "\n\n", "the list has no words"),
        ("a.txt", "a\n\nb\na\n", "line 4 repeats 'a' from line 1"),
        ("a.txt", "a 1\nb 2\nc 3\n", "no word has the id 0"),
        ("a.txt", "a\t9\nb\t8\nc\n", "line 3 is not a word followed by"),
        ("a.txt", b"a\ncaf\xe9\n", "line 2 is not UTF-8"),
        ("a.tsv", "id\tword\tcount\n0\t\t9\n", "line 2 lacks a field of the header"),
        ("a.xlsx", b"PK\x03\x04", "a zip archive; pass a UTF-8 text file"),
        ("a.json", '{"model": {}}', "write the JSON as"),
        ("a.txt.gz", gzip.compress(b"a\nb\n")[:-9], "pass a UTF-8 text file"),
    ],
)
def test_read_word_list_names_file_and_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=f"vocab.fixed: .*{name}: .*{re.escape(message)}"):
        read_list(tmp_path / name, content)


def normalize_selection(directory, selection, text="text\n", **overrides):
    counters = tokenize_content(directory, "corpus", text).manifest.counters
    return selection.normalize(build_settings(overrides), counters)


def test_normalize_spells_entries_as_tokens(tmp_path):
    entries = ["[PAD]", "The", "the", "Cafe\u0301", "CAFÉ", "It’s", "New York"]
    selection = WordSelection(["The", "etc.", "It’s"], entries)
    normalized = normalize_selection(tmp_path, selection, **{"phrases.passes": 1})
    assert normalized.fixed_words == ["[PAD]", "The", "the", "café", "CAFÉ", "it's", "new_york"]
    assert {"the", "etc", "it's"} <= set(normalized.stop_words)
    assert normalize_selection(tmp_path, selection, '["a", "b"]\n') == selection


def test_normalize_rejects_stop_words_on_one_line(tmp_path):
    with pytest.raises(InputError, match="write one word per line"):
        normalize_selection(tmp_path, WordSelection(["a, an, the"]))
