"""The lifetime of the Spark session that consecutive Spark stages use."""

import os
import sys
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from skipstream.settings import SparkSettings

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


class SparkScope(ExitStack):
    """A context that starts Spark on first use, so that up-to-date stages never import pyspark.

    On exit it translates Spark's exceptions into skipstream errors. A session that it started is
    stopped on `shutdown_executor`, so training does not wait for that. The caller's `session`,
    which may be that of an enclosing scope, is left running.
    """

    def __init__(
        self,
        session: SparkSession | SparkScope | None,
        settings: SparkSettings,
        verbose: bool,
        shutdown_executor: Executor,
    ) -> None:
        super().__init__()
        self._session = session
        self._settings = settings
        self._verbose = verbose
        self._shutdown_executor = shutdown_executor
        # The name and the exit stack of the running stage, until it first uses Spark.
        self._untracked_stage: tuple[str, ExitStack] | None = None

    def start_session_on_yarn(self, uses_spark: bool) -> None:
        """Create the SparkContext now if this process is the driver of a YARN application master.

        YARN fails an application that has none after spark.yarn.am.waitTime, or when it exits.
        Unless the command `uses_spark`, the session stops at once, which releases the executors.
        """
        is_yarn_driver = {"SPARK_YARN_STAGING_DIR", "PYSPARK_GATEWAY_PORT"} <= os.environ.keys()
        context_class = getattr(sys.modules.get("pyspark"), "SparkContext", None)
        # The gateway outlives a stopped context, and YARN refuses a second context.
        if is_yarn_driver and not (context_class and context_class._gateway):
            self.get_session()
            if not uses_spark:
                self.close()

    @contextmanager
    def track_stage(self, stage_name: str) -> Iterator[None]:
        """Label the Spark jobs of a stage and display their progress, if it calls `get_session`."""
        with ExitStack() as stage_stack:
            self._untracked_stage = stage_name, stage_stack
            try:
                yield
            finally:
                self._untracked_stage = None

    def get_session(self) -> SparkSession:
        """Return the session, starting it if necessary. Call this before importing pyspark."""
        from skipstream.pipeline.spark.progress import track_spark_jobs
        from skipstream.pipeline.spark.session import open_spark_session, translate_spark_errors

        if isinstance(self._session, SparkScope):
            self._session = self._session.get_session()
        elif self._session is None:
            with translate_spark_errors():
                self._session = self.enter_context(
                    open_spark_session(
                        self._settings.master,
                        self._verbose,
                        self._shutdown_executor.submit,
                        self._settings.remote,
                    )
                )
        self.enter_context(translate_spark_errors())
        if self._untracked_stage:
            (stage_name, stage_stack), self._untracked_stage = self._untracked_stage, None
            stage_stack.enter_context(track_spark_jobs(self._session, stage_name))
        return self._session
