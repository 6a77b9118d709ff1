"""ADS-B, as SBS lines and as aircraft.json."""

import csv
import json
from datetime import UTC, datetime, timedelta
from random import Random

import pytest

import geostreamz as gs
from geostreamz.formats import AircraftJson, Sbs
from tests.connectors.wires import connect, listening
from tests.scenes import until
from tests.servers import free_port

AIRCRAFT = Sbs().definition
NOON = datetime(2020, 1, 1, 12, tzinfo=UTC)
CELLS = ["flight", "alt_baro", "gs", "track", "lat", "lon", "baro_rate", "squawk", "_", "_", "_", "on_ground"]


def line(address="ABC123", time=NOON, **values):
    stamp = f"{time:%Y/%m/%d,%H:%M:%S.%f}"[:-3]
    return f"MSG,3,1,1,{address},1,{stamp},{stamp}," + ",".join(str(values.get(name, "")) for name in CELLS)


def slowly(text):
    """Return the address, the time and the values of each position."""
    last, found = {}, []
    for cells in csv.reader(text.splitlines()):
        time = datetime.strptime(f"{cells[6]} {cells[7]}Z", "%Y/%m/%d %H:%M:%S.%f%z")
        row = {"hex": cells[4].lower(), "time": time}
        for name, cell in zip(CELLS, cells[10:], strict=True):
            is_text = name in ("flight", "squawk")
            if cell:
                last[cells[4], name] = time, cell.strip() if is_text else float(cell)
            since, value = last.get((cells[4], name), (time, None))
            row[name] = value if abs(time - since) <= timedelta(minutes=10 if is_text else 1) else None
        row |= {"on_ground": None if row["on_ground"] is None else bool(row["on_ground"]), "alt_geom": None}
        found += [{name: row[name] for name in AIRCRAFT.fields}] if cells[14] else []
    return found


@pytest.mark.parametrize("seed", range(2))
def test_a_position_has_what_its_aircraft_lately_said(saved, read, streamed, any_blocks, seed):
    random, time, lines = Random(seed), NOON, []
    for number in range(100):
        time += timedelta(seconds=random.choice([0.001, 5, 20, 60]))
        values = random.choice(
            [
                {"flight": f"KLM{number}  "},
                {"squawk": f"0{number:03}", "on_ground": random.choice([0, -1])},
                {"gs": number, "track": 90, "baro_rate": -64},
                {"lat": 52, "lon": number, "alt_baro": number},
                {"lat": 52, "lon": number},
            ]
        )
        lines.append(line(random.choice(["ABC123", "0000E1", "~12345"]), time, **values))
    text = "\r\n".join(lines)
    assert read(saved(text, "day.sbs"), AIRCRAFT).rows == streamed("sbs", text, AIRCRAFT).rows == slowly(text)


def test_a_real_receiver(real_data, read):
    path = real_data / "feeds/sbs_adelaide.txt"
    rows = read(path, gs.Definition.infer(path, format="sbs"), Sbs()).rows
    assert (len(rows), rows) == (78, slowly(path.read_text()))
    assert Sbs.recognises(path.read_bytes()[:4096])


def test_lines_that_are_not_positions(saved, read, streamed):
    bad = [
        "MSG,3,1,1,ABC",
        line(lat="north", lon=4),
        line("", lat=1, lon=1),
        line(lat=1, lon=1).replace("/01/", "/13/"),
    ]
    others = ["STA,,5,179,ABC123,1,2020/01/01,12:00:00.000,2020/01/01,12:00:00.000,RM", "", line(alt_baro="900H")]
    text = "\n".join([*others, *bad, line(lat=52, lon=4, squawk=421)])
    in_file, on_stream = read(saved(text, "day.sbs"), AIRCRAFT), streamed("sbs", text, AIRCRAFT)
    assert [reject.record for reject in in_file.refused] == on_stream.refused == bad
    assert [(row["alt_baro"], row["alt_geom"], row["squawk"]) for row in in_file.rows] == [(None, 900, "0421")]


def test_a_zone_and_a_definition_of_ones_own(saved, read):
    path, local = saved(line(lat=52, lon=4), "day.sbs"), Sbs(timezone="Europe/Amsterdam")
    for definition in (local.definition, gs.Definition.infer(path, format=local)):
        assert read(path, definition, local).rows[0]["time"] == NOON - timedelta(hours=1)
    with pytest.raises(gs.Error, match="give the definition's field 'time' the zone"):
        read(path, AIRCRAFT, local)
    own = gs.Definition(fields={"HEX": "string", "at": "geometry"}, geometry="at")
    assert [(row["HEX"], row["at"].wkt) for row in read(path, own).rows] == [("abc123", "POINT (4 52)")]


@pytest.mark.parametrize("hours", [0, 10.5, -7])
def test_a_receivers_local_time_is_found_over_tcp(service, hours):
    memory = listening(service, gs.inputs.Tcp(port=(port := free_port()), format="sbs"), None)
    now = datetime.now(UTC).replace(microsecond=0)
    with connect(port) as receiver:
        receiver.sendall(f"{line(time=now + timedelta(hours=hours), lat=52, lon=4)}\r\n".encode())
        until(lambda: len(memory.to_pandas()))
    assert memory.to_pandas()["time"].tolist() == [now]


@pytest.mark.parametrize(("key", "unit"), [("aircraft", 1), ("ac", 1000)])
def test_aircraft_json(saved, read, key, unit):
    aircraft = [
        {"hex": "4c0001", "flight": "KLM1  ", "alt_baro": 900, "lat": 52, "lon": 4, "seen_pos": 2.5, "seen": 0.1},
        {"hex": "4c0002", "alt_baro": "ground", "squawk": "0421", "seen": 1, "category": "A3"},
        {"hex": "4c0003", "altitude": 700, "speed": 90},
        {"flight": "NONE"},
    ]
    path = saved(json.dumps({key: aircraft, "now": NOON.timestamp() * unit}), "aircraft.json")
    result = read(path, gs.Definition.infer(path, format="aircraft_json"), AircraftJson())
    names = "flight", "alt_baro", "on_ground", "gs", "squawk", "category"
    assert [((NOON - row["time"]).total_seconds(), *map(row.get, names)) for row in result.rows] == [
        (2.5, "KLM1", 900, False, None, None, None),
        (1, None, None, True, None, "0421", "A3"),
        (0, None, 700, False, 90, None, None),
    ]
    assert len(result.refused) == 1


def test_an_answer_that_is_not_aircraft_json(sent):
    result = sent("aircraft_json", ['{"now": 1, "aircraft": []}', '{"error": "no"}', '{"aircraft": []}'], AIRCRAFT)
    assert ["no list under" in result.reasons[0], "no 'now'" in result.reasons[1], result.rows] == [True, True, []]


def test_files_are_told_from_others():
    assert AircraftJson.recognises(b'{ "now" : 1.5,\n "messages" : 7,\n "aircraft" : [\n {"hex":"4c0001"')
    assert not AircraftJson.recognises(b'{"now": 1.5, "aircraft": [{"name": "Concorde"}]}')
    assert not Sbs.recognises(b"kind,text\nMSG,hello\nMSG,again\n")
