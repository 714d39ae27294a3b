"""The tokenize stage: converts corpus files or a DataFrame to the token table."""

import logging
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, Any, cast

from skipstream.errors import InputError
from skipstream.pipeline.deduplication.hash_cache import LineHashCache
from skipstream.pipeline.deduplication.stage import FileDeduplicator, tokenize_unique_rows
from skipstream.pipeline.sources.dataframes import DATAFRAME_NAME, map_dataframe
from skipstream.pipeline.sources.file_groups import choose_split_bytes
from skipstream.pipeline.sources.listing import InputListing
from skipstream.pipeline.sources.readers import batch_records
from skipstream.pipeline.sources.records import RecordStats
from skipstream.pipeline.sources.splits import (
    Split,
    SplitPlan,
    estimate_cost,
    read_split,
    read_spool,
    write_spool,
)
from skipstream.pipeline.spark.tasks import (
    group_by_size,
    run_tasks,
)
from skipstream.pipeline.token_cache import FileGroup, TaskResult, TokenCache, plan_groups
from skipstream.pipeline.token_table import assign_shard_names
from skipstream.pipeline.token_writing import write_tokens
from skipstream.settings import Settings
from skipstream.storage.metadata import compute_fingerprint
from skipstream.storage.path import StoragePath
from skipstream.tables.counters import TokenCounters
from skipstream.tables.staging import StagingDirectory, TableOutput
from skipstream.text.tokenizer import TOKENIZER_VERSION

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

log = logging.getLogger(__name__)

# A split, or the path of a spool file.
type _TaskInput = Split | StoragePath


def tokenize_files(
    spark: SparkSession,
    inputs: InputListing,
    settings: Settings,
    staging: StagingDirectory,
    cache: TokenCache | None = None,
    hash_cache: LineHashCache | None = None,
) -> TableOutput:
    """Tokenize `inputs` into shards in `staging`, in the order of the files.

    The shards of file groups that `cache` has keep their published paths. `hash_cache`
    requires `cache`, and is used with input.deduplicate.
    """
    split_bytes = choose_split_bytes(inputs.files, settings)
    groups = plan_groups(inputs.files, split_bytes)
    keys = cache.compute_keys(groups, split_bytes) if cache else [""] * len(groups)
    deduplicator = None
    if settings.input.deduplicate:
        deduplicator = FileDeduplicator(spark, groups, split_bytes, settings, staging, hash_cache)
        keys = deduplicator.compute_masks(keys)
    cached_results = list(map(cache.find_results, keys)) if cache else [None] * len(groups)
    new_indices = [index for index, cached in enumerate(cached_results) if not cached]
    new_groups = [groups[index] for index in new_indices]
    if deduplicator:
        unnamed_results = deduplicator.tokenize_groups(new_indices)
    else:
        unnamed_results = _tokenize_groups(spark, new_groups, split_bytes, settings, staging)
    new_results = map(FileGroup.name_shards, new_groups, unnamed_results, strict=True)
    group_results = [cached or next(new_results) for cached in cached_results]

    source_name, input_counters = describe_inputs(inputs)
    reused_file_count = len(inputs.files) - sum(len(group.files) for group in new_groups)
    results = list(chain.from_iterable(group_results))
    stats = RecordStats(settings.input.max_bad_records)
    output = merge_results(
        results, stats, source_name, settings, **input_counters, reused_files=reused_file_count
    )
    if cache:
        cache.store_results(dict(zip(keys, group_results, strict=True)))
    return replace(output, files=[file for result in results for file in result.files])


def _tokenize_groups(
    spark: SparkSession,
    groups: list[FileGroup],
    split_bytes: int,
    settings: Settings,
    staging: StagingDirectory,
) -> list[list[TaskResult]]:
    """Return the results of each of `groups`.

    A first Spark job spools the large files that cannot be partitioned. A second one tokenizes
    each spool file and each remaining split.
    """
    # The closures are sent to every task, so they must not capture `groups`.
    max_bad_records = settings.input.max_bad_records

    def spool_split(split: Split) -> tuple[list[StoragePath], RecordStats]:
        stats = RecordStats(max_bad_records)
        return write_spool(read_split(split, settings, stats), split_bytes, staging), stats

    def tokenize_task_input(task_input: _TaskInput) -> TaskResult:
        stats = RecordStats(max_bad_records)
        if isinstance(task_input, StoragePath):
            batches = read_spool(task_input)
        else:
            batches = read_split(task_input, settings, stats)
        return write_tokens(batches, settings, stats, staging)

    def estimate_task_cost(task_input: _TaskInput) -> int:
        is_spooled = isinstance(task_input, StoragePath)
        return split_bytes if is_spooled else sum(map(estimate_cost, cast(Split, task_input)))

    plans = [SplitPlan.from_files(group.files, settings, split_bytes) for group in groups]
    splits_to_spool = [
        split for plan in plans for split in filter(plan.needs_spooling, plan.splits)
    ]
    spool_results = iter(run_tasks(spark, spool_split, splits_to_spool, staging))
    results: list[list[TaskResult]] = [[] for _ in groups]
    task_inputs: list[_TaskInput] = []
    group_indices: list[int] = []
    for group_index, plan in enumerate(plans):
        for split in plan.splits:
            if plan.needs_spooling(split):
                spool_paths, spool_stats = next(spool_results)
                results[group_index].append(TaskResult([], spool_stats, ""))
                task_inputs += spool_paths
            else:
                task_inputs.append(split)
        group_indices += [group_index] * (len(task_inputs) - len(group_indices))
    # Small groups share a task, but not a shard.
    tasks = group_by_size(task_inputs, estimate_task_cost, split_bytes)
    task_results = run_tasks(
        spark, lambda task: list(map(tokenize_task_input, task)), tasks, staging
    )
    for group_index, result in zip(group_indices, chain.from_iterable(task_results), strict=True):
        results[group_index].append(result)
    return results


def describe_inputs(inputs: InputListing) -> tuple[str, dict[str, Any]]:
    """Return the name of `inputs` for error messages, and their TokenCounters fields."""
    file_count = len(inputs.files)
    source_name = str(inputs.files[0].path)
    if file_count > 1:
        source_name += f" and {file_count - 1:,} more files"
    return source_name, {
        "input_files": file_count,
        "input_bytes": sum(file.size for file in inputs.files),
        "skipped_files": len(inputs.skipped_files),
    }


def tokenize_dataframe(
    dataframe: DataFrame, settings: Settings, staging: StagingDirectory
) -> TableOutput:
    """Tokenize the rows of `dataframe` into shards in `staging`, in partition order."""
    if settings.input.deduplicate:
        results = tokenize_unique_rows(dataframe, settings, staging)
    else:
        results = map_dataframe(
            dataframe,
            lambda records, stats: write_tokens(batch_records(records), settings, stats, staging),
            settings,
            staging,
        )
    total_stats = RecordStats(settings.input.max_bad_records)
    return merge_results(
        results, total_stats, DATAFRAME_NAME, settings, input_files=0, input_bytes=0
    )


def merge_results(
    results: list[TaskResult],
    stats: RecordStats,
    source_name: str,
    settings: Settings,
    **input_counters: Any,
) -> TableOutput:
    """Merge `results` into `stats` and one table. `input_counters` are TokenCounters fields."""
    for result in results:
        stats.merge(result.stats)
    for name in list(stats.sources):
        stats.validate_source(name, settings.input)
    files = assign_shard_names(file for result in results for file in result.files)
    word_count = sum(file.shard.words for file in files)
    if not word_count:
        stats.validate_filter(source_name, settings.input)
        raise InputError(
            f"the corpus is empty: no words in {source_name} ({stats.record_count:,} records, "
            f"{stats.empty_record_count:,} empty, {stats.bad_record_count:,} bad); "
            "check --input, input.column and tokenize.max_token_length"
        )
    if stats.bad_record_count:
        log.warning(
            f"skipped {stats.bad_record_count:,} bad records, first {stats.skipped_records[0]}"
        )
    if stats.long_token_count:
        log.warning(f"dropped {stats.long_token_count:,} tokens over tokenize.max_token_length")
    # Fingerprints hash the counters, so these are set only if their setting is.
    if settings.input.filter:
        input_counters["filtered_records"] = stats.filtered_record_count
    if settings.input.deduplicate:
        input_counters["duplicate_lines"] = stats.duplicate_line_count
    counters = TokenCounters(
        **input_counters,
        digest=compute_fingerprint([result.digest for result in results if result.files]),
        records=stats.record_count,
        empty_records=stats.empty_record_count,
        missing_records=stats.missing_record_count,
        metadata_lines=stats.metadata_line_count,
        bad_records=stats.bad_record_count,
        long_tokens=stats.long_token_count,
        sentences=stats.sentence_count,
        words=word_count,
        skipped_records=stats.skipped_records,
        pretokenized=not stats.text_batch_count,
        tokenizer_version=TOKENIZER_VERSION,
    )
    log.info(_format_summary(counters))
    return TableOutput(files, counters.to_dict())


def _format_summary(counters: TokenCounters) -> str:
    source = DATAFRAME_NAME
    if counters.input_files:
        source = f"{counters.input_files:,} files ({counters.skipped_files:,} skipped)"
    if counters.reused_files:
        source += f", {counters.reused_files:,} of them reused"
    summary = f"read {source}: {counters.records:,} records ({counters.empty_records:,} empty"
    if counters.missing_records:
        summary += f", of which {counters.missing_records:,} lack the column"
    if counters.filtered_records:
        summary += f", {counters.filtered_records:,} filtered out"
    summary += f"), {counters.bad_records:,} bad records, "
    if counters.metadata_lines:
        summary += f"{counters.metadata_lines:,} title, comment or repeated header lines, "
    if counters.duplicate_lines:
        summary += f"{counters.duplicate_lines:,} duplicate lines, "
    return summary + f"{counters.words:,} words, {counters.long_tokens:,} dropped tokens"
