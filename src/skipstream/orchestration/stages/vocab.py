"""The vocab stage: counts the tokens and writes vocab/."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from skipstream.orchestration.fingerprints import StageSpec
from skipstream.orchestration.prepared import OverlayDirectory
from skipstream.orchestration.registry import StageDefinition
from skipstream.orchestration.runner import StageRunner
from skipstream.orchestration.stages.base import Stage, StageContext, StageInputs, get_token_table
from skipstream.orchestration.upstream import (
    check_derived_from,
    inherit_settings,
    open_verified_table,
)
from skipstream.settings import build_settings
from skipstream.tables.staging import TableOutput

# The key under which manifests record the content of both lists beside their paths. A model's
# identity is computed from those settings.
WORD_LIST_DIGEST_KEY = "vocab.word_list_digest"


class VocabStage(Stage):
    def __init__(self, definition: StageDefinition, context: StageContext) -> None:
        super().__init__(definition, context)
        self._selection = None
        if self.settings.vocab.stop_words or self.settings.vocab.fixed:
            from skipstream.pipeline.word_selection import WordSelection

            self._selection = WordSelection.read(self.settings.vocab)

    @classmethod
    def open_inputs(cls, directory: OverlayDirectory, overrides: Mapping[str, Any]) -> StageInputs:
        tables = {"tokens": open_verified_table(directory, "tokens")}
        if "phrases.passes" in overrides:
            uses_phrases = build_settings(overrides).phrases.passes > 0
        else:
            uses_phrases = directory.find_table("phrased_tokens") is not None
        if uses_phrases:
            tables["phrased_tokens"] = open_verified_table(directory, "phrased_tokens")
            check_derived_from(tables["phrased_tokens"], tables["tokens"], directory, "phrases")
        return StageInputs(tables, inherit_settings(overrides, get_token_table(tables), directory))

    def run(self, runner: StageRunner) -> None:
        tokens = get_token_table(runner.tables)

        def build_tables() -> dict[str, TableOutput]:
            spark = self.context.spark_scope.get_session()
            from skipstream.pipeline.count_cache import CountCache
            from skipstream.pipeline.vocab import count_vocab

            cache = CountCache.find(self.context.workspace.output, tokens, self.context.force)
            counters = runner.tables["tokens"].manifest.counters
            selection = self._selection and self._selection.normalize(self.settings, counters)
            output = count_vocab(spark, tokens, self.settings, self.staging, cache, selection)
            return {"vocab": output}

        digest = self._selection and self._selection.compute_fingerprint()
        spec = StageSpec.from_settings(
            self.definition,
            self.settings,
            tokens,
            external_inputs={"word_lists": digest} if digest else {},
            # The content of the lists determines the table, and their paths do not.
            hashed_overrides={"vocab.stop_words": None, "vocab.fixed": None},
            # Record that no phrases were joined, so that later stages reject phrases.passes > 0.
            inherited_defaults={"phrases.passes": 0},
        )
        if digest:
            spec = replace(spec, settings=spec.settings | {WORD_LIST_DIGEST_KEY: digest})
        runner.run_stage(spec, build_tables)
