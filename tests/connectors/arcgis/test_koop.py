"""Queries, against Esri's own open-source server."""

import gzip
import json

import pytest
import shapely

import geostreamz as gs
from geostreamz.inputs import FeatureLayer
from tests.connectors.pulled import started, values
from tests.scenes import fix, live, result, stored, until

_TYPES = {"fid": "Integer", "name": "String", "t": "Date"}
FIELDS = [{"name": name, "type": kind} for name, kind in _TYPES.items()]


def feature(fid, name, shape=None, t="2024-01-01T00:00:00.250Z"):
    geometry = (shape or shapely.Point(1, 2)).__geo_interface__
    return {"type": "Feature", "properties": {"fid": fid, "name": name, "t": t}, "geometry": geometry}


def test_a_week_of_earthquakes_in_pages(service, koop, real_data):
    quakes = json.loads(gzip.decompress((real_data / "feeds/usgs_all_week.geojson.gz").read_bytes()))["features"]
    for number, quake in enumerate(quakes, 1):
        quake["properties"] = {"fid": number, "mag": (quake["properties"]["mag"] or 0) + 0.001}
        del quake["geometry"]["coordinates"][2:]
    url = koop("quakes", quakes, maxRecordCount=200)
    memory = started(service, FeatureLayer(url, where="mag > 1"), gs.Definition.from_feature_layer(url))
    strong = [quake for quake in quakes if quake["properties"]["mag"] > 1]
    until(lambda: len(values(memory, "fid")) >= len(strong) > 400)
    service.stop()
    assert values(memory, "fid") == [quake["properties"]["fid"] for quake in strong]
    assert [[at.x, at.y] for at in values(memory, "geometry")] == [quake["geometry"]["coordinates"] for quake in strong]


@pytest.mark.parametrize("incremental", [None, "id", "t"])
def test_a_row_with_the_last_timestamp_comes_once(service, koop, incremental):
    rows = [feature(1, "a", t="2023-01-01T00:00:00Z"), feature(2, "b")]
    url = koop(f"by_{incremental}", rows, fields=FIELDS)
    source = FeatureLayer(url, every="10ms", incremental=incremental, overlap="1ms")
    memory = started(service, source, gs.Definition.from_feature_layer(url, time="t"))
    for fid, name in [(3, "c"), (4, "d")]:
        rows.append(feature(fid, name))
        koop(f"by_{incremental}", rows, fields=FIELDS)
        until(lambda name=name: name in values(memory, "name"))
    assert values(memory, "name") == ["a", "b", "c", "d"]


def test_the_server_projects_to_the_definitions_crs(service, koop):
    url = koop("projected", [feature(1, "a", shapely.Point(90, 0))], fields=FIELDS)
    memory = started(service, FeatureLayer(url, fields="name"), gs.Definition.from_feature_layer(url, crs=3857))
    assert until(lambda: values(memory, "geometry"))[0].x == pytest.approx(10_018_754.17)


def test_a_table_and_a_fence_with_a_hole(service, koop):
    ring = shapely.box(0, 0, 1, 1).difference(shapely.box(0.4, 0.4, 0.6, 0.6))
    source = gs.FeatureLayer(koop("zones", [feature(7, "a", ring)], fields=FIELDS))
    flow = stored(service, [fix(0, 0.1), fix(1, 0.5, id="b")]).geotag(gs.Geofences.read(source))
    rows = result(flow.enrich(source, key="id", table_key="name", fields="fid"))
    assert [list(names) for names in rows["fences"]] == [["a"], []]
    assert rows["fid"].fillna(0).tolist() == [7, 0]


def test_errors_that_come_with_200_fail_the_start(service, koop):
    url = koop("errors", [feature(1, "a")], fields=FIELDS)
    with pytest.raises(gs.Error, match=r"answered: .*\(code 400\)"):
        started(service, FeatureLayer(url, where="name = = 1"), None)


def test_a_layer_that_cannot_be_edited_fails_the_start(service, koop):
    live(service)[1].output(gs.outputs.FeatureLayer(koop("fixed", [feature(1, "a")], fields=FIELDS)))
    with pytest.raises(gs.Error, match="does not allow Create"):
        service.start()
