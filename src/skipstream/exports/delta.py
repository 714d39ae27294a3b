"""The Delta export, which replaces the content of a Delta table in one commit."""

from collections.abc import Iterator

import pyarrow as pa

from skipstream.errors import InputError, require_extra
from skipstream.exports.atomic_write import check_outside_table
from skipstream.exports.writers import ExportSource, require_trained_words
from skipstream.storage.errors import translate_storage_error
from skipstream.storage.object_stores import S3Backend, get_s3_endpoint
from skipstream.storage.path import StoragePath
from skipstream.tables.model import Model

_SCHEMA = pa.schema(
    {"id": pa.int32(), "word": pa.string(), "count": pa.int64(), "vector": pa.list_(pa.float32())}
)
# Written first, so that a retry recognizes the data files of an interrupted first export.
_MARKER_FILE = ".delta.skipstream"


def check_delta_target(directory: StoragePath) -> None:
    """Raise InputError unless `directory` is empty or a Delta table with the exported columns."""
    require_extra("delta", "deltalake")
    from deltalake import DeltaTable
    from deltalake.exceptions import DeltaError

    check_outside_table(directory / _MARKER_FILE)
    if (directory / "_delta_log").list_file_sizes(recursive=False):
        try:
            table = DeltaTable(directory.uri, storage_options=_get_storage_options(directory))
        except DeltaError as error:
            raise InputError(f"{directory}: {error}; choose another --to") from error
        names = {field.name for field in table.schema().fields}
        if not {"word", "vector"} <= names <= set(_SCHEMA.names):
            raise InputError(
                f"{directory} is a Delta table with the columns {', '.join(sorted(names))}, which "
                "an export would replace; delete it or choose another --to"
            )
    elif directory.is_file() or (
        directory.list_entries() and not (directory / _MARKER_FILE).is_file()
    ):
        raise InputError(
            f"{directory} exists and is not a Delta table; delete it or choose another --to"
        )


def write_delta(model: Model, source: ExportSource, directory: StoragePath) -> None:
    """Stream `source` to the table at `directory`. After an error, nothing is committed."""
    from deltalake import write_deltalake
    from deltalake.exceptions import DeltaError

    source_errors: list[BaseException] = []

    def iter_batches() -> Iterator[pa.RecordBatch]:
        try:
            for batch in source.iter_record_batches():
                yield batch.cast(_SCHEMA)
            if not model.is_current():
                raise FileNotFoundError(f"{model.output} was replaced during the export")
            require_trained_words(model, source.row_count)
        except BaseException as error:  # deltalake keeps only the message.
            source_errors.append(error)
            raise

    (directory / _MARKER_FILE).write_bytes(b"")
    try:
        write_deltalake(
            directory.uri,
            pa.RecordBatchReader.from_batches(_SCHEMA, iter_batches()),
            mode="overwrite",
            schema_mode="overwrite",
            storage_options=_get_storage_options(directory),
        )
    except Exception as error:
        if source_errors:
            raise source_errors[0] from None
        if isinstance(error, DeltaError | OSError):
            raise translate_storage_error(f"could not write {directory}", OSError(error)) from error
        raise


def _get_storage_options(directory: StoragePath) -> dict[str, str]:
    """Return the options that deltalake's own storage client cannot get from the environment."""
    if not isinstance(directory.backend, S3Backend):
        return {}
    options = {"aws_region": directory.backend.region}
    if endpoint := get_s3_endpoint():
        options |= {
            "aws_endpoint_url": endpoint,
            "aws_allow_http": str(endpoint.startswith("http:")).lower(),
        }
    return options
