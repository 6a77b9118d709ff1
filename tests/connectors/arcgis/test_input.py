import pytest

import geostreamz as gs
from geostreamz.inputs import FeatureLayer
from tests.connectors.arcgis.fake import Refusal, column
from tests.connectors.pulled import more, started, trouble, values
from tests.scenes import until
from tests.servers import free_port

NOON = 1_704_110_400_000


def polling(service, layer, **options):
    return started(service, FeatureLayer(layer.url, every="10ms", **options))


def test_a_definition_has_the_layers_types_and_roles(layer):
    layer.info["extent"]["spatialReference"] = {"wkid": 102100}
    buses = gs.Definition.from_feature_layer(layer.url)
    assert (buses.name, buses.track_id, buses.time, buses.crs) == ("Buses", "id", "t", "EPSG:3857")
    assert [field.type for field in buses.fields.values()] == ["long", "string", "date", "integer", "geometry"]


@pytest.mark.parametrize("pages", [True, False])
def test_deleting_rows_between_pages_skips_none(service, layer, pages):
    if not pages:
        del layer.info["advancedQueryCapabilities"]
    for n in range(10):
        layer.add(id="a", n=n)
    layer.before = lambda operation, form: len(layer.requests) == 4 - pages and layer.rows.pop(1)
    memory = polling(service, layer, where="n < 4 OR n > 4")
    more(layer.requests, 12)
    service.stop()
    assert values(memory, "n") == [0, 1, 2, 3, 5, 6, 7, 8, 9]


@pytest.mark.parametrize("hours_ahead", [0, -8])
def test_by_time_ties_edits_and_late_rows_come_once(service, layer, hours_ahead):
    layer.hours_ahead = hours_ahead
    layer.info["dateFieldsTimeReference"] = {"timeZone": "Pacific Standard Time"} if hours_ahead else None
    for name, t in [("old", NOON - 3_600_000), ("future", NOON * 2), ("untimed", None), ("last", NOON + 500)]:
        layer.add(id=name, t=t)
    memory = polling(service, layer, incremental="T")
    more(layer.requests, 5)
    layer.add(id="tie", t=NOON + 500)
    layer.add(id="late", t=NOON - 30_000)
    layer.rows[1]["attributes"] |= {"id": "edited", "t": NOON + 9_000}
    more(layer.requests, 8)
    service.stop()
    assert sorted(values(memory, "id")) == ["edited", "future", "last", "late", "old", "tie", "untimed"]
    assert "t >= TIMESTAMP '202" in layer.requests[-1][1]["where"]


def test_a_snapshot_removes_nothing_when_a_page_fails(service, layer):
    for name in "abcd":
        layer.add({"x": 1.0, "y": 2.0}, id=name, t=NOON)

    def fail_on_page_2(operation, form):
        if ">" in form.get("where", ""):
            raise Refusal(500, "Error performing query operation")

    buses = gs.Definition.from_feature_layer(layer.url)
    memory = started(service, FeatureLayer(layer.url, every="10ms", snapshot=True), buses)
    until(lambda: len(values(memory, "id")) == 4)
    layer.before = fail_on_page_2
    assert "Error performing query" in trouble(service)
    layer.rows[1]["attributes"]["n"] = 5
    layer.before = lambda operation, form: layer.rows.pop(2, None)
    until(lambda: len(values(memory, "id")) == 6)
    assert values(memory, "id", "change")[4:] == [("a", "changed"), ("b", "removed")]
    assert values(memory, "geometry")[-1].wkt == "POINT (1 2)"


def test_a_token_is_made_and_renewed(service, layer):
    layer.secured = True
    memory = polling(service, layer, username="me", password="hunter2", incremental="id")
    layer.tokens.clear()
    until(lambda: layer.sign_ins > 1)  # a query that is already let in could find the row
    layer.add(id="a")
    until(lambda: values(memory, "id") == ["a"])
    assert layer.sign_ins == 2
    assert service.stats()["last_error"].isna().all()


def test_an_api_key_with_its_referer(layer, monkeypatch):
    monkeypatch.setenv("KEY", "abc")
    layer.secured, layer.tokens = True, {("abc", "https://example.org")}
    layer.add(id="a")
    assert FeatureLayer(layer.url, token="${KEY}", referer="https://example.org").sample(1)[0]["id"] == "a"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "Token Required .* Give 'token'"),
        ({"token": "hunter3"}, "Invalid token .* Check the credentials"),
        ({"username": "me", "password": "hunter3"}, "Check 'username' and 'password'"),
        ({"username": "me", "password": "hunter2", "fields": "idd"}, "Did you mean 'id'"),
        ({"username": "me", "password": "hunter2", "incremental": "n"}, "not a date field"),
    ],
)
def test_mistakes_fail_the_start(service, layer, options, words):
    layer.secured = True
    with pytest.raises(gs.Error, match=words) as raised:
        polling(service, layer, wait_for_source=True, **options)
    assert "hunter" not in str(raised.value)


def test_a_password_goes_to_another_host_only_when_that_is_named(layer):
    layer.secured, layer.token_url = True, f"http://localhost:{layer.url.split(':')[2].split('/')[0]}/arcgis/tokens/"
    with pytest.raises(gs.Error, match="set 'token_url'"):
        gs.Definition.from_feature_layer(layer.url, username="me", password="hunter2")
    assert layer.sign_ins == 0
    named = layer.token_url + "generateToken"
    assert "id" in gs.Definition.from_feature_layer(layer.url, username="me", password="hunter2", token_url=named)


def test_credentials_never_leave_this_machine_unencrypted(layer, monkeypatch):
    monkeypatch.setattr("geostreamz.connectors.arcgis.client.is_loopback", lambda host: False)
    with pytest.raises(gs.Error, match="Use https"):
        gs.Definition.from_feature_layer(layer.url, token="abc")
    assert not layer.requests


def test_bad_urls(layer):
    for url in (layer.url.removesuffix("/0"), layer.url + "?token=hunter2"):
        with pytest.raises(gs.Error, match="end with the layer's number") as raised:
            FeatureLayer(url)
        assert "hunter2" not in str(raised.value)
    with pytest.raises(gs.Error, match="Invalid URL"):
        gs.Definition.from_feature_layer(layer.url.replace("Buses", "Trams"))
    with pytest.raises(gs.Error, match="refused"):
        gs.Definition.from_feature_layer(f"http://127.0.0.1:{free_port()}/0")


@pytest.mark.parametrize("pages", [True, False])
def test_a_page_that_is_too_large_for_the_server_is_halved(service, layer, pages):
    def too_large(operation, form):
        if max(int(form.get("resultRecordCount", 0)), len(form.get("objectIds", "").split(","))) > 5:
            raise Refusal(500, "Error performing query operation")

    if not pages:
        del layer.info["advancedQueryCapabilities"]
    layer.info["maxRecordCount"], layer.before = 2_000, too_large
    for n in range(23):
        layer.add(id="a", n=n)
    memory = polling(service, layer)
    until(lambda: len(values(memory, "n")) >= 23)
    assert values(memory, "n") == list(range(23))


@pytest.mark.parametrize(("zone", "hour"), [(None, 12), ("America/New_York", 17)])
@pytest.mark.parametrize("incremental", [None, "t"])
def test_dates_of_unknown_time_zone_are_read_in_that_of_their_field(service, layer, zone, hour, incremental):
    layer.info["fields"].append(column("edited", "Date"))
    layer.info |= {"datesInUnknownTimezone": True, "editFieldsInfo": {"editDateField": "edited"}}
    layer.add(id="a", t=NOON, edited=NOON)
    buses = gs.Definition.from_feature_layer(layer.url)
    buses = buses.with_fields({name: buses[name].copy(timezone=zone) for name in ("t", "edited")})
    memory = started(service, FeatureLayer(layer.url, every="10ms", incremental=incremental), buses)
    more(layer.requests, 4)
    assert [(t.hour, edited.hour) for t, edited in until(lambda: values(memory, "t", "edited"))] == [(hour, 12)]
    assert ["read as UTC" in notice for notice in service.notices()] == [True] * (zone is None)
