import json
import sqlite3
from contextlib import closing
from pathlib import Path
from random import Random

import geopandas
import pandas as pd
import pyogrio
import pytest
import shapely

import geostreamz as gs
from geostreamz.connectors.geopackage import database
from tests.connectors.brokers import trouble
from tests.connectors.databases.table_rows import EVERYTHING, FULL, ODD_NAME, SHAPED, shuffled_fixes
from tests.scenes import FIX, at, fix, live, real_week, stored, until

pytestmark = pytest.mark.usefixtures("folder")
read = pyogrio.read_dataframe


def sql(statement, path="out.gpkg"):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def run_live(service, *lots, definition=FIX, **options):
    service = gs.Service(service.name)
    stream, fixes = live(service, definition)
    fixes.output(gs.outputs.GeoPackage("out.gpkg", **options))
    service.start()
    for records in lots:
        stream.emit(records)
        service.flush()
    service.stop()


def run_finite(service, records, definition=FIX, **options):
    service = gs.Service(service.name)
    stored(service, records, definition).output(gs.outputs.GeoPackage("out.gpkg", **options))
    service.run()


def by_gdal(layer="zones", crs=4326, version="1.4", **columns):
    frame = geopandas.GeoDataFrame(columns or {"geometry": [shapely.box(0, 0, 1, 1)]}, crs=crs)
    frame.to_file("out.gpkg", layer=layer, dataset_options={"VERSION": version})


def test_gdal_reads_every_type_and_names_and_values_stay_text(service):
    by_gdal()
    run_live(service, [FULL], definition=EVERYTHING, layer=ODD_NAME)
    row = read("out.gpkg", layer=ODD_NAME).iloc[0].to_dict()
    row |= {"shape": row.pop("geometry"), "fid": json.loads(row["fid"]), "group": json.loads(row["group"])}
    assert row == FULL
    run_live(service, [{ODD_NAME: None}], definition=EVERYTHING, layer=ODD_NAME)
    assert read("out.gpkg", layer=ODD_NAME).iloc[1].isna().all()


def test_it_opens_right_in_this_process_while_it_is_written(service):
    stream, fixes = live(service)
    fixes.output(gs.outputs.GeoPackage("out.gpkg"))
    service.start()
    for lot in range(1, 21):
        stream.emit([fix(lot, lot, n=n, y=-lot) for n in range(200)])
        assert len(read("out.gpkg")) % 200 == 0
    service.flush()
    info = pyogrio.read_info("out.gpkg")
    assert (info["features"], info["total_bounds"], info["crs"]) == (4000, (1, -20, 20, -1), "EPSG:4326")
    assert (info["geometry_type"], info["capabilities"]["fast_spatial_filter"]) == ("Point", True)
    assert set(read("out.gpkg", bbox=(2.5, -4.5, 4.5, -2.5))["x"]) == {3, 4}
    assert sql("SELECT rtreecheck('rtree_out_geom'), (SELECT * FROM pragma_integrity_check)") == [("ok", "ok")]


@pytest.mark.parametrize("size", [7, 1000])
def test_latest_keeps_each_tracks_newest_and_the_index_follows(service, size):
    records, newest = shuffled_fixes()
    run_live(service, *(records[start : start + size] for start in range(0, 60, size)), mode="latest")
    run_live(service, [fix(-1, 50), fix(0, id=None)], mode="latest")
    rows = read("out.gpkg")
    assert sorted(zip(rows["id"], rows["n"], rows.geometry.x, strict=True)) == newest
    assert sorted(x for (x,) in sql("SELECT minx FROM rtree_out_geom")) == pytest.approx(sorted(rows["x"]), abs=1e-6)
    assert service.rejects()["reason"].tolist() == ["id: the key is empty."]


def test_a_finite_run_replaces_its_own_layer_alone(service, folder):
    by_gdal()
    run_finite(service, [fix(0, 9, n=1), fix(1, 9, n=2)])
    run_finite(service, [fix(0, 3, n=3)], FIX.copy(geometry={"x": "x", "y": "y", "crs": 3857}))
    assert [path.name for path in folder.iterdir()] == ["out.gpkg"]
    assert (len(read("out.gpkg", layer="zones")), read("out.gpkg", layer="out", bbox=(2, 0, 4, 1))["n"].tolist()) == (
        1,
        [3],
    )
    info = pyogrio.read_info("out.gpkg", layer="out")
    assert (info["features"], info["total_bounds"], info["crs"]) == (1, (3, 0.5, 3, 0.5), "EPSG:3857")
    assert sql("PRAGMA foreign_key_check") == []


def test_two_layers_of_one_new_file_and_one_with_no_geometry(service):
    fixes = stored(service, [fix(0), fix(1)])
    fixes.output(gs.outputs.GeoPackage("out.gpkg", layer="all"))
    fixes.output(gs.outputs.GeoPackage("out.gpkg", layer="now", mode="latest"))
    fixes.select("id").output(gs.outputs.GeoPackage("out.gpkg", layer="ids"))
    service.run()
    assert {name: len(read("out.gpkg", layer=name)) for name, _ in pyogrio.list_layers("out.gpkg")} == {
        "all": 2,
        "now": 1,
        "ids": 2,
    }


@pytest.mark.filterwarnings("ignore:.*non conformant file extension")
def test_a_run_that_is_stopped_leaves_the_earlier_layer_and_a_partial_file(service):
    run_finite(service, [fix(0, n=1)])
    again = gs.Service(service.name)
    stored(again, [fix(0, n=2), fix(10**6)], speed=1).output(gs.outputs.GeoPackage("out.gpkg"), name="out")
    again.start()
    until(lambda: again.stats().loc["out", "out"])
    again.stop()
    assert (read("out.gpkg")["n"].tolist(), read("out.gpkg.partial")["n"].tolist()) == ([1], [2])


def test_a_live_run_appends_and_a_finite_one_replaces_that_only_when_told_to(service):
    run_live(service, [fix(0, n=1)])
    run_live(service, [fix(0, n=2)])
    assert read("out.gpkg")["n"].tolist() == [1, 2]
    with pytest.raises(gs.Error, match="a live run has written.*overwrite"):
        run_finite(service, [fix(0, n=3)])
    run_finite(service, [fix(0, n=3)], overwrite=True)
    assert read("out.gpkg")["n"].tolist() == [3]


@pytest.mark.parametrize("version", ["1.2", "1.4"])
def test_a_layer_of_gdals_gets_rows_in_its_own_crs(service, version):
    by_gdal("out", 3857, version, ID=["a"], t=[at(0)], x=[0.0], y=[0.0], n=[0], geometry=[shapely.Point(-5, -5)])
    run_live(service, [fix(1, 1, y=0), fix(1, 0, "b", y=0)], mode="latest")
    rows = read("out.gpkg", bbox=(-1, -1, 2e5, 1))
    assert dict(zip(rows["ID"], rows.geometry.x.round(), strict=True)) == {"a": 111_319, "b": 0}
    assert "transformed from EPSG:4326 to EPSG:3857" in service.notices()[-1]


def test_a_refused_row_is_one_reject(service):
    by_gdal("out", id=["a"], geometry=[shapely.MultiPolygon([shapely.box(0, 0, 1, 1)])])
    sql("CREATE UNIQUE INDEX one ON out (id)")
    box = shapely.box(0, 0, 2, 2)
    shapes = {"a": shapely.box(0, 0, 9, 9), "b": shapely.Point(0, 0), "c\0": box, "d": box}
    run_live(service, [{"id": id, "shape": shape} for id, shape in shapes.items()], definition=SHAPED)
    assert (read("out.gpkg")["id"].tolist(), pyogrio.read_info("out.gpkg")["total_bounds"]) == (
        ["a", "d"],
        (0, 0, 2, 2),
    )
    words = ["UNIQUE", "holds MULTIPOLYGON", "NUL"]
    assert all(word in reason for word, reason in zip(words, service.rejects()["reason"], strict=True))


def test_a_readers_lock_is_waited_for(service, monkeypatch):
    monkeypatch.setattr(database, "SECONDS_FOR_A_LOCK", 0.05)
    stream, fixes = live(service)
    fixes.output(gs.outputs.GeoPackage("out.gpkg"), name="out")
    service.start()
    with closing(sqlite3.connect("out.gpkg", isolation_level=None)) as reader:
        reader.executescript("BEGIN; SELECT * FROM out")
        stream.emit(fix(0, n=1))
        until(lambda: "locked" in trouble(service, "out"))
    service.flush()
    assert (read("out.gpkg")["n"].tolist(), len(service.rejects())) == ([1], 0)


def test_a_layer_that_does_not_fit_fails_the_start(service):
    run_live(service, [fix(0), fix(1)])
    for message, options in {
        "no column 'more'": {"definition": FIX.keeping(["id", "t", "x", "y"]).with_fields({"more": "long"})},
        "'n' is INTEGER, and the field is string": {"definition": FIX.with_fields({"n": "string"})},
        "several rows for one key": {"mode": "latest"},
    }.items():
        with pytest.raises(gs.Error, match=message):
            run_live(service, **options)


@pytest.mark.parametrize("run", [run_live, run_finite])
def test_a_file_of_another_kind_is_left_as_it_is(service, run):
    Path("out.gpkg").write_text("notes " * 100)
    with pytest.raises(gs.Error, match="not a database"):
        run(service, [fix(0)])
    assert Path("out.gpkg").read_text() == "notes " * 100


def test_a_file_that_the_service_reads_is_refused(service):
    by_gdal(name=["a"], geometry=[shapely.box(0, 0, 1, 1)])
    tagged = stored(service, [fix(0)]).geotag(gs.Geofences.read("out.gpkg", name="name"))
    tagged.output(gs.outputs.GeoPackage("out.gpkg", layer="tagged"))
    with pytest.raises(gs.Error, match="it would overwrite"):
        service.run()


def test_the_file_output_points_here(service):
    with pytest.raises(gs.Error, match=r"gs.outputs.GeoPackage\('out.gpkg'\)"):
        stored(service, [fix(0)]).output(gs.outputs.File("out.gpkg"))


def test_real_ships_come_back_as_they_went(service, real_data):
    ships = real_week(real_data).head(20_000)
    run_finite(service, ships)
    pd.testing.assert_frame_equal(pd.DataFrame(read("out.gpkg"))[list(ships)], ships, check_dtype=False)


@pytest.mark.parametrize("count", [1, 2, 3000])
@pytest.mark.parametrize("beside_another", [False, True])
def test_the_index_of_a_finite_run_is_as_good_as_one_made_row_by_row(service, monkeypatch, count, beside_another):
    monkeypatch.setattr("geostreamz.connectors.geopackage.spatial_index.FEATURES_AT_ONCE", 1000)
    random = Random(count)
    places = [(random.uniform(-9, 9), random.uniform(-9, 9)) if n % 50 else (None, None) for n in range(count)]
    if beside_another:
        by_gdal()
    run_finite(service, [fix(n, x=x, y=y) for n, (x, y) in enumerate(places)])
    run_live(service, [fix(0, x=2.5, y=2.5)])
    assert sql("SELECT rtreecheck('rtree_out_geom'), (SELECT * FROM pragma_integrity_check)") == [("ok", "ok")]
    assert pyogrio.read_info("out.gpkg", layer="out")["capabilities"]["fast_spatial_filter"]
    located = [(x, y) for x, y in [*places, (2.5, 2.5)] if x is not None]
    in_its_box = "x BETWEEN minx AND maxx AND y BETWEEN miny AND maxy"
    assert sorted(sql(f"SELECT x, y FROM out JOIN rtree_out_geom i ON i.id = fid AND {in_its_box}")) == sorted(located)
    within = read("out.gpkg", layer="out", bbox=(1, 2, 4, 3))
    assert sorted(within["x"]) == sorted(x for x, y in located if 1 <= x <= 4 and 2 <= y <= 3)
