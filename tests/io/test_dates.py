"""Columns of dates, as people save them."""

from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest
from helpers import INPUTS
from hypothesis import given
from hypothesis import strategies as st

from spacy_han.io.dates import UnclearDates, holds_dates, read_dates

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


@pytest.mark.parametrize(
    "cells, cause",
    [
        (["03/04/2024"], "day or the month"),
        (["24/03/04", "24/05/16"], "year first or last"),
        (["13/04/24", "04/13/24"], "both"),
    ],
)
def test_an_unclear_order_is_never_guessed(cells, cause):
    with pytest.raises(UnclearDates, match=cause):
        read_dates("date", cells)


@pytest.mark.parametrize(
    "name, cells, found",
    [
        ("when", ["2024-03-04", "2024-05-06", ""], True),
        ("x", [date(2024, 3, 4)], True),
        ("version", ["2.10.15", "3.1.12"], False),
        ("Erstellt am", ["03.01.25", "18.08.25 10:29"], True),
        ("received", [45376, 50000], False),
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
    "cell",
    [
        "06/Mar/25 3:05 PM",
        "06/Mär/25 3:05 PM",
        "06/Mrz/25 15:05",
        "06/mars/25 15:05",
        "06/мар/25 15:05",
        "06/三月/25 3:05 下午",
        "jue, 6 de marzo de 2025 3:05 p. m.",
        "6. März 2025 um 15:05 Uhr",
        "2025-03-06 3:05 PM",
        "2025/3/6 下午 3:05:00",
        "2025年3月6日 星期四 下午3点05分",
        "2025年3月6日(木) 15時05分",
        "2025. 3. 6. 오후 3:05:00",
        "2025년 3월 6일 목요일 오후 3시 5분",
    ],
)
def test_times_in_other_languages(cell):
    assert holds_dates("Created", [cell])
    assert read_dates("Created", [cell]).tolist() == [datetime(2025, 3, 6, 15, 5)]


def test_a_months_name_is_read_in_its_columns_language():
    cells = ["06/ene/25", "07/mar/25", "08/ago/25", "09/dic/25"]
    assert [moment.month for moment in read_dates("Created", cells).tolist()] == [1, 3, 8, 12]


@pytest.mark.parametrize("file", ["jira-dates", "afternoon-dates", "year-first"])
def test_a_files_dates(file):
    frame = pd.read_csv(INPUTS / "cells" / f"{file}.csv").drop(columns=["text", "Summary", "label"], errors="ignore")
    (name,) = frame.columns
    dates = read_dates(name, list(frame[name])).astype("datetime64[D]")
    assert holds_dates(name, list(frame[name]))
    assert dates.min() == np.datetime64("2025-01-06") and dates.max() < np.datetime64("2027-01-01")


def test_an_odd_cell_is_no_date():
    cells = ["2025-03-04 9:05", "2025-03-04 1" + "0" * 40 + ":05", "2025 1e999999 h", "99999999999-01-2025"]
    assert read_dates("date", cells).tolist() == [datetime(2025, 3, 4, 9, 5), None, None, None]
