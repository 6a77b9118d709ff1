"""The test of distance that the track steps' compiled loops share."""

import numpy as np
import pytest

import geostreamz as gs
from geostreamz.geo.geodesy.ellipsoid import between, is_within, onward
from geostreamz.steps import Flags, Floats


@gs.steps.Rule
def all_within(x: Floats, y: Floats, to_x: Floats, to_y: Floats, limit: float, within: Flags):
    for row in range(len(x)):
        within[row] = is_within(x[row], y[row], to_x[row], to_y[row], limit)


@pytest.mark.parametrize("limit", [0.01, 50, 5e4, 3e6, 1.9e7])
def test_within_is_the_geodesic_distance_also_in_close_calls(limit):
    rng, count = np.random.default_rng(2), 2000
    x, y = rng.uniform(-180, 180, count), rng.choice([0, 45, 89.9999, -90], count)
    lengths = limit * (1 + rng.choice([-1, 1], count) * 10 ** rng.uniform(-12, -1.5, count))
    to_x, to_y = onward(x, y, rng.choice([0, 37, 90], count), lengths)
    expected, within = between(x, y, to_x, to_y)[0] <= limit, np.zeros(count, bool)
    assert 0.3 < expected.mean() < 0.7
    all_within({"x": x, "y": y, "to_x": to_x, "to_y": to_y, "limit": limit, "within": within})
    assert (within == expected).all()
