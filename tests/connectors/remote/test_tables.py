"""Lookup tables and fences at http and s3 URLs."""

import json
from pathlib import Path

import geopandas as gpd
import pandas as pd
import pytest
import shapely

import geostreamz as gs
from tests.connectors.pulled import more, trouble, values
from tests.scenes import FIX, fix, live, result, stored, until

OWNERS = b"ID,owner,tons\na,Ada,5\n007,Bo,6\n"


def zones(*names):
    shape = shapely.box(0, 0, 1, 1).__geo_interface__
    features = [{"type": "Feature", "geometry": shape, "properties": {"name": name, "depth": 12}} for name in names]
    return json.dumps({"type": "FeatureCollection", "features": features}).encode()


def test_a_table_and_fences_are_refreshed(service, store):
    fences = gs.Geofences.read(store.put("zones.geojson", zones("dock")), refresh="10ms")
    stream, flow = live(service)
    flow = flow.enrich(store.put("owners.csv", OWNERS), key="id", refresh="10ms", name="owned")
    memory = flow.geotag(fences, choose="first").output(gs.outputs.Memory(last=1))
    service.start()

    def newest():
        stream.emit(fix(0))
        service.flush()
        return values(memory, "owner", "fences")[0]

    assert newest() == ("Ada", "dock")
    store.put("owners.csv", OWNERS.replace(b"Ada", b"Cy"))
    store.put("zones.geojson", zones("quay"))
    until(lambda: newest() == ("Cy", "quay"))
    store.put("owners.csv", OWNERS + b"a,Di,7\n")
    assert "the key 'a' stands more than once" in trouble(service, "owned")
    assert newest() == ("Cy", "quay")


@pytest.mark.parametrize("tags", [True, False])
def test_a_file_that_has_not_changed_makes_no_new_version(service, site, tags):
    site.tags = tags
    fences = gs.Geofences.read(site.put("zones.geojson", zones("dock")), refresh="5ms")
    first = fences.current()
    live(service)[1].geotag(fences).output(gs.outputs.Memory(last=1))
    service.start()
    more(site.requests)
    assert (fences.current() is first, len(site.sent) == 1) == (True, tags)


def test_a_url_with_no_suffix_takes_a_format(service, site):
    url = site.put("export", OWNERS) + "?format=csv&gid=0"
    assert result(stored(service, [fix(0)]).enrich(url, key="id", format="csv"))["owner"].tolist() == ["Ada"]


@pytest.mark.slow
def test_a_shapefile_comes_with_the_files_beside_it(store, folder):
    gpd.GeoDataFrame({"name": ["Zoë"]}, geometry=[shapely.box(0, 4e5, 9, 5e5)], crs=28992).to_file("my zones.shp")
    store.put("my zones.shp", Path("my zones.shp").read_bytes())
    url = f"{store.url}/my zones.shp" + "?sig=sesame" * hasattr(store, "files")
    with pytest.raises(gs.Error, match="its .shx file cannot be had") as raised:
        gs.Geofences.read(url)
    for file in folder.glob("my zones.*"):
        store.put(file.name, file.read_bytes())
    fences = gs.Geofences.read(url)
    assert (fences.crs, fences.label, "Zoë" in fences) == ("EPSG:28992", "my zones", True)
    assert "sesame" not in f"{raised.value} {fences.origin!r}"


@pytest.fixture
def built(service, site):
    pd.DataFrame([fix(0)]).to_csv("fixes.csv", index=False)
    flow = service.input(gs.inputs.File("fixes.csv"), FIX)
    flow = flow.enrich(site.put("owners.csv", OWNERS), key="id", name="owned").filter("tons > 1")
    fences = gs.Geofences.read(site.put("zones.geojson", zones("dock")))
    flow.geotag(fences, choose="first", attributes="depth").output(gs.outputs.File("out.csv"))
    site.requests.clear()
    return service


def written():
    return pd.read_csv("out.csv").loc[0, ["owner", "fences", "fences_depth"]].tolist()


def test_a_file_is_loaded_checked_and_saved_with_no_connection(built, site):
    built.save(saved := Path("service.yaml"))
    text, loaded = saved.read_text(), gs.Service.load(saved)
    assert loaded.check() == []
    loaded.save(saved)
    assert (site.requests, saved.read_text()) == ([], text)
    loaded.run()
    assert written() == ["Ada", "dock", 12]


def test_its_python_runs_and_its_form_shows_the_url(built, site):
    exec(built.to_python(), {})
    assert written() == ["Ada", "dock", 12]
    assert gs.catalog.to_form(built.description["owned"].element)["table"] == f"{site.url}/owners.csv"


def test_plain_urls_in_a_file_are_read_only_at_the_start(built, site):
    Path("service.yaml").write_text(f"""
        definitions: {{fix: {{track_id: id, time: t, geometry: {{x: x, y: y}}}}}}
        geofences: {{zones: {{path: "{site.url}/zones.geojson"}}}}
        inputs:
          fixes: {{type: file, path: fixes.csv, definition: fix}}
          made: {{type: generator, events: 1, movers: {{count: 1, area: "{site.url}/zones.geojson"}}}}
        steps:
          owned: {{type: enrich, from: fixes, key: id, table: "{site.url}/owners.csv"}}
          tagged: {{type: geotag, from: owned, fences: zones, choose: first, attributes: depth}}
        outputs:
          out: {{type: file, from: tagged, path: out.csv}}
          moved: {{type: file, from: made, path: moved.csv}}
    """)
    loaded = gs.Service.load("service.yaml")
    assert (len(loaded.check()), site.requests) == (1, [])
    loaded.run()
    assert (written(), len(pd.read_csv("moved.csv"))) == (["Ada", "dock", 12], 1)


def test_a_signed_url_is_neither_saved_nor_kept_in_the_state(request, site, folder):
    service = gs.Service(request.node.name, state=folder / "state")
    url = site.put("owners.csv", OWNERS) + "?token=sesame"
    assert result(stored(service, [fix(0)]).enrich(url, key="id"))["owner"].tolist() == ["Ada"]
    with pytest.raises(gs.Error, match="its URL holds a secret"):
        service.to_python()
    assert "sesame" not in repr(service.description)
    assert not [file for file in folder.rglob("*") if file.is_file() and b"sesame" in file.read_bytes()]
