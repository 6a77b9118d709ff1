"""Fences that overlap deeply, or have very many vertices, take little memory and give the same rows."""

import numpy as np
import pandas as pd
import pytest
import shapely

import geostreamz as gs
from geostreamz.geo.index import fence_index
from geostreamz.geo.index.fence_index import greatest_depth
from geostreamz.steps.geofence import margins
from tests.scenes import FIX, at

STEPS = {
    "geofence": lambda flow, fences: flow.geofence(fences, dwell="9s", exit_hold="3s", expire_after="20s"),
    "inside": lambda flow, fences: flow.calculate({"all": "inside_all()", "own": "inside(id)"}, fences=fences),
    "enter": lambda flow, fences: flow.incident("enter()", close="exit()", fences=fences),
    "geotag": lambda flow, fences: flow.geotag(fences),
    "nearest": lambda flow, fences: flow.nearest(fences),
    "intersection": lambda flow, fences: flow.intersection(fences, into="part"),
}


def rows_of(flow, records):
    run = gs.testing.Harness(flow)
    run.feed(records)
    return run.rows()


@pytest.mark.parametrize("step", STEPS)
def test_a_batch_is_located_in_parts(step, monkeypatch):
    rng = np.random.default_rng(0)
    boxes = shapely.box(*rng.uniform(0, 0.4, (2, 30)), *rng.uniform(0.6, 1, (2, 30)))
    fences = gs.Geofences({str(number): box for number, box in enumerate(boxes)})
    records = pd.DataFrame({"id": rng.integers(9, size=300).astype(str), "t": list(map(at, range(300))), "n": 0})
    records[["x", "y"]] = rng.uniform(-0.1, 1.1, (300, 2))
    whole = rows_of(STEPS[step](gs.testing.source(FIX), fences), records)

    pairs, locate = [], fence_index.FenceIndex.locate
    monkeypatch.setattr(fence_index, "MOST_PAIRS", 500)
    monkeypatch.setattr(fence_index.FenceIndex, "locate", lambda *given: pairs.append(locate(*given)) or pairs[-1])
    pd.testing.assert_frame_equal(rows_of(STEPS[step](gs.testing.source(FIX), fences), records), whole)
    assert max(len(rows) for rows, _ in pairs) <= 500 < sum(len(rows) for rows, _ in pairs)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_the_depth_is_never_too_low_and_is_low_for_fences_that_lie_apart(seed):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(0, 1, (2, 3000))
    boxes = shapely.box(x, y, x + 0.01, y + 0.01)
    assert greatest_depth(np.append(boxes, shapely.box(100, 80, 101, 81))) < 10
    boxes = shapely.buffer(boxes, rng.uniform(0, 1, 3000))
    assert greatest_depth(boxes) >= np.bincount(shapely.STRtree(boxes).query(shapely.points(x, y), "within")[0]).max()


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:32632"])
@pytest.mark.parametrize("areas", [False, True])
def test_a_margin_that_is_measured_equals_one_that_is_drawn(crs, areas, monkeypatch):
    rng, angles = np.random.default_rng(1), np.linspace(0, 2 * np.pi, 200, endpoint=False)
    ring = np.column_stack([np.cos(angles), np.sin(angles)]) * rng.uniform(0.8, 1, (200, 1))
    shore = ring * 0.01 + (10, 50) if crs == "EPSG:4326" else ring * 900 + (571_666, 5_539_110)
    fences = gs.Geofences({"shore": shapely.Polygon(shore), "box": shapely.Polygon(shore[::50])}, crs=crs)
    records = pd.DataFrame({"id": rng.integers(4, size=400).astype(str), "t": list(map(at, range(400))), "n": 0})
    records[["x", "y"]] = rng.uniform(-0.014, 0.014, (400, 2)) + np.array([10, 50])

    def visits(margin):
        flow = gs.testing.source(FIX)
        return rows_of((flow.buffer("20m") if areas else flow).geofence(fences, exit_margin=margin), records)

    drawn = visits("200m")
    monkeypatch.setattr(margins, "MOST_VERTICES_WIDENED", 100)
    pd.testing.assert_frame_equal(visits("200m"), drawn)
    assert 100 < len(drawn) < len(visits(None))
