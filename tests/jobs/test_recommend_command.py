import json

from skipstream import Embeddings
from skipstream.jobs import query_commands
from skipstream.jobs.cli import main
from tests.support.models import generate_random_vectors, write_model


def test_streamed_batch_equals_single_queries(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(query_commands, "_QUERIES_PER_BATCH", 5)
    monkeypatch.setattr(query_commands, "_OBJECTS_PER_WRITE", 3)
    words = [f"Pipe, {index} m" for index in range(12)]
    model = write_model(tmp_path / "out", words, generate_random_vectors(len(words), 4))
    (tmp_path / "queries").write_text("".join(f'"{word}"\r\n' for word in words), "utf-8-sig")
    main(["recommend", str(model), "--queries", str(tmp_path / "queries"), "--json"])
    results, embeddings = json.loads(capsys.readouterr().out)["results"], Embeddings.load(model)
    assert [result["items"] for result in results] == [[word] for word in words]
    for word, result in zip(words, results, strict=True):
        items = [entry["item"] for entry in result["recommendations"]]
        assert items == list(dict(embeddings.recommend(word)))
