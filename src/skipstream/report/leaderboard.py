"""The HTML page of a sweep."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from skipstream.report.charts import escape_text, render_bar_chart, render_table
from skipstream.report.document import render_document

_MAX_BAR_COUNT = 30
_MAX_VALUE_LENGTH = 24

# The formatted value of each key of the grid, and the score.
type ScoredTrial = tuple[Mapping[str, str], float]


def render_leaderboard_page(
    name: str,
    table: Sequence[Sequence[str]],
    scored_trials: Sequence[ScoredTrial],
    errors: Sequence[tuple[str, str]],
) -> str:
    """Render a self-contained page. All text is escaped.

    Args:
        name: The name of the sweep's directory.
        table: The leaderboard, whose first row is the header.
        scored_trials: The successful trials, best first.
        errors: The id and the message of each other trial.
    """
    header, *rows = table
    summary = f"{len(scored_trials)} of {len(rows)} trials succeeded."
    sections = [_render_section("Leaderboard", render_table(rows, header, "leaderboard"))]
    if scored_trials:
        best_parameters = scored_trials[0][0]
        assignments = ", ".join(f"{key}={value}" for key, value in best_parameters.items())
        summary += f" The best has {assignments}."
        scores = [(list(parameters.values()), score) for parameters, score in scored_trials]
        heading = f"Score by {' / '.join(best_parameters)}"
        sections.insert(0, _render_score_chart(heading, scores, is_wide=True))
        if len(best_parameters) > 1:
            sections += _render_mean_scores(scored_trials)
    if errors:
        sections.append(_render_section("Errors", render_table(errors, ["trial", "error"])))
    return render_document(f"skipstream sweep: {name}", summary, "".join(sections))


def _render_mean_scores(scored_trials: Sequence[ScoredTrial]) -> Iterator[str]:
    """Yield a chart for each key of which several values have a score."""
    for key in scored_trials[0][0]:
        scores_by_value = defaultdict(list)
        for parameters, score in scored_trials:
            scores_by_value[parameters[key]].append(score)
        means = [([value], fmean(scores)) for value, scores in scores_by_value.items()]
        if len(means) > 1:
            means.sort(key=lambda item: item[1], reverse=True)
            yield _render_score_chart(f"Mean score by {key}", means, is_wide=False)


def _render_score_chart(
    heading: str, scores: Sequence[tuple[list[str], float]], is_wide: bool
) -> str:
    """Render one bar for each of the first `scores`, labeled with its values."""
    if len(scores) > _MAX_BAR_COUNT:
        heading += f", best {_MAX_BAR_COUNT} of {len(scores)}"
    bars = [
        (" / ".join(map(_truncate_start, values)), max(score, 0), f"{score:.4f}")
        for values, score in scores[:_MAX_BAR_COUNT]
    ]
    return _render_section(heading, render_bar_chart(bars), is_wide)


def _truncate_start(value: str) -> str:
    """Keep the end of a long value, which is where paths differ."""
    return value if len(value) <= _MAX_VALUE_LENGTH else "…" + value[1 - _MAX_VALUE_LENGTH :]


def _render_section(heading: str, content: str, is_wide: bool = True) -> str:
    css_class = "wide" if is_wide else ""
    return f'<section class="{css_class}"><h2>{escape_text(heading)}</h2>{content}</section>'
