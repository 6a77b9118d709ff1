import gzip
import json
import sqlite3
import threading
import zipfile
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import geopandas
import pyogrio
import pytest
import shapely

from geostreamz import Error
from geostreamz.geo.fences.geofences import Geofences
from geostreamz.resources.fence_files import FenceFile

SHAPES = [shapely.box(0, 0, 1, 1), shapely.box(2, 0, 3, 1)]
TABLE = geopandas.GeoDataFrame({"Name": ["Café", "007"], "code": [1.0, 2.0]}, geometry=SHAPES, crs=4326)
RING = "<LinearRing><coordinates>0,0,5 1,0,5 1,1,5 0,0,5</coordinates></LinearRing>"


def placemark(name, more=""):
    shape = f"<Polygon><outerBoundaryIs>{RING}</outerBoundaryIs></Polygon>"
    return f"<Placemark><name>{name}</name>{more}{shape}</Placemark>"


def kml(body):
    return f'<kml xmlns="http://www.opengis.net/kml/2.2"><Document><name>all</name>{body}</Document></kml>'


def collection(geometry=None, **members):
    feature = {"type": "Feature", "properties": None, "geometry": geometry or SHAPES[0].__geo_interface__}
    return json.dumps({"type": "FeatureCollection", "features": [feature], **members})


def names(fences):
    return [fence.name for fence in fences]


def zipped(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@pytest.fixture
def shapefile(tmp_path):
    TABLE.to_file(tmp_path / "zones.shp")
    return {path.suffix: path.read_bytes() for path in tmp_path.glob("zones.*")}


@pytest.mark.parametrize("packing", ["", ".gz", ".zip"])
@pytest.mark.parametrize("suffix", [".geojson", ".gpkg", ".kml"])
def test_every_format_gives_the_same_fences(tmp_path, suffix, packing):
    TABLE.to_file(tmp_path / f"plain{suffix}", driver=suffix[1:].upper().replace("GEO", "Geo"))
    content = (tmp_path / f"plain{suffix}").read_bytes()
    path = tmp_path / f"my zones!{suffix.upper()}{packing}"
    if packing == ".zip":
        zipped(path, {f"inner/zones{suffix}": content})
    else:
        path.write_bytes(gzip.compress(content) if packing else content)
    fences = Geofences.read(path)
    assert (names(fences), fences.crs, fences.label) == (["Café", "007"], "EPSG:4326", "my zones!")
    assert shapely.equals(fences.current().shapes, SHAPES).all()
    assert names(Geofences.read(path, name="code")) == ["1", "2"]
    assert fences["007"].category == "my zones!"


def test_a_shapefile_loose_or_zipped_with_litter(tmp_path, shapefile):
    members = {f"export/ZONES{suffix.upper()}": content for suffix, content in shapefile.items()}
    members |= {"__MACOSX/export/._ZONES.SHP": b"litter", "export/about.json": b"{}"}
    for path in (tmp_path / "zones.shp", zipped(tmp_path / "zones.zip", members)):
        assert names(Geofences.read(path)) == ["Café", "007"]


def test_a_shapefile_with_parts_missing(tmp_path, shapefile):
    (tmp_path / "zones.prj").unlink()
    with pytest.raises(Error, match="zones.shp: the fences state no CRS"):
        Geofences.read(tmp_path / "zones.shp")
    assert Geofences.read(tmp_path / "zones.shp", crs=2263).crs == "EPSG:2263"
    (tmp_path / "zones.shx").unlink()
    with pytest.raises(Error, match=".shx file is missing"):
        Geofences.read(tmp_path / "zones.shp", crs=2263)


def test_a_shapefile_in_another_encoding(tmp_path):
    TABLE.to_file(tmp_path / "zones.shp", encoding="cp1252")
    assert names(Geofences.read(tmp_path / "zones.shp")) == ["Café", "007"]
    (tmp_path / "zones.cpg").unlink()
    assert names(Geofences.read(tmp_path / "zones.shp")) == ["Café", "007"]
    (tmp_path / "zones.dbf").write_bytes((tmp_path / "zones.dbf").read_bytes().replace(b"\xe9", b"\x81"))
    with pytest.raises(Error, match="not UTF-8.*.cpg"):
        Geofences.read(tmp_path / "zones.shp")


def test_several_layers_need_a_choice(tmp_path, shapefile):
    for layer in ("docks", "lanes"):
        TABLE.to_file(tmp_path / "port.gpkg", layer=layer)
    members = {layer + suffix: part for layer in ("docks", "lanes") for suffix, part in shapefile.items()}
    for path in (tmp_path / "port.gpkg", zipped(tmp_path / "port.zip", members)):
        with pytest.raises(Error, match="Set 'layer' to one of: docks, lanes"):
            Geofences.read(path)
        with pytest.raises(Error, match="Did you mean 'lanes'"):
            Geofences.read(path, layer="lane")
        assert len(Geofences.read(path, layer="lanes")) == 2


def test_kml_folders_are_all_read_unless_one_is_chosen(tmp_path):
    folders = [("docks", "a"), ("lanes", "b"), ("docks", "c")]
    body = placemark("top") + "".join(f"<Folder><name>{f}</name>{placemark(n)}</Folder>" for f, n in folders)
    path = zipped(tmp_path / "port.kmz", {"doc.kml": kml(body), "files/icon.png": b""})
    fences = Geofences.read(path, category="folder")
    assert sorted(names(fences)) == ["a", "b", "c", "top"]
    assert (fences["b"].category, fences["b"].attributes) == ("lanes", {})
    assert names(Geofences.read(path, layer="lanes")) == ["b"]


@pytest.mark.filterwarnings("ignore:'crs' was not provided")
def test_a_geopackage_without_a_crs_asks_for_one(tmp_path):
    geopandas.GeoSeries(SHAPES).to_file(tmp_path / "zones.gpkg")
    with pytest.raises(Error, match="state no CRS"):
        Geofences.read(tmp_path / "zones.gpkg")


def test_geojson_in_another_crs(tmp_path):
    path, feet = tmp_path / "zones.geojson", shapely.box(9e5, 2e5, 1e6, 3e5).__geo_interface__
    path.write_text(collection(feet), encoding="utf-8-sig")
    with pytest.raises(Error, match="cannot be degrees.*'crs'"):
        Geofences.read(path)
    assert Geofences.read(path, crs=2263).crs == "EPSG:2263"
    path.write_text(collection(feet, crs={"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::2263"}}))
    assert Geofences.read(path).crs == Geofences.read(path, crs=2263).crs == "EPSG:2263"
    with pytest.raises(Error, match="Leave 'crs' out"):
        Geofences.read(path, crs=4326)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.geojson", "", "is empty"),
        ("a.geojson", "[" * 100_000, "nested more than 64 deep"),
        ("a.json", '{"zones": 3}', "no column holds shapes.*zones"),
        ("a.geojson", collection({"type": "Polygon", "coordinates": [[[0, 0]]]}), "feature 1"),
        ("a.geojson", collection({"type": "Circle"}), "feature 1"),
        ("a.geojson.gz", "plain", "is not gzipped"),
        ("a.zip", "plain", "cannot be read"),
        ("a.gpkg", "SQLite format 3\0", "damaged"),
        ("a.kml", "<kml>", "not KML"),
        ("a.kml", kml("<Folder>" * 5000 + "</Folder>" * 5000), "nested too deeply"),
        ("a.docx", "x,y", "does not tell its format"),
    ],
    ids=lambda value: value[:20],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_bad_file_is_named_with_its_fault(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(Error, match=f"^{name}.*{message}"):
        Geofences.read(tmp_path / name)


def test_an_archive_that_unpacks_too_far_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("geostreamz.formats.decode.unpacking.MOST_UNPACKED_BYTES", 1000)
    with pytest.raises(Error, match="unpacks to more than"):
        Geofences.read(zipped(tmp_path / "a.zip", {"a.geojson": " " * 2000}))


@pytest.fixture
def server():
    """The address of a local web server, and the requests that it has had."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(404)

        do_HEAD = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{listener.server_port}/x", requests
        listener.shutdown()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_no_file_opens_a_connection(tmp_path, server, shapefile):
    url, requests = server
    layer = f'<OGRVRTLayer name="a"><SrcDataSource>{url}</SrcDataSource></OGRVRTLayer>'
    vrt = f"<OGRVRTDataSource>{layer}</OGRVRTDataSource>"
    link = {"type": "link", "properties": {"href": url, "type": "proj4"}}
    pointing = f'<styleUrl>{url}#s</styleUrl><ExtendedData><SchemaData schemaUrl="{url}#s"/></ExtendedData>'
    files = {f"vrt{suffix}": vrt for suffix in (".geojson", ".json", ".shp", ".gpkg", ".kml")} | {
        "link.geojson": collection(crs=link),
        "named.geojson": collection(crs={"type": "name", "properties": {"name": url}}),
        "inner.geojson": collection({**SHAPES[0].__geo_interface__, "crs": link}),
        "link.kml": kml(f"<NetworkLink><Link><href>{url}</href></Link></NetworkLink>"),
        "style.kml": kml(placemark("a", pointing)),
        "nested.kml": kml(vrt + placemark("a")),
        "zones.prj": url,
    }
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    zipped(tmp_path / "vrt.zip", {"a.shp": vrt, "a.shx": "", "a.dbf": ""})
    TABLE.to_crs(2263).to_file(tmp_path / "link.gpkg")
    with closing(sqlite3.connect(tmp_path / "link.gpkg")) as database, database:
        database.execute("UPDATE gpkg_spatial_ref_sys SET definition = ?, organization = 'x'", [url])
    read = []
    for path in [f"/vsicurl/{url}", *sorted(tmp_path.iterdir())]:
        with suppress(Error):
            Geofences.read(path)
            read.append(path.name)
    assert (read, requests) == (["nested.kml", "style.kml"], [])


def test_the_origin_lasts_until_the_first_edit(tmp_path, shapefile):
    file = FenceFile(tmp_path / "zones.shp", name="code")
    fences = file.load()
    assert fences.origin == file == Geofences.read(tmp_path / "zones.shp", name="code").origin
    assert fences.select("1").origin is None
    fences.remove(1)
    assert fences.origin is None


@pytest.mark.parametrize(
    ("file", "name", "count", "crs", "point", "found"),
    [
        ("nc_counties.gpkg", None, 100, "EPSG:4267", (-78.64, 35.78), "Wake"),
        ("ne_110m_admin_0_countries.zip", None, 177, "EPSG:4326", (0, -89), "Antarctica"),
        ("ntia_GB_Part90_EZ.kml", None, 34, "EPSG:4326", (-114.3, 33.2), "Yuma Proving Ground"),
        ("nyc_council_districts.zip", "CounDist", 51, "EPSG:2263", (-74.006, 40.7128), "1"),
        ("nyc_police_precincts.geojson.gz", "Precinct", 76, "EPSG:4326", (-73.965, 40.782), "22"),
        ("nyc_taxi_zones.zip", "LocationID", 260, "EPSG:2263", (-73.78, 40.645), "132"),
    ],
)
def test_real_files(real_data, file, name, count, crs, point, found):
    fences = Geofences.read(real_data / "fences" / file, name=name).current()
    assert (len(fences), fences.crs) == (count, crs)
    assert fences.names.take(fences.locate([point[0]], [point[1]], "EPSG:4326")[1]).to_pylist() == [found]


def test_natural_earth_stays_as_it_is(real_data):
    path = real_data / "fences" / "ne_110m_admin_0_countries.zip"
    fences = Geofences.read(path)
    assert (list(fences.current().shapes), fences.notices) == (
        list(pyogrio.read_dataframe(path).geometry),
        [],
    )
