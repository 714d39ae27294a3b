"""Identifies the header, the word columns and the score column of a similarity file."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

# A header name, or a 1-based column number.
type ColumnSelector = str | int

# The patterns match the result of `normalize_name`.
_SCORE_NAME = re.compile(
    r"(human|gold|mean|avg|average|sim|similarity|relatedness|rating|scores?|simlex\d*)+"
)
_INDEX_NAME = re.compile(r"(pair|row|line)?(id|index|no|nr|number)?|unnamed\d+")
_WORD_STEM = re.compile(r"w|word|term|item|token|lemma|concept|entity|phrase|verb|noun")
_ORDINALS = (
    ("1", "2"),
    ("a", "b"),
    ("one", "two"),
    ("first", "second"),
    ("left", "right"),
    ("source", "target"),
    ("cue", "target"),
)
# A mistyped number, a spreadsheet error such as #DIV/0!, or a marker of a missing value.
_INVALID_SCORE = re.compile(
    r"^\W*+(\d|(n/?a|nan|null|none|inf|missing|unknown|tbd|)$)|[.,:]\d|^#.*[!?]$", re.IGNORECASE
)
# The maximum number of distinct values in a column of labels, such as parts of speech.
_MAX_LABEL_COUNT = 16
_NAMING_REMEDY = "name the columns word1, word2 and score in a header line, or select"


class ColumnError(ValueError):
    """The columns cannot be determined. The message ends with the remedy."""


def parse_score(cell: str) -> float | None:
    """Return `cell` as a finite float, or None. Accepts a decimal comma and a Unicode minus."""
    try:
        score = float(cell.replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        return None
    return score if math.isfinite(score) and "_" not in cell else None


def normalize_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def is_column_name(cell: str) -> bool:
    """Return whether `cell` can name a score column, as opposed to being a bad score."""
    return parse_score(cell) is None and not _INVALID_SCORE.search(cell)


def has_known_names(cells: list[str]) -> bool:
    """Return whether `cells` has three or more names, which identify the words or the score."""
    if sum(map(is_column_name, cells)) < 3:
        return False
    return bool(_find_score_names(cells) or _find_word_names(cells))


def is_header(cells: list[str], body: Sequence[list[str]]) -> bool:
    """Return whether `cells` names the columns of `body`, as opposed to being a row of data."""
    table = Columns.from_rows([], body)
    numeric_indices = [index for index in table.find_numeric_indices() if index < len(cells)]
    names = cells[1:] if cells[0] == "" else cells
    if names == [str(index) for index in range(max(3, len(names)))]:  # pandas' default names
        return len(numeric_indices) < len(cells)
    if sum(map(is_column_name, cells)) < 3:
        return False
    if numeric_indices and not any(is_column_name(cells[index]) for index in numeric_indices):
        return False
    if has_known_names(cells):
        return True
    # Unknown names. A number or a word that recurs in the body indicates a row of data.
    body_cells = {cell for row in body if row != cells for cell in row}
    tokens = " ".join(cells[:3]).split()
    return body_cells.isdisjoint(cells[:3]) and all(parse_score(token) is None for token in tokens)


def _find_score_names(header: list[str]) -> list[int]:
    names = list(map(normalize_name, header))
    exact_indices = [index for index, name in enumerate(names) if name == "score"]
    return exact_indices or [i for i, name in enumerate(names) if _SCORE_NAME.fullmatch(name)]


def _find_word_names(header: list[str]) -> list[tuple[int, int, str]]:
    """Return (index, index, stem) for the names that differ only by an ordinal, as w1 and w2 do."""
    indices = {normalize_name(name): index for index, name in enumerate(header)}
    matches = []
    for name, index in indices.items():
        for first, second in _ORDINALS:
            prefix, suffix = name.removesuffix(first), name.removeprefix(first)
            for stem, other_name in ((prefix, prefix + second), (suffix, second + suffix)):
                if stem != name and other_name in indices and not other_name.isdigit():
                    matches.append((index, indices[other_name], stem))
    return list(dict.fromkeys(matches))


@dataclass(frozen=True)
class Columns:
    """The columns of a similarity file."""

    # Empty if the file has no header.
    header: list[str]
    # The non-empty cells of each column.
    values: list[list[str]]

    @classmethod
    def from_rows(cls, header: list[str], rows: Iterable[list[str]]) -> Columns:
        values: list[list[str]] = [[] for _ in header]
        for row in rows:
            values += [[] for _ in range(len(row) - len(values))]
            for column, cell in zip(values, row, strict=False):
                if cell:
                    column.append(cell)
        return cls(header, values)

    def get_label(self, index: int) -> str:
        """Return the header name of a column, or else its 1-based number."""
        return "".join(self.header[index : index + 1]) or f"column {index + 1}"

    def find_numeric_indices(self) -> list[int]:
        """Return the indices of the columns in which at least half of the cells are numbers."""
        return [
            index
            for index, cells in enumerate(self.values)
            if 2 * sum(parse_score(cell) is not None for cell in cells) >= max(1, len(cells))
        ]

    def select(
        self, word_columns: Sequence[ColumnSelector] | None, score_column: ColumnSelector | None
    ) -> tuple[int, int, int]:
        """Return the indices of the first word, the second word and the score.

        Explicit selectors take precedence over header names, and those over the content.
        Raises ColumnError if more than one reading remains.
        """
        word_indices = [self._resolve_selector(selector) for selector in word_columns or ()]
        score_indices = [] if score_column is None else [self._resolve_selector(score_column)]
        numeric_indices = self.find_numeric_indices()
        word_indices = word_indices or self._find_named_words(score_indices, numeric_indices)
        score_indices = score_indices or _find_score_names(self.header)
        candidates = [index for index, cells in enumerate(self.values) if cells]
        # Among three columns, a consecutive first one holds item ids if the last is the score.
        has_item_ids = len(candidates) <= 3 and candidates[-1] in numeric_indices
        if not has_item_ids and self._is_row_index(candidates[0]):
            del candidates[0]
        candidates = [index for index in candidates if index not in word_indices]
        score_index = self._choose_score(
            score_indices or [index for index in candidates if index in numeric_indices],
            candidates,
            is_positional=not (score_indices or word_indices),
        )
        candidates = [index for index in candidates if index != score_index]
        word_indices = word_indices or self._choose_words(candidates, numeric_indices, score_index)
        if len(word_indices) != 2 or len({*word_indices, score_index}) != 3:
            raise ColumnError("expected two word columns and a score column; select three columns")
        return word_indices[0], word_indices[1], score_index

    def _resolve_selector(self, selector: ColumnSelector) -> int:
        """Return the index of the column with the name `selector`, or else with that number."""
        if isinstance(selector, str) and self.header.count(selector) == 1:
            return self.header.index(selector)
        if str(selector).isdecimal() and 1 <= int(selector) <= len(self.values):
            return int(selector) - 1
        raise ColumnError(
            f"no unique column {selector!r} among {self._format_labels(range(len(self.values)))}; "
            f"select a header name or a number from 1 to {len(self.values)}"
        )

    def _find_named_words(self, excluded: list[int], numeric_indices: list[int]) -> list[int]:
        matches = [match for match in _find_word_names(self.header) if not {*match} & {*excluded}]
        # Numeric pairs with another stem, such as rater1 and rater2, are not words.
        matches = [match for match in matches if _WORD_STEM.fullmatch(match[2])] or [
            match for match in matches if not {*match} & {*numeric_indices}
        ]
        if len(matches) > 1:
            raise self._build_word_error([index for match in matches for index in match[:2]])
        return [index for match in matches for index in match[:2]]

    def _is_row_index(self, index: int) -> bool:
        """Return whether a column numbers the rows, as pandas, R and spreadsheets write it."""
        if self.header and _INDEX_NAME.fullmatch(normalize_name(self.header[index])):
            return True
        cells = self.values[index]
        return all(map(str.isdecimal, cells)) and all(
            float(second) == float(first) + 1 for first, second in pairwise(cells)
        )

    def _choose_score(self, indices: list[int], candidates: list[int], is_positional: bool) -> int:
        if len(indices) == 1:
            return indices[0]
        # Item ids are numeric too. With no numeric column, the error names the first bad line.
        if is_positional and len(candidates) == 3 and (candidates[2] in indices or not indices):
            return candidates[2]
        if not indices and len(candidates) == 1:
            return candidates[0]
        reason = f"any of {self._format_labels(indices)}" if indices else "no numeric column"
        raise ColumnError(
            f"the score column is ambiguous ({reason}); {_NAMING_REMEDY} it with --score-column"
        )

    def _choose_words(
        self, candidates: list[int], numeric_indices: list[int], score_index: int
    ) -> list[int]:
        if len(candidates) == 2:
            return candidates
        text_indices = [index for index in candidates if index not in numeric_indices]
        word_indices, other_indices = text_indices[:2], text_indices[2:]
        # Text between the words and the score must be labels, or it could be a word itself.
        if len(word_indices) == 2 and all(
            word_indices[1] < score_index < index or self._is_label_column(index, word_indices)
            for index in other_indices
        ):
            return word_indices
        if len(candidates) < 2:
            raise ColumnError("expected two word columns, but one is empty; fill it in")
        raise self._build_word_error(candidates)

    def _is_label_column(self, index: int, word_indices: list[int]) -> bool:
        labels = set(self.values[index])
        word_sets = [set(self.values[word_index]) for word_index in word_indices]
        if len(labels) > _MAX_LABEL_COUNT or any(labels & words for words in word_sets):
            return False
        is_abbreviated = all(len(label) == 1 or label.isupper() for label in labels)
        return is_abbreviated or all(2 * len(labels) <= len(words) for words in word_sets)

    def _build_word_error(self, indices: Iterable[int]) -> ColumnError:
        return ColumnError(
            f"the word columns are ambiguous (any two of {self._format_labels(indices)}); "
            f"{_NAMING_REMEDY} them with --word-columns"
        )

    def _format_labels(self, indices: Iterable[int]) -> str:
        return ", ".join(map(self.get_label, list(indices)[:20]))
