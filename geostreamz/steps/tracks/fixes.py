"""The rows of a batch that say where and when a track was."""

import numpy as np

from geostreamz.events.batch import NO_TIME, Batch, Floats
from geostreamz.events.field import WGS84
from geostreamz.events.problems import Problems
from geostreamz.geo.crs import transform
from geostreamz.graph.step import Emitter
from geostreamz.steps.grouping import Grouped


def placed(batch: Batch, grouped: Grouped) -> tuple[Grouped, Floats, Floats]:
    """Return the rows that have a place on the earth, and the longitude and latitude of each."""
    x, y = transform(*batch.points(), str(batch.definition.crs), WGS84)
    grouped = grouped.where((np.isfinite(x) & (np.abs(y) <= 90))[grouped.rows])
    return grouped, x[grouped.rows], y[grouped.rows]


def timed(batch: Batch, out: Emitter) -> Batch:
    """Return the rows that have a time, and reject the others: those of a file with no time field."""
    timeless = batch.time == NO_TIME
    if timeless.any():
        out.reject(batch, Problems.where(timeless, "the event has no time. Give the definition time=."))
    return batch.filter(~timeless)
