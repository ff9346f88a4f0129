"""Columns of dates and of numbers, as people save them."""

from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spacy_han.io.dates import UnclearDates, holds_dates, read_dates
from spacy_han.io.numbers import read_numbers

MOMENTS = st.lists(st.datetimes(datetime(1995, 1, 1), datetime(2040, 1, 1)), max_size=8)
EXACT = {
    "iso": datetime.isoformat,
    "cell": lambda moment: moment,
    "pandas": pd.Timestamp,
    "zone": lambda moment: moment.replace(tzinfo=UTC).astimezone(timezone(timedelta(hours=-7))).isoformat(),
    "mail": lambda moment: (moment + timedelta(hours=2)).strftime("%a, %d %b %Y %H:%M:%S +0200"),
    "browser": lambda moment: (moment + timedelta(hours=2)).strftime("%a %b %d %Y %H:%M:%S GMT+0200 (Summer Time)"),
    "twitter": lambda moment: moment.strftime("%a %b %d %H:%M:%S +0000 %Y"),
    "american": lambda moment: moment.strftime("%m/%d/%Y %I:%M:%S %p"),
    "seconds": lambda moment: int(moment.replace(tzinfo=UTC).timestamp()),
    "milliseconds": lambda moment: str(int(moment.replace(tzinfo=UTC).timestamp()) * 1000),
}
DAYS = ["%Y/%m/%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%B %d, %Y", "%d %b %Y", "%d-%b-%y", "%Y年%m月%d日", "%Y%m%d"]
TELLING = datetime(2024, 3, 25, 15, 4, 5)


@pytest.mark.parametrize("form", EXACT)
@given(MOMENTS)
def test_moments(form, moments):
    moments = [moment.replace(microsecond=0) for moment in (TELLING, *moments)]
    cells = list(map(EXACT[form], moments))
    assert holds_dates("createdAt", cells)
    assert read_dates("createdAt", [*cells, None, "", "unknown"]).tolist() == [*moments, None, None, None]


@pytest.mark.parametrize("form", DAYS)
@given(MOMENTS)
def test_days(form, moments):
    days = [moment.date() for moment in (TELLING, *moments)]
    assert read_dates("date", [day.strftime(form) for day in days]).astype("datetime64[D]").tolist() == days


def test_a_spreadsheets_serial_numbers():
    assert read_dates("date", [45376, 45376.5]).tolist() == [datetime(2024, 3, 25), datetime(2024, 3, 25, 12)]


@pytest.mark.parametrize("cells, cause", [(["03/04/2024"], "day or the month"), (["13/04/24", "04/13/24"], "both")])
def test_an_unclear_order_is_never_guessed(cells, cause):
    with pytest.raises(UnclearDates, match=cause):
        read_dates("date", cells)


@pytest.mark.parametrize(
    "name, cells, found",
    [
        ("when", ["2024-03-04", "2024-05-06", ""], True),
        ("x", [date(2024, 3, 4)], True),
        ("version", ["2.10.15", "3.1.12"], False),
        ("id", [1711379045, 1711379046], False),
        ("price", [45376, 50000], False),
        ("response_time", [12, 40.5], False),
        ("time", ["12:30", "08:15"], False),
        ("name", ["May", "April"], False),
        ("order", ["A-2024-17", "INV 2023"], False),
    ],
)
def test_which_columns_hold_dates(name, cells, found):
    assert holds_dates(name, cells) == found


@pytest.mark.parametrize(
    "cells, numbers",
    [
        (["1,5", "2", "1.200,25 €", ""], [1.5, 2, 1200.25, np.nan]),
        (["$1,200.50", "-3", "n/a"], [1200.5, -3, np.nan]),
        (["12 %", "7.5%", 3.0, None], [12, 7.5, 3, np.nan]),
        (["01234", "20095"], None),
        (["12", "twelve"], None),
        ([True, False], None),
    ],
)
def test_numbers(cells, numbers):
    np.testing.assert_equal(read_numbers("amount", cells), numbers)


def test_an_id_is_no_amount():
    assert read_numbers("customerId", [1, 2]) is None and read_numbers("paid", [1, 2]) is not None
