"""A town of square blocks near the equator, in metres."""

import geopandas as gpd
import numpy as np
import shapely

import geostreamz as gs
from tests.scenes import at

DEGREES = np.array([1 / 111_319.4908, 1 / 110_574.2758])
BLOCK = 200


def lines(*paths, **columns):
    return gpd.GeoDataFrame(
        columns, geometry=[shapely.LineString(np.array(path) * DEGREES) for path in paths], crs=4326
    )


def streets(size=5):
    """`e1,2` leads east from the junction in column 1 and row 2, and `n1,2` north."""
    steps = {
        f"{way}{x},{y}": np.array([(x, y), (x + dx, y + dy)]) * BLOCK
        for x in range(size)
        for y in range(size)
        for way, dx, dy in (("e", 1, 0), ("n", 0, 1))
        if x + dx < size and y + dy < size
    }
    return lines(*steps.values(), id=list(steps), limit=range(len(steps)), oneway=False)


def town(one_way=()):
    frame = streets()
    return gs.Network.read(frame.assign(oneway=frame["id"].isin(one_way)))


def drive(*corners, every=5, id="a", start=0):
    """Positions at 10 m/s."""
    corners = np.array(corners, float)
    seconds = np.cumsum([0, *np.linalg.norm(np.diff(corners, axis=0), axis=1)]) / 10
    times = np.append(np.arange(0, seconds[-1], every), seconds[-1])
    places = np.column_stack([np.interp(times, seconds, axis) for axis in corners.T]) * DEGREES
    return [
        {"id": id, "t": at(start + round(t, 3)), "x": x, "y": y, "n": n}
        for n, (t, (x, y)) in enumerate(zip(times, places, strict=True))
    ]
