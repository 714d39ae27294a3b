"""Sweeps, and the commands of the experiments guide."""

import itertools
import json
import random
import shlex
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import skipstream
from skipstream.errors import DivergedError, GateError, InputError, RetryableError
from skipstream.evaluation import evaluate
from skipstream.jobs.sweep_command import parse_grid
from skipstream.orchestration.sweep.results import TrialResult, rank_trials
from tests.support.experiments import write_topic_similarity_file
from tests.support.faults import SimulatedKill
from tests.support.publishing import hash_model_files, run_cli_in_process
from tests.test_docs import read_code_blocks

FAST_SETTINGS = {"train.threads": 1, "train.tiles_per_step": 16}


@pytest.fixture
def similarity_file(tmp_path):
    return write_topic_similarity_file(tmp_path / "pairs.tsv")


@pytest.fixture
def run_sweep(finished_output, similarity_file, tmp_path):
    def run_with_defaults(grid, **options):
        defaults = {"output": tmp_path / "sweep", "similarity": similarity_file, "dim": 8}
        defaults |= {"prepared": finished_output, "settings": FAST_SETTINGS}
        return skipstream.sweep(grid=grid, **defaults | options)

    return run_with_defaults


def test_twelve_trials_share_stages_and_resume_after_kill(run_sweep, corpus, spark, tmp_path):
    grid = {"dim": [4, 8, 16], "negatives": [2, 5], "window": [2, 3]}
    options = {"input": corpus, "prepared": None, "spark": spark, "epochs": 2}
    started_outputs = set()

    def kill_fifth_trial(report):
        started_outputs.add(report.output)
        if len(started_outputs) == 5:
            raise SimulatedKill

    with pytest.raises(SimulatedKill):
        run_sweep(grid, callback=kill_fifth_trial, **options)
    stages = [path.name.partition("-")[0] for path in (tmp_path / "sweep/prepared").iterdir()]
    assert sorted(stages) == ["pairs", "pairs", "tokenize", "vocab"]
    result = run_sweep(grid, **options)
    assert result.built_stages == {"tokenize": 0, "vocab": 0, "pairs": 0, "train": 8}

    expected_scores = [
        evaluate(skipstream.Embeddings.load(trial.output), tmp_path / "pairs.tsv").score
        for trial in result.trials
    ]
    rows = pq.read_table(tmp_path / "sweep/leaderboard.parquet").to_pylist()
    assert [row["score"] for row in rows] == sorted(expected_scores, reverse=True)
    assert rows[0]["train.dim"] == result.best.parameters["train.dim"]
    skipstream.run(corpus, tmp_path / "final", config=tmp_path / "sweep/best.yaml", spark=spark)
    assert hash_model_files(tmp_path / "final") == hash_model_files(result.best.output)


def test_failed_trials_are_listed_last_and_page_escapes_text(
    run_sweep, spark, tmp_path, monkeypatch
):
    from skipstream.trainer.stage import train_model

    def diverge_at_high_rate(settings, *arguments):
        if settings.train.rate == 9:
            raise DivergedError("<script>loss is NaN")
        return train_model(settings, *arguments)

    monkeypatch.setattr("skipstream.trainer.stage.train_model", diverge_at_high_rate)
    output = tmp_path / "<script>"
    grid = {"train.rate": [9, None], "min_count": [5, 10**9]}
    result = run_sweep(grid, output=output, spark=spark)
    assert [trial.status for trial in result.trials] == ["ok", "diverged", "failed", "failed"]
    page = (output / "leaderboard.html").read_text()
    assert "<script>" not in page
    assert "&lt;script&gt;loss is NaN" in page
    assert 'class="bars"' in page
    with pytest.raises(DivergedError, match="no trial succeeded"):
        run_sweep({"train.rate": [9]}, output=output)
    assert not (output / "best.yaml").exists()
    with pytest.raises(GateError, match="below the minimum"):
        run_sweep({"train.rate": [None]}, output=output, min_score=1)


def test_trial_with_low_coverage_cannot_win():
    results = [
        TrialResult(name, {}, "ok", score=score, coverage=coverage)
        for name, score, coverage in [("a", -0.1, 0.9), ("b", 1, 0.1), ("c", 0.5, 0.6)]
    ]
    ranking = [(result.output, result.status) for result in rank_trials(results)]
    assert ranking == [("c", "ok"), ("a", "ok"), ("b", "low_coverage")]


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        ({"dimm": [1]}, {}, "unknown setting dimm"),
        ({"dim": [8, 0]}, {}, "train.dim=0"),
        ({"dim": "8"}, {}, "not a list"),
        ({"dim": []}, {}, "has no values"),
        ({"dim": [8], "train.dim": [4]}, {}, "occurs twice"),
        ({"train.threads": [1, 2]}, {}, "does not affect the model"),
        ({"dim": range(1, 100), "seed": range(100)}, {}, "above the limit"),
        ({"dim": itertools.count(1)}, {}, "above the limit"),
        (["dim"], {}, "pass a mapping"),
        ({"phrases.threshold": [1, 2]}, {}, "no effect with phrases.passes=0"),
        ({"tokenize.mode": ["words", "whitespace"]}, {}, "pass --input to tokenize"),
        ({"dim": [8]}, {"prepared": None}, "the input is missing"),
        ({"dim": [8]}, {"evaluation_options": {"topk": 5}}, "unknown key topk"),
        ({"dim": [8]}, {"evaluation_options": {"top_k": 5}}, "require --next-item"),
        ({"dim": [8]}, {"callback": []}, "not callable"),
        ({"dim": [8]}, {"similarity": ()}, "no evaluation file"),
        ({"dim": [8]}, {"similarity": "missing.tsv"}, "missing.tsv"),
        ({"dim": [8]}, {"next_item": True}, "requires held-out events"),
    ],
)
def test_invalid_arguments_are_refused_before_writing(run_sweep, tmp_path, grid, options, message):
    with pytest.raises(InputError, match=message):
        run_sweep(grid, **options)
    assert not (tmp_path / "sweep").exists()


def test_sweep_fails_if_no_word_of_the_evaluation_file_is_known(run_sweep, tmp_path):
    (tmp_path / "other.tsv").write_text("oak\telm\t1\noak\tcod\t0\nelm\tcod\t0\n")
    with pytest.raises(GateError, match="coverage is 0"):
        run_sweep({"dim": [4]}, similarity=tmp_path / "other.tsv")
    assert not (tmp_path / "sweep/best.yaml").exists()


def test_other_settings_with_the_same_pairs_use_the_prepared_pairs(run_sweep):
    result = run_sweep({"epochs": [5, 6]}, settings=FAST_SETTINGS | {"pairs.draws": 5})
    assert [trial.status for trial in result.trials] == ["ok", "ok"]
    assert result.built_stages == {"tokenize": 0, "vocab": 0, "pairs": 0, "train": 2}


@pytest.mark.parametrize("table_name", ["", "tokens", "pairs"])
def test_deleting_prepared_table_between_trials_stops_sweep(
    run_sweep, output, monkeypatch, table_name
):
    def delete_table(*_):
        shutil.rmtree(output / table_name)

    monkeypatch.setattr("skipstream.orchestration.sweep.scoring.save_evaluation", delete_table)
    with pytest.raises(RetryableError, match="changed during this run"):
        run_sweep({"dim": [4, 8]}, prepared=output)


@pytest.mark.parametrize("error", [InputError("stop"), ConnectionError("stop")], ids=repr)
def test_callback_exception_stops_sweep_and_is_not_translated(run_sweep, error):
    outputs = []

    def raise_error(report):
        outputs.append(report.output)
        raise error

    with pytest.raises(type(error)) as raised:
        run_sweep({"dim": [4, 8]}, callback=raise_error)
    assert raised.value is error
    assert len(outputs) == 1


def test_copy_of_a_stop_word_list_uses_the_prepared_vocabulary(run_sweep, output, spark, tmp_path):
    for name in ("list.txt", "copy.txt"):
        (tmp_path / name).write_text("cword1\n")
    skipstream.vocab(output, settings={"vocab.stop_words": tmp_path / "list.txt"}, spark=spark)
    grid = {"vocab.stop_words": [tmp_path / "copy.txt"]}
    result = run_sweep(grid, prepared=output, epochs=1, spark=spark)
    assert result.built_stages == {"tokenize": 0, "vocab": 0, "pairs": 1, "train": 1}


def test_grid_flag_accepts_quoted_commas_and_repeated_keys():
    entries = ['input.filter="language in (en, de)", null', "min-count=1", "min_count=2"]
    expected = {"input.filter": ["language in (en, de)", None], "min_count": ["1", "2"]}
    assert parse_grid(entries) == expected
    for entry in ("dim", "dim=", "=1", "dim=1,,2"):
        with pytest.raises(InputError, match="is missing; write KEY=A,B"):
            parse_grid([entry])


def test_terminal_shows_the_score_of_each_file(finished_output, similarity_file, tmp_path, capsys):
    other_file = tmp_path / "other.tsv"
    other_file.write_text("".join(similarity_file.read_text().splitlines(keepends=True)[:10]))
    arguments = [f"--prepared={finished_output}", f"--output={tmp_path}/sweep", "--grid=dim=4"]
    run_cli_in_process(
        ["sweep", *arguments, f"--similarity={similarity_file}", f"--similarity={other_file}"]
    )
    header, row = map(str.split, capsys.readouterr().out.splitlines()[:2])
    embeddings = skipstream.Embeddings.load(tmp_path / "sweep/trials" / row[0])
    for file in (similarity_file, other_file):
        assert row[header.index(file.name)] == f"{evaluate(embeddings, file).score:.4f}"


def test_catalog_table_is_the_input_of_sweep_and_replaces_prepared_tokens(
    run_sweep, finished_output, corpus, spark, tmp_path
):
    spark.read.text(str(corpus / "part-0.txt")).toDF("text").createOrReplaceTempView("part")
    settings = FAST_SETTINGS | {"input.table": "part"}
    for prepared, name in [(None, "sweep"), (finished_output, "other")]:
        options = {"prepared": prepared, "output": tmp_path / name, "spark": spark}
        result = run_sweep({"dim": [4]}, settings=settings, epochs=1, **options)
        assert result.built_stages == {"tokenize": 1, "vocab": 1, "pairs": 1, "train": 1}
    spark.catalog.dropTempView("part")
    # input.table is not inherited by a command that has another input.
    summary = skipstream.tokenize(corpus, tmp_path / "out", prepared=result.best.output)
    assert summary.stages["tokenize"].counters["input_files"] == 3


def test_user_file_is_not_overwritten(run_sweep, tmp_path):
    (tmp_path / "best.yaml").write_text("dim: 1")
    with pytest.raises(InputError, match="not a file that skipstream wrote"):
        run_sweep({"dim": [8]}, output=tmp_path)


def test_next_item_sweep_and_gate_use_prepared_holdout(spark, tmp_path, capsys):
    rng = random.Random(0)
    rows = [f"u{n // 20},i{n // 20 % 4}x{rng.randrange(15)},{n}\n" for n in range(2000)]
    (tmp_path / "log.csv").write_text("user,item,timestamp\n" + "".join(rows))
    settings = {"input.format": "events", "events.holdout": 2}
    skipstream.prepare(tmp_path / "log.csv", tmp_path / "base", settings=settings, epochs=2)
    arguments = [f"--prepared={tmp_path}/base", f"--output={tmp_path}/sweep", "--grid=dim=4,8"]
    arguments += ["--next-item", "-k", "5", "--set=gate.next_item=true", "--json"]
    run_cli_in_process(["sweep", *arguments])
    result = json.loads(capsys.readouterr().out)
    assert result["built_stages"] == {"tokenize": 0, "vocab": 0, "pairs": 0, "train": 2}
    embeddings = skipstream.Embeddings.load(result["best"]["output"])
    expected = evaluate(embeddings, holdout=tmp_path / "base/holdout", top_k=5).score
    assert result["best"]["score"] == expected > 0

    # The trial still finds its holdout/ after the sweep has moved together with base/.
    (tmp_path / "moved").mkdir()
    for name in ("base", "sweep"):
        shutil.move(tmp_path / name, tmp_path / "moved" / name)
    trial = tmp_path / "moved/sweep/trials" / Path(result["best"]["output"]).name
    run_cli_in_process(["evaluate", str(trial), "--next-item", "-k", "5", "--json"])
    assert json.loads(capsys.readouterr().out)["score"] == expected
    shutil.rmtree(tmp_path / "moved/base")
    with pytest.raises(SystemExit, match="2"):
        run_cli_in_process(["evaluate", str(trial), "--next-item"])
    assert "was moved, deleted or rebuilt" in capsys.readouterr().err


@pytest.mark.usefixtures("spark", "similarity_file")
def test_guide_examples_run(corpus, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    shutil.copytree(corpus, "corpus")
    for line in "".join(read_code_blocks("experiments", "sh")).splitlines():
        run_cli_in_process(shlex.split(line)[1:])
    best_output = capsys.readouterr().out.partition("best model: ")[2].splitlines()[0]
    assert hash_model_files("final", False) == hash_model_files(best_output, False)
    scope = {}
    exec("".join(read_code_blocks("experiments", "python")), scope)
    assert scope["result"].built_stages["train"] == 0
    assert list(scope["scores"]) == [1, 2]
    assert list(Path("logs").glob("tracked-*/events.*"))
