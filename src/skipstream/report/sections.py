"""The sections of the HTML report, one function each."""

from collections.abc import Sequence

import numpy as np

from skipstream.arrays import ceil_div, to_numpy_view
from skipstream.evaluation.formatting import format_next_item_protocol, format_result_tables
from skipstream.evaluation.results import load_evaluation
from skipstream.reader.embeddings import Embeddings
from skipstream.reader.labels import read_model_labels
from skipstream.report.active_settings import get_active_settings
from skipstream.report.charts import (
    Axis,
    escape_text,
    format_compact_number,
    render_bar_chart,
    render_line_chart,
    render_table,
    render_word_map,
    truncate_label,
)
from skipstream.report.projection import assign_clusters, project_tsne
from skipstream.storage.path import AnyPath
from skipstream.tables.counters import (
    Counters,
    EmbeddingCounters,
    PairCounters,
    TokenCounters,
    VocabCounters,
)
from skipstream.tables.journal import read_timings
from skipstream.tables.model import Model

CLUSTER_COLORS = ("1f6feb", "d1600f", "1a8a4a", "c9357f", "8257e5", "0e8a96", "9a7500", "d23b3b")

# Unless the caller names words, only this many of the most frequent vectors are loaded, so that a
# large model does not need a large machine.
_MAX_LOADED_WORD_COUNT = 30_000
_MAP_WORD_COUNT = 400
_SAMPLED_WORD_COUNT = 16
_NEIGHBOR_COUNT = 5
_MAX_TITLE_LENGTH = 48
_NOT_RECORDED = "Not recorded."


def render_sections(model: Model, words: Sequence[str], labels_path: AnyPath | None = None) -> str:
    """Render all sections. `words` are the queries of the neighbors section, and may be empty."""
    limit = None if words else _MAX_LOADED_WORD_COUNT
    embeddings = Embeddings.from_model(model, limit, subwords=bool(words))
    labels = {} if labels_path is None else read_model_labels(labels_path, embeddings)
    sections = [
        _render_stage_counts(model),
        _render_timings(model),
        _render_rank_frequency(model),
        _render_loss(model),
        _render_neighbors(embeddings, words, labels),
        _render_evaluation(model, is_wide=bool(labels)),
        _render_word_map(
            embeddings, labels, is_text=model.settings.get("input.format") != "events"
        ),
        _render_settings(model),
    ]
    return "".join(sections)


def _render_section(title: str, caption: str, content: str = "", is_wide: bool = False) -> str:
    start_tag = '<section class="wide">' if is_wide else "<section>"
    heading = f"<h2>{escape_text(title)}</h2><p>{escape_text(caption)}</p>"
    return f"{start_tag}{heading}{content}</section>\n"


def _get_upstream_counters[C: Counters](
    model: Model, table_name: str, counters_type: type[C]
) -> C | None:
    """Return the counters of an upstream table, if the model's manifest has a copy of them."""
    counters = model.counters.get("upstream", {}).get(table_name)
    return None if counters is None else counters_type.from_dict(counters)


def _render_stage_counts(model: Model) -> str:
    title = "From records to pairs"
    tokens = _get_upstream_counters(model, "tokens", TokenCounters)
    vocab = _get_upstream_counters(model, "vocab", VocabCounters)
    pairs = _get_upstream_counters(model, "pairs", PairCounters)
    if tokens is None or vocab is None or pairs is None:
        return _render_section(title, _NOT_RECORDED)
    skipped_counts = {
        "filtered records": tokens.filtered_records,
        "duplicate lines": tokens.duplicate_lines,
        "empty records": tokens.empty_records,
        "bad records": tokens.bad_records,
        "long tokens": tokens.long_tokens,
    }
    counts = {"records": tokens.records}
    if events := tokens.events:
        counts |= {"groups": events.groups, "sequences": tokens.sentences}
        if events.holdout_events:
            counts["held-out events"] = events.holdout_events
        counts["training events"] = tokens.words
        skipped_counts |= {
            "events without a group": events.null_groups,
            "events without an item": events.null_items,
            "events without a time": events.null_times,
        }
    else:
        counts |= {"sentences": tokens.sentences, "tokens": tokens.words}
    if EmbeddingCounters.from_dict(model.counters).phrases:
        counts["tokens, phrases joined"] = vocab.words
    counts["in the vocabulary"] = vocab.kept_words
    counts["after subsampling"] = pairs.sampled_words[0]
    counts["pairs"] = pairs.pairs[0]
    caption = "The last two counts are for one epoch." + "".join(
        f" {count:,} {label} skipped." for label, count in skipped_counts.items() if count
    )
    bars = [(label, count, f"{count:,}") for label, count in counts.items()]
    return _render_section(title, caption, render_bar_chart(bars))


def _render_timings(model: Model) -> str:
    title = "Time per stage"
    seconds_by_stage = read_timings(model.output)
    if not seconds_by_stage:
        return _render_section(title, _NOT_RECORDED)
    bars = [
        (stage, seconds, _format_duration(seconds)) for stage, seconds in seconds_by_stage.items()
    ]
    total_duration = _format_duration(sum(seconds_by_stage.values()))
    caption = f"{total_duration} in total, from the latest run of each stage."
    return _render_section(title, caption, render_bar_chart(bars))


def _format_duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def _render_rank_frequency(model: Model) -> str:
    counts = to_numpy_view(model.embeddings.read(["count"])["count"].combine_chunks())
    # Carried-over words and absent words of vocab.fixed have a count of 0.
    counts = -np.sort(-counts[counts > 0])
    min_count = 1 if model.settings.get("vocab.fixed") else model.settings["vocab.min_count"]
    thresholds = [(min_count, f"min count {min_count:,}")]
    caption = f"{len(counts):,} words kept"
    if vocab := _get_upstream_counters(model, "vocab", VocabCounters):
        caption += f" of {vocab.distinct_words:,} seen"
    pairs = _get_upstream_counters(model, "pairs", PairCounters)
    if pairs and pairs.subsample:
        threshold = pairs.subsample * int(counts.sum())
        label = f"subsampled above {format_compact_number(threshold)} (t = {pairs.subsample:.2g})"
        thresholds.append((threshold, label))
        caption += f"; {np.count_nonzero(counts > threshold):,} are subsampled"
    x_axis = Axis.from_values("rank", [1, len(counts)], is_logarithmic=True)
    y_values = [int(counts[0]), int(counts[-1]), *(value for value, _ in thresholds)]
    y_axis = Axis.from_values("count", y_values, is_logarithmic=True)
    ranks = np.unique(np.geomspace(1, len(counts), 300).round().astype(np.int64))
    points = np.column_stack([ranks, counts[ranks - 1]]).tolist()
    chart = render_line_chart(points, x_axis, y_axis, thresholds)
    return _render_section("Rank and frequency", f"{caption}.", chart)


def _render_loss(model: Model) -> str:
    loss_curve = EmbeddingCounters.from_dict(model.counters).loss_curve
    if not loss_curve:
        return _render_section("Loss", _NOT_RECORDED)
    epoch_count = model.settings["train.epochs"]
    points = [(fraction_complete * epoch_count, loss) for fraction_complete, loss in loss_curve]
    losses = [loss for _, loss in loss_curve]
    y_axis = Axis.from_values("loss per pair", losses)
    chart = render_line_chart(points, Axis("epoch", 0, epoch_count), y_axis)
    return _render_section("Loss", f"From {losses[0]:.3f} to {losses[-1]:.3f}.", chart)


def _render_neighbors(embeddings: Embeddings, words: Sequence[str], labels: dict[str, str]) -> str:
    caption = "Nearest by cosine."
    trained_ids = embeddings.list_trained_rows()
    if not words and (vocab_size := len(trained_ids)):
        ranks = np.geomspace(
            max(1, vocab_size // 200), ceil_div(vocab_size, 3), _SAMPLED_WORD_COUNT
        )
        word_ids = trained_ids[np.unique(ranks.astype(np.int64)) - 1]
        words = [embeddings.words[word_id] for word_id in word_ids]
        caption = f"From frequent words to rare ones, among the {vocab_size:,} most frequent."
    neighbor_lists = embeddings.most_similar_many(words, _NEIGHBOR_COUNT)

    def format_word(word: str) -> str:
        return (
            truncate_label(labels[word], _MAX_TITLE_LENGTH)
            if word in labels
            else truncate_label(word)
        )

    separator = " · " if labels else ", "  # Titles contain commas.
    rows = [
        (format_word(word), separator.join(format_word(neighbor) for neighbor, _ in neighbors))
        for word, neighbors in zip(words, neighbor_lists, strict=True)
    ]
    table = render_table(rows, css_class="neighbors")
    return _render_section("Neighbors", caption, table, is_wide=bool(labels))


def _render_evaluation(model: Model, is_wide: bool) -> str:
    evaluation = load_evaluation(model)
    if evaluation is None:
        caption = "Not evaluated: run skipstream evaluate, then regenerate this report."
        return _render_section("Evaluation", caption, is_wide=is_wide)
    tables = "".join(
        render_table(rows, header, css_class="metrics")
        for header, *rows in format_result_tables(evaluation)
    )
    sentences = [f"Mean score {evaluation.score:.3f}", *format_next_item_protocol(evaluation)]
    return _render_section("Evaluation", f"{'. '.join(sentences)}.", tables, is_wide)


def _render_word_map(embeddings: Embeddings, labels: dict[str, str], is_text: bool) -> str:
    trained_ids = embeddings.list_trained_rows()
    if not len(trained_ids):
        return ""
    # The most frequent words of a text are mostly function words, which would form one cluster.
    start = min(100, max(0, len(trained_ids) - _MAP_WORD_COUNT) // 10) if is_text else 0
    word_ids = trained_ids[start : start + _MAP_WORD_COUNT]
    words = [embeddings.words[word_id] for word_id in word_ids]
    vectors = embeddings.vectors[word_ids]
    cluster_ids = assign_clusters(vectors, len(CLUSTER_COLORS))
    chart = render_word_map(
        [labels.get(word, word) for word in words], project_tsne(vectors).tolist(), cluster_ids
    )
    caption = (
        f"Ranks {start + 1} to {start + len(words)}, projected by t-SNE and colored by cluster. "
        "Nearby words have similar contexts; long distances are not meaningful."
    )
    return _render_section("Map of frequent words", caption, chart, is_wide=True)


def _render_settings(model: Model) -> str:
    tables: dict[str, list[tuple[str, str]]] = {}
    for key, value in get_active_settings(model).items():
        # `seed` has no section, and is listed with the first stage that it affects.
        section = key.rpartition(".")[0] or "pairs"
        tables.setdefault(section, []).append((key, _format_setting(value)))
    content = "".join(render_table(rows) for rows in tables.values())
    caption = "The settings in effect. Unset and inactive ones are omitted."
    return _render_section("Settings", caption, f'<div class="settings">{content}</div>', True)


def _format_setting(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:g}" if isinstance(value, float) else str(value)
