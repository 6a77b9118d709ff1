import numpy as np
import pyproj
import pytest

from tests.steps.streets.grid_town import drive
from tests.steps.tracks.voyages import columns, fed, one_by_one, wandering, week


def met(one, other):
    records = sorted(drive(*one, every=20) + drive(*other, every=20, id="b", start=1), key=lambda record: record["t"])
    return fed(lambda flow: flow.proximity("200m", predict="5min"), records).rows()


def test_ships_meet_when_their_courses_will_bring_them_near_and_part_once_past():
    rows = met([(0, 0), (9000, 0)], [(8990, 150), (0, 150)])
    assert columns(rows, "t", "transition") == [(160, "meet"), (460, "part")]
    assert rows[["apart_m", "closest_m"]].to_numpy(float)[0] == pytest.approx([5802, 150], abs=1)
    assert columns(rows[:1], "closest_at")[0] == pytest.approx((450,), abs=0.1)
    assert met([(0, 0), (9000, 0)], [(8990, 250), (0, 250)]).empty
    assert met([(0, 0), (9000, 0)], [(4500, -3000), (4500, 6000)]).empty  # their ways cross, at different times


def slow_meetings(rows, distance, predict, max_age):
    """Hold each position against every other track's last."""
    tracks, near, found, to_centre = (
        {},
        set(),
        [],
        pyproj.Transformer.from_crs("EPSG:4979", "EPSG:4978", always_xy=True),
    )
    for n, name, time, clock, x, y in rows:
        place, velocity = np.array(to_centre.transform(x, y, 0)), None
        if name in tracks:
            then, _, before, velocity = tracks[name]
            if time > then:
                velocity = (place - before) / (time - then)
                velocity = None if np.linalg.norm(velocity) > 350 else velocity * (np.linalg.norm(velocity) >= 0.25)
        near = {pair for pair in near if all(clock - tracks[own][1] <= max_age for own in pair)}
        tracks[name] = time, clock, place, velocity
        for other, (then, heard, there, moving) in sorted(tracks.items()):
            if other == name or clock - heard > max_age:
                continue
            apart, ahead = there + (0 if moving is None else moving * (time - then)) - place, 0
            if velocity is not None and moving is not None and (closing := moving - velocity).any():
                ahead = np.clip(-(apart @ closing) / (closing @ closing), 0, predict)
                apart = apart + closing * ahead
            metres, pair = (
                np.sqrt(max(apart @ apart - (apart @ place) ** 2 / (place @ place), 0)),
                frozenset((name, other)),
            )
            if metres > distance and pair in near:
                near.remove(pair)
                found.append((n, other, "part", metres, time + ahead))
            elif metres <= distance and pair not in near and (moving is not None or time - then <= 60):
                near.add(pair)
                found.append((n, other, "meet", metres, time + ahead))
    return sorted(found)


def assert_equals_the_slow_version(records, size, distance, predict, max_age):
    rows = fed(lambda flow: flow.proximity(distance, predict=predict, max_age=max_age), records, size).rows()
    found = sorted(columns(rows[rows["cause"] != "stale"], "n", "other_id", "transition", "closest_m", "closest_at"))
    expected = slow_meetings(one_by_one(records), distance, predict, max_age)
    assert [row[:3] for row in found] == [row[:3] for row in expected]
    assert [row[3] for row in found] == pytest.approx([row[3] for row in expected], abs=0.5, rel=1e-3)
    assert [row[4] for row in found] == pytest.approx([row[4] for row in expected], abs=0.5)
    return len(found)


@pytest.mark.parametrize(("seed", "crowd"), [*((seed, 0) for seed in range(5)), (0, 260), (2, 260), (4, 260)])
def test_it_equals_the_slow_version(seed, crowd):
    records = sorted((one for one in wandering(seed, 400, 8) if one["x"] not in (None, 5.0)), key=lambda one: one["t"])
    # Many tracks are searched in another way than few.
    records += [records[-1] | {"id": f"far {n}", "y": 10 + n / 9, "n": 1_000 + n} for n in range(crowd)]
    assert assert_equals_the_slow_version(records, [None, 13][seed % 2], 60, 45, 30) > 30


@pytest.mark.slow
def test_it_equals_the_slow_version_on_real_tracks(real_data):
    assert assert_equals_the_slow_version(week(real_data)[:12_000], 5_000, 200, 600, 600) > 500
