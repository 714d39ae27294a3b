import csv
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skipstream.errors import InputError
from skipstream.pipeline.sources import delimited, delimited_events
from tests.support.events import COLUMNS, read_sequences


@pytest.mark.parametrize("quoting", [csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
def test_quoted_rows_need_no_row_by_row_reader(tmp_path, monkeypatch, quoting):
    monkeypatch.setattr(delimited, "convert_event_row", pytest.fail)
    items = ['Pipe 3", 2 m', '"', "Café"]
    with (tmp_path / "log.csv").open("w", newline="") as file:
        rows = [("u", item, time) for time, item in enumerate([*items, ""])]
        csv.writer(file, quoting=quoting).writerows([COLUMNS, *rows])
    assert read_sequences(tmp_path / "log.csv") == [items]


@given(
    fields=st.lists(st.text('a" ,\n', max_size=4).map('"{}"'.format) | st.text('a" ', max_size=3)),
    quoting=st.sampled_from(["double", "none"]),
)
def test_any_quotes_give_the_result_of_the_row_by_row_reader(tmp_path_factory, fields, quoting):
    path = tmp_path_factory.mktemp("log") / "log.csv"
    lines = [f"u,{field},{time}\n" for time, field in enumerate(["a", *fields[:3]])]
    path.write_text("user,item,timestamp\n" + "".join(lines))

    def read_result():
        try:
            return read_sequences(path, input__quoting=quoting)
        except InputError as error:
            return str(error)

    with patch.object(delimited_events, "_parse_block", return_value=None):
        expected = read_result()
    assert read_result() == expected
