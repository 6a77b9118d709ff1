"""The example plug-in, found as an installed package is: by its entry point."""

import itertools
import re
import tomllib
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely

import geostreamz as gs

PACKAGE = Path(__file__).parents[2] / "examples/service-area"
UTM, CORNER = "EPSG:32632", np.array([500_000, 6_650_000])
UTM_SCALE = 0.9996
SERVICE = """
version: 1
name: reach
definitions:
  engine:
    fields: {id: string, x: double, y: double}
    geometry: {x: x, y: y, crs: "EPSG:32632"}
inputs:
  engines: {type: file, path: engines.csv, definition: engine}
steps:
  reach: {type: service_area, from: engines, roads: roads.gpkg, time: 70s, speed: kmh, one_way: oneway, margin: 5m}
outputs:
  areas: {type: file, from: reach, path: areas.geojson}
"""


@pytest.fixture
def service_area(tmp_path_factory, monkeypatch):
    """Put on the path what an installer would write for the package, and return the step's class."""
    project = tomllib.loads((PACKAGE / "pyproject.toml").read_text())["project"]
    site = tmp_path_factory.mktemp("site")
    record = site / f"{project['name'].replace('-', '_')}-{project['version']}.dist-info"
    record.mkdir()
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {project['name']}\nVersion: {project['version']}\n")
    with (record / "entry_points.txt").open("w") as file:
        for group, points in project["entry-points"].items():
            print(f"[{group}]", *(f"{name} = {target}" for name, target in points.items()), sep="\n", file=file)
    monkeypatch.syspath_prepend(site)
    monkeypatch.syspath_prepend(PACKAGE)
    assert "service_area" in gs.catalog.type_names("step")
    return gs.catalog.model_for("step", "service_area")


def town():
    """Blocks of 200 m, with roads of every speed and direction, and a bridge that meets only two corners."""
    rng = np.random.default_rng(5)
    corners = list(itertools.product(range(0, 1601, 200), repeat=2))
    ends = [((x, y), to) for x, y in corners for to in [(x + 200, y), (x, y + 200)] if to in corners]
    ends.append(((600, 800), (1200, 1000)))
    return gpd.GeoDataFrame(
        {
            "kmh": [*rng.choice([20, 30, 70, np.nan, 0], len(ends) - 1, p=[0.3, 0.3, 0.2, 0.15, 0.05]), 90],
            "oneway": [*rng.choice(["yes", "-1", "no", None, None], len(ends) - 1), None],
        },
        geometry=shapely.linestrings(np.array(ends) + CORNER),
        crs=UTM,
    )


def slow_times(roads, start):
    """Set marks along every road, and pass times between neighbours until none improves."""
    hops = []
    for line, kmh, oneway in zip(roads.geometry, roads["kmh"].fillna(50), roads["oneway"], strict=True):
        marks = [line.interpolate(share, normalized=True) for share in np.linspace(0, 1, 11)]
        for one, other in itertools.pairwise((round(mark.x, 3), round(mark.y, 3)) for mark in marks):
            seconds = line.length / 10 / UTM_SCALE / (kmh / 3.6) if kmh else np.inf
            hops += [(one, other, np.inf if oneway == "-1" else seconds)]
            hops += [(other, one, np.inf if oneway == "yes" else seconds)]
    times = {mark: np.inf for mark, _, _ in hops} | {start: 0}
    while better := [(to, times[mark] + cost) for mark, to, cost in hops if times[mark] + cost < times[to]]:
        for mark, time in better:
            times[mark] = min(times[mark], time)
    return times


@pytest.mark.slow
def test_a_service_file_names_it_and_the_areas_equal_a_slow_search(service_area, folder):
    roads, home = town(), folder / "elsewhere"
    home.mkdir()
    roads.to_file(home / "roads.gpkg")
    streets = roads[:-1][roads["kmh"][:-1] != 0].geometry[::12]
    starts = [tuple(line.interpolate(60).coords[0]) for line in streets]
    places = [*starts, (490_000, 6_650_000), (None, None)]
    pd.DataFrame(places, columns=["x", "y"]).to_csv(home / "engines.csv", index_label="id")
    (home / "reach.yaml").write_text(SERVICE)
    gs.Service.load(home / "reach.yaml").save(home / "again.yaml")
    gs.Service.load(home / "again.yaml").run()
    areas = gpd.read_file(home / "areas.geojson").to_crs(UTM).geometry
    assert areas.isna().tolist() == [False] * len(starts) + [True, True]
    bridge, reached = roads.geometry.iloc[-1], 0
    for start, area in zip(starts, areas, strict=False):
        times = slow_times(roads, start)
        marks, seconds = shapely.points(list(times)), np.array(list(times.values()))
        assert shapely.intersects(area, marks[seconds <= 70]).all()
        # A mark that is not reached may still lie in the margin of a road that ends, or passes, close by.
        covered = shapely.intersects(area.buffer(-4.5), marks) & (seconds > 70.2)
        assert (shapely.distance(marks[covered], bridge) < 10).all()
        assert covered.sum() <= 2
        reached += (seconds <= 70).sum()
    assert reached > 1000


def test_a_drive_ends_part_of_the_way_along_a_road(service_area, folder):
    road = shapely.linestrings(np.array([[0, 0], [5000, 0]]) + CORNER)
    gpd.GeoDataFrame({"one": [True]}, geometry=[road], crs=UTM).to_file("roads.shp")
    source = gs.testing.source(
        gs.Definition(fields={"x": "double", "y": "double"}, geometry={"x": "x", "y": "y", "crs": UTM})
    )
    for options, west in ({}, 1300), ({"one_way": "one"}, 1900):
        harness = gs.testing.Harness(source.step(service_area(roads="roads.shp", time=60, default_speed=36, **options)))
        harness.feed({"x": CORNER[0] + 2000.0, "y": CORNER[1] + 300.0})
        bounds = gpd.GeoSeries(harness.rows()["service_area"], crs=4326).to_crs(UTM).total_bounds
        assert bounds - np.tile(CORNER, 2) == pytest.approx([west, -100, 2700, 100], abs=0.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"speed": "mph"}, "there is no column 'mph'"),
        ({"speed": "oneway"}, "oneway: '.*' is not a speed"),
        ({"one_way": "kmh"}, "'.*' in the column 'kmh' is not a direction"),
        ({"roads": "none.gpkg"}, "there is no file"),
        ({"roads": "text.gpkg"}, "it is not a GeoPackage"),
        ({"roads": "text.geojson"}, "the network text.geojson"),
        ({"roads": "areas.geojson"}, "it has no lines, only Polygons"),
    ],
)
def test_a_mistake_in_the_roads_fails_when_the_step_is_built(service_area, folder, options, message):
    town().to_crs(4326).to_file("roads.geojson")
    town().envelope.to_file("areas.geojson")
    for name in ("text.gpkg", "text.geojson"):
        Path(name).write_text("not roads")
    source = gs.testing.source(gs.Definition(fields={"at": "geometry"}, geometry="at"))
    with pytest.raises(gs.Error, match=message):
        source.step(service_area(**{"roads": "roads.geojson", "time": "1min"} | options))


def test_it_uses_public_names_alone():
    code = "".join(path.read_text() for path in PACKAGE.glob("*/*.py"))
    assert not re.findall(r"(?:from|import) geostreamz[. ](?!as gs)", code)
    assert set(re.findall(r"\bgs\.(\w+)", code)) <= set(gs.__all__)
    assert set(re.findall(r"\bgs\.steps\.(\w+)", code)) <= set(gs.steps.__all__)
