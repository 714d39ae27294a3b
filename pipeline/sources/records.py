"""The record type, statistics and errors that all format readers use."""

from dataclasses import dataclass, field

import pyarrow as pa

from skipstream.errors import InputError
from skipstream.pipeline.sources.source_stats import SourceStats
from skipstream.settings import InputSettings

# Text, in which a line break ends each record; one sequence of tokens; or an array of sequences.
# An event is a sequence of its group, item and time, and a batch of events is a struct array.
type Record = str | list[str | None] | pa.ListArray | pa.StructArray

MAX_LISTED_RECORDS = 1000
INVALID_BYTES_MESSAGE = "NUL or bytes that are not valid {encoding}"


@dataclass
class RecordStats:
    """Counts for one task, or for the entire corpus after `merge`."""

    max_bad_records: int
    # Includes empty records, but not bad ones.
    record_count: int = 0
    empty_record_count: int = 0
    # JSON objects without the requested column. They count as empty records too.
    missing_record_count: int = 0
    # Records that input.filter did not keep. `record_count` includes them.
    filtered_record_count: int = 0
    bad_record_count: int = 0
    # Title, comment and repeated header lines of delimited files.
    metadata_line_count: int = 0
    duplicate_line_count: int = 0
    long_token_count: int = 0
    sentence_count: int = 0
    # Batches of text that are not blank. Zero means that the input was already tokenized.
    text_batch_count: int = 0
    # "location: cause" for the first MAX_LISTED_RECORDS bad records. The manifest stores these
    # messages, so their wording affects the fingerprints of tables built from new tokens.
    skipped_records: list[str] = field(default_factory=list)
    # The statistics of each file or DataFrame that is not yet validated, by its name.
    sources: dict[str, SourceStats] = field(default_factory=dict)

    def get_source_stats(self, source_name: str) -> SourceStats:
        return self.sources.setdefault(source_name, SourceStats())

    def validate_source(self, source_name: str, settings: InputSettings) -> None:
        """Validate and discard the statistics of a source whose records are all counted."""
        if source_stats := self.sources.pop(source_name, None):
            source_stats.validate(source_name, settings)

    def validate_filter(self, source_name: str, settings: InputSettings) -> None:
        """Raise InputError if input.filter removed every record of the entire corpus."""
        if 0 < self.filtered_record_count == self.record_count - self.empty_record_count:
            raise InputError(
                f"input.filter={settings.filter!r} keeps no text of the {self.record_count:,} "
                f"records in {source_name}; check its values and their case"
            )

    def count_records(self, record_count: int, empty_count: int = 0) -> None:
        self.record_count += record_count
        self.empty_record_count += empty_count

    def report_bad_record(self, location: str, cause: str) -> None:
        """Count a skipped record, or raise InputError if that exceeds `max_bad_records`."""
        self._add_bad_records(1, [f"{location}: {cause}"])

    def merge(self, other: RecordStats) -> None:
        """Add the counts of `other`. Raises InputError if the sum exceeds `max_bad_records`."""
        self._add_bad_records(other.bad_record_count, other.skipped_records)
        self.count_records(other.record_count, other.empty_record_count)
        self.long_token_count += other.long_token_count
        self.sentence_count += other.sentence_count
        self.text_batch_count += other.text_batch_count
        self.missing_record_count += other.missing_record_count
        self.filtered_record_count += other.filtered_record_count
        self.duplicate_line_count += other.duplicate_line_count
        self.metadata_line_count += other.metadata_line_count
        for source_name, source_stats in other.sources.items():
            self.get_source_stats(source_name).merge(source_stats)

    def _add_bad_records(self, count: int, messages: list[str]) -> None:
        allowed_count = self.max_bad_records - self.bad_record_count
        if count > allowed_count:
            message = messages[min(allowed_count, len(messages) - 1)]
            raise InputError(
                f"{message} (more bad records than input.max_bad_records={self.max_bad_records})"
            )
        self.bad_record_count += count
        self.skipped_records += messages[: MAX_LISTED_RECORDS - len(self.skipped_records)]


def build_long_record_error(location: str, settings: InputSettings) -> InputError:
    return InputError(
        f"{location}: a record is longer than input.max_record_bytes={settings.max_record_bytes}; "
        "split the record or raise the limit"
    )
