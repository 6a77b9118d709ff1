import random
import time
from datetime import UTC, date, datetime, timedelta

import pyarrow as pa
import pytest

from geostreamz import Error, Field
from geostreamz.events.convert.texts import as_text
from geostreamz.events.convert.values import convert


def read(values, **options):
    dates, problems = convert(pa.array(values), Field("date", **options))
    found = as_text(dates).to_pylist()
    for row, reason in zip(problems.rows, problems.reasons, strict=True):
        found[row] = reason
    return found


@pytest.mark.parametrize(
    "values",
    [
        [1700000000, 1700000000000],
        [1700000000.0, 1.7e12],
        ["1700000000", "1700000000000"],
        ["2023-11-14T22:13:20", "2023-11-14 22:13:20Z", "2023-11-14T23:43:20+01:30", "1700000000"],
        ["2023/11/14 10:13:20 PM", "2023-11-14 22:13:20 UTC", "2023-11-14t17:13:20.000000000-0500"],
        [datetime(2023, 11, 14, 22, 13, 20)],
        pa.array([1700000000 * 10**9], pa.timestamp("ns", "Asia/Tokyo")),
    ],
)
def test_spellings_of_one_instant(values):
    assert set(read(values)) == {"2023-11-14T22:13:20Z"}


def test_a_unit_overrules_size():
    assert read([1500], unit="ms") == ["1970-01-01T00:00:01.500Z"]
    assert "years 1 to 9999" in read([1700000000000], unit="s")[0]
    assert "years 1 to 9999" in read([1700000000000000])[0]


def test_the_hosts_zone_plays_no_part(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Asia/Tokyo")
        time.tzset()
        found = read(["2025-01-01 12:00"]) + read([datetime(2025, 1, 1, 12)]) + read([date(2025, 1, 1)])
    time.tzset()
    assert found == ["2025-01-01T12:00:00Z", "2025-01-01T12:00:00Z", "2025-01-01T00:00:00Z"]


def test_a_zone_applies_only_to_times_without_one():
    values = ["2025-01-01 12:00", "2050-07-01 12:00", "2025-01-01T12:00Z", "0"]
    assert read(values, timezone="America/New_York") == [
        "2025-01-01T17:00:00Z",
        "2050-07-01T16:00:00Z",
        "2025-01-01T12:00:00Z",
        "1970-01-01T00:00:00Z",
    ]


def test_a_local_time_that_is_skipped_or_repeated_is_refused():
    *unclear, clear = read(["2025-03-09 02:30", "2025-11-02 01:30", "2025-11-02 02:30"], timezone="America/New_York")
    assert all("when the clocks change in America/New_York" in reason for reason in unclear)
    assert clear == "2025-11-02T07:30:00Z"


@pytest.mark.parametrize(
    ("text", "format"),
    [
        ("31/02/2025", "%d/%m/%Y"),
        ("29/02/2100", "%d/%m/%Y"),
        ("01/13/2025", "%d/%m/%Y"),
        ("2025-366", "%Y-%j"),
        ("1/1/2025 13:00 PM", "%d/%m/%Y %I:%M %p"),
        ("2025-02-31", None),
        ("2025-01-01T24:00:00", None),
        ("03/04/2025", None),
    ],
)
def test_dates_that_do_not_exist_are_refused(text, format):
    assert read([text], format=format)[0].startswith(f"{text!r} is not")


@pytest.mark.parametrize(
    "format",
    ["%d/%m/%Y %H:%M:%S.%f", "%m/%d/%y %I:%M:%S %p", "%Y%m%d%H%M%S", "%a, %d %b %Y %H:%M %z", "%B %d, %Y", "%Y+%j"],
)
def test_formats_agree_with_strptime(format):
    generator = random.Random(1)
    start = datetime(1969, 1, 1, tzinfo=UTC)
    texts = [(start + timedelta(days=generator.uniform(0, 36000))).strftime(format) for _ in range(300)]
    expected = [datetime.strptime(text, format).replace(tzinfo=UTC) for text in texts]
    assert convert(pa.array(texts), Field("date", format=format))[0].to_pylist() == expected


def test_a_field_with_a_format_reads_what_our_outputs_write():
    assert read(["15/04/2025", "2025-04-15T00:00:00Z"], format="%d/%m/%Y") == ["2025-04-15T00:00:00Z"] * 2


def test_null_codes():
    assert read([0, 1], nulls=[0]) == [None, "1970-01-01T00:00:01Z"]
    assert read(["0000-00-00"], nulls=["0000-00-00"]) == [None]


@pytest.mark.parametrize(
    ("format", "message"), [("dd/MM/yyyy", "has no year"), ("%Y-%Q", "not a date code"), ("%Y %m %H:%m", "twice")]
)
def test_a_bad_format_fails_when_it_is_declared(format, message):
    with pytest.raises(Error, match=message):
        Field("date", format=format)


def test_a_fraction_is_written_only_where_there_is_one():
    assert as_text(pa.array([0, 500_000, -1, None], pa.timestamp("us", "UTC"))).to_pylist() == [
        "1970-01-01T00:00:00Z",
        "1970-01-01T00:00:00.500Z",
        "1969-12-31T23:59:59.999999Z",
        None,
    ]
