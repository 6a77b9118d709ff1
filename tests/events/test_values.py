import json
import random
import struct
from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
import shapely

from geostreamz import Definition, Field
from geostreamz.events.convert import geometries
from geostreamz.events.convert.geometries import as_shapes
from geostreamz.events.convert.texts import as_text
from geostreamz.events.convert.values import can_convert, convert, convert_objects, field_for

BAD = "a problem"
POINT, POINT_Z = (Field("geometry", shape=shape) for shape in ("point", "point_z"))
GROUP = Field("group", fields={"n": "short", "tags": Field("string", many=True)})


def outcomes(values, field, using=convert):
    result, problems = using(values, field)
    assert result.type == field.arrow_type
    found = result.to_pylist()
    for row in problems.rows:
        assert found[row] is None
        found[row] = BAD
    return found


@pytest.mark.parametrize(
    ("field", "cases"),
    [
        (Field("double"), {" 12.5 ": 12.5, "+1e3": 1000, "\u22122": -2, "": None, "NaN": None, None: None}),
        (Field("double"), dict.fromkeys(["fast", "inf", "1e400", "0x10", "1,5", "NA", "1_0"], BAD)),
        (Field("double", decimal=",", thousands="."), {"1.234,5": 1234.5, "7": 7, "1.5": BAD}),
        (Field("double", decimal=","), {"1,5": 1.5, "1.234": BAD}),
        (Field("double", thousands=" "), {"1\u00a0234.5": 1234.5, "12 34": BAD}),
        (Field("double", nulls=[511, "n/a"]), {"511": None, "511.0": None, "n/a": None, "0": 0}),
        (Field("double", nulls=[511]), {511: None, 0: 0}),
        (Field("float"), {1e39: BAD, 0.5: 0.5, float("nan"): None, float("inf"): BAD}),
        (Field("short", nulls=[99999]), {"32767": 32767, "32768": BAD, "99999": None, "12.0": 12, "1.5": BAD}),
        (Field("integer"), {1.0: 1, 1.5: BAD, 2.0**31: BAD}),
        (Field("long"), {str(2**63 - 1): 2**63 - 1, str(2**63): BAD, f"{-(2**53) - 1}.0": -(2**53) - 1}),
        (Field("long"), {"0x10": BAD, "+007": 7, "1e3": 1000}),
        (Field("string"), {"NA": "NA", "nan": "nan", "007": "007", " a ": " a ", "": None}),
        (Field("string"), {7.0: "7", 367000140123.0: "367000140123", 0.1: "0.1", float("nan"): None}),
        (Field("string", nulls=[0]), {"0": None, "00": "00"}),
        (Field("string"), {datetime(2025, 1, 2, 3, 4, 5): "2025-01-02T03:04:05Z"}),
        (Field("boolean"), {"TRUE": True, "no": False, "1": True, "2": BAD, "": None}),
        (Field("double", decimal=","), {Decimal("1.50"): 1.5}),
        (Field("double"), {datetime(2025, 1, 2): BAD}),
        (Field("short", many=True), {"[1, null]": [1, None], "[]": [], "[1.5]": BAD, "1": BAD, "": None}),
        (GROUP, {'{"N": "3"}': {"n": 3, "tags": None}, '{"n": "x"}': BAD, "{": BAD}),
        (POINT, {"1.5, 2": {"x": 1.5, "y": 2}, "POINT (1 2)": {"x": 1, "y": 2}, "POINT EMPTY": None}),
        (POINT, dict.fromkeys(["1,x", "LINESTRING (0 0, 1 1)", "here", "{}", "POINT (inf 1)"], BAD)),
        (POINT_Z, {"1,2,3": {"x": 1, "y": 2, "z": 3}, "1,2": {"x": 1, "y": 2, "z": None}}),
        (POINT_Z, {'{"type":"Point","coordinates":[1,2,3]}': {"x": 1, "y": 2, "z": 3}}),
        (POINT, {shapely.Point(1, 2).wkb: {"x": 1, "y": 2}, b"junk": BAD}),
    ],
)
def test_values_convert_alone_and_together(field, cases):
    assert outcomes(pa.array(list(cases)), field) == list(cases.values())
    for value, expected in cases.items():
        assert outcomes(pa.array([value]), field) == [expected]
        assert outcomes([value], field, convert_objects) == [expected]


@pytest.mark.slow
@pytest.mark.parametrize(
    "field", [*map(Field, ["string", "boolean", "short", "long", "float", "double", "date", "geometry"]), POINT, GROUP]
)
def test_a_row_never_depends_on_its_neighbours(field):
    generator = random.Random(1)
    pieces = ["1", "25", "0", ".", "-", "+", "e", " ", "x", "nan", "inf", ",", "2020-02-29", "T10", ":30", "Z", "(1)"]
    texts = ["".join(generator.choices(pieces, k=generator.randint(0, 4))) for _ in range(300)]
    odd = [1, 2**70, 1.5, True, None, b"\xff", [1, 2], {"n": 1}, datetime(2020, 1, 1), "\ud800", object(), 1j]
    odd += [datetime(2020, 1, 1, tzinfo=UTC), np.int8(3), np.array([1.0, 2.0]), Decimal("NaN"), shapely.Point(1, 2)]
    assert outcomes(pa.array(texts), field) == [outcomes(pa.array([text]), field)[0] for text in texts]
    assert outcomes(odd, field, convert_objects) == [outcomes([value], field, convert_objects)[0] for value in odd]


@pytest.mark.parametrize(
    "values",
    [
        pa.array(["1", None]).dictionary_encode(),
        pa.array(["1", None], pa.large_string()),
        pa.array(["1", None], pa.string_view()),
        pa.array([1, None], pa.uint64()),
        pa.chunked_array([[1], [None]], pa.int8()),
        pa.array(["x", "1", ""]).slice(1),
    ],
)
def test_every_arrow_layout_is_read(values):
    assert outcomes(values, Field("short")) == [1, None]


def test_a_reason_quotes_the_value():
    _, problems = convert(pa.array(["1", "fast", "1.5", "70000"]), Field("short"))
    assert problems.rows.tolist() == [1, 2, 3]
    assert problems.reasons == [
        "'fast' is not a whole number.",
        "'1.5' is not a whole number. Make the field a double.",
        "'70000' is too large for the type short.",
    ]


def test_a_bad_item_is_a_problem_of_its_own_row():
    values = pa.array([[{"n": 0}], [], None, [{"n": 1}, {"n": 99999}], [None, {"n": 2}]]).slice(1)
    assert outcomes(values, GROUP.copy(many=True)) == [[], None, BAD, [None, {"n": 2, "tags": None}]]


def test_geometry_keeps_its_shape_through_text():
    shapes = [shapely.Point(1 / 3, -1e-7 / 3, 5), shapely.Point(0, 0).buffer(1 / 7, 2)]
    wkb, _ = convert_objects(shapes, Field("geometry"))
    assert list(as_shapes(convert(as_text(wkb), Field("geometry"))[0])) == shapes


def test_deep_collections_are_refused_before_geos_reads_them():
    depth = 100_000
    wkt = "GEOMETRYCOLLECTION(" * depth + "POINT(0 0)" + ")" * depth
    wkb = struct.pack("<BII", 1, 7, 1) * depth + shapely.Point(0, 0).wkb
    geojson = '{"type":"Point","coordinates":' + "[" * depth + "]" * depth + "}"
    assert outcomes([wkt, wkb, wkb.hex(), geojson], Field("geometry"), convert_objects) == [BAD] * 4
    wide = shapely.GeometryCollection([shapely.MultiPolygon([shapely.box(n, 0, n + 1, 1)]) for n in range(200)])
    texts = [wide, wide.wkt, json.dumps(wide.__geo_interface__)]
    assert list(as_shapes(convert_objects(texts, Field("geometry"))[0])) == [wide] * 3


def test_doubles_survive_text_exactly():
    doubles = np.random.default_rng(1).integers(0, 2**64, 5000, np.uint64).view(np.float64)
    doubles = pa.array(doubles[np.isfinite(doubles)])
    assert convert(as_text(doubles), Field("double"))[0].equals(doubles)


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        (Field("string"), Field("date"), True),
        (Field("double"), Field("date"), True),
        (Field("date"), Field("double"), False),
        (Field("double"), Field("double", many=True), False),
        (Field("short", many=True), Field("double", many=True), True),
        (POINT, Field("geometry"), True),
        (POINT, Field("geometry", crs=3857), False),
        (GROUP, Field("group", fields={"n": "geometry"}), False),
    ],
)
def test_can_convert(source, target, expected):
    assert can_convert(source, target) is expected


@pytest.mark.parametrize(
    ("values", "label"),
    [
        (pa.array([65535], pa.uint16()), "integer"),
        (pa.array([1], pa.timestamp("ns")), "date"),
        (pa.array([1], pa.duration("ms")), "double"),
        (pa.array([1], pa.time32("s")), "string"),
        (pa.array([[[1]]]), "list of string"),
        (pa.array([{"a": [1.5]}]), "group"),
        (pa.array([[("a", 1)], []], pa.map_(pa.string(), pa.int8())), "string"),
    ],
)
def test_the_field_for_an_arrow_type_holds_its_values(values, label):
    field = field_for(values.type)
    assert field.label == label
    assert convert(values, field)[0].null_count == 0


def test_an_empty_zone_is_utc():
    assert outcomes(pa.array(["2020-01-01"]), Field("date", timezone="")) == [datetime(2020, 1, 1, tzinfo=UTC)]


def test_groups_differ_if_their_members_are_in_another_crs():
    def group(**options):
        return Field("group", fields={"at": Field("geometry", **options)})

    assert group().holds_same_as(group(tags=["home"]))
    assert not group().holds_same_as(group(crs=3857))


def test_a_notebook_does_not_typeset_the_names_of_fields():
    assert 'class="tex2jax_ignore mathjax_ignore"' in Definition(fields={"$ to $": "double"})._repr_html_()


@pytest.mark.parametrize("axes", ["xy", "xyz"])
def test_points_become_wkb_and_back_as_with_shapely(axes):
    numbers = np.random.default_rng(1).choice([1.5, -170.25, 0, np.nan], (len(axes), 200))
    points = geometries.as_points(*numbers)[3:]
    wkb = geometries.points_as_wkb(points)
    assert wkb.equals(geometries.as_wkb(geometries.as_shapes(points)))
    assert len(geometries.points_as_wkb(points[:0])) == 0
    assert geometries.flat_points_in(wkb) is None
    flat = wkb.filter(pa.array([value is not None and len(value) == 21 for value in wkb.to_pylist()]))[2:]
    assert (np.transpose(geometries.flat_points_in(flat)) == shapely.get_coordinates(geometries.as_shapes(flat))).all()
