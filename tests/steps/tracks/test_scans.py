import numpy as np
import pytest

from geostreamz.geo.geodesy.ellipsoid import Places, onward
from geostreamz.steps.base.grouping import Grouped
from geostreamz.steps.tracks.scans import SeededRows


def chain_of(slots, values, limit):
    """Return the lineup, its values, its chain, and the size of each question that was asked."""
    line, asked = SeededRows(Grouped.by_slot(slots)), []
    values = line.of(np.zeros(len(line.heads)), values)

    def succeeds(earlier, later):
        asked.append(len(earlier))
        return np.abs(values[later] - values[earlier]) > limit

    return line, values, line.chain(succeeds), asked


@pytest.mark.parametrize("limit", [0, 1, 4, 12, 40, 1e9])
def test_a_chain_equals_a_walk(limit):
    rng = np.random.default_rng(1)
    line, values, chain, _ = chain_of(rng.geometric(0.4, 5000), rng.normal(size=5000).cumsum(), limit)
    expected, heads, anchor = [], set(line.heads), None
    for place, value in enumerate(values):
        expected.append(place in heads or abs(value - anchor) > limit)
        anchor = value if expected[-1] else anchor
    assert chain.tolist() == expected


@pytest.mark.parametrize("limit", [0, 1000, 1e9], ids=["under way", "drifting", "moored"])
def test_a_long_track_takes_few_rounds_and_linear_work(limit):
    *_, asked = chain_of(np.zeros(50_000, np.int64), np.arange(50_000.0), limit)
    assert len(asked) < 200
    assert sum(asked) < 20 * 50_000


@pytest.mark.parametrize("limit", [0.01, 50, 5e4, 3e6, 1.9e7])
def test_within_is_the_geodesic_distance_also_in_close_calls(limit):
    rng, count = np.random.default_rng(2), 2000
    x, y = rng.uniform(-180, 180, count), rng.choice([0, 45, 89.9999, -90], count)
    lengths = limit * (1 + rng.choice([-1, 1], count) * 10 ** rng.uniform(-12, -1.5, count))
    to_x, to_y = onward(x, y, rng.choice([0, 37, 90], count), lengths)
    places, one = Places(np.append(x, to_x), np.append(y, to_y)), np.arange(count)
    expected = places.metres(one, one + count) <= limit
    assert 0.3 < expected.mean() < 0.7
    assert (places.within(one, one + count, limit) == expected).all()
