"""The rows of a batch that say where and when a track was."""

import numpy as np

from geostreamz.events.batch import Batch, Floats
from geostreamz.events.field import WGS84
from geostreamz.geo.geodesy.crs import transform
from geostreamz.steps.base.grouping import Grouped


def located(batch: Batch, grouped: Grouped) -> tuple[Grouped, Floats, Floats]:
    """Return the rows that have a place on the earth, and the longitude and latitude of each."""
    x, y = transform(*batch.points(), str(batch.definition.crs), WGS84)
    grouped = grouped.where((np.isfinite(x) & (np.abs(y) <= 90))[grouped.rows])
    return grouped, x[grouped.rows], y[grouped.rows]
