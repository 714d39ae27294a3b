"""Evaluation result types, and the record that stores a model's latest evaluation.

Field and property names are also the JSON keys of that record and of `skipstream evaluate --json`.
"""

import hashlib
import json
import logging
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import FiniteFloat, PositiveInt, TypeAdapter, computed_field

from skipstream.errors import DamagedError, InputError
from skipstream.storage.metadata import StoredRecord, read_record, write_record
from skipstream.tables.model import Model, get_vector_matrix, iter_vector_batches
from skipstream.tables.names import WORK_DIRECTORY

log = logging.getLogger(__name__)

EVALUATION_FILE = f"{WORK_DIRECTORY}/evaluation.json"
# A record without a digest applies unless the vectors were written after it. Copying a directory
# can reorder modification times by this much.
_COPY_TOLERANCE_NS = 1_000_000_000


@dataclass(frozen=True)
class SimilarityResult:
    """The result for one word similarity file.

    Attributes:
        name: The file name.
        spearman: The rank correlation of cosines with the file's scores. It is 0 if fewer than
            two pairs were scored, or if the cosines or the scores are constant. It is NaN if a
            scored vector is not finite.
        scored: The number of pairs in which both words have a vector.
        total: The number of pairs in the file.
        columns: The columns that were read as the first word, the second word and the score. Each
            is a header name, or a label such as "column 3".
    """

    name: str
    spearman: float
    scored: int
    total: PositiveInt
    columns: tuple[str, ...] = ()

    @computed_field  # type: ignore[prop-decorator]
    @property
    def coverage(self) -> float:
        """The fraction of pairs that were scored."""
        return self.scored / self.total


@dataclass(frozen=True)
class AnalogyResult:
    """The result for one analogy file or for one of its sections.

    Attributes:
        name: The file name or section name.
        correct: The number of correctly answered questions.
        scored: The number of questions whose four words are in the searched vocabulary.
        total: The number of questions.
        sections: For a file, the result of each section. For a section, empty.
    """

    name: str
    correct: int
    scored: int
    total: PositiveInt
    sections: tuple[AnalogyResult, ...] = ()

    @computed_field  # type: ignore[prop-decorator]
    @property
    def accuracy(self) -> float:
        """The fraction of scored questions that were answered correctly; 0 if none was scored."""
        return self.correct / max(self.scored, 1)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def coverage(self) -> float:
        """The fraction of questions that were scored."""
        return self.scored / self.total


@dataclass(frozen=True)
class RankingMetrics:
    """The quality of one ranking method, as means over the scored targets.

    Attributes:
        hit_rate: The fraction of targets with rank <= `top_k`.
        ndcg: The mean of 1 / log2(1 + rank), with 0 for rank > `top_k`.
        mrr: The mean of 1 / rank, with no cutoff.
        catalog_coverage: The fraction of recommendable items that are in some top `top_k`.
        overall_hit_rate: `hit_rate` over all targets, with each unscored one as a miss.
    """

    hit_rate: float
    ndcg: float
    mrr: float
    catalog_coverage: float
    overall_hit_rate: float


@dataclass(frozen=True)
class NextItemResult:
    """The result of predicting held-out events.

    Attributes:
        name: The name of the holdout directory.
        top_k: The length of each recommendation list.
        model: The metrics of `Embeddings.recommend`. They are NaN if a vector is not finite.
        popularity: The metrics of ranking by training count, on the same targets.
        scored: The number of targets that are in the vocabulary and have a query.
        total: The number of targets.
        unknown_targets: The number of targets that are out of vocabulary.
        repeated_targets: The number of targets that occur earlier in their group.
        exclude_seen: Whether the earlier items of a group were excluded from its rankings.
    """

    name: str
    top_k: PositiveInt
    model: RankingMetrics
    popularity: RankingMetrics
    scored: int
    total: PositiveInt
    unknown_targets: int
    repeated_targets: int
    exclude_seen: bool

    @computed_field  # type: ignore[prop-decorator]
    @property
    def coverage(self) -> float:
        """The fraction of targets that were scored."""
        return self.scored / self.total


@dataclass(frozen=True)
class Evaluation:
    """The results for a set of files.

    Attributes:
        similarity: One result per similarity file.
        analogies: One result per analogy file.
        next_item: The result on held-out events, if they were evaluated.
    """

    similarity: list[SimilarityResult]
    analogies: list[AnalogyResult]
    next_item: NextItemResult | None = None

    @property
    def results(self) -> list[SimilarityResult | AnalogyResult | NextItemResult]:
        """Every result, in the order of `scores`."""
        return [*self.similarity, *self.analogies, *([self.next_item] if self.next_item else [])]

    @property
    def scores(self) -> list[float]:
        """The Spearman correlation or accuracy of each file, then the next-item hit rate."""
        correlations = [result.spearman for result in self.similarity]
        accuracies = [result.accuracy for result in self.analogies]
        hit_rates = [self.next_item.model.hit_rate] if self.next_item else []
        return correlations + accuracies + hit_rates

    @property
    def score(self) -> float:
        """The unweighted mean of `scores`."""
        return float(np.mean(self.scores))

    def to_dict(self) -> dict[str, Any]:
        """Return `score` and the attributes that are not None as JSON values, with None for NaN."""
        score = None if math.isnan(self.score) else self.score
        content = TypeAdapter(Evaluation).dump_json(self, exclude_none=True)
        return {"score": score, **json.loads(content)}


class EvaluationRecord(StoredRecord):
    """The content of `EVALUATION_FILE`."""

    # The fingerprint of the evaluated `embeddings/` table.
    model: str
    score: FiniteFloat
    similarity: list[SimilarityResult]
    analogies: list[AnalogyResult]
    next_item: NextItemResult | None = None
    # A forced retrain keeps the fingerprint but can change the vectors. Release 0.1.0 stored none.
    vector_digest: str | None = None


def compute_vector_digest(model: Model) -> str:
    """Return the SHA-256 of the vectors of `model`, which are read in batches."""
    digest = hashlib.sha256()
    for batch in iter_vector_batches(model.embeddings, model.dim, ["vector"]):
        digest.update(get_vector_matrix(batch))
    return digest.hexdigest()


def save_evaluation(model: Model, evaluation: Evaluation) -> None:
    """Store `evaluation` in the output directory of `model`, replacing any previous one.

    The caller must prevent a replacement of `model` between its evaluation and this call, or else
    use `write_evaluation_record`.
    """
    write_evaluation_record(model, evaluation, compute_vector_digest(model))


def write_evaluation_record(model: Model, evaluation: Evaluation, vector_digest: str) -> None:
    """Store `evaluation` for the vectors that had `vector_digest` before they were loaded."""
    file = model.output / EVALUATION_FILE
    if math.isnan(evaluation.score):  # JSON has no NaN.
        file.delete()
        return
    record = EvaluationRecord(
        model=model.embeddings.manifest.fingerprint,
        score=evaluation.score,
        similarity=evaluation.similarity,
        analogies=evaluation.analogies,
        next_item=evaluation.next_item,
        vector_digest=vector_digest,
    )
    write_record(file, record)


def load_evaluation(model: Model) -> Evaluation | None:
    """Return the stored evaluation, or None if it is missing, unreadable or of other vectors."""
    file = model.output / EVALUATION_FILE
    try:
        if not file.is_file():
            return None
        record = read_record(file, EvaluationRecord)
    except DamagedError, InputError, PermissionError:
        log.warning("ignoring %s, which is unreadable; `skipstream evaluate` replaces it", file)
        return None
    if record.model != model.embeddings.manifest.fingerprint:
        return None
    if record.vector_digest is None:
        written_time_ns = max(path.get_info().mtime_ns or 0 for path in model.embeddings.paths)
        is_current = written_time_ns <= file.get_info().mtime_ns + _COPY_TOLERANCE_NS
    else:
        is_current = record.vector_digest == compute_vector_digest(model)
    evaluation = Evaluation(record.similarity, record.analogies, record.next_item)
    return evaluation if is_current and evaluation.results else None
