"""Whatever is read as events is read as a table and as fences."""

import gzip
import json
import shutil
import subprocess
import sys
import zipfile

import geopandas
import pandas as pd
import pyogrio
import pytest
import shapely

import geostreamz as gs
from tests.formats.workbooks import write_workbook
from tests.scenes import result, until

SHAPES = [shapely.box(0, 0, 1, 1), shapely.box(2, 0, 3, 1)]
ZONES = geopandas.GeoDataFrame({"name": ["Café", "007"], "limit": [5.5, 8.0]}, geometry=SHAPES, crs=4326)
AS_TEXT = pd.DataFrame(ZONES.drop(columns="geometry")).assign(WKT=[shape.wkt for shape in SHAPES])
SUFFIXES = [".csv", ".jsonl", ".xlsx", ".xls", ".ods", ".geojson", ".esrijson", ".json", ".parquet"]
SUFFIXES += [".gpkg", ".fgb", ".kml", ".shp", ".gdb"]


def write(path):
    match path.suffix:
        case ".csv":
            AS_TEXT.to_csv(path, index=False, sep=";", decimal=",", encoding="cp1252")
        case ".jsonl":
            AS_TEXT.to_json(path, orient="records", lines=True)
        case ".xlsx" | ".xls" | ".ods":
            write_workbook(path, Zones=[["Harbour zones"], [], list(AS_TEXT), *AS_TEXT.to_numpy().tolist()])
        case ".esrijson" | ".json":
            features = [
                {"attributes": {"name": row.name, "limit": row.limit}, "geometry": {"rings": [ring]}}
                for row in ZONES.itertuples()
                for ring in [list(row.geometry.reverse().exterior.coords)]
            ]
            path.write_text(json.dumps({"spatialReference": {"wkid": 4326}, "features": features}))
        case ".parquet":
            ZONES.to_parquet(path)
        case suffix:
            options = {
                ".gdb": {"driver": "OpenFileGDB"},
                ".kml": {"driver": "LIBKML"},
                ".fgb": {"spatial_index": False},
            }
            ZONES.to_file(path, **options.get(suffix, {}))
    return path


@pytest.mark.parametrize(
    ("suffix", "packing"),
    [*((suffix, packing) for suffix in SUFFIXES for packing in ("", ".zip")), (".fgb", ".gz"), (".xlsx", ".gz")],
)
def test_one_file_as_events_as_a_table_and_as_fences(tmp_path, suffix, packing):
    (inner := tmp_path / "odd name! #1").mkdir()
    path = write(tmp_path / f"zones{suffix}")
    for file in tmp_path.glob("zones.*"):
        file.rename(inner / file.name)
    path = inner / path.name
    if packing == ".zip":
        path = shutil.make_archive(tmp_path / "packed", "zip", tmp_path, inner.name)
    elif packing:
        (tmp_path / f"zones{suffix}.gz").write_bytes(gzip.compress(path.read_bytes()))
        path = tmp_path / f"zones{suffix}.gz"
    fences = gs.Geofences.read(path)
    assert [(fence.name, fence.attributes["limit"]) for fence in fences] == [("Café", 5.5), ("007", 8)]
    assert shapely.equals(fences.current().shapes, SHAPES).all()
    assert result(gs.Service("events").input(gs.inputs.File(path)))["limit"].tolist() == [5.5, 8]
    ships = gs.Service("table").input(gs.inputs.Frame(pd.DataFrame({"zone": ["007", "Café"]})))
    assert result(ships.enrich(path, key="zone", table_key="name", fields="limit"))["limit"].tolist() == [8, 5.5]


@pytest.mark.parametrize(("suffix", "format"), [(".gpkg", "geopackage"), (".gdb", "file_geodatabase")])
def test_layers_and_plain_tables_are_chosen_by_the_same_option(tmp_path, suffix, format):
    path = write(tmp_path / f"port{suffix}")
    owners, driver = pd.DataFrame({"name": ["007"], "owner": ["port"]}), "GPKG" if suffix == ".gpkg" else "OpenFileGDB"
    pyogrio.write_dataframe(owners, path, layer="owners", driver=driver, append=True)
    assert len(gs.Geofences.read(path)) == 2
    zones = gs.Service("layers").input(gs.inputs.File(path))
    rows = result(zones.enrich(path, format={"type": format, "layer": "owners"}, key="name", fields="owner"))
    assert rows["owner"].fillna("-").tolist() == ["-", "port"]
    with pytest.raises(gs.Error, match="no column holds shapes.*name, owner"):
        gs.Geofences.read(path, layer="owners")


def test_a_file_in_a_zip_of_several(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "gtfs.zip", "w") as archive:
        archive.writestr("feed/stops.txt", "stop_name,stop_lon,stop_lat\nQuay,4.5,52.5\n")
        archive.writestr("./routes.txt", "route_id\n1\n")
    with pytest.raises(gs.Error, match="several files. Set 'file' to one of: stops, routes"):
        gs.Definition.infer(path)
    assert list(gs.Definition.infer(path, format=gs.formats.Zip(file="routes.txt")).fields) == ["route_id"]
    stops = gs.Geofences.read(path, layer="stops", name="stop_name", x="stop_lon", y="stop_lat", radius="30m")
    assert stops["Quay"].circle == (4.5, 52.5, 30)


@pytest.mark.parametrize(
    ("text", "options", "radius"),
    [
        ("Name,Longitude,Latitude,Radius\nyard,4.5,52.5,500\n", {}, 500),
        ("name;lon;lat;Radius (km)\nyard;4,5;52,5;1,5\n", {}, 1500),
        ("name,lon,lat,radius_ft\nyard,4.5,52.5,1000\n", {}, 304.8),
        ("name,lon,lat,radius\nyard,4.5,52.5,1 nmi\n", {}, 1852),
        ("name,lon,lat,Geofence radius,unit\nyard,4.5,52.5,2,km\n", {}, 2000),
        ("name,lon,lat,radius,unit\nyard,4.5,52.5,2,Engine 4\n", {}, 2),
        ("name,a,b,reach_km\nyard,4.5,52.5,2\n", {"x": "a", "y": "b", "radius": "reach_km"}, 2000),
        ("name,wkt\nyard,POINT (4.5 52.5)\n", {"radius": 250}, 250),
    ],
)
def test_sites_with_a_radius_are_circles_and_are_saved_as_they_were_read(folder, text, options, radius):
    (folder / "sites.csv").write_text(text)
    fences = gs.Geofences.read("sites.csv", **options)
    assert fences["yard"].circle == (4.5, 52.5, radius)
    service = gs.Service("sites")
    service.input(gs.inputs.File(gs.sample.ZONES)).geotag(fences, name="tags").output(gs.outputs.File("out.csv"))
    service.save("sites.yaml")
    assert gs.Service.load("sites.yaml").description["tags"].element.fences["yard"].circle == (4.5, 52.5, radius)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,lon,lat,radius\na,4.5,52.5,5\nb,4.5,52.5,\n", "record 2: it has a position, but no radius"),
        ("name,lon,lat,radius\na,4.5,52.5,wide\n", "record 1: radius: 'wide' is not a distance"),
        ("name,lon,lat,radius_cubits\na,4.5,52.5,5\n", "the unit of the column 'radius_cubits' is not known"),
        ("name,lon,lat\na,4.5,52.5\nb,4.5,\n", "record 2 has only one of 'lon' and 'lat'"),
        ("name,lon,lat\na,4.5,52.5\nb,4.5,52.5,1,2\nc,1,2\n", "record 2: the record should have 3 cells"),
        ("name,x,y\na,155000,463000\n", "cannot be degrees.*'crs'"),
        ('name,wkt\na,POINT (1 2)\nb,"POLYGON ((0 0, 1"\n', "record 2: wkt: .*is not a geometry"),
    ],
)
def test_no_site_is_lost_or_misplaced_in_silence(tmp_path, text, message):
    (tmp_path / "sites.csv").write_text(text)
    with pytest.raises(gs.Error, match=f"sites.csv: .*{message}"):
        gs.Geofences.read(tmp_path / "sites.csv")


def test_rows_that_have_no_name_cannot_be_taken_for_districts(tmp_path):
    ZONES.drop(columns="name").assign(district=[2, 1]).to_file(tmp_path / "districts.gpkg")
    fences = gs.Geofences.read(tmp_path / "districts.gpkg")
    assert [fence.name for fence in fences] == ["row 1", "row 2"]
    assert fences.notices == ["districts: the fences are named by their rows. Set 'name' to one of: limit, district."]


@pytest.mark.slow
def test_a_fence_may_be_longer_than_an_event(tmp_path):
    outline = shapely.Point(4, 52).buffer(1, 64).segmentize(1e-5)
    (tmp_path / "coast.geojson").write_text(
        f'{{"type": "FeatureCollection", "features": [{{"geometry": {shapely.to_geojson(outline)}}}]}}'
    )
    assert (tmp_path / "coast.geojson").stat().st_size > 16 * 2**20
    assert gs.Geofences.read(tmp_path / "coast.geojson")["1"].shape.equals_exact(outline, 1e-12)


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_a_sheet_with_merged_headings_units_marks_for_none_and_totals(tmp_path, suffix):
    rows = [
        ["Site", None, "Where", "Rules"],
        ["name", "lon", "lat", "limit"],
        ["a", 4.5, 12.5, 5],
        [None, "-", "-", "-"],
    ]
    rows += [["b", 4.6, 12.6, "n/a"], ["Total", 9.1, 25.1, 5]]
    path = write_workbook(tmp_path / "sites.xlsx", Sites=rows)
    if suffix == ".csv":
        pd.DataFrame(rows).to_csv(path := tmp_path / "sites.csv", header=False, index=False)
    fences = gs.Geofences.read(path)
    assert {fence.name: fence.attributes["limit"] for fence in fences} == {"a": 5, "b": None}
    assert fences.notices[1:] == ["sites: skipped features with no geometry: 'unnamed 2', 'Total'."]
    vans = gs.Service("limits").input(gs.inputs.Frame(pd.DataFrame({"name": ["a", "b"]})))
    assert result(vans.enrich(path, key="name").filter("limit > 1"))["name"].tolist() == ["a"]


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
@pytest.mark.parametrize(
    ("rows", "column"),
    [
        ([["code", "owner", None], ["T0", "depot", "left in May"], ["T1", "port"]], "owner"),
        ([["Report:", "Depots"], ["Printed:", "today"], [], ["code", "owner"], ["T0", "depot"]], "owner"),
        ([["code", 2022, 2023], ["T0", 1, "depot"]], "2023"),
    ],
    ids=["a note", "a block of titles", "years"],
)
def test_a_tables_header_is_where_its_key_is(tmp_path, suffix, rows, column):
    path = write_workbook(tmp_path / "a.xlsx", A=rows)
    if suffix == ".csv":
        cells = pd.DataFrame([dict(enumerate(row)) for row in rows], dtype=object)
        cells.to_csv(path := tmp_path / "a.csv", header=False, index=False)
    vans = gs.Service("owners").input(gs.inputs.Frame(pd.DataFrame({"code": ["T0"]})))
    assert result(vans.enrich(path, key="code"))[column].tolist() == ["depot"]


@pytest.mark.parametrize("suffix", [".gpkg", ".fgb", ".gdb"])
@pytest.mark.parametrize(("zone", "hour"), [("Etc/GMT-2", 8), ("UTC", 10), (None, 14)])
def test_a_layers_times_keep_their_offsets_or_else_take_the_fields_zone(tmp_path, suffix, zone, hour):
    options = {"driver": "OpenFileGDB", "TARGET_ARCGIS_VERSION": "ARCGIS_PRO_3_2_OR_LATER"} if suffix == ".gdb" else {}
    ZONES.assign(seen=pd.Timestamp("2024-06-01 10:00", tz=zone)).to_file(path := tmp_path / f"a{suffix}", **options)
    hour = 10 if (suffix, zone) == (".gdb", None) else hour  # GDAL marks the times of its geodatabases as UTC
    definition = gs.Definition.infer(path, fields={"seen": {"timezone": "America/New_York"}})
    assert result(gs.Service("times").input(gs.inputs.File(path), definition))["seen"].dt.hour.tolist() == [hour] * 2
    assert gs.Geofences.read(path)["007"].attributes["seen"].hour == (hour if zone else 10)


@pytest.mark.slow
def test_refresh_sees_the_edits_of_a_program_that_has_a_geopackage_open(tmp_path):
    ZONES.to_file(path := tmp_path / "zones.gpkg", SPATIAL_INDEX="NO")
    script = f"""import sqlite3, sys
database = sqlite3.connect({str(path)!r}, isolation_level=None)
for line in sys.stdin:
    print(database.execute(line).fetchall(), flush=True)"""
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as editor:

        def execute(statement):
            editor.stdin.write(statement + b"\n")
            editor.stdin.flush()
            editor.stdout.readline()

        execute(b"PRAGMA journal_mode = wal")
        fences, service = gs.Geofences.read(path, refresh="50ms"), gs.Service("edited")
        service.input(gs.inputs.Push(), gs.Definition.infer(path)).geotag(fences).output(gs.outputs.Memory(last=1))
        service.start()
        for limit in (1, 2):
            execute(b'UPDATE zones SET "limit" = %d' % limit)
            until(lambda: fences["007"].attributes["limit"] == limit)  # noqa: B023


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".shp", ".gdb"])
def test_a_data_set_of_several_files_is_one_in_an_archive_and_in_a_folder(folder, suffix):
    (folder / "in").mkdir()
    (folder / "in/Thumbs.db").write_bytes(b"\0")
    for name in "ab":
        write(folder / f"in/{name}{suffix}")
    assert len(result(gs.Service("archive").input(gs.inputs.Archive("in")))) == 4
    service = gs.Service("folder", state=False)
    source = gs.inputs.Folder("in", move_to="done", every="50ms", settle="50ms")
    rows = service.input(source, gs.Definition.infer(f"in/a{suffix}")).output(gs.outputs.Memory(last=9))
    service.start()
    until(lambda: [path.name for path in (folder / "in").iterdir()] == ["Thumbs.db"] and len(rows.to_pandas()) == 4)
    assert (len(gs.Geofences.read(f"done/b{suffix}")), len(service.rejects())) == (2, 0)


@pytest.mark.slow
def test_a_workbook_in_a_folder_gives_only_the_rows_that_it_gains(folder):
    (folder / "in").mkdir()
    service, definition = gs.Service("grown"), gs.Definition(fields={"n": "long"})
    rows = service.input(gs.inputs.Folder("in", every="50ms", settle="50ms"), definition).output(
        gs.outputs.Memory(last=9)
    )
    for numbers, given in ([1, 2], [1, 2]), ([1, 2, 3], [3]), ([4, 2, 3], [4, 2, 3]):
        write_workbook(folder / "in/log.xlsx", Log=[["n"], *([number] for number in numbers)])
        service.start()
        until(lambda: rows.to_pandas()["n"].tolist()[-len(given) :] == given)  # noqa: B023
        service.flush()
    assert rows.to_pandas()["n"].tolist() == [1, 2, 3, 4, 2, 3]
