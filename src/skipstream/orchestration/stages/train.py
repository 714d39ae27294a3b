"""The train stage: trains on pairs/ and writes embeddings/ and its auxiliary tables."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from skipstream.errors import GateError, InputError, require_extra
from skipstream.orchestration.fingerprints import StageSpec
from skipstream.orchestration.gate import (
    check_gate_files,
    compute_gate_evaluation,
    evaluate_model,
    find_corpus_failure,
    find_evaluation_failure,
    open_gate_holdout,
)
from skipstream.orchestration.history import ModelStore
from skipstream.orchestration.identity import TrainingIdentity
from skipstream.orchestration.prepared import OverlayDirectory
from skipstream.orchestration.pretrained import PretrainedSources
from skipstream.orchestration.publication import build_model_change, log_changed_settings
from skipstream.orchestration.registry import StageDefinition
from skipstream.orchestration.runner import StageRunner
from skipstream.orchestration.stages.base import Stage, StageContext, StageInputs
from skipstream.orchestration.tracking.observer import CallbackObserver, open_observer
from skipstream.orchestration.tracking.trackers import check_trackers
from skipstream.orchestration.upstream import inherit_settings, open_verified_table
from skipstream.settings import Settings, VocabSettings
from skipstream.storage.path import StoragePath
from skipstream.tables.counters import EmbeddingCounters, PairCounters, TokenCounters, VocabCounters
from skipstream.tables.model import Model
from skipstream.tables.names import REJECTED_DIRECTORY
from skipstream.tables.staging import ShardFile, StagingDirectory, TableOutput
from skipstream.tables.table import Table

if TYPE_CHECKING:
    from skipstream.evaluation import Evaluation

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _TrainingPlan:
    spec: StageSpec
    store: ModelStore
    identity: TrainingIdentity
    # The published tables, if they are the result of this training.
    up_to_date_tables: dict[str, Table] | None
    # For a retrain in place, the number of the model that it starts from.
    base_number: int | None
    # The reason for which gate.min_corpus_fraction rejects the model, unless it is forced.
    corpus_failure: str | None


class TrainStage(Stage):
    def __init__(self, definition: StageDefinition, context: StageContext) -> None:
        super().__init__(definition, context)
        options, workspace = self.settings.train, context.workspace
        self._checkpoint_root = workspace.get_checkpoint_root(options.checkpoint_dir)
        self._pretrained = PretrainedSources(options, workspace.output)
        if options.process_id == 0:
            check_gate_files(self.settings.gate)
            check_trackers(self.settings.tracking)

    @classmethod
    def check_corpus_command(cls, settings: Settings) -> None:
        _require_trainer()
        if settings.gate.next_item and not (
            settings.input.format == "events" and settings.to_flat_dict().get("events.holdout")
        ):
            raise InputError(
                "gate.next_item requires held-out events; "
                "set input.format=events and events.holdout >= 1"
            )
        if settings.train.processes > 1:
            raise InputError(
                f"`run` does not support train.processes={settings.train.processes}; "
                "run `prepare` once, then `train` in each process"
            )

    @classmethod
    def open_inputs(cls, directory: OverlayDirectory, overrides: Mapping[str, Any]) -> StageInputs:
        tables = {name: open_verified_table(directory, name) for name in ("vocab", "pairs")}
        pairs = tables["pairs"]
        vocab_digest = VocabCounters.from_dict(tables["vocab"].manifest.counters).digest
        if PairCounters.from_dict(pairs.manifest.counters).vocab_digest != vocab_digest:
            raise InputError(
                f"{directory / 'pairs'} was built from a different vocabulary than "
                f"{directory / 'vocab'}; run `skipstream pairs` first"
            )
        settings = inherit_settings(overrides, pairs, directory)
        if phrases_fingerprint := pairs.manifest.inputs.get("phrased_tokens"):
            tables["phrases"] = open_verified_table(directory, "phrases")
            if tables["phrases"].manifest.fingerprint != phrases_fingerprint:
                raise InputError(
                    f"{directory / 'pairs'} was built with different phrases than "
                    f"{directory / 'phrases'}; run `skipstream vocab` and `skipstream pairs` first"
                )
        if settings.gate.next_item:
            tables["holdout"] = open_gate_holdout(directory, pairs)
        return StageInputs(tables, settings)

    def may_reject_result(self, runner: StageRunner) -> bool:
        if self.settings.gate.has_evaluation:
            return True
        plan = self._create_plan(runner.tables)
        return bool(plan.corpus_failure) or self._is_rolled_back(plan)

    def run(self, runner: StageRunner) -> None:
        plan, workspace = self._create_plan(runner.tables), self.context.workspace
        if "pairs" not in workspace.pending_stage_names and workspace.find_staged_tables("pairs"):
            log.warning("train: using pairs/, not the unpublished pairs of the last `run`")
        if plan.up_to_date_tables:
            runner.skip_stage(plan.spec, plan.up_to_date_tables)
            return
        if self._is_rolled_back(plan):
            raise GateError(
                f"{workspace.output}: the model of this corpus and these settings was rolled back, "
                "so it is not published again; correct the corpus or the settings, or pass --force"
            )
        runner.run_stage(plan.spec, lambda: self._build_tables(plan, runner.tables))
        tables = {name: runner.tables[name] for name in plan.spec.table_names}
        model = Model(workspace.staging.directory, tables["embeddings"], tables)
        records = self._apply_gate(plan, model, runner.tables.get("holdout"))
        log_changed_settings(plan.store, plan.spec.settings)
        runner.publish(
            build_model_change(
                workspace, plan.store, model, records, self.settings, plan.base_number
            )
        )

    def _apply_gate(
        self, plan: _TrainingPlan, model: Model, holdout: Table | None
    ) -> dict[str, StoragePath]:
        """Return the staged records of `model` if it passes. Otherwise reject it and raise."""
        gate, workspace = self.settings.gate, self.context.workspace
        evaluation, records = evaluate_model(model, gate, holdout)
        corpus_failure = plan.corpus_failure
        if corpus_failure and self.context.force:
            log.warning("gate: --force overrides the corpus check")
            corpus_failure = None
        if failure := corpus_failure or find_evaluation_failure(evaluation, gate):
            workspace.reject_tables(self.definition.name, records)
            (self._checkpoint_root / plan.spec.fingerprint).delete_directory()
            raise GateError(
                f"the new model was not published and is in {workspace.output / REJECTED_DIRECTORY}"
                f" for inspection: {failure}"
            )
        return records

    def _is_rolled_back(self, plan: _TrainingPlan) -> bool:
        identities = plan.store.history.rolled_back
        return not self.context.force and any(map(plan.identity.matches, identities))

    def clean_up(self, runner: StageRunner) -> None:
        """Delete this model's checkpoint; those of other settings only if the model is new."""
        result = runner.results[self.definition.name]
        if result.status == "made":
            self._checkpoint_root.delete_directory()
        else:
            (self._checkpoint_root / result.fingerprint).delete_directory()

    def run_secondary_process(self, tables: Mapping[str, Table]) -> None:
        """Train as a process with train.process_id > 0, unless process 0 will skip training."""
        plan = self._create_plan(tables)
        runner = StageRunner(self.context.workspace, self.context.force, tables)
        if plan.up_to_date_tables or self._is_rolled_back(plan):
            return
        if self.context.force or not runner.find_unpublished_tables(plan.spec):
            self._train_model(plan, tables)

    def _create_plan(self, tables: Mapping[str, Table]) -> _TrainingPlan:
        workspace = self.context.workspace
        store = ModelStore.open(workspace.output)

        def create_spec(external_inputs: Mapping[str, str]) -> StageSpec:
            return StageSpec.from_settings(
                self.definition, self.settings, tables["pairs"], external_inputs=external_inputs
            )

        fingerprints = self._pretrained.fingerprints
        spec = create_spec(fingerprints)
        identity = TrainingIdentity.from_spec(spec)
        base_number = None
        if self._pretrained.in_place_keys:
            base_number = store.choose_base_number(identity)
            if store.history.rollback_count:
                # A rollback changes the base model, which invalidates unpublished work.
                spec = create_spec({**fingerprints, "base": str(base_number)})
        return _TrainingPlan(
            spec=spec,
            store=store,
            identity=identity,
            up_to_date_tables=self._find_up_to_date_tables(spec, store, identity, base_number),
            base_number=base_number,
            corpus_failure=find_corpus_failure(spec, store, self.settings),
        )

    def _find_up_to_date_tables(
        self,
        spec: StageSpec,
        store: ModelStore,
        identity: TrainingIdentity,
        base_number: int | None,
    ) -> dict[str, Table] | None:
        # The fingerprint includes paths, which do not affect a retrain's result.
        is_same_retrain = bool(self._pretrained.fingerprints) and store.is_published(identity)
        if is_same_retrain and base_number == store.published_entry.number:
            # The model that this one started from is gone. Training again would start from the
            # result and give a different model, so not even a missing contexts/ is regenerated.
            missing_names = set(spec.table_names) - store.published_tables.keys()
            return store.published_tables if missing_names <= {"contexts"} else None
        if self.context.force:
            return None
        if is_same_retrain and store.published_tables.keys() >= set(spec.table_names):
            return store.published_tables
        return self.context.workspace.find_published_tables(spec.table_names, spec.fingerprint)

    def _build_tables(
        self, plan: _TrainingPlan, tables: Mapping[str, Table]
    ) -> dict[str, TableOutput]:
        spec = plan.spec
        if self.context.force:
            (self._checkpoint_root / spec.fingerprint).delete_directory()
        gate, output = self.settings.gate, self.context.workspace.output

        def evaluate_snapshot(outputs: dict[str, TableOutput]) -> Evaluation:
            outputs |= self._build_preprocessing_tables(spec, outputs, tables)
            staged = {name: spec.build_table(name, table) for name, table in outputs.items()}
            model = Model(self.staging.directory, staged["embeddings"], staged)
            return compute_gate_evaluation(model, gate, tables.get("holdout"))

        evaluator = evaluate_snapshot if gate.has_evaluation else None
        with open_observer(
            self.settings, output, spec, self.context.callback, evaluator
        ) as observer:
            outputs = self._train_model(plan, tables, observer)
        return outputs | self._build_preprocessing_tables(spec, outputs, tables)

    def _build_preprocessing_tables(
        self, spec: StageSpec, trained: Mapping[str, TableOutput], tables: Mapping[str, Table]
    ) -> dict[str, TableOutput]:
        """Return the tables from which readers learn how the corpus was preprocessed."""
        outputs = {"embeddings": trained["embeddings"]}
        phrases = tables.get("phrases")
        token_counters = TokenCounters.from_dict(spec.upstream_counters["tokens"])
        counters = EmbeddingCounters.from_dict(outputs["embeddings"].counters).model_copy(
            update={"pretokenized": token_counters.pretokenized, "phrases": phrases is not None}
        )
        outputs["embeddings"] = replace(outputs["embeddings"], counters=counters.to_dict())
        if phrases is not None:
            outputs["embedding_phrases"] = _copy_table(phrases, self.staging)
        return outputs

    def _train_model(
        self,
        plan: _TrainingPlan,
        tables: Mapping[str, Table],
        observer: CallbackObserver | None = None,
    ) -> dict[str, TableOutput]:
        _require_trainer()
        from skipstream.trainer.stage import train_model

        vocab, pairs = tables["vocab"], tables["pairs"]
        draw_count = PairCounters.from_dict(pairs.manifest.counters).draws
        if draw_count < self.settings.draw_count:
            log.info(
                "train: repeating the %d epochs in pairs/; `skipstream run` would draw %d",
                draw_count,
                self.settings.draw_count,
            )
        pair_settings = self.settings.pairs.model_copy(update={"draws": draw_count})
        train_settings = self.settings.train
        if plan.base_number is not None:
            base_directory = plan.store.get_directory(plan.base_number)
            log.info("train: retraining from the model in %s", base_directory)
            paths = dict.fromkeys(self._pretrained.in_place_keys, base_directory.uri)
            train_settings = train_settings.model_copy(update=paths)
        settings = self.settings.model_copy(
            update={
                "pairs": pair_settings,
                "train": train_settings,
                "vocab": self._resolve_stop_words(plan.spec),
            }
        )
        fingerprint = plan.spec.fingerprint
        checkpoint_directory = self._checkpoint_root / fingerprint
        return train_model(
            settings, vocab, pairs, self.staging, checkpoint_directory, fingerprint, observer
        )

    def _resolve_stop_words(self, spec: StageSpec) -> VocabSettings:
        """Return the vocab settings, with the stop words if a retrain could carry them over."""
        vocab, train = self.settings.vocab, self.settings.train
        if vocab.fixed or not (vocab.stop_words and train.init_from and train.keep_absent):
            return vocab
        from skipstream.pipeline.word_selection import WordSelection
        from skipstream.trainer.carry_over import ResolvedVocabSettings

        selection = WordSelection.read(vocab)
        selection = selection.normalize(self.settings, spec.upstream_counters["tokens"])
        return ResolvedVocabSettings(**dict(vocab), excluded_words=selection.stop_words or [])


def _require_trainer() -> None:
    require_extra("train", "jax", "numba")


def _copy_table(table: Table, staging: StagingDirectory) -> TableOutput:
    files = []
    for shard, source in zip(table.manifest.files, table.paths, strict=True):
        target = staging.create_unique_path("copy")
        source.copy_to(target)
        files.append(ShardFile(target, shard))
    return TableOutput(files, table.manifest.counters)
