"""`--prepared`: reading the tables of another output directory."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import skipstream
from skipstream.errors import DamagedError, InputError, RetryableError
from tests.support.integration import get_executed_stages, hash_output_files
from tests.support.publishing import hash_model_files, run_cli_in_process


def list_file_versions(directory):
    return {path: path.stat().st_mtime_ns for path in [directory, *directory.rglob("*")]}


def list_tables(output):
    return {path.name for path in output.iterdir()} - {"_skipstream"}


@pytest.mark.parametrize(
    ("settings", "expected_stages"),
    [
        ({"dim": 8}, ["train"]),
        ({"dim": 8, "window": 2}, ["pairs", "train"]),
        ({"dim": 8, "min_count": 48}, ["vocab", "pairs", "train"]),
    ],
)
def test_run_builds_only_changed_stages_and_equals_ordinary_run(
    output, corpus, spark, tmp_path, settings, expected_stages
):
    versions, trial = list_file_versions(output), tmp_path / "trial"
    summary = skipstream.run(output=trial, prepared=output, spark=spark, **settings)
    assert get_executed_stages(summary) == expected_stages
    assert summary.stages["tokenize"].table == str(output / "tokens")
    assert list_tables(trial) == {*expected_stages, "embeddings", "contexts"} - {"train"}
    assert list_file_versions(output) == versions
    for input in (None, corpus):
        rerun = skipstream.run(input, trial, prepared=output, spark=spark, **settings)
        assert get_executed_stages(rerun) == []
    skipstream.run(corpus, output, spark=spark, **settings)
    assert hash_model_files(trial) == hash_model_files(output)


def test_concurrent_runs_share_one_directory(finished_output, tmp_path):
    def train_model(name):
        skipstream.train(tmp_path / name, prepared=finished_output, settings={"train.threads": 1})
        return hash_model_files(tmp_path / name)

    with ThreadPoolExecutor(3) as executor:
        assert list(executor.map(train_model, "abc")) == [hash_model_files(finished_output)] * 3


def test_chained_directories_inherit_settings_and_phrases(finished_output, spark, tmp_path):
    first, second, third = (tmp_path / name for name in "abc")
    settings = {"phrases.passes": 1, "phrases.threshold": 0.1, "phrases.min_count": 1}
    skipstream.prepare(output=first, prepared=finished_output, settings=settings, spark=spark)
    skipstream.pairs(second, prepared=first, window=2, spark=spark)
    summary = skipstream.run(output=third, prepared=second, dim=8)
    assert get_executed_stages(summary) == ["train"]
    directories = [result.table.split("/")[-2] for result in summary.stages.values()]
    assert directories == [finished_output.name, "a", "a", "b", "c"]
    assert any("_" in word for word in skipstream.Embeddings.load(third).words)
    assert "embedding_phrases" in list_tables(third)


def test_outdated_own_table_is_removed_when_prepared_one_matches(finished_output, spark, tmp_path):
    skipstream.prepare(output=tmp_path, prepared=finished_output, window=2, spark=spark)
    skipstream.prepare(output=tmp_path, prepared=finished_output)
    assert hash_output_files(tmp_path) == {}


@pytest.mark.parametrize("change", ["rewrite", "delete"])
def test_table_changed_during_training_is_reported_and_nothing_is_kept(output, tmp_path, change):
    def change_pairs(report):
        if report.is_epoch_end and report.epoch == 1:
            for path in (output / "pairs").rglob("*.parquet"):
                shutil.copyfile(path, tmp_path / "copy")
                (tmp_path / "copy").replace(path) if change == "rewrite" else path.unlink()

    trial, settings = tmp_path / "trial", {"train.checkpoint_seconds": 0, "train.dim": 8}
    with pytest.raises(RetryableError, match="pairs changed during this run"):
        skipstream.run(output=trial, prepared=output, settings=settings, callback=change_pairs)
    assert {path.name for path in trial.rglob("*") if path.is_file()} <= {"lock", "prepared.json"}


def test_invalid_arguments_name_the_cause(output, tmp_path):
    trial = tmp_path / "trial"
    with pytest.raises(InputError, match="are both"):
        skipstream.run(output=output, prepared=output)
    with pytest.raises(InputError, match="has no finished tokens/, vocab/ or pairs/"):
        skipstream.run(output=trial, prepared=tmp_path / "missing")
    with pytest.raises(InputError, match=r"tokenize.mode=whitespace conflicts.*pass --input"):
        skipstream.run(output=trial, prepared=output, settings={"tokenize.mode": "whitespace"})
    assert not trial.exists()
    next((output / "pairs").rglob("*.parquet")).unlink()
    with pytest.raises(DamagedError, match="is missing"):
        skipstream.run(output=trial, prepared=output)


def test_single_stage_names_the_omitted_prepared_directory(finished_output, tmp_path):
    skipstream.run(output=tmp_path, prepared=finished_output, dim=4)
    with pytest.raises(InputError, match=f"{finished_output}; pass that directory to --prepared"):
        skipstream.train(tmp_path, dim=8)


def test_model_outlives_its_prepared_directory(output, tmp_path, capsys):
    trial = tmp_path / "trial"
    skipstream.run(output=trial, prepared=output, dim=4)
    first_hashes = hash_model_files(trial)
    moved = output.rename(tmp_path / "moved")
    assert get_executed_stages(skipstream.run(output=trial, prepared=moved, dim=4)) == []
    skipstream.train(trial, prepared=moved, dim=4, settings={"train.init_from": trial})
    assert hash_model_files(trial) != first_hashes
    shutil.rmtree(moved)
    for arguments in [
        ["rollback"],
        ["report"],
        ["export", "--format=word2vec", f"--to={tmp_path}/vectors.txt"],
    ]:
        run_cli_in_process([*arguments, str(trial)])
    assert hash_model_files(trial) == first_hashes
    exported = skipstream.Embeddings.load(tmp_path / "vectors.txt")
    assert list(exported.words) == list(skipstream.Embeddings.load(trial).words)


def test_command_line_requires_input_or_prepared(finished_output, tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        run_cli_in_process(["run", f"--output={tmp_path}"])
    assert "--input" in capsys.readouterr().err
    run_cli_in_process(["run", f"--output={tmp_path}", f"--prepared={finished_output}"])
    assert hash_model_files(tmp_path) == hash_model_files(finished_output)
