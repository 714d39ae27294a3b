"""The Spark session that stages run in: the caller's, spark-submit's, or an embedded one."""

import logging
import os
import re
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any

from skipstream.errors import InputError, RetryableError, SkipstreamError, require_extra
from skipstream.pipeline.spark.executor_environment import find_environment_error
from skipstream.pipeline.spark.jvm import Jvm

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

log = logging.getLogger(__name__)

_EMBEDDED_CONF = {"spark.app.name": "skipstream", "spark.ui.showConsoleProgress": "false"}
_LOCAL_CONF = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.python.daemon.module": "skipstream.pipeline.spark.daemon",
    # Spark SQL handles only a few rows per task, so compiling its expressions would not pay off.
    "spark.sql.codegen.wholeStage": "false",
    # Workers retain freed memory for their next batch, which avoids repeated page faults.
    "spark.executorEnv.ARROW_DEFAULT_MEMORY_POOL": "system",
    "spark.executorEnv.MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "spark.executorEnv.MALLOC_TRIM_THRESHOLD_": str(512 << 20),
    "spark.executorEnv.MALLOC_TOP_PAD_": str(64 << 20),
}
_MAX_PARALLELISM = 1 << 16

# Receives the function that stops a session, and calls it immediately or in the background.
type TeardownRunner = Callable[[Callable[[], None]], object]


def is_local_master(master: str) -> bool:
    """Return whether `master` is `local` or `local[...]`; `local-cluster[...]` is not local."""
    return master.partition("[")[0] == "local"


def query_default_parallelism(spark: SparkSession) -> int:
    """Return the default partition count, which Spark Connect reveals only through a query."""
    partition_ids = spark.range(_MAX_PARALLELISM).selectExpr("spark_partition_id() AS id")
    return int(partition_ids.selectExpr("max(id)").collect()[0][0]) + 1


@contextmanager
def open_spark_session(
    master: str | None = None,
    verbose: bool = False,
    run_teardown: TeardownRunner = lambda stop: stop(),
    remote: str | None = None,
) -> Iterator[SparkSession]:
    """Yield the active Spark session, or start one on `master` and stop it on exit.

    A session that is already active is neither reconfigured nor stopped. `remote`, the URL of a
    Spark Connect server, takes precedence over `master` and defaults to SPARK_REMOTE.
    """
    require_extra("spark", "pyspark")
    connect_module = sys.modules.get("pyspark.sql.connect.session")
    if connect_module and (active_session := connect_module.SparkSession.getActiveSession()):
        yield active_session
        return
    context_class = getattr(sys.modules.get("pyspark"), "SparkContext", None)
    if context_class and context_class._active_spark_context:
        from pyspark.sql import SparkSession

        yield SparkSession.getActiveSession() or SparkSession(context_class.getOrCreate())
        return
    teardown = ExitStack()
    try:
        with _preserve_sigint_handler(), warnings.catch_warnings(action="ignore"):
            if url := remote or os.environ.get("SPARK_REMOTE"):
                session = _start_connect_session(url, teardown)
            elif "PYSPARK_GATEWAY_PORT" in os.environ or (context_class and context_class._gateway):
                session = _start_session_in_existing_jvm(master, teardown)
            else:
                session = _start_embedded_session(master or "local[*]", verbose, teardown)
        yield session
    finally:
        run_teardown(teardown.close)


@contextmanager
def translate_spark_errors() -> Iterator[None]:
    """Re-raise Spark and Py4J exceptions as one-line SkipstreamErrors, without the stack trace."""
    try:
        yield
    except Exception as error:
        is_spark_error = type(error).__module__.startswith(("py4j.", "pyspark."))
        if not (is_spark_error or isinstance(error, ConnectionError)):
            raise
        log.debug("Spark failed", exc_info=True)
        raise _convert_spark_error(error) from error


def _convert_spark_error(error: Exception) -> SkipstreamError:
    from pyspark.errors import AnalysisException

    try:
        message = str(error)
    except Exception:  # str() fetches the message from the JVM, which may have exited
        message = "the JVM has exited"
    if environment_error := find_environment_error(message, "connect" in type(error).__module__):
        return environment_error
    # The root cause is the last line that names an exception.
    causes = re.findall(
        r"^(?:Caused by)?:? ?([\w.]+(?:Error|Exception)\b.*)", message, re.MULTILINE
    )
    cause = (causes or [message.partition("\n")[0]])[-1][:500]
    cause = cause.removeprefix("skipstream.errors.RetryableError: ")
    if isinstance(error, AnalysisException):
        return InputError(f"Spark cannot read the input: {cause}")
    if "Could not parse Master URL" in message:
        return InputError(f"spark.master: {cause}")
    return RetryableError(f"Spark failed: {cause}; --verbose shows its log")


def _start_connect_session(url: str, teardown: ExitStack) -> SparkSession:
    """Start a session on the Spark Connect server at `url`, which may contain a token."""
    require_extra("connect", "grpc", "grpc_status", "zstandard")
    if not url.startswith("sc://"):
        raise InputError("spark.remote is not a Spark Connect URL; set it to sc://HOST:PORT")
    from pyspark.sql import SparkSession

    session = SparkSession.builder.remote(url).getOrCreate()
    teardown.callback(session.stop)
    return session


def _start_session_in_existing_jvm(master: str | None, teardown: ExitStack) -> SparkSession:
    """Start a session in the JVM of spark-submit, whose master and configuration apply."""
    from pyspark.sql import SparkSession

    builder = SparkSession.builder.master(master) if master else SparkSession.builder
    with _override_environment(
        {"PYSPARK_PYTHON": os.environ.get("PYSPARK_PYTHON", sys.executable)}
    ):
        session = builder.getOrCreate()
    teardown.callback(session.stop)
    return session


def _start_embedded_session(master: str, verbose: bool, teardown: ExitStack) -> SparkSession:
    """Launch a JVM and start a session in it. Register their shutdown with `teardown`."""
    is_local = is_local_master(master)
    conf = {"spark.master": master, **_EMBEDDED_CONF, **(_LOCAL_CONF if is_local else {})}
    jvm = Jvm(conf, is_local, verbose)
    teardown.callback(jvm.close)

    from pyspark import SparkContext
    from pyspark.java_gateway import launch_gateway
    from pyspark.sql import SparkSession

    with suppress(ImportError):  # pyspark imports it anyway; overlap that with JVM start-up
        import_module("pandas")
    # Local workers must use this interpreter, even if its virtual environment is not activated.
    executable = sys.executable if is_local else os.environ.get("PYSPARK_PYTHON", sys.executable)
    with _override_environment({**jvm.wait_for_gateway(), "PYSPARK_PYTHON": executable}):
        gateway = launch_gateway()
        teardown.callback(_disconnect_gateway)
        context = SparkContext(gateway=gateway)

    def stop_session() -> None:
        with suppress(Exception):  # the JVM may have exited
            jvm.archive_classes(gateway.jvm.System.getProperty("java.class.path"))
        _stop_accumulator_server_in_background(context)
        with suppress(Exception):
            session.stop()

    session = SparkSession(context)
    teardown.callback(stop_session)
    context.setLogLevel("INFO" if verbose else "OFF")
    return session


def _stop_accumulator_server_in_background(context: Any) -> None:
    """Stop the server that `context.stop()` would wait for. It polls only once per second."""
    server, context._accumulatorServer = context._accumulatorServer, None
    if server is None:  # the context is already stopped
        return
    # The JVM exits first, and the server would print the closed connection as an error.
    server.handle_error = lambda *_: None

    def stop_server() -> None:
        with suppress(FileNotFoundError):  # its socket is deleted with the JVM's directory
            server.shutdown()

    threading.Thread(target=stop_server, daemon=True).start()


def _disconnect_gateway() -> None:
    """Reset pyspark's global state, so that a session created later launches a new JVM."""
    from pyspark import SparkContext

    if SparkContext._gateway is not None:
        SparkContext._gateway.shutdown()
    SparkContext._gateway = SparkContext._jvm = SparkContext._active_spark_context = None


@contextmanager
def _preserve_sigint_handler() -> Iterator[None]:
    """Restore the SIGINT handler on exit; pyspark installs one that would outlive its context."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGINT) is not handler:
            signal.signal(signal.SIGINT, handler)


@contextmanager
def _override_environment(overrides: Mapping[str, str]) -> Iterator[None]:
    original_values = {name: os.environ[name] for name in overrides if name in os.environ}
    os.environ.update(overrides)
    try:
        yield
    finally:
        for name in overrides:
            del os.environ[name]
        os.environ.update(original_values)
