"""The tokenize stage: reads files, a catalog table or a DataFrame and writes tokens/."""

import logging
import os
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

from skipstream.errors import InputError
from skipstream.orchestration.fingerprints import StageSpec
from skipstream.orchestration.input_versions import InputVersion, InputVersionStore
from skipstream.orchestration.registry import StageDefinition
from skipstream.orchestration.runner import StageRunner
from skipstream.orchestration.stages.base import Stage, StageContext
from skipstream.orchestration.tokenizer_sources import hash_tokenizer_module, hash_tokenizer_sources
from skipstream.storage.metadata import compute_fingerprint
from skipstream.storage.path import AnyPath, StoragePath
from skipstream.tables.counters import TokenCounters
from skipstream.tables.staging import TableOutput
from skipstream.tables.table import Table

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

    from skipstream.pipeline.sources.listing import InputListing

log = logging.getLogger(__name__)

_MAX_LOGGED_PATHS = 5
# Counters that can differ for equal tokens. The messages for bad records contain paths.
_IGNORED_COUNTERS = {"delta_versions": None, "skipped_records": None, "reused_files": None}


class TokenizeStage(Stage):
    def __init__(self, definition: StageDefinition, context: StageContext) -> None:
        super().__init__(definition, context)
        is_dataframe = hasattr(context.corpus, "sparkSession")
        has_input = is_dataframe or context.corpus not in (None, (), [])
        table_name = context.settings.input.table
        if has_input and table_name:
            raise InputError(f"both an input and input.table={table_name} are set; remove one")
        if not has_input and not table_name:
            raise InputError("the input is missing; pass --input, or set input.table")
        self._listing = None if is_dataframe or table_name else _list_corpus(context)

    def run(self, runner: StageRunner) -> None:
        if self.settings.input.table:
            self._run_on_table(runner, self.settings.input.table)
        elif self._listing is None:
            self._run_on_dataframe(runner, cast("DataFrame", self.context.corpus))
        else:
            self._run_on_files(runner, self._listing)

    def _run_on_files(self, runner: StageRunner, listing: InputListing) -> None:
        def build_tables() -> dict[str, TableOutput]:
            return _add_delta_versions(tokenize_listing(), listing.delta_versions)

        def tokenize_listing() -> dict[str, TableOutput]:
            spark = self.context.spark_scope.get_session()
            from skipstream.pipeline.events.stage import tokenize_event_files

            if self.settings.input.format == "events":
                return tokenize_event_files(spark, listing, self.settings, self.staging)
            return {"tokens": self._update_tokens(spark, listing, source_hash)}

        mode, output = self.settings.tokenize.mode, self.context.workspace.output
        source_hash = hash_tokenizer_sources(mode)
        spec = self._create_spec(listing.change_fingerprint, source_hash)
        published = None if self.context.force else Table.find_intact(output, "tokens")
        tables = published and self.context.workspace.find_published_tables(
            spec.table_names, published.manifest.fingerprint
        )
        if not published or not tables or published.manifest.fingerprint == spec.fingerprint:
            runner.run_stage(spec, build_tables)
            return

        # The listing has changed, but the files may have the same content, as after a copy.
        store = InputVersionStore(output)
        stored_version = store.get_version("corpus")
        version = InputVersion(marker=spec.fingerprint, fingerprint=published.manifest.fingerprint)
        if stored_version and stored_version.fingerprint == version.fingerprint:
            is_up_to_date = stored_version == version
        else:
            # Release 0.1.0 hashed no change markers, and only one module of a tokenizer.
            unmarked_spec = self._create_spec(listing.fingerprint, hash_tokenizer_module(mode))
            is_up_to_date = unmarked_spec.fingerprint == version.fingerprint
        if not is_up_to_date:
            runner.run_stage(spec, build_tables)
            if not self._is_equivalent(runner.tables["tokens"], published, source_hash):
                return
            log.info("tokenize: the input files have changed, but their tokens have not")
        store.set_version("corpus", version)
        runner.skip_stage(spec, tables)

    def _update_tokens(
        self, spark: SparkSession, listing: InputListing, source_hash: str | None
    ) -> TableOutput:
        """Tokenize the files that have no published shards, and reuse the shards of the others."""
        from skipstream.pipeline.count_cache import CountCache
        from skipstream.pipeline.deduplication.hash_cache import LineHashCache
        from skipstream.pipeline.token_cache import TokenCache
        from skipstream.pipeline.tokenize import tokenize_files

        output, force = self.context.workspace.output, self.context.force
        cache = TokenCache(output, self._create_spec("", source_hash).fingerprint, force)
        hash_cache = LineHashCache(output, force)
        tokens = tokenize_files(spark, listing, self.settings, self.staging, cache, hash_cache)
        if not self.settings.input.deduplicate:
            hash_cache.replace_entries({})
        CountCache(output, force).subtract_removed_shards(spark, tokens.files, self.staging)
        return tokens

    def _is_equivalent(self, new: Table, published: Table, source_hash: str | None) -> bool:
        """Return whether the tables have the same settings and counters, including the digest."""
        old_spec = self._create_spec(published.manifest.inputs.get("corpus", ""), source_hash)
        return old_spec.fingerprint == published.manifest.fingerprint and (
            new.manifest.counters | _IGNORED_COUNTERS
            == published.manifest.counters | _IGNORED_COUNTERS
        )

    def _run_on_table(self, runner: StageRunner, name: str) -> None:
        """Tokenize a catalog table, unless the published tokens are from its current version."""
        from skipstream.pipeline.sources.catalog import open_catalog_table

        table = open_catalog_table(self.context.spark_scope.get_session(), name)
        if table.delta_version is None:
            self._run_on_dataframe(runner, table.dataframe)
            return
        spec = self._create_spec(
            compute_fingerprint(table.delta_id, table.delta_version),
            hash_tokenizer_sources(self.settings.tokenize.mode),
        )
        store = InputVersionStore(self.context.workspace.output)
        stored = None if self.context.force else store.get_version("corpus")
        if stored and stored.marker == spec.fingerprint:
            workspace = self.context.workspace
            if tables := workspace.find_published_tables(spec.table_names, stored.fingerprint):
                runner.skip_stage(spec, tables)
                return
        self._run_on_dataframe(runner, table.dataframe, {name: table.delta_version})
        fingerprint = runner.tables["tokens"].manifest.fingerprint
        store.set_version("corpus", InputVersion(marker=spec.fingerprint, fingerprint=fingerprint))

    def _run_on_dataframe(
        self, runner: StageRunner, dataframe: DataFrame, delta_versions: Mapping[str, int] = {}
    ) -> None:
        """Tokenize unconditionally: the digest of its tokens is a DataFrame's only fingerprint."""
        from skipstream.pipeline.events.stage import tokenize_event_dataframe
        from skipstream.pipeline.tokenize import tokenize_dataframe

        # Rejects Spark Connect and enables the translation of Spark's exceptions.
        self.context.spark_scope.get_session()
        start_time = time.monotonic()
        if self.settings.input.format == "events":
            outputs = tokenize_event_dataframe(dataframe, self.settings, self.staging)
        else:
            outputs = {"tokens": tokenize_dataframe(dataframe, self.settings, self.staging)}
        digest = TokenCounters.from_dict(outputs["tokens"].counters).digest
        assert digest is not None
        spec = self._create_spec(digest, hash_tokenizer_module(self.settings.tokenize.mode))
        runner.run_stage(spec, lambda: _add_delta_versions(outputs, delta_versions), start_time)

    def _create_spec(self, corpus_fingerprint: str, source_hash: str | None) -> StageSpec:
        external_inputs = {"corpus": corpus_fingerprint}
        if self.settings.input.format == "events":
            # The seed orders simultaneous events. The tokens of other formats do not depend on it.
            external_inputs["seed"] = str(self.settings.seed)
        if source_hash:
            external_inputs["tokenizer"] = source_hash
        return StageSpec.from_settings(
            self.definition, self.settings, external_inputs=external_inputs
        )


def _add_delta_versions(
    outputs: dict[str, TableOutput], delta_versions: Mapping[str, int]
) -> dict[str, TableOutput]:
    if not delta_versions:
        return outputs
    counters = outputs["tokens"].counters | {"delta_versions": dict(delta_versions)}
    return outputs | {"tokens": replace(outputs["tokens"], counters=counters)}


def _list_corpus(context: StageContext) -> InputListing:
    from skipstream.pipeline.events.source_settings import build_source_settings
    from skipstream.pipeline.sources.listing import list_inputs

    paths = _validate_corpus_paths(context.corpus)
    listing = list_inputs(paths, build_source_settings(context.settings), context.workspace.output)
    paths_by_reason = defaultdict(list)
    for file in listing.skipped_files:
        paths_by_reason[file.reason].append(str(file.path))
    for reason, skipped_paths in paths_by_reason.items():
        examples = ", ".join(skipped_paths[:_MAX_LOGGED_PATHS])
        if len(skipped_paths) > _MAX_LOGGED_PATHS:
            examples += ", ..."
        log.warning("skipped %d files (%s): %s", len(skipped_paths), reason, examples)
        log.debug("skipped: %s", ", ".join(skipped_paths))
    return listing


def _validate_corpus_paths(corpus: Any) -> list[AnyPath]:
    paths = list(corpus) if isinstance(corpus, list | tuple) else [corpus]
    if not paths or not all(isinstance(path, str | os.PathLike | StoragePath) for path in paths):
        raise InputError("input must be a path, a list of paths or a Spark DataFrame")
    return paths
