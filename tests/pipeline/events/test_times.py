from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skipstream.errors import InputError
from skipstream.pipeline.events.times import parse_times
from tests.support.events import convert_log, read_sequences, write_log

SECONDS = 1_583_316_000  # 2020-03-04T10:00:00Z


def parse_valid_times(values):
    whole, fraction, is_valid = parse_times(pa.array(values), "log", pytest.fail)
    assert is_valid.all()
    return list(zip(whole.tolist(), fraction.tolist(), strict=True))


TEXT_CASES = {
    "1583316000": (SECONDS, 0),
    " 1583316000.25 ": (SECONDS, 250_000_000),
    "1.583316E+09": (SECONDS, 0),
    "-1.5": (-2, 500_000_000),
    "1583316000000000001": (SECONDS * 10**9 + 1, 0),
    "2020-03-04": (SECONDS - 36_000, 0),
    "2020-03-04 10:00": (SECONDS, 0),
    "2020-03-04T10:00:00.000000001Z": (SECONDS, 1),
    "2020-03-04T12:00:00+02:00": (SECONDS, 0),
    "2020-03-04 02:00:00.5 -0800": (SECONDS, 500_000_000),
    "2020-03-04 10:00:00 UTC": (SECONDS, 0),
    "2020/03/04 10:00:00": (SECONDS, 0),
    "2020/3/4 9:00": (SECONDS - 3600, 0),
    "2020/3/4": (SECONDS - 36_000, 0),
    "20200304T100000Z": (SECONDS, 0),
    "9999-12-31T00:00:00": (253_402_214_400, 0),
}


def test_text_has_the_same_time_alone_and_among_other_formats():
    expected = list(TEXT_CASES.values())
    assert parse_valid_times(list(TEXT_CASES)) == expected
    assert [parse_valid_times([text])[0] for text in TEXT_CASES] == expected


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pa.array([SECONDS], pa.uint32()), (SECONDS, 0)),
        ([Decimal("1583316000.5")], (SECONDS, 500_000_000)),
        ([date(2020, 3, 4)], (SECONDS - 36_000, 0)),
        (pa.array([-1], pa.timestamp("ns", "Asia/Tokyo")), (-1, 999_999_999)),
        (pa.array(["2020-03-04 10:00"]).dictionary_encode(), (SECONDS, 0)),
    ],
)
def test_typed_columns(values, expected):
    assert parse_valid_times(values) == [expected]


@given(st.lists(st.tuples(st.datetimes(datetime(1000, 1, 1)), st.integers(-720, 720)), min_size=1))
def test_iso_text_matches_datetime(times_and_offsets):
    times = [
        time.replace(tzinfo=timezone(timedelta(minutes=offset)))
        for time, offset in times_and_offsets
    ]
    epoch = datetime(1970, 1, 1, tzinfo=UTC)
    expected = [((time - epoch) // timedelta(seconds=1), 1000 * time.microsecond) for time in times]
    assert parse_valid_times([time.isoformat() for time in times]) == expected


@pytest.mark.parametrize("text", ["03/04/2020", "3-4-20 10:00", "04.03.2020"])
def test_ambiguous_date_is_never_skipped(tmp_path, text):
    path = write_log(tmp_path / "log.csv", [("u", "a", "2020-01-01"), ("u", "b", text)])
    with pytest.raises(InputError, match=rf"log\.csv: the date '{text}' is ambiguous"):
        convert_log(path, input__max_bad_records=10)


def test_invalid_time_is_a_bad_record(tmp_path):
    times = ["2020-03-01", "2020-02-30", "soon", "2020-02-29"]
    path = write_log(tmp_path / "log.csv", [("u", index, time) for index, time in enumerate(times)])
    with pytest.raises(InputError, match=r"log\.csv: the time '2020-02-30'"):
        convert_log(path)
    assert read_sequences(path, input__max_bad_records=2) == [["3", "0"]]


@pytest.mark.parametrize("scale", [1, 1.0, 10**3, 10**6, 10**9])
def test_session_gap_is_in_seconds_for_every_unit(tmp_path, scale):
    rows = [("u", pause, (SECONDS + pause) * scale) for pause in (0, 60, 121)]
    path = write_log(tmp_path / "log.jsonl", rows)
    assert read_sequences(path, events__session_gap=60) == [["0", "60"], ["121"]]


def test_mixed_units_are_rejected(tmp_path):
    path = write_log(tmp_path / "log.csv", [("u", "a", SECONDS), ("u", "b", SECONDS * 1000)])
    with pytest.raises(InputError, match=r"mixes units .* \(s\) and 1583316000000 \(ms\)"):
        convert_log(path)


@pytest.mark.parametrize("time", [20200304, 20200304100000])
def test_compact_dates_are_ordered_but_have_no_unit(tmp_path, time):
    path = write_log(tmp_path / "log.csv", [("u", "b", time + 1), ("u", "a", time)])
    assert read_sequences(path) == [["a", "b"]]
    with pytest.raises(InputError, match=r"the unit of times such as .* is ambiguous"):
        convert_log(path, events__session_gap=60)
