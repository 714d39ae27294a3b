"""The base class of a settings section, and the types of its fields."""

import codecs
import os
import re
from typing import Annotated, Any, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationInfo,
    field_validator,
)

from skipstream.settings.filter_syntax import parse_filter
from skipstream.storage.path import StoragePath


def _normalize_encoding(name: str) -> str:
    try:
        "".encode(name)  # Rejects codecs that are not text encodings, such as base64.
        return codecs.lookup(name).name.removesuffix("-sig")
    except LookupError:
        raise ValueError("unknown text encoding; use a Python codec name such as utf-8") from None


def _parse_delimiter(text: str) -> str:
    text = {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
    if len(text) != 1 or text in "\r\n":
        raise ValueError("must be one character, `tab` or `space`")
    return text


def _validate_table_name(name: str) -> str:
    """Accept only a multipart identifier, because `name` becomes part of SQL statements."""
    part = r"(\w+|`[^`$]+`)"
    if not re.fullmatch(rf"{part}(\.{part})*", name):
        raise ValueError("must be [catalog.][database.]table, with backticks around other names")
    return name


def _join_conditions(value: Any) -> Any:
    """Return a list of expressions as one that requires all of them."""
    if not isinstance(value, list | tuple):
        return value
    if not all(isinstance(item, str) for item in value):
        raise ValueError("must be an expression such as `language = en`, or a list of them")
    return " and ".join(f"({_validate_filter(item)})" for item in value) or None


def _validate_filter(expression: str) -> str:
    parse_filter(expression)
    return expression.strip()


def _wrap_single_path(value: Any) -> Any:
    paths = [value] if isinstance(value, str | os.PathLike) else value or []
    return [os.fspath(path) if isinstance(path, os.PathLike) else path for path in paths]


OptionalFilter = Annotated[
    Annotated[str, AfterValidator(_validate_filter)] | None, BeforeValidator(_join_conditions)
]
TableName = Annotated[str, AfterValidator(_validate_table_name)]
Encoding = Annotated[str, AfterValidator(_normalize_encoding)]
Delimiter = Annotated[str, AfterValidator(_parse_delimiter)]
Uri = Annotated[str, AfterValidator(lambda text: StoragePath.parse(text).uri)]
Uris = Annotated[tuple[Uri, ...], BeforeValidator(_wrap_single_path)]


class SettingsSection(BaseModel):
    """Base class of an immutable group of settings that rejects unknown keys."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @field_validator("*", mode="before")
    @classmethod
    def _reject_misplaced_boolean(cls, value: Any, info: ValidationInfo) -> Any:
        """Pydantic would otherwise read `dim=True` as 1."""
        annotation = cls.model_fields[info.field_name or ""].annotation
        if isinstance(value, bool) and bool not in (annotation, *get_args(annotation)):
            raise ValueError("must not be a boolean")
        return value
