"""The with_roles step."""

import pytest

import geostreamz as gs
from tests.scenes import FIX, at, boxes, fix, story

ORDER = FIX.with_fields({"trailer": "string", "due": "date", "east": "double", "north": "double"})


def test_later_steps_go_by_the_new_roles():
    flow = gs.testing.source(ORDER).with_roles(track_id="trailer", time="due", x="east", y="north")
    run = gs.testing.Harness(flow.geofence(boxes(A=0)))
    places = {"a": 0.5, "b": 5, "c": 999}
    run.feed(
        [
            fix(0, 9, id) | {"trailer": "T", "due": at(-9 + east), "east": east, "north": 0.5}
            for id, east in places.items()
        ]
    )
    assert [row[1:3] for row in story(run.rows())] == [("a", "enter"), ("b", "exit")]
    assert run.rows()["visit_seconds"].tolist() == [0, 4.5]
    assert len(run.rejects()) == 1


def test_a_height_joins_the_coordinates_that_there_are():
    definition = gs.testing.source(ORDER).with_roles(z="n", unit="ft").definition
    assert (definition.geometry_fields, definition.height_unit, definition.track_id) == (("x", "y", "n"), "ft", "id")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "at least one role"),
        ({"time": "trailer"}, "it should be date"),
        ({"unit": "m"}, "Give z too"),
        ({"track_id": "tailer"}, "Did you mean 'trailer'"),
    ],
)
def test_mistakes_are_refused(options, message):
    with pytest.raises(gs.Error, match=message):
        gs.testing.source(ORDER).with_roles(**options)
