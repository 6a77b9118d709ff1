import numpy as np
import pandas as pd
import pyproj
import pytest

import geostreamz as gs
from tests.scenes import FIX, result, stored
from tests.steps.tracks.voyages import GEOD, columns, east, fed, one_by_one, tally, wandering, week

NEW = ["distance_m", "step_seconds", "speed_mps", "heading_deg", "acceleration_mps2"]
NEW += ["total_distance_m", "total_seconds", "min_speed_mps", "max_speed_mps", "mean_speed_mps"]
NULL = np.nan


def slow_motion(records):
    tracks, rows = {}, []
    for _, track, t, _, x, y in one_by_one(records):
        if x is None or track not in tracks:
            rows.append([NULL] * 10)
            if x is not None:
                tracks[track] = (x, y, t, NULL, 0, 0, NULL, NULL)
            continue
        last_x, last_y, last_t, last_speed, way, age, least, most = tracks[track]
        heading, _, distance = GEOD.inv(last_x, last_y, x, y)
        step = t - last_t
        speed, way, age = distance / (step or NULL), way + distance, age + step
        if step:
            least, most = min(speed, least), max(speed, most)
        heading = heading % 360 % 360 if distance else NULL
        change = (speed - last_speed) / (step or NULL)
        rows.append([distance, step, speed, heading, change, way, age, least, most, way / (age or NULL)])
        tracks[track] = (x, y, t, speed, way, age, least, most)
    return np.array(rows)


def numbers(rows):
    return rows[NEW].to_numpy(float, na_value=NULL)


def test_a_short_track():
    run = fed(gs.Flow.motion, [east(0, 0), east(10, 100), east(15, None), east(20, -200), east(20, 0), east(30, 0)])
    expected = [
        [NULL] * 10,
        [100, 10, 10, 90, NULL, 100, 10, 10, 10, 10],
        [NULL] * 10,
        [300, 10, 30, 270, 2, 400, 20, 10, 30, 20],
        [200, 0, NULL, 90, NULL, 600, 20, 10, 30, 30],
        [0, 10, 0, NULL, NULL, 600, 30, 0, 30, 20],
    ]
    np.testing.assert_allclose(numbers(run.rows()), expected)
    assert run.rows()[NEW].iloc[0].tolist() == [pd.NA] * 10


@pytest.mark.parametrize("seed", range(5))
def test_it_equals_the_slow_version_and_is_the_same_to_the_bit_at_any_split(seed):
    records = wandering(seed)
    whole = numbers(fed(gs.Flow.motion, records).rows())
    np.testing.assert_allclose(whole, slow_motion(records), atol=1e-4)
    np.testing.assert_array_equal(numbers(fed(gs.Flow.motion, records, 37).rows()), whole)


def test_the_real_week(real_data):
    ships = week(real_data)
    np.testing.assert_allclose(numbers(fed(gs.Flow.motion, ships, 30_000).rows()), slow_motion(ships), atol=1e-3)


def test_events_in_feet_move_in_metres_from_true_north():
    records = pd.DataFrame(wandering(0)).query("x < 0")
    x, y = pyproj.Transformer.from_crs(4326, 2263, always_xy=True).transform(records["x"], records["y"])
    feet = FIX.copy(geometry={"x": "x", "y": "y", "crs": "EPSG:2263"})
    rows = fed(gs.Flow.motion, records.assign(x=x, y=y), definition=feet).rows()
    np.testing.assert_allclose(numbers(rows), slow_motion(records), atol=1e-2)


def test_a_late_row_moves_nothing_and_a_forgotten_track_begins_again():
    records = [east(0, 0), east(20, 100), east(10, 900), east(30, 200), east(99, 300)]
    run = fed(lambda flow: flow.motion(expire_after="1min"), records)
    assert columns(run.rows().round({"total_distance_m": 3}), "total_distance_m") == [(None,), (100,), (200,), (None,)]
    assert tally(run) == [5, 0, 1, 0, 4]


def test_a_file_with_no_time_has_distances_and_no_speeds(service):
    rows = result(stored(service, [east(0, 0), east(1, 50)], FIX.copy(time=None)).motion())
    np.testing.assert_allclose(numbers(rows)[1], [50, NULL, NULL, 90, NULL, 50, NULL, NULL, NULL, NULL])


def test_it_overwrites_no_field():
    fixes = gs.testing.source(FIX.with_fields({"speed_mps": "double"}))
    with pytest.raises(gs.Error, match="overwrite the events' own 'speed_mps'.*prefix"):
        fixes.motion()
    assert "gps_speed_mps" in fixes.motion(prefix="gps_").definition
