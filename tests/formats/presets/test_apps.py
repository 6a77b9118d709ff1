"""What tracking apps send, through an http input."""

import base64
import json
import urllib.request
from datetime import UTC, datetime, timedelta

import pytest

import geostreamz as gs
from geostreamz.formats import OsmAnd, OwnTracks
from tests.connectors.wires import fetch, listening, reasons
from tests.scenes import until
from tests.servers import free_port

NOON = datetime(2020, 1, 1, 12, tzinfo=UTC)
LOCATION = {"_type": "location", "tid": "ne", "tst": 1577880000, "lat": 52.5, "lon": 4.5, "vel": 30}


def started(service, format, **options):
    memory = listening(service, gs.inputs.Http(port=(port := free_port()), format=format, **options), None)

    def rows(count):
        until(lambda: len(memory.to_pandas()) >= count)
        return memory.to_pandas()

    return f"http://127.0.0.1:{port}/", rows


def login(name, password):
    return {"Authorization": "Basic " + base64.b64encode(f"{name}:{password}".encode()).decode()}


def test_osmand_as_a_query_a_form_and_json(service):
    url, rows = started(service, "osmand")
    coords = {"latitude": 52.5, "longitude": 4.5, "speed": 1852 / 3600, "heading": -1}
    location = {"timestamp": "2020-01-01T12:00:00.000Z", "coords": coords, "battery": {"level": 0.57}}
    answers = [
        fetch(f"{url}?id=007&lat=52.5&lon=4.5&timestamp=1577880000&speed=1&batt=57&bearing="),
        fetch(f"{url}?deviceid=b&location=52.5,4.5&timestamp=1577880000000&speed=1&batt=57&charge=2", b""),
        fetch(f"{url}?id=c", b"lat=52.5&lon=4.5&timestamp=2020-01-01+12:00:00&speed=1&batt=57"),
        fetch(url, json.dumps({"device_id": "d", "location": location}).encode()),
    ]
    assert answers == [(200, "")] * 4
    assert rows(4)[["id", "time", "lon", "lat", "speed", "batt"]].to_numpy().tolist() == [
        [name, NOON, 4.5, 52.5, 1, 57] for name in ("007", "b", "c", "d")
    ]
    assert rows(4)["bearing"].isna().all()


def test_osmand_with_no_fix_no_time_or_no_id(service):
    url, rows = started(service, "osmand", token="hush")
    queries = ["id=a&lat=0&lon=0.0", "id=a&lat=1&lon=2&valid=false", "lat=1&lon=2", "id=a&lat=1", "id=%ff"]
    assert [fetch(f"{url}?token=hush&{query}")[0] for query in queries] == [200, 200, 400, 400, 400]
    assert rows(2)["lon"].isna().all()
    assert abs(rows(2)["time"][0] - datetime.now(UTC)) < timedelta(minutes=1)
    assert "no 'id'" in reasons(service, 3)[0]
    assert "hush" not in service.rejects().to_csv()


def test_a_log_of_osmand_queries(saved, read):
    path = saved("/?id=a&lat=1&lon=2&timestamp=1577880000&rpm=900\n\nid=b&lat=1&lon=2&timestamp=1577880000&rpm=0\n")
    rows = read(path, gs.Definition.infer(path, format="osmand"), OsmAnd()).rows
    assert [(row["id"], row["time"], row["rpm"]) for row in rows] == [("a", NOON, 900), ("b", NOON, 0)]


def test_owntracks_names_each_phone_and_passes_over_other_messages(service):
    url, rows = started(service, "owntracks", token="hush")

    def post(message, query="", **headers):
        return fetch(url + query, message and json.dumps(message).encode(), login("jo", "hush") | headers)

    answers = [
        post(LOCATION | {"_type": "waypoint"}),
        post(b""),
        post(LOCATION, **{"X-Limit-U": "ann", "X-Limit-D": "phone"}),
        post(LOCATION, "?u=bob&d=phone"),
        post([LOCATION | {"topic": "owntracks/cy/phone"}, {"_type": "lwt", "tst": 1}]),
        post(LOCATION),
    ]
    assert answers == [(200, "[]")] * 6
    assert post({"_type": "encrypted", "data": "AAAA"})[0] == 400
    assert rows(4)[["id", "time", "lon", "vel"]].to_numpy().tolist() == [
        [name, NOON, 4.5, 30] for name in ("ann/phone", "bob/phone", "cy/phone", "jo/ne")
    ]
    assert ["encrypted" in reason for reason in reasons(service, 1)] == [True]


def test_owntracks_messages_that_are_broken(sent):
    result = sent("owntracks", ['{"_type": "loc', "7", '{"lat": 1}', "", json.dumps(LOCATION)], OwnTracks().definition)
    assert ([row["id"] for row in result.rows], len(result.refused)) == (["ne"], 3)


@pytest.mark.parametrize(
    ("query", "headers", "status"),
    [
        ("", login("any", "hu:sh"), 200),
        ("", login("hu:sh", ""), 401),
        ("", login("any", "wrong"), 401),
        ("", {"Authorization": "Basic \xe9!"}, 401),
        ("&token=hu:sh", login("proxy", "its own"), 200),
        ("", login("any", "hu:sh") | {"Sec-Fetch-Site": "cross-site"}, 403),
    ],
)
def test_the_token_as_a_password(service, query, headers, status):
    url, _ = started(service, "osmand", token="hu:sh")
    assert fetch(f"{url}?id=a&lat=1&lon=2{query}", headers=headers)[0] == status


def test_a_client_that_waits_to_be_asked_for_its_password(service):
    url, rows = started(service, "osmand", token="hush")
    passwords = urllib.request.HTTPPasswordMgrWithDefaultRealm()
    passwords.add_password(None, url, "jo", "hush")
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPBasicAuthHandler(passwords)
    )
    opener.open(f"{url}?id=a&lat=1&lon=2", timeout=30).close()
    assert rows(1)["id"].tolist() == ["a"]


def test_osmand_reads_decimal_commas_and_an_offset_that_is_not_escaped(sent):
    got = sent("osmand", ["id=a&lat=52,5&lon=4,5&timestamp=2024-05-01T12:00:00+02:00"], gs.formats.OsmAnd().definition)
    assert [(row["lon"], row["lat"], row["time"].hour) for row in got.rows] == [(4.5, 52.5, 10)]
