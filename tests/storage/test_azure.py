"""Azure paths and credentials, and end-to-end runs against Azurite on loopback."""

import base64

import pytest
from deltalake import DeltaTable

import skipstream
from skipstream.errors import InputError
from skipstream.storage.azure import read_account_options
from tests.support.integration import get_executed_stages, hash_output_files
from tests.support.models import generate_random_vectors, write_model
from tests.support.object_stores import AZURE_ACCOUNT_KEY


def test_key_applies_only_to_the_named_account(monkeypatch):
    monkeypatch.delenv("AZURE_STORAGE_ENDPOINT", raising=False)
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_NAME", "first")
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_KEY", "key")
    assert read_account_options("first") == {"account_key": "key"}
    assert read_account_options("second") == {}


def test_wrong_key_is_an_input_error(azure_directory, corpus, monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_KEY", base64.b64encode(b"wrong").decode())
    with pytest.raises(InputError, match=r"Authoriz|Authentic"):
        skipstream.run(corpus, azure_directory)


def test_model_is_loaded_and_exported(azure_directory, run_cli):
    words = list("abcdef")
    model = write_model(azure_directory / "model", words, generate_random_vectors(len(words), 4))
    assert skipstream.Embeddings.load(model.uri)["a"].shape == (4,)
    run_cli("export", model, "--format=word2vec-binary", "--to", azure_directory / "vectors.bin")
    assert (azure_directory / "vectors.bin").read_bytes().startswith(b"6 4\n")
    run_cli("export", model, "--format", "delta", "--to", azure_directory / "delta")
    table = DeltaTable((azure_directory / "delta").uri).to_pyarrow_table(engine="datafusion")
    assert table["word"].to_pylist() == words


@pytest.mark.slow
def test_run_on_azure_equals_local_run(azure_directory, corpus, finished_output, run_cli):
    for path in corpus.iterdir():
        (azure_directory / "corpus" / path.name).write_bytes(path.read_bytes())
    corpus_uri = f"{azure_directory}/corpus".replace("abfss", "wasbs").replace(".dfs.", ".blob.")
    output, checkpoints = azure_directory / "out", azure_directory / "checkpoints"
    arguments = ["run", "--input", corpus_uri, "--output", output, "--json"]
    result = run_cli(
        *arguments, "--set=train.checkpoint_seconds=0", f"--set=train.checkpoint_dir={checkpoints}"
    )
    assert hash_output_files(output, manifests=False) == hash_output_files(
        finished_output, manifests=False
    )
    assert get_executed_stages(run_cli(*arguments)) == []
    assert not checkpoints.list_file_sizes()
    assert AZURE_ACCOUNT_KEY not in result.stdout + result.stderr
