"""Frames of Polars, DuckDB and pyarrow in, and GeoDataFrames and Arrow tables out."""

import sys

import duckdb
import geopandas
import pandas as pd
import polars
import pyarrow as pa
import pytest
import shapely

import geostreamz as gs
from tests.scenes import FIX, INSIDE, OUTSIDE, boxes, fix, stored

TABLE = pa.Table.from_pylist([fix(0, OUTSIDE), fix(1, INSIDE, n=3)])
NAMES = pa.table({"id": ["a"], "ship": ["Ada"]})
UTM = geopandas.GeoDataFrame({"name": ["pier"]}, geometry=[shapely.box(5e5, 4e6, 6e5, 5e6)], crs=32618)


@pytest.fixture(params=["pyarrow", "batch", "reader", "polars", "duckdb"])
def other(request):
    return {
        "pyarrow": lambda table: table,
        "batch": lambda table: table.to_batches()[0],
        "reader": pa.Table.to_reader,
        "polars": polars.from_arrow,
        "duckdb": duckdb.from_arrow,
    }[request.param]


def test_any_arrow_stream_goes_where_a_dataframe_does(other, service):
    assert list(gs.Definition.infer(other(TABLE)).fields) == list(FIX.fields)
    assert list(gs.formats.Specimen(other(TABLE)).infer().fields) == list(FIX.fields)
    named = service.input(gs.inputs.Frame(other(TABLE)), FIX).enrich(other(NAMES), key="id")
    assert named.preview()["ship"].tolist() == named.preview(sample=other(TABLE))["ship"].tolist() == ["Ada"] * 2
    harness = gs.testing.Harness(named)
    harness.feed(other(TABLE))
    assert harness.rows()["n"].tolist() == [0, 3]

    pushed = service.input(gs.inputs.Push(), FIX, name="pushed").output(gs.outputs.Memory(last=10))
    assert service.plan(sample=other(TABLE))
    service.start()
    service.push("pushed", other(TABLE))
    service.flush()
    assert pushed.to_arrow().to_pylist() == TABLE.to_pylist()


def test_x_and_y_become_points_in_their_crs(service):
    events = stored(service, [fix(0, 5e5, y=4e6), fix(1, None)], FIX.copy(geometry={"x": "x", "y": "y", "crs": 32618}))
    memory = events.output(gs.outputs.Memory())
    assert len(memory.to_geopandas()) == len(memory.to_arrow()) == 0
    service.run()
    for frame in (memory.to_geopandas(), events.preview().to_geopandas()):
        assert (frame.crs, frame.geometry.tolist()) == ("EPSG:32618", [shapely.Point(5e5, 4e6), None])
        pd.testing.assert_frame_equal(pd.DataFrame(frame.drop(columns="geometry")), memory.to_pandas())
    assert memory.to_arrow() == events.preview().to_arrow()
    assert type(events.preview()) is pd.DataFrame


@pytest.mark.parametrize("shapes", [UTM, UTM.set_geometry(UTM.centroid)], ids=["areas", "points"])
def test_shapes_keep_their_crs_through_arrow_both_ways(service, shapes):
    rows = service.input(gs.inputs.Frame(pa.table(shapes.to_arrow()))).preview()
    for frame in (rows.to_geopandas(), geopandas.GeoDataFrame.from_arrow(rows.to_arrow())):
        assert (frame.crs, frame.geometry.tolist()) == (UTM.crs, shapes.geometry.tolist())
    assert gs.Definition.infer(rows.to_arrow()).crs == "EPSG:32618"


def test_fences_go_out_and_come_back():
    fences = gs.Geofences(UTM.assign(depth=4))
    fences.add_circle("buoy", -75, 40, 100)
    frame = fences.to_geopandas()
    assert (frame.crs, frame["name"].tolist(), frame["depth"][0], frame["radius"][1]) == (
        UTM.crs,
        ["pier", "buoy"],
        4,
        100,
    )
    for again in (gs.Geofences(frame), gs.Geofences(fences.to_arrow())):
        assert (again.crs, [fence.shape for fence in again]) == (fences.crs, [fence.shape for fence in fences])
    texts = polars.DataFrame({"name": ["yard"], "geometry": ["POLYGON ((0 0, 1 0, 1 1, 0 0))"]})
    assert gs.Geofences(texts, crs=4326)["yard"].shape.area == 0.5


def test_what_is_missing_is_named(service, monkeypatch):
    with pytest.raises(gs.Error, match="these events have no geometry"):
        service.input(gs.inputs.Frame(NAMES)).preview().to_geopandas()
    monkeypatch.setitem(sys.modules, "geopandas", None)
    with pytest.raises(gs.Error, match=r"geostreamz\[geopandas\]"):
        boxes(yard=0).to_geopandas()
    assert boxes(yard=0).to_arrow().num_rows == 1
