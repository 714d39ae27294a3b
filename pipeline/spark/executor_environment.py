"""Detects executors whose Python environment differs from the driver's."""

import hashlib
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from operator import attrgetter, getitem
from typing import TYPE_CHECKING, Any

from skipstream.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa
    from pyspark.sql import DataFrame
    from pyspark.sql.types import StructType

# Tasks run the code of these packages. Commits share a version number, so the sources are compared.
_TASK_PACKAGES = ("pipeline", "reader", "storage", "tables", "text")
_VERSION_MISMATCH = "the executor has another version of skipstream than the driver"
# Patterns in the text of a Spark error, with the cause to report. The first match applies.
_CAUSE_TEMPLATES = {
    r"Python in worker has different version:? (\S+) than that in driver:? ([\d.]*\d)": (
        "an executor runs Python {0}, but the driver runs Python {1}"
    ),
    "PYTHON_VERSION_MISMATCH": "an executor runs another minor version of Python than the driver",
    r'Cannot run program "([^"]+)"': "an executor cannot start {0}",
    rf"{_VERSION_MISMATCH}|No module named 'skipstream\.": (
        "an executor has another version of skipstream than the driver"
    ),
    r"No module named '([\w.]+)'": "an executor's Python has no module {0}",
    r"Error from python worker|reading the port number from \S+ stdout": (
        "an executor's Python cannot start the pyspark worker"
    ),
}


def add_version_check[Function: Callable[..., Any]](function: Function) -> Function:
    """Return `function` in a form that only the driver's version of skipstream can unpickle."""
    return _VersionCheckedFunction(function)  # type: ignore[return-value]


def map_in_arrow(
    dataframe: DataFrame,
    function: Callable[[Iterable[pa.RecordBatch]], Iterator[pa.RecordBatch]],
    schema: str | StructType,
) -> DataFrame:
    """Return `dataframe.mapInArrow(function, schema)`, with the version check."""
    # pyspark warns about the version of pandas, which no task uses.
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        return dataframe.mapInArrow(add_version_check(function), schema)


def find_environment_error(message: str, is_connect: bool) -> InputError | None:
    """Return an error that names the setting to change, or None if `message` has another cause."""
    setting = (
        "spark.sql.execution.pyspark.python (or the server's PYSPARK_PYTHON)"
        if is_connect
        else "spark.pyspark.python (or PYSPARK_PYTHON)"
    )
    for pattern, template in _CAUSE_TEMPLATES.items():
        if match := re.search(pattern, message):
            return InputError(_format_message(template.format(*match.groups()), setting))
    return None


def _format_message(cause: str, setting: str) -> str:
    return (
        f"{cause}; ship the archive that scripts/pack builds from the driver's version to the "
        f"executors, and set {setting} to its bin/python"
    )


@dataclass(frozen=True)
class _VersionCheckedFunction:
    function: Callable[..., Any]

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        # The check is unpickled first, because `function` may refer to names that another version
        # lacks. The result is `function` itself.
        return getitem, ((_VersionCheck(), self.function), 1)


class _VersionCheck:
    def __reduce__(self) -> tuple[Any, ...]:
        return check_source_digest, (compute_source_digest(),)


def check_source_digest(driver_digest: str) -> None:
    """Raise ImportError if this process's task sources do not have `driver_digest`."""
    if compute_source_digest() != driver_digest:
        # The caller's own action evaluates `transform`, so this message is not always translated.
        raise ImportError(_format_message(_VERSION_MISMATCH, "spark.pyspark.python"))


@cache
def compute_source_digest() -> str:
    """Return a hash of the sources of _TASK_PACKAGES, which is independent of their location."""
    digest = hashlib.sha256()
    for package in _TASK_PACKAGES:
        for file in _iter_source_files(files(f"skipstream.{package}")):
            digest.update(file.read_text(encoding="utf-8").encode())  # Normalizes line ends.
    return digest.hexdigest()


def _iter_source_files(directory: Traversable) -> Iterator[Traversable]:
    for entry in sorted(directory.iterdir(), key=attrgetter("name")):
        if entry.name.startswith((".", "__pycache__")):
            continue
        if entry.is_dir():
            yield from _iter_source_files(entry)
        elif entry.name.endswith(".py"):
            yield entry
