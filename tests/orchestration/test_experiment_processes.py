"""Sweeps, `--prepared` and sliding windows through the command line, with real processes."""

import json
import signal
from pathlib import Path
from subprocess import PIPE
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import skipstream
from skipstream.storage.path import StoragePath
from tests.support.experiments import write_topic_similarity_file
from tests.support.integration import generate_sentences, hash_output_files, start_cli
from tests.support.publishing import hash_model_files, run_cli_in_process


@pytest.fixture
def similarity_flag(tmp_path):
    return f"--similarity={write_topic_similarity_file(tmp_path / 'pairs.tsv')}"


@pytest.fixture
def run_json(spark, capsys):
    """Run a command line in this process, and return what it prints with --json."""

    def run_and_parse(*arguments):
        run_cli_in_process([*map(str, arguments), "--json"])
        return json.loads(capsys.readouterr().out)

    return run_and_parse


def record_writes(s3):
    """Return a list that receives the key of each write, and the source key of each copy."""
    keys = []

    def record_request(request):
        if request.method not in ("GET", "HEAD"):
            keys.append(request.path)
            keys.append(unquote(request.headers.get("x-amz-copy-source", "")))

    s3.intercept = record_request
    return keys


def hash_models_by_trial(result):
    return {
        Path(trial["output"]).name: hash_model_files(trial["output"]) for trial in result["trials"]
    }


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGTERM], ids=str)
def test_sweep_resumes_after_signal(corpus, similarity_flag, run_json, tmp_path, signal_number):
    arguments = ["sweep", "--input", corpus, similarity_flag, "--grid=dim=8,256"]
    arguments += ["--grid=window=2,5", "--epochs=40", "--set=pairs.draws=2", "--subsample=0"]
    arguments += ["--set=train.threads=1", "--set=train.checkpoint_seconds=0.2", "--output"]
    for log_text in ["pairs: started", "trial 1 scores", "train: CPU kernel"]:
        with start_cli(*arguments, tmp_path / "sweep") as process:
            next(line for line in process.stderr if log_text in line)
            process.send_signal(signal_number)
            log = process.communicate()[1]
        assert process.returncode == (75 if signal_number == signal.SIGTERM else -signal_number)
        assert "Traceback" not in log
    resumed = run_json(*arguments, tmp_path / "sweep")
    assert resumed["built_stages"] == {"tokenize": 0, "vocab": 0, "pairs": 0, "train": 3}
    expected = run_json(*arguments, tmp_path / "expected")
    assert hash_models_by_trial(resumed) == hash_models_by_trial(expected)
    assert resumed["best"]["parameters"] == expected["best"]["parameters"]


@pytest.mark.slow
def test_processes_share_a_prepared_directory(output, corpus, spark, tmp_path):
    def list_versions():
        return {path: path.stat().st_ctime_ns for path in [output, *output.rglob("*")]}

    versions = list_versions()
    keywords = [{"dim": 4}, {"dim": 8}, {"window": 2}]
    processes = [
        start_cli(
            *("run", "--prepared", output, "--output", tmp_path / str(index)),
            *(f"--{name}={value}" for name, value in options.items()),
            stdout=PIPE,
        )
        for index, options in enumerate(keywords)
    ]
    for process in processes:
        log = process.communicate()[1]
        assert process.returncode == 0, log
    assert list_versions() == versions
    for index, options in enumerate(keywords):
        skipstream.run(corpus, output, spark=spark, **options)
        assert hash_model_files(tmp_path / str(index)) == hash_model_files(output)


@pytest.mark.slow
def test_sweep_on_s3_writes_nothing_to_prepared_directory(
    s3, finished_output, similarity_flag, run_cli, run_json, tmp_path
):
    for name in hash_output_files(finished_output):
        content = (finished_output / name).read_bytes()
        s3.backend.put_object(s3.bucket.authority, f"base/{name}", content)
    written_keys = record_writes(s3)
    arguments = ["sweep", similarity_flag, "--dim=8", "--grid=window=2,5"]
    output = s3.bucket / "sweep"
    remote_arguments = [*arguments, f"--prepared={s3.bucket}/base", f"--output={output}"]
    result = json.loads(run_cli(*remote_arguments, "--json").stdout)
    assert result["built_stages"] == {"tokenize": 0, "vocab": 0, "pairs": 1, "train": 2}
    expected = run_json(*arguments, f"--prepared={finished_output}", f"--output={tmp_path}/sweep")
    assert hash_models_by_trial(result) == hash_models_by_trial(expected)
    leaderboard = pq.read_table(pa.BufferReader((output / "leaderboard.parquet").read_bytes()))
    assert leaderboard["score"].to_pylist() == [trial["score"] for trial in expected["trials"]]

    assert not any(run_json(*remote_arguments)["built_stages"].values())
    best_output = result["best"]["output"]
    final_arguments = [f"--config={output}/best.yaml", f"--output={s3.bucket}/final"]
    run_json("run", f"--prepared={best_output}", *final_arguments)
    assert hash_model_files(s3.bucket / "final") == hash_model_files(best_output)
    assert written_keys
    assert not [key for key in written_keys if "/base/" in key]


@pytest.mark.slow
@pytest.mark.parametrize("storage", ["local", "s3"])
def test_sliding_window_leaves_unchanged_shards_untouched(s3, run_cli, tmp_path, storage):
    root = s3.bucket if storage == "s3" else StoragePath.parse(tmp_path)
    for day in range(1, 5):
        text = "\n".join(generate_sentences(100, day))
        (root / f"crawl/2027-01-0{day}/part.txt").write_bytes(text.encode())

    def prepare_days(days, output):
        arguments = [f"--input={root}/crawl/2027-01-0[{days}]", f"--output={output}", "--epochs=1"]
        summary = json.loads(run_cli("prepare", *arguments, "--json").stdout)
        return summary["stages"]["tokenize"]["counters"]["reused_files"]

    def list_shard_versions():
        directory = root / "out/tokens"
        names = [name for name in directory.list_entries() if name.endswith(".parquet")]
        return {name: (directory / name).get_change_marker() for name in sorted(names)}

    assert prepare_days("1-3", root / "out") == 0
    (root / "crawl/2027-01-01/part.txt").delete()
    _, *kept_versions = list_shard_versions().items()
    written_keys = record_writes(s3)
    assert prepare_days("2-4", root / "out") == 2
    assert list(list_shard_versions().items())[:-1] == kept_versions
    assert not [key for key in written_keys for name, _ in kept_versions if name in key]
    assert prepare_days("2-4", root / "scratch") == 0
    assert hash_output_files(root / "out") == hash_output_files(root / "scratch")
