"""Lines that bend when they are projected, traced with as many vertices as they need."""

from collections.abc import Callable

import numpy as np

from geostreamz.events.batch import Floats, Integers
from geostreamz.geo.geodesy.ellipsoid import MOST_METRES_PER_DEGREE
from geostreamz.geo.linework import divided

Projection = Callable[[Floats, Floats], tuple[Floats, Floats]]

# Measured at the thirds of an edge, where a bow has 8/9 of its depth; the promise is 1 cm.
_TOLERANCE_METRES = 0.007
# An edge over a tear in the map never straightens, so the work on it must end.
_MOST_ROUNDS = 12
_MOST_PIECES = 32
_MOST_NEW_VERTICES = 20_000_000


def trace(
    vertices: Floats, line: Integers, project: Projection, metres_per_unit: float | None
) -> tuple[Floats, Integers]:
    """Project lines, adding vertices until each new edge is within 1 cm of the true curve.

    `line` numbers the line of each vertex. `metres_per_unit` is None for a result in degrees.
    """
    unsure = np.append(line[1:] == line[:-1], False)
    most_vertices = len(vertices) + _MOST_NEW_VERTICES
    for _ in range(_MOST_ROUNDS):
        first = np.flatnonzero(unsure)
        bow = _bow(vertices[first], vertices[first + 1], project, metres_per_unit)
        pieces = np.ones(len(vertices), np.int64)
        # Halving an edge quarters its bow. A tenth more pieces usually saves a round.
        needed = np.minimum(np.ceil(1.1 * np.sqrt(bow / _TOLERANCE_METRES)), _MOST_PIECES)
        pieces[first] = np.where(bow > _TOLERANCE_METRES, needed, 1)
        if not len(vertices) < pieces.sum() <= most_vertices:
            break
        vertices, edge, _ = divided(vertices, pieces)
        line, unsure = line[edge], pieces[edge] > 1
    return np.column_stack([*project(vertices[:, 0], vertices[:, 1]), vertices[:, 2:]]), line


def _bow(start: Floats, end: Floats, project: Projection, metres_per_unit: float | None) -> Floats:
    """Return the metres by which each projected edge leaves its chord; NaN where that is unknown."""
    with np.errstate(invalid="ignore", over="ignore"):
        samples = start + (end - start) * np.linspace(0, 1, 4)[:, None, None]
        x, y = (axis.reshape(4, -1) for axis in project(samples[..., 0].ravel(), samples[..., 1].ravel()))
        east, north = x[1:] - x[0], y[1:] - y[0]
        if metres_per_unit is None:
            east = ((east + 180) % 360 - 180) * np.cos(np.radians(np.abs(y).min(axis=0)))
        chord = np.maximum(east[2] ** 2 + north[2] ** 2, np.finfo(float).tiny)
        along = np.clip((east[:2] * east[2] + north[:2] * north[2]) / chord, 0, 1)
        bow = np.hypot(east[:2] - along * east[2], north[:2] - along * north[2]).max(axis=0)
    return np.where(np.isfinite(bow), bow * (metres_per_unit or MOST_METRES_PER_DEGREE), np.nan)
