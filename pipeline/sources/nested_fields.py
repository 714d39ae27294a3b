"""Lookup of dotted names, such as `meta.body`, in JSON objects and in table schemas.

At each level, a name that contains a dot takes precedence over a nested field.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from skipstream.errors import InputError
from skipstream.pipeline.sources.columns import (
    build_missing_column_error,
    build_missing_field_error,
    get_requested_columns,
    match_column,
)
from skipstream.pipeline.sources.filters import get_filter_fields
from skipstream.settings import InputSettings

# The value of a name that a JSON object lacks.
MISSING: Any = object()


def _iter_name_splits(name: str) -> Iterator[tuple[str, str]]:
    """Yield (parent, remainder) for each dot in `name`, with the longest parent first."""
    index = len(name)
    while (index := name.rfind(".", 0, index)) >= 0:
        yield name[:index], name[index + 1 :]


def get_json_value(record: Mapping[str, Any], name: str, default: Any = None) -> Any:
    if name in record:
        return record[name]
    for parent, remainder in _iter_name_splits(name):
        child = record.get(parent)
        if (
            isinstance(child, dict)
            and (value := get_json_value(child, remainder, MISSING)) is not MISSING
        ):
            return value
    return default


def list_json_names(record: Mapping[str, Any], max_depth: int) -> list[str]:
    """Return the dotted name of each key of `record`, in up to `max_depth` nested objects."""
    names = list(record)
    for key, value in record.items() if max_depth else ():
        if isinstance(value, dict):
            names += [f"{key}.{name}" for name in list_json_names(value, max_depth - 1)]
    return names


class SchemaField(NamedTuple):
    """A field of an Arrow, Spark or Delta schema."""

    name: str
    # The fields of a struct.
    children: Sequence[SchemaField] = ()
    # Whether it is a map with string keys.
    is_map: bool = False


def convert_arrow_fields(fields: Iterable[pa.Field]) -> list[SchemaField]:
    return [
        SchemaField(
            field.name,
            convert_arrow_fields(field.type) if pa.types.is_struct(field.type) else (),
            pa.types.is_map(field.type) and "string" in str(field.type.key_type),
        )
        for field in fields
    ]


def convert_spark_fields(struct: Mapping[str, Any]) -> list[SchemaField]:
    """Convert the JSON form of a struct type, which Spark and Delta share."""
    fields = []
    for field in struct.get("fields", ()):
        data_type = field["type"] if isinstance(field["type"], dict) else {}
        is_map = data_type.get("keyType") == "string"
        fields.append(SchemaField(field["name"], convert_spark_fields(data_type), is_map))
    return fields


@dataclass(frozen=True)
class FieldPath:
    # The column and its nested struct fields, as the schema spells them.
    names: tuple[str, ...]
    # The key to look up if those name a map.
    map_key: str | None = None

    def format_for_spark(self) -> str:
        names = self.names if self.map_key is None else (*self.names, self.map_key)
        return ".".join(f"`{name.replace('`', '``')}`" for name in names)

    def extract_values(self, batch: pa.RecordBatch) -> pa.Array:
        values = batch[self.names[0]]
        for name in self.names[1:]:
            values = pc.struct_field(values, [values.type.get_field_index(name)])
        if self.map_key is None:
            return values
        return pc.map_lookup(values, pa.scalar(self.map_key, values.type.key_type), "first")


def find_field_paths(
    source: object, fields: Sequence[SchemaField], settings: InputSettings
) -> list[FieldPath | None]:
    """Return the paths of the requested columns, followed by those of the filter's fields.

    A path is None for a field of the filter that is missing, if `settings` allow that.
    """
    paths: list[FieldPath | None] = []
    for setting, name in get_requested_columns(settings).items():
        paths.append(_find_path(source, fields, name))
        if paths[-1] is None:
            raise build_missing_column_error(source, name, _list_names(fields), setting)
    for name in get_filter_fields(settings):
        paths.append(_find_path(source, fields, name))
        if paths[-1] is None and settings.max_missing_fraction < 1:
            raise build_missing_field_error(source, name, _list_names(fields))
    return paths


def _find_path(source: object, fields: Sequence[SchemaField], name: str) -> FieldPath | None:
    def find_field(requested: str) -> SchemaField | None:
        matches = match_column(requested, [field.name for field in fields])
        if len(matches) > 1:
            raise InputError(
                f"{source} has more than one column {requested!r}; rename the duplicates"
            )
        return next((field for field in fields if field.name in matches), None)

    if field := find_field(name):
        return FieldPath((field.name,))
    for parent, remainder in _iter_name_splits(name):
        if field := find_field(parent):
            if field.is_map:
                return FieldPath((field.name,), remainder)
            if path := _find_path(source, field.children, remainder):
                return FieldPath((field.name, *path.names), path.map_key)
    return None


def _list_names(fields: Sequence[SchemaField]) -> list[str]:
    nested = (f"{field.name}.{name}" for field in fields for name in _list_names(field.children))
    return [*(field.name for field in fields), *nested]
