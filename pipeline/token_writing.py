"""The work of one task of the tokenize stage: converts batches of records to token shards."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow.compute as pc

from skipstream.pipeline.sources.readers import RecordBatch
from skipstream.pipeline.sources.records import RecordStats
from skipstream.pipeline.token_cache import TaskResult
from skipstream.pipeline.token_table import TokenWriter
from skipstream.settings import Settings
from skipstream.tables.staging import StagingDirectory
from skipstream.text.tokenizer import Tokenizer
from skipstream.text.tokens import Tokens


def _tokenize_batches(
    batches: Iterable[RecordBatch], settings: Settings, stats: RecordStats
) -> Iterator[Tokens]:
    tokenizer = Tokenizer.from_settings(settings.to_flat_dict())
    for batch in batches:
        if isinstance(batch, str):
            stats.text_batch_count += bool(batch) and not batch.isspace()
            yield tokenizer.tokenize(batch)
            continue
        if settings.input.format == "pairs":
            # Drop the entire pair if either of its tokens is too long.
            is_long = pc.utf8_length(batch.flatten()).to_numpy() > tokenizer.max_token_length
            stats.long_token_count += int(np.count_nonzero(is_long))
            batch = batch.filter(~is_long.reshape(-1, 2).any(axis=1))
        lengths = pc.list_value_length(batch).to_numpy()
        yield tokenizer.drop_long_tokens(
            Tokens.from_sentences(batch.flatten(), np.append(0, lengths))
        )
    stats.long_token_count += int(tokenizer.dropped_counts["long_tokens"])


def write_tokens(
    batches: Iterable[RecordBatch],
    settings: Settings,
    stats: RecordStats,
    staging: StagingDirectory,
) -> TaskResult:
    writer = TokenWriter(staging)
    writer.write(_tokenize_batches(batches, settings, stats))
    stats.sentence_count += int(writer.sentence_count)
    return TaskResult(writer.files, stats, writer.digest)
