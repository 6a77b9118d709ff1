"""CAP alerts, also as fences, and Cursor-on-Target events."""

from datetime import UTC, datetime, timedelta

import pandas as pd
import pyproj
import pytest
import shapely

import geostreamz as gs
from geostreamz.formats import Cap, CursorOnTarget
from tests.scenes import result

NOON = datetime(2020, 1, 1, 12, tzinfo=UTC)
ALERT, EVENT = Cap().definition, CursorOnTarget().definition
SQUARE = "<polygon>50,10 51,10 51,12 50,12 50,10</polygon>"


def at(minutes):
    return NOON + timedelta(minutes=minutes)


def info(shapes=SQUARE, event="Flood", **minutes):
    times = "".join(f"<{name}>{at(minute).isoformat()}</{name}>" for name, minute in minutes.items())
    parameters = "<parameter><valueName>a</valueName><value>1</value></parameter>" * 2
    return f"<info><event>{event}</event>{times}{parameters}<area><areaDesc>Vale</areaDesc>{shapes}</area></info>"


def alert(name, *infos, minute=0, kind="Alert", status="Actual", of=""):
    references = " ".join(f"office,{earlier},{NOON.isoformat()}" for earlier in of)
    return f"""<?xml version="1.0"?><alert xmlns="urn:oasis:names:tc:emergency:cap:1.2"><identifier>{name}</identifier>
    <sender>office</sender><sent>{at(minute).isoformat()}</sent><status>{status}</status><msgType>{kind}</msgType>
    <references>{references}</references>{"".join(infos)}</alert>"""


def test_an_alert_is_one_record_with_all_its_areas(streamed):
    second = info(f"{SQUARE}<polygon/><circle>60,20 30</circle>", "Crue", effective=5, expires=90)
    (row,) = streamed("cap", alert("A", info(effective=10, expires=60), second), ALERT).rows
    assert (row["identifier"], row["sent"], row["event"], row["areaDesc"]) == ("A", NOON, "Flood", "Vale")
    assert (row["active_from"], row["active_until"]) == (at(5), at(90))
    square, circle = sorted(row["geometry"].geoms, key=lambda part: part.bounds)
    assert square.equals(shapely.box(10, 50, 12, 51))
    metres = [pyproj.Geod(ellps="WGS84").inv(20, 60, *vertex)[2] for vertex in circle.exterior.coords]
    assert (min(metres), max(metres)) == pytest.approx((30_000, 30_000))


def test_an_area_across_the_antimeridian(sent):
    rings = [f"<polygon>0,179 1,179 1,{east} 0,{east} 0,179</polygon>" for east in (-179, 181)]
    assert [row["geometry"].area for row in sent("cap", [alert("A", info(ring)) for ring in rings], ALERT).rows] == [
        2,
        2,
    ]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (alert("A", info("<polygon>10,120 11,120 120,11</polygon>")), "polygon: "),
        (alert("A", info("<polygon>1,2,0 3,4,0 5,2,0 1,2,0</polygon>")), "polygon: "),
        (alert("A", info("<circle>50,10</circle>")), "circle: "),
        (alert("A", "<info><expires>soon</expires></info>"), "expires: 'soon' is not a time."),
        (alert(""), "the alert needs an 'identifier'"),
        ("<feed><entry/></feed>", "the root of the message is <feed>"),
    ],
)
def test_a_bad_alert_costs_no_other(sent, text, reason):
    decoded = sent("cap", [text, alert("B")], ALERT)
    assert ([row["identifier"] for row in decoded.rows], len(decoded.reasons)) == (["B"], 1)
    assert decoded.reasons[0].startswith(reason)


@pytest.mark.slow
def test_alerts_are_fences_until_they_expire_or_are_updated_or_cancelled(service, saved):
    alerts = [
        alert("A", info(expires=100)),
        alert("T", info(), minute=1, status="Test"),
        alert("B", info(expires=100), minute=10, kind="Update", of="A"),
        alert("C", minute=20, kind="Cancel", of="ABZ"),
        alert("D", info(effective=35, expires=40), minute=30),
        alert("E", info(), minute=50),
        alert("F", info(), minute=60, kind="Cancel", of="E"),
    ]
    fixes = pd.DataFrame({"id": "van", "time": [at(2), at(120)], "x": 11.0, "y": 50.5})
    vans = service.input(gs.inputs.Frame(fixes), gs.Definition.infer(fixes, track_id="id", time="time", x="x", y="y"))
    visits = result(vans.geofence(service.input(gs.inputs.File(saved("".join(alerts), "alerts.cap")))))
    assert list(zip(visits["fence"], visits["transition"], visits["visit_seconds"] / 60, strict=True)) == [
        (fence, transition, minutes * (transition == "exit"))
        for fence, minutes in [("A", 8), ("B", 10), ("D", 5), ("E", 10)]
        for transition in ("enter", "exit")
    ]


def event(uid, kind="a-f-G", point='lat="50.5" lon="10.5" hae="12" ce="9999999.0"', detail=""):
    times = f'time="{NOON.isoformat()}" stale="{at(2).isoformat()}"'
    return f'<event version="2.0" uid="{uid}" type="{kind}" {times}><point {point}/><detail>{detail}</detail></event>'


def test_events(saved, read, streamed):
    detail = '<contact callsign="OWL"/><__group name="Cyan"/><track speed="2.5" course="90"/><status battery="80"/>'
    events = [event("a", detail=detail), event("ping", "t-x-c-t"), event("b", point='lat="0.0" lon="0"')]
    text = "\n".join([*events, half := event("c", point='lat="1"')])
    decoded = streamed("cot", text, EVENT)
    first, lost = ({name: value for name, value in row.items() if value is not None} for row in decoded.rows)
    assert lost == {"uid": "b", "type": "a-f-G", "time": NOON, "stale": at(2)}
    place = {"lon": 10.5, "lat": 50.5, "hae": 12, "speed": 2.5, "course": 90}
    assert (first, decoded.refused) == (lost | place | {"uid": "a", "callsign": "OWL", "team": "Cyan"}, [half])
    definition = gs.Definition.infer(path := saved(text, "day.cot"))
    assert definition.role_fields == ("uid", "time", "lon", "lat")
    whole = read(path, definition)
    assert ([row["detail.status.battery"] for row in whole.rows], whole.notices) == ([80, None], set())
    as_xml = gs.Definition(fields={"point.lon": "double", "point.hae": "double"})
    assert read(path, as_xml).rows[0] == {"point.lon": 10.5, "point.hae": 12}


def test_files_are_told_from_other_xml():
    starts = [alert("A"), f"<!-- <a> --><events>{event('a')}", '<event uid="a" time="b"><venue/>', "<alert><a/>"]
    starts += [f"<feed>{alert('A')}", f"id,xml\n1,{event('a')}"]
    assert [Cap.recognises(start.encode()) for start in starts] == [True] + [False] * 5
    assert [CursorOnTarget.recognises(start.encode()) for start in starts] == [False, True] + [False] * 4


def test_real_alerts_and_a_real_event(real_data, read):
    def only_row(name, format):
        path = real_data / "feeds" / name
        assert format.recognises(path.read_bytes()[:4096])
        (row,) = read(path, gs.Definition.infer(path, format=format), format).rows
        return row

    cyclone, tsunami = only_row("cap_cyclone.xml", Cap()), only_row("cap_tsunami.xml", Cap())
    assert (cyclone["identifier"], cyclone["severity"]) == ("GDACS_TC_41058_32", "Extreme")
    assert cyclone["geometry"].bounds == (105.467, 5.25, 150.95, 24.954)
    assert tsunami["geometry"] == shapely.Point(-178.706, 51.468)
    target = only_row("cot_event.xml", CursorOnTarget())
    assert (target["uid"], target["lon"], target["remarks"]) == ("J-01334", -85.9578735, "Comment")
