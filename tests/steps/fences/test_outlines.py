"""Crossings are the same when a raster of the outlines spares most moves the exact test."""

import numpy as np
import pandas as pd
import pytest
import shapely

import geostreamz as gs
from geostreamz.steps.geofence import operator
from tests.scenes import FIX, at


@pytest.mark.parametrize("west", [0, 172.125])
def test_crossings_are_the_same_with_the_raster(west, monkeypatch):
    shapes = {
        "ring": shapely.box(west, 0, west + 4, 4).difference(shapely.box(west + 1, 1, west + 3, 3)),
        "strip": shapely.box(west + 7.5, 0, west + 7.75, 4),
        "gate": shapely.LineString([(west + 5, 0), (west + 6, 4)]),
        "buoy": shapely.Point(west + 6.5, 2),
    }
    steps = np.random.default_rng(1).integers(-3, 4, (2, 3000)).cumsum(axis=1) / 4
    x, y = (np.abs(steps[0] % 24 - 12) + west - 2 + 180) % 360 - 180, np.abs(steps[1] % 12 - 6) - 1
    moves, found = pd.DataFrame({"id": "a", "t": at(0), "x": x, "y": y, "n": range(3000)}), []
    for many in (1, 10**9):
        monkeypatch.setattr(operator, "MANY_MOVES", many)
        harness = gs.testing.Harness(gs.testing.source(FIX).geofence(gs.Geofences(shapes), transitions="cross"))
        harness.feed(moves)
        found.append(harness.rows()[["n", "fence", "direction"]])
    pd.testing.assert_frame_equal(*found)
    assert {"ring", "strip", "gate"} <= set(found[0]["fence"])
