"""Conditions, expressions and processors give the rows that GeoEvent's rules do."""

import math
import random

import pytest

from tests.tools.importers.geoevent.exports import (
    CAR,
    cars,
    definition,
    fence,
    imported,
    logic,
    outcome,
    processor,
    run_on,
    source,
    spatial,
    tag,
    where,
)

pytestmark = pytest.mark.usefixtures("folder")
ADD_ON = "com.esri.geoevent.solutions.processor.any"


def calculator(expression, kind="String", name="r", **more):
    settings = {"resultDestination": "New Field", "newFieldName": name, "newFieldType": kind} | more
    return processor("FieldCalculator", expression=expression, **settings)


def rows(records, *nodes, **options):
    return run_on(imported(*nodes, **options).services["cars"], records)


def test_expressions_give_javas_values():
    cases = [
        ("a / b", "Double", -3),
        ("a / 2.0", "Double", -3.5),
        ("a % b", "Long", -1),
        ("2 ^ b * 3", "Double", 12),
        ("v", "Integer", 2),
        ("a + b + s + a + b", "String", "-5Ab c-72"),
        ("round(SPEED) + round(-2.5)", "Long", 1),
        ("floor(v) / 4", "Double", 0.5),
        ("at + 60000", "Date", "2024-01-01T00:01:00Z"),
        ("at", "Long", 1_704_067_200_000),
        ("!(a > 0) && (on || isEmpty(s))", "Boolean", True),
        ("contains(s + 'x', 'cx') && equalsIgnoreCase(s, 'AB C') && !isNull(TRACK_ID)", "Boolean", True),
        (r"replaceAll(s, '(\w+) (\w)', '$2\$$1')", "String", "c$Ab"),
        (r"concat('it\'s ', toUpperCase(substring(s, 1, 4)))", "String", "it's B C"),
        ("lastIndexOf('abab', 'ab', 2) * 10 + indexOf('abab', 'b', 2)", "Short", 23),
        ("'3' * b", "Double", 6),
        ("''", "String", ""),
    ]
    nodes = [calculator(text, kind, f"r{n}") for n, (text, kind, _) in enumerate(cases)]
    (row,) = rows(cars({"a": -7, "b": 2, "v": 2.5, "s": "Ab c", "on": True}), *nodes)
    assert [(text, row[f"r{n}"]) for n, (text, *_) in enumerate(cases)] == [(text, value) for text, _, value in cases]


def test_random_arithmetic_equals_a_slow_java():
    chance = random.Random(1)

    def grown(depth):
        """Return a text with as few brackets as Java needs, how tightly it binds, and its value."""
        if not depth:
            text, value = chance.choice([("a", -17), ("b", 5), ("v", 2.5), ("3", 3), ("-4", -4)])
            return text, 3, value
        (left, left_binds, x), (right, right_binds, y) = grown(chance.randrange(depth)), grown(chance.randrange(depth))
        sign = chance.choice("+-*/%" if y else "+-*")
        binds, whole = 1 + (sign in "*/%"), isinstance(x + y, int)
        value = {"+": x + y, "-": x - y, "*": x * y, "/": y and x / y, "%": y and math.fmod(x, y)}[sign]
        left, right = f"({left})" if left_binds < binds else left, f"({right})" if right_binds <= binds else right
        return f"{left} {sign} {right}", binds, int(value) if whole else float(value)

    cases = [grown(4) for _ in range(60)]
    nodes = [calculator(text, "Double", f"r{n}") for n, (text, *_) in enumerate(cases)]
    (row,) = rows(cars({"a": -17, "b": 5, "v": 2.5}), *nodes)
    for n, (text, _, value) in enumerate(cases):
        assert row[f"r{n}"] == pytest.approx(value), text


@pytest.mark.parametrize(
    ("expression", "why"),
    [
        ("random()", "calls random()"),
        ("speeed", "no field or tag 'speeed'"),
        ("(a + ", "the end where a value"),
        ("max(a, b", "the end where ')'"),
        ("a b", "'b' where the end"),
        ("'open", "where a value"),
        ("max(a)", "takes 2"),
        ("(" * 500 + "a" + ")" * 500, "nested more than"),
        ("a" + " % b" * 500, "more than 10,000 characters"),
        ("__import__('os')", "no equivalent"),
    ],
    ids=lambda text: text[:12],
)
def test_an_expression_that_cannot_be_translated_says_why(expression, why):
    report = imported(calculator(expression))
    assert why in outcome(report, "n0").why
    assert "step n0: it was not converted" in report.problems["cars"]


@pytest.mark.parametrize(
    ("condition", "passed"),
    [
        (where("SPEED", ">=", "10"), [1, 2]),
        (where("s", "=", "007"), [0]),
        (where("s", "=", "x' or True or '"), []),
        (where("on", "=", "TRUE"), [1]),
        (where("a", "IN", "0, 2"), [0, 2]),
        (where("s", "MATCHES", r"\d"), [1]),
        (where("s", "ISNULL"), [2]),
        (where("at", ">", "1704067201000"), [2]),
        (where("v", ">", "${a}"), [0, 1, 2]),
        (where("nothing", "EXISTS"), []),
        (logic("NOT", where("s", "=", "7")), [0, 2]),
        (logic("AND", logic("OR", where("a", "=", "0"), where("a", "=", "1")), where("v", "!=", "9")), [1]),
        (logic("", where("$DEFINITION_NAME", "=", "Car")), [0, 1, 2]),
        (spatial("ENTER", "yard/.*"), [1]),
        (spatial("EXIT_ANY", "yard/North"), [2]),
        (spatial("OUTSIDE ALL", ".*/.*"), [0, 2]),
    ],
)
def test_a_filter_passes_what_its_condition_says(condition, passed):
    records = cars(
        {"a": 0, "v": 9, "s": "007", "g": "5,5"},
        {"a": 1, "v": 10, "s": "7", "g": "0.5,0.5", "on": True},
        {"a": 2, "v": 100, "g": "1.5,0.5"},
    )
    fences = [
        fence("yard", "North", 0, 0, 111_000, 111_000, wkid=102100),
        fence("yard", "Old", 4, 4, 6, 6, active="false"),
    ]
    assert [row["a"] for row in rows(records, tag("filter", condition), geofences=fences)] == passed


@pytest.mark.parametrize("fences", [[], [fence("yard", "A", 0, 0, 1, 1), tag("geofence", category="yard", name="B")]])
def test_a_condition_on_fences_that_are_missing_or_broken_does_not_run(fences):
    report = imported(tag("filter", spatial("OUTSIDE", "yard/.*")), geofences=fences)
    assert outcome(report, "n0").status == "not converted"
    assert "'yard/.*' selects" in report.problems["cars"]


def test_an_incident_detector_reads_its_wrapped_conditions():
    detector = processor(
        "IncidentDetector",
        openIncidentCondition=f"\n  {logic('', where('SPEED', '>=', '70'))}\n",
        closeIncidentCondition=where("SPEED", "<", "50"),
        alertType="Urgent",
        incidentType="Cumulative",
        expiryTime=300,
    )
    seconds = calculator("duration / 1000", resultDestination="Existing Field", existingFieldName="duration")
    found = rows(cars({"v": 10}, {"v": 70}, {"v": 60}, {"v": 40}), detector, seconds)
    assert [(row["status"], row["duration"]) for row in found] == [("Started", 0), ("Ongoing", 1), ("Ended", 2)]
    assert found[0]["alertType"] == "Urgent"
    assert "v" not in found[0]


def test_a_mapper_fills_only_what_it_maps():
    mapper = processor(
        "FieldMapper",
        inputGeoEventDefinition="Car",
        outputGeoEventDefinition="Brief",
        inputFields="TRACK_ID, v,,concat(s, ', too'),g",
        outputFields="who,whole,a,text,number",
    )
    brief = definition("Brief", "who:String whole:Short a:Integer b:Integer text:String number:Double")
    found = rows(cars({"a": 1, "b": 2, "v": 2.9, "s": "x", "g": "1,2"}), mapper, definitions=[CAR, brief])
    assert found == [{"who": "c", "whole": 2, "a": None, "b": None, "text": "x, too", "number": None}]


def test_each_definition_of_a_feed_goes_its_own_way():
    feed = source(adapter="Text", adapting={"IncomingDataContainsGeoEventDefinition": "true"})
    kinds = [
        definition("Bus", "id:String v:Double:SPEED"),
        definition("Tram.2", "pace:Long:SPEED"),
        definition("Stop", "id:String"),
    ]
    lines = "Bus,b,5\nTram.2,50\nStop,s\nBus,c,60\nTram.2,1\n"
    fast = tag("filter", where("SPEED", ">", "10"))
    assert rows(lines, fast, input=feed, definitions=kinds) == [
        {"id": None, "v": None, "pace": 50},
        {"id": "c", "v": 60, "pace": None},
    ]
    stops = tag("filter", where("$DEFINITION_NAME", "=", "Stop"))
    assert rows(lines, stops, input=feed, definitions=kinds) == [{"id": "s"}]


def test_a_point_built_from_fields_outlives_them():
    building = {"BuildGeometryFromFields": "true", "XGeometryField": "a", "YGeometryField": "b"}
    nodes = (
        processor("FieldReducer", fields="a, b"),
        processor("AddXYZProcessor", ADD_ON, geofield="GEOMETRY", xfield="x", yfield="y", zfield="z"),
    )
    (row,) = rows(cars({"a": 3, "b": 4}), *nodes, input=source(adapting=building))
    assert (row["x"], row["y"], "a" in row) == (3, 4, False)


def test_add_ons_keep_their_units():
    buffer = processor("BufferProcessor", ADD_ON, radiusSource="Event", radiusEvent="v", units="Kilometers")
    (row,) = rows(cars({"v": 111.3195, "g": "0,0"}), buffer)
    assert max(x for x, _ in row["g"]["coordinates"][0]) == pytest.approx(1, abs=0.001)
    idle = processor("TrackIdleProcessor", ADD_ON, idleLimit=1, tolerance=100, notificationMode="OnChange")
    assert [row["idle"] for row in rows(cars({"g": "0,0"}, {"g": "0.0002,0"}, {"g": "0.0005,0"}), idle)] == [
        True,
        False,
    ]
