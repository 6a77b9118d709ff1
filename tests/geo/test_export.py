import json
from datetime import UTC, date, datetime

import geopandas
import pytest
import shapely

from geostreamz import Error
from geostreamz.geo.fences.geofences import Geofences

SQUARE = shapely.box(-74, 40, -73.9, 40.1)
pytestmark = pytest.mark.filterwarnings("error")


def varied(crs=None):
    fences = Geofences(crs=crs)
    clashing = {"name": "n", "NAME": "N", "fid": 9, "geom": "g", "radius": "wide", 'a "b"': ""}
    fences.add("007", SQUARE, crs=4326, attributes=clashing, count=2**60, open=True, nothing=None)
    fences.add_circle("Bøy", -74.0123456789, 40.6, 123.456, crs=4326, category="marks", share=0.1)
    fences.add("12:30", shapely.LineString([(-74, 40), (-74, 41)]), crs=4326, since=date(2020, 1, 2))
    fences.add("spot", shapely.Point(-74, 40), crs=4326, since=datetime(2020, 1, 2, 3, 4, 5, 678901, UTC))
    return fences


def read(path):
    return Geofences.read(path, name="name", category="category")


@pytest.mark.parametrize("crs", [None, 2263, "+proj=aeqd +lat_0=40 +lon_0=-74 +datum=WGS84"])
def test_a_geopackage_gives_back_the_same_fences(tmp_path, crs):
    fences = varied(crs)
    fences.save(tmp_path / "my fences!.gpkg")
    again = read(tmp_path / "my fences!.gpkg")
    assert (list(again), again.crs, again.notices) == (list(fences), fences.crs, [])
    assert again.current().attributes == fences.current().attributes


def test_geojson_gives_back_circles_and_names(tmp_path):
    fences = varied()
    fences.save(tmp_path / "fences.geojson")
    for before, after in zip(fences, read(tmp_path / "fences.geojson"), strict=True):
        assert (after.category, after.name, after.circle) == (before.category, before.name, before.circle)
        assert after.shape.equals(before.shape)
        assert {**after.attributes, "since": 0} == {**before.attributes, "since": 0}


@pytest.mark.parametrize("suffix", ["gpkg", "geojson"])
def test_no_fences_and_fences_cut_at_the_antimeridian(tmp_path, suffix):
    fences, path = Geofences(), tmp_path / f"fences.{suffix}"
    fences.save(path)
    assert len(read(path)) == 0
    fences.add("dateline", shapely.box(179, 0, -179, 1))
    fences.add_circle("pole", 20, 89.9, 50_000)
    fences.save(path)
    again = read(path)
    assert shapely.equals(again.current().shapes, fences.current().shapes).all()
    assert (again.notices, list(tmp_path.iterdir())) == ([], [path])


def test_geojson_is_plain_data_in_degrees():
    square, circle, line, _ = json.loads(json.dumps(varied(2263).to_geojson(), allow_nan=False))["features"]
    assert shapely.geometry.shape(square["geometry"]).bounds == pytest.approx(SQUARE.bounds)
    assert (square["properties"]["name"], square["properties"]["name_"]) == ("007", "n")
    assert (circle["properties"]["centre"], circle["properties"]["radius"]) == (
        [-74.0123456789, 40.6],
        123.456,
    )
    assert line["properties"]["since"] == "2020-01-02T00:00:00+00:00"


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "fences.gpkg"
    Geofences([SQUARE]).save(path)

    def disk_full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", disk_full)
    with pytest.raises(Error, match="No space left"):
        varied().save(path)
    assert (len(read(path)), list(tmp_path.iterdir())) == (1, [path])


def test_saving_spares_a_geopackage_of_several_layers(tmp_path):
    for layer in ("zones", "roads"):
        geopandas.GeoSeries([SQUARE], crs=4326).to_file(tmp_path / "city.gpkg", layer=layer)
    with pytest.raises(Error, match="all the layers.*roads"):
        varied().save(tmp_path / "city.gpkg")


def test_other_formats_are_refused(tmp_path):
    with pytest.raises(Error, match=".gpkg or .geojson"):
        varied().save(tmp_path / "fences.shp")
