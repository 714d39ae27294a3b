"""The training loop: submits batches, records the loss, saves checkpoints and handles SIGTERM."""

import signal
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from skipstream.errors import RetryableError
from skipstream.trainer.backend import Backend
from skipstream.trainer.checkpoint import Progress
from skipstream.trainer.checkpoint_writer import CheckpointWriter
from skipstream.trainer.loss_estimator import LossRecorder
from skipstream.trainer.process_group import ProcessGroup
from skipstream.trainer.progress import ProgressCallback
from skipstream.trainer.schedule import ScheduledBatch


def run_training_loop(
    scheduled_batches: Iterable[ScheduledBatch],
    backend: Backend,
    progress: Progress,
    *,
    loss_recorder: LossRecorder,
    process_group: ProcessGroup,
    checkpoint_writer: CheckpointWriter,
    checkpoint_interval_seconds: float,
    report_progress: ProgressCallback,
) -> None:
    """Train on `scheduled_batches`, updating `progress` in place.

    On return, the last steps may still be running and a checkpoint may still be uploading.

    Raises:
        RetryableError: A process of `process_group` received SIGTERM. A checkpoint was saved.
        DivergedError: The loss or a checkpointed value is not finite.
    """
    last_checkpoint_time = time.monotonic()
    with _catch_sigterm() as sigterm_received:
        for batch, next_position, fraction_complete, is_last_in_buffer in scheduled_batches:
            loss_recorder.observe_batch(backend, batch, progress.done)
            backend.train_batch(batch)
            progress.position, progress.done = next_position, fraction_complete
            progress.steps += len(batch.tiles)
            if fraction_complete >= 1:
                loss_recorder.collect_estimates()
            learning_rate = float(batch.learning_rates[-1])
            report_progress(fraction_complete, loss_recorder.latest_loss, learning_rate)

            # An all-reduce blocks each host until its devices are idle, so multiple processes
            # run one only at the end of a shuffle buffer.
            if process_group.size == 1 or (is_last_in_buffer and fraction_complete < 1):
                checkpoint_writer.poll_upload()
                should_stop = process_group.all_reduce_any(sigterm_received.is_set())
                is_due = time.monotonic() - last_checkpoint_time >= checkpoint_interval_seconds
                # SIGTERM also stops the last batch, or a sweep would go on to its next trial.
                if should_stop or process_group.all_reduce_any(is_due and fraction_complete < 1):
                    loss_recorder.collect_estimates()
                    checkpoint_writer.start_checkpoint(backend, progress)
                    last_checkpoint_time = time.monotonic()
                if should_stop:
                    checkpoint_writer.wait_until_committed()
                    raise RetryableError(
                        f"stopped by SIGTERM at {fraction_complete:.1%}; "
                        "run the same command to resume"
                    )


@contextmanager
def _catch_sigterm() -> Iterator[threading.Event]:
    """Yield an event that SIGTERM sets. Only the main thread can install a signal handler."""
    sigterm_received = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield sigterm_received
        return
    previous_handler = signal.signal(signal.SIGTERM, lambda *_: sigterm_received.set())
    try:
        yield sigterm_received
    finally:
        signal.signal(
            signal.SIGTERM, signal.SIG_DFL if previous_handler is None else previous_handler
        )
