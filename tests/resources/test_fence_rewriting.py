"""Fences that are saved over their own file leave it as it was, but for the edits. GeoPandas is the judge."""

import json
import shutil
import zipfile
from pathlib import Path

import geopandas
import pandas as pd
import pyogrio
import pytest
import shapely

import geostreamz as gs

SHAPES = [shapely.box(500_000 + 2_000 * n, 5_700_000, 501_000 + 2_000 * n, 5_701_000) for n in range(5)]
ZONES = {"Zone": ["Åkre", "b", "c", "d", "c"], "depth": pd.array([1, 2, 3, 4, 5], "int32"), "owner": list("vwxyz")}
pytestmark = pytest.mark.usefixtures("folder")


def written(name):
    frame = geopandas.GeoDataFrame(ZONES, geometry=SHAPES, crs="EPSG:32631")
    frame.to_file(name.replace(".zip", ".shp"), layer="berths")
    if name.endswith(".gpkg"):
        frame.to_file(name, layer="others")
    if name.endswith(".zip"):
        with zipfile.ZipFile(name, "w") as archive:
            for part in Path().glob("zones.[!z]*"):
                archive.write(part, f"inner/{part}")
    return frame


@pytest.mark.parametrize("name", ["zones.gpkg", "zones.shp", "zones.zip", "zones.geojson"])
def test_only_the_edits_change(name):
    expected, layer = written(name), "berths" if name.endswith(".gpkg") else None
    path = f"zip://{name}!inner" if name.endswith(".zip") else name
    before = geopandas.read_file(path, layer=layer)
    fences = gs.Geofences.read(name, name="Zone", layer=layer)
    fences.change("Åkre", new_name="Ærø", depth=9)
    fences.change("b", SHAPES[0].buffer(5), crs=fences.crs)
    fences.remove("d")
    fences.add("e", SHAPES[3].buffer(1), crs=fences.crs, owner="new")
    fences.save(name)

    after = geopandas.read_file(path, layer=layer)
    assert (list(after), after.crs) == (list(before), expected.crs)
    assert after[["Zone", "owner"]].to_numpy().tolist() == [
        ["Ærø", "v"],
        ["b", "w"],
        ["c", "x"],
        ["c", "z"],
        ["e", "new"],
    ]
    assert after["depth"].fillna(-1).tolist() == [9, 2, 3, 5, -1]
    assert shapely.equals(after.geometry, [SHAPES[0], SHAPES[0].buffer(5), *SHAPES[2::2], SHAPES[3].buffer(1)]).all()
    assert [fence.name for fence in fences.origin.load()] == [fence.name for fence in fences]
    if layer:
        assert len(geopandas.read_file(name, layer="others")) == 5
        assert pyogrio.read_info(name, layer=layer)["dtypes"][1] == "int32"


def test_geojson_keeps_its_ids_and_its_own_members():
    feature = {"type": "Feature", "geometry": {"type": "Point", "coordinates": [4.123456789012345, 52]}}
    features = [feature | {"id": n, "properties": {"tags": {"a": [n]}}} for n in (7, 8, 9)]
    Path("a.geojson").write_text(json.dumps({"type": "FeatureCollection", "credit": "us", "features": features}))
    fences = gs.Geofences.read("a.geojson", name="id")
    fences.remove("8")
    fences.change("9", new_name="10")
    fences.save("a.geojson")
    kept = [features[0], features[2] | {"id": 10}]
    assert json.loads(Path("a.geojson").read_text()) == {"type": "FeatureCollection", "credit": "us", "features": kept}


def test_what_does_not_fit_is_refused_and_changes_nothing():
    written("zones.gpkg")
    before, fences = Path("zones.gpkg").read_bytes(), gs.Geofences.read("zones.gpkg", name="depth", layer="berths")
    fences.change("1", new_name="one")
    with pytest.raises(gs.Error, match="'depth' holds int32, so 'one' cannot go in it"):
        fences.save("zones.gpkg")
    assert Path("zones.gpkg").read_bytes() == before


@pytest.mark.parametrize("name", ["nyc_taxi_zones.zip", "nc_counties.gpkg", "ne_110m_admin_0_countries.zip"])
def test_a_real_file_is_the_same_but_for_one_new_attribute(real_data, name):
    shutil.copyfile(real_data / "fences" / name, name)
    inner = [own for own in zipfile.ZipFile(name).namelist() if own.endswith(".shp")] if name.endswith(".zip") else []
    path = f"zip://{name}!{inner[0]}" if inner else name
    before, fences = geopandas.read_file(path), gs.Geofences.read(name)
    fences.change(next(iter(fences)).name, checked="yes")
    fences.save(name)
    after = geopandas.read_file(path)
    assert (after.pop("checked").count(), after.crs) == (1, before.crs)
    pd.testing.assert_frame_equal(after, before)
