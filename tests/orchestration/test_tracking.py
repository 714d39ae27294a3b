"""Training reports: the callback, TensorBoard and MLflow."""

import json

import pytest

import skipstream
from skipstream.errors import InputError
from skipstream.evaluation import evaluate
from tests.support.publishing import (
    copy_released_output,
    hash_model_files,
    train_tiny_model,
    write_similarity_file,
)


@pytest.fixture
def released_output(tmp_path):
    return copy_released_output(tmp_path / "out")


@pytest.fixture
def gate_settings(tmp_path):
    return {"gate.similarity": write_similarity_file(tmp_path / "pairs (1).txt")}


@pytest.mark.parametrize("options", [{}, {"train.subwords": True}, {"train.backend": "xla"}])
def test_callback_reports_each_epoch_without_changing_published_bytes(
    released_output, gate_settings, tmp_path, options
):
    reports, settings = [], gate_settings | options
    train_tiny_model(released_output, settings, epochs=3, callback=reports.append)
    reference = copy_released_output(tmp_path / "reference")
    result = train_tiny_model(reference, settings, epochs=3)
    assert hash_model_files(released_output) == hash_model_files(reference)

    epoch_reports = [report for report in reports if report.is_epoch_end]
    assert [report.epoch for report in epoch_reports] == [1, 2, 3]
    assert epoch_reports == [report for report in reports if report.score is not None]
    assert (reports[-1].fraction_complete, reports[-1].pair_count) == (1, result.counters["pairs"])
    expected = evaluate(skipstream.Embeddings.load(reference), settings["gate.similarity"]).score
    assert (reports[-1].score, reports[-1].scores) == (expected, {"pairs (1).txt": expected})
    assert {report.loss for report in reports} <= {y for _, y in result.counters["loss_curve"]}
    rates = [report.learning_rate for report in reports]
    assert rates == sorted(set(rates), reverse=True)
    assert all(report.pairs_per_second > 0 for report in reports)


def test_callback_exception_stops_training_and_resumed_run_continues_reports(released_output):
    def stop_in_second_epoch(report):
        if report.epoch == 2 and report.is_epoch_end:
            raise ZeroDivisionError

    published, reports = hash_model_files(released_output), []
    settings = {"train.checkpoint_seconds": 0}
    with pytest.raises(ZeroDivisionError):
        train_tiny_model(released_output, settings, epochs=3, callback=stop_in_second_epoch)
    assert hash_model_files(released_output) == published
    train_tiny_model(released_output, settings, epochs=3, callback=reports.append)
    assert [report.epoch for report in reports if report.is_epoch_end] == [2, 3]


def train_with_interruption(output, settings):
    """Fail after some reports and before any checkpoint. Return the reports of the next attempt."""

    def stop_after_first_epoch(report):
        if report.is_epoch_end:
            raise ZeroDivisionError

    reports = []
    with pytest.raises(ZeroDivisionError):
        train_tiny_model(output, settings, callback=stop_after_first_epoch)
    train_tiny_model(output, settings, callback=reports.append)
    return reports


def test_tensorboard_reads_each_step_once_after_resume(released_output, gate_settings, tmp_path):
    from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
    from tensorboard.util.tensor_util import make_ndarray

    settings = gate_settings | {"tracking.tensorboard": tmp_path / "logs"}
    reports = train_with_interruption(released_output, settings)
    (run_directory,) = (tmp_path / "logs").iterdir()
    accumulator = EventAccumulator(str(run_directory)).Reload()
    assert len(accumulator.Tags()["tensors"]) == 5
    for name in reports[-1].to_metrics():
        events, expected = accumulator.Tensors(name), get_metric_history(reports, name)
        assert [event.step for event in events] == list(expected)
        values = [make_ndarray(event.tensor_proto).item() for event in events]
        assert values == pytest.approx(list(expected.values()))


def test_mlflow_reads_one_run_after_resume(released_output, gate_settings, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.chdir(tmp_path)
    from mlflow import MlflowClient

    uri = f"sqlite:///{tmp_path}/mlflow.db"
    settings = gate_settings | {"tracking.mlflow": uri}
    reports = train_with_interruption(released_output, settings)
    client = MlflowClient(uri)
    experiment_id = client.get_experiment_by_name("skipstream").experiment_id
    (run,) = client.search_runs([experiment_id])
    assert (run.info.status, run.data.params["train.dim"]) == ("FINISHED", "8")
    for name in reports[-1].to_metrics():
        history = client.get_metric_history(run.info.run_id, name.replace("(1)", "_1_"))
        assert {item.step: item.value for item in history} == get_metric_history(reports, name)
    manifest = json.loads((released_output / "embeddings/_manifest.json").read_text())
    assert "tracking.mlflow" not in manifest["settings"]

    train_tiny_model(released_output, settings, force=True)
    assert len(client.search_runs([experiment_id])) == 2
    client.delete_experiment(experiment_id)
    for invalid_settings in (settings, {"tracking.mlflow": "unknown://store"}):
        with pytest.raises(InputError, match="could not start an MLflow run"):
            train_tiny_model(released_output, invalid_settings, force=True)


def get_metric_history(reports, name):
    metrics_by_step = {report.pair_count: report.to_metrics() for report in reports}
    return {step: metrics[name] for step, metrics in metrics_by_step.items() if name in metrics}


def test_tensorboard_directory_must_not_be_a_file(released_output, gate_settings):
    with pytest.raises(InputError, match="not a local directory"):
        train_tiny_model(
            released_output, {"tracking.tensorboard": gate_settings["gate.similarity"]}
        )
