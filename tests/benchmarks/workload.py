"""The reference workload: random walks through fences, then filter, enrich, calculate, geofence and count."""

import os
from pathlib import Path

import geopandas
import numpy as np
import pandas as pd
import shapely

import geostreamz as gs

EVENT = gs.Definition(
    "event",
    fields={"id": "string", "time": "date", "x": "double", "y": "double", "knots": "double"},
    track_id="id",
    time="time",
    geometry={"x": "x", "y": "y"},
)
CITY = (-74.25, 40.5, -73.7, 40.92)
METRES_IN_A_DEGREE = np.array([84_400, 111_000])  # of longitude and of latitude, in New York
STEP_METRES = 40
LEAST_KNOTS = 2  # speeds are even from 0 to 20, so this keeps 90%


def taxi_zones():
    """Return New York's 263 taxi zones in longitude and latitude, or None without the test data."""
    if "GEOSTREAMZ_TEST_DATA" not in os.environ:
        return None
    path = Path(os.environ["GEOSTREAMZ_TEST_DATA"], "fences", "nyc_taxi_zones.zip")
    return shapely.make_valid(geopandas.read_file(f"zip://{path}!taxi_zones").to_crs(4326).geometry.to_numpy())


def small_fences(count, least_metres, most_metres, within=None, seed=0):
    """Return 16-gons scattered over the shapes `within`, or over the city."""
    rng = np.random.default_rng(seed)
    centres, radii = points_in(within, count, rng), rng.uniform(least_metres, most_metres, count)
    angles = np.linspace(0, 2 * np.pi, 16, endpoint=False)
    ring = np.stack([np.cos(angles), np.sin(angles)], axis=1) / METRES_IN_A_DEGREE
    return shapely.polygons(centres[:, None] + radii[:, None, None] * ring)


def points_in(shapes, count, rng):
    """Return points spread evenly over the shapes, or over the city."""
    points = rng.uniform(CITY[:2], CITY[2:], (max(count * 4, 100), 2))
    if shapes is not None:
        points = points[np.unique(shapely.STRtree(shapes).query(shapely.points(points), "intersects")[0])]
    return points[rng.choice(len(points), count, replace=len(points) < count)]


def walks(events, tracks, within=None, seed=1):
    """Return events in time order, one a track every ten seconds, and a table with a row for each track."""
    rng = np.random.default_rng(seed)
    rounds = events // tracks
    headings = rng.uniform(0, 2 * np.pi, (rounds, tracks))
    steps = np.stack([np.cos(headings), np.sin(headings)], axis=2) * STEP_METRES / METRES_IN_A_DEGREE
    places = (points_in(within, tracks, rng) + np.cumsum(steps, axis=0)).reshape(-1, 2)
    ids = pd.array([f"vehicle-{number}" for number in range(tracks)], "string")
    # Tracks report in another order in each round, as they do in a real feed.
    order = (
        rng.permuted(np.tile(np.arange(tracks), (rounds, 1)), axis=1) + tracks * np.arange(rounds)[:, None]
    ).ravel()
    frame = pd.DataFrame(
        {
            "id": ids.take(order % tracks),
            "time": pd.to_datetime(1_700_000_000_000 + np.arange(len(order)) * 10_000 // tracks, unit="ms", utc=True),
            "x": places[order, 0],
            "y": places[order, 1],
            "knots": rng.uniform(0, 20, len(order)),
        }
    )
    return frame, pd.DataFrame({"id": ids, "fleet": [f"fleet {number % 50}" for number in range(tracks)]})


def as_geofences(shapes):
    return gs.Geofences({str(number): shape for number, shape in enumerate(shapes)})


def transitions_of(events, table, fences):
    """Return the workload's flow, built on the flow `events`."""
    moving = events.step(gs.steps.Filter(f"knots >= {LEAST_KNOTS}"))
    return moving.enrich(table, key="id").calculate({"kmh": "knots * 1.852"}).geofence(fences)
