"""Functions against Python's own, and against pyproj."""

import math
import random
import re
from calendar import monthrange
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyproj
import pytest
import shapely

from geostreamz import Batch, Definition, Error
from geostreamz.expressions import compile_expression

GEOD = pyproj.Geod(ellps="WGS84")


def values(text, fields, columns, **roles):
    definition = Definition(fields=fields, **roles)
    data = pa.record_batch(list(map(list, columns)), schema=definition.arrow_schema)
    found, problems = compile_expression(text, definition).evaluate(
        Batch(definition, data, np.zeros((5, data.num_rows), np.int64), 0)
    )
    found.validate(full=True)
    return ["rejected" if row in problems.rows else value for row, value in enumerate(found.to_pylist())]


@pytest.mark.parametrize(
    "call",
    [
        *(
            f"{name}(a)"
            for name in ("asin", "acos", "atan", "sinh", "cosh", "tanh", "expm1", "log1p", "log2", "cbrt", "ulp")
        ),
        *(f"{name}(a, b)" for name in ("hypot", "copysign", "remainder", "nextafter")),
        "ldexp(a, int(b))",
    ],
)
def test_maths(call):
    rng = random.Random(call)
    pairs = [[rng.choice([rng.uniform(-2, 2), rng.randint(-9, 9) / 2]) for _ in "ab"] for _ in range(300)]

    def slow(a, b):
        try:
            return eval(call, vars(math).copy(), {"a": a, "b": b})
        except ValueError:
            return "rejected"

    expected = [slow(*pair) for pair in pairs]
    found = values(call, {"a": "double", "b": "double"}, zip(*pairs, strict=True))
    assert found == (pytest.approx(expected, rel=1e-15) if call.startswith(("cbrt", "hypot")) else expected)


@pytest.mark.parametrize(
    ("text", "slow"),
    [
        ("substring(a, i, j)", lambda a, b, i, j: a[i:j]),
        ("substring(a, i)", lambda a, b, i, j: a[i:]),
        ("find(a, b, i)", lambda a, b, i, j: a.find(b, i)),
        ("rfind(a, b, i, j)", lambda a, b, i, j: a.rfind(b, i, j)),
        ("compare(a, b)", lambda a, b, i, j: (a > b) - (a < b)),
        ("replace(a, b, a)", lambda a, b, i, j: a.replace(b, a) if b else a),
        ("matches(a, 'a|.*é')", lambda a, b, i, j: bool(re.fullmatch("a|.*é", a))),
        ("extract(a, '(a+)é|🚢$', 0)", lambda a, b, i, j: (found := re.search(r"(a+)é|🚢\Z", a)) and found[0]),
        (r"replace_all(a, '^a|(é)', r'[\1]')", lambda a, b, i, j: re.sub("^a|(é)", r"[\1]", a)),
        (r"replace_first(a, r'\Ba', r'\0!')", lambda a, b, i, j: re.sub(r"(?a)\Ba", "a!", a, count=1)),
    ],
)
def test_text(text, slow):
    rng = random.Random(text)
    rows = [
        [
            *("".join(rng.choices("aaé🚢 \n", k=rng.randint(0, most))) for most in (8, 2)),
            rng.randint(-9, 9),
            rng.randint(-9, 9),
        ]
        for _ in range(500)
    ]
    fields = {"a": "string", "b": "string", "i": "short", "j": "long"}
    assert values(text, fields, zip(*rows, strict=True)) == [slow(*row) for row in rows]


def test_patterns_that_would_backtrack_for_ever_or_search_again_and_again():
    texts = [["a" * 100_000]]
    assert values("matches(a, '(a+)+b')", {"a": "string"}, texts) == [False]
    assert values("extract(a, '(a|aa)+b')", {"a": "string"}, texts) == [None]
    assert values("replace_all(a, 'a*b|a', '')", {"a": "string"}, texts) == ["rejected"]


def test_sums_of_longs_are_exact_or_rejected():
    lists = [[2**53, 1, None], [], None, [2**63 - 1, 1], [2**63 - 1, 1, -2]]
    assert values("sum(a)", {"a": {"type": "long", "many": True}}, [lists]) == [
        2**53 + 1,
        0,
        None,
        "rejected",
        2**63 - 2,
    ]


def round_clock_changes(zone):
    """Moments within two days of each change of the zone's clocks in some years, and of New Year."""
    rng, days = random.Random(zone.key), []
    for year in (1968, 2011, 2018, 2050):
        noons = [datetime(year, 1, 1, 12, tzinfo=UTC) + timedelta(day) for day in range(365)]
        days += [noons[0]]
        days += [
            noon
            for noon in noons
            if noon.astimezone(zone).utcoffset() != (noon + timedelta(1)).astimezone(zone).utcoffset()
        ]
    return [day + timedelta(minutes=25 * step, seconds=rng.random()) for day in days for step in range(-60, 90)]


def month_on(local):
    year, month = divmod(local.year * 12 + local.month, 12)
    return local.replace(year, month + 1, min(local.day, monthrange(year, month + 1)[1]), fold=0)


@pytest.mark.parametrize(
    "name", ["UTC", "America/New_York", "America/Havana", "Pacific/Chatham", "Australia/Lord_Howe", "Pacific/Apia"]
)
def test_dates_round_changes_of_the_clocks(name):
    zone = ZoneInfo(name)
    moments = round_clock_changes(zone)
    slow = {
        "concat(year(t, Z), month(t, Z), day(t, Z), hour(t, Z), minute(t, Z), second(t, Z))": lambda t: "".join(
            map(str, t.timetuple()[:6])
        ),
        "weekday(t, Z) + 10 * week(t, Z) + 1000 * day_of_year(t, Z)": lambda t: (
            t.weekday() + 10 * t.isocalendar().week + 1000 * t.timetuple().tm_yday
        ),
        "utc_offset(t, Z)": lambda t: t.utcoffset().total_seconds(),
        "format_date(t, '%A %B %F %I %p %T.%f%z', Z)": lambda t: t.strftime("%A %B %Y-%m-%d %I %p %H:%M:%S.%f%z"),
        "date(format_date(t, '%d/%m/%Y %T.%f %z', Z), '%d/%m/%Y %T.%f %z')": lambda t: t.astimezone(UTC),
        "add_time(t, 1, 'day', Z)": lambda t: (t + timedelta(1)).astimezone(UTC),
        "add_time(t, 24, 'h', Z)": lambda t: t.astimezone(UTC) + timedelta(1),
        "add_time(t, 1, 'month', Z)": lambda t: month_on(t).astimezone(UTC),
        "truncate(t, 'day', Z)": lambda t: datetime(t.year, t.month, t.day, tzinfo=zone).astimezone(UTC),
        "truncate(t, 'week', Z)": lambda t: (
            datetime(t.year, t.month, t.day, tzinfo=zone) - timedelta(t.weekday())
        ).astimezone(UTC),
        "truncate(t, 'year', Z)": lambda t: datetime(t.year, 1, 1, tzinfo=zone).astimezone(UTC),
        "truncate(t, '15min', Z)": lambda t: t.replace(minute=t.minute // 15 * 15, second=0, microsecond=0).astimezone(
            UTC
        ),
        "0 <= time_between(truncate(t, 'hour', Z), t, 'h') < 2": lambda t: True,
        "hour(truncate(t, 'h', Z), Z)": lambda t: t.hour,
    }
    for text, function in slow.items():
        expected = [function(moment.astimezone(zone)) for moment in moments]
        assert values(re.sub(r"\bZ\b", repr(name), text), {"t": "date"}, [moments]) == expected, text


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:32618"])
def test_distance_and_bearing_in_any_crs(crs):
    rng = np.random.default_rng(0)
    lon, lat = rng.uniform(-76, -73, 50), rng.uniform(39, 42, 50)
    columns = pyproj.Transformer.from_crs(4326, crs, always_xy=True).transform(lon, lat)
    bearings, _, metres = GEOD.inv(lon, lat, np.full(50, -74), np.full(50, 40.7))
    for text, expected in [
        ("distance(GEOMETRY, point(-74, 40.7))", metres),
        (f"distance(geometry('POINT (-74 40.7)'), point(x(GEOMETRY), n, '{crs}'))", metres),
        ("bearing(GEOMETRY, point(-74, 40.7))", bearings % 360),
    ]:
        found = values(text, {"e": "double", "n": "double"}, columns, geometry={"x": "e", "y": "n", "crs": crs})
        assert found == pytest.approx(expected, rel=1e-9)


def test_area_and_length_are_on_the_ellipsoid_and_not_on_the_map():
    box = shapely.box(10, 60, 10.01, 60.01)
    project = pyproj.Transformer.from_crs(4326, 3857, always_xy=True).transform
    shapes = [[shapely.transform(box, project, interleaved=False).wkb, None]]
    fields = {"g": {"type": "geometry", "crs": "EPSG:3857"}}
    for text, expected in zip(["area(g)", "length(g)"], GEOD.geometry_area_perimeter(box), strict=True):
        assert values(text, fields, shapes) == [pytest.approx(expected, rel=1e-6), None]
    gap = GEOD.inv(10, 59, 10, 60)[2]
    assert values("distance(point(10, 59), g)", fields, shapes) == [pytest.approx(gap, rel=1e-6), None]


def test_a_field_comes_before_a_role_and_a_role_before_a_tag():
    fields = {"id": "string", "t": "date", "v": {"type": "long", "tags": ["SPEED", "TRACK_ID", "id", "TWICE"]}}
    fields["w"] = {"type": "long", "tags": ["TWICE"]}
    columns, roles = [["a"], [0], [5], [6]], {"track_id": "id", "time": "t"}
    assert values("concat(TRACK_ID, id, SPEED, year(TIME_START))", fields, columns, **roles) == ["aa51970"]
    assert compile_expression("SPEED", Definition(fields=fields)).reads == {"v"}
    with pytest.raises(Error, match="the tag 'TWICE' is on several fields: v, w"):
        values("TWICE", fields, columns)
