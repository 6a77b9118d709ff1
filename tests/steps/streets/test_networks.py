from pathlib import Path

import geopandas as gpd
import osmium
import pandas as pd
import pytest
import shapely

import geostreamz as gs
from tests.scenes import FIX, stored
from tests.steps.streets.drives import snapped
from tests.steps.streets.grid_town import DEGREES, drive, lines, streets
from tests.steps.streets.test_snap import ROUND, ROUND_EDGES, driven
from tests.steps.tracks.voyages import columns

CORNER = drive((50, 0), (200, 0), (200, 150), every=30)


@pytest.mark.parametrize(
    "name", ["t.gpkg", "t.geojson", "t.shp", "t.fgb", "t.gdb", "t.kml", "t.parquet", "t.csv", "t.xlsx"]
)
def test_any_file_of_lines(folder, name):
    frame = streets().rename(columns={"id": "street"}).drop(columns="oneway")
    if name.endswith((".csv", ".xlsx")):
        table = pd.DataFrame(frame.to_wkt(rounding_precision=-1))
        table.to_csv(name, index=False) if name.endswith("csv") else table.to_excel(name, index=False)
    else:
        frame = frame if name.endswith((".geojson", ".kml")) else frame.to_crs(32631)
        frame.to_parquet(name) if name.endswith("parquet") else frame.to_file(
            name, driver={"gdb": "OpenFileGDB", "kml": "KML"}.get(name[2:])
        )
    assert driven(gs.Network.read(name, id="street"), ROUND) == ROUND_EDGES


@pytest.mark.parametrize(
    "side",
    [[(200, -100), (200, 0), (200, 300)], [(200, 0), (200, 300)], [(200, 0.3), (200, 300)], [(200, -0.3), (200, 300)]],
    ids=["crosses", "ends on it", "stops short", "overshoots"],
)
def test_where_lines_join(side):
    main = [(0, 0), (200, 0), (400, 0)] if len(side) == 3 else [(0, 0), (400, 0)]
    edges = snapped(gs.Network.read(lines(main, side, id=[1, 2])), CORNER).rows("edges")
    assert edges["edge_id"].tolist() == [1, 2]
    assert edges["driven_m"].tolist() == pytest.approx([150, 150], abs=0.5)


def test_a_shared_vertex_is_a_bridge_in_a_network_that_is_cut_at_its_junctions():
    bridge = lines([(200, -300), (200, 0), (100, 100), (100, 150)], id=["bridge"])
    frame, records = pd.concat([streets(16), bridge]), drive((200, -290), (200, 0), (390, 0), every=48)
    assert driven(gs.Network.read(frame, join="vertices"), records) == ["bridge", "e1,0"]
    assert driven(gs.Network.read(frame), records) == []


def test_an_edge_of_several_parts_is_measured_through_them():
    frame = gpd.GeoDataFrame(
        geometry=[shapely.multilinestrings(lines([(0, 0), (300, 0)], [(300, 0), (300, 300)]).geometry)], crs=4326
    )
    run = snapped(gs.Network.read(frame), drive((50, 0), (300, 0), (300, 250), every=25))
    assert run.rows()["along_m"].tolist() == [50, 300, 550]
    assert columns(run.rows("edges"), "driven_m") == [(500,)]


def test_across_the_antimeridian():
    frame = gpd.GeoDataFrame(geometry=[shapely.LineString([(179.99, -17), (-179.99, -17)])], crs=4326)
    records = [one | {"x": x, "y": -17.0} for one, x in zip(ROUND[::10], (179.998, 180, -179.998), strict=True)]
    assert snapped(gs.Network.read(frame), records).rows()["along_m"].tolist() == pytest.approx(
        [852, 1065, 1278], abs=1
    )


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("oneway", [True, False, None]),
        ("ONE_WAY", [1.0, 0.0, None]),
        ("OneWay", ["FT", "", "TF"]),
        ("oneway", ["F", "B", "T"]),
        ("oneway", [" Yes", "no", "-1"]),
        ("Two Way", [0, 1, 1]),
    ],
)
def test_directions_as_people_write_them(column, values):
    frame = lines(*([(0, y), (100, y)] for y in (0, 500, 1000)), **{column: values})
    assert gs.Network.read(frame).graph().links["direction"].tolist() == [
        1,
        0,
        -1 if values[2] in ("TF", "T", "-1") else 0,
    ]


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda: streets().to_crs(32631).set_crs(None, allow_override=True), {}, "it states no CRS. Give 'crs'"),
        (lambda: streets().to_crs(32631).set_crs(4326, allow_override=True), {}, "do not fit its CRS"),
        (lambda: streets().assign(geometry=streets().envelope)[:0], {}, "it has no lines"),
        (lambda: streets().assign(geometry=shapely.Point(1, 2)), {}, "it has no lines, only Points"),
        (streets, {"id": "oneway"}, "id: False stands more than once in 'oneway'"),
        (streets, {"id": "name"}, "id: there is no column 'name'"),
        (streets, {"one_way": "limit"}, "'2' in the column 'limit' is not a direction"),
        (lambda: streets().assign(oneway="F"), {}, "could be true and false, or to and from"),
    ],
)
@pytest.mark.filterwarnings("ignore:'crs' was not provided")
def test_what_is_wrong_with_a_network_is_said(folder, make, options, message):
    make().to_file("town.gpkg")
    with pytest.raises(gs.Error, match=f"the network town.gpkg: .*{message}"):
        gs.Network.read("town.gpkg", **options)


def test_loose_pieces_are_told(service, caplog):
    crossing = [line for at in range(100, 500, 100) for line in ([(0, at), (500, at)], [(at, 0), (at, 500)])]
    stored(service, ROUND).snap(gs.Network.read(lines(*crossing))).output(gs.outputs.Memory())
    assert "in 8 loose pieces, of which the largest has 1" in caplog.text
    service.run()
    assert "loose pieces" in " ".join(service.notices())


@pytest.mark.parametrize("name", ["town.osm.pbf", "town.osm"])
def test_openstreetmap(folder, name):
    places = {1: (0, 0), 2: (200, 0), 3: (400, 0), 4: (200, 200), 5: (400, 200), 6: (0, 200)}
    ways = {
        10: ([1, 2, 3], {"highway": "primary", "name": 'Main "A" St', "maxspeed": "30 mph"}),
        11: ([4, 2], {"highway": "residential", "oneway": "-1", "maxspeed": "none"}),
        12: ([4, 5, 3, 4], {"highway": "tertiary", "junction": "roundabout", "maxspeed": "50"}),
        13: ([1, 6], {"highway": "footway"}),
        14: ([6, 4], {"waterway": "river"}),
    }
    with osmium.SimpleWriter(name) as writer:
        for number, place in places.items():
            writer.add_node(osmium.osm.mutable.Node(id=number, location=tuple(place * DEGREES)))
        for number, (nodes, tags) in ways.items():
            writer.add_way(osmium.osm.mutable.Way(id=number, nodes=nodes, tags=tags))
    graph = gs.Network.read(name).graph()
    assert graph.ids.to_pylist() == ["10-1", "10-2", "11-1", "12-1", "12-2"]
    assert graph.links["direction"].tolist() == [0, 0, -1, 1, 1]
    assert graph.attributes["maxspeed_kmh"].to_pylist() == [48.3, 48.3, None, 50, 50]
    assert columns(snapped(name, CORNER).rows("edges"), "edge_id", "name") == [("10-1", 'Main "A" St'), ("11-1", None)]
    assert driven(gs.Network.read(name, id="osm_id"), CORNER) == [10, 11]
    assert gs.Network.read(name, format={"type": "osm", "highways": ["footway"]}).graph().ids.to_pylist() == ["13-1"]


@pytest.mark.parametrize("content", [b"", b"<OGRVRTDataSource/>", gs.sample.STREETS.read_bytes()[:9_000]], ids=len)
def test_a_file_that_is_not_whole_is_refused(folder, content):
    Path("town.osm.pbf").write_bytes(content)
    with pytest.raises(gs.Error, match=r"town.osm.pbf.*(not a file of OpenStreetMap|damaged)"):
        gs.Network.read("town.osm.pbf")


@pytest.mark.parametrize("is_file", [True, False])
def test_in_a_service_file_a_script_and_a_form(service, folder, is_file):
    frame = streets().to_crs(32631).rename(columns={"id": "street"})
    frame.to_file("town.gpkg")
    pd.DataFrame(ROUND).to_parquet("round.parquet")
    network = gs.Network.read("town.gpkg" if is_file else frame, id="street", one_way="oneway")
    service.input(gs.inputs.File("round.parquet"), FIX).snap(network, name="snap")["edges"].output(
        gs.outputs.File("e.csv")
    )
    service.save("moved/service.yaml")
    assert (
        "network: {path: ../town.gpkg, id: street, one_way: oneway}" in Path("moved/service.yaml").read_text()
    ) == is_file
    for run in (gs.Service.load("moved/service.yaml").run, lambda: exec(service.to_python(), {})):
        run()
        assert pd.read_csv("e.csv")["edge_id"].tolist() == ROUND_EDGES
        Path("e.csv").unlink()
    step = service.description["snap"].element
    form = gs.catalog.to_form(step)
    assert form["network.id"] == "street"
    assert gs.catalog.from_form(type(step), form, step) == step
    with pytest.raises(gs.Error) as raised:
        gs.catalog.from_form(type(step), {"network.crs": "nowhere"}, step)
    assert list(raised.value.problems) == ["network.crs"]
