import csv
import datetime as dt
import gzip
import json
from datetime import UTC, datetime

import pandas as pd
import pytest

import geostreamz as gs
from geostreamz import Definition, Error, Field
from geostreamz.formats import Csv
from tests.formats.workbooks import write_workbook
from tests.scenes import result


def labels(definition):
    return {name: field.label for name, field in definition.fields.items()}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["0", "", "12.5"], Field("double")),
        (["007", "7"], Field("string")),
        (["1234567890123456"], Field("string")),
        (["123456789012345", "0.12345678901234567"], Field("double")),
        (["1"] * 99 + ["fast"], Field("double", nulls=["fast"])),
        (["1"] * 98 + ["fast"] * 2, Field("string")),
        (["1"] * 10_000 + ["fast"] * 500, Field("double")),
        (["", ""], Field("string")),
        (["TRUE", "false"], Field("boolean")),
        (['"1,234.5"', "7"], Field("double", thousands=",")),
        (["2025-01-01"], Field("date")),
        (["03/04/2025", "15/04/2025"], Field("date", format="%d/%m/%Y")),
        (["1.2.30", "2.11.14"], Field("string")),
        (["POINT (1 2)"], Field("geometry", shape="point")),
    ],
)
def test_the_type_of_a_text_column(values, expected, saved):
    assert Definition.infer(saved("id,v\n" + "".join(f"a,{value}\n" for value in values)))["v"] == expected


def test_ids_stay_apart_and_speeds_are_nullable(saved, read):
    path = saved("id,speed\n007,0\n7,\nNA,12.5\n", "buses.csv")
    definition = Definition.infer(path, track_id="id")
    assert (definition.name, definition.owner) == ("buses", "input:buses")
    assert [tuple(row.values()) for row in read(path, definition).rows] == [("007", 0), ("7", None), ("NA", 12.5)]


def test_a_late_fraction_is_not_rejected(saved, read):
    path = saved("n\n" + "1\n" * 100_000 + "12.5\n")
    assert read(path, Definition.infer(path)).rows[-1] == {"n": 12.5}


def test_an_unclear_date_asks_for_a_format_and_takes_it(saved):
    path = saved("id,when\na,03/04/2025\n")
    with pytest.raises(Error, match="fields={'when': {'type': 'date', 'format': '%d/%m/%Y'}}"):
        Definition.infer(path, time="when")
    assert Definition.infer(path, fields={"when": {"format": "%m/%d/%Y"}})["when"].format == "%m/%d/%Y"


def test_another_column_can_settle_day_and_month(saved):
    assert Definition.infer(saved("a,b\n03/04/2025,04/15/2025\n"))["a"].format == "%m/%d/%Y"


def test_roles_keep_their_types_among_bad_values_and_take_the_callers_spelling(saved):
    path = saved("ID,T,LON,LAT,Heading\n1,1700000000,1,2,511\n2,never,?,?,0\n")
    definition = Definition.infer(path, track_id="id", time="t", x="lon", y="lat", fields={"Heading": {"nulls": [511]}})
    assert labels(definition) == {"id": "string", "t": "date", "lon": "double", "lat": "double", "Heading": "double"}
    assert definition["Heading"].nulls == (511,)
    assert Definition.from_json(definition.to_json()) == definition


def test_a_frame_keeps_its_types_but_for_the_roles():
    frame = pd.DataFrame({"id": [1], "n": [2], "code": ["3"], "when": ["15/04/2025"], "tags": [["a"]]})
    found = labels(Definition.infer(frame, track_id="id", time="when"))
    assert found == {"id": "string", "n": "long", "code": "string", "when": "date", "tags": "list of string"}


@pytest.mark.parametrize("roles", [{"time": "time"}, {"guess_roles": True}])
def test_a_row_of_units_does_not_make_numbers_text(roles, saved, read):
    path = saved("time,speed\nUTC,kn\n2025-01-01,1\n2025-01-02,2\n")
    result = read(path, Definition.infer(path, **roles))
    assert ([row["speed"] for row in result.rows], result.refused[0].record) == ([1, 2], "UTC,kn")


def test_quoted_measurements_are_numbers():
    assert Definition.infer([{"speed": "0"}, {"speed": "12.5"}])["speed"] == Field("double")


def test_nested_records():
    definition = Definition.infer([{"cars": [{"id": 1, "fixes": [1.5]}], "code": "12"}, {"late": 2**60}])
    assert labels(definition) == {"cars": "list of group", "code": "string", "late": "string"}
    assert definition["cars"].fields == {"id": Field("double"), "fixes": Field("double", many=True)}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": "wen"}, "time: there is no field 'wen'. Did you mean 'when'"),
        ({"time": "id"}, "no value of 'id' can be read"),
        ({"x": "east"}, "both x and y"),
        ({"x": "east", "y": "north"}, "not degrees"),
        ({"fields": {"east": "real"}}, "east: .*not a field type"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(Error, match=message):
        Definition.infer([{"id": "a", "when": 0, "east": 987654, "north": 201234}], **options)


@pytest.mark.parametrize(
    ("name", "roles", "format"),
    [
        ("ais_new_york_hour.csv.gz", ("MMSI", "BaseDateTime", "LON", "LAT"), "%Y-%m-%dT%H:%M:%S"),
        ("ais_new_york_week.csv.gz", ("MMSI", "BaseDateTime", "LON", "LAT"), "%Y-%m-%dT%H:%M:%S"),
        ("ais_denmark_ferry.csv", ("MMSI", "Timestamp", "Longitude", "Latitude"), "%d/%m/%Y %H:%M:%S"),
        ("liverpool_bus_route14.csv", ("vehicle_id", "timestamp", "longitude", "latitude"), "%Y-%m-%d %H:%M:%S"),
    ],
)
def test_real_tracks(name, roles, format, real_data, read):
    path = real_data / "tracks" / name
    definition = Definition.infer(path, guess_roles=True)
    assert definition.role_fields == roles
    with (gzip.open if name.endswith(".gz") else open)(path, "rt") as file:
        plain = list(csv.DictReader(line.removeprefix("# ") for line in file))
    rows = read(path, definition).rows
    assert len(rows) == len(plain)
    track, time, x, y = roles
    for row, text in list(zip(rows, plain, strict=True))[::17]:
        when = datetime.strptime(text[time], format).replace(tzinfo=UTC)
        assert [row[role] for role in roles] == [text[track], when, float(text[x]), float(text[y])]


def test_real_earthquakes(real_data, read):
    path = real_data / "feeds/usgs_all_day.geojson"
    features = json.loads(path.read_text())["features"]
    rows = read(path, Definition.infer(path, time="time")).rows
    assert [(row["id"], round(row["time"].timestamp() * 1000), list(row["geometry"].coords[0])) for row in rows] == [
        (feature["id"], feature["properties"]["time"], feature["geometry"]["coordinates"]) for feature in features
    ]


def test_real_flights_with_no_header(real_data, read):
    path, format = real_data / "geoevent/simulator_flights.csv", Csv(columns=[f"c{n}" for n in range(18)])
    rows = read(path, Definition.infer(path, format=format, time="c3", geometry="c17"), format).rows
    assert (len(rows), rows[0]["c3"], rows[0]["c17"].z) == (5857, datetime(2013, 6, 22, 0, 2, tzinfo=UTC), 350)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda rows: Definition.infer(rows, track_id=["a", "b"]), "track_id: it should be the name of one field"),
        (lambda rows: Definition.infer(rows, x=0, y=1), "x: it should be the name of one field, as text, not 0"),
        (lambda rows: Definition.infer(rows, fields=["a"]), "fields: it should be a dict"),
        (lambda rows: Definition.infer(rows, fields={0: "long"}), "there is no field 0"),
        (lambda rows: Definition.infer(rows).with_fields(["c"]), "fields: it should be a dict"),
        (lambda rows: Definition.infer(rows)[0], "there is no field 0"),
    ],
)
def test_an_argument_of_the_wrong_type(mistake, message):
    with pytest.raises(Error, match=message):
        mistake([{"a": 1, "b": 2}])


def test_a_key_that_is_not_text_is_left_out(saved, read):
    path = saved(r'{"n": 1, "\ud800": 2, "more": {"m": 3, "\ud800": 4}}', "events.jsonl")
    result = read(path, Definition.infer(path))
    assert (result.rows, len(result.notices)) == ([{"n": 1, "more": {"m": 3}}], 2)


def minutes(count, step=1):
    return [f"2024-05-01T{12 + row * step // 60}:{row * step % 60:02}:00Z" for row in range(count)]


@pytest.mark.parametrize(
    ("columns", "track_id"),
    [
        ({"id": [1, 2, 3, 4], "trajectory_id": [1, 1, 2, 2], "t": minutes(4)}, "trajectory_id"),
        ({"id": [1, 2, 3, 4], "t": minutes(4)}, None),
        ({"id": list("wxyz"), "t": minutes(4, 20)}, None),
        ({"id": list("wxyz"), "t": minutes(4)}, "id"),
        ({"id": [1, 2, 1, 2], "t": minutes(4, 20)}, "id"),
        ({"mmsi": [1, 2, 3, 4], "t": minutes(4, 20)}, "mmsi"),
    ],
    ids=["row numbers beside ids", "row numbers", "ids of rows", "a snapshot", "tracks", "a name that tells"],
)
def test_a_column_that_never_repeats_is_a_track_id_only_in_a_snapshot(columns, track_id):
    assert Definition.infer(pd.DataFrame(columns), guess_roles=True).track_id == track_id


def test_a_code_that_was_inferred_as_a_number_never_loses_its_zero(saved, read):
    inferred = Definition.infer(saved("sq,route_id,course\n7000,7,270\n1200,12,180\n"))
    later = saved("sq,route_id,course\n0421,1,100\n7000,07,100\n7000,0,090\n", "later.csv")
    got = read(later, Definition.from_json(inferred.to_json()))
    assert got.rows == [{"sq": 7000, "route_id": 0, "course": 90}]
    assert [reject.reason[:40] for reject in got.refused] == [
        "sq: '0421' would lose its leading zero a",
        "route_id: '07' would lose its leading ze",
    ]
    assert len(read(later, inferred.with_fields({"sq": "double", "route_id": "string"})).rows) == 3


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_a_word_among_numbers_is_a_stated_null_code_outside_the_roles(tmp_path, read, caplog, suffix):
    frame = pd.DataFrame({"alt": ["ground", *range(119)], "lon": [1.5] * 119 + ["lost"], "lat": 2.5})
    path = tmp_path / f"planes.{suffix}"
    path.write_text(frame.to_csv(index=False) if suffix == "csv" else frame.to_json(orient="records", lines=True))
    definition = Definition.infer(path, x="lon", y="lat")
    assert (definition["alt"].nulls, definition["lon"].nulls) == (("ground",), ())
    assert "alt holds numbers, so 'ground' is read as null" in caplog.text
    got = read(path, definition)
    assert (got.rows[0]["alt"], len(got.rows), len(got.refused)) == (None, 119, 1)


def test_a_date_that_most_records_lack_is_not_guessed_as_the_time():
    records = [{"date": None, "seen": None}] * 3 + [{"date": "2024-05-01", "seen": None}]
    assert Definition.infer(records, guess_roles=True).time is None


@pytest.mark.parametrize("time", ["Date", "Time (UTC)", None])
@pytest.mark.parametrize(
    "rows",
    [
        [["17-Jan-2009", "20:27:37"], ["16-Jan-2009", "9:05:00"]],
        [["1/17/2009", "8:27:37 PM"], ["1/16/2009", "9:05:00 AM"]],
        [["2009-01-17", "20:27:37"], ["2009-01-16", "9:05"]],
        [[dt.datetime(2009, 1, 17), dt.time(20, 27, 37)], [dt.date(2009, 1, 16), dt.time(9, 5)]],
    ],
    ids=["names", "twelve hours", "ISO", "a workbook"],
)
def test_a_day_and_a_time_of_day_in_two_columns_are_one_time(tmp_path, rows, time):
    rows = [["Date", "Time (UTC)", "duration"], *([*row, "0:30"] for row in rows)]
    if isinstance(rows[1][0], str):
        (path := tmp_path / "a.csv").write_text("\n".join(map(",".join, rows)))
    else:
        path = write_workbook(tmp_path / "a.xlsx", A=rows)
    definition = Definition.infer(path, time=time, guess_roles=True)
    times = result(gs.Service("split").input(gs.inputs.File(path), definition))[definition.time]
    assert times.dt.strftime("%d %H:%M:%S").tolist() == ["16 09:05:00", "17 20:27:37"]


def test_a_first_row_like_the_others_is_no_header_and_numbered_roles_say_so(saved, read):
    path = saved("van,red,JET,4.5,52.5,N,A\nbus,blue,JET,4.6,52.6,N,B\n")
    with pytest.raises(Error, match="seems to have no header.*Name its fields column_1"):
        Definition.infer(path)
    definition = Definition.infer(path, track_id="column_1", x="column_4", y="column_5")
    assert [row["column_1"] for row in read(path, definition).rows] == ["van", "bus"]


def test_the_simulators_form_is_known_by_its_names_and_points(saved):
    path = saved("".join(f'Vans,v{row},"4.5,52.{row}"\n' for row in range(5)))
    assert (Definition.infer(path).name, len(Definition.infer(path).fields)) == ("Vans", 2)
