"""The tokenize stage of a command that has `--prepared` and no corpus."""

from skipstream.orchestration.runner import StageRunner
from skipstream.orchestration.stages.base import Stage


class PreparedTokensStage(Stage):
    def run(self, runner: StageRunner) -> None:
        prepared = self.context.workspace.prepared
        tokens = prepared and prepared.get_table("tokens")
        assert tokens, "PreparedTables.check_token_settings requires tokens/"
        names = self.definition.get_enabled_table_names(self.settings)
        # Users may delete a secondary table, which only an evaluation reads.
        names = [name for name in names if prepared and prepared.get_table(name)]
        runner.reuse_prepared_tables(self.definition, names, tokens.manifest.fingerprint)
