import inspect
import subprocess
import sys
from dataclasses import replace

import pyarrow.parquet as pq
import pytest

import skipstream
from skipstream.errors import InputError
from skipstream.orchestration.registry import COMMANDS
from skipstream.settings import SHORTHANDS
from skipstream.trainer.stage import train_model
from tests.support.integration import generate_sentences, get_executed_stages, hash_output_files


def get_session_state(spark):
    context = spark.sparkContext
    return spark.conf.getAll, sorted(context.getConf().getAll()), spark.catalog.listTables()


def test_run_fingerprints_dataframe_content_and_leaves_session_unchanged(
    spark, finished_output, tmp_path
):
    lines = [line for seed in range(3) for line in generate_sentences(400, seed)]
    spark.createDataFrame([(line,) for line in lines], "body string").createTempView("documents")
    initial_state = get_session_state(spark)
    options = {"settings": {"input": {"column": "body"}}, "epochs": 1}

    assert (
        len(get_executed_stages(skipstream.run(spark.table("documents"), tmp_path, **options))) == 4
    )
    assert pq.read_table(tmp_path / "vocab") == pq.read_table(finished_output / "vocab")
    assert (
        get_executed_stages(
            skipstream.run(spark.sql("select * from documents"), tmp_path, **options)
        )
        == []
    )
    filtered_documents = spark.table("documents").where("body not like 'a%'")
    assert len(get_executed_stages(skipstream.run(filtered_documents, tmp_path, **options))) == 4

    expected_snapshot = hash_output_files(tmp_path)
    with pytest.raises(InputError, match="body"):
        skipstream.run(spark.table("documents"), tmp_path)
    with pytest.raises(InputError, match="empty"):
        skipstream.run(spark.table("documents").limit(0), tmp_path, **options)
    assert hash_output_files(tmp_path) == expected_snapshot
    assert get_session_state(spark) == initial_state
    assert spark.catalog.dropTempView("documents")


def test_summary_reports_row_counts_and_counters(corpus, output):
    stages = skipstream.run([corpus], str(output)).stages
    for result in stages.values():
        assert result.rows == len(pq.read_table(result.table))
    assert stages["vocab"].counters["size"] == stages["train"].rows == 300


@pytest.mark.parametrize("corpus", [[["some", "words"]], 5])
def test_run_rejects_unsupported_input_type(tmp_path, corpus):
    with pytest.raises(InputError, match="a path, a list of paths or a Spark DataFrame"):
        skipstream.run(corpus, tmp_path)


@pytest.mark.parametrize("corpus", [None, []])
def test_run_rejects_missing_input(tmp_path, corpus):
    with pytest.raises(InputError, match="the input is missing"):
        skipstream.run(corpus, tmp_path)


def test_misspelled_keyword_or_setting_suggests_correction(tmp_path):
    with pytest.raises(TypeError, match="Did you mean 'epochs'"):
        skipstream.train(tmp_path, epoch=3)
    with pytest.raises(InputError, match=r"train\.epochs"):
        skipstream.train(tmp_path, settings={"epoch": 3})


@pytest.mark.parametrize("command", COMMANDS)
def test_function_declares_documents_and_forwards_every_keyword(command, tmp_path, monkeypatch):
    calls, reports = [], []
    monkeypatch.setattr("skipstream.api.run_command", lambda *arguments: calls.append(arguments))
    function = getattr(skipstream, command)
    corpus = {"input": "corpus"} if COMMANDS[command].reads_corpus else {}
    (tmp_path / "config.yaml").write_text("vocab: {max_size: 9}")
    shorthands = {name: index for index, name in enumerate(SHORTHANDS)}
    keywords = {
        **corpus,
        "output": tmp_path,
        "config": tmp_path / "config.yaml",
        "settings": {"train.rate": 0.5},
        **shorthands,
        "spark": object(),
        "force": True,
        "verbose": True,
        "prepared": tmp_path / "base",
        "callback": reports.append,
    }
    assert list(inspect.signature(function).parameters) == list(keywords)
    assert all(
        f" {name}:" in function.__doc__ or f"`{name}`" in function.__doc__ for name in keywords
    )

    function(**keywords)
    ((name, received_corpus, output, overrides, *flags, callback),) = calls
    assert (name, received_corpus, output.uri) == (command, corpus.get("input"), str(tmp_path))
    expected = {SHORTHANDS[name]: value for name, value in shorthands.items()}
    assert overrides == {"vocab.max_size": 9, "train.rate": 0.5, **expected}
    assert flags == [True, keywords["spark"], True, output / "base"]
    callback("report")
    assert reports == ["report"]


def test_sweep_declares_the_keywords_of_run():
    run_parameters = inspect.signature(skipstream.run).parameters
    sweep_parameters = inspect.signature(skipstream.sweep).parameters
    assert {name: sweep_parameters[name] for name in run_parameters} == run_parameters
    assert str(run_parameters["dim"]) == "dim: 'int | None' = None"
    assert run_parameters["force"].default is False
    with pytest.raises(TypeError, match=r"sweep.*'windows'. Did you mean 'window'"):
        skipstream.sweep(grid={}, windows=2)


def test_summary_reports_metrics_of_built_stage_outside_manifest(output, monkeypatch):
    def train_with_metrics(*arguments):
        outputs = train_model(*arguments)
        return outputs | {"embeddings": replace(outputs["embeddings"], metrics={"speed": 2.5})}

    monkeypatch.setattr("skipstream.trainer.stage.train_model", train_with_metrics)
    assert skipstream.train(output, dim=8).to_dict()["stages"]["train"]["metrics"] == {"speed": 2.5}
    assert "speed" not in (output / "embeddings/_manifest.json").read_text()
    assert skipstream.train(output, dim=8).stages["train"].metrics == {}


def test_dir_lists_public_names_without_importing_them():
    script = (
        "import sys, skipstream;"
        "assert {'Embeddings', 'run', 'train', *skipstream.__all__} <= set(dir(skipstream));"
        "assert not {'numpy', 'pyarrow', 'pydantic'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
