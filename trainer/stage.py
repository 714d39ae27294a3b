"""The train stage's entry point: connects the tile loader, a backend and the training loop."""

import logging
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack
from itertools import islice

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from skipstream.arrays import to_numpy_view
from skipstream.errors import InputError
from skipstream.settings import Settings, TrainSettings
from skipstream.storage.path import StoragePath
from skipstream.tables.counters import EmbeddingCounters, PairCounters
from skipstream.tables.staging import StagingDirectory, TableOutput
from skipstream.tables.table import Table
from skipstream.trainer.backend import Backend
from skipstream.trainer.carry_over import select_carried_words
from skipstream.trainer.checkpoint import CheckpointStore, Progress
from skipstream.trainer.checkpoint_writer import CheckpointWriter
from skipstream.trainer.data.loader import TileLoader
from skipstream.trainer.data.shuffle import ShuffleOrder
from skipstream.trainer.hardware import choose_platform, count_usable_cores
from skipstream.trainer.initialization import build_layout, find_untrained_rows, initialize_table
from skipstream.trainer.layout import Layout
from skipstream.trainer.loop import run_training_loop
from skipstream.trainer.loss_estimator import LossEstimator, LossRecorder
from skipstream.trainer.model_writer import ModelWriter
from skipstream.trainer.monitor import TrainingMonitor, TrainingObserver
from skipstream.trainer.negative_sampling import build_alias_table
from skipstream.trainer.objective import MAX_SOFTMAX_VOCAB_SIZE
from skipstream.trainer.pretrained import PretrainedModel
from skipstream.trainer.process_group import ProcessGroup
from skipstream.trainer.progress import open_progress_display
from skipstream.trainer.schedule import (
    Position,
    Schedule,
    ScheduledBatch,
    compute_default_learning_rate,
    get_step_size_limits,
)
from skipstream.trainer.throughput import ThroughputMeter, log_device_wait

log = logging.getLogger(__name__)

# Reads from remote storage are I/O-bound, so they get a separate, larger thread pool.
_REMOTE_READER_THREAD_COUNT = 32
# In a short run on a GPU, a loss estimate takes longer than the batches between two estimates.
_LOSS_THREAD_COUNT = 4


def train_model(
    settings: Settings,
    vocab: Table,
    pairs: Table,
    staging: StagingDirectory,
    checkpoint_directory: StoragePath,
    fingerprint: str,
    observer: TrainingObserver | None = None,
) -> dict[str, TableOutput]:
    """Train on `pairs`, resuming from a checkpoint if there is one, and write to `staging`.

    Args:
        settings: The run's settings. `settings.draw_count` must not exceed the draws in `pairs`.
        vocab: The vocabulary table that the ids in `pairs` refer to.
        pairs: The table of (center, context) pairs.
        staging: The directory for the output files, which the caller publishes.
        checkpoint_directory: The directory for this run's checkpoints, which the caller deletes.
        fingerprint: Identifies the settings and inputs. A checkpoint and all processes must match.
        observer: Receives progress reports. It does not affect the result.

    Returns:
        The "embeddings", "contexts" and, with subwords, "subwords" tables by name. Only the
        process of rank 0 writes them; the others return an empty dict. The metrics of "embeddings"
        are `training_seconds`, `pairs_per_second` and, with JAX, `device_wait_fraction`.

    Raises:
        InputError: A setting or a pretrained model is unusable, or the table exceeds memory.
        DamagedError: A shard of `pairs` or the checkpoint is corrupt.
        DivergedError: Training produced NaN or infinite values.
        RetryableError: SIGTERM was received, or another training process was lost.
    """
    train_settings = settings.train
    _check_softmax_vocab_size(train_settings, vocab.row_count)
    pairs.verify_integrity()
    vocabulary = vocab.read()
    words = vocabulary["word"].combine_chunks()
    initial_model = alignment_target = None
    if train_settings.init_from:
        initial_model = PretrainedModel.from_setting("init_from", train_settings, words)
        alignment_target = initial_model
    if train_settings.align_to:
        alignment_target = PretrainedModel.from_setting("align_to", train_settings, words)
    carried_words = select_carried_words(initial_model, settings, len(words))
    layout = build_layout(train_settings, words, initial_model)
    counts = np.concatenate([to_numpy_view(chunk) for chunk in vocabulary["count"].chunks])
    alias_table = build_alias_table(counts, train_settings.negative_exponent)
    shuffle_order = ShuffleOrder(pairs, train_settings.epochs, settings.draw_count, settings.seed)
    pair_count = shuffle_order.total_pair_count

    with ExitStack() as stack:
        process_group = _enter_process_group(train_settings, fingerprint, stack)
        platform = choose_platform(train_settings)
        if platform != "kernel":
            from skipstream.trainer.xla.compilation_cache import use_compilation_cache

            stack.enter_context(use_compilation_cache())
        checkpoint_store = CheckpointStore(checkpoint_directory, fingerprint, layout)
        checkpoint = checkpoint_store.read_index()
        process_group.check_all_equal(checkpoint, "train.checkpoint_dir, on shared storage")
        if checkpoint:
            progress = checkpoint.progress
        else:
            progress = Progress(_choose_tiles_per_step(train_settings, platform, pair_count))
        learning_rate = train_settings.rate or compute_default_learning_rate(pair_count)
        schedule = Schedule(pair_count, learning_rate, progress.tiles_per_step)

        thread_count = train_settings.threads or count_usable_cores()
        executor = _create_executor(thread_count, stack)
        backend = create_backend(
            platform, train_settings, layout, alias_table, schedule, executor, thread_count
        )
        if checkpoint:
            log.info("train: resuming from a checkpoint at %.1f%%", 100 * progress.done)
            checkpoint_store.restore_table(checkpoint, backend, thread_count)
        else:
            initialize_table(backend, layout, settings.seed, initial_model, thread_count)

        is_local = pairs.paths[0].is_local
        reader = executor if is_local else _create_executor(_REMOTE_READER_THREAD_COUNT, stack)
        loader = TileLoader(pairs, layout.vocab_size, reader, process_group)
        loss_estimator = LossEstimator(train_settings, layout, alias_table)
        loss_executor = _create_executor(min(thread_count, _LOSS_THREAD_COUNT), stack)

        def create_writer() -> ModelWriter:
            return ModelWriter(
                backend=backend,
                layout=layout,
                is_untrained=find_untrained_rows(backend, layout, settings.seed, thread_count),
                vocabulary=vocabulary,
                initial_model=initial_model,
                initial_weight=train_settings.old_share,
                carried_rows=carried_words.row_ids,
                alignment_target=alignment_target,
            )

        def write_snapshot() -> dict[str, TableOutput]:
            counters = EmbeddingCounters(dim=train_settings.dim, subwords=train_settings.subwords)
            tables = create_writer().write_tables(staging, thread_count)
            return {name: TableOutput(files, counters.to_dict()) for name, files in tables.items()}

        def count_pairs(epoch_count: int) -> int:
            return ShuffleOrder(pairs, epoch_count, settings.draw_count, 0).total_pair_count

        loss_recorder = LossRecorder(loss_estimator, progress.loss_curve, loss_executor)
        remaining_pair_count = (1 - progress.done) * pair_count
        with (
            CheckpointWriter(checkpoint_store, process_group, thread_count) as checkpoint_writer,
            open_progress_display(pair_count, progress.done) as report_progress,
        ):
            meter = ThroughputMeter(backend)
            if observer is not None:
                report_progress = TrainingMonitor(
                    observer=observer,
                    display_progress=report_progress,
                    loss_recorder=loss_recorder,
                    count_pairs=count_pairs,
                    total_pair_count=pair_count,
                    fraction_complete=progress.done,
                    write_snapshot=write_snapshot if process_group.size == 1 else None,
                ).report_progress
            run_training_loop(
                _iter_batches(loader, shuffle_order, schedule, progress.position, settings.seed),
                backend,
                progress,
                loss_recorder=loss_recorder,
                process_group=process_group,
                checkpoint_writer=checkpoint_writer,
                checkpoint_interval_seconds=train_settings.checkpoint_seconds,
                report_progress=report_progress,
            )
            metrics = meter.measure_metrics(remaining_pair_count)
            checkpoint_writer.wait_until_committed()
        loader.free_unused_memory()
        is_compact = PairCounters.from_dict(pairs.manifest.counters).layout == "compact"
        log_device_wait(metrics, is_compact, is_local)

        writer = create_writer()
        output_directory = staging if process_group.rank == 0 else None
        files_by_table = writer.write_tables(output_directory, thread_count)

    counters = EmbeddingCounters(
        pairs=pair_count,
        steps=progress.steps,
        tiles_per_step=schedule.tiles_per_step,
        dim=train_settings.dim,
        subwords=train_settings.subwords,
        learning_rate=learning_rate,
        loss_curve=progress.loss_curve,
        untrained_words=_report_untrained_words(writer.find_untrained_words(), words),
        absent_words=carried_words.counts_by_age,
    )
    return {
        name: TableOutput(files, counters.to_dict(), metrics)
        if name == "embeddings"
        else TableOutput(files)
        for name, files in files_by_table.items()
    }


def create_backend(
    platform: str,
    settings: TrainSettings,
    layout: Layout,
    alias_table: NDArray[np.uint32],
    schedule: Schedule,
    executor: Executor,
    thread_count: int,
) -> Backend:
    """Return the backend for `platform`, a result of `choose_platform`, importing only that one."""
    tiles_per_step = schedule.tiles_per_step
    if platform == "kernel":
        from skipstream.trainer.cpu.backend import CpuBackend

        return CpuBackend(
            layout, alias_table, settings.negatives, tiles_per_step, executor, thread_count
        )
    from skipstream.trainer.xla.backend import XlaBackend

    return XlaBackend(layout, alias_table, settings, tiles_per_step, schedule.steps_per_batch)


def _check_softmax_vocab_size(settings: TrainSettings, vocab_size: int) -> None:
    if settings.objective == "softmax" and vocab_size > MAX_SOFTMAX_VOCAB_SIZE:
        raise InputError(
            f"train.objective=softmax supports at most {MAX_SOFTMAX_VOCAB_SIZE:,} words, but the "
            f"vocabulary has {vocab_size:,}; set vocab.max_size, or use negative_sampling"
        )


def _report_untrained_words(word_ids: NDArray[np.integer], words: pa.Array) -> int:
    """Log the words with `word_ids`, if there are any, and return their count."""
    if len(word_ids):
        log.warning(
            "train: %d of %d words were not trained as the center of any pair, so their vectors "
            "are zero (for example %s)",
            len(word_ids),
            len(words),
            ", ".join(repr(words[word_id].as_py()) for word_id in word_ids[:3]),
        )
    return len(word_ids)


def _enter_process_group(
    settings: TrainSettings, fingerprint: str, stack: ExitStack
) -> ProcessGroup:
    if settings.processes == 1:
        return ProcessGroup()
    from skipstream.trainer.xla.distributed import join_process_group

    return stack.enter_context(join_process_group(settings, fingerprint))


def _choose_tiles_per_step(settings: TrainSettings, platform: str, pair_count: int) -> int:
    limits = get_step_size_limits(settings, platform)
    return settings.tiles_per_step or limits.choose_tiles_per_step(pair_count)


def _create_executor(thread_count: int, stack: ExitStack) -> Executor:
    executor = ThreadPoolExecutor(thread_count)
    stack.callback(executor.shutdown, cancel_futures=True)
    return executor


def _iter_batches(
    loader: TileLoader,
    shuffle_order: ShuffleOrder,
    schedule: Schedule,
    start_position: Position,
    seed: int,
) -> Iterator[ScheduledBatch]:
    """Yield every batch from `start_position` to the end of the last epoch."""
    all_buffers = shuffle_order.iter_buffers(schedule.row_groups_per_buffer)
    buffers = islice(all_buffers, start_position.window, None)
    for shuffled in loader.iter_shuffled_tiles(buffers, seed, schedule.tiles_per_step):
        yield from schedule.iter_batches(shuffled, start_position)
