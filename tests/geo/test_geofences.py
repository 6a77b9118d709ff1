import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import geopandas
import numpy as np
import pyproj
import pytest
import shapely
from shapely import box

from geostreamz import Error
from geostreamz.geo.fences.geofences import Geofences

WGS84 = "EPSG:4326"
GLOBE = pyproj.Geod(ellps="WGS84")
SQUARE = box(0, 0, 1, 1)


def at(fences, x, y, crs=WGS84):
    return fences.current().names.take(fences.current().locate([x], [y], crs)[1]).to_pylist()


def keys(fences):
    return [f"{fence.category}/{fence.name}" for fence in fences]


def frame(shapes, crs=WGS84, **columns):
    return geopandas.GeoDataFrame(columns, geometry=shapes, crs=crs)


class TestSources:
    def test_dicts_lists_and_nothing(self):
        assert keys(Geofences({"a": SQUARE, 7.0: SQUARE}, label="yards")) == ["yards/a", "yards/7"]
        assert keys(Geofences([SQUARE, SQUARE])) == ["fences/1", "fences/2"]
        assert keys(Geofences()) == keys(Geofences({})) == []

    def test_a_frame_gives_names_categories_and_attributes(self):
        table = frame([SQUARE] * 2, code=[7.0, 8.5], kind=["dock", None], depth=[3, None], tags=[[1], []])
        fences = Geofences(table, name="code", category="kind")
        assert keys(fences) == ["dock/7", "fences/8.5"]
        assert [dict(fence.attributes) for fence in fences] == [
            {"depth": 3, "tags": "[1]"},
            {"depth": None, "tags": "[]"},
        ]

    def test_names_come_from_a_name_column_or_the_index(self):
        table = frame([SQUARE], NAME=["a"], code=["b"])
        assert keys(Geofences(table)) == ["fences/a"]
        assert keys(Geofences(table.set_index("code"), name="code")) == ["fences/b"]
        assert keys(Geofences(table.set_index("code").geometry)) == ["fences/b"]
        assert keys(Geofences(table.geometry)) == ["fences/1"]

    def test_features_without_a_name_or_a_shape_are_announced(self, caplog):
        fences = Geofences(frame([SQUARE, None, SQUARE, SQUARE], name=["a", "b", None, " "]))
        assert keys(fences) == ["fences/a", "fences/unnamed 3", "fences/unnamed 4"]
        assert fences.notices == caplog.messages
        assert "'unnamed 3', 'unnamed 4'" in fences.notices[0]
        assert "no geometry: 'b'" in fences.notices[1]

    @pytest.mark.parametrize(
        ("source", "options", "message"),
        [
            ([box(9e5, 2e5, 1e6, 3e5)], {}, "cannot be degrees.*'crs'"),
            ([box(40, -122, 41, -121)], {}, "swapped"),
            (frame([SQUARE], None), {}, "state no CRS"),
            (frame([SQUARE]), {"crs": 2263}, "'crs' is EPSG:2263, but .* EPSG:4326"),
            (frame([SQUARE], zone=["a"]), {"name": "zones"}, "no column 'zones'. Did you mean 'zone'"),
            (frame([None]), {}, "no feature has a geometry"),
            ({"a": "POINT (0 0)"}, {}, "should be a shapely geometry"),
            ({"a": shapely.Point(np.inf, 0)}, {}, "'a' has a coordinate that is not a finite"),
            ("zones.shp", {}, "Geofences.read"),
        ],
    )
    def test_mistakes(self, source, options, message):
        with pytest.raises(Error, match=message):
            Geofences(source, **options)


class TestGeometry:
    def test_a_shared_edge_is_in_both_in_the_fences_order(self):
        assert at(Geofences({"J": box(1, 0, 2, 1), "H": SQUARE}), 1, 0.5) == ["J", "H"]

    @pytest.mark.parametrize("second", [box(2, 0, 3, 1), box(1, 0, 3, 1), box(0.2, 0, 3, 1), shapely.Point(2.5, 0.5)])
    def test_one_name_is_one_fence(self, second):
        fences = Geofences(frame([SQUARE, box(5, 5, 6, 6), second], name=["a", "b", "a"]))
        assert keys(fences) == ["fences/a", "fences/b"]
        assert at(fences, 0.5, 0.5) == at(fences, 2.5, 0.5) == ["a"]
        assert fences.notices == ["fences: features of one name are joined, so 3 give 2 fences: 'a'."]

    @pytest.mark.parametrize(
        "shape",
        [
            box(179, -1, -179, 1),
            box(179, -1, 181, 1),
            box(-181, -1, -179, 1),
            shapely.Polygon([(179, -1), (180, -1), (-179, -1), (-179, 1), (179, 1)]),
            shapely.LineString([(179, 0), (-179, 0)]),
        ],
    )
    def test_across_the_antimeridian(self, shape):
        fences = Geofences({"dateline": shape})
        assert [x for x in (178, 179.5, 180, -180, -179.5, -178, 0) if at(fences, x, 0)] == [
            179.5,
            180,
            -180,
            -179.5,
        ]
        (notice,) = fences.notices
        assert "antimeridian" in notice
        assert "'dateline'" in notice

    def test_cutting_keeps_holes_and_exact_vertices(self):
        hole = box(179.5, -0.5, -179.5, 0.5).exterior
        fences = Geofences({"a": shapely.Polygon(box(170.1, -1, -100.1, 1).exterior, [hole])})
        assert [x for x in (170.1, 179.9, -179.9, -100.1) if at(fences, x, 0)] == [170.1, -100.1]
        assert at(fences, np.nextafter(-100.1, 0), 0) == []

    def test_an_edge_with_an_end_on_the_antimeridian_does_not_cross(self):
        fences = Geofences({"world": box(-180, -90, 180, 90), "most": box(-180, 0, 100, 1)})
        assert (at(fences, 0, 0.5), fences.notices) == (["world", "most"], [])

    def test_an_event_s_shape_crosses_by_the_same_rule(self):
        fences = Geofences({"greenwich": box(-1, -1, 1, 1), "fiji": box(179.2, -1, 179.8, 1)}).current()
        assert fences.locate_shapes(np.array([shapely.LineString([(179, 0), (-179, 0)])]), WGS84)[1].tolist() == [1]

    def test_invalid_polygons_are_repaired_with_one_notice(self):
        bow_tie = shapely.Polygon([(0, 0), (2, 2), (2, 0), (0, 2)])
        fences = Geofences({"tie": bow_tie, "fine": box(8, 8, 9, 9), "twice": shapely.MultiPolygon([SQUARE] * 2)})
        assert (at(fences, 0.2, 0.5), at(fences, 1.8, 1), at(fences, 1, 1.8)) == (
            ["tie", "twice"],
            ["tie"],
            [],
        )
        (notice,) = fences.notices
        assert "'tie', 'twice'" in notice

    def test_a_ring_that_retraces_itself_is_repaired(self):
        tangle = shapely.Polygon([(-9, 9), (-18, -9), (-9, 0), (-9, -9), (-18, -9), (-9, 0)])
        assert Geofences([tangle])["1"].shape.is_valid

    def test_z_is_dropped(self):
        assert not Geofences([shapely.force_3d(SQUARE, 9)])["1"].shape.has_z

    @pytest.mark.parametrize(
        ("x", "y", "radius", "crs"),
        [
            (10, 60, 500, WGS84),
            (10, 60, 500, "EPSG:32632"),
            (0, 0, 0.5, WGS84),
            (179.999, -17, 500, WGS84),
            (180, 0, 500, WGS84),
            (30, 89.999, 500, WGS84),
            (0, -90, 500, WGS84),
            (-170, 80, 2e6, WGS84),
            (100, -20, 3e6, WGS84),
        ],
    )
    def test_a_circle_is_true_to_a_centimetre(self, x, y, radius, crs):
        fences = Geofences(frame([], crs))
        fences.add_circle("ring", x, y, radius)
        azimuths = np.random.default_rng(0).uniform(0, 360, 1000)
        for distance, inside in [(0, 1000), (radius / 2, 1000), (radius - 0.01, 1000), (radius + 0.01, 0)]:
            east, north, _ = GLOBE.fwd(np.full(1000, x), np.full(1000, y), azimuths, np.full(1000, distance))
            assert len(fences.current().locate(east, north, WGS84)[0]) == inside
        assert (fences["ring"].circle, fences.notices) == ((x, y, radius), [])

    def test_an_added_fence_is_straight_in_its_own_crs(self):
        fences = Geofences(frame([], "EPSG:32618"))
        fences.add("wide", box(-76, 40, -73.6, 41))
        assert (at(fences, -74.8, 41 - 1e-7), at(fences, -74.8, 41 + 1e-7)) == (["wide"], [])

    def test_edits_are_in_the_crs_that_shapely_objects_were_given_in(self):
        fences = Geofences([box(0, 0, 9, 9)], crs=32618)
        fences.add("square", box(5e5, 0, 6e5, 1e5))
        fences.add_circle("ring", 5e5, 0, 100)
        assert fences["ring"].circle == pytest.approx((-75, 0, 100))
        assert at(fences, -74.9999, 0.0001) == ["square", "ring"]

    def test_areas_are_square_metres_and_follow_edits(self):
        fences = Geofences({"world": box(-180, -90, 180, 90), "line": SQUARE.exterior})
        assert fences.current().areas == pytest.approx([5.10065622e14, 0])
        fences.remove("world")
        fences.add_circle("ring", 180, 60, 500)
        assert fences.current().areas == pytest.approx([0, np.pi * 500**2], rel=1e-4)


class TestEditing:
    @pytest.fixture
    def fences(self):
        table = frame([SQUARE] * 3, name=["a", "b", "b"], kind=["dock", "dock", "lane"], depth=[1, 2, 3])
        return Geofences(table, category="kind")

    def test_adding_again_replaces_in_place(self, fences):
        for _ in range(2):
            fences.add("a", box(5, 5, 6, 6), owner="port")
            fences.add("c", SQUARE, attributes={"depth": 2.5})
        assert keys(fences) == ["dock/a", "dock/b", "lane/b", "fences/c"]
        assert at(fences, 5, 5) == ["a"]
        assert fences.current().attributes.to_pydict() == {
            "depth": [None, 2, 3, 2.5],
            "owner": ["port", None, None, None],
        }

    def test_change_keeps_what_is_not_given(self, fences):
        fences.change("a", circle=(3, 3, 100))
        fences.change("a", new_name="z", new_category="buoy", lit=True)
        assert keys(fences) == ["buoy/z", "dock/b", "lane/b"]
        assert (fences["z"].circle, fences["z"].attributes) == ((3, 3, 100), {"depth": 1, "lit": True})
        fences.change("z", SQUARE)
        assert fences["z"].circle is None

    def test_a_shared_name_needs_its_category(self, fences):
        assert fences["lane/b"].attributes["depth"] == 3
        fences.remove("b", category="dock")
        assert fences["b"].category == "lane"
        assert ("lane/b" in fences, "dock/b" in fences) == (True, False)

    def test_a_name_may_hold_a_slash(self):
        fences = Geofences({"Allerton/Pelham": SQUARE})
        assert fences["Allerton/Pelham"] == fences["fences/Allerton/Pelham"]
        assert len(fences.select("*/Allerton/.*")) == 1

    @pytest.mark.parametrize(
        ("edit", "message"),
        [
            (lambda fences: fences.remove("b"), "'dock/b', 'lane/b'"),
            (lambda fences: fences.add("b", SQUARE), "'dock/b', 'lane/b'"),
            (lambda fences: fences.remove("aa"), "no fence 'aa'. Did you mean 'a'"),
            (lambda fences: fences.change("a", new_name="b"), "already a fence 'dock/b'"),
            (lambda fences: fences.change("a", depth="deep"), "'depth' holds values such as 2"),
            (lambda fences: fences.add("", SQUARE), "name should be text"),
            (lambda fences: fences.add("c", shapely.Polygon()), "with points"),
            (lambda fences: fences.add("c", box(0, 0, 1e6, 1e6)), "cannot be degrees"),
            (lambda fences: fences.add_circle("c", 0, 0, -5), "radius should be above 0"),
            (lambda fences: fences.add_circle("c", 40, -122, 5), "longitude"),
        ],
    )
    def test_a_mistake_changes_nothing(self, fences, edit, message):
        before = fences.current()
        with pytest.raises(Error, match=message):
            edit(fences)
        assert fences.current() is before

    def test_a_block_is_one_version_that_others_see_only_at_its_end(self, fences):
        heard = []
        unsubscribe = fences.subscribe(heard.append)
        with fences.editing(), ThreadPoolExecutor(1) as other:
            fences.add("c", SQUARE)
            fences.add("d", SQUARE)
            assert (len(fences), other.submit(len, fences).result(), heard) == (5, 3, [])
        assert heard == [fences.current()]
        unsubscribe()
        fences.remove("c")
        assert len(heard) == 1

    def test_a_block_that_fails_is_undone(self, fences):
        def remove_twice():
            with fences.editing():
                fences.remove("a")
                fences.remove("a")

        with pytest.raises(Error):
            remove_twice()
        assert "a" in fences

    def test_edits_from_many_threads_are_heard_in_order(self):
        fences, heard = Geofences(), []
        fences.subscribe(lambda version: heard.append((len(version), threading.current_thread())))
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda number: fences.add(number, SQUARE), range(80)))
        assert [count for count, _ in heard] == list(range(1, 81))
        assert threading.main_thread() not in [thread for _, thread in heard]

    def test_a_subscriber_that_edits_or_fails_does_not_disturb_the_next(self):
        fences, heard = Geofences(), []
        fences.subscribe(lambda version: fences.add("echo", SQUARE) if len(version) == 1 else 1 / 0)
        fences.subscribe(lambda version: heard.append(len(version)))
        with pytest.raises(ZeroDivisionError):
            fences.add("a", SQUARE)
        assert heard == [1, 2]

    @pytest.mark.parametrize(
        ("pattern", "expected"),
        [
            ("*", ["dock/a", "dock/b", "lane/b"]),
            ("b", ["dock/b", "lane/b"]),
            ("dock/*", ["dock/a", "dock/b"]),
            ("l.*|x/a|b", ["lane/b"]),
            ("doc/.*", []),
        ],
    )
    def test_patterns(self, fences, pattern, expected):
        chosen = fences.select(pattern)
        assert keys(chosen) == expected
        chosen.add("new", SQUARE)
        assert len(fences) == 3

    @pytest.mark.parametrize("pattern", ["(", "a)|(b", "*a/b"])
    def test_a_bad_pattern_fails_even_with_no_fences(self, pattern):
        with pytest.raises(Error, match="not a fence pattern"):
            Geofences().select(pattern)

    def test_a_version_survives_pickling(self, fences):
        fences.add_circle("ring", 3, 3, 100)
        copy = Geofences(pickle.loads(pickle.dumps(fences.current())))
        assert (list(copy), at(copy, 3, 3)) == (list(fences), ["ring"])

    def test_an_unknown_attribute_names_the_nearest(self, fences):
        with pytest.raises(Error, match="Did you mean 'depth'"):
            fences.current().attribute("dept")


def test_text_stays_text_in_a_notebook():
    fences = Geofences(label="<b>")
    fences.add("<img src=x>", SQUARE, attributes={"<i>": "<script>"})
    html = fences._repr_html_()
    assert not any(tag in html for tag in ("<b>", "<img", "<i>", "<script"))
    assert "&lt;img src=x&gt;" in html
    assert "<img src=x>" in repr(fences)


def test_long_decimal_ids_stay_apart():
    ids = [Decimal("12345678901234567890"), Decimal("12345678901234567891")]
    fences = Geofences(frame([SQUARE, SQUARE], id=ids, depth=[Decimal("1.5"), None]), name="id")
    assert [(fence.name, fence.attributes["depth"]) for fence in fences] == [(str(ids[0]), 1.5), (str(ids[1]), None)]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda fences: fences.replace({"b": SQUARE}), "replace takes a Geofences, not dict"),
        (lambda fences: fences.select(["a"]), "a fence pattern is text"),
        (lambda fences: fences.add("b", SQUARE, attributes=["depth"]), "attributes: it should be a dict"),
        (lambda fences: Geofences(label=5), "label: it should be text, not 5"),
    ],
)
def test_an_argument_of_the_wrong_type(mistake, message):
    with pytest.raises(Error, match=message):
        mistake(Geofences({"a": SQUARE}))
