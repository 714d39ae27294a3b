"""The parser of input.filter. An expression is data: no part of it is ever run as code."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import Literal, NamedTuple

type Constant = str | int | float | bool | datetime
type Condition = Comparison | Negation | Junction

_MAX_LENGTH = 100_000
_MAX_DEPTH = 32
NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_INTEGER = re.compile(r"[-+]?[0-9]{1,100}")
_ISO_TIME = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}([T ][0-9]{2}:.*)?")
_TOKEN = re.compile(
    r"""\s*(?:(?P<string>'(?:[^']|'')*+'|"(?:[^"]|"")*+")|(?P<name>`(?:[^`]|``)++`)
    |(?P<symbol>[<>!=]=|<>|[<>=()\[\],])|(?P<word>[\w.:/+@-]+)|(?P<invalid>\S))""",
    re.VERBOSE,
)
_OPERATORS = ("=", "==", "!=", "<>", "<", "<=", ">", ">=")
_KEYWORDS = ("and", "or", "not")


@dataclass(frozen=True)
class Comparison:
    field: str
    operator: Literal["in", "<", "<=", ">", ">=", "is null"]
    # All of one kind: strings, numbers, booleans or times. Equality is `in` with one constant.
    constants: tuple[Constant, ...] = ()


@dataclass(frozen=True)
class Negation:
    operand: Condition


@dataclass(frozen=True)
class Junction:
    operator: Literal["and", "or"]
    operands: tuple[Condition, ...]


class _Token(NamedTuple):
    kind: str
    text: str


@lru_cache(maxsize=16)
def parse_filter(expression: str) -> Condition:
    """Return the syntax tree of `expression`. Raises ValueError, which names the cause."""
    if len(expression) > _MAX_LENGTH:
        raise ValueError(f"longer than {_MAX_LENGTH:,} characters; filter the input beforehand")
    parser = _Parser(expression)
    condition = parser.parse_disjunction(0)
    if parser.next_token.kind != "end":
        raise parser.build_error("`and` or `or`; quote a value that contains spaces or symbols")
    return condition


def iter_comparisons(condition: Condition) -> Iterator[Comparison]:
    match condition:
        case Comparison():
            yield condition
        case Negation(operand):
            yield from iter_comparisons(operand)
        case Junction(_, operands):
            for operand in operands:
                yield from iter_comparisons(operand)


def parse_number(text: str) -> int | float:
    """Convert a match of NUMBER. An integer stays exact."""
    return int(text) if _INTEGER.fullmatch(text) else float(text)


def parse_time(text: str) -> datetime:
    """Convert an ISO 8601 date or time, in UTC unless it has an offset. Raises ValueError."""
    time = datetime.fromisoformat(text)
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def get_constant_kind(constant: Constant) -> str:
    return {str: "string", bool: "boolean", datetime: "time"}.get(type(constant), "number")


class _Parser:
    def __init__(self, expression: str) -> None:
        matches = _TOKEN.finditer(expression.strip())
        self._tokens = (_Token(str(match.lastgroup), match[0].lstrip()) for match in matches)
        self.next_token = _Token("end", "")
        self._advance()

    def build_error(self, expected: str) -> ValueError:
        kind, text = self.next_token
        return ValueError(
            f"found {'the end' if kind == 'end' else repr(text)}, expected {expected}"
        )

    def parse_disjunction(self, depth: int) -> Condition:
        return self._parse_junction(
            "or", lambda: self._parse_junction("and", lambda: self._parse_operand(depth))
        )

    def _advance(self) -> _Token:
        token, self.next_token = self.next_token, next(self._tokens, _Token("end", ""))
        return token

    def _accept(self, *texts: str) -> str | None:
        """Consume and return the next token if it is one of the keywords or symbols `texts`."""
        return self._advance().text.lower() if self.next_token.text.lower() in texts else None

    def _expect(self, *texts: str) -> str:
        if text := self._accept(*texts):
            return text
        raise self.build_error(f"`{texts[0]}`")

    def _parse_junction(
        self, operator: Literal["and", "or"], parse_operand: Callable[[], Condition]
    ) -> Condition:
        operands = [parse_operand()]
        while self._accept(operator):
            operands.append(parse_operand())
        return operands[0] if len(operands) == 1 else Junction(operator, tuple(operands))

    def _parse_operand(self, depth: int) -> Condition:
        if depth > _MAX_DEPTH:
            raise ValueError(f"nested more than {_MAX_DEPTH} levels; simplify the expression")
        if self._accept("not"):
            return Negation(self._parse_operand(depth + 1))
        if self._accept("("):
            condition = self.parse_disjunction(depth + 1)
            self._expect(")")
            return condition
        if (
            self.next_token.kind not in ("word", "name")
            or self.next_token.text.lower() in _KEYWORDS
        ):
            raise self.build_error("a field name, as in `language = en`")
        kind, text = self._advance()
        return self._parse_comparison(_unquote(text) if kind == "name" else text)

    def _parse_comparison(self, field: str) -> Condition:
        if self._accept("is"):
            is_negated = bool(self._accept("not"))
            self._expect("null")
            comparison = Comparison(field, "is null")
        elif operator := self._accept(*_OPERATORS):
            constant = self._parse_constant()
            is_negated = operator in ("!=", "<>")
            if operator not in ("<", "<=", ">", ">="):
                operator = "in"
            elif isinstance(constant, bool):
                raise ValueError(f"{field} {operator} has a boolean operand; use = or !=")
            comparison = Comparison(field, operator, (constant,))  # type: ignore[arg-type]
        else:
            is_negated = bool(self._accept("not"))
            if not self._accept("in"):
                raise self.build_error(f"=, !=, <, <=, >, >=, in, not in or is null after {field}")
            comparison = Comparison(field, "in", self._parse_list(field))
        return Negation(comparison) if is_negated else comparison

    def _parse_list(self, field: str) -> tuple[Constant, ...]:
        closing_bracket = ")" if self._expect("(", "[") == "(" else "]"
        constants = [self._parse_constant()]
        while self._accept(","):
            constants.append(self._parse_constant())
        self._expect(closing_bracket)
        if len(kinds := sorted(set(map(get_constant_kind, constants)))) > 1:
            raise ValueError(
                f"the list for {field} has a {kinds[0]} and a {kinds[1]}; use one type"
            )
        return tuple(constants)

    def _parse_constant(self) -> Constant:
        kind, text = self.next_token
        if text.lower() == "null" or text in ("''", '""', "None"):
            raise self.build_error("a value; `is null` and `is not null` test for an empty field")
        if kind not in ("word", "string") or text.lower() in _KEYWORDS:
            raise self.build_error("a value; quote one that is a keyword or contains symbols")
        self._advance()
        string = unicodedata.normalize("NFC", _unquote(text).strip() if kind == "string" else text)
        if _ISO_TIME.fullmatch(string):
            return parse_time(string)
        if kind == "string":
            return string
        if text.lower() in ("true", "false"):
            return text.lower() == "true"
        return parse_number(text) if NUMBER.fullmatch(text) else string


def _unquote(text: str) -> str:
    return text[1:-1].replace(2 * text[0], text[0])
