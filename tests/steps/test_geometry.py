import numpy as np
import pandas as pd
import pytest
import shapely
from pyproj import Geod, Transformer

import geostreamz as gs
from geostreamz.geo.geodesy.crs import transform_shapes
from geostreamz.geo.geodesy.measures import area, distance
from tests.scenes import FIX, at, boxes, fix
from tests.steps.examples.geometry import EXAMPLES

GEOD = Geod(ellps="WGS84")
SHAPED = gs.Definition(fields={"t": "date", "n": "double", "shape": "geometry"}, time="t", geometry="shape")
BOW_TIE = "POLYGON ((0 0, 2 1, 2 0, 0 1, 0 0))"
ACROSS = "POLYGON ((178 0, -179 0, -179 2, 178 2, 178 0))"
MIXED = [
    None,
    "POINT Z (0.5 0.5 7)",
    "LINESTRING (-1 0.5, 0.2 0.50001, 5 0.5)",
    "LINESTRING (1 1, 1 1)",
    BOW_TIE,
    ACROSS,
    "MULTIPOINT (179 5, -179 6, 0.5 0.5)",
    "GEOMETRYCOLLECTION (POINT (9 9), POLYGON ((0 0, 3 0, 3 3, 0 0)), LINESTRING EMPTY)",
]


def shaped(crs=4326):
    return gs.testing.source(SHAPED.with_fields({"shape": {"type": "geometry", "crs": crs}}))


def events(*shapes):
    return [{"t": at(t), "n": 1, "shape": shape} for t, shape in enumerate(shapes)]


def run(flow, *batches):
    harness = gs.testing.Harness(flow)
    for batch in batches:
        harness.feed(batch)
    return harness


def results(flow, *shapes):
    harness = run(flow, events(*shapes))
    assert harness.rejects()["reason"].tolist() == []
    return [None if pd.isna(shape) else shape for shape in harness.rows()["shape"]]


def same(shape, text):
    return shape.equals(shapely.from_wkt(text))


@pytest.mark.parametrize("step", [step for step in EXAMPLES if step.type != "bearing"], ids=lambda step: step.type)
def test_every_kind_of_shape_passes_and_batching_is_invisible(step):
    whole, split = (
        run(shaped().step(step), *batches).rows() for batches in ([events(*MIXED)], [[row] for row in events(*MIXED)])
    )
    assert len(whole) == len(MIXED)
    assert whole.iloc[0, 2:].isna().all()
    assert whole.to_csv() == split.to_csv()


@pytest.mark.parametrize("step", EXAMPLES, ids=lambda step: step.type)
def test_options_survive_a_form(step):
    assert gs.catalog.from_form(type(step), gs.catalog.to_form(step)).fingerprint() == step.fingerprint()


def test_where_the_result_goes():
    points = gs.testing.source(FIX)
    assert points.buffer(5).definition.geometry == "geometry"
    assert points.centroid().definition.geometry == FIX.geometry
    two = shaped().envelope(into="box")
    assert (two.definition.geometry, list(two.definition.fields)) == ("box", ["t", "n", "shape", "box"])
    aside = two.centroid(field="shape", into="middle")
    assert (aside.definition.geometry, aside.definition["middle"].shape) == ("box", "point")
    row = run(aside, events("LINESTRING (0 0, 2 2)")).rows().iloc[0]
    assert (row["shape"].geom_type, row["box"].area, row["middle"]) == ("LineString", 4, shapely.Point(1, 1))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda flow: flow.buffer("5 miles"), "distance: '5 miles' is not a distance"),
        (lambda flow: flow.buffer(-5), "distance: it should be from 0 to 9,000,000 metres, not -5"),
        (lambda flow: flow.buffer("id"), "'id' gives a string; it should give a number of metres"),
        (lambda flow: flow.buffer(5, into="n"), "would overwrite the events' own 'n'"),
        (lambda flow: flow.repair(field="n"), "field: 'n' has the type long; it should be geometry"),
        (lambda flow: flow.range_fan(range=1, bearing=0, arc=400), "arc: it should be from 0 to 360 degrees"),
        (lambda flow: flow.bearing(["x", "yy"]), "destination: .*there is no field 'yy'"),
        (lambda flow: flow.bearing(["x", "y", "n"]), "not 3 fields"),
        (lambda flow: flow.add_xyz(), "own 'x', 'y'. Set a prefix"),
        (lambda flow: flow.drop("x").envelope(), "needs events with the role geometry"),
    ],
)
def test_mistakes_fail_when_the_step_is_built(build, message):
    with pytest.raises(gs.Error, match=message):
        build(gs.testing.source(FIX))


def test_a_buffer_of_500_metres_at_latitude_60_and_a_bad_distance_beside_it():
    rows = [fix(0, 10, y=60, n=5), fix(1, n=-1), fix(2, n=None), fix(3, None, n=5)]
    harness = run(gs.testing.source(FIX).buffer("n * 100"), rows)
    assert harness.rejects()["reason"].tolist() == ["distance: it should be from 0 to 9,000,000 metres, not -100."]
    buffers = harness.rows()["geometry"]
    assert buffers.isna().tolist() == [False, True, True]
    for metres, inside in (499, True), (501, False):
        x, y, _ = GEOD.fwd([10] * 360, [60] * 360, np.arange(360.0), [metres] * 360)
        assert (shapely.intersects_xy(buffers[0], x, y) == inside).all()


@pytest.mark.parametrize(("x", "y"), [(10, 60), (179.99, -40), (0, 89.95)])
@pytest.mark.parametrize(("bearing", "arc"), [(0, 60), (100, 300), (-45, 360)])
def test_a_fan_holds_what_is_in_range_and_in_view(x, y, bearing, arc):
    flow = gs.testing.source(FIX).range_fan(range="10km", bearing="n", arc=arc)
    (fan,) = run(flow, [fix(0, x, y=y, n=bearing)]).rows()["geometry"]
    turns, metres = (axis.ravel() for axis in np.meshgrid(np.arange(-179.5, 180), [500, 5000, 9985, 10_015]))
    to_x, to_y, _ = GEOD.fwd(np.full(1440, x), np.full(1440, y), bearing + turns, metres)
    assert fan.is_valid
    assert (shapely.intersects_xy(fan, to_x, to_y) == ((np.abs(turns) < arc / 2) & (metres < 10_000))).all()


def test_hulls_envelopes_and_centroids_go_the_short_way_round():
    pair, long = "MULTIPOINT (178 0, -179 3)", "LINESTRING (-100 0, 0 1, 100 0)"
    hulls = results(shaped().convex_hull(), pair, long, "POINT (1 2)")
    assert same(hulls[0], "MULTILINESTRING ((178 0, 180 2), (-180 2, -179 3))")
    assert (hulls[1].bounds, hulls[1].area, hulls[2]) == ((-100, 0, 100, 1), 100, shapely.Point(1, 2))
    rectangles = results(shaped().envelope(), pair, long, ACROSS, "LINESTRING (0 1, 5 1)")
    assert [rectangle.area for rectangle in rectangles] == [9, 200, 6, 0]
    assert area(np.array(rectangles[1:2])) == pytest.approx(200 * area(np.array([shapely.box(0, 0, 1, 1)])))
    assert same(rectangles[3], "LINESTRING (0 1, 5 1)")
    centres = results(shaped().centroid(), ACROSS, "LINESTRING (179 0, -177 0)", BOW_TIE)
    assert shapely.get_coordinates(centres).tolist() == [[179.5, 1], [-179, 0], [1, 0.5]]


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:3857", "EPSG:25832"])
def test_simplify_measures_in_metres_in_every_direction(crs):
    lines = []
    for heading in (0, 90):
        for aside in (9, 11):
            x, y, _ = GEOD.fwd([10] * 3, [60] * 3, [heading + 180, heading + 90, heading], [100, aside, 100])
            lines.append(
                shapely.linestrings(*Transformer.from_crs(4326, crs, always_xy=True).transform(x, y), [1, 2, 3])
            )
    thinned = [shapely.LineString(line.coords[::2]) for line in lines]
    assert results(shaped(crs).simplify("10m"), *lines) == [thinned[0], lines[1], thinned[2], lines[3]]


def test_simplify_keeps_real_districts_valid_and_within_the_tolerance(real_data):
    districts = gs.Geofences.read(real_data / "fences/nyc_council_districts.zip").current()
    shapes = transform_shapes(districts.shapes[:10], districts.crs, "EPSG:4326")
    simple = np.array(results(shaped().simplify("20m"), *shapes))
    assert shapely.is_valid(simple).all()
    vertices, owners = shapely.get_coordinates(shapes, return_index=True)
    assert shapely.get_num_coordinates(simple).sum() < len(vertices) / 4
    assert distance(shapely.points(vertices), shapely.boundary(simple)[owners]).max() <= 20


def test_repair():
    sound = "POLYGON Z ((0 0 1, 1 0 2, 1 1 3, 0 0 1))"
    tie, across, untouched = results(shaped().repair(), BOW_TIE, ACROSS, sound)
    assert (tie.is_valid, tie.area, across.area, untouched.wkt) == (True, 1, 6, sound)


@pytest.mark.parametrize("name", ["intersection", "difference", "symmetric_difference", "union"])
def test_overlays_equal_geos_on_the_selected_fences(name):
    rng = np.random.default_rng(3)
    fences = boxes(A=0, B=0.5, C=2, unused=3)
    whole = shapely.union_all(fences.current().shapes[:3])
    corners = rng.uniform([-1, -1], [5, 2], (60, 4, 2))
    shapes = [*shapely.polygons(corners[:30]), *shapely.linestrings(corners[30:50]), *shapely.points(corners[50:, 0])]
    found = results(getattr(shaped(), name)(fences, select="[A-C]"), *shapes)
    for shape, result in zip(shapely.make_valid(shapes, method="structure"), found, strict=True):
        expected = getattr(shapely, name)(shape, whole)
        assert (result is None) == expected.is_empty
        if result is not None:
            assert (result.area, result.length) == pytest.approx((expected.area, expected.length))
            assert result.hausdorff_distance(expected) < 1e-9


def test_overlays_of_points_in_another_crs_and_across_the_antimeridian():
    rows = [fix(0, 0.5), fix(1, 1), fix(2, 9)]
    points = gs.testing.source(FIX)
    assert run(points.intersection(boxes(A=0)), rows).rows()["x"].fillna(-1).tolist() == [0.5, 1, -1]
    assert run(points.difference(boxes(A=0)), rows).rows()["x"].fillna(-1).tolist() == [-1, -1, 9]
    (inside,) = results(shaped(3857).intersection(boxes(A=0)), "LINESTRING (-9e5 5e4, 9e5 5e4)")
    assert inside.length == pytest.approx(111_319.49)
    assert results(shaped().difference(boxes(A=179, B=-180)), ACROSS)[0].area == 4


@pytest.mark.parametrize("crs", [4326, 3857])
def test_fences_count_while_they_are_active_and_edits_reach_the_step(crs):
    fences = boxes(A=0)
    fences.add("B", shapely.box(2, 0, 3, 1), active_from=at(1), active_until=at(2))
    shapes = shaped().project(crs)
    flows = shapes.union(fences).project(4326), shapes.intersection(fences).project(4326), shapes.nearest(fences)
    strip = shapely.box(1.9, 0, 2.5, 1)
    union, intersection, nearest = harnesses = [run(flow, events(strip, strip, strip)) for flow in flows]
    fences.add("A", shapely.box(2.4, 0, 4, 1))
    for harness in harnesses:
        harness.feed({"t": at(3), "shape": strip})
    assert shapely.area(union.rows()["shape"]).tolist() == pytest.approx([1.6, 2.1, 1.6, 2.1])
    assert shapely.area(intersection.rows()["shape"]).fillna(0).tolist() == pytest.approx([0, 0.5, 0, 0.1])
    assert nearest.rows()["nearest"].tolist() == ["A", "B", "A", "A"]
    assert (nearest.rows()["nearest_distance_m"] > 0).tolist() == [True, False, True, False]


def test_nearest_is_nearest_in_metres():
    places = {"north": (0, 71), "east": (2, 70), "over": (-179.9, 0), "before": (179, 0), "twin": (179, 0)}
    fences = gs.Geofences({name: shapely.Point(place) for name, place in places.items()}, label="marks")
    rows = [fix(0, 0, y=70), fix(1, 179.9, y=0), fix(2, 178.9, y=0), fix(3, 90), fix(4, None)]
    found = run(gs.testing.source(FIX).nearest(fences, within="100km"), rows).rows()
    assert found["nearest"].fillna("").tolist() == ["east", "over", "before", "", ""]
    assert found.loc[0, ["nearest_category", "nearest_distance_m"]].tolist() == ["marks", GEOD.inv(0, 70, 2, 70)[2]]
    assert run(gs.testing.source(FIX).nearest(gs.Geofences()), rows).rows()["nearest"].isna().all()


@pytest.mark.parametrize("spread", [1, 0.02], ids=["all over", "far away"])
def test_nearest_among_many_points_equals_geod(spread):
    rng = np.random.default_rng(4)
    marks, places = (rng.uniform([-180, -90], [180, 90], (count, 2)) for count in (1000, 200))
    marks *= spread
    fences = gs.Geofences(dict(enumerate(shapely.points(marks))))
    found = run(gs.testing.source(FIX).nearest(fences), [fix(0, x, y=y) for x, y in places]).rows()
    metres = GEOD.inv(*np.repeat(places, 1000, axis=0).T, *np.tile(marks, (200, 1)).T)[2].reshape(200, -1)
    assert found["nearest"].astype(int).tolist() == metres.argmin(axis=1).tolist()
    assert found["nearest_distance_m"].tolist() == pytest.approx(metres.min(axis=1))


def test_nearest_real_districts_equal_a_search_in_their_own_plane(real_data):
    fences = gs.Geofences.read(real_data / "fences/nyc_council_districts.zip", name="CounDist")
    places = pd.read_csv(real_data / "tracks/ais_new_york_hour.csv.gz")[["LON", "LAT"]].to_numpy()[::90]
    found = run(gs.testing.source(FIX).nearest(fences), [fix(0, x, y=y) for x, y in places]).rows()
    points = transform_shapes(shapely.points(places), "EPSG:4326", fences.crs)
    feet = shapely.distance(points[:, None], fences.current().shapes)
    assert found["nearest"].tolist() == fences.current().names.take(feet.argmin(axis=1)).to_pylist()
    assert found["nearest_distance_m"].tolist() == pytest.approx(feet.min(axis=1) * 0.3048, rel=1e-4, abs=0.01)


def test_bearings_and_their_lines_follow_the_geodesic():
    trips = FIX.with_fields({"to_x": "double", "to_y": "double"})
    ends = [(139.8, 35.6), (-74, 40.7), (None, None), (0, 95)]
    rows = [fix(0, -74, y=40.7) | {"to_x": x, "to_y": y} for x, y in ends]
    harness = run(gs.testing.source(trips).bearing(["to_x", "to_y"], line="way"), rows)
    assert harness.rejects()["reason"].tolist() == ["to_x, to_y: this is no place in EPSG:4326."]
    found = harness.rows()
    bearing, _, metres = GEOD.inv(-74, 40.7, *ends[0])
    assert found["bearing"][0] == pytest.approx(bearing % 360)
    assert found[["bearing", "way"]][1:].isna().all(axis=None)
    way = shapely.points(GEOD.npts(-74, 40.7, *ends[0], 50))
    assert distance(way, np.full(50, found["way"][0])).max() < metres * 1e-4
    assert found["way"][0].geom_type == "MultiLineString"


def test_a_bearing_between_geometries_of_two_crs():
    flow = shaped().project(3857, into="web").envelope(field="shape").add_xyz(prefix="web_")
    flow = flow.calculate({"west": "web_x - 1000"}).bearing("shape", origin=["west", "web_y"])
    assert run(flow, events("POINT (10 60)")).rows()["bearing"][0] == pytest.approx(90, abs=0.01)


def test_add_xyz():
    found = run(shaped().add_xyz(), events("POINT Z (1 2 3)", "POINT (4 5)", "LINESTRING (0 0, 2 4)", None)).rows()
    assert found[["x", "y", "z"]].fillna(-1).to_numpy().tolist() == [[1, 2, 3], [4, 5, -1], [1, 2, -1], [-1, -1, -1]]
    high = gs.testing.source(FIX.copy(geometry={"x": "x", "y": "y", "z": "n"})).centroid(into="point")
    found = run(high.add_xyz(crs=3857, prefix="web_"), [fix(0, 1, y=0, n=7)]).rows()
    assert found.loc[0, ["web_x", "web_y", "web_z"]].tolist() == pytest.approx([111_319.49, 0, 7])
