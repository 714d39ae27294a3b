"""Formats a sweep's leaderboard, and writes its Parquet, HTML and YAML files."""

import io
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from ruamel.yaml import YAML

from skipstream.orchestration.registry import STAGES
from skipstream.orchestration.sweep.grid import Trial
from skipstream.orchestration.sweep.results import TrialResult
from skipstream.report.leaderboard import render_leaderboard_page
from skipstream.storage.path import StoragePath

PARQUET_FILE, HTML_FILE, BEST_SETTINGS_FILE = "leaderboard.parquet", "leaderboard.html", "best.yaml"
RESULT_FILES = (PARQUET_FILE, HTML_FILE, BEST_SETTINGS_FILE)
_FLOAT_COLUMNS = ("score", "coverage", "training_seconds", "evaluation_seconds")


def format_leaderboard(results: Sequence[TrialResult]) -> list[list[str]]:
    """Return a header row, and one row for each of the ranked `results`."""
    file_names = list(dict.fromkeys(name for result in results for name in result.scores))
    if len(file_names) == 1:  # Its score is the mean.
        file_names = []
    keys = results[0].parameters
    rows = [["trial", "status", *keys, "score", *file_names, "coverage", "training"]]
    for result in results:
        figures = [
            (result.score, "{:.4f}"),
            *((result.scores.get(name), "{:.4f}") for name in file_names),
            (result.coverage, "{:.0%}"),
            (result.training_seconds, "{:.1f} s"),
        ]
        rows.append(
            [
                _get_trial_id(result),
                result.status,
                *map(_format_value, result.parameters.values()),
                *("" if value is None else pattern.format(value) for value, pattern in figures),
            ]
        )
    return rows


def write_result_files(
    output: StoragePath, results: Sequence[TrialResult], best_trial: Trial | None
) -> None:
    """Write RESULT_FILES for the ranked `results`. Without `best_trial`, there is no YAML file."""
    buffer = pa.BufferOutputStream()
    pq.write_table(_build_table(results), buffer, write_page_checksum=True)
    (output / PARQUET_FILE).write_bytes(buffer.getvalue().to_pybytes())
    page = render_leaderboard_page(
        output.name,
        format_leaderboard(results),
        [
            ({key: _format_value(value) for key, value in result.parameters.items()}, result.score)
            for result in results
            if result.status == "ok" and result.score is not None
        ],
        [(_get_trial_id(result), result.error) for result in results if result.error],
    )
    (output / HTML_FILE).write_bytes(page.encode())
    if best_trial:
        (output / BEST_SETTINGS_FILE).write_bytes(_format_settings(best_trial).encode())
    else:
        (output / BEST_SETTINGS_FILE).delete()


def _get_trial_id(result: TrialResult) -> str:
    return StoragePath.parse(result.output).name


def _format_value(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return "null" if value is None else str(value)


def _build_table(results: Sequence[TrialResult]) -> pa.Table:
    columns = {"rank": pa.array(range(1, len(results) + 1), pa.int32())}
    for key in results[0].parameters:
        values = [result.parameters[key] for result in results]
        # pairs.subsample, for example, is either a number or "auto".
        if any(isinstance(value, str) for value in values):
            values = [None if value is None else str(value) for value in values]
        columns[key] = pa.array(values)
    for name in (*_FLOAT_COLUMNS, "status", "error", "output"):
        column_type = pa.float64() if name in _FLOAT_COLUMNS else pa.string()
        columns[name] = pa.array([getattr(result, name) for result in results], column_type)
    scores = [list(result.scores.items()) for result in results]
    columns["scores"] = pa.array(scores, pa.map_(pa.string(), pa.float64()))
    return pa.table(columns)


def _format_settings(trial: Trial) -> str:
    """Return the given settings that affect the model. Those left out may hold credentials."""
    sections: dict[str, Any] = {}
    for key, value in trial.settings.to_flat_dict().items():
        if key in trial.overrides and any(stage.depends_on_setting(key) for stage in STAGES):
            section, _, name = key.rpartition(".")
            (sections.setdefault(section, {}) if section else sections)[name] = value
    yaml, stream = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style = False
    yaml.dump(sections, stream)
    return stream.getvalue()
