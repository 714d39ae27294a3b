"""The training callbacks that write to TensorBoard and MLflow."""

import logging
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from skipstream.errors import InputError, RetryableError, require_extra
from skipstream.orchestration.tracking.report import TrainingCallback, TrainingReport
from skipstream.settings import TrackingSettings
from skipstream.storage.path import StoragePath

if TYPE_CHECKING:
    from mlflow import MlflowClient

log = logging.getLogger(__name__)

_TRAINING_ID_TAG = "skipstream_training_id"
_PERMANENT_MLFLOW_ERROR_CODES = ("INVALID_PARAMETER_VALUE", "PERMISSION_DENIED", "UNAUTHENTICATED")


def check_trackers(settings: TrackingSettings) -> None:
    """Raise InputError if a tracker that `settings` enables cannot be used."""
    if settings.tensorboard:
        require_extra("tensorboard", "tensorboard")
        directory = StoragePath.parse(settings.tensorboard)
        if not directory.is_local or directory.is_file():
            raise InputError(
                f"tracking.tensorboard={directory} is not a local directory; set it to one"
            )
    if settings.mlflow:
        require_extra("mlflow", "mlflow")


@contextmanager
def open_tensorboard_tracker(root: str, run_name: str) -> Iterator[TrainingCallback]:
    """Yield a callback that writes scalars to the directory `root`/`run_name`."""
    from tensorboard.compat.proto.event_pb2 import Event, SessionLog  # type: ignore[import-untyped]
    from tensorboard.summary.writer import event_file_writer  # type: ignore[import-untyped]

    writer = event_file_writer.EventFileWriter((StoragePath.parse(root) / run_name).fs_path)
    is_first_report = True

    def write_report(report: TrainingReport) -> None:
        nonlocal is_first_report
        create_event = partial(Event, wall_time=time.time(), step=report.pair_count)
        if is_first_report:
            # Readers then discard what an interrupted attempt wrote from this step on.
            writer.add_event(create_event(session_log={"status": SessionLog.START}))
            is_first_report = False
        values = [{"tag": name, "simple_value": v} for name, v in report.to_metrics().items()]
        writer.add_event(create_event(summary={"value": values}))
        writer.flush()

    try:
        yield write_report
    finally:
        writer.close()


@contextmanager
def open_mlflow_tracker(
    settings: TrackingSettings, run_name: str, training_id: str, parameters: Mapping[str, Any]
) -> Iterator[TrainingCallback]:
    """Yield a callback that logs to an MLflow run. Later failures of MLflow are warnings."""
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    from mlflow import MlflowClient
    from mlflow.entities import Metric

    try:
        client = MlflowClient(settings.mlflow)
        experiment_id = _get_or_create_experiment(client, settings.mlflow_experiment)
        run_id = _start_mlflow_run(client, experiment_id, run_name, training_id, parameters)
    except Exception as error:  # MLflow passes on the exceptions of its database drivers.
        is_permanent = getattr(error, "error_code", None) in _PERMANENT_MLFLOW_ERROR_CODES
        raise (InputError if is_permanent else RetryableError)(
            f"could not start an MLflow run: {_describe_error(error)}; "
            "check tracking.mlflow and tracking.mlflow_experiment"
        ) from error
    is_available = True

    def write_report(report: TrainingReport) -> None:
        nonlocal is_available
        timestamp = int(time.time() * 1000)
        # MLflow restricts the characters of a name, and the gate's metrics contain file names.
        metrics = [
            Metric(re.sub(r"[^\w./ -]", "_", name), value, timestamp, report.pair_count)
            for name, value in report.to_metrics().items()
        ]
        try:
            if is_available:
                client.log_batch(run_id, metrics=metrics)
        except Exception as error:
            # The client has already retried, and each further attempt would stall training.
            is_available = False
            log.warning("train: no more metrics are sent to MLflow: %s", _describe_error(error))

    status = "FAILED"
    try:
        yield write_report
        status = "FINISHED"
    finally:
        try:
            client.set_terminated(run_id, status)
        except Exception as error:
            log.warning("train: could not end the MLflow run: %s", _describe_error(error))


def _get_or_create_experiment(client: MlflowClient, name: str) -> str:
    from mlflow.exceptions import MlflowException

    if experiment := client.get_experiment_by_name(name):
        return experiment.experiment_id
    try:
        return client.create_experiment(name)
    except MlflowException:
        if experiment := client.get_experiment_by_name(name):  # A concurrent run created it.
            return experiment.experiment_id
        raise


def _start_mlflow_run(
    client: MlflowClient,
    experiment_id: str,
    run_name: str,
    training_id: str,
    parameters: Mapping[str, Any],
) -> str:
    """Return the id of the interrupted run of `training_id`, or else of a new run."""
    from mlflow.entities import Param

    query = f"tags.{_TRAINING_ID_TAG} = '{training_id}' and attributes.status != 'FINISHED'"
    if runs := client.search_runs([experiment_id], query, max_results=1):
        run = runs[0]
        client.update_run(run.info.run_id, status="RUNNING")
    else:
        tags = {_TRAINING_ID_TAG: training_id}
        run = client.create_run(experiment_id, run_name=run_name, tags=tags)
    # MLflow rejects a new value for a parameter, and not every setting alters `training_id`.
    new_keys = [key for key in parameters if key not in run.data.params]
    client.log_batch(run.info.run_id, params=[Param(key, str(parameters[key])) for key in new_keys])
    return run.info.run_id


def _describe_error(error: Exception) -> str:
    """Return the first line of `error`, without the credentials of any URI."""
    return re.sub(r"://\S*@", "://", str(error).partition("\n")[0])[:300]
